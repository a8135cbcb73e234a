"""Recognises the sets that a model has learned from, so that it is never judged on them."""

import logging

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark.engine.columns import CONTENT
from adspark.errors import InputError
from adspark.placement import candidates
from adspark.placement.logs import Checked
from adspark.serving.placement import PlacementModel

log = logging.getLogger(__name__)

_SAMPLE = 2048


def fingerprints(sets: DataFrame, earlier: np.ndarray | None = None) -> np.ndarray:
    """A sample by which these sets can be recognised later. Earlier logs' samples are thinned as they pile up."""
    sample = np.array([row[0] for row in sets.select(CONTENT).orderBy(CONTENT).head(_SAMPLE)], np.int64)
    return sample if earlier is None else np.append(sample, earlier[:: 1 + (len(earlier) > 32 * _SAMPLE)])


def unseen(checked: Checked, model: PlacementModel, for_tuning: bool = False) -> Checked:
    """Without the sets that the model was trained on or, unless it is to be tuned again, tuned on."""

    def recognises(sample: str) -> bool:
        known = [(key,) for key in model.training_state.get(sample, np.zeros(0)).tolist()]
        keys = checked.sets.sparkSession.createDataFrame(known, f"{CONTENT} long")
        return bool(known) and not checked.sets.join(F.broadcast(keys), CONTENT, "left_semi").isEmpty()

    if recognises("fingerprints"):
        if not model.fit.holds_out:
            raise InputError(
                "The model was trained on this log and held none of it out, so any figure would flatter it. Give a "
                "later log, or train with training.hold_out = true."
            )
        log.info("The model was trained on this log, so only the quarter held out (set id mod 4 = 3) is used.")
        checked = checked.only(candidates.is_held_out())
    if not for_tuning and recognises("tuning_fingerprints"):
        log.info("The policy was tuned on half of these sets, so only the other half is used.")
        checked = checked.only(~candidates.is_for_tuning())
    if checked.sets.isEmpty():
        raise InputError("The model has seen every set of this log. Give a later log.")
    return checked
