"""A candidate's buckets, without Spark. `adspark.placement.batches` is the same on the executors."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh64_intdigest

from adspark.errors import InputError
from adspark.serving.features import SEED, Features
from adspark.serving.rows import ABSENT, find
from adspark.serving.values import is_missing

MAX_TOKENS = 10_000
Candidate = str | Sequence[str] | np.ndarray | Mapping[str, Any]
_TOKEN = re.compile(r"[^\x00- \u00a0]+")


@dataclass(frozen=True)
class Encoding:
    """A candidate has free `name:value` tokens, and may have columns as a click does."""

    columns: Features
    tokens: str | None  # the column that holds the tokens
    binary: bool  # a token is its name alone
    drop: tuple[str, ...]

    @cached_property
    def dropped(self) -> frozenset[int]:
        return frozenset(xxh64_intdigest(name.encode(), SEED) for name in self.drop)

    def describe(self, candidate: Candidate) -> dict[int, tuple[tuple[str, ...], tuple[str, ...]]]:
        """The candidate's distinct buckets, each with its fields and their values."""
        found, given = {}, candidate
        if isinstance(candidate, Mapping):
            given = find(candidate, self.tokens) if self.tokens and candidate else ""
            if given is ABSENT:
                raise InputError(f"A candidate has no '{self.tokens}'. Give its tokens there, such as \"12:1 14:1\".")
            has_only_tokens = self.tokens and all(find(candidate, name) is ABSENT for name in self.columns.fields)
            row = {} if has_only_tokens else candidate
            found = dict(zip(self.columns.buckets(row), self.columns.describe(row), strict=True))
        elif self.columns.fields:
            raise InputError(f"This model reads the columns {', '.join(self.columns.fields)}. Give each as a dict.")
        if not isinstance(given, str | Sequence | np.ndarray):
            if not is_missing(given):
                raise InputError(f"A candidate's tokens are {given!r:.80}. Give text, or a list of texts.")
            given = ""
        text = given if isinstance(given, str) else " ".join(map(str, given))
        tokens = _TOKEN.findall(unicodedata.normalize("NFC", text) if self.columns.nfc else text)
        if len(tokens) > MAX_TOKENS:
            raise InputError(f"A candidate has more than {MAX_TOKENS:,} tokens.")
        for token in tokens:
            name, colon, value = token.partition(":")
            digest = xxh64_intdigest(name.encode(), SEED)
            if digest not in self.dropped:
                has_value = colon and not self.binary
                digest = xxh64_intdigest(value.encode(), digest) if has_value else digest
                found[digest & (1 << self.columns.bits) - 1] = (name,), (value if has_value else "present",)
        return found
