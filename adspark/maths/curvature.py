"""An approximate Hessian, to precondition with and to say how well each parameter is known.

Each field's tokens sum to the intercept, and a cross's to its parents, so among frequent buckets there are many
directions that only the prior holds. A diagonal leaves those flat, and overstates what is known. So the most frequent
buckets get a dense block for each margin and each mode, made from their Gram matrix.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from adspark.maths.design import Design, Point
from adspark.maths.information import Information
from adspark.maths.tally import SHARED_L2

_WALK_HEAD = 512  # buckets in a mode's dense block
_LEAST_STRENGTH = 0.1  # of a parameter's data beside its prior. With less, it gains nothing from the block.
_JITTER = 2e-6  # of the diagonal: more than float32's rounding of the Gram matrix
_TINY = 1e-12


class _Dense(NamedTuple):
    positions: np.ndarray
    diagonal: np.ndarray  # the data's part of it
    factor: np.ndarray  # the lower Cholesky factor. For a margin's means, its intercept comes last.

    @classmethod
    def of(cls, positions: np.ndarray, data: np.ndarray, penalties: np.ndarray) -> "_Dense":
        matrix = data + np.diag(penalties + _JITTER * np.diag(data))
        factor = linalg.cholesky(matrix, lower=True, check_finite=False) if len(matrix) else matrix
        return cls(positions, np.diag(data)[: len(positions)].copy(), factor)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return linalg.cho_solve((self.factor, True), vector, check_finite=False) if len(vector) else vector

    def share_kept(self, penalties: np.ndarray) -> np.ndarray:
        """Of each parameter's curvature, once the parameters that could stand in for it are allowed for."""
        if not len(self.positions):
            return np.zeros(0)
        variances = (linalg.lapack.dtrtri(self.factor, lower=True)[0] ** 2).sum(axis=0)[: len(self.positions)]
        return np.clip((1 / variances - penalties) / np.maximum(self.diagonal, _TINY), 0, 1)


class Curvature:
    """Calling it multiplies a vector by the approximate inverse Hessian."""

    def __init__(self, design: Design, known: Information, shared_hessian: np.ndarray, penalty: np.ndarray) -> None:
        """`shared_hessian` is that of the model without features."""
        self._design, self._penalty, margins = design, penalty, design.loss.family.margins
        squares, self._data = design.basis.power(2).T, design.zeros()
        data, prior = design.split(self._data), design.split(penalty)
        data.means.common[:], data.means.rare[:] = design.mixed(known.common, squares), known.rare
        data.means.intercepts[:] = known.totals

        # A bucket that lives in a few epochs has modes that mimic its mean. That part is taken out of them.
        by_epoch, modes = design.mixed(known.by_epoch[:, :, 0], squares), design.walk.modes
        with_mean = by_epoch @ modes
        self._shear = with_mean / (data.means.common + prior.means.common)[: design.drifting, :1]
        data.walks[:] = np.maximum(by_epoch @ modes**2 - self._shear * with_mean, 0)
        if design.drifting:
            data.delay_walks[:] = known.by_epoch[0, :, 1:].T @ modes**2

        self._inverse = 1 / (self._data + penalty)
        self._means = [
            _of_means(known.gram, data.means.common[:, k], prior.means.common[:, k], known.totals[k])
            for k in range(margins)
        ]
        self._walks = [_of_mode(known.gram, data.walks[:, j], prior.walks[:, j]) for j in range(modes.shape[1])]
        shape = shared_hessian[margins:, margins:]
        self._shape = np.linalg.inv(shape + 0.01 * np.diag(np.diag(shape)))

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        design, result = self._design, self._inverse * vector
        given, solved = design.split(vector), design.split(result)
        for k, dense in enumerate(self._means):
            head = dense.solve(np.append(given.means.common[dense.positions, k], given.means.intercepts[k]))
            solved.means.common[dense.positions, k], solved.means.intercepts[k] = head[:-1], head[-1]
        solved.means.shape[:] = self._shape @ given.means.shape
        if design.drifting:
            walks = self._sheared(given)
            solved.walks[:] = design.split(self._inverse).walks * walks
            for j, dense in enumerate(self._walks):
                solved.walks[dense.positions, j] = dense.solve(walks[dense.positions, j])
            solved.means.common[: design.drifting, 0] -= (self._shear * solved.walks).sum(axis=1)
        return result

    def _sheared(self, gradient: Point) -> np.ndarray:
        return gradient.walks - self._shear * gradient.means.common[: self._design.drifting, :1]

    def measured(self, point: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Near the optimum: each parameter's best value, and its curvature from the data alone.

        One that its prior holds near zero says what the data wants only through its gradient, so it takes a Newton
        step. Those in a dense block stay, since a rough fit's errors would pile up in their flat directions.
        """
        design, best, curvature = self._design, point - self._inverse * gradient, self._data.copy()
        design.split(best).walks[:] = design.split(point).walks - design.split(self._inverse).walks * self._sheared(
            design.split(gradient)
        )
        views = [design.split(vector) for vector in (point, best, curvature, self._penalty)]
        for blocks, (now, moved, data, prior) in [
            (self._means, [view.means.common for view in views]),
            (self._walks, [view.walks for view in views]),
        ]:
            for k, dense in enumerate(blocks):
                moved[dense.positions, k] = now[dense.positions, k]
                data[dense.positions, k] *= dense.share_kept(prior[dense.positions, k])
        return best, curvature


def _strongest(data: np.ndarray, prior: np.ndarray, among: int, most: int) -> np.ndarray:
    strength = data[:among] / prior[:among]
    return np.sort(np.argsort(-strength)[: min(most, int((strength > _LEAST_STRENGTH).sum()))])


def _of_means(gram: np.ndarray, data: np.ndarray, prior: np.ndarray, total: float) -> _Dense:
    """Every margin has the rate's Gram matrix, times one number. Scaling by bucket would bend the flat directions."""
    positions = _strongest(data, prior, len(gram) - 1, len(gram))
    rows = np.append(positions, -1)
    block = gram[np.ix_(rows, rows)] * (total / max(gram[-1, -1], _TINY))
    unsampled = np.append(data[positions], 0) * (np.diag(block) <= 0)
    return _Dense.of(positions, block + np.diag(unsampled), np.append(prior[positions], SHARED_L2))


def _of_mode(gram: np.ndarray, data: np.ndarray, prior: np.ndarray) -> _Dense:
    """A mode's curvature depends on when a bucket's clicks came, so here the Gram matrix gives only correlations."""
    positions = _strongest(data, prior, len(gram) - 1, _WALK_HEAD)
    block = gram[np.ix_(positions, positions)]
    scale = np.sqrt(data[positions] / np.maximum(np.diag(block), _TINY))
    block *= scale * scale[:, None]
    np.fill_diagonal(block, data[positions])
    return _Dense.of(positions, block, prior[positions])
