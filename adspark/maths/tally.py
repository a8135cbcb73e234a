"""One pass that learns what a fit must know before it starts: the buckets that occur, and the labels in outline."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize

from adspark.maths import drift, sparse
from adspark.maths.dataset import Block, Dataset
from adspark.maths.losses import Loss
from adspark.maths.structure import OWN_BUCKETS

SHARED_L2 = 0.01  # on intercepts and shape: only enough to keep the bias of an empty delay bucket finite
_TIME_EDGES = np.geomspace(1e-4, 1e3, 400)


@dataclass(frozen=True)
class Tally:
    buckets: np.ndarray  # ascending
    counts: np.ndarray  # tokens in each
    tickets: np.ndarray  # the highest of each: see `fields`
    field_count: int
    rows: int
    cells: np.ndarray  # Σ weight, Σ weight · label and Σ weight · time of rows alike in label and time
    epoch_weights: np.ndarray
    oldest_days: float

    @cached_property
    def fields(self) -> np.ndarray:
        """The field of each bucket, whose prior it gets.

        Where hashes collide, a rare token of a useless cross must not hold a large campaign's weight at zero. So each
        token draws a ticket, and the highest wins. A field's chance is then its share of the bucket, whatever the order
        and the partitions of the rows, and that takes only one number for each bucket.
        """
        return (self.tickets % max(self.field_count, 1)).astype(np.int16)

    @property
    def weight_sum(self) -> float:
        return float(self.cells[0].sum())

    @property
    def label_sum(self) -> float:
        return float(self.cells[1].sum())


def take(examples: Dataset, bits: int) -> Tally:
    return examples.aggregate(_count, _merge, 2**bits + OWN_BUCKETS, result_bytes=12 * 2**bits)


def _count(blocks: Iterable[Block], size: int) -> Tally:
    found, cells = np.zeros((size, 2), np.int32), np.zeros((3, 2 * (len(_TIME_EDGES) + 1)))
    rows, field_count, epoch_weights, oldest_days = 0, 0, np.zeros(len(drift.EPOCH_STARTS)), 0.0
    for block in blocks:
        weight, label, time = block["weight"], block["label"], block["time"]
        sparse.count_buckets(np.require(block["buckets"], np.int32, ["C", "W"]), found)
        cell = 2 * np.searchsorted(_TIME_EDGES, time) + (label > 0.5)
        cells += [np.bincount(cell, weight * factor, cells.shape[1]) for factor in (1, label, time)]
        rows, field_count = rows + len(weight), max(field_count, block["buckets"].shape[1])
        if "age" in block:
            epoch_weights += np.bincount(drift.epoch_of(block["age"]), weight, len(epoch_weights))
            oldest_days = max(oldest_days, float(block["age"].max(initial=0)))
    buckets = np.flatnonzero(found[:, 0] > 0).astype(np.int32) if rows else np.zeros(0, np.int32)
    counts, tickets = found[buckets, 0].astype(np.float32), found[buckets, 1]
    return Tally(buckets, counts, tickets, field_count, rows, cells, epoch_weights, oldest_days)


def _merge(a: Tally, b: Tally) -> Tally:
    buckets, counts = merge_sparse((a.buckets, a.counts), (b.buckets, b.counts))
    return Tally(
        buckets,
        counts,
        merge_sparse((a.buckets, a.tickets), (b.buckets, b.tickets), np.maximum)[1],
        max(a.field_count, b.field_count),
        a.rows + b.rows,
        a.cells + b.cells,
        a.epoch_weights + b.epoch_weights,
        max(a.oldest_days, b.oldest_days),
    )


def merge_sparse(
    a: tuple[np.ndarray, np.ndarray], b: tuple[np.ndarray, np.ndarray], combine: np.ufunc = np.add
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of two vectors, each given as ascending indices and their values."""
    indices, values = np.concatenate([a[0], b[0]]), np.concatenate([a[1], b[1]])
    if not len(indices):
        return a
    order = np.argsort(indices, kind="stable")  # merges the two runs in linear time
    indices = indices[order]
    starts = np.flatnonzero(np.diff(indices, prepend=-1))
    return indices[starts], combine.reduceat(values[order], starts)


def fit_constant(tally: Tally, loss: Loss) -> tuple[np.ndarray, np.ndarray]:
    """The intercepts and shape of a model without features, fitted to the cells, and the Hessian there."""
    weight, label_sum, time_sum = tally.cells[:, tally.cells[0] > 0]
    label, time, margins = label_sum / weight, time_sum / weight, loss.family.margins

    def objective(shared: np.ndarray) -> tuple[float, np.ndarray]:
        result = loss(np.tile(shared[:margins], (len(weight), 1)), shared[margins:], label, time, weight)
        gradient = np.concatenate([result.d_margins[:, :margins].sum(axis=0, dtype=float), result.d_shape])
        return result.losses.sum() + SHARED_L2 / 2 * shared @ shared, gradient + SHARED_L2 * shared

    start = np.zeros(margins + loss.shapes)
    if not loss.family.is_of_amounts:  # those are given in units that put their mean near 1
        start[0] = np.log((tally.label_sum + 0.5) / (tally.weight_sum - tally.label_sum + 0.5))
    shared = optimize.minimize(objective, start, jac=True, method="L-BFGS-B").x
    step = 1e-2
    hessian = np.array([objective(shared + d)[1] - objective(shared - d)[1] for d in step * np.eye(len(shared))])
    values, vectors = np.linalg.eigh((hessian + hessian.T) / (4 * step))
    return shared, (vectors * np.maximum(values, SHARED_L2)) @ vectors.T
