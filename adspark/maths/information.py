"""Passes that measure how much the data says about each weight: its curvature, or Fisher information."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adspark.maths import sparse
from adspark.maths.dataset import Block, Dataset
from adspark.maths.design import Design
from adspark.maths.losses import LANES, Loss
from adspark.maths.objective import Layout, Scatter, with_margins
from adspark.maths.priors import Priors

_HEAD, _LARGE_HEAD = 1024, 2048  # buckets in the Gram matrix
_MANY_ROWS = 2_000_000  # then a pass costs more than factorising the larger one
_SAMPLE_ROWS = 400_000  # are enough for it
_TINY = 1e-12
_STEP = 0.05  # of a finite difference in float32


class _Rows(NamedTuple):
    """One block, at the point where it is measured."""

    block: Block
    loss: Loss
    margins: np.ndarray
    shape: np.ndarray


@dataclass(frozen=True)
class Information:
    by_epoch: np.ndarray  # [drifting position, epoch, margin]
    common: np.ndarray  # [position, margin]
    rare: np.ndarray
    totals: np.ndarray  # [margin]
    gram: np.ndarray  # in proportion to the rate's Hessian, of the first parameters and, last, the intercept
    noise: float  # how much more the gradient varies than its curvature says, as when a row stands for many clicks

    @classmethod
    def at(cls, blocks: Dataset, design: Design, point: np.ndarray) -> "Information":
        margins, layout, cells = design.loss.family.margins, design.cell_layout, design.to_cells(point)
        head = head_size(design)
        sample = _Sample(design.cells.position_of_cell, head, max(round(design.rows / _SAMPLE_ROWS), 1))
        common, rare, totals, squares, gram = blocks.aggregate(
            lambda blocks, shared: _curvature_sums(blocks, layout, *shared),
            _add,
            (cells, sample),
            cells.nbytes + 4 * head**2,
        )
        common, totals = common[:, :margins], np.maximum(totals[:margins], _TINY)
        gram = design.mixed(design.mixed(gram.astype(float), design.basis.T).T, design.basis.T)
        noise = float(squares[1] / squares[0]) if squares.all() else 1.0
        return cls(design.by_epoch(common).transpose(1, 0, 2), design.by_position(common), rare, totals, gram, noise)


def head_size(design: Design) -> int:
    """The buckets in the Gram matrix."""
    return min(design.cells.common, max(_LARGE_HEAD if design.rows > _MANY_ROWS else _HEAD, design.basis.shape[0]))


class _Sample(NamedTuple):
    """What the Gram matrix is taken of."""

    position_of_cell: np.ndarray
    positions: int
    every: int  # rows


def _add(a: tuple[np.ndarray, ...], b: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    return tuple(map(operator.add, a, b))


def _curvature_sums(
    blocks: Iterable[Block], layout: Layout, cells: np.ndarray, sample: _Sample
) -> tuple[np.ndarray, ...]:
    parts = layout.split(cells)
    rare, squares, half = np.zeros_like(parts.rare), np.zeros(2), np.zeros((sample.positions + 1,) * 2)
    sums = Scatter(layout.common, rare)
    for block, margins in with_margins(blocks, layout, parts):
        rows, values = _Rows(block, layout.loss, margins, parts.shape), np.zeros_like(margins)
        weight, (of_rate, slopes) = block["weight"].astype(float), _of_rate(rows)
        values[:, 0] = weight * of_rate
        # Amounts vary more or less than their loss assumes. For labels, that ratio is 1 but for chance.
        squares += weight @ (of_rate if layout.loss.family.is_of_amounts else slopes**2), weight**2 @ slopes**2
        converted = np.flatnonzero(block["label"] > 0)
        for margin in range(1, layout.loss.family.margins):
            values[converted, margin] = _of_delay(rows, converted, margin)
        sums.add(block, values)
        sampled = sample.position_of_cell[block["common"][:: sample.every]]
        sparse.add_half_gram(sampled, values[:: sample.every, 0].copy(), half)
    return sums.common, rare, sums.total, squares, (half + half.T).astype(np.float32)


def _of_rate(rows: _Rows) -> tuple[np.ndarray, np.ndarray]:
    """Each row's information, and its loss's derivative.

    A row has converted by now with some chance q, and has the information q′² / (q·(1 − q)). The loss of the row as
    a pending one gives both: it is −log(1 − q), and its derivative is q′ / (1 − q).
    """
    block, ones = rows.block, np.ones(len(rows.margins))
    if rows.loss.family.is_of_amounts:  # the derivative at an amount of zero is the expected curvature
        at_zero, own = (
            rows.loss(rows.margins, rows.shape, label, block["time"], ones).d_margins[:, 0].astype(float)
            for label in (0 * ones, block["label"])
        )
        return at_zero, own
    pending = rows.loss(
        rows.margins, rows.shape, 0 * ones, block.get("exposure", block["time"]), ones, block.get("gaps")
    )
    q, slope = np.maximum(-np.expm1(-pending.losses), _TINY), pending.d_margins[:, 0].astype(float)
    return slope**2 * (1 - q) / q, slope * (q - block["label"]) / q


def _of_delay(rows: _Rows, converted: np.ndarray, margin: int) -> np.ndarray:
    """Nearly all that is known of the delay comes from the conversions seen."""
    label, time, weight = (rows.block[name][converted] for name in ("label", "time", "weight"))
    at, step = rows.margins[converted], _STEP * np.eye(LANES, dtype=np.float32)[margin]
    above, below = (
        rows.loss(near, rows.shape, label, time, weight).d_margins[:, margin] for near in (at + step, at - step)
    )
    return np.maximum(above - below, 0) / (2 * _STEP)


def share_left(blocks: Dataset, design: Design, point: np.ndarray, priors: Priors) -> np.ndarray:
    """For each common position, the share of what is known of its rate that is left once its delay is unknown too.

    A campaign of two days has few conversions either because its rate is low, or because its delays are long. The share
    is a Schur complement of the products of the rows' derivatives.
    """
    layout, count, cells = design.cell_layout, design.loss.family.margins, design.to_cells(point)
    if count == 1:
        return np.ones(design.cells.common)
    sums = blocks.aggregate(lambda blocks, shared: _product_sums(blocks, layout, shared), operator.add, cells)
    products, penalty = (
        design.by_position(sums),
        priors.noise / priors.of_means[design.fields[: design.cells.common], 1:],
    )
    across, of_delay = products[:, 1:, :1], products[:, 1:, 1:] + penalty[:, None] * np.eye(count - 1)
    explained = (across * np.linalg.solve(of_delay, across)).sum(axis=(1, 2))
    return np.clip(1 - explained / np.maximum(products[:, 0, 0], _TINY), 0, 1)


def _product_sums(blocks: Iterable[Block], layout: Layout, cells: np.ndarray) -> np.ndarray:
    """[common cell, margin, margin]."""
    parts, count = layout.split(cells), layout.loss.family.margins
    no_rare = np.zeros((len(parts.rare), 0), np.float32)
    sums = [Scatter(layout.common, no_rare) for _ in range(count)]
    for block, margins in with_margins(blocks, layout, parts):
        ones = np.ones(len(margins))
        slopes = layout.loss(margins, parts.shape, block["label"], block["time"], ones, block.get("gaps")).d_margins
        for margin, of_margin in enumerate(sums):
            of_margin.add(block, slopes * (block["weight"] * slopes[:, margin])[:, None])
    return np.stack([of_margin.common[:, :count] for of_margin in sums], axis=1)
