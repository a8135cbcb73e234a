"""Counts what became of every row, and stops a job whose logs are too broken or have holes."""

import logging
import operator
from collections import Counter
from dataclasses import dataclass
from functools import reduce
from urllib.parse import unquote

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.errors import InputError, QualityError
from adspark.frames.attribution import STATUSES
from adspark.frames.columns import FILE, PROBLEM, ROW, SEEN, SIDE, STATUS, TIME
from adspark.maths import volume

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Counts:
    summary: dict[str, dict[str, int]]
    hourly: dict[str, Counter[int]]  # usable events by side, and by the hour since 1970 in which they reached us
    timed: dict[str, Counter[bool]]  # and by whether they have a time of day

    @classmethod
    def of(cls, events: DataFrame, since: int, config: Config) -> "Counts":
        usable = ~F.col(STATUS).isin("invalid", "after_as_of", "duplicate", "anonymous") & (F.col(TIME) >= since)
        hour = F.when(usable, F.floor(F.col(SEEN) / times.HOUR))
        zones = {"UTC", config.clicks.time_zone, (config.conversions or config.clicks).time_zone}
        local = (F.unix_micros(F.from_utc_timestamp(F.timestamp_micros(TIME), zone)) for zone in zones)
        timed = reduce(operator.and_, (time % times.DAY != 0 for time in local))
        summary = {side: dict.fromkeys(("read", *statuses), 0) for side, statuses in STATUSES.items()}
        counts = cls(summary, {side: Counter() for side in STATUSES}, {side: Counter() for side in STATUSES})
        for side, status, when, has_time, count in events.groupBy(SIDE, STATUS, hour, timed).count().collect():
            summary[side]["read"] += count
            summary[side][status] += count
            if when is not None:
                counts.hourly[side][when] += count
                counts.timed[side][has_time] += count
        return counts

    def describe(self) -> str:
        """Not the unmatched: a job that reads only recent clicks has many, whose clicks are simply older."""
        left_out = [
            f"; left out {counts[status]:,} {status} {side}"
            for side, counts in self.summary.items()
            for status in ("duplicate", "anonymous")
            if counts[status]
        ]
        kept, converted = self.summary["clicks"]["kept"], self.summary["conversions"]["attributed"]
        return f"  {kept:,} clicks, of which {converted:,} converted{''.join(left_out)}"

    def check_times_of_day(self, config: Config) -> None:
        """A date alone means midnight, which is before that day's clicks: the quickest conversions would be lost."""
        clicks, conversions = self.timed["clicks"], self.timed["conversions"]
        if conversions[False] >= 20 * max(conversions[True], 1) and clicks[True] > clicks[False]:
            raise InputError(
                "The conversions have dates but no times, so each would come before that day's clicks. Export their "
                f"times, or set {'conversions' if config.conversions else 'clicks'}.end_of_day = true."
            )

    def check_volume(self, start: int, end: int, config: Config) -> None:
        """A hole in the conversions looks like a falling rate, and would cut every bid."""
        first, last = min(self.hourly["clicks"], default=None), end // times.HOUR
        if first is None or first >= last:
            return
        if (config.conversions or config.clicks).received:  # nothing is due before the first load
            first = min(max(first, min(self.hourly["conversions"], default=first)), last - 1)
        hours = np.arange(first - first % 24, last + -last % 24)
        clicks, conversions = (
            np.where((hours > first) & (hours < last), [self.hourly[side][hour] for hour in hours.tolist()], np.nan)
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


def check_invalid(events: DataFrame, side: str, counts: dict[str, int], raw: DataFrame | None, limit: float) -> None:
    """`events` has only the period that matters, but also the rows of any age whose time can't be read. Those are a
    share of the whole log, `raw`."""
    invalid, read = counts["invalid"], counts["read"] - counts["after_as_of"]
    if not invalid:
        return
    bad = events.where((F.col(SIDE) == side) & (F.col(STATUS) == "invalid"))
    examples = bad.groupBy(PROBLEM).agg(F.count("*").alias("rows"), F.min(F.struct(FILE, ROW)))
    problem, _, (file, row) = examples.orderBy(F.desc("rows"), PROBLEM).head(1)[0]
    where = f" in {unquote(file).removeprefix('file:')}" if file else ""
    account = f"Most often {problem}, as{where}: {row[:300]}"
    share = invalid / read
    if share > limit and raw is not None and (undated := bad.where(F.col(TIME).isNull()).count()):
        share = (invalid - undated) / max(read - undated, 1) + undated / (raw.count() - counts["after_as_of"])
    if share > limit:
        raise InputError(
            f"{invalid:,} of {read:,} {side} are invalid, more than {limit:.4g} of them. {account}\n"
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
