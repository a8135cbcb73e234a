"""Watches a live model: the incidents in its logs, its conversions against what it expects, and its features."""

from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

from adspark import times
from adspark.conversion import models
from adspark.conversion.checks import feature_drift, units
from adspark.conversion.checks import monitor as rule
from adspark.conversion.checks.counts import Counts
from adspark.conversion.checks.feature_drift import Drift
from adspark.conversion.checks.incidents import subject
from adspark.conversion.checks.timeline import Timelines
from adspark.conversion.metrics import MAX_SLICES
from adspark.conversion.outcomes import Outcomes
from adspark.engine.columns import (
    ADVERTISER,
    BUCKETS,
    CAMPAIGN,
    DELAY,
    GAP_FROM,
    OTHER_BUCKETS,
    TIME,
    WEIGHT,
    WINDOW,
)
from adspark.engine.scoring import collected, with_scores
from adspark.maths.dataset import Block
from adspark.serving.conversion import ConversionModel

_MOST_TIMELINES = 12
_BUSY = 50  # clicks in a day, which don't stop by chance


def check(outcomes: Outcomes, model: ConversionModel | None, drifts: dict[str, Drift]) -> dict[str, Any]:
    """Without a model of the delay, it has only what needs none. The outcomes' OTHER_BUCKETS, if any, are its own."""
    config, counts, verdict = outcomes.config, outcomes.counts, outcomes.verdict
    alarms = [*verdict.alarms, *stopped_clicks(counts), *rule.fired_twice(counts, config.monitor)]
    findings: dict[str, Any] = {}
    if model and models.loss_of(model).family.models_delay and len(cells := _cells(outcomes, model)):
        findings, drops = rule.judge(cells, counts, config)
        alarms += drops
    if model and outcomes.values is not None and config.checks.units:
        alarms += units.against_model(outcomes.values, counts.grid, model.advertisers, verdict.incidents)
    alarms += feature_drift.alarms(drifts)
    features = {name: drift._asdict() for name, drift in drifts.items()}
    return {
        "as_of": times.show(verdict.as_of),
        "alarms": alarms,
        "incidents": verdict.to_json(),
        **findings,
        "features": features,
    }


def timelines(outcomes: Outcomes, monitored: dict[str, Any]) -> list[dict[str, Any]]:
    """For the units that have an incident or a fall, alarms first, and for the whole log. `monitored` is `check`'s."""
    verdict, counts = outcomes.verdict, outcomes.counts
    if counts.clicks.empty:
        return []
    tested = {None: monitored.get("overall", {}), **monitored.get(f"{counts.unit_name}s", {})}
    falls = {unit: verdict.as_of - found["days"] * times.DAY for unit, found in tested.items() if found.get("alarm")}
    unusual = [(each.unit, each.start, each.end) for each in verdict.incidents if each.hides_conversions]
    unusual += [(unit, start, verdict.as_of) for unit, start in falls.items()]
    drawn = Timelines(counts, outcomes.config.window_days, unusual)
    alarming = [each.unit for each in verdict.reported if each.is_alarm]
    units = list(dict.fromkeys([*alarming, *falls, *(each.unit for each in verdict.reported)]))[:_MOST_TIMELINES]
    return [
        {
            "unit": unit,
            "name": subject(unit, counts.unit_name),
            "incidents": [
                each.to_json(counts.unit_name, verdict.as_of) for each in verdict.reported if each.unit == unit
            ],
            "has_fallen": unit in falls,
            **drawn.of(unit),
        }
        for unit in dict.fromkeys([*units, None])
    ]


def stopped_clicks(counts: Counts) -> list[str]:
    by_day = np.bincount(counts.grid.days_ago(counts.clicks["step"]), counts.clicks["count"], 8)
    if not by_day[:8].any():
        return [f"There are no clicks in the week before {times.show(counts.grid.end)}, so nothing could be checked."]
    if not by_day[0] and by_day[7] >= _BUSY:
        return [f"There are no clicks in the last day, where there were {by_day[7]:,.0f} a week before."]
    return []


def terms(clicks: Block, model: ConversionModel) -> Block:
    """Each click's conversion so far, and its chance of one: `expected` by the weights that bid, and `fitted` by those
    of its own day. A click with a gap counts only up to it."""
    buckets, known_days, weight = (
        clicks.get(OTHER_BUCKETS, clicks[BUCKETS]),
        clicks[GAP_FROM] / times.DAY,
        clicks[WEIGHT],
    )
    by_now, fitted = (models.converted_by(model, buckets, clicks, as_fitted)(known_days) for as_fitted in (False, True))
    seen = clicks[DELAY] < clicks[GAP_FROM]
    return {"seen": weight * seen, "expected": weight * by_now, "fitted": weight * fitted, "square": weight**2 * by_now}


def _cells(outcomes: Outcomes, model: ConversionModel) -> pd.DataFrame:
    day = F.floor((outcomes.verdict.as_of - 1 - F.col(TIME)) / times.DAY)
    clicks = outcomes.known_clicks(rule.DAYS).where(day < rule.DAYS)
    inputs = [
        name for name in (BUCKETS, OTHER_BUCKETS, TIME, WINDOW, GAP_FROM, DELAY, WEIGHT) if name in clicks.columns
    ]
    outputs = ["seen", "expected", "fitted", "square"]
    scored = with_scores(clicks.select(ADVERTISER, CAMPAIGN, *inputs), inputs, terms, outputs, model)
    keys = {
        "advertiser": F.col(ADVERTISER),
        "campaign": F.col(CAMPAIGN),
        "day": day,
    }
    sums = scored.groupBy(*(key.alias(name) for name, key in keys.items())).agg(*(F.sum(n).alias(n) for n in outputs))
    cells = collected(sums.orderBy(F.desc("expected"), *keys).limit(10 * MAX_SLICES))
    # Where a row stands for many clicks, the evidence is that of the rows.
    typical_weight = cells["square"].sum() / max(cells["expected"].sum(), 1e-12) or 1.0
    return cells.assign(**{name: cells[name] / typical_weight for name in ("seen", "expected", "fitted")})


def feature_drifts(outcomes: Outcomes) -> dict[str, Drift]:
    features, as_of, clicks = outcomes.features, outcomes.verdict.as_of, outcomes.config.clicks
    names = features.categorical + features.numeric  # their own tokens come first
    if not names:
        return {}
    day = F.floor((as_of - 1 - F.col(TIME)) / times.DAY).alias("day")
    recent = outcomes.kept_clicks(as_of - feature_drift.DAYS * times.DAY)
    tokens = recent.select(day, F.posexplode(F.slice(BUCKETS, 1, len(names))))
    cells = np.array(collected(tokens.groupBy("pos", "day", F.col("col") % feature_drift.BINS).count()), int).T
    counts = np.zeros((len(names), feature_drift.DAYS, feature_drift.BINS))
    counts[cells[0], cells[1], cells[2]] = cells[3]
    return {
        name: feature_drift.of_missing(days, missing % feature_drift.BINS)
        if name in (clicks.advertiser, clicks.campaign)
        else feature_drift.measure(days)
        for name, days, missing in zip(names, counts, features.buckets({}), strict=False)
    }
