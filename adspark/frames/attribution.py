"""Last-click attribution, by one sort of each user's events: a range join would be quadratic for a bot."""

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from adspark import times
from adspark.frames import columns
from adspark.frames.columns import (
    ADVERTISER,
    CONTENT,
    DELAY,
    EVENT_DELAY,
    ID,
    PREFIX,
    PROBLEM,
    ROW,
    SEEN,
    SIDE,
    STATUS,
    TIME,
    USER,
)

_LEFT_OUT = ("duplicate", "anonymous", "invalid", "after_as_of")
STATUSES = {
    "clicks": ("kept", *_LEFT_OUT),
    "conversions": ("attributed", "repeat", "too_late", "unmatched", *_LEFT_OUT),
}


def attribute(events: DataFrame, as_of: int, window_days: float, has_ids: bool = True) -> DataFrame:
    """Every event with its STATUS, and each kept click with its DELAY if it has converted by `as_of`.

    In a user's events in order, a click's first conversion is simply the next event.
    """
    status = (
        F.when(F.col(SEEN) >= as_of, "after_as_of")
        .when(F.col(PROBLEM).isNotNull(), "invalid")
        .when(F.col(USER).isNull(), "anonymous")
    )
    events = events.withColumn(STATUS, status)
    if has_ids:
        events = mark_duplicates(events)
    counts, is_click, time = F.col(STATUS).isNull(), F.col(SIDE) == "clicks", F.col(TIME)
    history = _window(counts, USER, ADVERTISER).orderBy(TIME, SIDE, ID, *_content(events))  # "clicks" sorts first
    neighbours = {  # as columns, because Spark computes a window function again wherever it is used
        f"{PREFIX}last_click": F.last(F.when(is_click, time), True).over(
            history.rowsBetween(Window.unboundedPreceding, 0)
        ),
        f"{PREFIX}delay_to_next": F.lead(F.when(~is_click, time)).over(history) - time,
        f"{PREFIX}wait_for_next": F.lead(SEEN).over(history) - time,
        f"{PREFIX}follows_click": F.lag(is_click).over(history),
    }
    last_click, delay, wait, follows_click = map(F.col, neighbours)
    window = times.span(window_days)
    outcome = (
        F.when(is_click, "kept")
        .when(last_click.isNull(), "unmatched")
        .when(time - last_click > window, "too_late")
        .when(follows_click, "attributed")
        .otherwise("repeat")
    )
    converted = counts & is_click & (delay <= window)
    labels = {
        STATUS: F.coalesce(STATUS, outcome),
        EVENT_DELAY: F.when(converted, delay),
        DELAY: F.when(converted, F.least(wait, F.lit(window))),
    }
    return events.withColumns(neighbours).withColumns(labels).drop(*neighbours)


def mark_duplicates(events: DataFrame) -> DataFrame:
    """Among events that have no STATUS yet and share an id, all but the earliest become duplicates."""
    counts = F.col(STATUS).isNull() & F.col(ID).isNotNull()
    # Each advertiser numbers its own orders, so an id is unique only within one.
    copies = _window(counts, SIDE, ADVERTISER, ID).orderBy(TIME, SEEN, USER, *_content(events))
    status = F.when(counts & (F.row_number().over(copies) > 1), "duplicate").otherwise(F.col(STATUS))
    return events.withColumn(STATUS, status)


def labelled(clicks: DataFrame, as_of: int) -> DataFrame:
    """Kept clicks as users see them."""
    return columns.own_beside(
        clicks,
        converted=F.col(DELAY).isNotNull(),
        delay_days=F.col(EVENT_DELAY) / times.DAY,
        elapsed_days=(as_of - F.col(TIME)) / times.DAY,
    )


def _window(counts: Column, *keys: str) -> WindowSpec:
    """Rows that don't count are scattered, so that a flood of them, such as the anonymous, makes no hot partition.

    Spark sorts by the first eight bytes of the first key before it compares rows, so a hash of the keys leads.
    """
    lead = F.when(counts, F.xxhash64(*keys)).otherwise(F.xxhash64(TIME, CONTENT))
    return Window.partitionBy(lead, *keys, counts)


def _content(events: DataFrame) -> list[str]:
    """The whole row decides only between clicks that are alike in all that a model sees."""
    return [CONTENT, ROW] if ROW in events.columns else [CONTENT]
