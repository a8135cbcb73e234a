"""Grigorev's policy, for many sets at once. `starts` holds the index of each set's first candidate."""

import numpy as np

from adspark.maths.linear import sigmoid


def preferences(margins: np.ndarray, shift: float) -> np.ndarray:
    """The ensemble's mean of sigmoid(margin − shift). `margins` is candidates × members."""
    return sigmoid(margins - shift).mean(axis=1)


def scores(preference: np.ndarray, starts: np.ndarray, scale: float, bonus: float) -> np.ndarray:
    """Every tied best gets the bonus. The displayed candidate comes first, so "the first best" would leak it."""
    return scale * preference + bonus * (preference == for_each(np.maximum, preference, starts))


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
