"""Tokens and their buckets, in the JVM. `adspark.serving.features` is the same without Spark."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.engine import columns
from adspark.engine.columns import BUCKETS, CONTENT, PREFIX
from adspark.ingest import values
from adspark.serving.features import Features
from adspark.serving.values import EDGE_NUDGE, LARGEST


def with_buckets(frame: DataFrame, features: Features, decimal: str | None = ".") -> DataFrame:
    """Adds BUCKETS, one for each token, and CONTENT, a hash of all the fields. Flags unreadable numbers.

    The texts are not columns: Spark computes each once for all its tokens, and a further step would copy every row.
    """
    parsed = {name: f"{PREFIX}number_{index}" for index, name in enumerate(features.numeric)}

    def is_listed(name: str) -> Column:
        return values.text(frame, name).isin(*features.missing_numbers) if features.missing_numbers else F.lit(False)

    numbers = {parsed[name]: F.when(~is_listed(name), values.number(frame, name, decimal)) for name in parsed}
    hint = "" if decimal else " (or `decimal` must say whether 1.234 is a fraction)"
    problems = [
        (
            F.col(parsed[name]).isNull() & ~values.is_blank(frame, name) & ~is_listed(name),
            f"'{name}' is not a number{hint}",
        )
        for name in parsed
    ]
    texts = {
        name: _number_text(F.col(parsed[name])) if name in parsed else _category_text(frame, name, features.missing)
        for name in features.fields
    }
    buckets = [
        F.xxhash64(*(part for name in token for part in (F.lit(name), texts[name])))
        .bitwiseAND(2**features.bits - 1)
        .cast("int")
        for token in features.tokens
    ]
    hashed = {BUCKETS: F.array(*buckets).cast("array<int>"), CONTENT: F.xxhash64(F.lit(0), *texts.values())}
    return columns.flag(frame.withColumns(numbers), problems).withColumns(hashed).drop(*parsed.values())


def _category_text(frame: DataFrame, name: str, missing: tuple[str, ...]) -> Column:
    text = values.text(frame, name)
    if isinstance(values.type_of(frame, name), T.IntegralType):
        missing = tuple(word for word in missing if word.removeprefix("-").isdigit())
    return F.when(text.isin(*missing), "").otherwise(text) if missing else text


def _number_text(number: Column) -> Column:
    size = F.floor(2 * F.log2(F.least(F.abs(number), F.lit(LARGEST))) + EDGE_NUDGE)
    bucket = F.concat(F.when(number > 0, "+").otherwise("-"), size.cast("string"))
    return F.when(number.isNull(), "").when(number == 0, "0").otherwise(bucket)
