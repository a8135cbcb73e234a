"""Fits one linear model to one loss, on any dataset of examples.

An example block has `buckets` (int32, rows × tokens) and the `label`, `time` and `weight` that a loss takes, and
perhaps its `gaps`.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from adspark.errors import QualityError
from adspark.maths import lbfgs, sparse, tally
from adspark.maths.dataset import Block, Dataset
from adspark.maths.linear import Linear, Positions
from adspark.maths.losses import Loss
from adspark.maths.objective import Layout, Objective
from adspark.maths.preconditioner import Preconditioner

log = logging.getLogger(__name__)

FAR_FROM_CONVERGED = 1e-4  # as a relative gap


@dataclass(frozen=True)
class Settings:
    bits: int
    l2: float
    delay_l2: float
    tolerance: float = 1e-6
    max_passes: int = 400


class Fit(NamedTuple):
    linear: Linear
    loss: Loss
    passes: int
    objective: float
    stop_reason: str
    relative_gap: float
    trace: list[float]
    shared_hessian: np.ndarray  # of the intercepts and shape, in a model without features


@dataclass(frozen=True)
class Problem:
    objective: Objective
    precondition: Preconditioner
    buckets: np.ndarray  # by position
    constant: np.ndarray  # the intercepts and shape that fit best without features
    shared_hessian: np.ndarray
    weight_sum: float
    scale: float  # the labels' entropy, which gaps are relative to: a density's objective can be near zero

    def point(self, linear: Linear | None) -> np.ndarray:
        layout = self.objective.layout
        point = layout.zeros()
        parts = layout.split(point)
        if linear is None:
            parts.intercepts[:], parts.shape[:] = np.split(self.constant, [len(parts.intercepts)])
        else:
            weights = linear.weights_at(self.buckets)
            parts.common[:], parts.rare[:] = weights[: layout.common], weights[layout.common :, : parts.rare.shape[1]]
            parts.intercepts[:], parts.shape[:] = linear.intercepts, linear.shape
        return point

    def linear(self, point: np.ndarray) -> Linear:
        parts = self.objective.layout.split(point)
        rare = np.pad(parts.rare, ((0, 0), (0, parts.common.shape[1] - parts.rare.shape[1])))
        order = np.argsort(self.buckets)
        weights = np.concatenate([parts.common, rare])[order]
        return Linear(self.buckets[order], weights, parts.intercepts.astype(float), parts.shape.astype(float))


Solver = Callable[[Problem, np.ndarray, Settings, Callable[[int, float], None]], lbfgs.Minimum]


@contextmanager
def set_up(examples: Dataset, loss: Loss, settings: Settings) -> Iterator[Problem]:
    """Renumbers the buckets that occur, most frequent first. Under L2 all the others stay at zero."""
    counted = tally.take(examples, settings.bits)
    if not counted.rows:
        raise NoExamplesError
    order = np.argsort(-counted.counts, kind="stable")
    buckets, layout = counted.buckets[order], Layout(loss, len(order))
    examples.require_room(layout.zeros().nbytes, copies=2 * lbfgs.MEMORY + 10)
    constant, hessian = tally.fit_constant(counted, loss)
    l2 = np.array([settings.l2] + [settings.delay_l2] * (loss.family.margins - 1))
    rate = min(counted.label_sum / counted.weight_sum, 1.0)
    scale = max(counted.weight_sum * float(entr(rate) + entr(1 - rate)), 1.0)
    with examples.map(_lay_out, (Positions(buckets), layout.common)).pinned() as blocks:
        precondition = Preconditioner(blocks, layout, counted, counted.counts[order], hessian, l2)
        yield Problem(
            Objective(blocks, layout, l2), precondition, buckets, constant, hessian, counted.weight_sum, scale
        )


def direct(problem: Problem, start: np.ndarray, settings: Settings, on_pass: Callable) -> lbfgs.Minimum:
    tolerance = settings.tolerance * problem.scale
    return lbfgs.minimise(problem.objective, start, problem.precondition, tolerance, settings.max_passes, on_pass)


def fit(
    examples: Dataset,
    loss: Loss,
    settings: Settings,
    start: Linear | None = None,
    name: str = "",
    solve: Solver = direct,
) -> Fit:
    with set_up(examples, loss, settings) as problem:

        def on_pass(number: int, value: float) -> None:
            log.info("  %s pass %d: loss %.6f", name, number, value / problem.weight_sum, extra={"transient": True})

        found = solve(problem, problem.point(start), settings, on_pass)
    passes, gap = len(found.trace), found.gap / problem.scale
    if found.stop_reason == "not_finite":
        raise QualityError(f"The fit of {name} is not finite, so no model was saved. Check the row weights.")
    if found.stop_reason != "converged" and gap > FAR_FROM_CONVERGED:
        raise QualityError(
            f"The fit of {name} is far from converged after {passes} passes ({found.stop_reason}, relative gap "
            f"{gap:.1e}), so no model was saved. Raise training.max_passes or training.l2."
        )
    log.info("  %s: %s after %d passes on %s buckets", name, found.stop_reason, passes, f"{len(problem.buckets):,}")
    linear = problem.linear(found.point)
    return Fit(linear, loss, passes, found.objective, found.stop_reason, gap, found.trace, problem.shared_hessian)


class NoExamplesError(Exception):
    """The caller knows which rows it asked for, and so what to tell the user."""


def _lay_out(block: Block, shared: tuple[Positions, int]) -> Block:
    positions, common = shared
    targets = {name: block[name].astype(np.float32) for name in ("label", "time", "weight", "gaps") if name in block}
    return sparse.lay_out(positions.of(block["buckets"]), common) | targets
