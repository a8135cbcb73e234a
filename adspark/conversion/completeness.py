"""Stops a job whose conversions have a hole: it would look like a falling rate, and cut every bid."""

from collections import Counter

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.errors import QualityError
from adspark.frames.columns import DELAY, TIME
from adspark.maths import volume

Hourly = dict[str, Counter[int]]  # of "clicks", "conversions" and "attributed", by the hour since 1970
_LONG_SILENCE_HOURS = 96
_IF_QUIET = "or, if it was really quiet, list the days in checks.quiet_days."


def check(events: DataFrame, hourly: Hourly, start: int, end: int, config: Config) -> None:
    """Conversions must be whole from `start` to `end`."""
    quiet = [times.parse(day.isoformat()) // times.DAY for day in config.checks.quiet_days]
    first, last = min(hourly["clicks"], default=None), end // times.HOUR
    if first is None or first >= last:
        return
    if (config.conversions or config.clicks).received:  # nothing is due before the first load
        first = min(max(first, min(hourly["conversions"], default=first)), last - 1)
    hours = np.arange(first - first % 24, last + -last % 24)
    judged = (hours > first) & (hours < last)

    def grid(name: str) -> np.ndarray:
        wanted = judged if name == "clicks" else judged & ~np.isin(hours // 24, quiet)
        return np.where(wanted, [hourly[name][hour] for hour in hours.tolist()], np.nan).reshape(-1, 24)

    def holes(name: str, look_ahead: bool) -> list[volume.Hole]:
        found = volume.find_holes(grid("clicks"), grid(name), config.window_days, look_ahead)
        found = [hole._replace(first_hour=int(hours[hole.first_hour])) for hole in found]
        return [hole for hole in found if (hole.first_hour + hole.hours) * times.HOUR > start]

    if missing := holes("conversions", look_ahead=True):
        for hole in (hole for hole in missing if hole.reaches_end):
            raise _ends_early(hole.first_hour, hole.hours, f"about {hole.expected:,}")
        raise QualityError(f"Conversions are missing {_account(missing)} Restore the data {_IF_QUIET}")
    if unmatched := holes("attributed", look_ahead=False):  # the first weeks' clicks were not read
        raise QualityError(
            f"Conversions stopped matching clicks {_account(unmatched)} Check that both logs still write users, "
            f"advertisers and times alike {_IF_QUIET}"
        )
    _check_tail(events, hourly, hours[judged & ~np.isin(hours // 24, quiet)])


def _check_tail(events: DataFrame, hourly: Hourly, hours: np.ndarray) -> None:
    """Once the clicks have ended, other weeks say nothing of what is due. But if conversions were still coming from
    clicks four days before the last, then those of the last four days' clicks can't have stopped at the same time."""
    busy = np.array(sorted(hourly["conversions"]))
    silent = int(np.count_nonzero(hours > busy[-1])) if len(busy) else 0
    if silent < max(_LONG_SILENCE_HOURS, 2 * np.diff(busy).max(initial=0)):
        return
    last_click, last_conversion = (max(hourly[side]) + 1 - _LONG_SILENCE_HOURS for side in ("clicks", "conversions"))
    is_late = (F.col(TIME) < last_click * times.HOUR) & (F.col(TIME) + F.col(DELAY) >= last_conversion * times.HOUR)
    if (due := events.where(is_late).count()) >= volume.BUSY:
        raise _ends_early(int(busy[-1]) + 1, silent, f"{due:,} or more")


def _ends_early(hour: int, hours_early: int, missing: str) -> QualityError:
    return QualityError(
        f"The conversion log ends at {times.show(hour * times.HOUR)}, {hours_early} hours before it should, and "
        f"{missing} conversions are missing. Wait for the data, or give an earlier --as-of."
    )


def _account(holes: list[volume.Hole]) -> str:
    days, hole = sorted({times.show(hole.first_hour // 24 * times.DAY) for hole in holes}), holes[0]
    return (
        f"on {', '.join(days[:10])}: {hole.seen:,} in the {hole.hours} hours from "
        f"{times.show(hole.first_hour * times.HOUR)}, where about {hole.expected:,} are usual."
    )
