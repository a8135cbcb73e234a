"""Empirical likelihood intervals for a ratio of two means (Owen, 2001).

A normal interval knows only the rows that were seen, so it shrinks to nothing when no heavy row has been clicked. As in
Karampatziakis, Langford and Mineiro (2020), the distributions here may also put mass on rows that could have occurred.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

_LEAST_DEGREES = 10  # with which no click at all gives about the exact Poisson bound
_NEAREST = -27  # the log of the smallest step from the estimate that is not lost to rounding
_INSIDE = 1 - 1e-12  # keeps the multiplier off the pole at the end of its range


class Ratio(NamedTuple):
    """Σ top ÷ Σ bottom over rows, each standing for so many `rows`. With 0, it is one that could have occurred."""

    rows: np.ndarray
    top: np.ndarray
    bottom: np.ndarray  # never negative

    def estimate(self) -> float | None:
        total = self.rows @ self.bottom
        return float(self.rows @ self.top / total) if total else None

    def interval(self, level: float) -> tuple[float, float]:
        # Owen's calibration by F. Its degrees of freedom are the rows that add to the top, since those may be few.
        estimate, limit = self.estimate(), stats.f.ppf(level, 1, max(self.rows @ (self.top != 0), _LEAST_DEGREES))
        assert estimate is not None
        ratios = self.top[self.bottom > 0] / self.bottom[self.bottom > 0]

        def end(furthest: float) -> float:
            def at(log_share: float) -> float:
                """On a logarithmic scale: the furthest ratio may be many orders of magnitude away."""
                return estimate + (furthest - estimate) * np.exp(log_share)

            def excess(log_share: float) -> float:
                return min(self._deviance(at(log_share)), 10 * limit) - limit

            if excess(_NEAREST) >= 0:  # the estimate is itself the furthest
                return estimate
            if excess(0) <= 0:
                return furthest
            return at(optimize.brentq(excess, _NEAREST, 0, xtol=1e-6))

        return float(min(end(ratios.min()), estimate)), float(max(end(ratios.max()), estimate))

    def _deviance(self, value: float) -> float:
        """−2 log of the best likelihood ratio among distributions with this value: 2 max Σ log(1 + λ·g), by duality."""
        g = self.top - value * self.bottom
        if not g.min() < 0 < g.max():
            return np.inf if self.rows @ np.abs(g) else 0.0

        def slope(multiplier: float) -> float:
            return self.rows @ (g / (1 + multiplier * g))

        furthest = -_INSIDE / (g.min() if slope(0) > 0 else g.max())
        is_at_the_end = slope(furthest) * slope(0) >= 0  # then the rest of the mass goes to a row that was not seen
        share = 1.0 if is_at_the_end else optimize.brentq(lambda share: slope(share * furthest), 0, 1, xtol=1e-14)
        return 2 * float(self.rows @ np.log1p(share * furthest * g))
