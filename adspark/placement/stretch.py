"""Which stretch of a log with times is held out. It is a pure function of counts."""

from typing import NamedTuple

import numpy as np

from adspark import times

STEP = 60 * times.SECOND
_SHORTEST, _LONGEST = times.DAY, 7 * times.DAY  # a day has every hour's traffic, and a policy should not be stale
_ENOUGH_CLICKS = 200  # to tell two click rates that differ by a quarter
_LARGEST_FIRST_SHARE = 0.25  # of the sets, for a model that has learned nothing yet


class Counts(NamedTuple):
    starts: np.ndarray  # of the steps that have any sets, ascending
    sets: np.ndarray
    clicks: np.ndarray


def held_out_from(counts: Counts, end: int, is_first: bool, days: float | None = None) -> int:
    """`counts` are of the sets that have not been learned, all of them before `end`."""
    end = min(end, -(-(int(counts.starts[-1]) + 1) // times.HOUR) * times.HOUR)  # a log may end long before its cut-off
    if days is not None:
        return end - times.span(days)
    later_sets, later_clicks = (np.cumsum(count[::-1])[::-1] for count in (counts.sets, counts.clicks))
    with_enough_clicks = int(counts.starts[later_clicks >= _ENOUGH_CLICKS].max(initial=0))
    start = max(min(with_enough_clicks, end - _SHORTEST), end - _LONGEST)
    if is_first and len(counts.starts) > 1:
        is_small_enough = later_sets <= _LARGEST_FIRST_SHARE * later_sets[0]
        return max(start, int(counts.starts[is_small_enough].min(initial=counts.starts[-1])))
    return start
