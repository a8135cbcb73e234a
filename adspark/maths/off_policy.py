"""Off-policy estimates of any policies' click rates, in one aggregation.

With s a set's sampling weight and w = s · π(displayed) ÷ propensity, every estimate is a ratio of two sums. Sets that
are nearly alike are summed into cells, whose number doesn't grow with the log, and the intervals come from those.

A block has a row for each set: `clicked`, `weight` (s), `inverse_propensity` (s ÷ propensity), a click model's
`p_click` for the displayed candidate, and for each policy `NAME_chance` and `NAME_direct`, its rate by that model.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from adspark.maths.dataset import Block, Dataset
from adspark.maths.likelihood_ratio import Ratio
from adspark.maths.tally import merge_sparse

LEVEL = 0.99
ESTIMATES = ("ips", "snips", "clipped_ips", "doubly_robust", "mean_weight", "lead")
LEAST_CLICKS = 10
# Right propensities give a mean weight of at most 1. Those that were themselves estimated can be a little off.
_MOST_MEAN_WEIGHT = 1.25
_MOST_UNSUPPORTED = 0.1  # of a policy's choices: beyond it, the log says too little about the policy
_BEST_UNSUPPORTED = 10  # choices that the log never makes are taken to be clicked at most so many times as often
Z99 = 2.58  # rounded as the challenge's grader rounds it
_CELLS_TO_A_DOUBLING = 8
_TERMS = ("sets", "s", "w", "clipped", "lead", "residual", "w_squared")


class Sums(NamedTuple):
    """One policy's."""

    keys: np.ndarray  # of the cells, ascending. The lowest bit says whether their sets were clicked.
    cells: np.ndarray  # cells × _TERMS
    most: np.ndarray  # of any set: w ÷ s, the first policy's lead in that, minus that lead, and w if it was clicked

    def plus(self, other: "Sums") -> "Sums":
        keys, cells = merge_sparse((self.keys, self.cells), (other.keys, other.cells))
        return Sums(keys, cells, np.maximum(self.most, other.most))


def measure(sets: Dataset, policies: Sequence[str], clip: float = np.inf, as_graded: bool = False) -> dict[str, Any]:
    """Each policy's `lead` is the first policy's IPS minus its own. The challenge's grader has its own half-width of
    IPS, which `as_graded` gives as `ips_ci99`."""

    def add(left: list[Sums], right: list[Sums]) -> list[Sums]:
        return [a.plus(b) for a, b in zip(left, right, strict=True)] if left and right else left or right

    def total(blocks: Iterable[Block], _: None) -> list[Sums]:
        return reduce(add, ([_sums(block, name, policies[0], clip) for name in policies] for block in blocks), [])

    sums = dict(zip(policies, sets.aggregate(total, add), strict=True))
    results = {name: _finish(own, clip, as_graded) for name, own in sums.items()}
    _allow_for_unsupported(results, sums[policies[0]])
    is_sound = not unsound(results)
    for result in results.values():
        result["lead_is_clear"] = is_sound and (result["lead_low"] > 0 or result["lead_high"] < 0)
        for name in ESTIMATES:
            value = result[name]
            reach = None if value is None else max(value - result[f"{name}_low"], result[f"{name}_high"] - value)
            result.setdefault(f"{name}_ci99", reach)
    return results


def unsound(results: dict[str, Any]) -> str | None:
    """Why the propensities can't be right."""
    name, worst = max(results.items(), key=lambda item: item[1]["mean_weight_low"])
    if worst["mean_weight_low"] <= _MOST_MEAN_WEIGHT:
        return None
    whose = "the policy's" if name == "policy" else f"the {name} policy's"
    return (
        f"The propensities are too small: {whose} mean weight is {worst['mean_weight']:,.1f}, and right ones give at "
        "most 1. Each must be the probability, from 0 to 1, with which the displayed candidate was chosen."
    )


def _sums(sets: Block, name: str, first: str, clip: float) -> Sums:
    y, s = sets["clicked"].astype(bool), sets["weight"]
    w = sets[f"{name}_chance"] * sets["inverse_propensity"]
    lead = sets[f"{first}_chance"] * sets["inverse_propensity"] - w
    residual = s * sets[f"{name}_direct"] + w * (y - sets["p_click"])
    terms = np.column_stack([np.ones(len(s)), s, w, np.minimum(w, clip * s), y * lead, residual, w * w])
    keys = ((_size_class(s) * 2**16 + _size_class(w)) * 2**16 + _size_class(y * lead)) * 2 + y
    most = np.array([(w / s).max(), (lead / s).max(), (-lead / s).max(), (y * w).max()])
    keys, cell = np.unique(keys, return_inverse=True)
    return Sums(keys, np.column_stack([np.bincount(cell, term) for term in terms.T]), most)


