"""From a path to candidates whose sets have passed the checks. Every placement job starts here."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.config import base
from adspark.config.placement import Config, Input
from adspark.engine import columns
from adspark.engine.blocks import on_disk
from adspark.engine.columns import FILE, INVERSE_PROPENSITY, PROBLEM, SET, WEIGHT
from adspark.engine.location import Location
from adspark.errors import InputError
from adspark.ingest import files, formats, where
from adspark.ingest.formats import challenge
from adspark.ingest.listing import Listing
from adspark.ingest.source import Source, Wanted
from adspark.maths import policy, tokens
from adspark.maths.dataset import Block
from adspark.placement import batches as on_executors
from adspark.placement import candidates
from adspark.serving.artifact import Artifact
from adspark.serving.placement import Encoding, PlacementModel

log = logging.getLogger(__name__)

COLUMN_KEYS = {"set", "displayed", "clicked", "propensity", "weight", "non_click_weight"}  # a model remembers these
_MOST_UNDECIDED = 0.01
PREFERENCE, P_CLICK, P_SAMPLED = (f"{columns.PREFIX}{name}" for name in ("preference", "p_click", "p_sampled"))


class Checked(NamedTuple):
    rows: DataFrame  # the candidates of sound sets
    sets: DataFrame
    left_out: int
    is_partial: bool = False

    def only(self, wanted: Column) -> "Checked":
        return Checked(self.rows.where(wanted), self.sets.where(wanted), self.left_out, True)


def paths(config: Config | None, path: str | None) -> list[str]:
    """Those that a job reads its log from."""
    return [path] if path else (config or Config()).paths


def read_model(spark: SparkSession, uri: str) -> PlacementModel:
    return PlacementModel.from_artifact(Artifact.read(Location(spark, uri), PlacementModel.KIND))


@dataclass(frozen=True)
class Log:
    rows: DataFrame
    source: Input
    encoding: Encoding
    is_challenge: bool
    labelled: bool

    @classmethod
    def read(
        cls,
        spark: SparkSession,
        config: Config | None,
        path: str | None,
        model: PlacementModel | None = None,
        labelled: bool = True,
    ) -> "Log":
        """A model brings its encoding, and those of its column names that the config doesn't state."""
        config = config or Config()
        source = config.input
        if model:
            source = base.build(Input, model.input | source.model_dump(exclude_unset=True))
        if path:
            source = source.model_copy(update={"path": path, "table": None})
        if not (source.path or source.table):
            raise InputError("No log was named. Give --input, or input.path in the config.")
        log.info("Reading the log")
        reader = Source(spark, "input", source)
        listing = reader.find()
        is_challenge = source.format == "challenge"
        if not source.format and listing.files and formats.by_name(listing.files[0]) in (None, "csv"):
            is_challenge = challenge.recognises(listing.files[0], source.encoding)
        encoding = model.encoding if model else _encoding(config, is_challenge)
        if is_challenge:
            if encoding.columns.tokens or source.where or not listing.files:
                raise InputError(f"{reader} is challenge text, which has no columns for [features] or `where`.")
            rows = challenge.read(listing.files, source.non_click_weight, source.encoding)
            return cls(rows, source, encoding, True, labelled)
        return cls._of_table(reader, listing, source, encoding, labelled)

    @classmethod
    def of_frame(cls, frame: DataFrame, source: Input, encoding: Encoding) -> "Log":
        """A caller's unlabelled table."""
        return cls._of_table(
            Source(frame.sparkSession, "candidates", source, frame), Listing(), source, encoding, False
        )

    @classmethod
    def _of_table(cls, reader: Source, listing: Listing, source: Input, encoding: Encoding, labelled: bool) -> "Log":
        outcome = [source.displayed, source.clicked, source.propensity, source.weight] if labelled else []
        needed = [source.set, *filter(None, [*outcome, encoding.tokens]), *encoding.columns.fields]
        optional = ["weight"] if labelled and not source.weight else []
        rows = reader.read(listing, Wanted(needed, optional, encoding.columns.nfc))
        if rows is None:
            raise reader.is_empty()
        if source.where:
            filtered, undecided = np.sum([(0, 0), *rows.left_out.values()], axis=0).tolist()
            log.info("  input.where left out %s rows", f"{filtered + undecided:,}")
            where.require_decided("input", rows.frame.count() if undecided else 0, undecided, _MOST_UNDECIDED)
        frame, encoding = candidates.from_table(rows.frame, source, encoding, labelled)
        return cls(frame, source, encoding, False, labelled)

    def narrow(self) -> "Log":
        """Without a table's own columns, which only `rank` returns."""
        return replace(self, rows=self.rows.drop(*columns.own(self.rows)))

    def scored(self, model: PlacementModel, shifts: Sequence[float] = ()) -> DataFrame:
        """Candidates with their PREFERENCE and click probabilities, and a preference under each further shift."""
        outputs = [PREFERENCE, P_SAMPLED, P_CLICK, *(f"{PREFERENCE}_{k}" for k in range(len(shifts)))]
        shared = replace(model, training_state={}), shifts
        return self.hashed(score=(_score, outputs, shared))

    def hashed(self, **options: Any) -> DataFrame:
        return on_executors.hashed(candidates.with_content(self.rows), self.encoding, self.is_challenge, **options)

    @contextmanager
    def checked(self, rows: DataFrame) -> Iterator[Checked]:
        """A fault in one candidate spoils its whole set, and by default one such set stops the job."""
        with on_disk(rows), on_disk(candidates.summarise_sets(rows, self.labelled)) as sets:
            is_bad = F.col(PROBLEM).isNotNull()
            total, bad = sets.agg(F.count("*"), F.count_if(is_bad)).collect()[0]
            if not total:
                raise InputError(
                    f"{self.source.path or self.source.table} holds no candidates. Check the path and input.where."
                )
            if bad:
                self._report(sets.where(is_bad), bad, total)
                rows = rows.join(sets.where(~is_bad).select(SET), SET, "left_semi")
            yield Checked(rows, sets.where(~is_bad), bad)

    def _report(self, spoiled: DataFrame, bad: int, total: int) -> None:
        first = spoiled.orderBy(F.col(PROBLEM).startswith("it has"), SET).head(1)[0]
        lines = self.rows.where(F.col(SET).eqNullSafe(first[SET]))
        file = files.shown(lines.orderBy(F.col(PROBLEM).isNull(), FILE).select(FILE).head(1)[0][0])
        account = f"{file}, set {first[SET] or '(no id)':.80}: {first[PROBLEM]}. That is {bad:,} of {total:,} sets."
        if bad > self.source.max_invalid_share * total or bad == total:
            raise InputError(f"{account} Mend the log, or raise input.max_invalid_share to leave such sets out.")
        log.warning("Left out: %s", account)


