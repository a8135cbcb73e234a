"""The `attribute` job."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import history, money, orders, screening
from adspark.conversion.logs import Logs
from adspark.conversion.outcomes import Needs, Outcomes
from adspark.engine import columns
from adspark.engine.columns import DELAY, GAP_FROM, IS_LEFT_OUT, ORDERS, REFUNDED, TAKEN_BACK, TIME, VALUE, WINDOW
from adspark.engine.output import staged


def run(spark: SparkSession, config: Config, as_of: int, out: str) -> dict[str, Any]:
    with staged(spark, out, "attribution", config.paths) as result:
        with of_whole_logs(Logs.of(spark, config, as_of), as_of) as found:
            result.table("clicks", labelled(found))
            result.table("conversions", _conversions(found))
            result.table("rejected", screening.rejected(found.events, found.refunds))
            if config.has_sales:
                result.table("money", money.by_advertiser(found.events, found.refunds).drop("example"))
            totals = _totals(found) if config.has_sales else {}
        summary = {"as_of": times.show(as_of), "window_days": config.window_days, **found.to_json(), **totals}
        result.json("summary.json", summary)
    return summary


@contextmanager
def of_whole_logs(logs: Logs, as_of: int) -> Iterator[Outcomes]:
    """With the incidents of all the days that a model would learn from."""
    with ExitStack() as cleanup:
        found = history.longest(replace(logs, whole_rows=True), Needs.of(logs.config, as_of, 0), as_of, as_of, cleanup)
        yield replace(found, verdict=found.verdict.including_older)


def _conversions(found: Outcomes) -> DataFrame:
    """Every one that was read, with its user's last click if it took part in attribution."""
    shown = {
        "status": F.col(columns.STATUS),
        "time": F.timestamp_micros(TIME),
        "user": F.col(columns.OWN_USER),
        "advertiser": F.col(columns.ADVERTISER),
        "id": F.col(columns.OWN_ID),
        **({"value": F.col(VALUE)} if found.config.has_values else {}),
        "click_id": F.col(columns.LAST_CLICK_ID),
        "click_time": F.timestamp_micros(columns.LAST_CLICK_TIME),
        "delay_days": (F.col(TIME) - F.col(columns.LAST_CLICK_TIME)) / times.DAY,
        "file": F.col(columns.FILE),
        "row": F.col(columns.ROW),
    }
    conversions = found.events.where(F.col(columns.SIDE) == "conversions")
    return conversions.select(*(value.alias(name) for name, value in shown.items()))


def _totals(found: Outcomes) -> dict[str, Any]:
    """What stands once the refunds are taken off."""
    names = {"conversions": F.lit(1), "refunded_conversions": F.col(TAKEN_BACK)}
    names |= {"value": F.col(VALUE), "refunded_value": F.col(REFUNDED)} if found.config.has_values else {}
    sums = (
        orders.attributed(found, as_written=True)
        .agg(*(F.coalesce(F.sum(term), F.lit(0)).alias(name) for name, term in names.items()))
        .collect()[0]
        .asDict()
    )
    return {
        "totals": sums
        | {f"net_{name}": sums[name] - sums[f"refunded_{name}"] for name in ("conversions", "value") if name in sums}
    }


def labelled(found: Outcomes) -> DataFrame:
    """Kept clicks as users see them."""
    config, clicks, further = found.config, found.all_clicks(), {}
    if config.windows:
        further["window_days"] = F.col(WINDOW) / times.DAY
    if config.has_sales:
        clicks, further["conversions"] = orders.summed(clicks, orders.attributed(found, as_written=True)), F.col(ORDERS)
    if config.has_values:
        has_none = (F.col(ORDERS) > 0) & (F.col(ORDERS) == F.col(columns.WITHOUT_VALUE))
        further |= {
            "conversion_value": F.when(~has_none, F.col(VALUE)),
            "conversions_without_value": F.col(columns.WITHOUT_VALUE),
        }
    if config.refunds:
        further["refunded_conversions"] = F.col(TAKEN_BACK).cast("long")
    if config.refunds and config.has_values:
        further["refunded_value"] = F.col(REFUNDED)
    return columns.own_beside(
        clicks,
        converted=F.col(DELAY).isNotNull(),
        delay_days=F.col(DELAY) / times.DAY,
        elapsed_days=(found.verdict.as_of - F.col(TIME)) / times.DAY,
        known_days=F.when(F.col(IS_LEFT_OUT), 0.0).otherwise(F.col(GAP_FROM) / times.DAY),
        **further,
    )
