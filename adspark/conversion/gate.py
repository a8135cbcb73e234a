"""What a conversion model must show, on the latest clicks, before it may replace the current one."""

from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.cluster.scoring import with_scores
from adspark.config.conversion import Config, Gate
from adspark.conversion import models
from adspark.conversion.logs import Logs
from adspark.frames import conventions, feature_drift
from adspark.frames.columns import BUCKETS, DELAY, PREFIX, PROBLEM, TIME, WEIGHT
from adspark.frames.features import with_buckets
from adspark.maths.dataset import Block
from adspark.maths.trainer import FAR_FROM_CONVERGED
from adspark.serving.conversion import ConversionModel

_CURRENT_BUCKETS = f"{PREFIX}current_buckets"
_SUMS = ("new", "current", "shift", "new_loss", "current_loss", "increase_squared")
Pair = tuple[ConversionModel, ConversionModel]


def objections(
    spark: SparkSession, config: Config, model: ConversionModel, current: ConversionModel | None
) -> list[str]:
    fit, as_of = model.details["fit"], models.cut_off(model)
    if fit["stop_reason"] != "converged" and fit["relative_gap"] > FAR_FROM_CONVERGED / 10:
        return [f"Its fit did not converge ({fit['stop_reason']} after {fit['passes']} passes)."]
    models.require_window(model, config)
    if current and current.details["window_days"] != model.details["window_days"]:
        return [f"It has another window than the current model's {current.details['window_days']:g} days."]
    recent = as_of - times.span(config.gate.recent_days)
    start = min(recent, as_of - feature_drift.DAYS * times.DAY)
    logs = Logs.read(spark, config, model.features, optional=current.features.fields if current else ())
    if current:
        logs = replace(logs, clicks=_with_current_buckets(logs.clicks, current, config))
    with logs.attributed(as_of, start) as attributed:
        found = feature_drift.complaints(feature_drift.measure(attributed.clicks(start), model.features, as_of))
        if current:
            found += _compare(attributed.clicks(recent), (model, current), as_of, config.gate)
    return found


def _with_current_buckets(raw: DataFrame, current: ConversionModel, config: Config) -> DataFrame:
    """The current model has its own features. One that the log has lost is missing, as it is for the bidder."""
    raw = raw.withColumns({name: F.lit(None) for name in current.features.fields if name not in raw.columns})
    decimal = config.clicks.decimal or conventions.settle(raw, "clicks", [], list(current.features.numeric))[1]
    aside = f"{PROBLEM}_"  # the new model's features decide which rows are valid
    hashed = with_buckets(raw.withColumn(aside, F.col(PROBLEM)), current.features, decimal).drop(PROBLEM)
    return hashed.withColumnsRenamed({aside: PROBLEM, BUCKETS: _CURRENT_BUCKETS})


def _compare(clicks: DataFrame, pair: Pair, as_of: int, limits: Gate) -> list[str]:
    inputs = [BUCKETS, _CURRENT_BUCKETS, TIME, DELAY, WEIGHT]
    clicks = clicks.select(*inputs)
    weight, seen = clicks.agg(F.sum(WEIGHT), F.sum(F.col(WEIGHT) * F.col(DELAY).isNotNull().cast("int"))).collect()[0]
    if not weight:
        return ["There are no recent clicks to compare it with the current model on. Raise gate.recent_days."]
    rate = pair[0].details["fit"]["conversions"] / pair[0].details["fit"]["clicks"]
    terms = with_scores(clicks, inputs, _terms, _SUMS, (pair, as_of, min(max(seen / weight / rate, 0.01), 1.0)))
    sums = terms.agg(*(F.sum(name).alias(name) for name in _SUMS)).collect()[0]
    mean_shift, click_shift = sums.new / sums.current - 1, sums["shift"] / sums.current
    increase, found = sums.new_loss - sums.current_loss, []
    if abs(mean_shift) > limits.max_mean_shift:
        found.append(f"Its mean prediction is {mean_shift:+.1%} off the current model's (gate.max_mean_shift).")
    if click_shift > limits.max_click_shift:
        found.append(f"It moves a click's prediction by {click_shift:.1%} on average (gate.max_click_shift).")
    if increase > max(limits.max_loss_increase * sums.current_loss, 2 * sums.increase_squared**0.5):
        found.append(
            f"Its log loss on the conversions seen so far is {increase / sums.current_loss:.1%} above the current "
            "model's (gate.max_loss_increase)."
        )
    return found


def _terms(clicks: Block, shared: tuple[Pair, int, float]) -> Block:
    """The loss is of "has converted by now". A model without a delay borrows the other's, or else a constant share."""
    pair, as_of, constant_share = shared
    hashed, weight = (clicks[BUCKETS], clicks[_CURRENT_BUCKETS]), clicks[WEIGHT]
    new, current = (model.score(buckets) for model, buckets in zip(pair, hashed, strict=True))
    shares = []
    for model, buckets, p in zip(pair, hashed, (new, current), strict=True):
        if models.loss_of(model).family.models_delay:
            by_now = models.converted_by(model, buckets)((as_of - clicks[TIME]) / times.DAY)
            shares.append(by_now / np.maximum(p, 1e-12))
    first, last = (shares[0], shares[-1]) if shares else (constant_share, constant_share)
    new_loss, current_loss = (
        -weight * np.log(np.maximum(np.where(np.isnan(clicks[DELAY]), 1 - by_now, by_now), 1e-12))
        for by_now in (new * first, current * last)
    )
    predictions = (weight * new, weight * current, weight * np.abs(new - current))
    return dict(zip(_SUMS, (*predictions, new_loss, current_loss, (new_loss - current_loss) ** 2), strict=True))
