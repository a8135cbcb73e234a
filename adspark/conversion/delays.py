"""The distribution of delays on matured clicks, observed against fitted."""

import math
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.conversion import models
from adspark.engine.columns import BUCKETS, CAMPAIGN, DELAY, WEIGHT
from adspark.maths.dataset import Block
from adspark.serving.conversion import ConversionModel

_STEPS = np.linspace(0, 1, 25)[1:] ** 2  # as shares of the window: closer together where most conversions are
_LARGEST_CAMPAIGNS = 4


def columns(methods: list[str]) -> list[str]:
    return [f"{method} by {step}" for method in methods for step in range(len(_STEPS))]


def fitted_terms(clicks: Block, model: ConversionModel) -> Block:
    """Each click's chance of converting by each step."""
    chances = map(models.converted_by(model, clicks[BUCKETS], clicks), _STEPS * model.window_days)
    return dict(zip(columns([model.method]), chances, strict=True))


def curves(scored: DataFrame, methods: list[str], window_days: float, by_campaign: bool) -> dict[str, Any]:
    """The share of the window's conversions that have come by each step, overall and in the largest campaigns."""
    days = (_STEPS * window_days).tolist()
    observed = [F.when(F.col(DELAY) <= times.span(step), 1.0).otherwise(0.0) for step in days]
    sums = [F.sum(F.col(WEIGHT) * term) for term in [*observed, *map(F.col, columns(methods))]]
    groups = scored.rollup(CAMPAIGN).agg(F.sum(F.col(WEIGHT) * observed[-1]).alias("conversions"), *sums)
    rows = groups.orderBy(F.desc("conversions"), F.asc_nulls_first(CAMPAIGN))
    found: dict[str, Any] = {"days": days, "overall": None, "campaigns": {}}
    for campaign, conversions, *values in rows.head(1 + _LARGEST_CAMPAIGNS * by_campaign):
        if conversions:
            table = np.reshape(values, (-1, len(days)))
            shares = (table / np.maximum(table[:, -1:], 1e-300)).tolist()
            curve = {"conversions": conversions, "shares": dict(zip(["observed", *methods], shares, strict=True))}
            if campaign is None:
                found["overall"] = curve
            else:
                found["campaigns"][campaign] = curve
    return found


def share_unseen(clicks: DataFrame, half_life_days: float) -> float | None:
    """The share of conversions that have yet to come, in a steady log whose clicks are weighted by this half-life. It
    is how far a model that ignores the delay under-bids."""
    if not math.isfinite(half_life_days):
        return None
    unseen = 1 - F.pow(0.5, F.col(DELAY) / times.span(half_life_days))
    converted = clicks.where(F.col(DELAY).isNotNull())
    return converted.agg(F.try_divide(F.sum(F.col(WEIGHT) * unseen), F.sum(WEIGHT))).collect()[0][0]
