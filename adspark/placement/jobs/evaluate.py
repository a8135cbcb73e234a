"""The `placement evaluate` job: a policy's click rate, estimated from another policy's log."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from adspark.config.placement import Config
from adspark.engine.blocks import on_disk
from adspark.engine.columns import CLICKED, DISPLAYED, LINE, PLACE, SET, WEIGHT
from adspark.engine.output import staged
from adspark.errors import InputError
from adspark.ingest import listing
from adspark.ingest.formats import challenge
from adspark.maths import off_policy, policy
from adspark.maths.dataset import Block
from adspark.placement import judging, seen
from adspark.placement.batches import over_sets
from adspark.placement.judging import OUTCOME
from adspark.placement.logs import Checked, Log, paths, require_whole_sets
from adspark.placement.scoring import P_CLICK, P_SAMPLED
from adspark.report import placement as report
from adspark.serving.placement import PlacementModel

_SURPLUS = "it has one score more than it has candidates"


def run(
    spark: SparkSession,
    config: Config | None,
    path: str | None,
    out: str,
    model: PlacementModel | None = None,
    predictions: str | None = None,
    all_sets: bool = False,
    remarks: Sequence[str] = (),
    as_of: int | None = None,
) -> dict[str, Any]:
    if (model is None) == (predictions is None):
        raise InputError("Give either --model or --predictions.")
    clip = (config or Config()).evaluation.clip
    with staged(spark, out, "policy evaluation", paths(config, path)) as result:
        period = seen.period_after(None if all_sets else model, as_of)
        source = Log.read(spark, config, path, model, period=period).narrow()
        measured = of_model(source, model, clip, all_sets) if model else _of_file(source, str(predictions), clip)
        measured["verdict"] = report.verdict(measured)
        result.json("metrics.json", measured)
        result.text("report.html", report.evaluation(measured, remarks))
    return measured


def of_model(source: Log, model: PlacementModel, clip: float, all_sets: bool = False) -> dict[str, Any]:
    with seen.unseen(source, source.unordered().scored(model), model, all_sets=all_sets) as checked:
        shown = checked.rows.where(F.col(DISPLAYED))
        y, p = F.col(CLICKED).cast("double"), F.when(F.col(CLICKED), F.col(P_SAMPLED)).otherwise(1 - F.col(P_SAMPLED))
        predicted, actual = (F.sum(F.col(WEIGHT) * value) for value in (F.col(P_CLICK), y))
        loss, calibration = shown.agg(
            F.avg(-F.log(F.greatest(p, F.lit(1e-15)))), F.try_divide(predicted, actual)
        ).collect()[0]
        measured = _measure(source, checked, judging.displayed(source, checked, model), clip)
    of_model = {"held_out_only": checked.is_partial, "sampled_log_loss": loss, "calibration": calibration}
    return measured | of_model | {"caveat": checked.caveat, "has_slots": bool(source.source.slot)}


def _measure(source: Log, checked: Checked, sets: DataFrame, clip: float) -> dict[str, Any]:
    require_whole_sets(source, checked)
    count, clicks, weight = checked.sets.agg(F.count("*"), F.count_if(CLICKED), F.sum(WEIGHT)).collect()[0]
    with judging.as_blocks(
        sets, {"policy": judging.OWN, "logging": judging.logging(), "uniform": judging.UNIFORM}
    ) as blocks:
        results = off_policy.measure(blocks, ["policy", "logging", "uniform"], clip, as_graded=source.is_challenge)
    own = {key: value for key, value in results["policy"].items() if not key.startswith("lead")}
    counts = {"sets": count, "sets_before_sampling": weight, "clicks": clicks, "left_out": checked.left_out}
    return counts | {"clip": clip, **own, "policies": results}


def _of_file(source: Log, path: str, clip: float) -> dict[str, Any]:
    """A predictions file has no click model, so the doubly robust estimate uses the log's own rate."""
    if not source.is_challenge:
        raise InputError("--predictions numbers candidates by their lines, so it needs challenge input. Give --model.")
    given = challenge.read_predictions(listing.find(source.rows.sparkSession, path).files)
    with source.checked(source.hashed(wanted=F.lit(False))) as checked:
        position = F.row_number().over(Window.partitionBy(SET).orderBy(PLACE, LINE)) - 1
        logged = checked.rows.select(*OUTCOME, position.alias("position"))
        if checked.left_out:
            given = given.join(checked.sets.select(SET), SET, "left_semi")
        with on_disk(logged.join(given.withColumn("given", F.lit(True)), [SET, "position"], "full")) as joined:
            surplus = _check_match(joined, path)
            rate = checked.sets.agg(F.sum(F.col(WEIGHT) * F.col(CLICKED).cast("int")) / F.sum(WEIGHT)).collect()[0][0]
            rows = joined.withColumn(P_CLICK, F.when(F.col(DISPLAYED).isNotNull(), rate))
            sets = over_sets(
                rows.select(*OUTCOME, "score", P_CLICK), ["score", P_CLICK], _of_scores, judging.TERMS, DISPLAYED
            )
            return _measure(source, checked, sets, clip) | {"held_out_only": False, "surplus_scores": surplus}


def _of_scores(sets: Block, starts: np.ndarray) -> Block:
    return judging.terms(policy.softmax(sets["score"], starts), sets[P_CLICK], starts)


def _check_match(joined: DataFrame, path: str) -> int:
    """Returns the number of surplus scores.

    The organisers' own predictions have one score too many in every set but the last, and their grader counts it in
    the softmax. A file with just that pattern is graded as they would grade it.
    """
    is_logged, is_given = F.col(DISPLAYED).isNotNull(), F.col("given").isNotNull()
    unreadable = is_given & (F.col("score").isNull() | F.col("position").isNull())
    one_surplus = (F.count_if(~is_logged) == 1) & (
        F.max(F.when(~is_logged, F.col("position"))) == F.count_if(is_logged)
    )
    fault = (
        F.when(F.count_if(unreadable) > 0, "its line is not `id;0:score,1:score,…` with finite scores")
        .when(F.count_if(is_given) == 0, "it is in the log but has no predictions")
        .when(F.count_if(is_logged) == 0, "it has predictions but is not in the log")
        .when(F.count("*") > F.count_distinct("position"), "a candidate has two scores")
        .when(F.count_if(~is_given) > 0, "a candidate has no score")
        .when(one_surplus, _SURPLUS)
        .when(F.count_if(~is_logged) > 0, "it has more scores than candidates")
    )
    sets = joined.groupBy(SET).agg(fault.alias("fault"))
    found = {row[0]: row[1:] for row in sets.groupBy("fault").agg(F.count("*"), F.min(SET)).collect()}
    exact, _ = found.pop(None, (0, None))
    surplus = found.pop(_SURPLUS)[0] if exact <= 1 < found.get(_SURPLUS, [0])[0] else 0
    for text in sorted(found, key=lambda text: (text == _SURPLUS, text)):
        raise InputError(f"{path}, set {found[text][1]:.80}: {text}. Give the predictions that were made for this log.")
    return surplus
