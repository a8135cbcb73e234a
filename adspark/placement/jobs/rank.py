"""The `placement rank` job."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.config.placement import Config
from adspark.engine import columns
from adspark.engine.columns import (
    CLICKED,
    DISPLAYED,
    INVERSE_PROPENSITY,
    ITEM,
    LINE,
    PLACE,
    PREFIX,
    PROBLEM,
    SET,
    WEIGHT,
)
from adspark.engine.output import Output, staged
from adspark.engine.scoring import to_block
from adspark.errors import InputError
from adspark.ingest.formats import challenge
from adspark.maths import policy
from adspark.maths.dataset import Block
from adspark.placement import batches, candidates, scoring
from adspark.placement.batches import over_sets
from adspark.placement.logs import Checked, Log, paths
from adspark.placement.pricing import CLICK_VALUE, Pricing
from adspark.placement.scoring import P_CLICK, P_SAMPLED, PREFERENCE, VARIANCE
from adspark.serving.conversion import ConversionModel
from adspark.serving.placement import Chooser, PlacementModel

SCORE, CHANCE, POSITION, RANK, _IS_KEPT = (
    f"{PREFIX}{name}" for name in ("score", "chance", "position", "rank", "is_kept")
)


def run(
    spark: SparkSession,
    config: Config | None,
    path: str | None,
    model: PlacementModel,
    out: str,
    conversions: ConversionModel | None = None,
    top: int = 10,
) -> dict[str, Any]:
    pricing = Pricing.of(conversions, config.bidding.cpa if config and conversions else None)
    with staged(spark, out, "ranking", paths(config, path)) as result:
        source = Log.read(spark, config, path, model, labelled=False, pricing=pricing)
        with ranked(source, model, pricing, top) as (rows, checked):
            if source.is_challenge:
                rows = rows.withColumns(_challenge_columns())
                _write_predictions(checked, model.chooser, result)
            result.table("scores", shown(rows))
            sets, count = checked.sets.agg(F.count("*"), F.sum("size")).collect()[0]
        count = sets * source.catalogue.size if source.catalogue else count
        summary = {"sets": sets, "candidates": count, "left_out": checked.left_out}
        result.json("summary.json", summary)
    return summary


@contextmanager
def ranked(
    source: Log, model: PlacementModel, pricing: Pricing | None, top: int = 10
) -> Iterator[tuple[DataFrame, Checked]]:
    """Every candidate of a table or, with a catalogue, each impression's `top` items."""
    inputs = [PREFERENCE, VARIANCE, P_CLICK, *[CLICK_VALUE] * bool(pricing)]
    decimal = source.encoding.columns.decimal
    source = replace(source, rows=pricing.priced(source.rows, decimal)) if pricing else source
    if source.catalogue is None:
        with source.checked(source.scored(model)) as checked:
            rows = checked.rows.drop(PROBLEM, WEIGHT, INVERSE_PROPENSITY)
            work, outputs = partial(_choices, model.chooser), [SCORE, CHANCE, POSITION]
            yield over_sets(rows, inputs, work, outputs, scattered=checked.scattered), checked
        return

    catalogue = source.catalogue

    def with_every_item(requests: DataFrame) -> DataFrame:
        every = candidates.with_features(catalogue.crossed_with(catalogue.contexts(requests)), source.encoding)
        return pricing.priced(every, decimal) if pricing else every

    with source.checked(source.hashed(wanted=F.lit(False)).drop(CLICK_VALUE)) as checked:
        for item, problem in with_every_item(checked.rows.limit(1)).select(ITEM, PROBLEM).dropna().head(1):
            raise InputError(f"Item {item:.80}: {problem}. Mend the catalogue.")
        scored = batches.hashed(with_every_item(checked.rows), source.encoding, False, score=scoring.of(model))
        work, outputs = partial(_best_choices, model.chooser, top), [SCORE, CHANCE, RANK, _IS_KEPT]
        yield over_sets(scored, inputs, work, outputs, _IS_KEPT, scattered=[]), checked


def shown(rows: DataFrame) -> DataFrame:
    names = {"score": SCORE, "probability": CHANCE, "p_click": P_CLICK, "p_click_sampled": P_SAMPLED}
    names |= {"click_value": CLICK_VALUE, "ecpm": SCORE} if CLICK_VALUE in rows.columns else {}
    results = {name: F.col(source) for name, source in names.items()}
    return columns.own_beside(rows, **results, **{"rank": F.col(RANK).cast("int")} if RANK in rows.columns else {})


def _challenge_columns() -> dict[str, Column]:
    position = F.col(POSITION).cast("int")
    return {"set_id": F.col(SET), "position": position, "displayed": F.col(DISPLAYED), "clicked": F.col(CLICKED)}


def _write_predictions(checked: Checked, chooser: Chooser, result: Output) -> None:
    def lines_of(sets: Any, starts: np.ndarray) -> Any:
        found = _choices(chooser, to_block(sets, [PREFERENCE, VARIANCE]), starts)
        return challenge.prediction_lines(sets, starts, found[POSITION], found[SCORE])

    rows = checked.rows.select(SET, PLACE, LINE, PREFERENCE, VARIANCE)
    lines = batches.map_sets(rows, lines_of, challenge.PREDICTION_LINES, checked.scattered)
    challenge.write_predictions(lines, result.staging / "_parts", result.staging / "predictions.txt.gz")


def _choices(chooser: Chooser, sets: Block, starts: np.ndarray) -> Block:
    if CLICK_VALUE in sets:
        scores, chances = chooser.by_money(1000 * sets[P_CLICK] * sets[CLICK_VALUE], sets[VARIANCE], starts)
    else:
        scores, chances = chooser.by_clicks(sets[PREFERENCE], sets[VARIANCE], starts)
    index = np.arange(len(scores))
    return {SCORE: scores, CHANCE: chances, POSITION: index - policy.for_each(np.minimum, index, starts)}


def _best_choices(chooser: Chooser, top: int, sets: Block, starts: np.ndarray) -> Block:
    """Items that tie stay in the order of their ids."""
    found = _choices(chooser, sets, starts)
    first_of_set = np.arange(len(found[SCORE])) - found[POSITION]
    rank = np.empty(len(first_of_set))
    rank[np.lexsort([-found[SCORE], first_of_set])] = found[POSITION] + 1
    return found | {RANK: rank, _IS_KEPT: rank <= top}
