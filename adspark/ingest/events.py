"""Rows as events, with typed working columns beside their own. A bad row is flagged, never dropped."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.config.logs import Clicks, Log
from adspark.engine import columns
from adspark.engine.columns import (
    ADVERTISER,
    CONVERSION_TIME,
    HAS_CONVERSION,
    ID,
    KEY_PROBLEM,
    SEEN,
    TIME,
    USER,
    WEIGHT,
    ZONE,
)
from adspark.ingest import identifiers, timestamps, values
from adspark.ingest.dialect import Dialect

_MAX_WEIGHT = 1e12
# What databases and exports put where a click has no conversion time: -1 or 0, or the first or last date they can hold.
_NO_CONVERSION = (
    r"^\s*(-1|0)([.,]0+)?\s*\z|^\s*(0000-00-00|0001-01-01|1753-01-01|1899-12-3[01]|1900-01-01|9999-12-31)"
    r"|^\s*1970-01-01([ T]00:00(:00(\.0+)?)?( ?(Z|UTC|\+00:?(00)?))?)?\s*\z"
)


def typed(rows: DataFrame, log: Log, side: str, dialect: Dialect) -> DataFrame:
    """Adds TIME, SEEN, USER, ADVERTISER, ID and KEY_PROBLEM; and to clicks WEIGHT and, if they are joined,
    HAS_CONVERSION and CONVERSION_TIME."""
    frame = values.without_missing(rows, log.key_columns, log.missing)
    clock = _Clock(log, side, dialect)
    frame = clock.read(frame, log.time, TIME, is_conversion=side != "clicks")
    frame = columns.flag(frame, clock.problems(frame, log.time, TIME))
    problems = []
    if log.received:
        frame = clock.read(frame, log.received, SEEN)
        problems += clock.problems(frame, log.received, SEEN)
    if isinstance(log, Clicks):
        frame = frame.withColumn(
            WEIGHT, values.number(frame, log.weight, dialect.decimal) if log.weight else F.lit(1.0)
        )
        is_weight = F.coalesce(F.col(WEIGHT).between(0, _MAX_WEIGHT), F.lit(False))
        problems.append((~is_weight, f"'{log.weight}' is not a weight from 0 to {_MAX_WEIGHT:g}"))
        if log.conversion_time:
            frame, unread = _with_conversion_time(frame, log.conversion_time, clock)
            problems += unread

    nobody = F.lit(None).cast("string")
    keys = {
        USER: identifiers.of_someone(frame, log.user) if log.user else nobody,
        ID: identifiers.of_someone(frame, log.id) if log.id else nobody,
        ADVERTISER: identifiers.text(frame, log.advertiser) if log.advertiser else F.lit(""),
    }
    problems += [identifiers.rounded(frame, name) for name in (log.user, log.advertiser, log.id) if name]
    problems.append((F.col(ADVERTISER).isNull(), f"'{log.advertiser}' is empty"))
    frame = columns.flag(frame.withColumns(keys), problems, KEY_PROBLEM)
    frame = frame.withColumn(SEEN, F.greatest(TIME, SEEN) if log.received else F.col(TIME))
    return frame.drop(ZONE)


def with_time(rows: DataFrame, log: Log, side: str, dialect: Dialect) -> DataFrame:
    """Adds TIME alone, which is null where it can't be read."""
    return _Clock(log, side, dialect).read(rows, log.time, TIME).drop(ZONE)


def _with_conversion_time(frame: DataFrame, name: str, clock: "_Clock") -> tuple[DataFrame, list[tuple[Column, str]]]:
    is_none = values.is_blank(frame, name) | columns.col(name).cast("string").rlike(_NO_CONVERSION)
    frame = clock.read(frame.withColumn(HAS_CONVERSION, ~is_none), name, CONVERSION_TIME, is_conversion=True)
    has_conversion = F.col(HAS_CONVERSION)
    return frame, [(has_conversion & test, text) for test, text in clock.problems(frame, name, CONVERSION_TIME)]


class _Clock:
    """Reads the times of one log."""

    def __init__(self, log: Log, side: str, dialect: Dialect) -> None:
        self._log, self._side, self._format = log, side, dialect.time_format

    def read(self, frame: DataFrame, name: str, to: str, is_conversion: bool = False) -> DataFrame:
        zone = F.coalesce(ZONE, F.lit(self._log.time_zone)) if ZONE in frame.columns else self._log.time_zone
        frame = frame.withColumn(to, timestamps.instant(frame, name, self._format, zone))
        late = times.DAY - times.SECOND if self._log.end_of_day and is_conversion else 0
        return frame.withColumn(to, F.when(timestamps.in_range(F.col(to)), F.col(to) + late))

    def problems(self, frame: DataFrame, name: str, to: str) -> list[tuple[Column, str]]:
        key = f"{self._side}.time_format"
        cure = f"as {self._format} (check {key})" if self._format else f"(set {key})"
        if to == CONVERSION_TIME:
            cure += f", nor listed in {self._side}.missing"
        unread = F.col(to).isNull()
        return [
            (unread & values.is_blank(frame, name), f"'{name}' is empty"),
            (unread, f"'{name}' is not a time from 1970 to 2200 {cure}"),
        ]
