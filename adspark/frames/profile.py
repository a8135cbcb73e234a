"""What a sample of each column looks like, for drafting a config."""

from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark import times
from adspark.frames import timestamps, values
from adspark.frames.columns import PROBLEM, col, own

SAMPLE_ROWS = 20_000
_SCALAR = T.StringType | T.NumericType | T.BooleanType | T.DateType | T.TimestampType | T.TimestampNTZType
_EARLIEST = 30 * 365 * times.DAY


class Profile(NamedTuple):
    rows: int
    filled: int
    distinct: int
    is_time: bool
    is_number: bool
    has_fractions: bool


def columns(raw: DataFrame) -> dict[str, Profile]:
    """Of the first rows. A column that is empty there is looked for further on."""
    names = [name for name in own(raw) if isinstance(values.type_of(raw, name), _SCALAR)]
    sample = raw.where(F.col(PROBLEM).isNull()).select(
        *(F.when(~values.is_blank(raw, name), col(name).cast("string")) for name in names)
    )
    rows = sample.head(SAMPLE_ROWS)
    cells = {name: [row[k] for row in rows if row[k] is not None] for k, name in enumerate(names)}
    tried = {
        name: list(dict.fromkeys(found))[:200]
        or [row[0] for row in sample.select(col(sample.columns[k])).dropna().head(200)]
        for k, (name, found) in enumerate(cells.items())
    }
    frame = raw.sparkSession.createDataFrame(
        [(name, text) for name in names for text in tried[name]], "name string, text string"
    )
    instant = F.coalesce(
        *(timestamps.instant(frame, "text", order, "UTC") for order in (timestamps.DAY_FIRST, timestamps.MONTH_FIRST))
    )
    number = F.coalesce(*(values.number(frame, "text", mark) for mark in ".,"))
    tests = [instant.between(_EARLIEST, times.LATEST), number.isNotNull(), number != F.rint(number)]
    shares = frame.groupBy("name").agg(*(F.avg(F.coalesce(test, F.lit(False)).cast("int")) for test in tests))
    seen = {name: rest for name, *rest in shares.collect()}
    return {
        name: Profile(
            len(rows), len(found), len(set(found)), seen[name][0] > 0.9, seen[name][1] > 0.98, seen[name][2] > 0
        )
        for name, found in cells.items()
        if name in seen
    }
