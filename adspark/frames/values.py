"""A column of any type as canonical text or as a number. None of these raises on a bad value."""

from typing import Any
from typing import cast as cast_type

from pyspark import SparkContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.errors import InputError
from adspark.frames.columns import col
from adspark.serving.features import LARGEST, NULL_WORDS, TRUTH_WORDS, WHOLE_NUMBER

_DECORATION = r"[\s\u00a0\u202f'’$€£¥\u3000]"
_NEGATIVE = r"^(?:\(([0-9.,%]+)\)|([0-9.,%]+)-)\z"
_DOT_DECIMAL = r"^[+-]?[0-9]{1,3}(,[0-9]{3})+(\.[0-9]*)?\z"
_COMMA_DECIMAL = r"^[+-]?([0-9]*|[0-9]{1,3}(\.[0-9]{3})+)(,[0-9]*)?([eE][+-]?[0-9]+)?\z"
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
    """Never null: missing is the empty text. The twin of `adspark.serving.features.category_text`."""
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
    bare = F.translate(F.regexp_replace(text, _DECORATION, ""), "−０１２３４５６７８９．，－＋％", "-0123456789.,-+%")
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


def identifier(frame: DataFrame, name: str) -> Column:
    """Null if it names nobody: empty, a word for null, or all zeros. UUIDs match in either case."""
    kind = type_of(frame, name)
    value = F.lower(F.hex(col(name))) if isinstance(kind, T.BinaryType) else text(frame, name)
    if isinstance(kind, T.StringType):
        is_uuid = (F.octet_length(value) == 36) & value.rlike(r"^\p{XDigit}{8}(-\p{XDigit}{4}){3}-\p{XDigit}{12}\z")
        value = F.when(is_uuid, F.lower(value)).otherwise(value)
    return F.when(~is_blank(frame, name), value)


def has_lost_digits(frame: DataFrame, name: str) -> Column:
    """A long id that a spreadsheet or a float has rounded now equals other ids."""
    value, kind = col(name), type_of(frame, name)
    if isinstance(kind, T.StringType):
        return value.contains("+") & value.rlike(r"^[0-9]([.,][0-9]+)?[eE]\+[0-9]+\z")
    if isinstance(kind, T.FloatType | T.DoubleType):
        return ~F.isnan(value) & (F.abs(value) > (2**24 if isinstance(kind, T.FloatType) else 2**53))
    return F.lit(False)
