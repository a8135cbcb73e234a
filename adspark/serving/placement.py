"""The placement model: what is stored, and how it ranks a set of candidates."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from xxhash import xxh64_intdigest

from adspark.errors import InputError
from adspark.maths import policy
from adspark.maths.linear import Linear, sigmoid
from adspark.serving.artifact import Artifact
from adspark.serving.features import SEED, Features, shares

MAX_TOKENS = 10_000
Candidate = str | Sequence[str] | Mapping[str, Any]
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
            if candidate and self.tokens and self.tokens not in candidate:
                raise InputError(f"A candidate has no '{self.tokens}'. Give its tokens there, such as \"12:1 14:1\".")
            found = dict(zip(self.columns.buckets(candidate), self.columns.describe(candidate), strict=True))
            given = candidate.get(self.tokens) or "" if self.tokens else ""
        elif self.columns.fields:
            raise InputError(f"This model reads the columns {', '.join(self.columns.fields)}. Give each as a dict.")
        if not isinstance(given, str | Sequence):
            raise InputError(f"A candidate's tokens are {given!r:.80}. Give text, or a list of texts.")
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


class Ranked(NamedTuple):
    score: float
    probability: float  # that the policy chooses this candidate
    p_click: float  # if it is shown, corrected for the sampling of non-clicks: the one to bid on


@dataclass(frozen=True)
class PlacementModel:
    KIND: ClassVar[str] = "placement-model"

    encoding: Encoding
    ensemble: Linear  # one margin for each member
    policy: dict[str, float]  # scale, shift and bonus
    offsets: dict[str, float]  # to the log-odds: calibration, and sampling
    details: dict[str, Any]  # as_of, input, settings, fit and tuning: nothing that scoring needs
    training_state: dict[str, np.ndarray]  # to resume from, and to recognise the sets trained on

    def rank(self, candidates: Sequence[Candidate]) -> list[Ranked]:
        """One result for each candidate, in the order given, which does not affect the results."""
        if isinstance(candidates, str | Mapping):
            raise InputError("Give a list of candidates, not one candidate.")
        if not candidates:
            return []
        margins, starts = np.array([self._weights(c).sum(axis=0) for c in candidates]), np.zeros(1, int)
        margins += self.ensemble.intercepts
        preference = policy.preferences(margins, self.policy["shift"])
        scores = policy.scores(preference, starts, self.policy["scale"], self.policy["bonus"])
        columns = scores, policy.softmax(scores, starts), self.click_probabilities(margins)[1]
        return [Ranked(*values) for values in zip(*(column.tolist() for column in columns), strict=True)]

    def click_probabilities(self, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Among the rows as they were sampled, and in the real traffic."""
        logit = policy.log_odds(margins) + self.offsets["calibration"]
        return sigmoid(logit), sigmoid(logit + self.offsets["sampling"])

    def _weights(self, candidate: Candidate) -> np.ndarray:
        """In the order of their buckets, so that twins tie exactly however their tokens are ordered."""
        return self.ensemble.weights_at(np.array(sorted(self.encoding.describe(candidate)), int)).astype(float)

    def explain(self, candidate: Candidate) -> dict[str, Any]:
        """Each token's mean weight in the log-odds, and its share of all the weights' sizes, largest first."""
        weights, intercepts = self._weights(candidate), self.ensemble.intercepts
        described = [token for _, token in sorted(self.encoding.describe(candidate).items())]
        p = float(self.click_probabilities((weights.sum(axis=0) + intercepts)[None])[1][0])
        intercept = float(intercepts.mean()) + sum(self.offsets.values())
        return {"p_click": p} | shares(described, weights.mean(axis=1), intercept, p)

    def to_artifact(self) -> Artifact:
        arrays = {part: getattr(self.ensemble, part) for part in ("buckets", "weights", "intercepts")}
        features = asdict(self.encoding.columns) | {k: getattr(self.encoding, k) for k in ("tokens", "binary", "drop")}
        description = {"features": features, "policy": self.policy, "offsets": self.offsets}
        return Artifact(self.KIND, description | self.details, arrays | self.training_state)

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> "PlacementModel":
        details, arrays = dict(artifact.description), dict(artifact.arrays)
        stored = details.pop("features")
        encoding = Encoding(Features.from_json(stored), stored["tokens"], stored["binary"], tuple(stored["drop"]))
        ensemble = Linear(arrays.pop("buckets"), arrays.pop("weights"), arrays.pop("intercepts"), np.zeros(0))
        return cls(encoding, ensemble, details.pop("policy"), details.pop("offsets"), details, arrays)