def require_whole_sets(checked: Checked) -> None:
    """Any policy is sure to choose the only candidate of a set, so one that has lost the others inflates IPS."""
    is_cut = (F.col("size") == 1) & (F.col(INVERSE_PROPENSITY) > F.col(WEIGHT) * (1 + 1e-6))
    count, cut, example = checked.sets.agg(
        F.count("*"), F.count_if(is_cut), F.min(F.when(is_cut, F.col(SET)))
    ).collect()[0]
    if cut > max(count / 100, 1):
        raise InputError(
            f"{cut:,} of {count:,} sets, such as {example:.80}, hold only the displayed candidate, though "
            "its propensity is below 1. Only whole sets can judge a policy: give a log with all the candidates."
        )


def _encoding(config: Config, is_challenge: bool) -> Encoding:
    section, definition = config.features, config.features.in_dialect(config.input)
    drop = section.drop if section.drop is not None else (0, 1) if is_challenge else ()
    binary = section.encoding == "binary" if section.encoding else is_challenge
    return Encoding(
        definition, config.input.tokens or (None if definition.tokens else "features"), binary, tuple(map(str, drop))
    )


def _score(buckets: np.ndarray, offsets: np.ndarray, shared: Any) -> Block:
    model, shifts = shared
    margins = tokens.margins(buckets, offsets, *model.ensemble.table, model.ensemble.intercepts)
    scores = dict(zip((P_SAMPLED, P_CLICK), model.click_probabilities(margins), strict=True))
    scores |= {f"{PREFERENCE}_{k}": policy.preferences(margins, shift) for k, shift in enumerate(shifts)}
    return scores | {PREFERENCE: policy.preferences(margins, model.policy.shift)}
