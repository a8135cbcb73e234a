"""How a model's parameters give the weights that the executors see.

The executors know only *cells*, one weight for each margin. A bucket has one cell or, if it drifts, one for each epoch.
So a pass costs about the same with drift as without. The rest happens on the driver, as a linear map from parameters
that are independent under the prior:

    cell(bucket, epoch) = Σ basis[bucket, ·] · (mean[·] + Σ modes[epoch, j] · coefficient[·, j])

The basis is the identity, except among the shocks and among the bins of a numeric field. Only the rate drifts, except
for the constant, whose delay does too.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse as scipy_sparse
from scipy.sparse.linalg import splu

from adspark.maths import drift, ladders, sparse
from adspark.maths.dataset import Block
from adspark.maths.drift import Walk
from adspark.maths.ladders import Ladder
from adspark.maths.linear import Positions
from adspark.maths.losses import Loss
from adspark.maths.objective import Layout, Parts
from adspark.maths.structure import Structure, constant_bucket, parent_buckets
from adspark.maths.tally import Tally

MOST_DRIFTING = 4096  # buckets. With a cell for each epoch, they take half of the cells that fit in the cache.
_MOST_RUNGS = 1536  # in all the ladders. They must fit in the preconditioner's dense block.
_LEAST_TO_DRIFT = 20  # rows
_OWNERS_PRIORITY = 8  # an advertiser or campaign is chosen to drift before a token this many times as frequent
_TARGETS = ("label", "time", "weight", "gaps", "exposure")


class Point(NamedTuple):
    """Views into one vector of parameters."""

    means: Parts
    walks: np.ndarray  # [drifting position, mode]
    delay_walks: np.ndarray  # [margin after the first, mode]: the constant's


class Rungs(NamedTuple):
    """The bins of a ladder that occur."""

    ladder: Ladder
    places: np.ndarray  # on the ladder
    positions: slice


class Cells(NamedTuple):
    """What an executor needs to turn a block's buckets into cells."""

    positions: Positions
    common: int  # buckets
    drifting: int
    epoch_starts: np.ndarray

    @property
    def common_cells(self) -> int:
        return self.common + self.drifting * (len(self.epoch_starts) - 1)

    def lay_out(self, block: Block) -> Block:
        """The youngest epoch has the buckets' own cells. The others' follow the common buckets, before the rare."""
        cells = self.positions.of(block["buckets"])
        if self.common_cells > self.common:
            epoch = drift.epoch_of(block["age"], self.epoch_starts)
            shift = np.where(epoch > 0, self.common + (epoch - 1) * self.drifting, 0).astype(np.int32)
            sparse.move_to_cells(cells, shift, self.drifting, self.common, self.common_cells)
        targets = {name: block[name].astype(np.float32) for name in _TARGETS if name in block}
        return sparse.lay_out(cells, self.common_cells) | targets

    @property
    def position_of_cell(self) -> np.ndarray:
        """For the common cells, and for the spare one after them."""
        older = np.tile(np.arange(self.drifting), len(self.epoch_starts) - 1)
        return np.concatenate([np.arange(self.common), older, [sparse.MAX_COMMON]]).astype(np.uint16)


