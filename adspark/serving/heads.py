"""A model's heads as stored arrays, and as one table that a bid reads in a single step."""

from dataclasses import fields
from typing import Any

import numpy as np

from adspark.maths.linear import History, Linear, Spread, row_table

_OWN = ("buckets", "weights", "intercepts", "shape")
_EXTRAS = {"spread": Spread, "history": History}


def to_arrays(heads: dict[str, Linear]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for name, head in heads.items():
        arrays |= {f"{name}_{part}": getattr(head, part) for part in _OWN}
        for extra in (extra for extra in _EXTRAS if getattr(head, extra)):
            record = getattr(head, extra)
            arrays |= {f"{name}_{extra}_{part.name}": getattr(record, part.name) for part in fields(record)}
    return arrays


def from_arrays(names: list[str], arrays: dict[str, np.ndarray]) -> dict[str, Linear]:
    heads = {}
    for name in names:
        parts: dict[str, Any] = {part: arrays[f"{name}_{part}"] for part in _OWN}
        for extra, kind in _EXTRAS.items():
            own = [arrays.get(f"{name}_{extra}_{part.name}") for part in fields(kind)]
            parts[extra] = None if own[0] is None else kind(*own)
        heads[name] = Linear(**parts)
    return heads


class Table:
    """Every head's weights side by side, and last, the variance of the rate's log-odds."""

    def __init__(self, heads: dict[str, Linear], tokens: int) -> None:
        is_used = np.zeros(max(int(head.buckets.max(initial=0)) for head in heads.values()) + 1, bool)
        for head in heads.values():
            is_used[head.buckets] = True
        self._rows = row_table(np.flatnonzero(is_used))
        ends = np.cumsum([head.weights.shape[1] for head in heads.values()]).tolist()
        self._lanes = {name: slice(start, end) for name, start, end in zip(heads, [0, *ends], ends, strict=False)}
        self._weights = np.zeros((int(is_used.sum()) + 1, ends[-1] + 1), np.float32)
        self._intercepts = np.concatenate([*(head.intercepts for head in heads.values()), [0.0]])
        self._of_unseen, self._ones = np.zeros(tokens), np.ones(tokens)
        for name, head in heads.items():
            self._weights[self._rows[head.buckets], self._lanes[name]] = head.weights
            if head.spread:
                self._weights[self._rows[head.buckets], -1] += head.spread.variances
                self._intercepts[-1] += head.spread.base[0]
                self._of_unseen += head.spread.of_unseen

    def margins(self, buckets: list[int]) -> tuple[dict[str, np.ndarray], float]:
        """One row's margins by head, and that variance."""
        weights = self._weights.take(self._rows.take(buckets, mode="clip"), axis=0)
        sums = self._ones @ weights + self._intercepts
        variance = sums[-1] + self._of_unseen @ (weights[:, -1] == 0)
        return {name: sums[lanes] for name, lanes in self._lanes.items()}, variance
