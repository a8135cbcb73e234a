"""A clock by which conversions come evenly within each bucket of the delay, as the bucketed loss assumes.

By the real clock, most of a bucket's come early in it. So a young click shows too many in the bucket that it has
reached, which a fit that drifts would take for delays that grow longer, and for a rate that rises.
"""

import operator
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from adspark.maths.dataset import Block, Dataset

_STEPS = 24  # in a bucket
_EVEN_CONVERSIONS = 50  # are added to each bucket: with fewer of its own, chance bends it more than the truth does


class Pace(NamedTuple):
    """The two clocks agree at the edges of the buckets."""

    real_days: np.ndarray
    even_days: np.ndarray

    @classmethod
    def even(cls, edges: Sequence[float]) -> "Pace":
        steps = [np.linspace(low, high, _STEPS, endpoint=False) for low, high in pairwise(edges)]
        days = np.concatenate([*steps, edges[-1:]])
        return cls(days, days)

    @classmethod
    def of(cls, rows: Dataset, edges: Sequence[float]) -> "Pace":
        days = cls.even(edges).real_days
        weights, squares = rows.aggregate(_count, operator.add, days)
        if not weights.any():
            return cls(days, days)
        conversions = weights * (weights.sum() / squares.sum())  # the same in any unit of weight
        by_bucket = conversions.reshape(-1, _STEPS) + _EVEN_CONVERSIONS / _STEPS
        shares_before = (by_bucket.cumsum(axis=1) - by_bucket) / by_bucket.sum(axis=1, keepdims=True)
        even_days = np.array(edges[:-1])[:, None] + np.diff(edges)[:, None] * shares_before
        return cls(days, np.append(even_days, edges[-1]))

    def evened(self, days: np.ndarray) -> np.ndarray:
        return np.where(days < self.real_days[-1], np.interp(days, self.real_days, self.even_days), days)


def _count(blocks: Iterable[Block], days: np.ndarray) -> np.ndarray:
    """Σ weight and Σ weight² by step, of the conversions whose whole bucket was watched."""
    steps = len(days) - 1
    sums = np.zeros((2, steps))
    for rows in blocks:
        seen = np.flatnonzero(rows["delay_days"] < days[-1])
        step = np.searchsorted(days, rows["delay_days"][seen], side="right") - 1
        watched = np.minimum(rows["gap_from_days"], rows.get("window_days", np.inf))[seen]
        weight = rows["weight"][seen] * (watched >= days[(step // _STEPS + 1) * _STEPS])
        sums += np.bincount(step, weight, steps), np.bincount(step, weight**2, steps)
    return sums
