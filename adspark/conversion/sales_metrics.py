"""How right a model's expected value and expected conversions are, on clicks whose orders and refunds are all known."""

import math
from typing import Any

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from adspark.conversion.metrics import MAX_SLICES, Z95
from adspark.engine.columns import ADVERTISER, ORDERS, PREFIX, REFUNDED, TAKEN_BACK, VALUE, WEIGHT, WITHOUT_VALUE

TITLES = {"expected_value": "revenue", "expected_conversions": "net_conversions"}
_USUAL_VALUE, _IS_KNOWN = f"{PREFIX}usual_value", f"{PREFIX}is_known"
_TINY = 1e-12


def tweedie_deviance(actual: Any, predicted: Any) -> Any:
    """Of power 1.5, between a count's and a size's. The mean minimises it, and it takes zeros."""
    return 4 * (actual**0.5 - predicted**0.5) ** 2 / predicted**0.5


def measure(scored: DataFrame, prefixes: dict[str, str], outputs: list[str]) -> dict[str, dict[str, Any]]:
    """By method and title. `scored` has the sums of each click's orders, and each method's outputs under its prefix.

    An order without a value counts as the mean of its advertiser's others. Leaving it out would favour a low bid.
    If there are no others, that advertiser's revenue is not known, and its clicks get no weight.
    """
    net, valued = F.col(VALUE) - F.col(REFUNDED), F.col(ORDERS) - F.col(WITHOUT_VALUE)
    usual = scored.groupBy(ADVERTISER).agg(
        F.try_divide(F.sum(net), F.sum(valued)).alias(_USUAL_VALUE),
        ((F.sum(valued) > 0) | (F.sum(ORDERS) == 0)).alias(_IS_KNOWN),
    )
    actuals = {
        "expected_value": net + F.col(WITHOUT_VALUE) * F.coalesce(_USUAL_VALUE, F.lit(0.0)),
        "expected_conversions": F.col(ORDERS) - F.col(TAKEN_BACK),
    }
    each = [
        F.struct(
            F.lit(method).alias("method"),
            F.lit(TITLES[name]).alias("title"),
            F.when(F.col(_IS_KNOWN) | F.lit(name != "expected_value"), F.col(WEIGHT)).otherwise(0.0).alias(WEIGHT),
            F.greatest(actuals[name], F.lit(0.0)).alias("actual"),
            F.greatest(prefix + name, F.lit(_TINY)).alias("predicted"),
        )
        for method, prefix in prefixes.items()
        for name in outputs
    ]
    rows = scored.join(usual, ADVERTISER, "inner").select(ADVERTISER, ORDERS, WITHOUT_VALUE, F.inline(F.array(*each)))
    totals = rows.rollup("method", "title", ADVERTISER).agg(
        *(F.sum(term).alias(name) for name, term in _sums().items())
    )
    results: dict[str, dict[str, Any]] = {method: {} for method in prefixes}
    ordered = totals.where(F.col("title").isNotNull()).orderBy(
        F.col(ADVERTISER).isNotNull(), F.desc("orders"), ADVERTISER
    )
    for row in ordered.limit(MAX_SLICES).collect():
        if row[ADVERTISER] is None:
            results[row.method][row.title] = _finished(row) | {"advertisers": {}}
        elif row[ADVERTISER]:
            results[row.method][row.title]["advertisers"][row[ADVERTISER]] = _finished(row)
    return results


def _sums() -> dict[str, Column]:
    weight, actual, predicted = F.col(WEIGHT), F.col("actual"), F.col("predicted")
    return {
        "weight": weight,
        "orders": F.col(ORDERS),
        "without_value": F.col(WITHOUT_VALUE),
        "actual": weight * actual,
        "predicted": weight * predicted,
        "squared_error": (weight * (actual - predicted)) ** 2,
        "deviance": weight * tweedie_deviance(actual, predicted),
    }


def _finished(sums: Row) -> dict[str, Any]:
    calibration = sums.predicted / sums.actual if sums.actual else None
    return {
        "orders": sums.orders,
        "orders_without_value": sums.without_value,
        "predicted": sums.predicted,
        "actual": sums.actual,
        "calibration": calibration,
        "calibration_ci95": calibration and calibration * Z95 * math.sqrt(sums.squared_error) / sums.actual,
        "tweedie_deviance": sums.deviance / sums.weight if sums.weight else None,
    }
