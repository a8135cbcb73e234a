"""Finds holes in a conversion log from its own hourly volume."""

import warnings
from typing import NamedTuple

import numpy as np

BUSY = 50  # a stretch in which fewer conversions are expected is never judged
_LOST = 0.2  # a day with less than this share of the expected conversions is a hole
_SILENT_HOURS, _SILENT_HOURS_AT_END = 6, 3


class Hole(NamedTuple):
    first_hour: int
    hours: int
    seen: int
    expected: int
    reaches_end: bool


def find_holes(clicks: np.ndarray, conversions: np.ndarray, window_days: float, look_ahead: bool = True) -> list[Hole]:
    """Both are days × 24 counts, with NaN for the hours outside the range that was read.

    Counts that build up from the start of that range must not `look_ahead` to later weeks.
    """
    expected = _expected(clicks, conversions, window_days, look_ahead)
    seen = np.nan_to_num(conversions)
    holes = [
        Hole(24 * day, 24, int(seen[day].sum()), int(total), False)
        for day, total in enumerate(expected.sum(axis=1))
        if total >= BUSY and seen[day].sum() < _LOST * total
    ]
    end = int(np.flatnonzero(~np.isnan(conversions).ravel()).max(initial=-1)) + 1
    changes = np.flatnonzero(np.diff((conversions == 0).ravel(), prepend=False, append=False))
    for first, stop in changes.reshape(-1, 2).tolist():
        total = expected.ravel()[first:stop].sum()
        if total >= BUSY and stop - first >= (_SILENT_HOURS_AT_END if stop == end else _SILENT_HOURS):
            holes.append(Hole(first, stop - first, 0, int(total), stop == end))
    return sorted(holes)


def _expected(clicks: np.ndarray, conversions: np.ndarray, window_days: float, look_ahead: bool) -> np.ndarray:
    """Each hour's median on the same weekday of nearby weeks, so that closed weekends expect nothing.

    It is scaled down, never up, where there were fewer clicks than on those days: a launch or a pause is no hole.
    """
    days, daily = len(clicks), np.nansum(clicks, axis=1)
    trailing = [np.convolve(daily, np.ones(length))[:days] for length in (2, int(np.ceil(window_days)) + 1)]
    expected = np.zeros(conversions.shape)
    for day in range(days):
        others = [other for other in range(days if look_ahead else day) if other != day]
        peers = [other for other in others if (other - day) % 7 == 0 and abs(other - day) <= 21]
        # Today's clicks excuse a quiet day, but not a silent one: both logs may have been lost.
        volumes = [*trailing, daily] if np.nansum(conversions[day]) or not peers else trailing
        peers = peers or (others if look_ahead else [])
        if peers:
            scale = min(1.0, *(volume[day] / max(np.median(volume[peers]), 1) for volume in volumes))
            with warnings.catch_warnings(action="ignore"):  # an hour that no peer covers
                expected[day] = scale * np.nan_to_num(np.nanmedian(conversions[peers], axis=0))
    return np.where(np.isnan(conversions), 0.0, expected)
