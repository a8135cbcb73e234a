"""The `placement train` job: which sets to learn from, and the model that they make."""

import logging
import math
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config import base
from adspark.config.placement import Config, Training
from adspark.engine.columns import CLICKED, DISPLAYED, TIME, WEIGHT
from adspark.engine.output import staged
from adspark.engine.scoring import collected
from adspark.errors import InputError
from adspark.maths import ftrl
from adspark.placement import learning, seen, shards, stretch
from adspark.placement.learning import Recipe
from adspark.placement.logs import Checked, Log, encoding_of, paths
from adspark.serving.placement import FitRecord, Learning, Offsets, PlacementModel, Policy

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
        if resume and (difference := _difference(resume, config)):
            raise InputError(f"The config's {difference} from the model's. Train without --resume.")
        if resume and as_of is not None and (resume.learning.until or 0) > as_of:
            raise InputError("The model has learned sets from after --as-of. Resume an earlier one.")
        source = Log.read(spark, config, path, resume, period=seen.period_after(resume, as_of)).narrow()
        model = fit(source, config, resume, as_of)
        result.model(model.to_artifact())
    return model


def to_go_on_from(model: PlacementModel | None, config: Config | None) -> PlacementModel | None:
    """Only times tell a night's new sets from those that were learned."""
    if model is None or model.learning.until is None:
        return None
    if difference := _difference(model, config or Config()):
        log.info("The config's %s from the live model's, so the whole log is learned afresh.", difference)
        return None
    return model


def fit(source: Log, config: Config, resume: PlacementModel | None = None, as_of: int | None = None) -> PlacementModel:
    """A resumed model keeps its encoding, and those of its settings and policy that the config doesn't state."""
    recipe, (chosen, explore) = _recipe(source, config, resume), _policy(source, config, resume)
    has_times, saved = TIME in source.rows.columns, resume.training_state if resume else {}
    is_displayed = F.coalesce(F.col(DISPLAYED), F.lit(False))
    with ExitStack() as cleanup:
        may_be_empty = resume is not None and has_times
        checked = cleanup.enter_context(source.checked(source.unordered().hashed(wanted=is_displayed), may_be_empty))
        used, learned_from = _to_learn(source, checked, recipe.training, resume, as_of)
        sets = checked.sets.where(used)
        classes = {row[0]: row[1:] for row in sets.groupBy(CLICKED).agg(F.count("*"), F.avg(WEIGHT)).collect()}
        if len(classes) < 2 and resume and has_times:
            log.warning("There are no new clicks before the stretch that is held out, so the weights stay as they are.")
            exploration = resume.exploration and replace(resume.exploration, share=explore)
            return replace(resume, policy=chosen, exploration=exploration, as_of=as_of)
        if len(classes) < 2:
            lacking = "non-clicks" if True in classes else "clicks"
            raise InputError(f"The sets to train on have no {lacking}. Give a longer log.")
        (clicks, click_weight), (others, other_weight) = classes[True], classes[False]
        remembered = {} if has_times else seen.of_training(sets, saved)
        log.info("Training on %s sets with %s clicks", f"{clicks + others:,}", f"{clicks:,}")

        # Training sees the classes as they were sampled, as the winner's did. The odds are put right afterwards.
        weight = F.col(WEIGHT) / F.when(F.col(CLICKED), click_weight).otherwise(other_weight)
        rows = checked.rows.where(is_displayed & used).withColumn(WEIGHT, weight)
        blocks = cleanup.enter_context(shards.blocks_of(rows, recipe.settings(clicks + others)))
        start = ftrl.State(saved["state_buckets"], saved["state"], resume.fit.passes) if resume else None
        learned = learning.learn(blocks, recipe, clicks + others, clicks, start)
        exploration = resume.exploration if resume else None
        if explore or exploration or not source.is_challenge:
            exploration = learning.exploration(blocks, explore, clicks / (clicks + others), exploration)

    had_none_held_out = resume is not None and "fingerprints" in saved and not resume.fit.holds_out
    record = FitRecord(
        passes=learned.state.passes,
        objective=learned.losses[-1],
        stop_reason="passes",
        trace=learned.losses,
        sets=clicks + others,
        clicks=clicks,
        left_out=checked.left_out,
        holds_out=recipe.training.hold_out and not had_none_held_out,
    )
    return PlacementModel(
        encoding=source.encoding,
        ensemble=learned.ensemble,
        policy=chosen,
        offsets=Offsets(learned.calibration, math.log(click_weight / other_weight)),
        as_of=as_of,
        input=source.source.remembered,
        settings=recipe.training.model_dump() | {"l1": learned.settings.l1, "passes": learned.settings.passes},
        fit=record,
        tuning=None,
        training_state=saved | {"state_buckets": learned.state.buckets, "state": learned.state.sums} | remembered,
        exploration=exploration,
        learning=learned_from,
    )


