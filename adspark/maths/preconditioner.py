"""An approximate inverse Hessian: exact in shape for the most frequent buckets, diagonal for the rest.

Each field's tokens sum to the intercept, and a cross's to its parents, so among frequent buckets there are many
directions that only the penalty holds. Scaling by counts leaves those flat; the buckets' Gram matrix does not.
"""

import operator
from collections.abc import Iterable

import numpy as np
from scipy import linalg

from adspark.maths import sparse
from adspark.maths.dataset import Block, Dataset
from adspark.maths.objective import Layout
from adspark.maths.tally import SHARED_L2, Tally

_HEAD = 2048
_SAMPLE_ROWS = 400_000


class Preconditioner:
    def __init__(
        self, blocks: Dataset, layout: Layout, tally: Tally, counts: np.ndarray, hessian: np.ndarray, l2: np.ndarray
    ) -> None:
        """`counts` is by position, and `hessian` is that of the model without features."""
        self._layout = layout
        margins = layout.loss.family.margins
        curvature = np.diag(hessian)[:margins] / tally.rows  # of an average row, for each margin
        self._diagonal = layout.zeros()
        parts = layout.split(self._diagonal)
        lanes = parts.rare.shape[1]
        parts.common[:] = 1 / (l2 + counts[: layout.common, None] * curvature)
        parts.rare[:] = 1 / (l2[:lanes] + counts[layout.common :, None] * curvature[:lanes].astype(np.float32))

        # A bucket whose data weighs less than its penalty gains nothing from the Gram matrix.
        self._head = int(np.count_nonzero(counts[:_HEAD] * curvature.max() > l2.min()))
        gram = _gram(blocks, self._head, min(1.0, _SAMPLE_ROWS / tally.rows))
        gram *= tally.rows / gram[-1, -1]
        self._factors = []
        for lane in range(margins):
            ridge = np.append(np.full(self._head, l2[lane]), SHARED_L2) + 1e-6 * curvature[lane] * np.diag(gram)
            self._factors.append(linalg.cho_factor(curvature[lane] * gram + np.diag(ridge), check_finite=False))
        shape = hessian[margins:, margins:]
        self._shape = np.linalg.inv(shape + 0.01 * np.diag(np.diag(shape)))

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        result = self._diagonal * vector
        given, solved = self._layout.split(vector), self._layout.split(result)
        for lane, factor in enumerate(self._factors):
            head = np.append(given.common[: self._head, lane], given.intercepts[lane])
            head = linalg.cho_solve(factor, head, check_finite=False)
            solved.common[: self._head, lane], solved.intercepts[lane] = head[:-1], head[-1]
        solved.shape[:] = self._shape @ given.shape
        return result


def _gram(blocks: Dataset, size: int, share: float) -> np.ndarray:
    def accumulate(blocks: Iterable[Block], _: None) -> np.ndarray:
        gram = np.zeros((size + 1, size + 1))
        for block in blocks:
            sample = slice(None, None, round(1 / share))
            sparse.add_gram(block["common"][sample].copy(), block["weight"][sample].copy(), gram)
        return gram.astype(np.float32)

    return blocks.aggregate(accumulate, operator.add, result_bytes=4 * size**2).astype(float)
