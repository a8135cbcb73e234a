"""A fitted linear model on hashed buckets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from adspark.maths.drift import epoch_of


@dataclass(frozen=True)
class Spread:
    """How uncertain the first margin is: its variance is the base plus one term for each token."""

    variances: np.ndarray  # float32[n], by bucket
    of_unseen: np.ndarray  # float64[tokens]: for a bucket that has no weight
    base: np.ndarray  # float64[1]


@dataclass(frozen=True)
class History:
    """How the weights stood for older clicks, and the priors that were learned. A bid needs none of it."""

    epoch_starts: np.ndarray  # float64[epochs]: ages in days, from the model's cut-off
    drifting: np.ndarray  # int32[d]: buckets
    offsets: np.ndarray  # float32[d, epochs]: from the first margin's weight
    intercept_offsets: np.ndarray  # float64[epochs, margins]
    of_own_steps: np.ndarray  # these four are `adspark.maths.priors.Priors`
    of_means: np.ndarray
    of_steps: np.ndarray
    of_delay_steps: np.ndarray

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        return row_table(self.drifting), np.pad(self.offsets, ((1, 0), (0, 0)))

    def rows_of(self, buckets: np.ndarray) -> np.ndarray:
        """1 + each bucket's index among the drifting ones, or 0."""
        return self._table[0].take(buckets, mode="clip")

    def offsets_at(self, buckets: np.ndarray, epochs: np.ndarray) -> np.ndarray:
        return self._table[1][self.rows_of(buckets), epochs]


@dataclass(frozen=True)
class Linear:
    buckets: np.ndarray  # int32[n], ascending; all other buckets have weight 0
    weights: np.ndarray  # float32[n, margins]
    intercepts: np.ndarray  # float64[margins]
    shape: np.ndarray  # float64[]: the loss's own parameters
    spread: Spread | None = None
    history: History | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    @cached_property
    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """Each bucket's row, and the weights below a row of zeros."""
        return row_table(self.buckets), np.pad(self.weights, ((1, 0), (0, 0)))

    def weights_at(self, buckets: np.ndarray) -> np.ndarray:
        rows, weights = self.table
        return weights[rows.take(buckets, mode="clip")]

    def margins(self, buckets: np.ndarray) -> np.ndarray:
        """`buckets` is rows × tokens; the result is rows × margins."""
        margins = np.tile(self.intercepts, (len(buckets), 1))
        for column in buckets.T:
            margins += self.weights_at(column)
        return margins

    def past_margins(self, buckets: np.ndarray, age_days: np.ndarray) -> np.ndarray:
        """Those of clicks that were this old at the model's cut-off."""
        margins = self.margins(buckets)
        if self.history is not None:
            epochs = epoch_of(age_days, self.history.epoch_starts)
            margins += self.history.intercept_offsets[epochs]
            margins[:, 0] += self.history.offsets_at(buckets, epochs[:, None]).sum(axis=1)
        return margins

    def deviations(self, buckets: np.ndarray) -> np.ndarray:
        """The standard deviation of each row's first margin."""
        assert self.spread is not None
        rows = self.table[0].take(buckets, mode="clip")
        variances = self.spread.variances[rows - 1] if len(self.buckets) else 0.0
        return np.sqrt(self.spread.base + np.where(rows > 0, variances, self.spread.of_unseen).sum(axis=1))


class Positions:
    """Travels as a list of buckets, and becomes a lookup table where it is used."""

    def __init__(self, buckets: np.ndarray) -> None:
        self._buckets = buckets

    def __getstate__(self) -> dict[str, Any]:
        return {"_buckets": self._buckets}

    @cached_property
    def _table(self) -> np.ndarray:
        return row_table(self._buckets)

    def of(self, buckets: np.ndarray) -> np.ndarray:
        return self._table.take(buckets, mode="clip") - 1


def row_table(buckets: np.ndarray) -> np.ndarray:
    """For each bucket, 1 + its index in `buckets`, or 0. Read it with mode="clip": its last entry is 0."""
    table = np.zeros(int(buckets.max(initial=0)) + 2, np.int32)
    table[buckets] = np.arange(1, len(buckets) + 1)
    return table


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(np.minimum(-x, 700.0)))
