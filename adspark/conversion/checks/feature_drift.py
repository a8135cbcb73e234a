"""Notices a feature whose values have changed overnight, as when a column is nulled, renamed or re-encoded."""

from typing import NamedTuple

import numpy as np

DAYS = 8  # the last day, and a week before it
BINS = 4096
_LEAST_CLICKS = 500
_LEAST_DAYS = 4
_CHANGE = 0.4  # of the distance that is left beyond the usual change


class Drift(NamedTuple):
    change: float | None = None
    usual_change: float | None = None
    alarm: bool = False

    def describe(self, name: str) -> str:
        return (
            f"Feature '{name}': {self.change:.0%} of the last day's values differ from the week before, "
            f"where {self.usual_change:.0%} is usual."
        )


def alarms(drifts: dict[str, Drift]) -> list[str]:
    return [drift.describe(name) for name, drift in drifts.items() if drift.alarm]


def measure(days: np.ndarray) -> Drift:
    """The share of the last day's clicks that would need another value to match an earlier day. `days` holds a
    histogram for each day, the last day first.

    It is the median over the earlier days, so a fault stays an alarm until it is half of the week. It is judged against
    the usual change from day to day, and against what chance gives on a day of this size. So a weekday feature, one
    with ever-new values and a quiet weekend raise none.
    """
    totals = days.sum(axis=1)
    busy = totals >= _LEAST_CLICKS
    if not busy[0] or busy.sum() < _LEAST_DAYS:
        return Drift()
    shares = days[busy] / totals[busy, None]
    latest = float(np.median(_distance(shares[1:], shares[0])))
    if len(shares) == DAYS:  # a weekend may differ from most days, but not from the same day a week ago
        latest = min(latest, float(_distance(shares[-1], shares[0])))
    by_chance = np.random.default_rng(0).multinomial(int(totals[0]), shares[1:].mean(axis=0)) / totals[0]
    usual = float(max(np.median(_distance(shares[1:-1], shares[2:])), np.median(_distance(shares[1:], by_chance))))
    return Drift(latest, usual, latest > usual + _CHANGE * (1 - usual) + 0.01)


def of_missing(days: np.ndarray, missing_bin: int) -> Drift:
    """For the advertiser and the campaign, whose mix changes with every launch and pause: only whether it is there."""
    return measure(np.column_stack([days[:, missing_bin], days.sum(axis=1) - days[:, missing_bin]]))


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b).sum(axis=-1) / 2