def _recipe(source: Log, config: Config, resume: PlacementModel | None) -> Recipe:
    stated = config.training.model_dump(exclude_unset=True)
    if resume:
        return Recipe(base.build(Training, resume.settings | stated), frozenset(), source.is_challenge)
    if source.is_challenge:
        return Recipe(config.training, frozenset(), True)
    # Members differ only in the order of their rows, and an ensemble of them has been no better than one.
    return Recipe(base.build(Training, {"members": 1} | stated), learning.CHOSEN_FOR_TABLES - set(stated), False)


def _policy(source: Log, config: Config, resume: PlacementModel | None) -> tuple[Policy, float]:
    """And the share that it explores."""
    chosen: dict[str, Any] = config.policy.model_dump() | ({"explore": 0.0} if source.is_challenge else {})
    if resume:
        chosen = asdict(resume.policy) | {"explore": resume.chooser.explore}
    chosen |= config.policy.model_dump(exclude_unset=True)
    explore = chosen.pop("explore")
    return Policy(**chosen), explore


def _to_learn(
    source: Log, checked: Checked, training: Training, resume: PlacementModel | None, as_of: int | None
) -> tuple[Column, Learning]:
    split = resume.learning.split if resume else seen.split_for(source, checked.sets)
    if TIME not in checked.sets.columns:
        return ~seen.is_held_out(split) if training.hold_out else F.lit(True), Learning(split)
    counts, last = _by_minute(checked.sets)
    if not len(counts.starts):
        return F.lit(False), Learning(split)
    until = last + 1
    if training.hold_out:
        until = stretch.held_out_from(counts, as_of or times.LATEST, resume is None, training.hold_out_days)
        log.info("The sets from %s on are held out", times.show(max(until, int(counts.starts[0]))))
    if until <= counts.starts[0] and not resume:
        raise InputError(
            f"All sets lie in the stretch that is held out, from {times.show(max(until, 0))}. Give a longer log, "
            "lower training.hold_out_days, or leave out input.time."
        )
    return F.col(TIME) < until, Learning(split, until)


def _by_minute(sets: DataFrame) -> tuple[stretch.Counts, int]:
    """And the last set's time."""
    start = (F.col(TIME) - F.col(TIME) % stretch.STEP).alias("start")
    sums = sets.groupBy(start).agg(
        F.count("*").alias("sets"), F.count_if(CLICKED).alias("clicks"), F.max(TIME).alias("last")
    )
    found = collected(sums).sort_values("start")
    starts, counted, clicks, last = (found[name].to_numpy(np.int64) for name in found)
    return stretch.Counts(starts, counted, clicks), int(last.max(initial=0))


def _difference(model: PlacementModel, config: Config) -> str | None:
    """What keeps this config from going on from the model."""
    features, encoding = config.features, model.encoding
    if "members" in config.training.model_fields_set and config.training.members != len(model.ensemble.intercepts):
        return "training.members differs"
    source = config.input.model_copy(
        update={key: model.input.get(key) for key in ("item", "slot") if not getattr(config.input, key)}
    )
    stated = encoding_of(config.model_copy(update={"input": source}), False).columns
    is_same = (
        ("features" not in config.model_fields_set or stated.has_tokens_of(encoding.columns))
        and features.encoding in (None, "binary" if encoding.binary else "hashed")
        and (features.drop is None or set(map(str, features.drop)) == set(encoding.drop))
    )
    return None if is_same else "[features] differ"
