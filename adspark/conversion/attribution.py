"""Last-click attribution, by one sort of each user's events: a range join would be quadratic for a bot."""

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from adspark.engine.columns import (
    ADVERTISER,
    CLICK,
    CONTENT,
    DELAY,
    ID,
    IS_COPY,
    IS_FIRST,
    LAST_CLICK_ID,
    LAST_CLICK_TIME,
    LEAD,
    OWN_ID,
    PREFIX,
    ROW,
    SIDE,
    STATUS,
    TIME,
    USER,
    VALUE,
    WINDOW,
)

_LEFT_OUT = ("duplicate", "anonymous", "invalid", "after_as_of")
STATUSES = {
    "clicks": ("kept", *_LEFT_OUT),
    "conversions": ("attributed", "repeat", "too_late", "unmatched", *_LEFT_OUT),
}


def attribute(events: DataFrame, counts_every: bool = False) -> DataFrame:
    """Gives a STATUS to every event that has none, and a DELAY to each click that converted within its WINDOW.

    In a user's events in order, a click's first conversion is simply the next event. Events that have a VALUE
    column also get CLICK and IS_FIRST, by which a click's orders are found.
    """
    counts, is_click, time = F.col(STATUS).isNull(), F.col(SIDE) == "clicks", F.col(TIME)
    history = window_of(counts, USER, ADVERTISER).orderBy(TIME, SIDE, ID, *tie_breakers(events))  # "clicks" is first
    so_far = history.rowsBetween(Window.unboundedPreceding, 0)
    neighbours = {  # as columns, because Spark computes a window function again wherever it is used
        f"{PREFIX}last_click": F.last(F.when(is_click, time), True).over(so_far),
        f"{PREFIX}follows_click": F.lag(is_click).over(history),
        f"{PREFIX}precedes_click": F.lead(is_click).over(history),
        f"{PREFIX}until_next": F.lead(TIME).over(history) - time,
        f"{PREFIX}next_content": F.lead(CONTENT).over(history),
    }
    last_click, follows_click, precedes_click, until_next, next_content = map(F.col, neighbours)
    outcome = (
        F.when(is_click, "kept")
        .when(last_click.isNull(), "unmatched")
        .when(time - last_click > F.col(WINDOW), "too_late")
        .when(F.lit(counts_every) | follows_click, "attributed")
        .otherwise("repeat")
    )
    has_twin = precedes_click & (until_next == 0) & (next_content == F.col(CONTENT))
    labels = {
        STATUS: F.coalesce(STATUS, outcome),
        DELAY: F.when(counts & is_click & ~precedes_click & (until_next <= F.col(WINDOW)), until_next),
        LEAD: F.when(counts & ~is_click & precedes_click, until_next),
        IS_COPY: F.coalesce(counts & is_click & F.col(ID).isNull() & has_twin, F.lit(False)),
    }
    if VALUE in events.columns:
        labels |= {CLICK: F.xxhash64(USER, ADVERTISER, last_click), IS_FIRST: ~is_click & follows_click}
    if OWN_ID in events.columns:
        last_id = F.last(F.when(is_click, F.struct(OWN_ID)), True).over(so_far)[OWN_ID]  # a click may have none
        neighbours[f"{PREFIX}last_id"], has_click = last_id, counts & ~is_click
        labels |= {
            LAST_CLICK_TIME: F.when(has_click, last_click),
            LAST_CLICK_ID: F.when(has_click, F.col(f"{PREFIX}last_id")),
        }
    return events.withColumns(neighbours).withColumns(labels).drop(*neighbours)


def window_of(counts: Column, *keys: str) -> WindowSpec:
    """Rows that don't count are scattered, so that a flood of them, such as the anonymous, makes no hot partition.

    Spark sorts by the first eight bytes of the first key before it compares rows, so a hash of the keys leads.
    """
    lead = F.when(counts, F.xxhash64(*keys)).otherwise(F.xxhash64(TIME, CONTENT))
    return Window.partitionBy(lead, *keys, counts)


def tie_breakers(events: DataFrame) -> list[str]:
    """The whole row decides only between clicks that are alike in all that a model sees."""
    return [CONTENT, ROW] if ROW in events.columns else [CONTENT]
