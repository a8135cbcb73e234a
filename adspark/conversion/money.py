"""Accounts for every unit of money, and for every value that can't be used."""

import logging
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark.config.conversion import Config
from adspark.conversion import attribution, counting, refunds
from adspark.engine import columns
from adspark.engine.columns import ADVERTISER, FILE, NO_VALUE, ROW, SIDE, STATUS, VALUE
from adspark.engine.scoring import collected
from adspark.errors import InputError
from adspark.ingest import amounts, files
from adspark.ingest.partitions import Period

log = logging.getLogger(__name__)

_LEAST_REFUNDS = 50  # of which some would have an order, if the ids were alike
_CURES = {"negative": " If they are refunds, give them in [refunds] and leave them out here with `where`."}


def by_advertiser(events: DataFrame, matched: DataFrame | None, start: int = 0) -> DataFrame:
    """The rows and the value of each advertiser's conversions and refunds, by what became of them."""
    names = [SIDE, ADVERTISER, STATUS, NO_VALUE, VALUE, FILE, ROW]
    parts = [events.where(F.col(SIDE) == "conversions"), *([] if matched is None else [matched])]
    rows, *others = (part.where(columns.is_undated_or_from(start)).select(*names) for part in parts)
    keys = {"log": SIDE, "advertiser": ADVERTISER, "status": STATUS, "no_value": NO_VALUE}
    return (
        (rows.unionByName(others[0]) if others else rows)
        .groupBy(*(F.col(name).alias(key) for key, name in keys.items()))
        .agg(
            F.count("*").alias("rows"),
            F.sum(VALUE).alias("value"),
            F.min(
                F.when(F.col(NO_VALUE).isNotNull(), F.struct(F.col(FILE).alias("file"), F.col(ROW).alias("row")))
            ).alias("example"),
        )
    )


class Accounts:
    def __init__(self, events: DataFrame, matched: DataFrame | None, config: Config, period: Period) -> None:
        self._config = config
        totals = by_advertiser(events, matched, period.start).groupBy("log", "status", "no_value")
        example = F.min("example")
        table = collected(
            totals.agg(
                F.sum("rows").alias("rows"),
                F.sum("value").alias("value"),
                example["file"].alias("file"),
                example["row"].alias("row"),
            )
        )
        self._orders, self._refunds = (table[table["log"] == side] for side in ("conversions", "refunds"))
        if config.has_values:
            self._require_values()
        if matched is not None:
            self._require_refunds(matched, period)

    def to_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if self._config.has_values:
            found["value"] = _by_status(self._orders, "value", attribution.STATUSES["conversions"])
            found["conversions_without_value"] = self._without_value()
        if self._config.refunds:
            found["refunds"] = {name: int(n) for name, n in _by_status(self._refunds, "rows", refunds.STATUSES).items()}
        if "refunds" in self._config.value_columns:
            found["refund_value"] = _by_status(self._refunds, "value", refunds.STATUSES)
            found["refunds_without_value"] = int(self._refunds["rows"][self._refunds["no_value"] == "blank"].sum())
        return found

    def _without_value(self) -> dict[str, int]:
        counted = self._orders[self._orders["status"] == "attributed"]
        return {reason: int(counted["rows"][counted["no_value"] == reason].sum()) for reason in amounts.REASONS}

    def _require_values(self) -> None:
        """An order without a value is taken to be like the others. Unreadable ones are not: they are often large."""
        counted = self._orders[self._orders["status"] == "attributed"]
        total, name = int(counted["rows"].sum()), next(iter(self._config.value_columns.values()))
        lacking = self._without_value()
        for _, cell in counted[counted["no_value"].notna()].iterrows():
            reason = cell["no_value"]
            account = (
                f"'{name}' is {reason} in {lacking[reason]:,} of {total:,} attributed conversions, as in "
                f"{files.shown(cell['file'])}: {str(cell['row'])[:300]}"
            )
            if sum(lacking.values()) == total:
                raise InputError(f"No conversion has a value. {account}\nName another column, or leave `value` out.")
            if reason == "unreadable" and lacking[reason] > max(self._config.checks.max_invalid_share * total, 1):
                raise InputError(
                    f"{account}\nMend them, set `decimal` or `missing`, or raise checks.max_invalid_share."
                )
            log.warning("%s They count as conversions, of the usual value.%s", account, _CURES.get(reason, ""))

    def _require_refunds(self, matched: DataFrame, period: Period) -> None:
        counts = self.to_json()["refunds"]
        counting.require_valid(matched, "refunds", counts, 0, {}, period, self._config.checks.max_invalid_share)
        if counts["unmatched"] >= _LEAST_REFUNDS and not any(
            counts[name] for name in ("applied", "not_attributed", "too_late")
        ):
            raise InputError(
                f"None of the {counts['unmatched']:,} refunds matches an order. refunds.id must be the order's id, "
                "written as in the conversions."
            )
        log.info(
            "  %s refunds were applied, and %s matched no order",
            *(f"{counts[name]:,}" for name in ("applied", "unmatched")),
        )
        if blank := self.to_json().get("refunds_without_value"):
            log.warning("%s refunds have no amount, so each takes back its whole order.", f"{blank:,}")


def _by_status(table: pd.DataFrame, column: str, statuses: tuple[str, ...]) -> dict[str, float]:
    sums = {status: float(table[column][table["status"] == status].sum()) for status in statuses}
    return {"read": sum(sums.values()), **sums}
