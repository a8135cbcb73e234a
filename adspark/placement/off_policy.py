"""Off-policy estimates of any policies' click rates, in one aggregation.

With s a set's sampling weight and w = s · π(displayed) / propensity, every estimate is a ratio Σa / Σb. Its 99%
half-width is 2.58 · √Σ(a − estimate·b)² / Σb, by the delta method.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark.engine.columns import CLICKED, INVERSE_PROPENSITY, WEIGHT

Z99 = 2.58
LEAST_CLICKS = 10


class Policy(NamedTuple):
    chance: Column  # of choosing the displayed candidate
    direct: Column  # its click rate on this set, according to a click model


def measure(
    sets: DataFrame, policies: Mapping[str, Policy], p_click: Column, clip: float, as_graded: bool
) -> dict[str, dict[str, Any]]:
    """`sets` has a row for each set, and `p_click` is the click model's prediction for the displayed candidate.

    Each policy's `lead` is the first policy's IPS minus its own. The challenge's grader takes Σs for a constant in
    the half-width of IPS, and `as_graded` does the same.
    """
    y, s = F.col(CLICKED).cast("double"), F.col(WEIGHT)
    each = [
        F.struct(F.lit(name).alias("policy"), (chance * F.col(INVERSE_PROPENSITY)).alias("w"), direct.alias("direct"))
        for name, (chance, direct) in policies.items()
    ]
    first = next(iter(policies.values())).chance * F.col(INVERSE_PROPENSITY)
    rows = sets.select(CLICKED, WEIGHT, p_click.alias("p"), first.alias("first"), F.inline(F.array(*each)))
    w = F.col("w")
    ratios = {
        "ips": (y * w, s),
        "snips": (y * w, w),
        "clipped_ips": (y * F.least(w, clip * s), s),
        "doubly_robust": (s * F.col("direct") + w * (y - F.col("p")), s),
        "mean_weight": (w, s),
        "lead": (y * (F.col("first") - w), s),
    }
    sums = [F.array(*map(F.sum, (a, b, a * a, a * b, b * b))).alias(name) for name, (a, b) in ratios.items()]
    totals = (
        rows.groupBy("policy")
        .agg(F.count("*").alias("sets"), F.avg(y).alias("click_share"), F.max(y * w).alias("largest"), *sums)
        .collect()
    )
    results = {}
    for row in totals:
        result: dict[str, Any] = {}
        for name in ratios:
            result[name], result[f"{name}_ci99"] = _ratio(*row[name])
        (gain, n, gain_squared, _, _), (weight, _, weight_squared, _, _) = row.ips, row.mean_weight
        if as_graded:
            result["ips_ci99"] = Z99 * math.sqrt(max(gain_squared - gain**2 / row.sets, 0)) / n
        results[row.policy] = result | {
            "effective_sample_size": weight**2 / weight_squared if weight_squared else 0.0,
            "effective_clicks": gain**2 / gain_squared if gain_squared else 0.0,
            "largest_share": row.largest / gain if gain else None,
        }
        results[row.policy]["enough_data"] = (
            results[row.policy]["effective_sample_size"] * row.click_share >= LEAST_CLICKS
        )
    own = results[next(iter(policies))]
    return {name: results[name] | {"lead_is_clear": _is_clear(own, results[name])} for name in policies}


def _is_clear(own: dict[str, Any], other: dict[str, Any]) -> bool:
    """Large weights that have met no click yet make an estimate, and its interval, too small. So an interval counts
    only if both policies' effective sample sizes should hold enough clicks, and the leader's does."""
    leader = own if other["lead"] > 0 else other
    enough = own["enough_data"] and other["enough_data"] and leader["effective_clicks"] >= LEAST_CLICKS
    return enough and abs(other["lead"]) > other["lead_ci99"]


def _ratio(a: float, b: float, aa: float, ab: float, bb: float) -> tuple[float | None, float | None]:
    if not b:
        return None, None
    estimate = a / b
    return estimate, Z99 * math.sqrt(max(aa - 2 * estimate * ab + estimate**2 * bb, 0)) / b
