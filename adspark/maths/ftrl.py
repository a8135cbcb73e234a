"""FTRL-Proximal (McMahan et al., 2013) for an ensemble, on shards whose state is averaged several times a pass.

Per coordinate, w = 0 if |z| ≤ L1, and otherwise (sign(z)·L1 − z) / ((β + √n)/α + L2). With g = p − y,
z += g − w·(√(n + g²) − √n)/α and n += g².

L1 is a threshold on accumulated gradient, of which each of K shards sees 1/K. Averaging weights would therefore zero
most of them, and summing the shards' changes overshoots. Here each shard adds K·g and K·g², as if it stood for all
the others, and z and n are averaged.

A block has its rows' `buckets` end to end, with `offsets`, `label`, `weight` and the one `shard` that it is part of.
"""

import itertools
import logging
import math
import operator
from collections.abc import Generator, Iterable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from adspark.maths import policy, tokens
from adspark.maths.compiled import compiled
from adspark.maths.dataset import Block, Dataset
from adspark.maths.linear import Linear, Positions, sigmoid
from adspark.maths.tally import merge_sparse

log = logging.getLogger(__name__)

A = np.ndarray
BLOCK_ROWS = 2**14  # small enough for a block to stay in cache while each member reads it in its own order
_COPIES = 6  # of the sums, that the driver holds at once
_LOGIT_BINS = np.linspace(-20, 20, 4001)


class Settings(NamedTuple):
    alpha: float
    beta: float
    l1: float | tuple[float, ...]  # or one for each member
    l2: float
    members: int
    passes: int
    shards: int
    rounds: int
    seed: int


class State(NamedTuple):
    buckets: A  # ascending: every bucket seen, whether or not it has passed L1
    sums: A  # float64[members, buckets + 1, (z, n)]; the last is the bias, which has no penalty
    passes: int

    @classmethod
    def empty(cls, members: int) -> "State":
        return cls(np.zeros(0, np.int32), np.zeros((members, 1, 2)), 0)

    def with_bias(self, bias: float, settings: Settings) -> "State":
        """For a state that has learned nothing."""
        sums = self.sums.copy()
        sums[:, -1, 0] = -bias * settings.beta / settings.alpha
        return self._replace(sums=sums)

    def covering(self, buckets: A) -> "State":
        united = np.union1d(self.buckets, buckets).astype(np.int32)
        sums = np.zeros((len(self.sums), len(united) + 1, 2))
        sums[:, np.append(np.searchsorted(united, self.buckets), -1)] = self.sums
        return State(united, sums, self.passes)

    def linear(self, settings: Settings) -> Linear:
        z, rate = self.sums[..., 0].T, (settings.beta + np.sqrt(self.sums[..., 1].T)) / settings.alpha
        l1 = np.asarray(settings.l1)
        weights = (np.clip(z[:-1], -l1, l1) - z[:-1]) / (rate[:-1] + settings.l2)
        used = weights.any(axis=1)
        return Linear(self.buckets[used], weights[used].astype(np.float32), -z[-1] / rate[-1], np.zeros(0))


@compiled(fastmath={"reassoc", "contract", "nsz"})
def _learn(positions: A, offsets: A, label: A, weight: A, order: A, work: A, constants: A) -> float:
    """Updates one member's `work`, which holds z and √n, with the rows in `order`. Returns their loss beforehand."""
    alpha, beta, l1, l2, shards = constants
    step, bias, loss_sum = 1 / alpha, len(work) - 1, 0.0
    size = 0
    for row in order:
        size = max(size, offsets[row + 1] - offsets[row])
    # A row's sums are copied side by side, so that the divisions and roots run in SIMD lanes.
    z, root, w = np.zeros(size + 4), np.zeros(size + 4), np.zeros(size + 4)
    for row in order:
        first, count = np.uintp(offsets[row]), np.uintp(offsets[row + 1] - offsets[row])
        for k in range(count):
            z[k], root[k] = work[positions[first + k], 0], work[positions[first + k], 1]
        margin = w_bias = -work[bias, 0] / ((beta + work[bias, 1]) * step)
        for k in range(count):
            w[k] = (min(max(z[k], -l1), l1) - z[k]) / ((beta + root[k]) * step + l2)
            margin += w[k]
        small = math.exp(-abs(margin))
        loss_sum += weight[row] * (max(margin, 0.0) + math.log(1.0 + small) - label[row] * margin)
        g = weight[row] * ((1.0 if margin > 0 else small) / (1.0 + small) - label[row])
        z[count], root[count], w[count] = work[bias, 0], work[bias, 1], w_bias
        for k in range(count + np.uintp(1)):
            grown = math.sqrt(root[k] * root[k] + shards * g * g)
            z[k] += shards * g - (grown - root[k]) * step * w[k]
            root[k] = grown
        for k in range(count):
            work[positions[first + k], 0], work[positions[first + k], 1] = z[k], root[k]
        work[bias, 0], work[bias, 1] = z[count], root[count]
    return loss_sum


