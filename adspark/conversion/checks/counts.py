"""The counts that the checks judge, and the grid of time on which they lie."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from adspark import times

MOST_UNITS = 2000  # the busiest are judged one by one, and the rest together
OTHERS = "(all smaller ones)"
LEAD_BIN = 15 * times.HOUR // 60  # every zone's offset is a multiple of it
LONGEST_LEAD = 14 * times.HOUR
LAG_BINS_TO_A_DOUBLING = 8
_SHORT_WINDOW_DAYS = 5  # with less, a day is too much of the history to be the smallest step


class Grid(NamedTuple):
    """Steps of equal length, of which the last ends at the cut-off."""

    end: int
    step: int
    steps: int

    @classmethod
    def covering(cls, start: int, end: int, window_days: float) -> "Grid":
        step = times.DAY if window_days >= _SHORT_WINDOW_DAYS else 3 * times.HOUR
        return cls(end, step, max(-(-(end - start) // step), 1))

    @property
    def steps_a_day(self) -> int:
        return times.DAY // self.step

    @property
    def start(self) -> int:
        return self.end - self.steps * self.step

    def longer_by(self, days: float) -> "Grid":
        return self._replace(steps=self.steps + math.ceil(days * self.steps_a_day))

    def lags(self, window_days: float) -> int:
        """How many steps, from a click's own on, its conversion may fall in."""
        return min(math.ceil(times.span(window_days) / self.step) + 1, self.steps)

    def days_ago(self, step: Any) -> Any:
        """For one step or an array of them. The last day is 0."""
        return (self.steps - 1 - step) // self.steps_a_day

    def time(self, step: int) -> int:
        return self.start + int(step) * self.step


@dataclass(frozen=True)
class Counts:
    """Each table has its keys and a `count`. Times are steps of the grid.

    A unit is what gets a verdict of its own: an advertiser or, in logs without one, a campaign.
    """

    grid: Grid
    unit_name: str  # "advertiser" or "campaign"; empty if the log has neither, and then so is every unit
    clicks: pd.DataFrame  # unit, step, lag (to its conversion, -1 if none), is_copy, has_seconds, has_hours
    conversions: pd.DataFrame  # advertiser, step, status, has_hours
    leads: pd.DataFrame  # of conversions that a click follows: advertiser, step, bin
    arrivals: pd.DataFrame  # if conversions have `received`: advertiser, hour (since 1970), lag_bin

    def latest(self, grid: Grid) -> "Counts":
        """On a shorter grid with the same end."""
        dropped = self.grid.steps - grid.steps
        if not dropped:
            return self
        clicks, conversions, leads = (
            table[table["step"] >= dropped].assign(step=lambda kept: kept["step"] - dropped)
            for table in (self.clicks, self.conversions, self.leads)
        )
        arrivals = self.arrivals[self.arrivals["hour"] >= grid.start // times.HOUR]
        return Counts(grid, self.unit_name, clicks, conversions, leads, arrivals)
