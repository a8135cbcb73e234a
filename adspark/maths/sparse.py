"""The design matrix of a block, laid out for the processor's cache, and its products with vectors.

Buckets are renumbered by falling frequency. The *common* ones, the first 65,535, carry most tokens: they are stored
as 16-bit numbers, row by row, and their weights (four lanes each, 1 MiB in all) stay in cache. Tokens of *rare*
buckets are listed apart in bucket order, so that their weights are read in one sweep.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from adspark.maths.compiled import compiled
from adspark.maths.dataset import Block

MAX_COMMON = 2**16 - 1
MAX_ROWS = 2**16
_INTERLEAVE = 16  # rows summed side by side, so that no addition waits for the one before
_TICKET_BITS = 30  # so that a ticket fits in an int32

A = np.ndarray


def lay_out(positions: A, common: int) -> Block:
    """`positions` is rows × tokens. In the table, a rare token points at the spare row after the common ones."""
    assert len(positions) <= MAX_ROWS
    rare = np.flatnonzero(positions >= common)
    keys = np.sort((positions.take(rare).astype(np.int64) - common) << 16 | rare // positions.shape[1])
    return {
        "common": np.minimum(positions, common).astype(np.uint16),
        "rare": (keys >> 16).astype(np.uint32),
        "rare_row": keys.astype(np.uint16),
    }


@intrinsic
def _add_lanes(_: Any, target: Any, i: Any, source: Any, j: Any) -> Any:
    """target[i, :] += source[j, :] on float32[:, 4], as one SIMD addition; numba would emit four."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def address(k: int) -> Any:
            data = context.make_array(signature.args[k])(context, builder, arguments[k]).data
            return builder.gep(builder.bitcast(data, ir.VectorType(ir.FloatType(), 4).as_pointer()), [arguments[k + 1]])

        total = builder.fadd(builder.load(address(0), align=4), builder.load(address(2), align=4))
        builder.store(total, address(0), align=4)
        return context.get_dummy_value()

    return types.void(target, types.intp, source, types.intp), generate


@compiled()
def gather(common: A, rare: A, rare_row: A, common_weights: A, rare_weights: A, margins: A) -> None:
    """margins += X · weights."""
    rows, tokens = common.shape
    for first in range(0, rows, _INTERLEAVE):
        for token in range(tokens):
            for row in range(first, min(first + _INTERLEAVE, rows)):
                _add_lanes(margins, row, common_weights, common[np.uintp(row), np.uintp(token)])
    for lane in range(rare_weights.shape[1]):
        for k in range(len(rare)):
            margins[rare_row[k], lane] += rare_weights[rare[k], lane]


@compiled()
def scatter(common: A, rare: A, rare_row: A, d_margins: A, d_common: A, d_rare: A) -> None:
    """gradient += Xᵀ · d_margins."""
    rows, tokens = common.shape
    for row in range(rows):
        for token in range(tokens):
            _add_lanes(d_common, common[row, token], d_margins, row)
    for lane in range(d_rare.shape[1]):
        for k in range(len(rare)):
            d_rare[rare[k], lane] += d_margins[rare_row[k], lane]


@compiled()
def add_half_gram(common: A, weight: A, half: A) -> None:
    """Adds to `half`, whose sum with its transpose is Xᵀ · diag(weight) · X for the first buckets and, last, a column
    of ones."""
    size = len(half) - 1
    present = np.empty(common.shape[1] + 1, np.uintp)
    for row in range(len(common)):
        present[0], count = size, 1
        for position in common[row]:
            if position < size:
                present[count] = position
                count += 1
        for a in range(count):
            half[present[a], present[a]] += weight[row] / 2
            for b in range(a):
                half[present[b], present[a]] += weight[row]


@compiled()
def multiplicative_hash(keys: Any, bits: int) -> Any:
    """Of one uint64, or of an array of them. The factor is 2^64 divided by the golden ratio."""
    return keys * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)


@compiled()
def count_buckets(buckets: A, found: A) -> None:
    """`found` has, for each bucket, its count, which stops at the largest that fits, and its highest ticket.

    A ticket is a hash of the row, changed so that it leaves the token's field when divided by the number of fields.
    """
    rows, fields = buckets.shape
    for row in range(rows):
        lot = np.int64(multiplicative_hash(np.uint64(buckets[row].sum()), _TICKET_BITS))
        first_ticket = lot - lot % max(fields, 1)
        for field in range(fields):
            bucket = np.uintp(buckets[row, field])
            found[bucket, 0] += found[bucket, 0] < 2**31 - 1
            found[bucket, 1] = max(found[bucket, 1], first_ticket + field)


@compiled()
def move_to_cells(positions: A, shift: A, drifting: int, common: int, common_cells: int) -> None:
    """In place: a drifting bucket moves by its row's `shift`, and a rare one past the cells that this takes."""
    for row in range(len(positions)):
        for token in range(positions.shape[1]):
            position = positions[row, token]
            positions[row, token] += (
                shift[row] if position < drifting else (common_cells - common) * (position >= common)
            )
