"""A column of any type as canonical text or as a number. None of these raises on a bad value."""

from collections.abc import Sequence
from typing import Any
from typing import cast as cast_type

from pyspark import SparkContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.engine.columns import col
from adspark.errors import InputError
from adspark.serving import values as patterns
from adspark.serving.values import LARGEST, NULL_WORDS, TRUTH_WORDS, WHOLE_NUMBER

_NEGATIVE = rf"^{patterns.ACCOUNTANTS_NEGATIVE}\z"
_DOT_DECIMAL = rf"^{patterns.COMMA_THOUSANDS}\z"
_COMMA_DECIMAL = rf"^{patterns.COMMA_DECIMAL}\z"
AMBIGUOUS_NUMBER = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}\z"


def try_cast(value: Column, sql_type: str) -> Column:
    """`Column.try_cast`, which Spark 3.5 has only in SQL and in the JVM."""
    if hasattr(Column, "try_cast"):
        return value.try_cast(sql_type)
    cast: Any = cast_type(Any, F.expr(f"try_cast(null as {sql_type})"))._jc.expr()
    jvm: Any = SparkContext._jvm
    child = jvm.PythonUtils.toSeq([cast_type(Any, value)._jc.expr()])
    return cast_type(Any, Column)(jvm.org.apache.spark.sql.Column(cast.withNewChildren(child)))


def to_double(value: Column) -> Column:
    """Of text. Java alone would take `7d`, which is more likely a week, and `7f` for numbers."""
    has_suffix = F.right(F.rtrim(value), F.lit(1)).isin(*"dDfF") & ~F.lower(value).contains("inf")
    return F.when(~has_suffix, try_cast(value, "double"))


def type_of(frame: DataFrame, name: str) -> T.DataType:
    return frame.schema[name].dataType


def text(frame: DataFrame, name: str) -> Column:
    """Never null: missing is the empty text. The twin of `adspark.serving.values.category_text`."""
    value, kind = col(name), type_of(frame, name)
    if isinstance(kind, T.StringType):
        value = F.trim(value)
        value = (
            F.when(value.contains("."), F.regexp_replace(value, rf"^{WHOLE_NUMBER}\z", "$1"))
            .when(value.isin(*TRUTH_WORDS), F.lower(value))
            .otherwise(value)
        )
    elif isinstance(kind, T.FloatType | T.DoubleType):
        value = _double(value, kind)
        value = (
            F.when(F.isnan(value), "")
            .when(F.abs(value) >= LARGEST, F.when(value > 0, "inf").otherwise("-inf"))
            .when(value == F.rint(value), value.cast("long").cast("string"))
            .otherwise(_fraction_text(value))
        )
    elif isinstance(kind, T.DecimalType) and kind.scale:
        value = _fraction_text(value)
    elif not isinstance(kind, T.IntegralType | T.DecimalType | T.BooleanType | T.DateType | T.NullType):
        raise InputError(f"Column '{name}' is of type {kind.simpleString()}. Use text, a number, a boolean or a date.")
    return F.coalesce(value.cast("string"), F.lit(""))


def _fraction_text(value: Column) -> Column:
    return F.regexp_replace(try_cast(value, "decimal(38,9)").cast("string"), r"\.?0+\z", "")


def _double(value: Column, kind: T.DataType) -> Column:
    """A float32 stands for its shortest decimal, as it would in a CSV."""
    return (value.cast("string") if isinstance(kind, T.FloatType) else value).cast("double")


def is_blank(frame: DataFrame, name: str) -> Column:
    """Null, NaN, or one of the words that exports write for them."""
    value, kind = col(name), type_of(frame, name)
    if isinstance(kind, T.StringType):
        return value.isNull() | F.lower(F.trim(value)).isin(*NULL_WORDS)
    return value.isNull() | F.isnan(value) if isinstance(kind, T.FloatType | T.DoubleType) else value.isNull()


def bare_number(text: Column) -> Column:
    """Without currency and spacing, with ASCII digits, and with an accountant's (5) or 5- as -5, and 5% as 5e-2."""
    bare = F.translate(F.regexp_replace(text, patterns.DECORATION, ""), *patterns.WIDE_CHARACTERS)
    return F.regexp_replace(F.regexp_replace(bare, _NEGATIVE, "-$1$2"), r"%\z", "e-2")


def number(frame: DataFrame, name: str, decimal: str | None) -> Column:
    """Null if missing or unreadable. With no decimal mark known, 1,234 and 1.234 are unreadable."""
    value, kind = col(name), type_of(frame, name)
    if isinstance(kind, T.StringType):
        bare = bare_number(value)
        comma = F.when(bare.rlike(_COMMA_DECIMAL), F.translate(bare, ",.", "."))
        dot = F.when(bare.rlike(_DOT_DECIMAL), F.translate(bare, ",", "")).when(~bare.contains(","), bare)
        if decimal == ",":
            plain = F.when(~value.contains("."), F.replace(value, F.lit(","), F.lit(".")))
            value = F.coalesce(to_double(plain), try_cast(comma, "double"))
        else:
            plain = to_double(value if decimal else F.when(~value.contains("."), value))
            respelt = dot if decimal else F.when(~bare.rlike(AMBIGUOUS_NUMBER), F.coalesce(dot, comma))
            value = F.coalesce(plain, to_double(respelt))
    elif isinstance(kind, T.NumericType | T.BooleanType | T.NullType):
        value = _double(value, kind)
    else:
        raise InputError(f"Column '{name}' is of type {kind.simpleString()}, where a number is needed.")
    return F.nanvl(value, F.lit(None).cast("double"))


def without_missing(frame: DataFrame, names: Sequence[str], missing: Sequence[str]) -> DataFrame:
    """In these columns, the config's further spellings of no value become null."""
    if not missing:
        return frame
    blanked = {}
    for name in names:
        is_time = isinstance(type_of(frame, name), T.TimestampType | T.TimestampNTZType | T.BinaryType)
        spelling = col(name).cast("string") if is_time else text(frame, name)
        blanked[name] = F.when(~spelling.isin(*missing), col(name))
    return frame.select(*(blanked.get(name, col(name)).alias(name) for name in frame.columns))
