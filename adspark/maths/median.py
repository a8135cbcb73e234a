"""The median of weighted values. NumPy has one only from version 2, and Spark 3.5 runs with version 1."""

import numpy as np


def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    """The lowest value that has half of the weight at or below it."""
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]])
