"""An incident's picture: each day's conversions, against those that the clicks should have brought."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from adspark import times
from adspark.conversion.checks.counts import Counts
from adspark.conversion.checks.expectation import Cohorts, Pattern, cohorts_of

_DAYS = 42  # that are shown

Stretch = tuple[str | None, int, int]  # a unit, or None for all of them; its start; its end


class Timelines:
    def __init__(self, counts: Counts, window_days: float, unusual: Iterable[Stretch]) -> None:
        """What to expect is learned outside the `unusual` stretches."""
        self._counts, self._unusual = counts, list(unusual)
        grid = counts.grid
        lags = grid.lags(window_days)
        self._cohorts = {unit: cohorts_of(own, grid.steps, lags) for unit, own in counts.clicks.groupby("unit")}
        whole = cohorts_of(counts.clicks, grid.steps, lags)
        self._prior = Pattern.flat(lags, grid.steps_a_day).fitted_to(self._usual(whole, None))

    def of(self, unit: str | None) -> dict[str, Any]:
        """Of one unit, or of the whole log. Each day ends at the cut-off's time of day, and is named by its start."""
        grid, conversions = self._counts.grid, self._counts.conversions
        seen, expected, clicks = np.zeros((3, grid.steps))
        for name in self._cohorts if unit is None else self._cohorts.keys() & {unit}:
            own, usual = self._cohorts[name], self._usual(self._cohorts[name], name)
            pattern = self._prior.fitted_to(usual) if usual.seen.sum() else self._prior
            seen += own.by_conversion(own.converted)
            expected += own.by_conversion(pattern.expected(own))
            clicks += own.clicks[:, 0]
        unmatched = conversions[conversions["status"] == "unmatched"]
        if unit is not None:
            unmatched = unmatched[unmatched["advertiser"] == unit]
        lost = np.bincount(unmatched["step"].to_numpy(int), unmatched["count"], grid.steps)
        series = {"clicks": clicks, "seen": seen, "expected": expected, "unmatched": lost}
        days_ago = grid.days_ago(np.arange(grid.steps))
        count = min(_DAYS, int(days_ago[clicks > 0].max(initial=0)) + 1)
        found = {name: np.bincount(days_ago, each)[:count][::-1].round(1).tolist() for name, each in series.items()}
        return {"days": [times.show(grid.end - day * times.DAY) for day in range(count, 0, -1)], **found}

    def _usual(self, cohorts: Cohorts, unit: str | None) -> Cohorts:
        grid = self._counts.grid
        for owner, start, end in self._unusual:
            if owner in (None, unit):
                cohorts = cohorts.without((start - grid.start) // grid.step, math.ceil((end - grid.start) / grid.step))
        return cohorts
