"""One value as the text that is hashed. `adspark.ingest.values` is the same in the JVM, and shares these patterns."""

import math
import numbers
import re
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

import numpy as np

# What exports write for no value. In a number, a time or an id, any of these in any letter case:
NULL_WORDS = ("", "null", "none", "nan", "na", "n/a", "#n/a", "\\n", "nat", "<na>", "undefined", "-")
# In a category only these, exactly: "NA" may be Namibia, and "none" an answer.
NULL_CATEGORIES = ("NULL", "null", "Null", "\\N", "None", "NaN", "nan", "<NA>", "NaT", "N/A", "#N/A", "undefined")
TRUTH_WORDS = ("True", "TRUE", "False", "FALSE")
EDGE_NUDGE = 1e-9  # moves bucket edges off the powers of two, where two libraries' logarithms could round apart
LARGEST = 2.0**63
SMALLEST_BIN, LARGEST_BIN = -80, 126  # of the numbers from 1e-12 on, which share strength with their neighbours

# Letter case counts in an id, as it does in base64, but not in a UUID, a hexadecimal digest or an e-mail address.
IGNORES_CASE = r"([0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-fA-F]{32,}|[^@\s]+@[^@\s]+\.[^@\s]+)"
WHOLE_NUMBER = r"(-?[0-9]+)\.0+"
DECORATION = r"[\s\u00a0\u202f'’$€£¥\u3000]"
WIDE_CHARACTERS = "−０１２３４５６７８９．，－＋％", "-0123456789.,-+%"
ACCOUNTANTS_NEGATIVE = r"(?:\(([0-9.,%]+)\)|([0-9.,%]+)-)"
COMMA_THOUSANDS = r"[+-]?[0-9]{1,3}(,[0-9]{3})+(\.[0-9]*)?"
COMMA_DECIMAL = r"[+-]?([0-9]*|[0-9]{1,3}(\.[0-9]{3})+)(,[0-9]*)?([eE][+-]?[0-9]+)?"

_WHOLE_NUMBER = re.compile(WHOLE_NUMBER)
_NARROW = str.maketrans(*WIDE_CHARACTERS)


def category_text(value: Any) -> str:
    """One text for one value, whatever type it arrived as. Missing is the empty text."""
    if isinstance(value, str):
        text = value.strip(" ")
        if "." in text and (whole := _WHOLE_NUMBER.fullmatch(text)):
            return whole[1]
        return text.lower() if text in TRUTH_WORDS else text
    if type(value) is int:
        return str(value)
    if is_missing(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, float | np.floating | Decimal):
        return _fraction_text(value)
    if isinstance(value, datetime) and value.time() == time():  # pandas holds a date as its midnight
        return value.date().isoformat()
    if type(value) is date:
        return value.isoformat()
    raise TypeError(value)


def _fraction_text(value: Any) -> str:
    if not isinstance(value, Decimal):
        value = float(str(value))  # a float32 stands for its shortest decimal
        if abs(value) >= LARGEST:
            return "inf" if value > 0 else "-inf"
    if value == int(value):
        return str(int(value))
    rounded = Decimal(str(value)).quantize(Decimal("1e-9"), ROUND_HALF_UP, Context(prec=60))
    return f"{rounded:f}".rstrip("0").rstrip(".") if rounded else "0"


def number(value: Any, decimal: str | None) -> float:
    """NaN if missing. Text may be written as a spreadsheet shows it: `$1,200`, `(5)`, `12.5%`."""
    if type(value) in (int, float):
        return value
    if not isinstance(value, str):
        return math.nan if is_missing(value) else float(str(value) if isinstance(value, np.floating) else value)
    if value.strip(" ").lower() in NULL_WORDS:
        return math.nan
    bare = re.sub(DECORATION, "", value).translate(_NARROW)
    if negative := re.fullmatch(ACCOUNTANTS_NEGATIVE, bare):
        bare = f"-{negative[1] or negative[2]}"
    if bare.endswith("%"):
        bare = f"{bare[:-1]}e-2"
    if decimal == ",":
        if "." in bare and not re.fullmatch(COMMA_DECIMAL, bare):
            raise ValueError(value)
        return float(bare.replace(".", "").replace(",", "."))
    return float(bare.replace(",", "") if re.fullmatch(COMMA_THOUSANDS, bare) else bare)


def number_text(value: float) -> str:
    """A number's bin: its sign, then ⌊2·log₂|x|⌋. The edges need no statistics of the data."""
    if value != value:
        return ""
    if value == 0:
        return "0"
    return f"{'+' if value > 0 else '-'}{math.floor(2 * math.log2(min(abs(value), LARGEST)) + EDGE_NUDGE)}"


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or (np.ndim(value) == 0 and bool(value != value))
