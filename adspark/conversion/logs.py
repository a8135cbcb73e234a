"""From a config to one frame of clicks and conversions. Every conversion job starts here."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.engine import columns
from adspark.engine.columns import (
    ADVERTISER,
    BUCKETS,
    CAMPAIGN,
    CONTENT,
    CONVERSION_TIME,
    FILE,
    HAS_CONVERSION,
    ID,
    KEY_PROBLEM,
    NO_VALUE,
    ORDER,
    OTHER_BUCKETS,
    OWN_ID,
    OWN_USER,
    PROBLEM,
    ROW,
    SEEN,
    SIDE,
    TIME,
    UNPARSED,
    USER,
    VALUE,
    WEIGHT,
)
from adspark.errors import InputError
from adspark.ingest import amounts, names, values, where
from adspark.ingest.dialect import Dialect
from adspark.ingest.hashing import with_buckets
from adspark.ingest.inventory import Events, FileCounts
from adspark.ingest.partitions import Period
from adspark.ingest.reader import Reader
from adspark.ingest.source import EmptyLogError, Source, Wanted
from adspark.ingest.store import Store
from adspark.serving.features import Features

log = logging.getLogger(__name__)


class Read(NamedTuple):
    events: DataFrame
    sides: dict[str, Events]  # as their readers gave them
    features: Features  # with the dialect that the clicks turned out to have
    refunds: DataFrame | None = None

    @property
    def files(self) -> dict[str, dict[str, FileCounts]]:
        """By side and URI."""
        return {side: events.files for side, events in self.sides.items()}


@dataclass(frozen=True)
class Logs:
    config: Config
    features: Features
    sources: dict[str, Source]
    store: Store | None = None
    other_features: Features | None = None  # a second model's, which give OTHER_BUCKETS
    rivals: Sequence[Features] = ()  # or several configs', which give them together, and which the clicks must have
    whole_rows: bool = False  # whether clicks keep their own columns, and every event its ROW
    needs_ids: bool = True  # else the columns of the id and the advertiser may be absent
    further: Sequence[str] = ()  # columns that the clicks must have

    @classmethod
    def of(cls, spark: SparkSession, config: Config, as_of: int | None, features: Features | None = None) -> "Logs":
        """`features` is a model's; the default is the config's."""
        sources = {side: Source(spark, side, section) for side, section in config.logs.items()}
        store = Store(spark, config, as_of) if config.store else None
        return cls(config, features or config.model_features, sources, store)

    @classmethod
    def of_frames(
        cls,
        clicks: DataFrame,
        conversions: DataFrame | None,
        config: Config,
        features: Features | None = None,
        refunds: DataFrame | None = None,
    ) -> "Logs":
        if (conversions is None) != (config.conversions is None):
            raise InputError("Give conversions if the config has that section, and None if the log is already joined.")
        if (refunds is None) != (config.refunds is None):
            raise InputError("Give refunds if, and only if, the config has that section.")
        frames = {"clicks": clicks, "conversions": conversions, "refunds": refunds}
        sources = {
            side: Source(clicks.sparkSession, side, section, frames[side]) for side, section in config.logs.items()
        }
        return cls(config, features or config.model_features, sources)

    @property
    def _fields(self) -> list[str]:
        return list(dict.fromkeys(name for own in (self.features, *self.rivals) for name in own.fields))

    def read(self, period: Period, cleanup: ExitStack, earlier: Read | None = None) -> Read:
        """The events of a period. A log that an `earlier` read took in whole is not read again."""
        log.info("Reading the logs" if earlier is None else "Reading their older days")
        sides = {side: events for side, events in earlier.sides.items() if events.is_whole} if earlier else {}
        for side in (
            side for side in ("conversions", "clicks", "refunds") if side in self.sources and side not in sides
        ):
            try:
                sides[side] = self._events(side, period, cleanup)
            except EmptyLogError:
                if side != "refunds":  # of those, there may be none yet
                    raise
            except names.MissingColumnError as error:
                self._require_no_leak(error.column, sides.get("conversions"))
                raise
        for name, events in sides.items():
            counts = events.files.values()
            if name != "refunds":
                where.require_kept(name, sum(file.rows for file in counts), sum(file.left_out for file in counts))
        typed = {side: self._with_sales(side, self._within(side, events, period)) for side, events in sides.items()}
        clicks = typed["clicks"]
        hashed, features = self.hashed(clicks._replace(frame=columns.compile_apart(clicks.frame)))
        frame = self._narrowed(self.described(hashed), "clicks")
        refunds = self._narrowed(typed["refunds"].frame, "refunds") if "refunds" in typed else None
        if "conversions" not in typed:
            return Read(_split_joined(frame, self.config.counts_every), sides, features, refunds)
        content = F.xxhash64(VALUE) if self.config.has_values else F.lit(0).cast("long")
        others = self._narrowed(typed["conversions"].frame.withColumn(CONTENT, content), "conversions")
        return Read(frame.unionByName(others, allowMissingColumns=True), sides, features, refunds)

    def _with_sales(self, side: str, events: Events) -> Events:
        """A log of orders or refunds gets VALUE, NO_VALUE and ORDER."""
        if not self.config.has_sales or (side == "clicks" and self.config.conversions):
            return events
        frame = events.frame.withColumn(ORDER, F.when(F.col(ID).isNotNull(), F.xxhash64(ADVERTISER, ID)))
        if name := self.config.value_columns.get(side):
            missing = self.config.logs[side].missing
            frame = amounts.with_value(frame, name, events.dialect.decimal, missing, side == "refunds")
        else:
            frame = frame.withColumns({VALUE: F.lit(None).cast("double"), NO_VALUE: F.lit(None).cast("string")})
        return events._replace(frame=frame)

    def _require_no_leak(self, missing: str, conversions: Events | None) -> None:
        if conversions and missing in self._fields and names.has(conversions.columns, missing):
            raise InputError(
                f"'{missing}' is a leak: only the conversion log has it, so it is not known when a click is "
                "bid on. Take it out of [features]."
            ) from None

    def reader(self, side: str, numbers: Sequence[str] = ()) -> Reader:
        """`numbers` are further columns that the job needs."""
        numbers = [*numbers, *filter(None, [self.config.value_columns.get(side)])]
        wanted, earlier = Wanted(numbers, nfc=self.features.nfc), Dialect()
        if side == "clicks":
            needed = [*filter(None, [self.config.clicks.campaign]), *self._fields, *self.further, *numbers]
            optional = self.other_features.fields if self.other_features else ()
            wanted = wanted._replace(needed=needed, optional=[name for name in optional if not names.has(needed, name)])
            numbers = [*(name for own in (self.features, *self.rivals) for name in own.numeric), *numbers]
            earlier = Dialect(decimal=self.features.decimal)
        return Reader(self.sources[side], wanted, tuple(numbers), self.whole_rows, self.store, earlier, self.needs_ids)

    def typed(self, side: str, period: Period, cleanup: ExitStack, numbers: Sequence[str] = ()) -> Events:
        """One log's events."""
        return self._within(side, self._events(side, period, cleanup, numbers), period)

    def _first_needed(self, side: str, period: Period) -> int:
        """Before a period, each log is read for as long as it remembers an id."""
        section = self.config.logs[side]
        return max(period.start - times.span(section.duplicate_days), 0) if section.id else period.start

    def _events(self, side: str, period: Period, cleanup: ExitStack, numbers: Sequence[str] = ()) -> Events:
        found = self.reader(side, numbers).events(Period(self._first_needed(side, period), period.end), cleanup)
        passed, undecided = (
            sum(getattr(file, kind) for file in found.files.values()) for kind in ("rows", "undecided")
        )
        where.require_decided(side, passed, undecided, self.config.checks.max_invalid_share)
        return found

    def _within(self, side: str, events: Events, period: Period) -> Events:
        if start := self._first_needed(side, period):
            return events._replace(frame=columns.filter_here(events.frame, columns.is_undated_or_from(start)))
        return events

    def hashed(self, clicks: Events) -> tuple[DataFrame, Features]:
        """The one route from a row to its buckets, for training and for every prediction."""
        frame, features = clicks.frame, replace(self.features, decimal=clicks.dialect.decimal)
        if self.other_features and self.other_features != features:
            frame = _with_other_buckets(frame, self.other_features, features.decimal)
        for number, rival in enumerate(self.rivals):
            so_far = [OTHER_BUCKETS] * bool(number)
            frame = with_buckets(frame, rival, features.decimal).withColumn(OTHER_BUCKETS, F.concat(*so_far, BUCKETS))
        frame = with_buckets(frame, features, features.decimal)
        return frame, features

    def described(self, clicks: DataFrame) -> DataFrame:
        """Hashed clicks with their CAMPAIGN."""
        name = self.config.clicks.campaign
        campaign = values.text(clicks, name) if name else F.lit("")
        return clicks.withColumns({CAMPAIGN: campaign, CONTENT: F.xxhash64(CONTENT, campaign, WEIGHT)})

    def _narrowed(self, frame: DataFrame, side: str) -> DataFrame:
        """What goes through the shuffles. Unless whole rows are wanted, only a bad row keeps enough to be shown."""
        frame = frame.withColumns({PROBLEM: F.coalesce(PROBLEM, KEY_PROBLEM), SIDE: F.lit(side)})
        own = columns.own(frame)
        if self.whole_rows:
            frame = frame.withColumn(ROW, as_json(frame, own)).drop(BUCKETS, *([] if side == "clicks" else own))
            return frame.withColumns({OWN_USER: F.col(USER), OWN_ID: F.col(ID)}).drop(KEY_PROBLEM, UNPARSED)
        used = [*self.config.logs[side].key_columns, *(self._fields if side == "clicks" else ())]
        used += filter(None, [self.config.value_columns.get(side)])
        is_bad = F.col(PROBLEM).isNotNull()
        if NO_VALUE in frame.columns:
            is_bad |= F.col(NO_VALUE).isNotNull() & (F.col(HAS_CONVERSION) if side == "clicks" else F.lit(True))
        evidence = {ROW: F.when(is_bad, as_json(frame, list(dict.fromkeys(used)))), FILE: F.when(is_bad, F.col(FILE))}
        return frame.withColumns(evidence).drop(KEY_PROBLEM, UNPARSED, *own)


