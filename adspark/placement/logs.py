"""From a path to candidates whose sets have passed the checks. Every placement job starts here."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config import base
from adspark.config.placement import Config, Input
from adspark.engine import columns
from adspark.engine.blocks import on_disk
from adspark.engine.columns import (
    FILE,
    INVERSE_PROPENSITY,
    IS_SCATTERED,
    IS_SPOILED,
    LINE,
    NUMBER,
    PLACE,
    PROBLEM,
    SET,
    TIME,
    WEIGHT,
)
from adspark.engine.location import Location
from adspark.errors import InputError
from adspark.ingest import files, formats, names
from adspark.ingest.formats import challenge
from adspark.ingest.listing import Listing
from adspark.ingest.partitions import Period
from adspark.ingest.source import EmptyLogError, Source
from adspark.placement import batches as on_executors
from adspark.placement import candidates, scoring, tables
from adspark.placement.catalogue import Catalogue
from adspark.placement.pricing import Pricing
from adspark.serving.artifact import Artifact
from adspark.serving.encoding import Encoding
from adspark.serving.placement import PlacementModel

log = logging.getLogger(__name__)

_MOST_SCATTERED = 2000  # sets to name one by one. Where a file is split between tasks, one set may be.


class Checked(NamedTuple):
    rows: DataFrame  # the candidates of sound sets
    sets: DataFrame
    left_out: int
    scattered: on_executors.Scattered
    is_partial: bool = False
    caveat: str | None = None  # why a model may have seen some of these sets

    def only(self, wanted: Column) -> "Checked":
        return self._replace(rows=self.rows.where(wanted), sets=self.sets.where(wanted), is_partial=True)


def paths(config: Config | None, path: str | None) -> list[str]:
    """Those that a job reads its log from."""
    config = config or Config()
    return [*(own for own in config.paths if not path or own != config.input.path), *filter(None, [path])]


def read_model(spark: SparkSession, uri: str) -> PlacementModel:
    return PlacementModel.from_artifact(Artifact.read(Location(spark, uri), PlacementModel.KIND))


@dataclass(frozen=True)
class Log:
    rows: DataFrame
    source: Input
    encoding: Encoding
    is_challenge: bool
    labelled: bool
    catalogue: Catalogue | None = None  # of a log of impressions, whose rows are only the displayed candidates
    is_first_use: bool = False  # of its config: there is no model yet
    uncut: DataFrame | None = None  # the rows of a log with times, before they were cut to a period
    has_fixed_order: bool = False  # its rows come from files, so any that Spark computes again come as they did

    @classmethod
    def read(
        cls,
        spark: SparkSession,
        config: Config | None,
        path: str | None,
        model: PlacementModel | None = None,
        labelled: bool = True,
        period: Period | None = None,
        pricing: Pricing | None = None,
    ) -> "Log":
        """A model brings its encoding, and those of its column names that the config doesn't state. The `period` cuts
        a log that has times. The candidates must have the columns of the `pricing`."""
        config = config or Config()
        source = input_of(config, path, model)
        log.info("Reading the log")
        reader, period = Source(spark, "input", source), period or Period()
        if period.end < times.LATEST and not source.time:
            log.warning("The config has no input.time, so the cut-off cuts nothing: the whole log is used.")
        # A folder may be named for the day of its export, so only those that are too old can be passed over.
        listing = reader.find(Period(period.start) if source.time else None)
        is_challenge = source.format == "challenge"
        if not source.format and listing.files and formats.by_name(listing.files[0]) in (None, "csv"):
            is_challenge = challenge.recognises(listing.files[0], source.encoding)
        encoding = model.encoding if model else encoding_of(config, is_challenge)
        if is_challenge:
            if encoding.columns.tokens or source.where or source.time or pricing or not listing.files:
                raise InputError(
                    f"{reader} is challenge text, which has no columns for features, prices, times or `where`."
                )
            rows = challenge.read(listing.files, source.non_click_weight, source.encoding)
            return cls(rows, source, encoding, True, labelled, has_fixed_order=True)
        if config.catalogue and not source.item:
            raise InputError("[catalogue] is for a log with a row for each impression. Name its column in input.item.")
        rows, encoding, catalogue = tables.read(reader, listing, config.catalogue, encoding, labelled, period, pricing)
        whole = cls(rows, source, encoding, False, labelled, catalogue, is_first_use=model is None)
        if TIME not in rows.columns:
            return replace(whole, has_fixed_order=reader.has_files and not source.item)
        is_within = F.coalesce((F.col(TIME) >= period.start) & (F.col(TIME) < period.end), F.lit(True))
        return replace(whole, rows=columns.filter_here(rows, is_within), uncut=rows)

    @classmethod
    def of_frame(cls, frame: DataFrame, source: Input, encoding: Encoding, pricing: Pricing | None = None) -> "Log":
        """A caller's unlabelled table of candidates."""
        source = source.model_copy(update={"item": None})
        reader = Source(frame.sparkSession, "candidates", source, frame)
        rows, encoding, _ = tables.read(reader, Listing(), None, encoding, False, Period(), pricing)
        return cls(rows, source, encoding, False, False)

    def narrow(self) -> "Log":
        """Without a table's own columns, which only `rank` returns, but for an impression's context."""
        kept = self.catalogue.context if self.catalogue else []
        return replace(self, rows=self.rows.drop(*(name for name in columns.own(self.rows) if name not in kept)))

    def unordered(self) -> "Log":
        """For a job to which the order of the input means nothing."""
        return replace(self, rows=self.rows.drop(PLACE, LINE))

    def scored(self, model: PlacementModel, shifts: Sequence[float] = ()) -> DataFrame:
        return self.hashed(score=scoring.of(model, shifts))

    def hashed(self, **options: Any) -> DataFrame:
        return on_executors.hashed(candidates.with_content(self.rows), self.encoding, self.is_challenge, **options)

    @contextmanager
    def checked(self, rows: DataFrame, may_be_empty: bool = False) -> Iterator[Checked]:
        """A fault in one candidate spoils its whole set, and by default one such set stops the job."""
        rows = rows.withColumn(NUMBER, F.monotonically_increasing_id())
        with on_disk(rows), on_disk(candidates.summarise_sets(rows, self.labelled)) as sets:
            is_bad = F.col(IS_SPOILED)
            total, bad, scattered = sets.agg(F.count("*"), F.count_if(is_bad), F.count_if(IS_SCATTERED)).collect()[0]
            if not (total or may_be_empty):
                cure = "Check the path and input.where" + ", and --as-of" * (TIME in rows.columns)
                raise EmptyLogError(f"{self.source.path or self.source.table} holds no candidates to use. {cure}.")
            if bad:
                self._report(rows, sets.where(is_bad), bad, total)
                rows = rows.join(sets.where(~is_bad).select(SET), SET, "left_semi")
            if self.catalogue and self.labelled:
                self.catalogue.check_listed(rows, self.is_first_use)
            listed = None
            if self.has_fixed_order and not bad and scattered <= _MOST_SCATTERED:
                listed = [row[0] for row in sets.where(IS_SCATTERED).select(SET).collect()] if scattered else []
            yield Checked(rows.drop(NUMBER), sets.where(~is_bad), bad, listed)

    def _report(self, rows: DataFrame, spoiled: DataFrame, bad: int, total: int) -> None:
        problems = candidates.problems_of_sets(rows, self.labelled).where(F.col(PROBLEM).isNotNull())
        first = problems.orderBy(F.col(PROBLEM).startswith("it has"), SET).head(1)[0]
        lines = self.rows.where(F.col(SET).eqNullSafe(first[SET]))
        file = files.shown(lines.orderBy(F.col(PROBLEM).isNull(), FILE).select(FILE).head(1)[0][0])
        which = f", set {first[SET] or '(no id)':.80}" if self.source.has_set_ids else ""
        account = f"{file}{which}: {first[PROBLEM]}. That is {bad:,} of {total:,} sets."
        share = bad / total
        if self.uncut is not None and (undated := spoiled.where(F.col(TIME).isNull()).count()):
            # Those without a time are in every period, so their share is of the whole log.
            share = (bad - undated) / max(total - undated, 1) + undated / self.uncut.select(SET).distinct().count()
        if share > self.source.max_invalid_share or bad == total:
            raise InputError(f"{account} Mend the log, or raise input.max_invalid_share to leave such sets out.")
        log.warning("Left out: %s", account)


