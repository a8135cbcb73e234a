"""The `placement rank` job."""

from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.config.placement import Config
from adspark.engine import columns
from adspark.engine.blocks import on_disk
from adspark.engine.columns import CLICKED, DISPLAYED, INVERSE_PROPENSITY, PREFIX, PROBLEM, SET, WEIGHT
from adspark.engine.output import staged
from adspark.ingest.formats import challenge
from adspark.maths import policy
from adspark.maths.dataset import Block
from adspark.placement.batches import over_sets
from adspark.placement.logs import P_CLICK, P_SAMPLED, PREFERENCE, Log, paths
from adspark.serving.placement import PlacementModel, Policy

SCORE, CHANCE, POSITION = (f"{PREFIX}{name}" for name in ("score", "chance", "position"))


def run(
    spark: SparkSession, config: Config | None, path: str | None, model: PlacementModel, out: str
) -> dict[str, Any]:
    with staged(spark, out, "ranking", paths(config, path)) as result:
        source = Log.read(spark, config, path, model, labelled=False)
        with source.checked(source.scored(model)) as checked:
            ranked = with_choices(checked.rows.drop(PROBLEM, WEIGHT, INVERSE_PROPENSITY), model)
            if source.is_challenge:
                with on_disk(ranked):
                    ranked = ranked.withColumns({"set_id": F.col(SET), "position": F.col(POSITION).cast("int")})
                    result.table(
                        "scores", shown(ranked.withColumns({"displayed": F.col(DISPLAYED), "clicked": F.col(CLICKED)}))
                    )
                    folder = result.staging
                    challenge.write_predictions(
                        ranked.withColumn("score", F.col(SCORE)), folder / "_parts", folder / "predictions.txt.gz"
                    )
            else:
                result.table("scores", shown(ranked))
            sets, count = checked.sets.agg(F.count("*"), F.sum("size")).collect()[0]
        summary = {"sets": sets, "candidates": count, "left_out": checked.left_out}
        result.json("summary.json", summary)
    return summary


def with_choices(scored: DataFrame, model: PlacementModel) -> DataFrame:
    return over_sets(scored, [PREFERENCE], partial(choices, model.policy), [SCORE, CHANCE, POSITION])


def shown(ranked: DataFrame) -> DataFrame:
    names = {"score": SCORE, "probability": CHANCE, "p_click": P_CLICK, "p_click_sampled": P_SAMPLED}
    return columns.own_beside(ranked, **{name: F.col(source) for name, source in names.items()})


def choices(chosen: Policy, sets: Block, starts: np.ndarray) -> Block:
    scores = policy.scores(sets[PREFERENCE], starts, chosen.scale, chosen.bonus)
    position = np.arange(len(scores))
    position -= policy.for_each(np.minimum, position, starts)
    return {SCORE: scores, CHANCE: policy.softmax(scores, starts), POSITION: position}