def as_json(frame: DataFrame, own: list[str]) -> Column:
    return F.coalesce(UNPARSED, F.to_json(F.struct(*map(columns.col, own))))


def _with_other_buckets(frame: DataFrame, features: Features, decimal: str | None) -> DataFrame:
    """A field that the log has lost is missing, as it is for the bidder. These features make no row invalid."""
    stand_ins = {}
    for name in (name for name in features.fields if name not in frame.columns):
        spelt = [column for column in columns.own(frame) if names.has([column], name)]
        stand_ins[name] = columns.col(spelt[0]) if spelt else F.lit(None)
    aside = f"{PROBLEM}_"
    frame = frame.withColumns(stand_ins | {aside: F.col(PROBLEM)})
    hashed = with_buckets(frame, features, decimal or features.decimal).drop(PROBLEM)
    return hashed.withColumnsRenamed({aside: PROBLEM, BUCKETS: OTHER_BUCKETS})


def _split_joined(frame: DataFrame, counts_every: bool) -> DataFrame:
    """A joined log's row becomes a click and, if it has one, a conversion, with a user that only they share.

    Rows that repeat an id and a time share it too, so a join that multiplied a click keeps its first conversion.
    If every conversion counts, those that agree in their time and value as well are one.
    """
    by_id = F.concat(F.lit("id "), ID, F.lit(" "), TIME)
    user = F.coalesce(by_id, F.concat(F.lit("row "), F.monotonically_increasing_id()))
    click, conversion = F.lit("clicks"), F.lit("conversions")
    sides = F.when(F.col(HAS_CONVERSION), F.array(click, conversion)).otherwise(F.array(click))
    frame = frame.withColumn(USER, user).withColumn(SIDE, F.explode(sides))
    is_click = F.col(SIDE) == click
    changed = {
        TIME: F.when(is_click, F.col(TIME)).otherwise(F.coalesce(CONVERSION_TIME, TIME)),
        SEEN: F.when(is_click, F.col(SEEN)).otherwise(F.greatest(SEEN, CONVERSION_TIME)),
    }
    changed |= {name: F.when(is_click, F.col(name)) for name in (ID, BUCKETS, OTHER_BUCKETS) if name in frame.columns}
    changed |= {name: F.when(~is_click, F.col(name)) for name in (VALUE, NO_VALUE, ORDER) if name in frame.columns}
    if (
        VALUE in frame.columns
    ):  # so that which of two orders at one time is the first doesn't depend on the files' order
        changed[CONTENT] = F.when(is_click, F.col(CONTENT)).otherwise(F.xxhash64(CONTENT, VALUE))
    if counts_every:
        of_order = F.concat(by_id, F.lit(" "), F.xxhash64(CONVERSION_TIME, VALUE))
        changed[ID] = F.when(is_click, F.col(ID)).otherwise(of_order)
    return frame.withColumns(changed).drop(HAS_CONVERSION, CONVERSION_TIME)
