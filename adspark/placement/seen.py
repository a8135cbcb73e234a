"""Which sets a model learns from, and how they are recognised later, so that it is never judged on them.

With times, it is those before a moment. Without, a quarter is held out by the ids, and the model keeps the smallest
hashes of the others. A later log's sets whose hashes are that small are then a sample that can be looked up.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.engine.columns import CONTENT, SET, TIME
from adspark.engine.scoring import collected
from adspark.errors import InputError
from adspark.ingest import values
from adspark.ingest.partitions import Period
from adspark.ingest.source import EmptyLogError
from adspark.placement.logs import Checked, Log
from adspark.serving.placement import PlacementModel, Split

log = logging.getLogger(__name__)

_SAMPLE = 32_768
_OLDER_SAMPLE = 2048  # of models that don't record the largest hash that their sample covers
_LEAST_LOOKED_UP = 30  # if none of so many was learned, at most a tenth of the log can have been
_ANY_HASH = 2**63 - 1
_FAIR_SHARES = (0.15, 0.35)  # that the ids themselves must hold out


def is_held_out(split: Split) -> Column:
    """The paper's split is the fourth of four parts by id, and by its hash if it is not a number."""
    by_hash = F.xxhash64(SET)
    return (
        F.pmod(by_hash if split == "hash" else F.coalesce(values.try_cast(F.col(SET), "long"), by_hash), F.lit(4)) == 3
    )


def is_for_tuning() -> Column:
    return F.pmod(F.xxhash64(SET, F.lit("tune")), F.lit(2)) == 0


def split_for(source: Log, sets: DataFrame) -> Split:
    """Challenge text keeps the paper's, unless its ids are such as all multiples of 4."""
    if not source.is_challenge:
        return "hash"
    share = sets.agg(F.avg(is_held_out("id mod 4").cast("int"))).collect()[0][0]
    return "id mod 4" if _FAIR_SHARES[0] <= share <= _FAIR_SHARES[1] else "hash"


def of_training(sets: DataFrame, earlier: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What a model keeps of the sets that it learned, with those that it had learned before."""
    sample, limit = np.union1d(_smallest(sets), earlier.get("fingerprints", np.zeros(0, np.int64))), _limit(earlier)
    if len(sample) >= _SAMPLE:
        sample, limit = sample[:_SAMPLE], min(limit, sample[_SAMPLE - 1])
    return {"fingerprints": sample, "fingerprint_limit": np.array([limit], np.int64)}


def of_tuning(sets: DataFrame) -> dict[str, np.ndarray]:
    return {"tuning_fingerprints": _smallest(sets)}


def _smallest(sets: DataFrame) -> np.ndarray:
    return collected(sets.select(CONTENT).orderBy(CONTENT).limit(_SAMPLE))[CONTENT].to_numpy(np.int64)


def _limit(state: dict[str, np.ndarray]) -> int:
    """The sample has every learned set whose hash is at most this."""
    if "fingerprint_limit" in state:
        return int(state["fingerprint_limit"][0])
    sample = np.sort(state.get("fingerprints", np.zeros(0)))
    return int(sample[_OLDER_SAMPLE - 1]) if len(sample) >= _OLDER_SAMPLE else _ANY_HASH


def period_after(model: PlacementModel | None, as_of: int | None) -> Period:
    """The times that the model has not learned."""
    return Period((model and model.learning.until) or 0, times.LATEST if as_of is None else as_of)


@contextmanager
def unseen(
    source: Log, rows: DataFrame, model: PlacementModel, for_tuning: bool = False, all_sets: bool = False
) -> Iterator[Checked]:
    """The sound sets, without those that the model was trained on or, unless it is to be tuned again, tuned on. A log
    with times must have been read for the `period_after` the model."""
    until = None if all_sets else model.learning.until
    if until is not None and TIME not in rows.columns:
        raise InputError("The model was trained on a log with times, and can be judged only on one that has them.")
    with ExitStack() as stack:
        try:
            checked = stack.enter_context(source.checked(rows))
        except EmptyLogError:
            if until is None:
                raise
            raise InputError(
                f"The model has learned the sets before {times.show(until)}, and the log has no later one."
            ) from None
        if all_sets:
            yield checked._replace(
                caveat="These figures include any sets that the model was trained on, which flatter it."
            )
            return
        if until is not None:
            log.info("The model has learned the sets before %s, so only later ones are used.", times.show(until))
        if until is None and source.source.time and not source.source.has_set_ids:
            doubt = "The model was trained without times, so it can't tell whether it has seen these impressions."
            checked = checked._replace(caveat=doubt)
        checked = _without_learned(checked._replace(is_partial=until is not None), model)
        if not for_tuning and _holds_any(checked.sets, model.training_state.get("tuning_fingerprints")):
            log.info("The policy was tuned on half of these sets, so only the other half is used.")
            checked = checked.only(~is_for_tuning())
        if checked.sets.isEmpty():
            raise InputError("The model has seen every set of this log. Give a later log.")
        yield checked


def _without_learned(checked: Checked, model: PlacementModel) -> Checked:
    held_out, limit = is_held_out(model.learning.split), _limit(model.training_state)
    if _holds_any(checked.sets, model.training_state.get("fingerprints")):
        if not model.fit.holds_out:
            raise InputError(
                "The model was trained on this log and held none of it out, so any figure would flatter it. Give a "
                "later log, or train with training.hold_out = true."
            )
        log.info("The model was trained on this log, so only the quarter held out is used.")
        return checked.only(held_out)
    may_be_learned = checked.sets.where(~held_out) if model.fit.holds_out else checked.sets
    if limit == _ANY_HASH or may_be_learned.where(F.col(CONTENT) <= limit).count() >= _LEAST_LOOKED_UP:
        return checked
    doubt = "This log is too small to tell whether the model was trained on it"
    if not model.fit.holds_out:
        return checked._replace(caveat=f"{doubt}. If it was, these figures flatter it.")
    log.warning("%s, so only the quarter that it would have held out is used. --all-sets uses all.", doubt)
    return checked.only(held_out)


def _holds_any(sets: DataFrame, sample: np.ndarray | None) -> bool:
    if sample is None or not len(sample):
        return False
    keys = sets.sparkSession.createDataFrame(pd.DataFrame({CONTENT: sample}))
    return not sets.join(F.broadcast(keys), CONTENT, "left_semi").isEmpty()
