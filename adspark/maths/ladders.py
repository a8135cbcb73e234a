"""The bins of a numeric field, which lie in order, so that neighbours can share strength."""

from typing import NamedTuple

import numpy as np

_WIDEST_STEP = 4  # bins. Zero and the negative numbers are no further than this from the smallest positive one.
_TYPICAL_DISTANCE = 8  # bins, or a factor of 16: the walk has variance 1 over it, and so has the slope
_OWN = 0.02  # the variance that a bin shares with no neighbour
NEIGHBOURS_VARIANCE = 0.1  # about what is left of a bin's variance, given its neighbours'
_BEYOND = 40  # bins past those seen that get the nearest one's weight: a factor of a million


class Ladder(NamedTuple):
    field: int
    buckets: np.ndarray  # of every possible bin, from the most negative number to the largest


def basis(places: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For the bins at these places of a ladder: B such that B·u, for independent u, is a slope, plus a random walk
    from bin to bin, plus a little of each bin's own."""
    along = np.append(0, np.cumsum(np.minimum(np.diff(places), _WIDEST_STEP))) / _TYPICAL_DISTANCE
    centring = np.eye(len(along)) - counts / counts.sum()
    covariance = centring @ (np.minimum.outer(along, along) + np.outer(along, along)) @ centring.T
    variances, vectors = np.linalg.eigh(covariance + _OWN * np.eye(len(along)))
    return vectors * np.sqrt(variances)


def unseen(ladder: Ladder, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The buckets of the bins near those seen, and for each, its shares of the seen ones' weights."""
    every = np.arange(len(ladder.buckets))
    distance = np.abs(every[:, None] - places).min(axis=1)
    wanted = every[(distance > 0) & (distance <= _BEYOND)]
    return ladder.buckets[wanted], np.column_stack([np.interp(wanted, places, own) for own in np.eye(len(places))])