def input_of(config: Config, path: str | None, model: PlacementModel | None) -> Input:
    source = config.input
    if model:
        source = base.build(Input, model.input | source.model_dump(exclude_unset=True))
    if path:
        source = source.model_copy(update={"path": path, "table": None})
    if not (source.path or source.table):
        raise InputError("No log was named. Give --input, or input.path in the config.")
    return source


def require_whole_sets(source: Log, checked: Checked) -> None:
    """Any policy is sure to choose the only candidate of a set, so one that has lost the others inflates IPS."""
    if source.catalogue:
        return
    is_cut = (F.col("size") == 1) & (F.col(INVERSE_PROPENSITY) > F.col(WEIGHT) * (1 + 1e-6))
    count, cut, example = checked.sets.agg(
        F.count("*"), F.count_if(is_cut), F.min(F.when(is_cut, F.col(SET)))
    ).collect()[0]
    if cut > max(count / 100, 1):
        raise InputError(
            f"{cut:,} of {count:,} sets, such as {example:.80}, hold only the displayed candidate, though "
            "its propensity is below 1. Only whole sets can judge a policy: give a log with all the candidates."
        )


def encoding_of(config: Config, is_challenge: bool) -> Encoding:
    """The item and its slot are always features: the one so that a new ad is known for new, and the other so that an ad
    is not blamed for where it stood."""
    section, source = config.features, config.input
    definition = section.in_dialect(source)
    item = source.item and ((config.catalogue and config.catalogue.item) or source.item)
    own = [*definition.categorical, *definition.numeric]
    has_item = any(names.has(own, name) for name in (item, source.item) if name)
    added = [name for name in (None if has_item else item, source.slot) if name and not names.has(own, name)]
    tokens = source.tokens or (None if definition.tokens or item else "features")
    drop = section.drop if section.drop is not None else (0, 1) if is_challenge else ()
    binary = section.encoding == "binary" if section.encoding else is_challenge
    definition = replace(definition, categorical=(*definition.categorical, *added))
    return Encoding(definition, tokens, binary, tuple(map(str, drop)))
