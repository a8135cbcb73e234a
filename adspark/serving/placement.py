"""The placement model: what is stored, and how it ranks a set of candidates."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from xxhash import xxh64_intdigest

from adspark import times
from adspark.errors import InputError
from adspark.maths import policy
from adspark.maths.linear import Linear, sigmoid
from adspark.serving.artifact import Artifact
from adspark.serving.features import SEED, Features, shares
from adspark.serving.rows import ABSENT, find, records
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


class Ranked(NamedTuple):
    score: float
    probability: float  # that the policy chooses this candidate
    p_click: float  # if it is shown, corrected for the sampling of non-clicks: the one to bid on


@dataclass(frozen=True)
class Policy:
    scale: float
    shift: float
    bonus: float


@dataclass(frozen=True)
class Offsets:
    """Added to the log-odds of a click."""

    calibration: float
    sampling: float


@dataclass(frozen=True)
class FitRecord:
    passes: int
    objective: float
    stop_reason: str
    trace: list[float]  # each pass's progressive loss
    sets: int
    clicks: int
    left_out: int
    holds_out: bool


@dataclass(frozen=True)
class Tuning:
    before: Policy
    tuning_sets: int
    test_sets: int
    ips_before: float
    ips_after: float
    gain: float
    gain_ci99: float


@dataclass(frozen=True)
class PlacementModel:
    KIND: ClassVar[str] = "placement-model"

    encoding: Encoding
    ensemble: Linear  # one margin for each member
    policy: Policy
    offsets: Offsets
    as_of: int | None
    input: dict[str, Any]  # the keys of the config's [input] that name columns
    settings: dict[str, Any]  # the config's [training]
    fit: FitRecord
    tuning: Tuning | None
    training_state: dict[str, np.ndarray]  # to resume from, and to recognise the sets trained on

    def rank(self, candidates: Sequence[Candidate]) -> list[Ranked]:
        """One result for each candidate, in the order given, which does not affect the results."""
        if isinstance(candidates, str | Mapping):
            raise InputError("Give a list of candidates, not one candidate.")
        candidates = list(records(candidates))
        if not candidates:
            return []
        margins, starts = np.array([self._weights(c).sum(axis=0) for c in candidates]), np.zeros(1, int)
        margins += self.ensemble.intercepts
        preference = policy.preferences(margins, self.policy.shift)
        scores = policy.scores(preference, starts, self.policy.scale, self.policy.bonus)
        columns = scores, policy.softmax(scores, starts), self.click_probabilities(margins)[1]
        return [Ranked(*values) for values in zip(*(column.tolist() for column in columns), strict=True)]

    def check(self, candidate: Mapping[str, Any]) -> list[str]:
        """What looks wrong with a candidate's keys. It is for tests and start-up: a bid never guesses."""
        return self.encoding.columns.check(candidate)

    def click_probabilities(self, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Among the rows as they were sampled, and in the real traffic."""
        logit = policy.log_odds(margins) + self.offsets.calibration
        return sigmoid(logit), sigmoid(logit + self.offsets.sampling)

    def _weights(self, candidate: Candidate) -> np.ndarray:
        """In the order of their buckets, so that twins tie exactly however their tokens are ordered."""
        return self.ensemble.weights_at(np.array(sorted(self.encoding.describe(candidate)), int)).astype(float)

    def prepare(self) -> None:
        """Builds the lookup tables now, not during the first bid."""
        self.explain({})

    def explain(self, candidate: Candidate) -> dict[str, Any]:
        """Each token's mean weight in the log-odds, and its share of all the weights' sizes, largest first."""
        weights, intercepts = self._weights(candidate), self.ensemble.intercepts
        described = [token for _, token in sorted(self.encoding.describe(candidate).items())]
        p = float(self.click_probabilities((weights.sum(axis=0) + intercepts)[None])[1][0])
        intercept = float(intercepts.mean()) + self.offsets.calibration + self.offsets.sampling
        return {"p_click": p} | shares(described, weights.mean(axis=1), intercept, p)

    def to_artifact(self) -> Artifact:
        arrays = {part: getattr(self.ensemble, part) for part in ("buckets", "weights", "intercepts")}
        features = asdict(self.encoding.columns) | {k: getattr(self.encoding, k) for k in ("tokens", "binary", "drop")}
        description = {
            "features": features,
            "policy": asdict(self.policy),
            "offsets": asdict(self.offsets),
            "as_of": None if self.as_of is None else times.show(self.as_of),
            "input": self.input,
            "settings": self.settings,
            "fit": asdict(self.fit),
            "tuning": asdict(self.tuning) if self.tuning else None,
        }
        return Artifact(self.KIND, description, arrays | self.training_state)

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> "PlacementModel":
        stored, arrays = artifact.description, dict(artifact.arrays)
        features, tuning = stored["features"], stored["tuning"]
        return cls(
            Encoding(Features.from_json(features), features["tokens"], features["binary"], tuple(features["drop"])),
            Linear(arrays.pop("buckets"), arrays.pop("weights"), arrays.pop("intercepts"), np.zeros(0)),
            Policy(**stored["policy"]),
            Offsets(**stored["offsets"]),
            times.parse(stored["as_of"]) if stored["as_of"] else None,
            stored["input"],
            stored["settings"],
            FitRecord(**stored["fit"]),
            Tuning(**tuning | {"before": Policy(**tuning["before"])}) if tuning else None,
            arrays,
        )
