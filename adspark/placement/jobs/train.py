"""The `placement train` job: displayed candidates to shards, and shards to an FTRL ensemble."""

import logging
import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.config import base
from adspark.config.placement import Config, Training
from adspark.engine.blocks import cache_blocks, regroup, spread
from adspark.engine.columns import BUCKETS, CLICKED, DISPLAYED, SET, WEIGHT
from adspark.engine.output import staged
from adspark.errors import InputError
from adspark.maths import ftrl
from adspark.maths.dataset import Block
from adspark.placement import candidates
from adspark.placement.logs import COLUMN_KEYS, Log, paths
from adspark.placement.seen import fingerprints
from adspark.serving.placement import FitRecord, Offsets, PlacementModel, Policy

log = logging.getLogger(__name__)


def run(
    spark: SparkSession,
    config: Config | None,
    path: str | None,
    out: str,
    resume: PlacementModel | None = None,
    as_of: int | None = None,
) -> PlacementModel:
    with staged(spark, out, PlacementModel.KIND, paths(config, path)) as result:
        config = config or Config()
        model = fit(Log.read(spark, config, path, resume).narrow(), config, resume, as_of)
        result.model(model.to_artifact())
    return model


def fit(source: Log, config: Config, resume: PlacementModel | None = None, as_of: int | None = None) -> PlacementModel:
    """A resumed model keeps its encoding, and those of its settings and policy that the config doesn't state."""
    training, chosen = config.training, config.policy.model_dump()
    state, saved = ftrl.State.empty(training.members), resume.training_state if resume else {}
    if resume:
        training = base.build(Training, resume.settings | training.model_dump(exclude_unset=True))
        chosen = asdict(resume.policy) | config.policy.model_dump(exclude_unset=True)
        state = ftrl.State(saved["state_buckets"], saved["state"], resume.fit.passes)
        _check_resumable(resume, config, training)
    settings = ftrl.Settings(**training.model_dump(exclude={"hold_out"}))
    used = ~candidates.is_held_out() if training.hold_out else F.lit(True)
    wanted = F.coalesce(F.col(DISPLAYED) & used, F.lit(False))
    with source.checked(source.hashed(wanted=wanted)) as checked:
        sets = checked.sets.where(used)
        classes = {row[0]: row[1:] for row in sets.groupBy(CLICKED).agg(F.count("*"), F.avg(WEIGHT)).collect()}
        if len(classes) < 2:
            raise InputError(
                f"The sets to train on have no {'non-clicks' if True in classes else 'clicks'}. Give a longer log."
            )
        (clicks, click_weight), (others, other_weight) = classes[True], classes[False]
        known = fingerprints(sets, saved.get("fingerprints"))
        log.info(
            "Training %d members on %s sets with %s clicks", settings.members, f"{clicks + others:,}", f"{clicks:,}"
        )
        # Training sees the classes as they were sampled, as the winner's did. The odds are put right afterwards.
        weight = F.col(WEIGHT) / F.when(F.col(CLICKED), click_weight).otherwise(other_weight)
        with cache_blocks(_sharded(checked.rows.where(wanted).withColumn(WEIGHT, weight), settings), _blocks) as blocks:
            state, losses = ftrl.train(blocks, settings, state)
            ensemble = state.linear(settings)
            if not len(ensemble.buckets):
                raise InputError(
                    f"No feature passed L1 = {settings.l1:g} on {clicks + others:,} sets, so the policy would "
                    "be constant and was not saved. Lower training.l1, raise training.passes, or give a longer log."
                )
            calibration = ftrl.calibration_offset(blocks, ensemble)
    record = FitRecord(
        passes=state.passes,
        objective=losses[-1],
        stop_reason="passes",
        trace=losses,
        sets=clicks + others,
        clicks=clicks,
        left_out=checked.left_out,
        holds_out=training.hold_out and (resume is None or resume.fit.holds_out),
    )
    return PlacementModel(
        encoding=source.encoding,
        ensemble=ensemble,
        policy=Policy(**chosen),
        offsets=Offsets(calibration, math.log(click_weight / other_weight)),
        as_of=as_of,
        input=source.source.model_dump(include=COLUMN_KEYS),
        settings=training.model_dump(),
        fit=record,
        tuning=None,
        training_state=saved | {"state_buckets": state.buckets, "state": state.sums, "fingerprints": known},
    )


def _check_resumable(model: PlacementModel, config: Config, training: Training) -> None:
    features, encoding = config.features, model.encoding
    same = (
        training.members == len(model.ensemble.intercepts)
        and ("features" not in config.model_fields_set or features.definition.has_tokens_of(encoding.columns))
        and features.encoding in (None, "binary" if encoding.binary else "hashed")
        and (features.drop is None or set(map(str, features.drop)) == set(encoding.drop))
    )
    if not same:
        raise InputError("The config's [features] or training.members differ from the model's. Train without --resume.")


def _sharded(rows: DataFrame, settings: ftrl.Settings) -> DataFrame:
    """A row's shard, and its place there, follow from its set's id: the cluster and the files' order play no part."""
    rows = rows.select(
        F.pmod(F.xxhash64(SET, F.lit("shard")), F.lit(settings.shards)).cast("int").alias("shard"),
        F.xxhash64(SET, F.lit("place")).alias("place"),
        F.col(BUCKETS).alias("buckets"),
        F.col(CLICKED).cast("double").alias("label"),
        F.col(WEIGHT).alias("weight"),
    )
    partitions = min(settings.shards, rows.sparkSession.sparkContext.defaultParallelism)
    return spread(rows, F.col("shard"), partitions).sortWithinPartitions("shard", "place").drop("place")


def _blocks(batches: Iterator[Any]) -> Iterator[Block]:
    def cuts(held: Any) -> Iterator[int]:
        first = 0
        for stop in (np.flatnonzero(np.diff(held["shard"].to_numpy())) + 1).tolist():
            yield from (*range(first, stop, ftrl.BLOCK_ROWS), stop)
            first = stop
        yield from range(first, len(held) + 1, ftrl.BLOCK_ROWS)

    for batch in regroup(batches, cuts):
        offsets = batch["buckets"].offsets.to_numpy().astype(np.int64)
        block = {name: batch[name].to_numpy().copy() for name in ("label", "weight")}
        buckets = batch["buckets"].flatten().to_numpy().copy()
        yield block | {"shard": batch["shard"][:1].to_numpy(), "buckets": buckets, "offsets": offsets - offsets[0]}
