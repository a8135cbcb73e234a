"""The conversions that some clicks should have brought, by the step of the click and the lag to the conversion.

It is clicks × a rate for each lag × factors for the conversion's weekday and time of day.
No model is needed, so every job gets the same figures. An advertiser has its own rates and factors, which lean on the
whole log's where it has few conversions.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

_ROUNDS = 2
_PRIOR_FOR_LAGS = 1.0  # conversions' worth of belief in the whole log's delays
_PRIOR_FOR_RHYTHM = 5.0  # and in its rhythm
_LEAST = 1e-9


@dataclass(frozen=True)
class Cohorts:
    clicks: np.ndarray  # [step of the click, lag]: those that could have converted there
    converted: np.ndarray  # the same
    judged: np.ndarray  # [step]: false where conversions are unknown, or where the config excuses them

    @property
    def landing(self) -> np.ndarray:
        return _landing(*self.converted.shape)

    @cached_property
    def is_judged(self) -> np.ndarray:
        return self.judged[:, None] & np.append(self.judged, False)[self.landing]

    @cached_property
    def seen(self) -> np.ndarray:
        return self.converted * self.is_judged

    def by_conversion(self, cells: np.ndarray) -> np.ndarray:
        return np.bincount(self.landing.ravel(), cells.ravel(), len(self.clicks) + 1)[:-1]

    def without(self, first: int, end: int) -> "Cohorts":
        judged = self.judged.copy()
        judged[max(first, 0) : max(end, 0)] = False
        return replace(self, judged=judged)


@lru_cache(maxsize=8)
def _landing(steps: int, lags: int) -> np.ndarray:
    """The step of each cell's conversions. One past the last step stands for all that is later."""
    return np.minimum(np.arange(steps)[:, None] + np.arange(lags), steps)


def cohorts_of(clicks: pd.DataFrame, steps: int, lags: int) -> Cohorts:
    """From some rows of `Counts.clicks`."""
    step, lag, count = (clicks[name].to_numpy() for name in ("step", "lag", "count"))
    cell = step * lags + np.minimum(lag, lags - 1)
    converted = np.bincount(cell[lag >= 0], count[lag >= 0], steps * lags).reshape(steps, lags)
    return Cohorts(
        np.broadcast_to(np.bincount(step, count, steps)[:, None], converted.shape), converted, np.ones(steps, bool)
    )


@dataclass(frozen=True)
class Pattern:
    by_lag: np.ndarray  # conversions for each click
    by_weekday: np.ndarray
    by_time_of_day: np.ndarray

    @classmethod
    def flat(cls, lags: int, steps_a_day: int) -> "Pattern":
        return cls(1 / (1.0 + np.arange(lags)), np.ones(7), np.ones(steps_a_day))

    def _places(self, steps: int) -> dict[str, np.ndarray]:
        """For each kind of factor, the one that applies to each step."""
        day, time_of_day = np.divmod(np.arange(steps), len(self.by_time_of_day))
        return {"by_weekday": day % 7, "by_time_of_day": time_of_day}

    def _rhythm(self, steps: int) -> np.ndarray:
        places = self._places(steps)
        return self.by_weekday[places["by_weekday"]] * self.by_time_of_day[places["by_time_of_day"]]

    def expected(self, cohorts: Cohorts) -> np.ndarray:
        """For every cell that is judged."""
        return cohorts.clicks * self.by_lag * self._rhythm(len(cohorts.clicks) + 1)[cohorts.landing] * cohorts.is_judged

    def fitted_to(self, cohorts: Cohorts) -> "Pattern":
        """By proportional fitting, with this one as the prior. Lags are grouped by doublings: 0, 1, 2–3, 4–7…"""
        steps, lags = cohorts.converted.shape
        exposure = np.zeros((steps + 1, lags))  # the clicks that could have converted, by conversion step and lag
        exposure[cohorts.landing, np.arange(lags)] = cohorts.clicks * cohorts.is_judged
        exposure = exposure[:-1]
        group = np.ceil(np.log2(np.arange(lags) + 1)).astype(int)
        seen_by_group, seen_by_step = np.bincount(group, cohorts.seen.sum(axis=0)), cohorts.by_conversion(cohorts.seen)
        by_lag = self.by_lag * seen_by_step.sum() / max(self._rhythm(steps) @ exposure @ self.by_lag, _LEAST)
        pattern = self
        for _ in range(_ROUNDS):
            due_by_group = np.bincount(group, pattern._rhythm(steps) @ exposure * by_lag)
            pattern = replace(pattern, by_lag=by_lag * _leaning(seen_by_group, due_by_group, _PRIOR_FOR_LAGS)[group])
            for name, place in self._places(steps).items():
                prior = getattr(self, name)
                due = exposure @ pattern.by_lag * replace(pattern, **{name: prior})._rhythm(steps)
                seen_at, due_at = (np.bincount(place, each, len(prior)) for each in (seen_by_step, due))
                pattern = replace(pattern, **{name: prior * _leaning(seen_at, due_at, _PRIOR_FOR_RHYTHM)})
        return pattern


def _leaning(seen: np.ndarray, due: np.ndarray, prior: float) -> np.ndarray:
    return (seen + prior) / (due + prior)