class Design:
    """Buckets are in order of position: the constant, the shocks, numeric bins, and then by falling frequency."""

    def __init__(self, counted: Tally, loss: Loss, structure: Structure, bits: int) -> None:
        self.loss, self.structure, self.bits, self.field_count = loss, structure, bits, counted.field_count
        self.rows = counted.rows
        self.token_fields = counted.field_count - structure.own_fields  # those that the bidder has
        self.constant_field, self.shock_field = (
            (self.field_count - 2, self.field_count - 1) if structure.drifts else (-1, -1)
        )
        self.owner_fields = [*structure.owners, *([self.token_fields] if structure.families else [])]
        self.walk = Walk.over(counted.epoch_weights, counted.oldest_days) if structure.drifts else Walk.still()

        of_time = np.flatnonzero(np.isin(counted.fields, [self.constant_field, self.shock_field]))
        self.shocks = slice(min(len(of_time), 1), len(of_time))
        self.rungs, of_ladders = _rungs(counted, structure, len(of_time))
        leading = np.concatenate([of_time, *of_ladders])
        priority = counted.counts * np.where(np.isin(counted.fields, self.owner_fields), _OWNERS_PRIORITY, 1)
        priority[leading] = np.inf
        order = np.append(leading, np.argsort(-priority, kind="stable")[len(leading) :])
        self.buckets, self.fields, self.counts = counted.buckets[order], counted.fields[order], counted.counts[order]

        older_epochs = len(self.walk.starts) - 1
        self.drifting = min(int((priority >= _LEAST_TO_DRIFT).sum()), MOST_DRIFTING) if older_epochs else 0
        common = min(len(order), sparse.MAX_COMMON - self.drifting * older_epochs)
        self.cells = Cells(Positions(self.buckets), common, self.drifting, self.walk.starts)
        self.layout = Layout(loss, len(order), common)
        self.cell_layout = Layout(loss, len(order) + self.drifting * older_epochs, self.cells.common_cells)

        blocks = [ladders.basis(rungs.places, self.counts[rungs.positions].astype(float)) for rungs in self.rungs]
        if structure.drifts:
            self.shock_numbers = self.buckets[self.shocks] - constant_bucket(bits) - 1
            self.shock_basis = drift.shock_basis(self.shock_numbers)
            blocks = [np.ones((1, 1)), self.shock_basis, *blocks]
        self.basis = scipy_sparse.block_diag([np.zeros((0, 0)), *blocks], "csr", np.float32)  # of the first positions

    @property
    def is_of_time(self) -> np.ndarray:
        """By field: the constant and the shocks, which all rows share."""
        return np.isin(np.arange(self.field_count), [self.constant_field, self.shock_field])

    @property
    def has_last_day(self) -> bool:
        """Whether the first shock is that of the day before the cut-off, and there are older epochs to compare with."""
        return bool(self.drifting and self.shock_numbers[0] == 0)

    def families(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the buckets that have a parent, and those of their parents."""
        if (families := self.structure.families) is None:
            return np.zeros(0, int), np.zeros(0, int)
        positions = Positions(self.buckets)
        children, parents = positions.of(families.children), positions.of(parent_buckets(families, self.bits))
        occur = (children >= 0) & (parents >= 0)
        return children[occur], parents[occur]

    def zeros(self) -> np.ndarray:
        walks = (self.drifting + self.loss.family.margins - 1) * self.walk.modes.shape[1]
        return np.zeros(self.layout.size + walks, np.float32)

    def split(self, vector: np.ndarray) -> Point:
        modes = self.walk.modes.shape[1]
        walks = vector[self.layout.size :].reshape(self.drifting + self.loss.family.margins - 1, modes)
        return Point(self.layout.split(vector[: self.layout.size]), walks[: self.drifting], walks[self.drifting :])

    def mixed(self, values: np.ndarray, matrix: scipy_sparse.csr_matrix | None = None) -> np.ndarray:
        """Rows by position, multiplied by the basis, or by another matrix of its shape."""
        size, values = self.basis.shape[0], values.copy()
        if size and len(values):
            values[:size] = (self.basis if matrix is None else matrix) @ values[:size]
        return values

    def unmixed(self, values: np.ndarray) -> np.ndarray:
        size, values = self.basis.shape[0], values.astype(float)
        if size and len(values):
            values[:size] = splu(scipy_sparse.csc_matrix(self.basis, dtype=float)).solve(values[:size])
        return values

    def by_epoch(self, cells: np.ndarray) -> np.ndarray:
        """[epoch, drifting position, …] from the common cells."""
        older = cells[self.cells.common :].reshape(len(self.walk.starts) - 1, self.drifting, *cells.shape[1:])
        return np.concatenate([cells[None, : self.drifting], older])

    def by_position(self, cells: np.ndarray) -> np.ndarray:
        """The common cells' rows, each bucket's summed over its epochs."""
        sums = cells[: self.cells.common].copy()
        sums[: self.drifting] = self.by_epoch(cells).sum(axis=0)
        return sums

    def to_cells(self, vector: np.ndarray) -> np.ndarray:
        point, result = self.split(vector), self.cell_layout.zeros()
        cells, common = self.cell_layout.split(result), self.cells.common
        cells.rare[:], cells.intercepts[:], cells.shape[:] = point.means[1:]
        cells.common[:common] = self.mixed(point.means.common)
        if self.drifting:
            by_epoch = np.repeat(cells.common[None, : self.drifting], len(self.walk.starts), axis=0)
            by_epoch[:, :, 0] += self.walk.modes @ self.mixed(point.walks).T
            by_epoch[:, 0, 1:] += self.walk.modes @ point.delay_walks.T
            cells.common[: self.drifting] = by_epoch[0]
            cells.common[common:] = by_epoch[1:].reshape(-1, by_epoch.shape[2])
        return result

    def from_cells(self, gradient: np.ndarray) -> np.ndarray:
        """The transpose of `to_cells`."""
        cells, result = self.cell_layout.split(gradient), self.zeros()
        point = self.split(result)
        point.means.rare[:], point.means.intercepts[:], point.means.shape[:] = cells[1:]
        point.means.common[:] = self.mixed(self.by_position(cells.common), self.basis.T)
        if self.drifting:
            by_epoch = self.by_epoch(cells.common)
            point.walks[:] = self.mixed(by_epoch[:, :, 0].T @ self.walk.modes, self.basis.T)
            point.delay_walks[:] = by_epoch[:, 0, 1:].T @ self.walk.modes
        return result


def _rungs(counted: Tally, structure: Structure, first: int) -> tuple[list[Rungs], list[np.ndarray]]:
    """The ladders' rungs, at positions from `first` on, and their indices in the tally."""
    found, indices, last = [], [], first + _MOST_RUNGS
    for ladder in structure.ladders:
        index = np.minimum(np.searchsorted(counted.buckets, ladder.buckets), len(counted.buckets) - 1)
        occurs = (counted.buckets[index] == ladder.buckets) & (counted.fields[index] == ladder.field)
        places = np.flatnonzero(occurs)
        # With few bits, a bin that occurs may share its bucket with others. Then its place is not known.
        is_clear = len(np.unique(ladder.buckets[places])) == len(places)
        if is_clear and 1 < len(places) <= last - first:
            found.append(Rungs(ladder, places, slice(first, first + len(places))))
            indices.append(index[places])
            first += len(places)
    return found, indices
