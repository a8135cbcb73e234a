"""Compiled hashing of `name:value` tokens, in bulk. `adspark.serving.placement` does the same for one candidate.

Spark's own `transform(split(…), xxhash64)` is interpreted, token by token, and the `xxhash` package costs a Python
call for each. So XXH64 is written out here, from its specification.
"""

import numpy as np

from adspark.maths.compiled import compiled

A = np.ndarray
U = np.uint64
_P1, _P2, _P3 = U(0x9E3779B185EBCA87), U(0xC2B2AE3D27D4EB4F), U(0x165667B19E3779F9)
_P4, _P5 = U(0x85EBCA77C2B2AE63), U(0x27D4EB2F165667C5)
_SPACE, _COLON, _ZERO, _NINE, _PLUS, _MINUS, _DOT, _E = b" :09+-.e"

SOUND, MALFORMED, TOO_MANY = range(3)

_helper = compiled(_nrt=False)  # allocates nothing, so it need not count references to its arrays


@compiled("uint64(uint64, int64)")  # a signature, or each literal count would be compiled anew
def _rotate(x: U, bits: int) -> U:
    return (x << U(bits)) | (x >> U(64 - bits))


@_helper
def _round(state: U, word: U) -> U:
    return _rotate(state + word * _P2, 31) * _P1


@_helper
def _word(data: A, at: int, size: int) -> U:
    word = U(0)
    for k in range(size):
        word |= U(data[U(at + k)]) << U(8 * k)
    return word


@_helper
def _stripes(data: A, at: int, end: int, seed: U) -> U:
    a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
    for k in range(4 * ((end - at) // 32)):
        a, b, c, d = b, c, d, _round(a, _word(data, at + 8 * k, 8))
    state = _rotate(a, 1) + _rotate(b, 7) + _rotate(c, 12) + _rotate(d, 18)
    for lane in (a, b, c, d):
        state = (state ^ _round(U(0), lane)) * _P1 + _P4
    return state


@_helper
def _xxh64(data: A, at: int, end: int, seed: U) -> U:
    size = end - at
    state = (_stripes(data, at, end, seed) if size >= 32 else seed + _P5) + U(size)
    at += size - size % 32
    while at + 8 <= end:
        state = _rotate(state ^ _round(U(0), _word(data, at, 8)), 27) * _P1 + _P4
        at += 8
    if at + 4 <= end:
        state = _rotate(state ^ _word(data, at, 4) * _P1, 23) * _P2 + _P3
        at += 4
    for k in range(at, end):
        state = _rotate(state ^ U(data[U(k)]) * _P5, 11) * _P1
    state = (state ^ state >> U(33)) * _P2
    state = (state ^ state >> U(29)) * _P3
    return state ^ state >> U(32)


@_helper
def _past_digits(data: A, at: int, end: int) -> int:
    while at < end and _ZERO <= data[at] <= _NINE:
        at += 1
    return at


@_helper
def _is_numeric(data: A, at: int, colon: int, end: int) -> bool:
    """The challenge's form: digits, a colon, and a decimal number."""
    if colon == at or colon + 1 >= end or _past_digits(data, at, end) != colon:
        return False
    first = colon + 1 + (data[colon + 1] == _PLUS or data[colon + 1] == _MINUS)
    at = _past_digits(data, first, end)
    has_dot = at < end and data[at] == _DOT
    at = _past_digits(data, at + has_dot, end)
    if at - first == has_dot:
        return False
    if at + 1 < end and data[at] | 32 == _E:
        first = at + 1 + (data[at + 1] == _PLUS or data[at + 1] == _MINUS)
        return first < _past_digits(data, first, end) == end
    return at == end


@_helper
def _token_at(data: A, at: int, stop: int) -> tuple[int, int, int]:
    """Its end, its first colon or else its end, and how many of its bytes are not digits."""
    end, colon, non_digits = at, stop, 0
    while end < stop and data[U(end)] > _SPACE:  # an unsigned index is not tested for being negative
        byte = data[U(end)]
        non_digits += (byte < _ZERO) | (byte > _NINE)
        if byte == _COLON:
            colon = min(colon, end)
        end += 1
    return end, min(colon, end), non_digits


@_helper
def _sort_distinct(values: A, first: int, stop: int) -> int:
    """In place; returns the new end. Shell sort, which for a few dozen values is plain insertion."""
    gap = (stop - first) // 32 + 1
    while gap:
        for k in range(first + gap, stop):
            value, j = values[k], k
            while j >= first + gap and values[U(j - gap)] > value:
                values[U(j)] = values[U(j - gap)]
                j -= gap
            values[j] = value
        gap = (gap + 1) // 3
    end = min(first + 1, stop)
    for k in range(first + 1, stop):
        values[end] = values[k]
        end += values[k] != values[end - 1]
    return end


@compiled()
def hash_rows(
    data: A, bounds: A, extra: A, wanted: A, dropped: A, binary: bool, numeric: bool, seed: U, mask: U, limit: int
) -> tuple[A, A, A]:
    """Each row's distinct buckets in ascending order, as values and offsets, and each row's state.

    Row i is the text `data[bounds[i]:bounds[i + 1]]`, and `extra[i]` holds further buckets. A row that is not `wanted`
    is only checked. `dropped` holds the hashes of names to skip.
    """
    rows = len(bounds) - 1
    buckets = np.empty((bounds[-1] - bounds[0] + rows) // 2 + extra.size + 1, np.int32)
    offsets, states, used = np.zeros(rows + 1, np.int64), np.zeros(rows, np.int8), 0
    for row in range(rows):
        at, stop, count = np.int64(bounds[row]), np.int64(bounds[row + 1]), 0
        while at < stop:
            end, colon, non_digits = _token_at(data, at, stop)
            if end > at:
                count += 1
                is_two_integers = non_digits == 1 and at < colon < end - 1
                if numeric and not (is_two_integers or _is_numeric(data, at, colon, end)):
                    states[row] = MALFORMED
                if wanted[row] and count <= limit:
                    digest, keep = _xxh64(data, at, colon, seed), True
                    for name in dropped:
                        keep &= name != digest
                    if not binary and colon < end:
                        digest = _xxh64(data, colon + 1, end, digest)
                    buckets[used] = digest & mask
                    used += keep
            at = end + 1
        if count > limit:
            states[row] = TOO_MANY
        if wanted[row]:
            for k in range(extra.shape[1]):
                buckets[used + k] = extra[row, k]
            used = _sort_distinct(buckets, offsets[row], used + extra.shape[1])
        offsets[row + 1] = used
    return buckets[:used], offsets, states


@compiled()
def margins(buckets: A, offsets: A, rows: A, weights: A, intercepts: A) -> A:
    """Candidates × members. `rows` and `weights` are a `Linear`'s table."""
    result = np.zeros((len(offsets) - 1, len(intercepts)))
    for row in range(len(result)):
        for k in range(offsets[row], offsets[row + 1]):
            position = rows[min(int(buckets[k]), len(rows) - 1)]
            if position:
                for member in range(len(intercepts)):
                    result[row, member] += weights[position, member]
        for member in range(len(intercepts)):
            result[row, member] += intercepts[member]
    return result
