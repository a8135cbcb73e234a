"""From a path to candidates whose sets have passed the checks. Every placement job starts here."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import formats
from adspark.cluster import candidates as on_executors
from adspark.cluster.blocks import on_disk
from adspark.config import base
from adspark.config.placement import Config, Input
from adspark.errors import InputError
from adspark.formats import challenge, files
from adspark.frames import candidates, columns
from adspark.frames.columns import FILE, INVERSE_PROPENSITY, PROBLEM, SET, WEIGHT
from adspark.maths import policy, tokens
from adspark.maths.dataset import Block
from adspark.serving.artifact import Artifact
from adspark.serving.placement import Encoding, PlacementModel
from adspark.storage import Location

log = logging.getLogger(__name__)

COLUMN_KEYS = {"set", "displayed", "clicked", "propensity", "weight", "non_click_weight"}  # a model remembers these
PREFERENCE, P_CLICK, P_SAMPLED = (f"{columns.PREFIX}{name}" for name in ("preference", "p_click", "p_sampled"))


class Checked(NamedTuple):
    rows: DataFrame  # the candidates of sound sets
    sets: DataFrame
    left_out: int
    is_partial: bool = False

    def only(self, wanted: Column) -> "Checked":
        return Checked(self.rows.where(wanted), self.sets.where(wanted), self.left_out, True)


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
            source = base.build(Input, model.details["input"] | source.model_dump(exclude_unset=True))
        source = source.model_copy(update={"path": path or source.path})
        if not source.path:
            raise InputError("No log was named. Give --input, or input.path in the config.")
        log.info("Reading the log")
        found = files.find(spark, source.path)
        is_challenge = source.format == "challenge"
        if not source.format and formats.format_by_name(found[0]) in (None, "csv"):
            is_challenge = challenge.recognises(found[0], source.encoding)
        encoding = model.encoding if model else _encoding(config, is_challenge)
        if is_challenge:
            if encoding.columns.tokens or source.where:
                raise InputError(f"{found[0]} is challenge text, which has no columns for [features] or `where`.")
            rows = challenge.read(found, source.non_click_weight, source.encoding)
            return cls(rows, source, encoding, True, labelled)
        outcome = [source.displayed, source.clicked, source.propensity, source.weight] if labelled else []
        needed = [source.set, *filter(None, [*outcome, encoding.tokens]), *encoding.columns.fields]
        optional = ["weight"] if labelled and not source.weight else []
        raw = formats.read(spark, source, "input", needed, optional, encoding.columns.nfc)
        return cls(candidates.from_table(raw, source, encoding, labelled), source, encoding, False, labelled)

    @classmethod
    def of_frame(cls, frame: DataFrame, source: Input, encoding: Encoding) -> "Log":
        """A caller's unlabelled table."""
        needed = [source.set, *filter(None, [encoding.tokens]), *encoding.columns.fields]
        raw = formats.adopt(frame, "candidates", needed, None, encoding.columns.nfc)
        return cls(candidates.from_table(raw, source, encoding, labelled=False), source, encoding, False, False)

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
                raise InputError(f"{self.source.path} holds no candidates. Check the path and input.where.")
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
    section, definition = config.features, config.features.definition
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
    return scores | {PREFERENCE: policy.preferences(margins, model.policy["shift"])}
