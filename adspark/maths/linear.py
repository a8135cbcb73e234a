"""A fitted linear model on hashed buckets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Linear:
    buckets: np.ndarray  # int32[n], ascending; all other buckets have weight 0
    weights: np.ndarray  # float32[n, margins]
    intercepts: np.ndarray  # float64[margins]
    shape: np.ndarray  # float64[]: the loss's own parameters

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


class Positions:
    """Travels as a list of buckets, and becomes a lookup table where it is used."""

    def __init__(self, buckets: np.ndarray) -> None:
        self._buckets = buckets

    @cached_property
    def _table(self) -> np.ndarray:
        return row_table(self._buckets)

    def of(self, buckets: np.ndarray) -> np.ndarray:
        return self._table.take(buckets) - 1


def row_table(buckets: np.ndarray) -> np.ndarray:
    """For each bucket, 1 + its index in `buckets`, or 0. Read it with mode="clip": its last entry is 0."""
    table = np.zeros(int(buckets.max(initial=0)) + 2, np.int32)
    table[buckets] = np.arange(1, len(buckets) + 1)
    return table


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(np.minimum(-x, 700.0)))
