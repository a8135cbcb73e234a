"""The objective of every fit, and its gradient, as one aggregation over blocks:

    Σ weight · loss(margins, shape) + Σ l2[m]/2 · ‖weights[:, m]‖² + SHARED_L2/2 · ‖intercepts, shape‖²

A row's margins are the intercepts plus the weights of its buckets. Sums are never divided by the rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adspark.maths import sparse
from adspark.maths.dataset import Block, Dataset
from adspark.maths.losses import LANES, Loss
from adspark.maths.tally import SHARED_L2, merge_sparse


class Parts(NamedTuple):
    """Views into one parameter vector."""

    common: np.ndarray  # [common buckets, margins]
    rare: np.ndarray  # [rare buckets, rare margins]
    intercepts: np.ndarray
    shape: np.ndarray


@dataclass(frozen=True)
class Layout:
    loss: Loss
    buckets: int

    @property
    def common(self) -> int:
        return min(self.buckets, sparse.MAX_COMMON)

    @property
    def _sizes(self) -> list[int]:
        family = self.loss.family
        rare = self.buckets - self.common
        return [self.common * family.margins, rare * family.rare_margins, family.margins, self.loss.shapes]

    def zeros(self) -> np.ndarray:
        return np.zeros(sum(self._sizes), np.float32)

    def split(self, vector: np.ndarray) -> Parts:
        common, rare, intercepts, shape = np.split(vector, np.cumsum(self._sizes[:-1]))
        family = self.loss.family
        return Parts(common.reshape(-1, family.margins), rare.reshape(-1, family.rare_margins), intercepts, shape)

    def per_margin(self, values: np.ndarray, shared: float) -> np.ndarray:
        """A vector with one value for each margin's weights, and another for the intercepts and shape."""
        vector = self.zeros() + np.float32(shared)
        parts = self.split(vector)
        parts.common[:], parts.rare[:] = values, values[: parts.rare.shape[1]]
        return vector


class Partial(NamedTuple):
    """Some blocks' sums. The gradient travels as a slice if it is mostly zeros."""

    loss_sum: float
    indices: np.ndarray | None
    gradient: np.ndarray

    def dense(self, layout: Layout) -> np.ndarray:
        if self.indices is None:
            return self.gradient
        gradient = layout.zeros()
        gradient[self.indices] = self.gradient
        return gradient


def loss_and_gradient(blocks: Iterable[Block], layout: Layout, point: np.ndarray) -> Partial:
    """The bare kernel: all that an executor does in one pass."""
    gradient = layout.zeros()
    parts, d_parts, count = layout.split(point), layout.split(gradient), layout.loss.family.margins
    table = np.zeros((layout.common + 1, LANES), np.float32)
    table[:-1, :count] = parts.common
    intercepts = np.pad(parts.intercepts, (0, LANES - count))
    # float32 sums stay within one block; across blocks they are float64.
    d_block, d_table = np.zeros_like(table), np.zeros(table.shape)
    loss_sum, d_intercepts, d_shape, rare_tokens = 0.0, np.zeros(LANES), np.zeros(layout.loss.shapes), 0
    for block in blocks:
        tokens = block["common"], block["rare"], block["rare_row"]
        margins = np.tile(intercepts, (len(block["label"]), 1))
        sparse.gather(*tokens, table, parts.rare, margins)
        result = layout.loss(margins, parts.shape, block["label"], block["time"], block["weight"], block.get("gaps"))
        sparse.scatter(*tokens, result.d_margins, d_block, d_parts.rare)
        d_table += d_block
        d_block[:] = 0
        loss_sum += result.losses.sum()
        d_intercepts += np.ones(len(margins), np.float32) @ result.d_margins
        d_shape += result.d_shape
        rare_tokens += len(block["rare"])
    d_parts.common[:], d_parts.intercepts[:], d_parts.shape[:] = d_table[:-1, :count], d_intercepts[:count], d_shape
    if rare_tokens < len(d_parts.rare) / 4:
        indices = np.flatnonzero(gradient != 0).astype(np.int32)
        return Partial(loss_sum, indices, gradient[indices])
    return Partial(loss_sum, None, gradient)


class Objective:
    def __init__(self, blocks: Dataset, layout: Layout, l2: np.ndarray) -> None:
        self.blocks, self.layout = blocks, layout
        self.l2 = layout.per_margin(l2, SHARED_L2)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        loss_sum, gradient = self.data_term(self.layout, point)
        return self.penalised(point, loss_sum, gradient)

    def penalised(self, point: np.ndarray, loss_sum: float, gradient: np.ndarray) -> tuple[float, np.ndarray]:
        pull = self.l2 * point
        penalty = float(np.einsum("i,i", pull, point, dtype=float)) / 2
        return loss_sum + penalty, np.add(pull, gradient, out=pull)

    def data_term(self, layout: Layout, point: np.ndarray) -> tuple[float, np.ndarray]:
        def merge(a: Partial, b: Partial) -> Partial:
            if a.indices is None or b.indices is None:
                return Partial(a.loss_sum + b.loss_sum, None, a.dense(layout) + b.dense(layout))
            indices, values = merge_sparse((a.indices, a.gradient), (b.indices, b.gradient))
            total = Partial(a.loss_sum + b.loss_sum, indices, values)
            return total if 2 * len(indices) < size else Partial(total.loss_sum, None, total.dense(layout))

        size = len(point)
        total = self.blocks.aggregate(
            lambda blocks, shared: loss_and_gradient(blocks, layout, shared), merge, point, point.nbytes
        )
        return float(total.loss_sum), total.dense(layout)
