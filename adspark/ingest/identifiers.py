"""Ids as text that is equal for one user, order or advertiser, however each log writes it."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.engine.columns import col
from adspark.ingest import values
from adspark.serving.values import IGNORES_CASE

_IGNORES_CASE = rf"^{IGNORES_CASE}\z"
_SHORTEST_DIGEST = 32
# What trackers write when they have no id, and a macro that was never filled in, such as {gclid} or %%USER_ID%%.
_PLACEHOLDERS = ("(not set)", "not set", "(none)", "unknown", "anonymous", "guest", "[object object]", "false", "-1")
_MACRO = r"^(\$?\{+[A-Za-z_.:]+\}+|\[[A-Za-z_]+\]|%%\w+%%|__[A-Z_]+__)\z"


def text(frame: DataFrame, name: str) -> Column:
    """Null if it is empty, or a word for null."""
    return _unless_plain(frame, name, _normalised(frame, name))


def _normalised(frame: DataFrame, name: str) -> Column:
    kind = values.type_of(frame, name)
    value = F.lower(F.hex(col(name))) if isinstance(kind, T.BinaryType) else values.text(frame, name)
    if isinstance(kind, T.StringType):
        may_ignore_case = (F.octet_length(col(name)) >= _SHORTEST_DIGEST) | col(name).contains("@")
        trimmed = F.trim(col(name))
        value = F.when(may_ignore_case & trimmed.rlike(_IGNORES_CASE), F.lower(trimmed)).otherwise(value)
    return F.when(~values.is_blank(frame, name), value)


def of_someone(frame: DataFrame, name: str) -> Column:
    """Null too if it is all zeros or a placeholder, which many users or orders would share."""
    if isinstance(values.type_of(frame, name), T.IntegralType):
        return F.when(~col(name).isin(0, -1), col(name).cast("string"))
    raw = F.trim(
        F.hex(col(name)) if isinstance(values.type_of(frame, name), T.BinaryType) else col(name).cast("string")
    )
    is_macro = F.substring(raw, 1, 1).isin(*"${[%_") & raw.rlike(_MACRO)
    names_nobody = (F.btrim(raw, F.lit("0-.")) == "") | F.lower(raw).isin(*_PLACEHOLDERS) | is_macro
    return _unless_plain(frame, name, F.when(~names_nobody, _normalised(frame, name)))


def _unless_plain(frame: DataFrame, name: str, normalised: Column) -> Column:
    """Most ids are short and end in a digit, and no rule here changes those. Finding that out costs far less."""
    value = col(name)
    if not isinstance(values.type_of(frame, name), T.StringType):
        return normalised
    is_plain = F.substring(value, -1, 1).between("1", "9") & (F.octet_length(value) < _SHORTEST_DIGEST)
    is_plain &= (value >= "0") & ~value.contains(".") & ~value.contains("@")  # no space or sign comes first
    return F.when(is_plain, value).otherwise(normalised)


def has_lost_digits(frame: DataFrame, name: str) -> Column:
    """A long id that a spreadsheet or a float has rounded now equals other ids."""
    value, kind = col(name), values.type_of(frame, name)
    if isinstance(kind, T.StringType):
        return value.contains("+") & value.rlike(r"^[0-9]([.,][0-9]+)?[eE]\+[0-9]+\z")
    if isinstance(kind, T.FloatType | T.DoubleType):
        return ~F.isnan(value) & (F.abs(value) > (2**24 if isinstance(kind, T.FloatType) else 2**53))
    return F.lit(False)


def problems(frame: DataFrame, name: str) -> list[tuple[Column, str]]:
    """Of a column in which every row must have an id."""
    return [(text(frame, name).isNull(), f"'{name}' is empty"), rounded(frame, name)]


def rounded(frame: DataFrame, name: str) -> tuple[Column, str]:
    return has_lost_digits(frame, name), f"'{name}' has lost digits to rounding (export it as text)"
