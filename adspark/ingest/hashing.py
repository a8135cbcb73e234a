"""Tokens and their buckets, in the JVM. `adspark.serving.features` is the same without Spark."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark.engine import columns
from adspark.engine.columns import BUCKETS, CONTENT, PREFIX
from adspark.ingest import values
from adspark.serving.features import Features
from adspark.serving.values import EDGE_NUDGE, LARGEST


def with_buckets(frame: DataFrame, features: Features, decimal: str | None = ".") -> DataFrame:
    """Adds BUCKETS, one for each token, and CONTENT, a hash of all the fields. Flags unreadable numbers."""
    work = {name: f"{PREFIX}field_{index}" for index, name in enumerate(features.fields)}

    def is_listed(name: str) -> Column:
        return values.text(frame, name).isin(*features.missing_numbers) if features.missing_numbers else F.lit(False)

    numbers = {work[name]: F.when(~is_listed(name), values.number(frame, name, decimal)) for name in features.numeric}
    hint = "" if decimal else " (or `decimal` must say whether 1.234 is a fraction)"
    problems = [
        (
            F.col(work[name]).isNull() & ~values.is_blank(frame, name) & ~is_listed(name),
            f"'{name}' is not a number{hint}",
        )
        for name in features.numeric
    ]
    categories = [name for name in features.fields if name not in features.numeric]
    texts = {work[name]: values.text(frame, name) for name in categories}
    texts |= {work[name]: _number_text(F.col(work[name])) for name in features.numeric}
    frame = columns.flag(frame.withColumns(numbers), problems).withColumns(texts)
    if features.missing:
        names = [work[name] for name in categories]
        frame = frame.withColumns({n: F.when(F.col(n).isin(*features.missing), "").otherwise(F.col(n)) for n in names})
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