@compiled()
def _collect(work: A, start: A, change: A) -> None:
    """Adds what a shard has learned to `change`, in terms of z and n, and resets `work` for the next shard."""
    for k in range(len(work)):
        if work[k, 0] != start[k, 0] or work[k, 1] != start[k, 1]:
            change[k, 0] += work[k, 0] - start[k, 0]
            change[k, 1] += (work[k, 1] - start[k, 1]) * (work[k, 1] + start[k, 1])
            work[k, 0], work[k, 1] = start[k, 0], start[k, 1]


def order(rows: int, seed: int, member: int, pass_number: int, part: int, parts: int) -> A:
    """One part of a member's shuffle for one pass. Rows are already in the order of a hash, so a stride will do."""
    random = np.random.default_rng([seed, member, pass_number])
    offset, stride = random.integers(rows, size=2).tolist()
    stride = next(stride for stride in itertools.count(stride) if math.gcd(stride, rows) == 1)
    return (offset + stride * np.arange(rows * part // parts, rows * (part + 1) // parts)) % rows


def one_round(blocks: Iterable[Block], shared: tuple[A, Settings, int, int]) -> tuple[A, A]:
    """The summed changes of this partition's shards, and its loss and weight. Each shard starts from the same sums."""
    sums, settings, pass_number, part = shared
    shards = [list(group) for _, group in itertools.groupby(blocks, lambda block: block["shard"][0])]
    change, totals = np.zeros(sums.shape), np.zeros(2)
    for member, l1 in enumerate(np.broadcast_to(settings.l1, settings.members)):
        constants = np.array([settings.alpha, settings.beta, l1, settings.l2, settings.shards], float)
        start = np.column_stack([sums[member, :, 0], np.sqrt(sums[member, :, 1])])
        work = start.copy()
        for shard in shards:
            for block in shard:
                rows = order(len(block["label"]), settings.seed, member, pass_number, part, settings.rounds)
                columns = (block[name] for name in ("positions", "offsets", "label", "weight"))
                totals += _learn(*columns, rows, work, constants), block["weight"][rows].sum()
            _collect(work, start, change[member])
    return change, totals


def train(examples: Dataset, settings: Settings, state: State) -> tuple[State, list[float]]:
    """The state after `settings.passes` more passes, and each pass's progressive log loss."""
    losses, reached = [], state
    for reached, loss in each_pass(examples, settings, state):  # noqa: B007
        losses.append(loss)
        is_last = len(losses) == settings.passes
        log.info(
            "  pass %d of %d: progressive loss %.5f",
            len(losses),
            settings.passes,
            loss,
            extra={"transient": not is_last},
        )
    return reached, losses


def each_pass(examples: Dataset, settings: Settings, state: State) -> Generator[tuple[State, float], None, None]:
    state = state.covering(occurrences(examples)[0])
    examples.require_room(state.sums.nbytes, _COPIES * state.sums.nbytes)
    if settings.shards == 1:
        settings = settings._replace(rounds=1)  # there is nothing to average
    sums = state.sums
    with examples.map(_renumber, Positions(state.buckets)).pinned() as blocks:
        for number in range(state.passes, state.passes + settings.passes):
            totals = np.zeros(2)
            for part in range(settings.rounds):
                shared = sums, settings, number, part
                change, seen = blocks.aggregate(one_round, lambda a, b: (a[0] + b[0], a[1] + b[1]), shared, sums.nbytes)
                sums, totals = sums + change / settings.shards, totals + seen
            yield State(state.buckets, sums, number + 1), float(totals[0] / totals[1])


def occurrences(examples: Dataset) -> tuple[A, A]:
    """The buckets that occur, and how often."""
    return examples.aggregate(_distinct, merge_sparse)


def _distinct(blocks: Iterable[Block], _: None) -> tuple[A, A]:
    found = np.zeros(0, np.int32), np.zeros(0, np.int64)
    for block in blocks:
        found = merge_sparse(found, np.unique(block["buckets"], return_counts=True))
    return found


def _renumber(block: Block, positions: Positions) -> Block:
    kept = {name: block[name] for name in ("offsets", "label", "weight", "shard")}
    return kept | {"positions": positions.of(block["buckets"]).astype(np.uint32)}


def calibration_offset(examples: Dataset, linear: Linear) -> float:
    """What to add to the log-odds of the ensemble's mean, so that it predicts as many clicks as there were.

    Averaging shards, and L1, leave the bias a little off.
    """

    def histogram(blocks: Iterable[Block], linear: Linear) -> A:
        sums = np.zeros((3, len(_LOGIT_BINS) + 1))
        for block in blocks:
            margins = tokens.margins(block["buckets"], block["offsets"], *linear.table, linear.intercepts)
            logit = policy.log_odds(margins)
            cell = np.searchsorted(_LOGIT_BINS, logit)
            sums += [np.bincount(cell, block["weight"] * x, sums.shape[1]) for x in (1, logit, block["label"])]
        return sums

    sums = examples.aggregate(histogram, operator.add, linear)
    weight, logit_sum, clicks = sums[:, sums[0] > 0]
    return optimize.brentq(lambda offset: weight @ sigmoid(logit_sum / weight + offset) - clicks.sum(), -80, 80)
