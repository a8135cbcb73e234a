"""Matches refunds to their orders, as they stood at a cut-off."""

from typing import NamedTuple

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion.checks.incidents import Incident
from adspark.engine import columns
from adspark.engine.columns import (
    ADVERTISER,
    FILE,
    NO_VALUE,
    ORDER,
    PREFIX,
    PROBLEM,
    REFUND_LAG,
    REFUNDED,
    ROW,
    SEEN,
    SIDE,
    STATUS,
    TAKEN_BACK,
    TIME,
    VALUE,
)

STATUSES = ("applied", "not_attributed", "too_late", "unmatched", "duplicate", "invalid", "after_as_of")
STOPPED = "refunds stopped"
_LONGEST_WAIT, _CLEARLY_DUE = 8 * times.DAY, 20  # a weekly export is no fault, and nor is a gap between rare refunds
ORDER_TIME = f"{PREFIX}order_time"
_ORDER_STATUS, _NUMBER = f"{PREFIX}order_status", f"{PREFIX}number"
_EARLIEST = -times.DAY  # from its order: a refund with a date alone seems to come first
_NEARLY_ALL = 0.999  # of an order's value: parts that were rounded still add up to the whole


def matched(refunds: DataFrame, events: DataFrame, config: Config, start: int, cut_off: int) -> DataFrame:
    """Gives each refund a STATUS and, if it has an order, ORDER_TIME. One with no VALUE is of the whole order."""
    assert config.refunds is not None
    problems = [
        (F.col(ORDER).isNull(), f"'{config.refunds.id}' is empty"),
        (F.col(NO_VALUE) == "unreadable", f"'{config.refunds.value}' is not a number"),
    ]
    refunds = columns.flag(refunds, problems).where(columns.is_undated_or_from(start))
    status = F.when(F.col(SEEN) >= cut_off, "after_as_of").when(F.col(PROBLEM).isNotNull(), "invalid")
    refunds = refunds.select(
        SIDE, ADVERTISER, ORDER, TIME, SEEN, VALUE, NO_VALUE, PROBLEM, FILE, ROW, status.alias(STATUS)
    )
    copies = Window.partitionBy(ORDER, TIME, VALUE, STATUS).orderBy(SEEN)
    refunds = refunds.withColumn(_NUMBER, F.row_number().over(copies))
    refunds = refunds.withColumn(STATUS, F.coalesce(STATUS, F.when(F.col(_NUMBER) > 1, "duplicate")))

    # An id may be used again once it has been forgotten. Then a refund is of the latest order before it.
    is_order = (F.col(SIDE) == "conversions") & ~F.col(STATUS).isin("duplicate", "invalid", "after_as_of")
    orders = events.where(is_order & F.col(ORDER).isNotNull()).groupBy(ORDER)
    listed = orders.agg(
        F.collect_list(F.struct(F.col(TIME).alias("time"), (F.col(STATUS) == "attributed").alias("counts"))).alias(
            _ORDER_STATUS
        )
    )
    earlier = F.filter(_ORDER_STATUS, lambda order: F.col(TIME) - order["time"] >= _EARLIEST)
    order = F.array_max(earlier)
    outcome = (
        F.when(order.isNull(), "unmatched")
        .when(~order["counts"], "not_attributed")
        .when(F.col(TIME) - order["time"] > times.span(config.refund_days), "too_late")
        .otherwise("applied")
    )
    joined = refunds.join(listed, ORDER, "left")
    return joined.withColumns({STATUS: F.coalesce(STATUS, outcome), ORDER_TIME: order["time"]}).drop(
        _ORDER_STATUS, _NUMBER
    )


class Known(NamedTuple):
    """From the first refund to the last that has come. So a log that starts late, or lags, is not taken for orders that
    stand."""

    first: int = 0
    until: int = 0
    refunds: int = 0

    @classmethod
    def of(cls, refunds: DataFrame) -> "Known":
        sound = refunds.where(~F.col(STATUS).isin("after_as_of", "invalid"))
        first, last, count = sound.agg(F.min(TIME), F.max(SEEN), F.count("*")).collect()[0]
        return cls(first, last + 1, count) if count else cls()

    def incidents(self, as_of: int) -> list[Incident]:
        silent = as_of - self.until
        due = self.refunds * silent / max(self.until - self.first, _LONGEST_WAIT)
        if silent <= _LONGEST_WAIT or due < _CLEARLY_DUE:
            return []
        account = f"no refunds have come, where about {due:,.0f} would be usual. Later orders teach nothing about them."
        return [Incident(None, STOPPED, self.until, as_of, account, True, hides_conversions=False)]


def with_refunds(orders: DataFrame, refunds: DataFrame | None) -> DataFrame:
    """Adds REFUNDED, TAKEN_BACK and REFUND_LAG to attributed conversions. No more is refunded than was paid."""
    if refunds is None:
        return orders.withColumns({REFUNDED: F.lit(0.0), TAKEN_BACK: F.lit(0.0), REFUND_LAG: F.lit(None).cast("long")})
    applied = refunds.where(F.col(STATUS) == "applied").groupBy(ORDER, F.col(ORDER_TIME).alias("at"))
    sums = applied.agg(F.sum(F.coalesce(VALUE, F.lit(float("inf")))).alias(REFUNDED), F.max(TIME).alias(REFUND_LAG))
    joined = orders.join(sums.withColumnRenamed("at", TIME), [ORDER, TIME], "left")
    asked = F.coalesce(REFUNDED, F.lit(0.0))
    is_whole = (asked == float("inf")) | ((asked > 0) & (asked >= _NEARLY_ALL * F.col(VALUE)))
    return joined.withColumns(
        {
            REFUNDED: F.when(F.col(VALUE).isNotNull(), F.least(asked, F.col(VALUE))).otherwise(0.0),
            TAKEN_BACK: F.when(is_whole, 1.0).otherwise(0.0),
            REFUND_LAG: F.when(F.col(REFUND_LAG).isNotNull(), F.greatest(F.col(REFUND_LAG) - F.col(TIME), F.lit(0))),
        }
    )
