"""Conversion metrics for any methods and slices, in one aggregation. A metric is some sums and a finish."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame, Row, Window
from pyspark.sql import functions as F
from scipy import stats

from adspark.engine.columns import DELAY, WEIGHT

Z95 = 1.96
MAX_SLICES = 100_000
_EPSILON = 1e-12
_AUC_BINS = 256  # to a unit of log-odds; scores in one bin count as tied
_RELIABILITY_BINS = 4

Slices = dict[str, dict[str, dict[str, dict[str, Any]]]]  # method → kind of slice → key → metrics


def _sums() -> dict[str, Column]:
    """`gain` is against naive, `gap` is the oracle's gain, and `excess` is against the first method."""
    w, y, p, loss = (F.col(name) for name in ("weight", "label", "p", "loss"))
    gain, gap, excess = (
        F.col("naive_loss") - loss,
        F.col("naive_loss") - F.col("oracle_loss"),
        loss - F.col("first_loss"),
    )
    return {
        "clicks": F.lit(1),
        "weight": w,
        "actual": w * y,
        "predicted": w * p,
        "weighted_predicted": w * w * p,
        "loss": w * loss,
        "excess": w * excess,
        "excess_squared": (w * excess) ** 2,
        "gain": w * gain,
        "gap": w * gap,
        "gain_squared": (w * gain) ** 2,
        "gain_gap": w * w * gain * gap,
        "gap_squared": (w * gap) ** 2,
    }


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


def _gap_closed(s: Row) -> float | None:
    return _ratio(s.gain, s.gap) if s.gap and s.gap > 0 else None


def _gap_closed_ci(s: Row) -> float | None:
    """The delta method for a ratio of paired sums."""
    if (ratio := _gap_closed(s)) is None:
        return None
    return Z95 * math.sqrt(max(s.gain_squared - 2 * ratio * s.gain_gap + ratio**2 * s.gap_squared, 0)) / s.gap


def _calibration_bound(s: Row, tail: float) -> float | None:
    """Predicted ÷ a bound on the true number of conversions, from the exact Poisson interval (Garwood's).

    With no conversion there is a lower bound, but no upper one. Weighted clicks count by their typical weight.
    """
    if not s.predicted:
        return None
    unit = s.weighted_predicted / s.predicted
    count = s.actual / unit + (tail > 0.5)
    return s.predicted / (unit * float(stats.gamma.ppf(tail, count))) if count > _EPSILON else None


def _calibration_half_width(s: Row) -> float | None:
    """The larger side, so that an error within it is never called real."""
    ratio, low, high = _ratio(s.predicted, s.actual), _calibration_bound(s, 0.975), _calibration_bound(s, 0.025)
    return None if ratio is None or low is None or high is None else max(ratio - low, high - ratio)


METRICS: dict[str, Callable[[Row], float | None]] = {
    "clicks": lambda s: s.clicks,
    "conversions": lambda s: s.actual,
    "predicted_conversions": lambda s: s.predicted,
    "rate": lambda s: _ratio(s.actual, s.weight),
    "predicted_rate": lambda s: _ratio(s.predicted, s.weight),
    "log_loss": lambda s: _ratio(s.loss, s.weight),
    "calibration": lambda s: _ratio(s.predicted, s.actual),
    "calibration_low": lambda s: _calibration_bound(s, 0.975),
    "calibration_high": lambda s: _calibration_bound(s, 0.025),
    "calibration_ci95": _calibration_half_width,
    "auc": lambda s: _ratio(s.ordered_pairs, s.actual * max(s.weight - s.actual, 0)),
}
COMPARISONS: dict[str, Callable[[Row], float | None]] = {
    "gap_closed": _gap_closed,
    "gap_closed_ci95": _gap_closed_ci,
    "excess_log_loss": lambda s: _ratio(s.excess, s.weight),
    "excess_log_loss_ci95": lambda s: _ratio(Z95 * math.sqrt(s.excess_squared), s.weight),
}


def measure(scored: DataFrame, methods: Sequence[str], slices: dict[str, Column]) -> Slices:
    """`scored` has matured clicks and a column of predictions for each method. A null key is in no slice."""
    converted = F.col(DELAY).isNotNull()

    def loss(method: str) -> Column:
        if method not in methods:
            return F.lit(None).cast("double")
        return -F.log(F.greatest(F.when(converted, F.col(method)).otherwise(1 - F.col(method)), F.lit(_EPSILON)))

    each = [F.struct(F.lit(name).alias("method"), F.col(name).alias("p"), loss(name).alias("loss")) for name in methods]
    rows = scored.select(
        F.col(WEIGHT).alias("weight"),
        converted.cast("double").alias("label"),
        *(loss(name).alias(f"{role}_loss") for role, name in [("naive",) * 2, ("oracle",) * 2, ("first", methods[0])]),
        *(key.cast("string").alias(f"key_{kind}") for kind, key in slices.items()),
        F.inline(F.array(*each)),
    ).withColumn("odds", F.log((F.col("p") + _EPSILON) / (1 - F.col("p") + _EPSILON)))
    keys = {"overall": F.lit(""), "reliability": F.floor(F.col("odds") * _RELIABILITY_BINS).cast("string")}
    keys |= {kind: F.col(f"key_{kind}") for kind in slices}
    memberships = [F.struct(F.lit(kind).alias("kind"), key.alias("key")) for kind, key in keys.items()]
    group, sums = ["method", "kind", "key"], _sums()
    bins = (
        rows.select("*", F.inline(F.array(*memberships)))
        .where(F.col("key").isNotNull())
        .groupBy(*group, F.floor(F.col("odds") * _AUC_BINS).alias("bin"))
        .agg(*(F.sum(term).alias(name) for name, term in sums.items()))
    )
    negatives = F.col("weight") - F.col("actual")
    so_far = F.sum(negatives).over(Window.partitionBy(*group).orderBy("bin").rowsBetween(Window.unboundedPreceding, 0))
    totals = (
        bins.withColumn("ordered_pairs", F.col("actual") * (so_far - negatives / 2))
        .groupBy(*group)
        .agg(*(F.sum(name).alias(name) for name in [*sums, "ordered_pairs"]))
        .orderBy(F.col("kind") == "campaign", F.desc("clicks"), *group)
    )
    finishes = METRICS | (COMPARISONS if len(methods) > 1 else {})
    result: Slices = {method: {kind: {} for kind in keys} for method in methods}
    for row in totals.limit(MAX_SLICES).collect():
        result[row.method][row.kind][row.key] = {name: finish(row) for name, finish in finishes.items()}
    return result


def reliability(bins: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """The bins in order of their prediction."""
    ordered = sorted(bins.items(), key=lambda item: int(item[0]))
    return [{key: cell[key] for key in ("clicks", "predicted_rate", "rate")} for _, cell in ordered]
