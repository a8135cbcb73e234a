"""From blocks of displayed candidates to a click model. It needs no Spark."""

import logging
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adspark.config.placement import Training
from adspark.errors import InputError
from adspark.maths import ftrl, ftrl_search
from adspark.maths.dataset import Dataset
from adspark.maths.linear import Linear
from adspark.maths.tally import merge_sparse
from adspark.serving.placement import Exploration

log = logging.getLogger(__name__)

CHOSEN_FOR_TABLES = frozenset({"l1", "passes"})  # unless the config states them, or a model is resumed
_SETS_FOR_A_SHARD = 200_000  # with fewer, averaging takes longer than a further core saves


@dataclass(frozen=True)
class Recipe:
    training: Training
    to_choose: frozenset[str]
    is_the_winners: bool

    def settings(self, sets: int) -> ftrl.Settings:
        settings = ftrl.Settings(**self.training.model_dump(include=set(ftrl.Settings._fields)))
        if not self.is_the_winners:
            return settings._replace(shards=min(settings.shards, math.ceil(sets / _SETS_FOR_A_SHARD)))
        return settings


class Learned(NamedTuple):
    settings: ftrl.Settings
    state: ftrl.State
    ensemble: Linear
    calibration: float
    losses: list[float]


def learn(blocks: Dataset, recipe: Recipe, sets: int, clicks: int, state: ftrl.State | None) -> Learned:
    settings = recipe.settings(sets)
    if state is None:
        # From a bias of 0, the first ads would take a share of it, and every new ad would then look far better.
        bias = 0.0 if recipe.is_the_winners else math.log(clicks / (sets - clicks))
        state = ftrl.State.empty(settings.members).with_bias(bias, settings)
    if recipe.to_choose:
        choices = ftrl_search.L1_CHOICES if "l1" in recipe.to_choose else [recipe.training.l1]
        chooses_passes = "passes" in recipe.to_choose
        longest = settings._replace(passes=ftrl_search.MOST_PASSES) if chooses_passes else settings
        settings = ftrl_search.choose(blocks, longest, state, choices, chooses_passes)
        log.info("Chose L1 = %g and %d passes, after trials on a fifth of the sets", settings.l1, settings.passes)
    state, losses = ftrl.train(blocks, settings, state)
    ensemble = state.linear(settings)
    if not len(ensemble.buckets):
        raise InputError(
            f"No feature passed L1 = {settings.l1:g} on {sets:,} sets, so the policy would be constant and was not "
            "saved. Lower training.l1, raise training.passes, or give a longer log."
        )
    return Learned(settings, state, ensemble, ftrl.calibration_offset(blocks, ensemble), losses)


def exploration(blocks: Dataset, share: float, click_share: float, earlier: Exploration | None) -> Exploration:
    """A set tells p(1 − p) about each of its tokens. The log's own rate stands in for p, so that an ad which had no
    luck in its first few sets is not taken for better known than one that had."""
    buckets, shown = ftrl.occurrences(blocks)
    found = buckets, shown * click_share * (1 - click_share)
    buckets, information = merge_sparse(found, (earlier.buckets, earlier.information)) if earlier else found
    return Exploration(share, buckets.astype(np.int32), information.astype(np.float32))
