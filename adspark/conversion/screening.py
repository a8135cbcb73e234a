"""Gives a STATUS to the events that take no part in attribution: too new, invalid, anonymous or duplicate."""

import logging

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import keys
from adspark.conversion.attribution import tie_breakers, window_of
from adspark.conversion.checks import shared_ids
from adspark.engine import columns
from adspark.engine.columns import (
    ADVERTISER,
    FILE,
    ID,
    NO_VALUE,
    PREFIX,
    PROBLEM,
    ROW,
    SEEN,
    SIDE,
    STATUS,
    TIME,
    USER,
    col,
)

log = logging.getLogger(__name__)

_KEY = (SIDE, ADVERTISER, ID)  # each advertiser numbers its own orders, so an id is unique only within one
_OWNERS = f"{PREFIX}owners"


def screened(events: DataFrame, config: Config, as_of: int, start: int, recent_from: int) -> DataFrame:
    """The events from `start` on. Older ones were read only for their ids.

    Whether a user id is shared is decided on the clicks from `recent_from` on, which every job reads.
    """
    is_wanted = columns.is_undated_or_from(start) if start else F.lit(True)
    status = F.when(F.col(SEEN) >= as_of, "after_as_of").when(F.col(PROBLEM).isNotNull(), "invalid")
    events = events.withColumn(STATUS, status)
    is_anonymous = F.col(USER).isNull()
    counts = F.col(STATUS).isNull() & ~is_anonymous
    clicker = F.when(counts & is_wanted & (F.col(SIDE) == "clicks") & F.lit(bool(config.conversions)), F.col(USER))
    suspected = keys.Suspicions()
    if config.conversions or _has_ids(config):
        suspected = keys.scan(events, clicker, F.col(TIME) >= recent_from, _hashed_id(counts))
    if suspected.shared_users:
        is_anonymous |= _has_shared_user(events.where(is_wanted), recent_from)
    events = events.withColumn(STATUS, F.coalesce(STATUS, F.when(is_anonymous, "anonymous")))
    # Clicks are most of the rows, so they are spared if they can be. A joined log's can't be read by themselves.
    if suspected.repeated_ids and config.conversions and not suspected.repeated_click_ids:
        events = _with_repeated_conversions_judged(events, config)
    elif suspected.repeated_ids:
        events = _with_repeats_judged(events, config)
    return events.where(is_wanted)


def _has_ids(config: Config) -> bool:
    return any(section.id for section in config.logs.values())


def _hashed_id(counts: Column) -> Column:
    return F.when(counts & F.col(ID).isNotNull(), F.xxhash64(*_KEY))


def _has_shared_user(events: DataFrame, recent_from: int) -> Column:
    clicks = events.where((F.col(SIDE) == "clicks") & F.col(STATUS).isNull() & F.col(USER).isNotNull())
    is_recent = F.col(TIME) >= recent_from
    by_user = clicks.groupBy(is_recent.alias("is_recent"), USER).count()
    busy = F.collect_list(F.when(F.col("count") >= shared_ids.LEAST_CLICKS, F.struct("count", USER)))
    busiest = F.slice(F.sort_array(busy, asc=False), 1, shared_ids.MOST_IDS)
    is_shared = F.lit(False)
    for recent, users, total, top in by_user.groupBy("is_recent").agg(F.count("*"), F.sum("count"), busiest).collect():
        for user, count in shared_ids.find({user: count for count, user in top}, users, total).items():
            log.warning(
                "The user id %r has %s of %s clicks, so it counts as anonymous.", user[:80], f"{count:,}", f"{total:,}"
            )
            is_shared |= (F.col(USER) == user) & (F.lit(recent) | ~is_recent)
    return is_shared


def with_duplicates(events: DataFrame, config: Config) -> DataFrame:
    """Among events that have no STATUS yet, one that repeats a remembered id becomes a duplicate."""
    if (
        _has_ids(config)
        and keys.scan(events, F.lit(None), F.lit(False), _hashed_id(F.col(STATUS).isNull())).repeated_ids
    ):
        return _with_repeats_judged(events, config)
    return events


def _with_repeated_conversions_judged(events: DataFrame, config: Config) -> DataFrame:
    is_click = F.col(SIDE) == "clicks"
    return events.where(is_click).unionByName(_with_repeats_judged(events.where(~is_click), config))


def _with_repeats_judged(events: DataFrame, config: Config) -> DataFrame:
    """This sorts whole rows."""
    has_id = F.col(STATUS).isNull() & F.col(ID).isNotNull()
    # A value that many users share is a placeholder. The rows of a joined log are told apart by their times.
    owner = F.col(USER) if config.conversions else F.col(TIME)
    owners = events.where(has_id).groupBy(*_KEY).agg(F.count_distinct(owner).alias(_OWNERS))
    placeholders = owners.where(F.col(_OWNERS) >= shared_ids.LEAST_OWNERS)
    events = events.join(placeholders, list(_KEY), "left").select(*map(col, events.columns), _OWNERS)
    events = events.withColumn(ID, F.when(F.col(_OWNERS).isNull(), F.col(ID))).drop(_OWNERS)

    copies = window_of(has_id, *_KEY).orderBy(TIME, SEEN, USER, *tie_breakers(events))
    spans = {side: times.span(section.duplicate_days) for side, section in config.logs.items()}
    memory = F.when(F.col(SIDE) == "clicks", spans["clicks"]).otherwise(spans.get("conversions", 0))
    is_duplicate = has_id & (F.col(TIME) - F.lag(TIME).over(copies) <= memory)
    return events.withColumn(STATUS, F.when(is_duplicate, "duplicate").otherwise(F.col(STATUS)))


def rejected(events: DataFrame, refunds: DataFrame | None = None) -> DataFrame:
    """Also the conversions that count although their value can't be used."""
    reason = F.coalesce(
        F.when(F.col(STATUS) == "anonymous", "the user is empty, a placeholder, or shared by many"),
        F.when(F.col(STATUS) == "duplicate", "an earlier row has the same id"),
        F.when(F.col(STATUS) == "no_value", F.concat(F.lit("it counts, but its value is "), NO_VALUE)),
        PROBLEM,
    )
    if NO_VALUE not in events.columns:
        events = events.withColumn(NO_VALUE, F.lit(None).cast("string"))
    has_no_value = (F.col(STATUS) == "attributed") & F.col(NO_VALUE).isNotNull()
    rows = events.withColumn(STATUS, F.when(has_no_value, "no_value").otherwise(F.col(STATUS)))
    names = [SIDE, STATUS, NO_VALUE, PROBLEM, FILE, ROW]
    rows = rows.select(*names) if refunds is None else rows.select(*names).union(refunds.select(*names))
    return rows.where(F.col(STATUS).isin("invalid", "anonymous", "duplicate", "no_value")).select(
        F.col(SIDE).alias("log"),
        F.col(STATUS).alias("status"),
        reason.alias("reason"),
        F.col(FILE).alias("file"),
        F.col(ROW).alias("row"),
    )
