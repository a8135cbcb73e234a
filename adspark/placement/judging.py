"""A policy's chance of each set's displayed candidate, as the blocks that off-policy estimates are made from."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark.engine.blocks import SparkDataset, cache_columns
from adspark.engine.columns import (
    CLICKED,
    DISPLAYED,
    IMPRESSION,
    INVERSE_PROPENSITY,
    IS_LISTED,
    ITEM,
    PREFIX,
    SET,
    WEIGHT,
    col,
)
from adspark.maths import policy
from adspark.maths.dataset import Block
from adspark.placement import batches, candidates, scoring
from adspark.placement.batches import Scattered, Work, over_sets
from adspark.placement.logs import Checked, Log
from adspark.placement.scoring import P_CLICK, PREFERENCE, VARIANCE
from adspark.serving.placement import Chooser, PlacementModel

OUTCOME = (SET, DISPLAYED, CLICKED, WEIGHT, INVERSE_PROPENSITY)
_CONTEXT, _SHOWN = f"{PREFIX}context", f"{PREFIX}shown"


class Columns(NamedTuple):
    chance: Column | str  # of choosing the displayed candidate
    direct: Column | str  # the policy's click rate on this set, according to a click model


OWN, UNIFORM = Columns("chance", "direct"), Columns("uniform_chance", "uniform_direct")
_CHANCES, _RATES = ["chance", "uniform_chance"], ["direct", "uniform_direct"]
TERMS = [*_CHANCES, *_RATES]


class OverSets(NamedTuple):
    inputs: Sequence[str]
    work: Work
    chances: Sequence[str]  # its outputs for each candidate
    rates: Sequence[str] = ()  # and those that are the same throughout a set


def logging(share: Column | float = 1.0) -> Columns:
    return Columns(F.col(WEIGHT) / F.col(INVERSE_PROPENSITY) * share, F.col(P_CLICK) * share)


def displayed(source: Log, checked: Checked, model: PlacementModel) -> DataFrame:
    """A row for each set, with the TERMS."""
    work = partial(_of_model, model.chooser)  # all of the model that travels with the tasks
    task = OverSets([PREFERENCE, VARIANCE, P_CLICK], work, _CHANCES, _RATES)
    return at_displayed(source, checked.rows, task, model, scattered=checked.scattered)


def _of_model(chooser: Chooser, sets: Block, starts: np.ndarray) -> Block:
    return terms(chooser.by_clicks(sets[PREFERENCE], sets[VARIANCE], starts)[1], sets[P_CLICK], starts)


def terms(chance: np.ndarray, p_click: np.ndarray, starts: np.ndarray) -> Block:
    """A score with no candidate, and so no click probability, takes its share of the chances and nothing else."""
    summed = (chance * np.nan_to_num(p_click), np.nan_to_num(p_click), 1.0 - np.isnan(p_click))
    direct, total, size = (policy.for_each(np.add, each, starts) for each in summed)
    return {"chance": chance, "direct": direct, "uniform_chance": 1 / size, "uniform_direct": total / size}


def at_displayed(
    source: Log,
    rows: DataFrame,
    task: OverSets,
    model: PlacementModel,
    shifts: Sequence[float] = (),
    scattered: Scattered = None,
) -> DataFrame:
    """Each set's displayed row, with the task's outputs. `rows` have been scored by the model."""
    outputs = [*task.chances, *task.rates]
    if source.catalogue is None:
        rows = rows.select(*OUTCOME, *dict.fromkeys([P_CLICK, *task.inputs]))
        return over_sets(rows, task.inputs, task.work, outputs, DISPLAYED, scattered)

    # Impressions that have the same context have the same set, which is scored once. One whose item has left the
    # catalogue takes the set's rates from the first item.
    catalogue, context = source.catalogue, [col(name) for name in source.catalogue.context]
    key = F.xxhash64(F.lit(0), *(part for column in context for part in (column.isNull(), column)))
    stand_in = F.when(F.col(IS_LISTED), F.col(ITEM)).otherwise(catalogue.first_item)
    impressions = rows.withColumns({_CONTEXT: key, ITEM: stand_in})
    contexts = impressions.groupBy(F.col(_CONTEXT).alias(SET), *context).agg(F.collect_set(ITEM).alias(_SHOWN))
    every = catalogue.crossed_with(contexts).withColumn(DISPLAYED, F.array_contains(_SHOWN, F.col(ITEM)))
    every = candidates.with_features(every, source.encoding).drop(_SHOWN, *catalogue.columns)
    scored = batches.hashed(every, source.encoding, False, score=scoring.of(model, shifts))
    found = over_sets(scored, task.inputs, task.work, outputs, DISPLAYED, scattered=[])
    found = found.select(F.col(SET).alias(_CONTEXT), ITEM, *outputs)
    joined = impressions.select(
        *OUTCOME, *[IMPRESSION] * (IMPRESSION in rows.columns), P_CLICK, IS_LISTED, _CONTEXT, ITEM
    ).join(found, [_CONTEXT, ITEM], "inner")
    return joined.withColumns({name: F.col(name) * F.col(IS_LISTED).cast("double") for name in task.chances})


def as_blocks(sets: DataFrame, policies: Mapping[str, Columns], **further: str) -> AbstractContextManager[SparkDataset]:
    """As `adspark.maths.off_policy` wants them."""
    named: dict[str, Column | str] = {"clicked": CLICKED, "weight": WEIGHT, "inverse_propensity": INVERSE_PROPENSITY}
    named |= {"p_click": P_CLICK, **further}
    for name, own in policies.items():
        named |= {f"{name}_chance": own.chance, f"{name}_direct": own.direct}
    return cache_columns(
        sets.select(*((F.col(value) if isinstance(value, str) else value).alias(name) for name, value in named.items()))
    )
