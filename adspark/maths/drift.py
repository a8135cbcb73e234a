"""Time in a model: epochs of age, a random walk over them, and a shock for each day.

A weight that drifts is its mean over the history plus a walk that averages zero. The walk is written in its principal
modes, which are independent under the prior and nearly so under the data. So each mode can be treated as one more
margin, with a prior variance of its own.
"""

from typing import NamedTuple

import numpy as np

EPOCH_STARTS = np.array([0, 2, 5, 10, 18, 30, 50, 91, 168.0])  # ages in days: fine where the next bid is decided
_DAILY_SHOCKS = 63  # older clicks share a shock for each week, and the old epochs start with one
SHOCKS = _DAILY_SHOCKS + 200
# A holiday or a sale lasts some days, and then passes. So this share of a shock's variance is shared with nearby days.
_LINGERING, _LINGERS_DAYS = 0.3, 7.0


def epoch_of(age_days: np.ndarray, starts: np.ndarray = EPOCH_STARTS) -> np.ndarray:
    return np.maximum(np.searchsorted(starts, age_days, side="right") - 1, 0)


def shock_of(age_days: np.ndarray) -> np.ndarray:
    day = np.maximum(age_days.astype(np.int32), 0)
    return np.minimum(np.where(day < _DAILY_SHOCKS, day, _DAILY_SHOCKS + (day - _DAILY_SHOCKS) // 7), SHOCKS - 1)


def first_day_of(shocks: np.ndarray) -> np.ndarray:
    return np.where(shocks < _DAILY_SHOCKS, shocks, _DAILY_SHOCKS + (shocks - _DAILY_SHOCKS) * 7)


def shock_covariance(shocks: np.ndarray) -> np.ndarray:
    """Of these shocks, if a day's has variance 1. A week's is the mean of its days'."""
    days = np.arange(int(first_day_of(shocks.max() + 1)))
    is_in = shock_of(days) == shocks[:, None]
    means = is_in / is_in.sum(axis=1, keepdims=True)
    apart = np.abs(days[:, None] - days)
    return means @ (_LINGERING * np.exp(-apart / _LINGERS_DAYS) + (1 - _LINGERING) * (apart == 0)) @ means.T


def shock_basis(shocks: np.ndarray) -> np.ndarray:
    """A root of their covariance, whose first parameter moves the youngest day alone."""
    return np.linalg.cholesky(shock_covariance(shocks)[::-1, ::-1])[::-1, ::-1]


class Walk(NamedTuple):
    starts: np.ndarray  # of the epochs that have clicks, the youngest first
    shares: np.ndarray  # of the clicks' weight
    modes: np.ndarray  # [epoch, mode]: with coefficients of variance 1, a walk whose daily steps have variance 1

    @classmethod
    def over(cls, weights: np.ndarray, oldest_days: float) -> "Walk":
        """`weights` has the clicks' weight in each of EPOCH_STARTS."""
        used = weights > 0
        starts, shares = EPOCH_STARTS[used], weights[used] / weights.sum()
        ends = np.minimum(np.append(EPOCH_STARTS[1:], np.inf)[used], max(oldest_days, starts[-1] + 1))
        middles = (starts + ends) / 2
        covariance = np.minimum.outer(middles, middles) - np.diag((ends - starts) / 6)  # of the epochs' means
        centring, root = np.eye(len(starts)) - shares, np.sqrt(shares)
        variances, vectors = np.linalg.eigh(root[:, None] * (centring @ covariance @ centring.T) * root)
        modes = vectors[:, 1:] * np.sqrt(np.maximum(variances[1:], 1e-12)) / root[:, None]  # the first is the mean
        return cls(starts, shares, modes)

    @classmethod
    def still(cls) -> "Walk":
        return cls(np.zeros(1), np.ones(1), np.zeros((1, 0)))

    def split(self, by_epoch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows of values by epoch, as their means and their modes' coefficients."""
        weighted = self.shares[:, None] * self.modes
        return by_epoch @ self.shares, by_epoch @ weighted / (self.modes * weighted).sum(axis=0)
