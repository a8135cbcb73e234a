"""What is known of each file of a log once it has been read. The checks work from this, and the store records it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.engine.columns import FILE, TIME
from adspark.ingest.dialect import Dialect
from adspark.ingest.files import plain_uri
from adspark.ingest.source import Rows

UNDATED = -1  # the day of a row whose time can't be read


@dataclass
class FileCounts:
    rows_by_day: dict[int, int] = field(default_factory=dict)  # of those that pass `where`; days count from 1970
    filtered: int = 0
    undecided: int = 0

    @property
    def rows(self) -> int:
        return sum(self.rows_by_day.values())

    @property
    def left_out(self) -> int:
        """By `where`, whether it was false or null."""
        return self.filtered + self.undecided

    @property
    def dated(self) -> dict[int, int]:
        return {day: count for day, count in self.rows_by_day.items() if day != UNDATED}


class Events(NamedTuple):
    """One log, typed. It has at least the events of the period that was asked for, and those without a time."""

    frame: DataFrame
    files: dict[str, FileCounts]  # by URI
    dialect: Dialect
    columns: tuple[str, ...]  # all that the log has, whether or not the frame keeps them
    has_unlisted_days: bool = False  # dated folders were passed over, so `files` doesn't tell how old the log is
    is_whole: bool = False  # the frame has every event, whatever the period


def day() -> Column:
    return F.coalesce(F.floor(F.col(TIME) / times.DAY), F.lit(UNDATED))


def take(events: DataFrame, rows: Rows) -> dict[str, FileCounts]:
    """`events` are the typed `rows`."""
    counts: dict[str, FileCounts] = {}
    for file, left_out in rows.left_out.items():
        counts[plain_uri(file or "")] = FileCounts({}, *left_out)
    for file, number, count in events.groupBy(FILE, day()).count().collect():
        counts.setdefault(plain_uri(file or ""), FileCounts()).rows_by_day[number] = count
    return counts
