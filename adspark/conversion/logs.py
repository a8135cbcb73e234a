"""From a config to attributed events that have passed the checks. Every conversion job starts here."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import formats, times
from adspark.cluster.blocks import on_disk
from adspark.config.conversion import Config, Log
from adspark.conversion import accounting, completeness
from adspark.errors import InputError
from adspark.frames import attribution, columns, events
from adspark.frames.columns import (
    ADVERTISER,
    BUCKETS,
    CONTENT,
    FILE,
    ID,
    PROBLEM,
    ROW,
    SIDE,
    STATUS,
    TIME,
    UNPARSED,
    USER,
)
from adspark.serving.features import Features, plain_name

log = logging.getLogger(__name__)


class Attributed(NamedTuple):
    events: DataFrame
    summary: dict[str, dict[str, int]]

    def clicks(self, start: int = 0, end: int = times.LATEST) -> DataFrame:
        return kept_clicks(self.events, start, end)


def kept_clicks(labelled: DataFrame, start: int = 0, end: int = times.LATEST) -> DataFrame:
    return labelled.where((F.col(STATUS) == "kept") & (F.col(TIME) >= start) & (F.col(TIME) < end))


@dataclass(frozen=True)
class Logs:
    config: Config
    features: Features
    clicks: DataFrame
    conversions: DataFrame | None

    @classmethod
    def read(
        cls, spark: SparkSession, config: Config, features: Features | None = None, optional: Sequence[str] = ()
    ) -> "Logs":
        """`features` is a model's; the default is the config's."""
        features = features or config.features.definition
        log.info("Reading the logs")
        conversions = None
        if config.conversions:
            needed = named_columns(config.conversions)
            conversions = formats.read(spark, config.conversions, "conversions", needed, nfc=features.nfc)
        try:
            needed = [*named_columns(config.clicks), *features.fields]
            clicks = formats.read(spark, config.clicks, "clicks", needed, optional, features.nfc)
        except formats.MissingColumnError as error:
            theirs = map(plain_name, conversions.columns if conversions else [])
            if error.column in features.fields and plain_name(error.column) in theirs:
                raise InputError(
                    f"'{error.column}' is a leak: only the conversion log has it, so it is not known when a click is "
                    "bid on. Take it out of [features]."
                ) from None
            raise
        return cls(config, features, clicks, conversions)

    def events(self, since: int = 0, whole_rows: bool = False) -> DataFrame:
        """Both logs as one frame. Events before `since` can't change a later click's label, and are left out."""
        section = self.config.clicks
        section = events.settled(
            self.clicks, section, "clicks", [*self.features.numeric, *filter(None, [section.weight])]
        )
        frame = events.clicks(self.clicks, section, self.features, since)
        if self.conversions is None or self.config.conversions is None:
            return _narrow(events.split_joined(frame, section), section, self.features, whole_rows, whole_rows)
        other = events.settled(self.conversions, self.config.conversions, "conversions", [])
        conversions = _narrow(events.conversions(self.conversions, other, since), other, Features(), whole_rows, False)
        clicks = _narrow(frame, section, self.features, whole_rows, whole_rows)
        return clicks.unionByName(conversions, allowMissingColumns=True)

    @contextmanager
    def attributed(
        self, as_of: int, start: int, end: int | None = None, frame: DataFrame | None = None
    ) -> Iterator[Attributed]:
        """The events as of a cut-off. The labels of clicks from `start` to `end` must be complete, and are checked."""
        config = self.config
        since = start - 7 * times.DAY  # a week to compare the first days' volume with
        with on_disk(self.label(self.events(since) if frame is None else frame, as_of)) as frame:
            log.info("Attributing conversions as of %s", times.show(as_of))
            counts = accounting.Counts.of(frame, since, config)
            for side, source in [("clicks", self.clicks), ("conversions", self.conversions)]:
                accounting.check_invalid(frame, side, counts.summary[side], source, config.checks.max_invalid_share)
            counts.check_times_of_day(config)
            counts.check_order(config)
            if config.checks.missing_data:
                last = min(as_of, (end or as_of) + times.span(config.window_days))
                completeness.check(frame, counts.hourly, start, last, config)
            log.info(counts.describe())
            yield Attributed(frame, counts.summary)

    def label(self, frame: DataFrame, as_of: int) -> DataFrame:
        has_ids = any(section and section.id for section in (self.config.clicks, self.config.conversions))
        frame = attribution.attribute(frame, as_of, self.config.window_days, has_ids)
        content = F.xxhash64(CONTENT, TIME, *([USER] if self.config.conversions else []), ID)
        return frame.withColumn(CONTENT, content).drop(USER, ADVERTISER, ID)


def named_columns(section: Log) -> list[str]:
    keys = ("time", "user", "advertiser", "id", "received", "campaign", "conversion_time", "weight")
    return [name for key in keys if (name := getattr(section, key, None))]


def _narrow(frame: DataFrame, section: Log, features: Features, whole_rows: bool, own_columns: bool) -> DataFrame:
    """What goes through the shuffles. Unless whole rows are wanted, only a bad row keeps enough to be shown."""
    shown = columns.own(frame) if whole_rows else list(dict.fromkeys([*named_columns(section), *features.fields]))
    described = {ROW: F.coalesce(UNPARSED, F.to_json(F.struct(*map(columns.col, shown)))), FILE: F.col(FILE)}
    if not whole_rows:
        described = {name: F.when(F.col(PROBLEM).isNotNull(), value) for name, value in described.items()}
    if BUCKETS in frame.columns:
        described[BUCKETS] = F.when(F.col(SIDE) == "clicks", F.col(BUCKETS))
    frame = frame.withColumns(described).drop(UNPARSED, *([BUCKETS] if whole_rows else []))
    return frame.select(*(columns.col(name) for name in frame.columns if own_columns or name not in columns.own(frame)))
