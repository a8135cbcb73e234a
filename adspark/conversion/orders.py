"""Each click's orders, with their values and refunds."""

import operator
from contextlib import AbstractContextManager
from functools import reduce

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from adspark import times
from adspark.conversion import refunds
from adspark.conversion.outcomes import Outcomes
from adspark.engine.blocks import SparkDataset, cache_columns
from adspark.engine.columns import (
    ADVERTISER,
    BUCKETS,
    CLICK,
    CONTENT,
    DELAY,
    GAP_FROM,
    IS_FIRST,
    KNOWN_FOR,
    ORDER,
    ORDERS,
    REFUND_LAG,
    REFUNDED,
    STATUS,
    TAKEN_BACK,
    TIME,
    VALUE,
    WEIGHT,
    WINDOW,
    WITHOUT_VALUE,
)


def attributed(outcomes: Outcomes, as_written: bool = False) -> DataFrame:
    """The orders with their refunds. Values in a unit that is not trusted are left out, unless `as_written`."""
    orders = outcomes.events.where(F.col(STATUS) == "attributed").select(
        CLICK, ADVERTISER, ORDER, TIME, IS_FIRST, VALUE
    )
    orders = refunds.with_refunds(orders, outcomes.refunds)
    if as_written:
        return orders
    is_trusted = ~_has_other_unit(outcomes)
    return orders.withColumns(
        {VALUE: F.when(is_trusted, F.col(VALUE)), REFUNDED: F.when(is_trusted, F.col(REFUNDED)).otherwise(0.0)}
    )


def _has_other_unit(outcomes: Outcomes) -> Column:
    by_stretch: dict[tuple[int, int], list[str | None]] = {}
    for each in (each for each in outcomes.verdict.incidents if each.hides_values):
        by_stretch.setdefault((each.start - each.margin, each.end + each.margin), []).append(each.unit)
    tests = (
        F.col(TIME).between(start, end - 1) & (F.lit(True) if None in names else F.col(ADVERTISER).isin(*names))  # type: ignore[arg-type]
        for (start, end), names in by_stretch.items()
    )
    return reduce(operator.or_, tests, F.lit(False))


def summed(clicks: DataFrame, orders: DataFrame) -> DataFrame:
    """The clicks with their ORDERS, WITHOUT_VALUE, VALUE, REFUNDED and TAKEN_BACK. Only converted ones are shuffled."""
    sums = {
        ORDERS: F.count("*"),
        WITHOUT_VALUE: F.count_if(F.col(VALUE).isNull()),
        **{name: F.coalesce(F.sum(name), F.lit(0.0)) for name in (VALUE, REFUNDED, TAKEN_BACK)},
    }
    by_click = orders.groupBy(CLICK).agg(*(total.alias(name) for name, total in sums.items()))
    clicks = clicks.drop(VALUE)
    nothing = {name: F.lit(0).cast(by_click.schema[name].dataType) for name in sums}
    others = clicks.where(F.col(DELAY).isNull()).withColumns(nothing)
    return others.unionByName(clicks.where(F.col(DELAY).isNotNull()).join(by_click, CLICK, "inner"))


def blocks_of(clicks: DataFrame, outcomes: Outcomes, as_of: int) -> AbstractContextManager[SparkDataset]:
    """A row for each order of these clicks, as `adspark.conversion.methods.sales` takes them."""
    converted = clicks.where(F.col(DELAY).isNotNull()).select(
        CLICK, BUCKETS, TIME, DELAY, KNOWN_FOR, GAP_FROM, WINDOW, WEIGHT, CONTENT
    )
    orders = attributed(outcomes).withColumnRenamed(TIME, refunds.ORDER_TIME)
    partitions = outcomes.config.training.partitions or clicks.sparkSession.sparkContext.defaultParallelism
    rows = orders.repartition(partitions, CLICK).join(converted.repartition(partitions, CLICK), CLICK, "inner")

    delay, followed_until = F.col(refunds.ORDER_TIME) - F.col(TIME), F.least(GAP_FROM, WINDOW)
    is_followed_repeat = ~F.col(IS_FIRST) & (delay <= followed_until)
    first_refund, known_until = outcomes.refunds_known[:2]
    is_watched = F.col(refunds.ORDER_TIME) >= first_refund
    watched = F.least(known_until - F.col(refunds.ORDER_TIME), F.lit(times.span(outcomes.config.refund_days)))
    spans = {
        "age_days": as_of - F.col(TIME),
        "elapsed_days": F.col(KNOWN_FOR),
        "delay_days": delay,
        "followed_days": F.greatest(followed_until - F.col(DELAY), F.lit(0)),
        "repeat_lag_days": F.when(is_followed_repeat, delay - F.col(DELAY)),
        "watched_days": F.when(is_watched & (watched > 0), watched).otherwise(0),
        "refund_lag_days": F.when(is_watched, F.col(REFUND_LAG)),
    }
    repeats = (
        F.count_if(is_followed_repeat).over(Window.partitionBy(CLICK)) if outcomes.config.counts_every else F.lit(0)
    )
    kept = {
        "buckets": BUCKETS,
        "advertiser": ADVERTISER,
        "weight": WEIGHT,
        "is_first": IS_FIRST,
        "value": VALUE,
        "refunded": REFUNDED,
        "taken_back": TAKEN_BACK,
    }
    return cache_columns(
        rows.select(
            *(F.col(column).alias(name) for name, column in kept.items()),
            *((span / times.DAY).alias(name) for name, span in spans.items()),
            repeats.alias("repeats"),
        )
    )
