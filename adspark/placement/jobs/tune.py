"""The `placement tune` job: scale, shift and bonus are chosen on half of the unseen sets, and judged on the rest."""

import itertools
import logging
from dataclasses import replace
from functools import partial

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.config.placement import Config
from adspark.engine.columns import CLICKED, INVERSE_PROPENSITY, SET
from adspark.engine.output import staged
from adspark.errors import InputError
from adspark.maths import off_policy
from adspark.maths.dataset import Block
from adspark.placement import judging, seen
from adspark.placement.logs import Log, paths, require_whole_sets
from adspark.placement.scoring import PREFERENCE, VARIANCE
from adspark.serving.placement import Chooser, PlacementModel, Policy, Tuning

log = logging.getLogger(__name__)

_SCALES = (0.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6)
_SHIFTS = (0.0, 1.1875, 2.5)
_BONUSES = (0.0, 2.0, 15.0)
Setting = tuple[str, float, float]  # the column of preferences, the scale and the bonus


def run(
    spark: SparkSession,
    config: Config | None,
    path: str | None,
    model: PlacementModel,
    out: str,
    as_of: int | None = None,
) -> PlacementModel:
    with staged(spark, out, PlacementModel.KIND, paths(config, path)) as result:
        tuned = tune(Log.read(spark, config, path, model, period=seen.period_after(model, as_of)).narrow(), model)
        result.model(tuned.to_artifact())
    return tuned


def tune(source: Log, model: PlacementModel) -> PlacementModel:
    shifts = {f"{PREFERENCE}_{k}": shift for k, shift in enumerate(_SHIFTS)} | {PREFERENCE: model.policy.shift}
    before = PREFERENCE, model.policy.scale, model.policy.bonus
    grid = [before, *itertools.product(list(shifts)[:-1], _SCALES, _BONUSES)]
    tunes = seen.is_for_tuning()
    with seen.unseen(source, source.scored(model, _SHIFTS), model, for_tuning=True) as checked:
        require_whole_sets(source, checked)
        counts = checked.sets.agg(
            *(F.count_if(half & test) for half in (tunes, ~tunes) for test in (F.lit(True), F.col(CLICKED)))
        )
        tuning_sets, tuning_clicks, test_sets, test_clicks = counts.collect()[0]
        if not (tuning_clicks and test_clicks):
            log.warning("The sets that the model has not seen hold too few clicks to tune on.")
            return model
        clicked = checked.sets.where(tunes & F.col(CLICKED)).select(SET)  # only these add to IPS
        best = _choose(_chances(source, checked.rows.join(clicked, SET, "left_semi"), model, grid), grid)
        tested = _chances(source, checked.rows.where(~tunes), model, [best, before])
        policies = {name: judging.Columns(f"chance_{k}", F.lit(0.0)) for k, name in enumerate(["after", "before"])}
        with judging.as_blocks(tested, policies) as blocks:
            results = off_policy.measure(blocks, list(policies))
        if reason := off_policy.unsound(results):
            raise InputError(f"This log can't tune a policy. {reason}")
        remembered = {} if best == before else seen.of_tuning(checked.sets.where(tunes))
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
    return replace(model, policy=chosen, tuning=tuning, training_state=model.training_state | remembered)


def _choose(clicked_sets: DataFrame, grid: list[Setting]) -> Setting:
    """The largest gain in IPS over the first setting, less two standard errors: a few lucky clicks change nothing."""
    chances = F.posexplode(F.array(*(f"chance_{k}" for k in range(len(grid))))).alias("setting", "chance")
    gain = (F.col("chance") - F.col("chance_0")) * F.col(INVERSE_PROPENSITY)
    each = clicked_sets.select("chance_0", INVERSE_PROPENSITY, chances)
    bounds = each.groupBy("setting").agg((F.sum(gain) - 2 * F.sqrt(F.sum(gain * gain))).alias("bound"))
    return grid[bounds.orderBy(F.desc("bound"), "setting").head(1)[0].setting]


def _chances(source: Log, rows: DataFrame, model: PlacementModel, settings: list[Setting]) -> DataFrame:
    inputs = [*dict.fromkeys(column for column, _, _ in settings), VARIANCE]
    work, chances = partial(_of_each, settings, model.chooser.explore), [f"chance_{k}" for k in range(len(settings))]
    return judging.at_displayed(source, rows, judging.OverSets(inputs, work, chances), model, _SHIFTS)


def _of_each(settings: list[Setting], explore: float, sets: Block, starts: np.ndarray) -> Block:
    return {
        f"chance_{k}": Chooser(scale, bonus, explore).by_clicks(sets[column], sets[VARIANCE], starts)[1]
        for k, (column, scale, bonus) in enumerate(settings)
    }
