"""What a placement model says of each candidate, on the executors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from adspark.engine.columns import PREFIX
from adspark.maths import policy, tokens
from adspark.maths.dataset import Block
from adspark.placement.batches import Scorer
from adspark.serving.placement import PlacementModel

PREFERENCE, P_CLICK, P_SAMPLED, VARIANCE = (
    f"{PREFIX}{name}" for name in ("preference", "p_click", "p_sampled", "variance")
)
Shared = tuple[PlacementModel, Sequence[float]]


def of(model: PlacementModel, shifts: Sequence[float] = ()) -> tuple[Scorer, list[str], Shared]:
    """For `batches.hashed`. Each further shift gives a preference of its own."""
    outputs = [PREFERENCE, P_SAMPLED, P_CLICK, VARIANCE, *(f"{PREFERENCE}_{k}" for k in range(len(shifts)))]
    return _score, outputs, (replace(model, training_state={}), shifts)


def _score(buckets: np.ndarray, offsets: np.ndarray, shared: Shared) -> Block:
    model, shifts = shared
    margins = tokens.margins(buckets, offsets, *model.ensemble.table, model.ensemble.intercepts)
    scores = dict(zip((P_SAMPLED, P_CLICK), model.click_probabilities(margins), strict=True))
    scores |= {f"{PREFERENCE}_{k}": policy.preferences(margins, shift) for k, shift in enumerate(shifts)}
    variance = np.zeros(len(margins))
    if exploration := model.exploration:
        known = tokens.margins(buckets, offsets, *exploration.known.table, exploration.known.intercepts)[:, 0]
        variance = exploration.variance(np.diff(offsets), known)
    return scores | {PREFERENCE: policy.preferences(margins, model.policy.shift), VARIANCE: variance}
