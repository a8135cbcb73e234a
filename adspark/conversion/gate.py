"""What a conversion model must show, on the latest clicks, before it may replace the current one."""

import logging
from typing import Any

import numpy as np
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import models
from adspark.conversion.checks import feature_drift, units
from adspark.conversion.checks import gate as rule
from adspark.conversion.checks.feature_drift import Drift
from adspark.conversion.checks.gate import Judgement
from adspark.conversion.outcomes import Outcomes
from adspark.engine.columns import (
    ADVERTISER,
    BUCKETS,
    DELAY,
    GAP_FROM,
    GAP_TO,
    KNOWN_FOR,
    OTHER_BUCKETS,
    WEIGHT,
    WINDOW,
)
from adspark.engine.scoring import collected, with_scores
from adspark.maths.dataset import Block
from adspark.maths.trainer import FAR_FROM_CONVERGED
from adspark.serving.conversion import ConversionModel

log = logging.getLogger(__name__)

Pair = tuple[ConversionModel, ConversionModel]
_INPUTS = (BUCKETS, OTHER_BUCKETS, KNOWN_FOR, GAP_FROM, GAP_TO, DELAY, WEIGHT, WINDOW)


def without_logs(config: Config, model: ConversionModel, current: ConversionModel | None) -> list[str]:
    """The objections that the models alone give."""
    if model.fit.stop_reason != "converged" and model.fit.relative_gap > FAR_FROM_CONVERGED / 10:
        return [f"Its fit did not converge ({model.fit.stop_reason} after {model.fit.passes} passes)."]
    models.require_window(model, config)
    if current and current.advertisers.window_days != model.advertisers.window_days:
        return [f"It has another window than the current model's {current.advertisers.window_days:g} days."]
    if current is None:
        return []
    lost = [
        f"It has no {name}, which bidders may use."
        for name in (current.sales.outputs if current.sales else [])
        if name not in model.outputs
    ]
    return lost + units.between_models(model.advertisers, current.advertisers, current.as_of, config)


def judge(
    outcomes: Outcomes, model: ConversionModel, current: ConversionModel | None, drifts: dict[str, Drift]
) -> Judgement:
    """The outcomes have the model's BUCKETS and, if its features differ, the current one's OTHER_BUCKETS."""
    drifted = feature_drift.alarms(drifts)
    if current is None:
        return Judgement({}, drifted)
    config, step = outcomes.config, outcomes.counts.grid.step
    clicks = outcomes.known_clicks(config.history_days)
    inputs = [name for name in _INPUTS if name in clicks.columns]
    inputs += [ADVERTISER] * (model.cuts_at_windows or current.cuts_at_windows)
    scored = with_scores(clicks.select(*inputs), inputs, terms, rule.SUMS, (model, current))
    by_age = scored.groupBy(F.floor((F.col(KNOWN_FOR) - 1) / step).alias("age"))
    sums = collected(by_age.agg(*(F.sum(name).alias(name) for name in rule.SUMS))).set_index("age")
    if not sums["weight"].sum():
        return Judgement({}, ["There are no clicks to compare it with the current model on. Check the config."])
    judgement = rule.judge(sums, step / times.DAY, config.gate)
    log.info("%s", judgement.describe())
    return judgement._replace(objections=[*drifted, *judgement.objections])


def terms(clicks: Block, pair: Pair) -> Block:
    """Each click's share of the SUMS. A model without a delay borrows the other's, or else a constant share."""
    hashed, weight = (clicks[BUCKETS], clicks.get(OTHER_BUCKETS, clicks[BUCKETS])), clicks[WEIGHT]
    seen = clicks[DELAY] < clicks[KNOWN_FOR]
    new, current = (model.score(buckets, clicks.get(ADVERTISER)) for model, buckets in zip(pair, hashed, strict=True))
    shares: list[Any] = [
        _chance_of_being_seen(model, buckets, clicks) / np.maximum(p, 1e-12)
        for model, buckets, p in zip(pair, hashed, (new, current), strict=True)
        if models.loss_of(model).family.models_delay
    ]
    if not shares:
        rate_seen = pair[0].fit.conversions / pair[0].fit.clicks
        shares = [min(rate_seen / max(float(new.mean()), 1e-12), 1.0)]
    new_loss, current_loss = (
        -weight * np.log(np.maximum(np.where(seen, by_now, 1 - by_now), 1e-12))
        for by_now in (new * shares[0], current * shares[-1])
    )
    return {
        "weight": weight,
        "seen": weight * seen,
        "new": weight * new,
        "current": weight * current,
        "shift": weight * np.abs(new - current),
        "new_loss": new_loss,
        "current_loss": current_loss,
        "gain_squared": (new_loss - current_loss) ** 2,
    }


def _chance_of_being_seen(model: ConversionModel, buckets: np.ndarray, clicks: Block) -> np.ndarray:
    """Before a click's gap or after it: the models are judged on all that the new one learned from."""
    converted_by = models.converted_by(model, buckets, clicks)
    before, reopened, now = (converted_by(clicks[name] / times.DAY) for name in (GAP_FROM, GAP_TO, KNOWN_FOR))
    return before + now - reopened
