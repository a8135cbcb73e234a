"""Notices a feature whose values have changed overnight, as when a column is nulled, renamed or re-encoded."""

from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.frames.columns import BUCKETS, TIME
from adspark.serving.features import Features

DAYS = 8  # the last day, and a week before it
_BINS = 4096
_LEAST_CLICKS = 500
_CHANGE = 0.4


def measure(clicks: DataFrame, features: Features, as_of: int) -> dict[str, dict[str, Any]]:
    """For each field, the share of the last day's clicks that would need another value to match an earlier day.

    It is the median over the earlier days, so a fault stays an alarm until it is half of the week. It is judged
    against the usual change from day to day, so a weekday feature, or one with ever-new values, raises none.
    """
    names = features.categorical + features.numeric  # their own tokens come first
    day = F.floor((as_of - 1 - F.col(TIME)) / times.DAY).alias("day")
    tokens = clicks.select(day, F.posexplode(F.slice(BUCKETS, 1, len(names)))).where(F.col("day") < DAYS)
    counts = np.zeros((len(names), DAYS, _BINS))
    cells = np.array(tokens.groupBy("pos", "day", F.col("col") % _BINS).count().toPandas(), int).T
    counts[cells[0], cells[1], cells[2]] = cells[3]
    return {name: change(days) for name, days in zip(names, counts, strict=True)}


def change(days: np.ndarray) -> dict[str, Any]:
    """`days` holds a histogram for each day, the last day first."""
    totals = days.sum(axis=1)
    shares = days[totals >= _LEAST_CLICKS] / totals[totals >= _LEAST_CLICKS, None]
    if totals[0] < _LEAST_CLICKS or len(shares) < 4:
        return {"change": None, "usual_change": None, "alarm": False}
    latest = float(np.median(np.abs(shares[1:] - shares[0]).sum(axis=1)) / 2)
    usual = float(np.median(np.abs(np.diff(shares[1:], axis=0)).sum(axis=1)) / 2)
    if len(shares) == DAYS:  # a weekend may differ from most days, but not from the same day a week ago
        latest = min(latest, float(np.abs(shares[-1] - shares[0]).sum() / 2))
    return {"change": latest, "usual_change": usual, "alarm": latest > usual + _CHANGE * (1 - usual) + 0.01}


def complaints(measured: dict[str, dict[str, Any]]) -> list[str]:
    return [
        f"Feature '{name}': {field['change']:.0%} of the last day's values differ from the week before, "
        f"where {field['usual_change']:.0%} is usual."
        for name, field in measured.items()
        if field["alarm"]
    ]
