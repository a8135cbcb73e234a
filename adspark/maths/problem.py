"""The objective of a fit, on blocks that are laid out for many passes.

    Σ weight · loss(margins, shape) + Σ penalty/2 · parameter²

Sums are never divided by the rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from scipy.special import entr

from adspark.maths import folding, lbfgs, tally
from adspark.maths.curvature import Curvature
from adspark.maths.dataset import Dataset
from adspark.maths.design import Design
from adspark.maths.information import Information, head_size
from adspark.maths.linear import Linear
from adspark.maths.losses import Loss
from adspark.maths.objective import data_term
from adspark.maths.priors import Priors
from adspark.maths.structure import Structure, with_own_tokens

# The most that the driver holds at once, as measured.
_VECTORS = 2 * lbfgs.MEMORY + 34  # of parameters, while it folds them into a model
_WORKING_MATRICES = 5  # like the Gram matrix, beside each margin's old and new factor in the preconditioner


class NoExamplesError(Exception):
    """The caller knows which rows it asked for, and so what to tell the user."""


@dataclass
class Problem:
    blocks: Dataset
    design: Design
    constant: np.ndarray  # the intercepts and shape that fit best without features
    shared_hessian: np.ndarray
    weight_sum: float
    scale: float  # the labels' entropy, which gaps are relative to: a density's objective can be near zero
    passes: int = 0
    memory: lbfgs.Memory = field(default_factory=lbfgs.Memory)
    penalty: np.ndarray = field(init=False)
    precondition: Curvature = field(init=False)
    _last: tuple[np.ndarray, float, np.ndarray] | None = None

    def start(self, linear: Linear | None) -> np.ndarray:
        if linear is not None:
            return folding.to_point(self.design, linear)
        point = self.design.zeros()
        means = self.design.split(point).means
        means.intercepts[:], means.shape[:] = np.split(self.constant, [len(means.intercepts)])
        return point

    def use(self, priors: Priors, known: Information) -> None:
        penalty = priors.penalty(self.design)
        if self.memory.pairs:
            self.memory.add_to_diagonal(penalty - self.penalty)
        self.penalty = penalty
        self.precondition = Curvature(self.design, known, self.shared_hessian, penalty)

    def objective(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """A round starts where the last one ended, so that point's data term is kept."""
        if self._last is None or self._last[0] is not point:
            loss_sum, gradient = data_term(self.blocks, self.design.cell_layout, self.design.to_cells(point))
            self._last, self.passes = (point, loss_sum, self.design.from_cells(gradient)), self.passes + 1
        return self.penalised(*self._last)

    def penalised(self, point: np.ndarray, loss_sum: float, gradient: np.ndarray) -> tuple[float, np.ndarray]:
        pull = self.penalty * point
        return loss_sum + float(np.einsum("i,i", pull, point, dtype=float)) / 2, np.add(pull, gradient, out=pull)


@contextmanager
def set_up(examples: Dataset, loss: Loss, structure: Structure, bits: int) -> Iterator[Problem]:
    """Only the buckets that occur get parameters. Under the prior, all the others stay at zero."""
    if structure.own_fields:
        examples = examples.map(with_own_tokens, (structure, bits))
    counted = tally.take(examples, bits)
    if not counted.rows:
        raise NoExamplesError
    design = Design(counted, loss, structure, bits)
    examples.require_room(design.zeros().nbytes, _peak_bytes(design))
    constant, hessian = tally.fit_constant(counted, loss)
    rate = min(counted.label_sum / counted.weight_sum, 1.0)
    entropy = counted.weight_sum * float(entr(rate) + entr(1 - rate))
    scale = max(counted.label_sum if loss.family.is_of_amounts else entropy, 1.0)
    with examples.map(lambda block, cells: cells.lay_out(block), design.cells).pinned() as blocks:
        yield Problem(blocks, design, constant, hessian, counted.weight_sum, scale)


def _peak_bytes(design: Design) -> int:
    matrices = 2 * design.loss.family.margins + _WORKING_MATRICES
    return _VECTORS * design.zeros().nbytes + matrices * np.dtype(float).itemsize * head_size(design) ** 2
