"""Tokens and their buckets, in the JVM. `adspark.serving.features` is the same without Spark."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark.frames import columns, values
from adspark.frames.columns import BUCKETS, CONTENT, PREFIX
from adspark.serving.features import EDGE_NUDGE, LARGEST, Features


def with_buckets(frame: DataFrame, features: Features, decimal: str | None = ".") -> DataFrame:
    """Adds BUCKETS, one for each token, and CONTENT, a hash of all the fields. Flags unreadable numbers."""
    hint = "" if decimal else " (or `decimal` must say whether 1.234 is a fraction)"
    work = {name: f"{PREFIX}field_{index}" for index, name in enumerate(features.fields)}
    frame = frame.withColumns({work[name]: values.number(frame, name, decimal) for name in features.numeric})
    frame = columns.flag(
        frame,
        [
            (F.col(work[name]).isNull() & ~values.is_blank(frame, name), f"'{name}' is not a number{hint}")
            for name in features.numeric
        ],
    )
    frame = frame.withColumns(
        {
            work[name]: _number_text(F.col(work[name])) if name in features.numeric else values.text(frame, name)
            for name in features.fields
        }
    )
    buckets = [
        F.xxhash64(*(part for name in token for part in (F.lit(name), F.col(work[name]))))
        .bitwiseAND(2**features.bits - 1)
        .cast("int")
        for token in features.tokens
    ]
    hashed = {BUCKETS: F.array(*buckets).cast("array<int>"), CONTENT: F.xxhash64(F.lit(0), *work.values())}
    return frame.withColumns(hashed).drop(*work.values())


def _number_text(number: Column) -> Column:
    size = F.floor(2 * F.log2(F.least(F.abs(number), F.lit(LARGEST))) + EDGE_NUDGE)
    bucket = F.concat(F.when(number > 0, "+").otherwise("-"), size.cast("string"))
    return F.when(number.isNull(), "").when(number == 0, "0").otherwise(bucket)
