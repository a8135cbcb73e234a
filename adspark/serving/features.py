"""Tokens and their buckets, without Spark. `adspark.frames.features` is the same in the JVM."""

import difflib
import math
import numbers
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from xxhash import xxh64_intdigest

from adspark.errors import InputError
from adspark.maths.linear import sigmoid

SEED = 42  # Spark's, which can't be changed
NULL_WORDS = ("", "null", "none", "nan", "na", "n/a", "#n/a", "\\n", "nat", "undefined", "-")  # in numbers, times, ids
TRUTH_WORDS = ("True", "TRUE", "False", "FALSE")
WHOLE_NUMBER = r"(-?[0-9]+)\.0+"
EDGE_NUDGE = 1e-9  # moves bucket edges off the powers of two, where two libraries' logarithms could round apart
LARGEST = 2.0**63

_WHOLE_NUMBER = re.compile(WHOLE_NUMBER)


def plain_name(name: str) -> str:
    """What is left of a column's name when case, spacing and the form of accents are ignored."""
    return re.sub(r"[\s_\-\ufeff]+", "_", unicodedata.normalize("NFC", name)).strip("_").casefold()


def category_text(value: Any) -> str:
    """One text for one value, whatever type it arrived as. Missing is the empty text."""
    if isinstance(value, str):
        text = value.strip(" ")
        if "." in text and (whole := _WHOLE_NUMBER.fullmatch(text)):
            return whole[1]
        return text.lower() if text in TRUTH_WORDS else text
    if type(value) is int:
        return str(value)
    if _is_missing(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, float | np.floating | Decimal):
        return _fraction_text(value)
    if type(value).__name__ == "date":
        return value.isoformat()
    raise TypeError(value)


def _composed_text(value: Any) -> str:
    return unicodedata.normalize("NFC", category_text(value))


def _fraction_text(value: Any) -> str:
    if not isinstance(value, Decimal):
        value = float(str(value))  # a float32 stands for its shortest decimal
        if abs(value) >= LARGEST:
            return "inf" if value > 0 else "-inf"
    if value == int(value):
        return str(int(value))
    rounded = Decimal(str(value)).quantize(Decimal("1e-9"), ROUND_HALF_UP, Context(prec=60))
    return f"{rounded:f}".rstrip("0").rstrip(".") if rounded else "0"


def number_text(value: Any) -> str:
    """A number's bucket: its sign, then ⌊2·log₂|x|⌋. The edges need no statistics of the data."""
    if type(value) not in (int, float):
        if _is_missing(value) or (isinstance(value, str) and value.strip(" ").lower() in NULL_WORDS):
            return ""
        value = float(str(value) if isinstance(value, np.floating) else value)
    if value != value:
        return ""
    if value == 0:
        return "0"
    return f"{'+' if value > 0 else '-'}{math.floor(2 * math.log2(min(abs(value), LARGEST)) + EDGE_NUDGE)}"


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or (np.ndim(value) == 0 and bool(value != value))


@dataclass(frozen=True)
class Features:
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    crosses: tuple[tuple[str, ...], ...] = ()
    bits: int = 24
    nfc: bool = field(default=True, compare=False)  # whether text is composed before it is hashed

    @classmethod
    def from_json(cls, definition: Mapping[str, Any]) -> "Features":
        categorical, numeric = tuple(definition["categorical"]), tuple(definition["numeric"])
        crosses = tuple(map(tuple, definition["crosses"]))
        return cls(categorical, numeric, crosses, definition["bits"], definition.get("nfc", False))

    @cached_property
    def tokens(self) -> tuple[tuple[str, ...], ...]:
        """The fields of each of a row's tokens."""
        return (*((name,) for name in self.categorical + self.numeric), *self.crosses)

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """Every column read. One that only a cross names is categorical."""
        return tuple(dict.fromkeys(name for token in self.tokens for name in token))

    @cached_property
    def _plan(self) -> list[tuple[int, int, list[tuple[bytes, int]]]]:
        """For each token: the hash of its first field's name, that field's index, and the other fields."""
        index = self.fields.index
        return [
            (xxh64_intdigest(first.encode(), SEED), index(first), [(name.encode(), index(name)) for name in rest])
            for first, *rest in self.tokens
        ]

    @cached_property
    def _readers(self) -> list[tuple[str, Any]]:
        category = _composed_text if self.nfc else category_text
        return [(name, number_text if name in self.numeric else category) for name in self.fields]

    def texts(self, row: Mapping[str, Any]) -> list[bytes]:
        """The canonical text of each field."""
        texts = []
        for name, read in self._readers:
            value = row[name] if name in row else row.get(_stand_in(name, tuple(row.keys()), self.fields))
            try:
                texts.append(read(value).encode())
            except (TypeError, ValueError):
                wanted = "a number" if name in self.numeric else "text, a number, a boolean or a date"
                raise InputError(f"Feature '{name}' is {value!r:.80}. Give {wanted}, or None if missing.") from None
        return texts

    def describe(self, row: Mapping[str, Any]) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
        """Each token's fields, and their canonical texts."""
        texts = dict(zip(self.fields, self.texts(row), strict=True))
        return [(token, tuple(texts[name].decode() for name in token)) for token in self.tokens]

    def buckets(self, row: Mapping[str, Any]) -> list[int]:
        """XXH64 over name, value, name, value…, each hash seeding the next, so (a, bc) is not (ab, c)."""
        texts, mask, buckets = self.texts(row), (1 << self.bits) - 1, []
        for seed, first, rest in self._plan:
            digest = xxh64_intdigest(texts[first], seed)
            for name, index in rest:
                digest = xxh64_intdigest(texts[index], xxh64_intdigest(name, digest))
            buckets.append(digest & mask)
        return buckets


def shares(
    tokens: list[tuple[tuple[str, ...], tuple[str, ...]]], weights: np.ndarray, intercept: float, p: float
) -> dict[str, Any]:
    """A prediction taken apart: p = correction × sigmoid(intercept + the tokens' weights)."""
    size = float(np.abs(weights).sum()) or 1.0
    parts: list[dict[str, Any]] = [
        {"fields": list(fields), "values": list(values), "weight": weight, "share": abs(weight) / size}
        for (fields, values), weight in zip(tokens, weights.tolist(), strict=True)
    ]
    correction = p / max(float(sigmoid(intercept + weights.sum())), 1e-300)
    return {"intercept": intercept, "tokens": sorted(parts, key=lambda part: -part["share"]), "correction": correction}


@lru_cache(maxsize=4096)
def _stand_in(name: str, keys: tuple[Any, ...], fields: tuple[str, ...]) -> Any:
    """The key that spells an absent field another way. An absent field is missing, but a typo must not pass as that."""
    others = {plain_name(key): key for key in keys if isinstance(key, str) and key not in fields}
    if plain_name(name) in others:
        return others[plain_name(name)]
    if close := difflib.get_close_matches(plain_name(name), others, n=1, cutoff=0.8):
        raise InputError(f"The row has '{others[close[0]]}' but no '{name}'. Rename it, or give '{name}' as None.")
    return None
