"""The conversion model: what is stored, and how it scores a click."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from adspark.maths.linear import Linear, sigmoid
from adspark.serving.artifact import Artifact
from adspark.serving.features import Features, shares

RATIO_CAP = 0.99  # Chapelle's, for predictions that are ratios


@dataclass(frozen=True)
class ConversionModel:
    """p = sigmoid(the `conversion` head's first margin).

    `rescale` divides that by `share_seen`, and `stc` by the sigmoid of a second head, `share`.
    """

    KIND: ClassVar[str] = "conversion-model"

    features: Features
    heads: dict[str, Linear]
    share_seen: float | None
    details: dict[str, Any]  # method, as_of, window_days, loss, settings and fit: nothing that scoring needs

    def predict(self, row: Mapping[str, Any]) -> float:
        """The probability that this click converts within the window."""
        buckets, probabilities = self.features.buckets(row), []
        for margin, rows, weights, last in self._tables:
            for bucket in buckets:
                if bucket < last:
                    margin += weights[rows[bucket]]
            probabilities.append(1 / (1 + math.exp(min(-margin, 700))))
        share = probabilities[1] if len(probabilities) > 1 else self.share_seen
        return probabilities[0] if share is None else min(probabilities[0] / share, RATIO_CAP)

    def predict_many(self, rows: Iterable[Mapping[str, Any]] | Any) -> np.ndarray:
        """`predict` for a list of rows, or for a pandas DataFrame."""
        if hasattr(rows, "to_dict"):
            rows = rows.to_dict("records")
        buckets = [self.features.buckets(row) for row in rows]
        return self.score(np.array(buckets, np.int32).reshape(len(buckets), len(self.features.tokens)))

    def score(self, buckets: np.ndarray) -> np.ndarray:
        """`predict` for rows that are already hashed."""
        p = sigmoid(self.heads["conversion"].margins(buckets)[:, 0])
        share = sigmoid(self.heads["share"].margins(buckets)[:, 0]) if "share" in self.heads else self.share_seen
        return p if share is None else np.minimum(p / share, RATIO_CAP)

    def explain(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Each token's weight in the log-odds, and its share of all the weights' sizes, largest first."""
        head, p = self.heads["conversion"], self.predict(row)
        weights = head.weights_at(np.array(self.features.buckets(row), np.int32))[:, 0].astype(float)
        return {"p_conversion": p} | shares(self.features.describe(row), weights, float(head.intercepts[0]), p)

    @cached_property
    def _tables(self) -> list[tuple[float, memoryview, Any, int]]:
        """Memory views, because indexing one costs a fraction of indexing an array."""
        tables = []
        for head in (self.heads[name] for name in ("conversion", "share") if name in self.heads):
            rows, weights = head.table[0], head.table[1][:, 0].copy()
            tables.append((float(head.intercepts[0]), rows.data, weights.data, len(rows)))
        return tables

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tables"}

    def to_artifact(self) -> Artifact:
        arrays = {
            f"{name}_{part}": getattr(head, part)
            for name, head in self.heads.items()
            for part in ("buckets", "weights", "intercepts", "shape")
        }
        description = {"features": asdict(self.features), "heads": list(self.heads), "share_seen": self.share_seen}
        return Artifact(self.KIND, description | self.details, arrays)

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> "ConversionModel":
        details = dict(artifact.description)
        heads = {
            name: Linear(*(artifact.arrays[f"{name}_{part}"] for part in ("buckets", "weights", "intercepts", "shape")))
            for name in details.pop("heads")
        }
        return cls(Features.from_json(details.pop("features")), heads, details.pop("share_seen"), details)
