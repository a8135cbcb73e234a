"""The placement model: what is stored, and how it ranks a set of candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, cast

import numpy as np

from adspark import times
from adspark.errors import InputError
from adspark.maths import policy
from adspark.maths.linear import Linear, sigmoid
from adspark.serving import bids
from adspark.serving.artifact import FORMAT_VERSION, FORMAT_WITH_EXPLORATION, Artifact
from adspark.serving.conversion import ConversionModel
from adspark.serving.encoding import Candidate, Encoding
from adspark.serving.features import Features, shares
from adspark.serving.rows import records

_PRIOR_VARIANCE = 0.25  # of a token's weight: one that was never shown may well change the odds by half
Split = Literal["id mod 4", "hash"]


class Random(Protocol):
    def random(self) -> float: ...


class Ranked(NamedTuple):
    score: float
    probability: float  # that the policy chooses this candidate
    p_click: float  # if it is shown, corrected for the sampling of non-clicks: the one to bid on


class Priced(NamedTuple):
    """A candidate that was ranked by money."""

    score: float  # its eCPM
    probability: float
    p_click: float
    click_value: float
    ecpm: float  # 1000 × p_click × click_value


@dataclass(frozen=True)
class Policy:
    scale: float
    shift: float
    bonus: float


class Chooser(NamedTuple):
    """The rule from what the models say of whole sets to each candidate's score and chance."""

    scale: float
    bonus: float
    explore: float

    def by_clicks(
        self, preference: np.ndarray, variance: np.ndarray, starts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        scores = policy.scores(preference, starts, self.scale, self.bonus)
        return scores, self._exploring(policy.softmax(scores, starts), preference, variance, starts)

    def by_money(self, ecpm: np.ndarray, variance: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_best = 1.0 * (ecpm == policy.for_each(np.maximum, ecpm, starts))
        return ecpm, self._exploring(is_best / policy.for_each(np.add, is_best, starts), ecpm, variance, starts)

    def _exploring(self, greedy: np.ndarray, merit: np.ndarray, variance: np.ndarray, starts: np.ndarray) -> np.ndarray:
        return policy.exploring(greedy, merit, variance, starts, self.explore) if self.explore else greedy


@dataclass(frozen=True)
class Exploration:
    share: float  # of the choices
    buckets: np.ndarray  # int32, ascending: all that were ever displayed
    information: np.ndarray  # float32: Σ p(1 − p) over the sets that displayed each

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "known"}

    @cached_property
    def known(self) -> Linear:
        """By how much the log has lowered the variance of each bucket's weight."""
        gain = _PRIOR_VARIANCE - 1 / (1 / _PRIOR_VARIANCE + self.information.astype(float))
        return Linear(self.buckets, gain[:, None].astype(np.float32), np.zeros(1), np.zeros(0))

    @staticmethod
    def variance(tokens: Any, known: Any) -> Any:
        """Of the log-odds of a candidate with so many tokens, for which `known` sums to this."""
        return _PRIOR_VARIANCE * tokens - known


@dataclass(frozen=True)
class Learning:
    """Which sets a model has learned from. Older models have the defaults."""

    split: Split = "id mod 4"  # of sets without times, if `fit.holds_out`
    until: int | None = None  # it has learned the sets with times before this, and none later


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
    exploration: Exploration | None = None
    learning: Learning = field(default_factory=Learning)

    @property
    def chooser(self) -> Chooser:
        return Chooser(self.policy.scale, self.policy.bonus, self.exploration.share if self.exploration else 0.0)

    def rank(
        self, candidates: Sequence[Candidate], conversions: ConversionModel | None = None, cpa: bids.Cpa = None
    ) -> list[Ranked] | list[Priced]:
        """One result for each candidate, in the order given, which does not affect the results.

        With a conversion model they are ranked by money: by a click's expected value or, given a `cpa` or the key that
        holds it, by that × the click's conversions.
        """
        bids.require_model(conversions, cpa)
        if not (candidates := _listed(candidates)):
            return []
        buckets, starts = [self._buckets(candidate) for candidate in candidates], np.zeros(1, int)
        margins = np.array([self.ensemble.weights_at(own).astype(float).sum(axis=0) for own in buckets])
        margins += self.ensemble.intercepts
        p_click, variance = self.click_probabilities(margins)[1], np.array([self._variance(own) for own in buckets])
        if conversions is None:
            chosen = self.chooser.by_clicks(policy.preferences(margins, self.policy.shift), variance, starts)
            return [Ranked(*row) for row in np.column_stack([*chosen, p_click]).tolist()]
        value = np.array([bids.click_value(conversions, candidate, cpa) for candidate in candidates])
        ecpm, chance = self.chooser.by_money(1000 * p_click * value, variance, starts)
        return [Priced(*row) for row in np.column_stack([ecpm, chance, p_click, value, ecpm]).tolist()]

    def choose(
        self,
        candidates: Sequence[Candidate],
        random: Random | float,
        conversions: ConversionModel | None = None,
        cpa: bids.Cpa = None,
    ) -> tuple[Candidate, float]:
        """The candidate to show, and the propensity to log. `random` is a generator, or a draw from [0, 1)."""
        if not (candidates := _listed(candidates)):
            raise InputError("There are no candidates to choose from.")
        draw: Any = random.random() if hasattr(random, "random") else random
        if not (isinstance(draw, float | int | np.floating) and 0 <= draw < 1):
            raise InputError(
                f"`random` is {draw!r:.80}. Give a random.Random, a NumPy generator, or a draw from [0, 1)."
            )
        chances = [each.probability for each in self.rank(candidates, conversions, cpa)]
        reached = np.cumsum(chances)
        index = int(np.searchsorted(reached / reached[-1], draw, side="right"))
        return candidates[index], chances[index]

    def check(self, candidate: Mapping[str, Any]) -> list[str]:
        """What looks wrong with a candidate's keys. It is for tests and start-up: a bid never guesses."""
        return self.encoding.columns.check(candidate)

    def click_probabilities(self, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Among the rows as they were sampled, and in the real traffic."""
        logit = policy.log_odds(margins) + self.offsets.calibration
        return sigmoid(logit), sigmoid(logit + self.offsets.sampling)

    def _buckets(self, candidate: Candidate) -> np.ndarray:
        """In ascending order, so that twins tie exactly however their tokens are ordered."""
        return np.array(sorted(self.encoding.describe(candidate)), int)

    def _variance(self, buckets: np.ndarray) -> float:
        if self.exploration is None:
            return 0.0
        return self.exploration.variance(len(buckets), self.exploration.known.weights_at(buckets).sum(dtype=float))

    def prepare(self) -> None:
        """Builds the lookup tables now, not during the first bid."""
        self.rank([{}])

    def explain(self, candidate: Candidate) -> dict[str, Any]:
        """Each token's mean weight in the log-odds, and its share of all the weights' sizes, largest first."""
        weights, intercepts = self.ensemble.weights_at(self._buckets(candidate)).astype(float), self.ensemble.intercepts
        described = [token for _, token in sorted(self.encoding.describe(candidate).items())]
        p = float(self.click_probabilities((weights.sum(axis=0) + intercepts)[None])[1][0])
        intercept = float(intercepts.mean()) + self.offsets.calibration + self.offsets.sampling
        explained = shares(described, weights.mean(axis=1), intercept, p)
        shown = self.training_state["state_buckets"]
        was_seen = dict(zip(described, np.isin(self._buckets(candidate), shown).tolist(), strict=True))
        for part in explained["tokens"]:
            token, columns = tuple(part["fields"]), self.encoding.columns
            is_of_columns = isinstance(candidate, Mapping) and token in columns.tokens
            given = columns.as_given(cast(Mapping, candidate), token) if is_of_columns else part["values"]
            part |= {"given": given, "seen": was_seen[token, tuple(part["values"])]}
        return {"p_click": p} | explained

    def to_artifact(self) -> Artifact:
        arrays = {part: getattr(self.ensemble, part) for part in ("buckets", "weights", "intercepts")}
        features = asdict(self.encoding.columns) | {k: getattr(self.encoding, k) for k in ("tokens", "binary", "drop")}
        description: dict[str, Any] = {
            "features": features,
            "policy": asdict(self.policy),
            "offsets": asdict(self.offsets),
            "as_of": None if self.as_of is None else times.show(self.as_of),
            "input": self.input,
            "settings": self.settings,
            "fit": asdict(self.fit),
            "tuning": asdict(self.tuning) if self.tuning else None,
            "learning": asdict(self.learning) | {"until": self.learning.until and times.show(self.learning.until)},
        }
        if self.exploration:
            description["explore"] = self.exploration.share
            arrays |= {"shown_buckets": self.exploration.buckets, "information": self.exploration.information}
        version = FORMAT_WITH_EXPLORATION if self.chooser.explore else FORMAT_VERSION
        return Artifact(self.KIND, description, arrays | self.training_state, version)

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> "PlacementModel":
        stored, arrays = artifact.description, dict(artifact.arrays)
        features, tuning = stored["features"], stored["tuning"]
        exploration, learning = None, Learning()
        if "explore" in stored:
            exploration = Exploration(stored["explore"], arrays.pop("shown_buckets"), arrays.pop("information"))
        if own := stored.get("learning"):
            learning = Learning(own["split"], own["until"] and times.parse(own["until"]))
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
            exploration,
            learning,
        )


def _listed(candidates: Sequence[Candidate]) -> list[Candidate]:
    if isinstance(candidates, str | Mapping):
        raise InputError("Give a list of candidates, not one candidate.")
    return list(records(candidates))
