"""The `placement tune` job: scale, shift and bonus are chosen on half of the unseen sets, and judged on the rest."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.config.placement import Config
from adspark.engine.columns import CLICKED, DISPLAYED, INVERSE_PROPENSITY, SET, WEIGHT
from adspark.engine.output import staged
from adspark.errors import InputError
from adspark.maths import policy
from adspark.maths.dataset import Block
from adspark.placement import candidates, off_policy
from adspark.placement.batches import over_sets
from adspark.placement.logs import PREFERENCE, Log, paths, require_whole_sets
from adspark.placement.seen import fingerprints, unseen
from adspark.serving.placement import PlacementModel, Policy, Tuning

_SCALES = (0.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6)
_SHIFTS = (0.0, 1.1875, 2.5)
_BONUSES = (0.0, 2.0, 15.0)
Setting = tuple[str, float, float]  # the column of preferences, the scale and the bonus


def run(
    spark: SparkSession, config: Config | None, path: str | None, model: PlacementModel, out: str
) -> PlacementModel:
    with staged(spark, out, PlacementModel.KIND, paths(config, path)) as result:
        tuned = tune(Log.read(spark, config, path, model).narrow(), model)
        result.model(tuned.to_artifact())
    return tuned


def tune(source: Log, model: PlacementModel) -> PlacementModel:
    shifts = {f"{PREFERENCE}_{k}": shift for k, shift in enumerate(_SHIFTS)} | {PREFERENCE: model.policy.shift}
    before = PREFERENCE, model.policy.scale, model.policy.bonus
    grid = [before, *itertools.product(list(shifts)[:-1], _SCALES, _BONUSES)]
    tunes = candidates.is_for_tuning()
    with source.checked(source.scored(model, _SHIFTS)) as checked:
        require_whole_sets(checked)
        checked = unseen(checked, model, for_tuning=True)
        counts = checked.sets.agg(
            *(F.count_if(half & test) for half in (tunes, ~tunes) for test in (F.lit(True), F.col(CLICKED)))
        )
        tuning_sets, tuning_clicks, test_sets, test_clicks = counts.collect()[0]
        if not (tuning_clicks and test_clicks):
            raise InputError(
                "Tuning needs clicks in both halves of the sets that the model has not seen. Give a longer log."
            )
        clicked = checked.sets.where(tunes & F.col(CLICKED)).select(SET)  # only these add to IPS
        best = _choose(checked.rows.join(clicked, SET, "left_semi"), grid)
        tested = _chances(checked.rows.where(~tunes), [best, before])
        policies = {
            name: off_policy.Policy(F.col(f"chance_{k}"), F.lit(0.0)) for k, name in enumerate(["after", "before"])
        }
        results = off_policy.measure(tested, policies, F.lit(0.0), 1.0, source.is_challenge)
        seen = {} if best == before else {"tuning_fingerprints": fingerprints(checked.sets.where(tunes))}
    tuning = Tuning(
        before=model.policy,
        tuning_sets=tuning_sets,
        test_sets=test_sets,
        ips_before=results["before"]["ips"],
        ips_after=results["after"]["ips"],
        gain=results["before"]["lead"],
        gain_ci99=results["before"]["lead_ci99"],
    )
    chosen = Policy(scale=best[1], shift=shifts[best[0]], bonus=best[2])
    return replace(model, policy=chosen, tuning=tuning, training_state=model.training_state | seen)


def _choose(clicked_sets: DataFrame, grid: list[Setting]) -> Setting:
    """The largest gain in IPS over the first setting, less two standard errors: a few lucky clicks change nothing."""
    chances = F.posexplode(F.array(*(f"chance_{k}" for k in range(len(grid))))).alias("setting", "chance")
    gain = (F.col("chance") - F.col("chance_0")) * F.col(INVERSE_PROPENSITY)
    each = _chances(clicked_sets, grid).select("chance_0", INVERSE_PROPENSITY, chances)
    bounds = each.groupBy("setting").agg((F.sum(gain) - 2 * F.sqrt(F.sum(gain * gain))).alias("bound"))
    return grid[bounds.orderBy(F.desc("bound"), "setting").head(1)[0].setting]


def _chances(rows: DataFrame, settings: list[Setting]) -> DataFrame:
    inputs = list(dict.fromkeys(column for column, _, _ in settings))
    rows = rows.select(SET, DISPLAYED, CLICKED, WEIGHT, INVERSE_PROPENSITY, *inputs)
    return over_sets(
        rows, inputs, partial(_softmaxes, settings), [f"chance_{k}" for k in range(len(settings))], DISPLAYED
    )


def _softmaxes(settings: list[Setting], sets: Block, starts: np.ndarray) -> Block:
    scores = (policy.scores(sets[column], starts, scale, bonus) for column, scale, bonus in settings)
    return {f"chance_{k}": policy.softmax(score, starts) for k, score in enumerate(scores)}
