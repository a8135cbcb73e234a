"""How many of a period's rows can't be read.

A row whose time can't be read belongs to no period. It is counted as its file's other rows fall: wholly if the file
has no others, as when today's export is broken, and not at all if they are all older.
"""

from collections.abc import Iterable

from adspark import times
from adspark.ingest.inventory import UNDATED, FileCounts
from adspark.ingest.partitions import Period


def undated_within(period: Period, files: Iterable[FileCounts]) -> float:
    first, last = period.start // times.DAY, (period.end - 1) // times.DAY
    total = 0.0
    for file in files:
        dated, undated = file.dated, file.rows_by_day.get(UNDATED, 0)
        within = sum(count for day, count in dated.items() if first <= day <= last)
        # The few rows that can still be read in a file of the wrong format say nothing of where the rest fall.
        is_placed = sum(dated.values()) > undated
        total += undated * within / sum(dated.values()) if is_placed else undated
    return total


def share(valid: int, invalid_with_a_time: int, undated: float) -> float:
    invalid = invalid_with_a_time + undated
    return invalid / (valid + invalid) if invalid else 0.0