def _size_class(values: np.ndarray) -> np.ndarray:
    """Steps of 9% in size, with the sign. All sizes below a thousandth are one class."""
    steps = np.ceil(_CELLS_TO_A_DOUBLING * np.log2(np.maximum(np.abs(values) * 1000, 1)))
    return 2**15 + (np.sign(values) * steps).astype(np.int64)


def _finish(sums: Sums, clip: float, as_graded: bool) -> dict[str, Any]:
    y, count = sums.keys % 2, sums.cells[:, 0]
    _, s, w, clipped, lead, residual, w_squared = (sums.cells / count[:, None]).T
    heaviest, most_lead, most_deficit, largest_click = sums.most
    # The rows that may not have been seen: a click at the largest weight, and a set that the policy would not choose.
    of_click = float(np.average(s, weights=count * y) if y.any() else s.min())
    of_any, heavy, direct = float(np.average(s, weights=count)), heaviest * of_click, count @ residual / (count @ s)

    def ratio(top: np.ndarray, bottom: np.ndarray, *unseen: tuple[float, float]) -> Ratio:
        tops, bottoms = np.array(unseen).T
        return Ratio(np.append(count, 0 * tops), np.append(top, tops), np.append(bottom, bottoms))

    ratios = {
        "ips": ratio(y * w, s, (heavy, of_click), (0, of_any)),
        "snips": ratio(y * w, w, (heavy, heavy), (0, heaviest * of_any)),
        "clipped_ips": ratio(y * clipped, s, (min(heavy, clip * of_click), of_click), (0, of_any)),
        "doubly_robust": ratio(residual, s, (direct * of_click + heavy, of_click), (0, of_any)),
        "mean_weight": ratio(w, s, (heaviest * of_any, of_any), (0, of_any)),
        "lead": ratio(lead, s, (most_lead * of_click, of_click), (-most_deficit * of_click, of_click), (0, of_any)),
    }
    result: dict[str, Any] = {}
    for name, own in ratios.items():
        result[name] = own.estimate()
        ends = (None, None) if result[name] is None else own.interval(LEVEL)
        result[f"{name}_low"], result[f"{name}_high"] = ends

    sets, weight, gain, gain_squared = count.sum(), count @ w, count @ (y * w), count @ (y * w_squared)
    if as_graded:
        result["ips_ci99"] = Z99 * math.sqrt(max(gain_squared - gain**2 / sets, 0)) / (count @ s)
    effective_sets = float(weight**2 / (count @ w_squared)) if count @ w_squared else 0.0
    unsupported = max(1 - result["mean_weight_high"] - 1e-6, 0.0)
    return result | {
        "effective_sample_size": effective_sets,
        "effective_clicks": float(gain**2 / gain_squared) if gain_squared else 0.0,
        "largest_share": float(largest_click / gain) if gain else None,
        "enough_data": bool(effective_sets * (count @ y) / sets >= LEAST_CLICKS),
        "unsupported": unsupported,
        "is_supported": unsupported <= _MOST_UNSUPPORTED,
    }


def _allow_for_unsupported(results: dict[str, Any], sums: Sums) -> None:
    """What a policy's mean weight clearly lacks is choices that the log never makes. IPS counts them as no click."""
    weights = sums.cells[:, 1]
    rate = (weights @ (sums.keys % 2) + 1) / weights.sum()
    gains = {name: own["unsupported"] * float(min(_BEST_UNSUPPORTED * rate, 1)) for name, own in results.items()}
    first = next(iter(results))
    for name, own in results.items():
        for estimate in (
            estimate for estimate in ("ips", "snips", "clipped_ips", "doubly_robust") if own[estimate] is not None
        ):
            own[f"{estimate}_high"] += gains[name]
        for estimate in (estimate for estimate in ("snips", "doubly_robust") if own[estimate] is not None):
            own[f"{estimate}_low"] = min(own[estimate], max(own[f"{estimate}_low"] * (1 - own["unsupported"]), 0.0))
        if name != first:
            own["lead_low"], own["lead_high"] = own["lead_low"] - gains[name], own["lead_high"] + gains[first]
