"""The conversion model: what is stored, and how it scores a click."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from adspark import times
from adspark.maths.linear import History, Linear, Spread, sigmoid
from adspark.serving.artifact import Artifact
from adspark.serving.features import Features, shares
from adspark.serving.rows import records

RATIO_CAP = 0.99  # Chapelle's, for predictions that are ratios
_Z90 = 1.6449  # standard deviations to each end of a 90% interval
_EXTRAS = {"spread": Spread, "history": History}
_HEAD_ARRAYS = ("buckets", "weights", "intercepts", "shape")


@dataclass(frozen=True)
class LossRecord:
    name: str
    edges_days: list[float]


@dataclass(frozen=True)
class Settings:
    """The config's [training], with its defaults filled in."""

    method: str
    history_days: float
    half_life_days: float | None  # None is no decay
    l2: float | None  # None if each field's was learned
    delay_l2: float | None
    tau_days: float
    keep_pending: float
    tolerance: float
    max_passes: int


@dataclass(frozen=True)
class FieldRecord:
    """What was learned of one token's weights, as standard deviations in log-odds."""

    name: str
    spread: float  # between its values
    daily_drift: float | None


@dataclass(frozen=True)
class FitRecord:
    passes: int
    objective: float
    stop_reason: str
    relative_gap: float
    clicks: int
    conversions: int
    trace: list[float]  # the objective after each pass
    shared_covariance: list[list[float]]  # of the intercepts and the delay's shape


@dataclass(frozen=True)
class ConversionModel:
    KIND: ClassVar[str] = "conversion-model"

    features: Features
    heads: dict[str, Linear]  # "conversion" and, for `stc`, "share"
    share_seen: float | None  # for `rescale`
    as_of: int
    window_days: float
    loss: LossRecord
    settings: Settings
    fit: FitRecord
    learned: list[FieldRecord]

    @property
    def method(self) -> str:
        return self.settings.method

    def predict(self, row: Mapping[str, Any]) -> float:
        """The probability that this click converts within the window."""
        buckets, chances = self.features.buckets(row), {}
        for name, (margin, rows, weights) in self._tables.items():
            last = len(rows)
            for bucket in buckets:
                if bucket < last:
                    margin += weights[rows[bucket]]
            chances[name] = 1 / (1 + math.exp(min(-margin, 700)))
        return float(self._combine(chances))

    def predict_many(self, rows: Iterable[Mapping[str, Any]] | Any) -> np.ndarray:
        """`predict` for a list of rows, or for a pandas DataFrame."""
        buckets = [self.features.buckets(row) for row in records(rows)]
        return self.score(np.array(buckets, np.int32).reshape(len(buckets), len(self.features.tokens)))

    def score(self, buckets: np.ndarray) -> np.ndarray:
        """`predict` for rows that are already hashed."""
        return self._combine({name: sigmoid(head.margins(buckets)[:, 0]) for name, head in self.heads.items()})

    def estimate(self, row: Mapping[str, Any]) -> dict[str, float]:
        """Every prediction that the model has for this click, by the name of its column in `predict`'s output."""
        found = self.estimates(np.array([self.features.buckets(row)], np.int32))
        return {name: float(values[0]) for name, values in found.items()}

    @property
    def outputs(self) -> list[str]:
        return ["p_conversion", *(["p_low", "p_high"] if self.heads["conversion"].spread else [])]

    def estimates(self, buckets: np.ndarray) -> dict[str, np.ndarray]:
        """`estimate` for rows that are already hashed."""
        logits = {name: head.margins(buckets)[:, 0] for name, head in self.heads.items()}
        chances = {name: sigmoid(logit) for name, logit in logits.items()}
        found = {"p_conversion": self._combine(chances)}
        if self.heads["conversion"].spread:
            margin = _Z90 * np.sqrt(sum(head.deviations(buckets) ** 2 for head in self.heads.values()))
            for name, sign in [("p_low", -1), ("p_high", 1)]:
                found[name] = self._combine(chances | {"conversion": sigmoid(logits["conversion"] + sign * margin)})
        return found

    def _combine(self, chances: dict[str, Any]) -> Any:
        """The rule from the heads' probabilities to the prediction, for one click or for an array of them."""
        share = chances.get("share", self.share_seen)
        return chances["conversion"] if share is None else np.minimum(chances["conversion"] / share, RATIO_CAP)

    def check(self, row: Mapping[str, Any]) -> list[str]:
        """What looks wrong with a row's keys. It is for tests and start-up: a bid never guesses."""
        return self.features.check(row)

    def explain(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Each token's weight in the log-odds, and its share of all the weights' sizes, largest first."""
        head, p = self.heads["conversion"], self.predict(row)
        weights = head.weights_at(np.array(self.features.buckets(row), np.int32))[:, 0].astype(float)
        return {"p_conversion": p} | shares(self.features.describe(row), weights, float(head.intercepts[0]), p)

    @cached_property
    def _tables(self) -> dict[str, tuple[float, memoryview, Any]]:
        """Each head's intercept, rows and weights. Indexing a memory view costs a fraction of indexing an array."""
        return {
            name: (float(head.intercepts[0]), head.table[0].data, head.table[1][:, 0].copy().data)
            for name, head in self.heads.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tables"}

    def to_artifact(self) -> Artifact:
        arrays = {f"{name}_{part}": array for name, head in self.heads.items() for part, array in _arrays(head).items()}
        description = {
            "features": asdict(self.features),
            "heads": list(self.heads),
            "share_seen": self.share_seen,
            "method": self.method,
            "as_of": times.show(self.as_of),
            "window_days": self.window_days,
            "loss": asdict(self.loss),
            "settings": asdict(self.settings),
            "fit": asdict(self.fit),
            "learned": [asdict(each) for each in self.learned],
        }
        return Artifact(self.KIND, description, arrays)

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> "ConversionModel":
        stored, arrays = artifact.description, artifact.arrays
        return cls(
            Features.from_json(stored["features"]),
            {name: _head(name, arrays) for name in stored["heads"]},
            stored["share_seen"],
            times.parse(stored["as_of"]),
            stored["window_days"],
            LossRecord(**stored["loss"]),
            Settings(**stored["settings"]),
            FitRecord(**stored["fit"]),
            [FieldRecord(**each) for each in stored.get("learned", [])],
        )


def _arrays(head: Linear) -> dict[str, np.ndarray]:
    arrays = {part: getattr(head, part) for part in _HEAD_ARRAYS}
    for name in (name for name in _EXTRAS if getattr(head, name)):
        arrays |= {f"{name}_{part.name}": getattr(getattr(head, name), part.name) for part in fields(_EXTRAS[name])}
    return arrays


def _head(head: str, arrays: dict[str, np.ndarray]) -> Linear:
    parts: dict[str, Any] = {part: arrays[f"{head}_{part}"] for part in _HEAD_ARRAYS}
    for name, kind in _EXTRAS.items():
        own = [arrays.get(f"{head}_{name}_{part.name}") for part in fields(kind)]
        parts[name] = None if own[0] is None else kind(*own)
    return Linear(**parts)
