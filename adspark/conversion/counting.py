"""Attributed events as the small tables that the checks judge."""

import logging
import operator
from functools import reduce

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion.attribution import STATUSES
from adspark.conversion.checks import counts as limits
from adspark.conversion.checks import invalid, units
from adspark.conversion.checks.counts import Counts, Grid
from adspark.engine import columns
from adspark.engine.columns import (
    ADVERTISER,
    CAMPAIGN,
    DELAY,
    FILE,
    IS_COPY,
    IS_FIRST,
    LEAD,
    PROBLEM,
    ROW,
    SEEN,
    SIDE,
    STATUS,
    TIME,
    VALUE,
)
from adspark.engine.scoring import collected
from adspark.errors import InputError
from adspark.ingest import files
from adspark.ingest.inventory import FileCounts
from adspark.ingest.partitions import Period

log = logging.getLogger(__name__)

Statuses = dict[str, dict[str, int]]  # by side and status, with their sum under "read"
_MATCHED = ("attributed", "repeat", "too_late", "unmatched")


def unit_name(config: Config) -> str:
    return "advertiser" if config.clicks.advertiser else "campaign" if config.clicks.campaign else ""


def unit_column(config: Config) -> Column:
    return F.col(CAMPAIGN if unit_name(config) == "campaign" else ADVERTISER)


def busiest_units(events: DataFrame, config: Config) -> list[str] | None:
    """None unless there are too many to judge one by one."""
    if not unit_name(config):
        return None
    sizes = events.where(F.col(STATUS) == "kept").groupBy(unit_column(config).alias("unit"))
    ranked = sizes.agg(F.count(DELAY).alias("conversions")).orderBy(F.desc("conversions"), "unit")
    units = [row.unit for row in ranked.head(limits.MOST_UNITS + 1)]
    return units[:-1] if len(units) > limits.MOST_UNITS else None


def grouped(name: Column, busiest: list[str] | None) -> Column:
    return name if busiest is None else F.when(name.isin(busiest), name).otherwise(limits.OTHERS)


def statuses(events: DataFrame, start: int) -> tuple[Statuses, dict[str, int]]:
    """Of the events from `start` on, and of those that have no time. Also how many have none, by side."""
    found = {side: dict.fromkeys(("read", *names), 0) for side, names in STATUSES.items()}
    undated = dict.fromkeys(STATUSES, 0)
    within = events.where(columns.is_undated_or_from(start))
    for side, status, has_no_time, count in within.groupBy(SIDE, STATUS, F.col(TIME).isNull()).count().collect():
        found[side]["read"] += count
        found[side][status] += count
        undated[side] += count * has_no_time
    return found, undated


def require_valid(
    events: DataFrame,
    side: str,
    counts: dict[str, int],
    undated: int,
    own: dict[str, FileCounts],
    period: Period,
    limit: float,
) -> None:
    """`own` has the side's files. A joined log's conversions have none, and count their undated rows as they are."""
    bad, read = counts["invalid"], counts["read"] - counts["after_as_of"]
    if not bad:
        return
    rows = events.where((F.col(SIDE) == side) & (F.col(STATUS) == "invalid"))
    examples = rows.groupBy(PROBLEM).agg(F.count("*").alias("rows"), F.min(F.struct(FILE, ROW)))
    problem, _, (file, row) = examples.orderBy(F.desc("rows"), PROBLEM).head(1)[0]
    account = f"Most often {problem}, as in {files.shown(file)}: {row[:300]}"
    within = invalid.undated_within(period, own.values()) if own else undated
    if invalid.share(read - bad, bad - undated, within) > limit:
        raise InputError(
            f"{bad:,} of {read:,} {side} are invalid, more than {100 * limit:.4g}%. {account}\n"
            "Mend the log or the config, or raise checks.max_invalid_share to leave such rows out."
        )
    log.warning("Left out %s invalid %s. %s", f"{bad:,}", side, account)


def take(events: DataFrame, grid: Grid, config: Config, busiest: list[str] | None) -> Counts:
    events = events.where((F.col(TIME) >= grid.start) & (F.col(TIME) < grid.end))
    unit = grouped(unit_column(config), busiest)
    advertiser = unit if unit_name(config) == "advertiser" else F.lit("")

    def step_of(time: Column) -> Column:
        return F.floor((time - grid.start) / grid.step)

    step, conversion_time = step_of(F.col(TIME)), F.col(TIME) + F.col(DELAY)
    clicks = _table(
        events.where(F.col(STATUS) == "kept"),
        unit=unit,
        step=step,
        lag=F.when(conversion_time < grid.end, step_of(conversion_time) - step).otherwise(-1),
        is_copy=F.col(IS_COPY),
        has_seconds=F.col(TIME) % (60 * times.SECOND) != 0,
        has_hours=_has_hours(config),
    )
    has_arrivals = bool((config.conversions or config.clicks).received)
    lag_hours = (F.col(SEEN) - F.col(TIME)) / times.HOUR
    is_first = F.col(IS_FIRST) if config.counts_every else F.lit(True)
    is_near = F.col(LEAD) < limits.LONGEST_LEAD + times.HOUR
    conversions = events.where((F.col(SIDE) == "conversions") & F.col(STATUS).isin(*_MATCHED, "duplicate"))
    by_step = _table(
        conversions,
        advertiser=advertiser,
        step=step,
        status=F.when((F.col(STATUS) == "attributed") & ~is_first, "repeat").otherwise(F.col(STATUS)),
        has_hours=_has_hours(config),
        bin=F.when(is_near, F.floor((F.col(LEAD) - 1) / limits.LEAD_BIN)).otherwise(-1),
    )
    arrivals = pd.DataFrame(columns=["advertiser", "hour", "lag_bin", "count"])
    if has_arrivals:
        arrivals = _table(
            conversions.where(F.col(STATUS) != "duplicate"),
            advertiser=advertiser,
            hour=F.floor(F.col(SEEN) / times.HOUR),
            lag_bin=F.round(limits.LAG_BINS_TO_A_DOUBLING * F.log2(lag_hours + 1)),
        )
    return Counts(grid, unit_name(config), clicks, by_step.drop(columns="bin"), by_step[by_step["bin"] >= 0], arrivals)


def values(events: DataFrame, grid: Grid, busiest: list[str] | None) -> pd.DataFrame:
    """The orders by advertiser, step and size, which is the value's logarithm to the base 2."""
    orders = events.where(
        (F.col(STATUS) == "attributed") & F.col(VALUE).isNotNull() & F.col(TIME).between(grid.start, grid.end - 1)
    )
    if busiest is not None:  # the rest may have any currency, so they can't be judged together
        orders = orders.where(F.col(ADVERTISER).isin("", *busiest))
    size = F.coalesce(F.floor(F.log2(VALUE)), F.lit(units.ZERO))
    return _table(orders, advertiser=F.col(ADVERTISER), step=F.floor((F.col(TIME) - grid.start) / grid.step), size=size)


def _has_hours(config: Config) -> Column:
    zones = {"UTC", *(section.time_zone for section in config.logs.values())}
    local = (F.unix_micros(F.from_utc_timestamp(F.timestamp_micros(TIME), zone)) for zone in sorted(zones))
    return reduce(operator.and_, (time % times.DAY != 0 for time in local))


def _table(frame: DataFrame, **keys: Column) -> pd.DataFrame:
    return collected(frame.groupBy(*(key.alias(name) for name, key in keys.items())).count())
