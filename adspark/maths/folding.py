"""Between a fit's parameters and a stored model, in which each bucket has one weight: that of the youngest epoch."""

from dataclasses import replace

import numpy as np

from adspark.maths import drift, ladders
from adspark.maths.design import Design
from adspark.maths.linear import History, Linear, Spread
from adspark.maths.priors import Priors


def to_linear(design: Design, vector: np.ndarray, priors: Priors, spread: Spread | None) -> Linear:
    """`spread` has its variances by position."""
    cells = design.cell_layout.split(design.to_cells(vector))
    rare = np.pad(cells.rare, ((0, 0), (0, cells.common.shape[1] - cells.rare.shape[1])))
    weights = np.concatenate([cells.common[: design.cells.common], rare])
    variances = spread.variances.copy() if spread else np.zeros(len(weights))
    intercepts = cells.intercepts.astype(float)
    if design.structure.drifts:
        # A bid is for a usual day. Busy days may differ from quiet ones, so it is the usual day of a click.
        intercepts += weights[0] + np.average(weights[design.shocks], axis=0, weights=design.counts[design.shocks])
    children, parents = design.families()
    weights[children] += weights[parents]
    variances[children] += variances[parents]

    kept = ~design.is_of_time[design.fields]
    parts = [(design.buckets[kept], weights[kept], variances[kept])]
    for ladder, places, positions in design.rungs:
        buckets, shares = ladders.unseen(ladder, places)
        doubt = ladders.NEIGHBOURS_VARIANCE * priors.of_means[ladder.field, 0]
        parts.append((buckets, shares @ weights[positions], shares @ variances[positions] + doubt))
    buckets, weights, variances = (np.concatenate(part) for part in zip(*parts, strict=True))
    buckets, first = np.unique(buckets, return_index=True)  # a bucket that occurs keeps its own weight
    return Linear(
        buckets.astype(np.int32),
        weights[first].astype(np.float32),
        intercepts,
        cells.shape.astype(float),
        replace(spread, variances=variances[first].astype(np.float32)) if spread else None,
        _history(design, design.by_epoch(cells.common), priors),
    )


def _history(design: Design, by_epoch: np.ndarray, priors: Priors) -> History:
    """A child moves with its parent, whether or not it drifts by itself."""
    moved = (by_epoch - by_epoch[:1]).transpose(1, 0, 2)  # [drifting position, epoch, margin]
    children, parents = design.families()
    children, parents = children[parents < design.drifting], parents[parents < design.drifting]
    positions = np.union1d(np.arange(design.drifting), children)
    offsets, of_own_steps = np.zeros((len(positions), len(by_epoch)), np.float32), np.zeros(len(positions))
    offsets[: design.drifting], of_own_steps[: design.drifting] = moved[:, :, 0], priors.of_own_steps
    offsets[np.searchsorted(positions, children)] += moved[parents, :, 0]
    shared = moved[0] if design.drifting else np.zeros((len(by_epoch), by_epoch.shape[2]))
    learned = priors.of_means, priors.of_steps, priors.of_delay_steps
    return History(design.walk.starts, design.buckets[positions], offsets, shared.astype(float), of_own_steps, *learned)


def to_point(design: Design, linear: Linear) -> np.ndarray:
    """The parameters that give an earlier model's weights, each epoch taking those of the same age."""
    vector, common = design.zeros(), design.cells.common
    point, weights, intercepts = design.split(vector), linear.weights_at(design.buckets), linear.intercepts.copy()
    children, parents = design.families()
    is_known = weights[children].any(axis=1)
    weights[children[is_known]] -= weights[parents[is_known]]

    if design.drifting and linear.history:
        past = linear.history
        epochs = drift.epoch_of(design.walk.starts, past.epoch_starts)
        offsets = past.offsets_at(design.buckets[: design.drifting, None], epochs)
        drifts = is_known & (children < design.drifting)
        offsets[children[drifts]] -= past.offsets_at(design.buckets[parents[drifts], None], epochs)
        means, walks = design.walk.split(offsets)
        shared_means, shared_walks = design.walk.split(past.intercept_offsets[epochs].T)
        weights[1 : design.drifting, 0] += means[1:]
        intercepts += shared_means
        point.walks[:], point.delay_walks[:] = design.unmixed(walks), shared_walks[1:]
    point.means.common[:] = design.unmixed(weights[:common])
    point.means.rare[:] = weights[common:, : point.means.rare.shape[1]]
    point.means.intercepts[:], point.means.shape[:] = intercepts, linear.shape
    return vector
