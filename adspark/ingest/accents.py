"""Composes text to Unicode's NFC, so that an é saved as e and an accent, as macOS may save it, is still é.

Spark has no such function. So the columns are searched first, and only one that needs it goes through Python.
"""

import unicodedata
from collections.abc import Iterable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.engine.columns import col
from adspark.ingest import values

# Text without these is composed already: marks, Hangul's vowels and finals, and the letters that NFC replaces.
UNSETTLED = (
    r"[\p{M}\u0374\u037e\u0387\u0958-\u095f\u09dc-\u09df\u0a33-\u0a5e\u0b5c\u0b5d\u0f43-\u0f69\u1161-\u11c2"
    r"\u1f71-\u1ffd\u2000\u2001\u2126-\u212b\u2329\u232a\u2adc\uf900-\ufb4e\x{1d15e}-\x{1d1c0}\x{2f800}-\x{2fa1d}]"
)
_BETWEEN = "\x1f"


def composed(frame: DataFrame, names: Iterable[str]) -> DataFrame:
    """The frame with those of these columns composed that hold text, or lists of texts."""
    texts = {name: text for name in names if (text := _text(frame, name)) is not None}
    if not texts:
        return frame
    marked = {
        name: F.when((F.octet_length(text) > F.length(text)) & text.rlike(UNSETTLED), text)
        for name, text in texts.items()
    }
    counts = frame.agg(*map(F.count, marked.values())).collect()[0]
    changed = {}
    for name in (name for name, count in zip(marked, counts, strict=True) if count):
        value = F.pandas_udf(_compose, "string")(marked[name])  # type: ignore[call-overload]
        is_list = isinstance(values.type_of(frame, name), T.ArrayType)
        changed[name] = F.coalesce(F.split(value, _BETWEEN) if is_list else value, col(name))
    return frame.select(*(changed.get(name, col(name)).alias(name) for name in frame.columns)) if changed else frame


def _text(frame: DataFrame, name: str) -> Column | None:
    kind = values.type_of(frame, name)
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.StringType):
        return F.concat_ws(_BETWEEN, col(name))
    return col(name) if isinstance(kind, T.StringType) else None


def _compose(texts):  # type: ignore[no-untyped-def]  # Spark takes annotations for the kind of function
    return texts.map({text: unicodedata.normalize("NFC", text) for text in texts.dropna().unique()}).astype(object)
