"""Puts a policy and the current one before `adspark.placement.checks`, on sets that neither has seen."""

import logging
from contextlib import ExitStack

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.config.placement import Config
from adspark.engine.columns import SET
from adspark.placement import checks, judging, seen
from adspark.placement.logs import Log, require_whole_sets
from adspark.placement.scoring import P_CLICK
from adspark.serving.placement import PlacementModel

log = logging.getLogger(__name__)


def objections(
    spark: SparkSession, config: Config | None, path: str | None, model: PlacementModel, current: PlacementModel | None
) -> list[str]:
    with ExitStack() as stack:

        def chances(of: PlacementModel) -> DataFrame:
            source = Log.read(spark, config, path, of, period=seen.period_after(of, model.as_of)).narrow()
            checked = stack.enter_context(seen.unseen(source, source.scored(of), of))
            require_whole_sets(source, checked)
            if checked.caveat:
                log.warning("%s", checked.caveat)
            return judging.displayed(source, checked, of)

        sets, further = chances(model), {}
        policies = {checks.NEW: judging.OWN, checks.LOGGING: judging.logging(), checks.UNIFORM: judging.UNIFORM}
        if current:
            other = chances(current).select(SET, F.col("chance").alias("current"), F.col(P_CLICK).alias("current_p"))
            sets, further = sets.join(other, SET, "inner"), {"current_p_click": "current_p"}
            policies[checks.CURRENT] = judging.Columns("current", F.lit(0.0))
        blocks = stack.enter_context(judging.as_blocks(sets, policies, **further))
        judgement = checks.judge(blocks, current is not None, (config or Config()).gate.max_mean_shift)
    for finding in judgement.findings:
        log.info("%s", finding)
    return judgement.objections
