"""Tokens and their buckets, without Spark. `adspark.ingest.hashing` is the same in the JVM."""

import difflib
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh64_intdigest

from adspark.errors import InputError
from adspark.maths.linear import sigmoid
from adspark.serving import rows, values
from adspark.serving.rows import plain_name

SEED = 42  # Spark's, which can't be changed
_LIKELY_MISSPELLING = 0.8  # of difflib's similarity: a letter or two of a short name

Token = tuple[str, ...]  # the fields that it is made of


@dataclass(frozen=True)
class Features:
    """Which fields make a row's tokens, and the dialect in which their values were written."""

    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    crosses: tuple[Token, ...] = ()
    bits: int = 24
    nfc: bool = True  # whether text is composed before it is hashed
    missing: tuple[str, ...] = values.NULL_CATEGORIES  # texts that stand for no value
    decimal: str | None = field(default=None, compare=False)  # the mark in numbers that come as text

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Features":
        return cls(
            tuple(stored["categorical"]),
            tuple(stored["numeric"]),
            tuple(map(tuple, stored["crosses"])),
            stored["bits"],
            stored.get("nfc", False),
            tuple(stored.get("missing", ())),
            stored.get("decimal"),
        )

    @cached_property
    def tokens(self) -> tuple[Token, ...]:
        return (*((name,) for name in self.categorical + self.numeric), *self.crosses)

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """Every column read. One that only a cross names is categorical."""
        return tuple(dict.fromkeys(name for token in self.tokens for name in token))

    def has_tokens_of(self, other: "Features") -> bool:
        """Whether the other's weights mean the same, bar values that the two read differently."""
        return (self.tokens, self.numeric, self.bits) == (other.tokens, other.numeric, other.bits)

    def texts(self, row: Mapping[str, Any]) -> list[bytes]:
        """The canonical text of each field."""
        texts, absent = [], 0
        for name, read in self._readers:
            value = row[name] if name in row else rows.find(row, name)
            if value is rows.ABSENT:
                value, absent = None, absent + 1
            try:
                texts.append(read(self, value).encode())
            except (TypeError, ValueError):
                wanted = "a number" if name in self.numeric else "text, a number, a boolean or a date"
                raise InputError(f"Feature '{name}' is {value!r:.80}. Give {wanted}, or None if missing.") from None
        if absent == len(texts) > 0 and len(row):
            raise InputError(
                f"No key of the row is a feature. The model reads {', '.join(self.fields[:20])}: give one of them, "
                "if only as None."
            )
        return texts

    def buckets(self, row: Mapping[str, Any]) -> list[int]:
        """XXH64 over name, value, name, value…, each hash seeding the next, so (a, bc) is not (ab, c)."""
        texts, mask, buckets = self.texts(row), (1 << self.bits) - 1, []
        for seed, first, rest in self._plan:
            digest = xxh64_intdigest(texts[first], seed)
            for name, index in rest:
                digest = xxh64_intdigest(texts[index], xxh64_intdigest(name, digest))
            buckets.append(digest & mask)
        return buckets

    def numeric_bins(self, name: str) -> list[int]:
        """The buckets of a numeric field's bins, from the most negative number to the largest."""
        seed, sizes = xxh64_intdigest(name.encode(), SEED), range(values.SMALLEST_BIN, values.LARGEST_BIN + 1)
        texts = [*(f"-{size}" for size in reversed(sizes)), "0", *(f"+{size}" for size in sizes)]
        return [xxh64_intdigest(text.encode(), seed) & (1 << self.bits) - 1 for text in texts]

    def describe(self, row: Mapping[str, Any]) -> list[tuple[Token, tuple[str, ...]]]:
        """Each token's fields, and their canonical texts."""
        texts = dict(zip(self.fields, self.texts(row), strict=True))
        return [(token, tuple(texts[name].decode() for name in token)) for token in self.tokens]

    def as_given(self, row: Mapping[str, Any], token: Token) -> list[str]:
        """The row's own values of a token's fields, where its texts have a number's bin."""
        found = (rows.find(row, name) for name in token)
        return ["" if value is rows.ABSENT else values.category_text(value) for value in found]

    def check(self, row: Mapping[str, Any]) -> list[str]:
        """A sentence for each feature that the row lacks, with the key that may be a misspelling of it."""
        own = {plain_name(name) for name in self.fields}
        others = {plain_name(key): key for key in row if isinstance(key, str) and plain_name(key) not in own}
        findings = []
        for name in (name for name in self.fields if rows.find(row, name) is rows.ABSENT):
            close = difflib.get_close_matches(plain_name(name), others, n=1, cutoff=_LIKELY_MISSPELLING)
            guess = f" Is '{others[close[0]]}' meant for it?" if close else ""
            findings.append(f"The row has no '{name}', so it counts as missing.{guess}")
        return findings

    def _category(self, value: Any) -> str:
        text = values.category_text(value)
        if self.nfc and not text.isascii():
            text = unicodedata.normalize("NFC", text)
        return "" if text in self._missing else text

    def _number(self, value: Any) -> str:
        may_be_listed = self.missing_numbers or isinstance(value, str)
        if may_be_listed and values.category_text(value) in self._missing:
            return ""
        return values.number_text(values.number(value, self.decimal))

    @cached_property
    def missing_numbers(self) -> tuple[str, ...]:
        """The spellings of no value, such as -1, beyond the usual words."""
        return tuple(text for text in self.missing if text not in values.NULL_CATEGORIES)

    @cached_property
    def _missing(self) -> frozenset[str]:
        return frozenset(self.missing)

    @cached_property
    def _readers(self) -> list[tuple[str, Callable[["Features", Any], str]]]:
        return [(name, Features._number if name in self.numeric else Features._category) for name in self.fields]

    @cached_property
    def _plan(self) -> list[tuple[int, int, list[tuple[bytes, int]]]]:
        """For each token: the hash of its first field's name, that field's index, and the other fields."""
        index = self.fields.index
        return [
            (xxh64_intdigest(first.encode(), SEED), index(first), [(name.encode(), index(name)) for name in rest])
            for first, *rest in self.tokens
        ]


def shares(
    tokens: list[tuple[Token, tuple[str, ...]]], weights: np.ndarray, intercept: float, p: float
) -> dict[str, Any]:
    """A prediction taken apart: p = correction × sigmoid(intercept + the tokens' weights)."""
    size = float(np.abs(weights).sum()) or 1.0
    parts: list[dict[str, Any]] = [
        {"fields": list(fields), "values": list(texts), "weight": weight, "share": abs(weight) / size}
        for (fields, texts), weight in zip(tokens, weights.tolist(), strict=True)
    ]
    correction = p / max(float(sigmoid(intercept + weights.sum())), 1e-300)
    return {"intercept": intercept, "tokens": sorted(parts, key=lambda part: -part["share"]), "correction": correction}
