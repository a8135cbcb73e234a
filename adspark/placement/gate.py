"""Puts a policy and the current one before `adspark.placement.checks`, on sets that neither has seen."""

import logging
from contextlib import ExitStack

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.config.placement import Config
from adspark.engine.columns import IMPRESSION, IS_LISTED, SET
from adspark.ingest.names import MissingColumnError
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
        # What the log gained from items that have ended, no policy can gain.
        still_possible = F.col(IS_LISTED).cast("double") if IS_LISTED in sets.columns else 1.0
        policies = {
            checks.NEW: judging.OWN,
            checks.LOGGING: judging.logging(still_possible),
            checks.UNIFORM: judging.UNIFORM,
        }
        try:
            other = chances(current) if current else None
        except MissingColumnError as error:
            log.warning("The current policy needs '%s', which is gone, so only the log is its rival.", error.column)
            other = None
        if other is not None:
            key = IMPRESSION if IMPRESSION in sets.columns and IMPRESSION in other.columns else SET
            other = other.select(key, F.col("chance").alias("current"), F.col(P_CLICK).alias("current_p"))
            sets, further = sets.join(other, key, "inner"), {"current_p_click": "current_p"}
            policies[checks.CURRENT] = judging.Columns("current", F.lit(0.0))
        blocks = stack.enter_context(judging.as_blocks(sets, policies, **further))
        more_exploring = max(model.chooser.explore - (current.chooser.explore if current else 0.0), 0.0)
        judgement = checks.judge(blocks, other is not None, (config or Config()).gate.max_mean_shift, more_exploring)
    for finding in judgement.findings:
        log.info("%s", finding)
    return judgement.objections
