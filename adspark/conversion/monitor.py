"""The `monitor` job: early conversions, seen against expected, long before any label has matured."""

import logging
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from scipy import stats

from adspark import times
from adspark.cluster.scoring import with_scores
from adspark.config.conversion import Config, Monitor
from adspark.conversion import models
from adspark.conversion.logs import Logs
from adspark.errors import QualityError
from adspark.frames import feature_drift
from adspark.frames.columns import BUCKETS, CAMPAIGN, DELAY, TIME, WEIGHT
from adspark.frames.metrics import MAX_SLICES
from adspark.maths import volume
from adspark.maths.dataset import Block
from adspark.serving.conversion import ConversionModel
from adspark.staging import staged

log = logging.getLogger(__name__)

HORIZONS = {"hour": times.HOUR, "day": times.DAY, "week": 7 * times.DAY}
_LEAST_EXPECTED = 5
_PRIOR_CONVERSIONS = 30  # a campaign's predicted rate is as uncertain as if it rested on these and what it expects


def run(spark: SparkSession, config: Config, model: ConversionModel, as_of: int, out: str) -> dict[str, Any]:
    """Writes its findings, and only then raises if there is an alarm."""
    with staged(spark, out, "monitor") as result:
        models.require_window(model, config)
        models.require_delay(model, "monitor")
        start = as_of - feature_drift.DAYS * times.DAY
        with Logs.read(spark, config, model.features).attributed(as_of, start) as attributed:
            measured = check(attributed.clicks(start), config, model, as_of)
        result.json("metrics.json", measured)
    if measured["alarms"]:
        raise QualityError("\n".join([f"The monitor raised an alarm (see {result.folder}):", *measured["alarms"][:20]]))
    return measured


def check(clicks: DataFrame, config: Config, model: ConversionModel, as_of: int) -> dict[str, Any]:
    day = F.floor((as_of - 1 - F.col(TIME)) / times.DAY)
    week, last_day, week_ago = clicks.agg(F.count("*"), F.count_if(day == 0), F.count_if(day == 7)).collect()[0]
    if not week:
        raise QualityError(f"There are no clicks in the week before {times.show(as_of)}, so nothing could be checked.")
    if models.cut_off(model) > as_of:
        log.warning("The model was trained after --as-of, so it has already seen these conversions.")
    counts = _counts(clicks, config, model, as_of)
    horizons = judge(counts, config.monitor, by_campaign=bool(config.clicks.campaign))
    alarms = [
        f"{subject}: {cell['seen']:,.0f} conversions within one {name}, where {cell['expected']:,.0f} were expected."
        for name, horizon in horizons.items()
        for subject, cell in [
            ("Overall", horizon),
            *((f"Campaign {key!r}", c) for key, c in horizon["campaigns"].items()),
        ]
        if cell["alarm"]
    ]
    if not last_day and week_ago >= volume.BUSY:
        alarms.append(f"There are no clicks in the last day, where there were {week_ago:,} a week before.")
    drift = feature_drift.measure(clicks, model.features, as_of)
    alarms += feature_drift.complaints(drift)
    return {"as_of": times.show(as_of), "alarms": alarms, "horizons": horizons, "features": drift}


def expected_terms(clicks: Block, shared: tuple[ConversionModel, int]) -> Block:
    """Each horizon judges the latest whole day of clicks that have had that long to convert."""
    model, as_of = shared
    terms: Block = {}
    converted_by, age = models.converted_by(model, clicks[BUCKETS]), as_of - clicks[TIME]
    for name, horizon in HORIZONS.items():
        days = min(horizon / times.DAY, model.details["window_days"])
        weight = clicks[WEIGHT] * ((age >= horizon) & (age < horizon + times.DAY))
        expected = weight * converted_by(days)
        terms |= {
            f"{name}_seen": weight * (clicks[DELAY] < horizon),
            f"{name}_expected": expected,
            f"{name}_variance": weight * expected,
        }
    return terms


def _counts(clicks: DataFrame, config: Config, model: ConversionModel, as_of: int) -> dict[str, dict[str, float]]:
    inputs = [BUCKETS, TIME, DELAY, WEIGHT]
    names = [f"{name}_{part}" for name in HORIZONS for part in ("seen", "expected", "variance")]
    terms = with_scores(clicks.select(CAMPAIGN, *inputs), inputs, expected_terms, names, (model, as_of))
    sums = terms.groupBy(CAMPAIGN).agg(*(F.sum(name).alias(name) for name in names))
    rows = sums.orderBy(F.desc("hour_expected"), CAMPAIGN).limit(MAX_SLICES).collect()
    return {row[CAMPAIGN]: {name: row[name] for name in names} for row in rows}


def judge(counts: dict[str, dict[str, float]], settings: Monitor, by_campaign: bool) -> dict[str, dict[str, Any]]:
    """Half of the false-alarm rate goes to the totals, and half is divided among the campaigns (Bonferroni)."""
    horizons = {}
    for name in HORIZONS:
        cells = {
            key: [sums[f"{name}_{part}"] for part in ("seen", "expected", "variance")] for key, sums in counts.items()
        }
        level = settings.false_alarm_rate / 2 / len(HORIZONS)
        total = [sum(cell[k] for cell in cells.values()) for k in range(3)]
        tested = {key: cell for key, cell in cells.items() if by_campaign and cell[1] >= _LEAST_EXPECTED}
        campaigns = {key: _test(cell, settings.campaign_tolerance, level / len(tested)) for key, cell in tested.items()}
        horizons[name] = _test(total, settings.overall_tolerance, level) | {"campaigns": campaigns}
    return horizons


def _test(sums: list[float], tolerance: float, level: float) -> dict[str, Any]:
    """Could chance give this count if the truth were within `tolerance` of the model? No model is exact."""
    (seen, expected, variance), p_value = sums, 1.0
    if expected > 0:
        unit = variance / expected  # the weight of a typical click
        count, mean = seen / unit, expected / unit
        size = _PRIOR_CONVERSIONS + 3 * mean
        low, high = (size / (size + mean * factor) for factor in (1 - tolerance, 1 / (1 - tolerance)))
        p_value = min(1.0, 2 * stats.nbinom.cdf(count, size, low), 2 * stats.nbinom.sf(count - 1, size, high))
    ratio = seen / expected if expected else None
    return {
        "seen": seen,
        "expected": expected,
        "ratio": ratio,
        "p_value": float(p_value),
        "alarm": bool(p_value < level),
    }
