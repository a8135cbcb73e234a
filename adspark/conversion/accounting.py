"""Counts what became of every row, and stops a job whose logs are too broken or have holes."""

import logging
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.errors import InputError, QualityError
from adspark.frames.attribution import STATUSES
from adspark.frames.columns import FILE, PROBLEM, ROW, SIDE, STATUS, TIME
from adspark.maths import volume

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Counts:
    summary: dict[str, dict[str, int]]
    hourly: dict[str, dict[int, int]]  # usable events by side and hour since 1970

    @classmethod
    def of(cls, events: DataFrame, since: int) -> "Counts":
        usable = ~F.col(STATUS).isin("invalid", "after_as_of", "duplicate", "anonymous") & (F.col(TIME) >= since)
        hour = F.when(usable, F.floor(F.col(TIME) / times.HOUR))
        summary = {side: dict.fromkeys(("read", *statuses), 0) for side, statuses in STATUSES.items()}
        hourly: dict[str, dict[int, int]] = {side: {} for side in STATUSES}
        for side, status, when, count in events.groupBy(SIDE, STATUS, hour).count().collect():
            summary[side]["read"] += count
            summary[side][status] += count
            if when is not None:
                hourly[side][when] = hourly[side].get(when, 0) + count
        return cls(summary, hourly)

    def check_volume(self, start: int, end: int, config: Config) -> None:
        """A hole in the conversions looks like a falling rate, and would cut every bid."""
        first, last = min(self.hourly["clicks"], default=None), end // times.HOUR
        if first is None or first >= last:
            return
        hours = np.arange(first - first % 24, last + -last % 24)
        clicks, conversions = (
            np.where(
                (hours > first) & (hours < last), [self.hourly[side].get(hour, 0) for hour in hours.tolist()], np.nan
            )
            for side in STATUSES
        )
        quiet = {times.parse(day.isoformat()) // times.DAY for day in config.checks.quiet_days}
        conversions[np.isin(hours // 24, list(quiet))] = np.nan
        holes = volume.find_holes(clicks.reshape(-1, 24), conversions.reshape(-1, 24), config.window_days)
        holes = [hole for hole in holes if (hours[hole.first_hour] + hole.hours) * times.HOUR > start]
        if not holes:
            return
        hole = next((hole for hole in holes if hole.reaches_end), holes[0])
        begins = int(hours[hole.first_hour]) * times.HOUR
        if hole.reaches_end:
            raise QualityError(
                f"The conversion log ends at {times.show(begins)}, {hole.hours} hours before it should, and about "
                f"{hole.expected:,} conversions are missing. Wait for the data, or give an earlier --as-of."
            )
        days = sorted({times.show(int(hours[hole.first_hour]) // 24 * times.DAY) for hole in holes})
        raise QualityError(
            f"Conversions are missing on {', '.join(days[:10])}: {hole.seen:,} in the {hole.hours} hours from "
            f"{times.show(begins)}, where about {hole.expected:,} are usual. Restore the data or, if it was really "
            "quiet, list the days in checks.quiet_days."
        )


def check_invalid(events: DataFrame, side: str, counts: dict[str, int], raw: DataFrame, max_share: float) -> None:
    invalid, later = counts["invalid"], counts["after_as_of"]
    if not invalid:
        return
    bad = events.where((F.col(SIDE) == side) & (F.col(STATUS) == "invalid"))
    examples = bad.groupBy(PROBLEM).agg(F.count("*").alias("rows"), F.min(F.struct(FILE, ROW)))
    problem, _, (file, row) = examples.orderBy(F.desc("rows"), PROBLEM).head(1)[0]
    where = f" in {unquote(file).removeprefix('file:')}" if file else ""
    account = f"Most often {problem}, as{where}: {row[:300]}"
    read = counts["read"] - later
    if invalid > max_share * read:
        read = raw.count() - later  # rows too old to matter were not counted, and were sound
    if invalid > max_share * read:
        raise InputError(
            f"{invalid:,} of {read:,} {side} are invalid, more than {max_share:.4g} of them. {account}\n"
            "Mend the log or the config, or raise checks.max_invalid_share to leave such rows out."
        )
    log.warning("Left out %s invalid %s. %s", f"{invalid:,}", side, account)


def rejected(events: DataFrame, statuses: tuple[str, ...] = ("invalid", "anonymous", "duplicate")) -> DataFrame:
    reason = F.coalesce(
        F.when(F.col(STATUS) == "anonymous", "the user is empty or all zeros"),
        F.when(F.col(STATUS) == "duplicate", "an earlier row has the same id"),
        PROBLEM,
    )
    return events.where(F.col(STATUS).isin(*statuses)).select(
        F.col(SIDE).alias("log"),
        F.col(STATUS).alias("status"),
        reason.alias("reason"),
        F.col(FILE).alias("file"),
        F.col(ROW).alias("row"),
    )
