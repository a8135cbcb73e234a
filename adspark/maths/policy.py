"""Grigorev's policy, and exploration around it, for many sets at once. `starts` has each set's first index."""

import numpy as np

from adspark.maths.linear import sigmoid

_EVEN = 0.2  # of the exploration
_TINY = 1e-300


def preferences(margins: np.ndarray, shift: float) -> np.ndarray:
    """The ensemble's mean of sigmoid(margin − shift). `margins` is candidates × members."""
    return sigmoid(margins - shift).mean(axis=1)


def scores(preference: np.ndarray, starts: np.ndarray, scale: float, bonus: float) -> np.ndarray:
    """Every tied best gets the bonus. The displayed candidate comes first, so "the first best" would leak it."""
    return scale * preference + bonus * (preference == for_each(np.maximum, preference, starts))


def exploring(
    greedy: np.ndarray, merit: np.ndarray, variance: np.ndarray, starts: np.ndarray, share: float
) -> np.ndarray:
    """The `greedy` chances, with a share of each set's taken for the candidates whose merit is not the highest.

    `variance` is of the logarithm of the merit. Most of the share goes by how far a candidate may be expected to turn
    out above the best, which is far for one that is little known. The rest is spread evenly, so that any later policy
    can be judged.
    """
    best = for_each(np.maximum, merit, starts)
    is_other = merit < best
    gap = np.log(np.maximum(best, _TINY)) - np.log(np.maximum(merit, _TINY))
    deviation = np.sqrt(np.maximum(variance, _TINY))
    # The mean of max(0, logistic noise − gap), which is a softplus
    scale = deviation * np.sqrt(3) / np.pi
    promise = is_other * (scale * np.logaddexp(0, -gap / scale) + _TINY)
    others = for_each(np.add, 1.0 * is_other, starts)
    explored = _EVEN * is_other / np.maximum(others, 1)
    explored += (1 - _EVEN) * promise / np.maximum(for_each(np.add, promise, starts), _TINY)
    return np.where(others > 0, (1 - share) * greedy + share * explored, greedy)


def softmax(score: np.ndarray, starts: np.ndarray) -> np.ndarray:
    odds = np.exp(score - for_each(np.maximum, score, starts))
    return odds / for_each(np.add, odds, starts)


def for_each(reduction: np.ufunc, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A set's reduction, for each of its candidates."""
    return np.repeat(reduction.reduceat(values, starts), np.diff(starts, append=len(values)))


def log_odds(margins: np.ndarray) -> np.ndarray:
    """Of the ensemble's mean click probability."""
    p = np.clip(preferences(margins, 0.0), 1e-15, 1 - 1e-15)
    return np.log(p) - np.log1p(-p)
