"""The data's part of every fit's objective, Σ weight · loss(margins, shape), as one aggregation over blocks.

A row's margins are the intercepts plus the weights of its tokens.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adspark.maths import sparse
from adspark.maths.dataset import Block, Dataset
from adspark.maths.losses import LANES, Loss
from adspark.maths.tally import merge_sparse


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
    common: int

    @property
    def _sizes(self) -> list[int]:
        family = self.loss.family
        rare = self.buckets - self.common
        return [self.common * family.margins, rare * family.rare_margins, family.margins, self.loss.shapes]

    @property
    def size(self) -> int:
        return sum(self._sizes)

    def zeros(self) -> np.ndarray:
        return np.zeros(self.size, np.float32)

    def split(self, vector: np.ndarray) -> Parts:
        common, rare, intercepts, shape = np.split(vector, np.cumsum(self._sizes[:-1]))
        family = self.loss.family
        return Parts(common.reshape(-1, family.margins), rare.reshape(-1, family.rare_margins), intercepts, shape)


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


def with_margins(blocks: Iterable[Block], layout: Layout, parts: Parts) -> Iterator[tuple[Block, np.ndarray]]:
    count = layout.loss.family.margins
    table = np.zeros((layout.common + 1, LANES), np.float32)
    table[:-1, :count] = parts.common
    intercepts = np.pad(parts.intercepts, (0, LANES - count))
    for block in blocks:
        margins = np.tile(intercepts, (len(block["label"]), 1))
        sparse.gather(block["common"], block["rare"], block["rare_row"], table, parts.rare, margins)
        yield block, margins


class Scatter:
    """Sums rows' values into their tokens' places: in float32 within a block, and in float64 across blocks."""

    def __init__(self, common: int, rare: np.ndarray) -> None:
        self._of_block = np.zeros((common + 1, LANES), np.float32)
        self._common, self._rare, self.total = np.zeros(self._of_block.shape), rare, np.zeros(LANES)

    def add(self, block: Block, values: np.ndarray) -> None:
        sparse.scatter(block["common"], block["rare"], block["rare_row"], values, self._of_block, self._rare)
        self._common += self._of_block
        self._of_block[:] = 0
        self.total += np.ones(len(values), np.float32) @ values

    @property
    def common(self) -> np.ndarray:
        return self._common[:-1]


def loss_and_gradient(blocks: Iterable[Block], layout: Layout, point: np.ndarray) -> Partial:
    """The bare kernel: all that an executor does in one pass."""
    gradient = layout.zeros()
    parts, d_parts, count = layout.split(point), layout.split(gradient), layout.loss.family.margins
    sums, loss_sum, d_shape, rare_tokens = Scatter(layout.common, d_parts.rare), 0.0, np.zeros(layout.loss.shapes), 0
    for block, margins in with_margins(blocks, layout, parts):
        result = layout.loss(margins, parts.shape, block["label"], block["time"], block["weight"], block.get("gaps"))
        sums.add(block, result.d_margins)
        loss_sum += result.losses.sum()
        d_shape += result.d_shape
        rare_tokens += len(block["rare"])
    d_parts.common[:], d_parts.intercepts[:], d_parts.shape[:] = sums.common[:, :count], sums.total[:count], d_shape
    if rare_tokens < len(d_parts.rare) / 4:
        indices = np.flatnonzero(gradient != 0).astype(np.int32)
        return Partial(loss_sum, indices, gradient[indices])
    return Partial(loss_sum, None, gradient)


def data_term(blocks: Dataset, layout: Layout, point: np.ndarray) -> tuple[float, np.ndarray]:
    def merge(a: Partial, b: Partial) -> Partial:
        if a.indices is None or b.indices is None:
            return Partial(a.loss_sum + b.loss_sum, None, a.dense(layout) + b.dense(layout))
        indices, values = merge_sparse((a.indices, a.gradient), (b.indices, b.gradient))
        total = Partial(a.loss_sum + b.loss_sum, indices, values)
        return total if 2 * len(indices) < layout.size else Partial(total.loss_sum, None, total.dense(layout))

    total = blocks.aggregate(
        lambda blocks, shared: loss_and_gradient(blocks, layout, shared), merge, point, point.nbytes
    )
    return float(total.loss_sum), total.dense(layout)
