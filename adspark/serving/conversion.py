"""The conversion model: what is stored, and how it scores a click."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from adspark import times
from adspark.maths.linear import Linear, sigmoid
from adspark.serving.artifact import Artifact
from adspark.serving.features import Features, shares
from adspark.serving.rows import records

RATIO_CAP = 0.99  # Chapelle's, for predictions that are ratios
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
    l2: float
    delay_l2: float | None
    tau_days: float
    keep_pending: float
    tolerance: float
    max_passes: int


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
        arrays = {f"{name}_{part}": getattr(head, part) for name, head in self.heads.items() for part in _HEAD_ARRAYS}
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
        }
        return Artifact(self.KIND, description, arrays)

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> "ConversionModel":
        stored, arrays = artifact.description, artifact.arrays
        return cls(
            Features.from_json(stored["features"]),
            {name: Linear(*(arrays[f"{name}_{part}"] for part in _HEAD_ARRAYS)) for name in stored["heads"]},
            stored["share_seen"],
            times.parse(stored["as_of"]),
            stored["window_days"],
            LossRecord(**stored["loss"]),
            Settings(**stored["settings"]),
            FitRecord(**stored["fit"]),
        )
