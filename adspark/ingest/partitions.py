"""Which dated folders a period needs. It is a pure function of their names and of what was found in those opened.

A folder's date need not be that of its events: it may be the day of the export, or of the click that an order followed.
So folders are passed over only while those that were opened bear their dates out.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from typing import NamedTuple

from adspark import times

_MARGIN_DAYS = 2  # for a folder named in another time zone, or loaded on the next morning
_STRAY_SHARE = 0.01  # of rows with a wrong clock, which say nothing about the folders
_OPEN_END = times.LATEST // times.DAY
_WHOLE_DATE = r"(?:\w+=)?(\d{4})-?(\d\d)-?(\d\d)(?:[T _-]?\d\d[^/]*)?"
_NESTED_DATE = r"(?:\w+=)?(\d{4})/(?:\w+=)?(\d\d?)/(?:\w+=)?(\d\d?)"


class Period(NamedTuple):
    start: int = 0
    end: int = times.LATEST


class Days(NamedTuple):
    """Counted from 1970, both included."""

    first: int
    last: int


def date_in(folder: str) -> tuple[str, int] | None:
    """For a path such as `eu/dt=2025-03-01` or `2025/03/01/06`: what stands before the date, and the day."""
    found = re.search(rf"(?:^|/)(?:{_NESTED_DATE}|{_WHOLE_DATE})(?:/|$)", folder)
    if not found:
        return None
    try:
        day = date(*map(int, filter(None, found.groups())))
    except ValueError:
        return None
    return (folder[: found.start()], (day - date(1970, 1, 1)).days) if 1970 <= day.year < 2200 else None


def coverage(folders: Mapping[str, str]) -> dict[str, Days]:
    """From names and their paths to the days of those that have a date. A folder reaches up to the next one's date,
    since it may hold a week or a month."""
    dated = {name: found for name, path in folders.items() if (found := date_in(path))}
    series: dict[str, set[int]] = defaultdict(set)
    for prefix, day in dated.values():
        series[prefix].add(day)
    following = {
        prefix: dict(zip(sorted(days), [*sorted(days)[1:], _OPEN_END], strict=True)) for prefix, days in series.items()
    }
    return {name: Days(day, following[prefix][day] - 1) for name, (prefix, day) in dated.items()}


def is_needed(days: Days, period: Period) -> bool:
    first, last = period.start // times.DAY, (period.end - 1) // times.DAY
    return days.last + _MARGIN_DAYS >= first and days.first - _MARGIN_DAYS <= last


def borne_out(period: Period, opened: Iterable[tuple[Days, Mapping[int, int]]]) -> Period:
    """The period, without those of its bounds that the folders can't be trusted with.

    `opened` has, for each file that was read, its folder's days and its number of rows on each day.
    """
    rows = ahead = behind = 0
    for folder, rows_by_day in opened:
        for day, count in rows_by_day.items():
            rows += count
            ahead += count * (day > folder.last + _MARGIN_DAYS)
            behind += count * (day < folder.first - _MARGIN_DAYS)
    start = period.start if rows and ahead <= _STRAY_SHARE * rows else 0
    end = period.end if rows and not behind else times.LATEST
    return Period(start, end)
