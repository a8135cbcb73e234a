"""Counts what became of every row, and stops a job whose logs are too broken."""

import logging
import operator
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.errors import InputError
from adspark.formats import files
from adspark.frames.attribution import STATUSES
from adspark.frames.columns import FILE, PROBLEM, ROW, SEEN, SIDE, STATUS, TIME

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Counts:
    summary: dict[str, dict[str, int]]
    hourly: dict[str, Counter[int]]  # usable events by the hour in which they reached us: see completeness.Hourly
    timed: dict[str, Counter[bool]]  # usable events by side, and by whether they have a time of day

    @classmethod
    def of(cls, events: DataFrame, since: int, config: Config) -> "Counts":
        usable = ~F.col(STATUS).isin("invalid", "after_as_of", "duplicate", "anonymous") & (F.col(TIME) >= since)
        hour = F.when(usable, F.floor(F.col(SEEN) / times.HOUR))
        zones = {"UTC", config.clicks.time_zone, (config.conversions or config.clicks).time_zone}
        local = (F.unix_micros(F.from_utc_timestamp(F.timestamp_micros(TIME), zone)) for zone in zones)
        timed = reduce(operator.and_, (time % times.DAY != 0 for time in local))
        summary = {side: dict.fromkeys(("read", *statuses), 0) for side, statuses in STATUSES.items()}
        counts = cls(summary, defaultdict(Counter), defaultdict(Counter))
        for side, status, when, has_time, count in events.groupBy(SIDE, STATUS, hour, timed).count().collect():
            summary[side]["read"] += count
            summary[side][status] += count
            if when is not None:
                counts.hourly[side][when] += count
                counts.hourly["attributed"][when] += count * (status == "attributed")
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

    def check_order(self, config: Config) -> None:
        """In a joined log, a conversion is unmatched only if it comes before its own click, now taken for a failure."""
        counts = self.summary["conversions"]
        early, read = counts["unmatched"], counts["read"] - counts["after_as_of"]
        if not config.conversions and early > max(config.checks.max_invalid_share * read, 5):
            raise InputError(
                f"{early:,} of {read:,} conversions come before their own click. Write both times in one time zone, "
                "or raise checks.max_invalid_share to count those clicks as unconverted."
            )


def check_invalid(events: DataFrame, side: str, counts: dict[str, int], raw: DataFrame | None, limit: float) -> None:
    """`events` has only the period that matters, but also the rows of any age whose time can't be read. Those are a
    share of the whole log, `raw`, unless one file, which may be today's, has more than its share."""
    invalid, read = counts["invalid"], counts["read"] - counts["after_as_of"]
    if not invalid:
        return
    bad = events.where((F.col(SIDE) == side) & (F.col(STATUS) == "invalid"))
    examples = bad.groupBy(PROBLEM).agg(F.count("*").alias("rows"), F.min(F.struct(FILE, ROW)))
    problem, _, (file, row) = examples.orderBy(F.desc("rows"), PROBLEM).head(1)[0]
    account = f"Most often {problem}, as in {files.shown(file)}: {row[:300]}"
    share = invalid / read
    by_file = bad.where(F.col(TIME).isNull()).groupBy(FILE).count()
    if share > limit and raw is not None and (lost := {row[0]: row[1] for row in by_file.collect()}):
        sizes, undated = {row[0]: row[1] for row in raw.groupBy(FILE).count().collect()}, sum(lost.values())
        overall = undated / (sum(sizes.values()) - counts["after_as_of"])
        worst = max(count / max(sizes[name], read) for name, count in lost.items())
        share = (invalid - undated) / max(read - undated, 1) + max(overall, worst)
    if share > limit:
        raise InputError(
            f"{invalid:,} of {read:,} {side} are invalid, more than {100 * limit:.4g}%. {account}\n"
            "Mend the log or the config, or raise checks.max_invalid_share to leave such rows out."
        )
    log.warning("Left out %s invalid %s. %s", f"{invalid:,}", side, account)


def rejected(events: DataFrame) -> DataFrame:
    reason = F.coalesce(
        F.when(F.col(STATUS) == "anonymous", "the user is empty or all zeros"),
        F.when(F.col(STATUS) == "duplicate", "an earlier row has the same id"),
        PROBLEM,
    )
    return events.where(F.col(STATUS).isin("invalid", "anonymous", "duplicate")).select(
        F.col(SIDE).alias("log"),
        F.col(STATUS).alias("status"),
        reason.alias("reason"),
        F.col(FILE).alias("file"),
        F.col(ROW).alias("row"),
    )
