"""Raw logs as one frame of events with typed working columns. A bad row is flagged, never dropped."""

from typing import TypeVar

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Clicks, Log
from adspark.frames import columns, conventions, timestamps, values
from adspark.frames.columns import ADVERTISER, CAMPAIGN, CONTENT, ID, PREFIX, SEEN, SIDE, TIME, USER, WEIGHT
from adspark.frames.features import with_buckets
from adspark.serving.features import Features

_CONVERSION_TIME = f"{PREFIX}conversion_time"
_MAX_WEIGHT = 1e12

L = TypeVar("L", bound=Log)


def settled(raw: DataFrame, log: L, section: str, numbers: list[str]) -> L:
    """The section with the order of its dates and its decimal mark taken from the data, unless it states them."""
    dates = [name for name in (log.time, log.received, getattr(log, "conversion_time", None)) if name]
    order, decimal = conventions.settle(raw, section, [] if log.time_format else dates, [] if log.decimal else numbers)
    return log.model_copy(update={"time_format": log.time_format or order, "decimal": log.decimal or decimal})


def clicks(raw: DataFrame, log: Clicks, features: Features, since: int = 0) -> DataFrame:
    frame = with_buckets(_typed(raw, log, "clicks", since), features, log.decimal)
    frame = frame.withColumns(
        {
            CAMPAIGN: values.text(frame, log.campaign) if log.campaign else F.lit(""),
            WEIGHT: values.number(frame, log.weight, log.decimal) if log.weight else F.lit(1.0),
        }
    ).withColumn(CONTENT, F.xxhash64(CONTENT, CAMPAIGN, WEIGHT))
    if log.weight:
        unusable = ~F.coalesce(F.col(WEIGHT).between(0, _MAX_WEIGHT), F.lit(False))
        frame = columns.flag(frame, [(unusable, f"'{log.weight}' is not a weight from 0 to {_MAX_WEIGHT:g}")])
    return frame


def conversions(raw: DataFrame, log: Log, since: int = 0) -> DataFrame:
    return _typed(raw, log, "conversions", since).withColumn(CONTENT, F.lit(0).cast("long"))


def split_joined(frame: DataFrame, log: Clicks) -> DataFrame:
    """A joined log's row becomes a click and, if it has one, a conversion, with a user that only they share.

    Rows that repeat an id share it too, so a join that multiplied a click keeps its first conversion.
    """
    assert log.conversion_time is not None
    has_conversion = ~values.is_blank(frame, log.conversion_time)
    frame = _with_time(frame, log, "clicks", log.conversion_time, _CONVERSION_TIME, required=has_conversion)
    user = F.coalesce(F.concat(F.lit("id "), ID), F.concat(F.lit("row "), F.monotonically_increasing_id()))
    both = F.when(has_conversion, F.array(F.lit("clicks"), F.lit("conversions"))).otherwise(F.array(F.lit("clicks")))
    frame = frame.withColumn(USER, user).withColumn(SIDE, F.explode(both))
    is_click = F.col(SIDE) == "clicks"
    return frame.withColumns(
        {
            TIME: F.when(is_click, F.col(TIME)).otherwise(F.col(_CONVERSION_TIME)),
            SEEN: F.when(is_click, F.col(SEEN)).otherwise(F.greatest(SEEN, _CONVERSION_TIME)),
            ID: F.when(is_click, F.col(ID)),
        }
    ).drop(_CONVERSION_TIME)


def _typed(raw: DataFrame, log: Log, side: str, since: int) -> DataFrame:
    frame = _with_time(raw, log, side, log.time, TIME)
    if since > 0:
        frame = columns.filter_here(frame, F.coalesce(F.col(TIME) >= since, F.lit(True)))
    if log.received:
        frame = _with_time(frame, log, side, log.received, SEEN)
    nobody = F.lit(None).cast("string")
    user = values.identifier(frame, log.user) if log.user else nobody
    frame = frame.withColumns(
        {
            SIDE: F.lit(side),
            SEEN: F.greatest(TIME, SEEN) if log.received else F.col(TIME),
            USER: user,
            ADVERTISER: values.identifier(frame, log.advertiser) if log.advertiser else F.lit(""),
            ID: values.identifier(frame, log.id) if log.id else nobody,
        }
    )
    frame = frame.withColumns({key: F.when(F.btrim(key, F.lit("0-")) != "", F.col(key)) for key in (USER, ID)})
    problems = [
        (values.has_lost_digits(frame, name), f"'{name}' has lost digits to rounding (export it as text)")
        for name in filter(None, (log.user, log.advertiser, log.id))
    ]
    return columns.flag(frame, [*problems, (F.col(ADVERTISER).isNull(), f"'{log.advertiser}' is empty")])


def _with_time(frame: DataFrame, log: Log, side: str, name: str, to: str, required: Column | None = None) -> DataFrame:
    frame = frame.withColumn(to, timestamps.instant(frame, name, log.time_format, log.time_zone))
    is_conversion = to == _CONVERSION_TIME or (side, to) == ("conversions", TIME)
    late = times.DAY - times.SECOND if log.end_of_day and is_conversion else 0
    frame = frame.withColumn(to, F.when(timestamps.in_range(F.col(to)), F.col(to) + late))
    unread = F.col(to).isNull() if required is None else F.col(to).isNull() & required
    stated = f"as {log.time_format} (check {side}.time_format)" if log.time_format else f"(set {side}.time_format)"
    return columns.flag(
        frame,
        [
            (unread & values.is_blank(frame, name), f"'{name}' is empty"),
            (unread, f"'{name}' is not a time from 1970 to 2200 {stated}"),
        ],
    )
