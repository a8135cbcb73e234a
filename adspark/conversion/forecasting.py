"""The conversions still to come from clicks whose window is open.

The variance of a sum of pending conversions has up to four parts: chance; the uncertainty of the intercepts and the
delay's shape, which all clicks share; that of a campaign's own weights, which its clicks can pin down only so far; and
whatever the model has no weights for, going by how far the campaigns' conversions so far are from its expectation. The
second and third are Laplace approximations: gᵀ·H⁻¹·g, with g the sum's gradient.
"""

from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from scipy import stats

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import models, sales_forecast
from adspark.conversion.outcomes import Outcomes
from adspark.conversion.sales_forecast import LEVEL
from adspark.engine.blocks import on_disk
from adspark.engine.columns import BUCKETS, CAMPAIGN, DELAY, KNOWN_FOR, OTHER_BUCKETS, TIME, WEIGHT, WINDOW
from adspark.engine.output import Output
from adspark.engine.scoring import collected, with_scores
from adspark.errors import InputError
from adspark.maths.dataset import Block
from adspark.serving.conversion import ConversionModel

_STEP = 1e-3
# Times the variance in a model without drift or features, where old clicks tell the rate of young ones as well. It is
# about what the errors of simulated forecasts call for.
_FOR_DRIFT = 4.0
_COUNTS = ("observed", "expected", "pending", "variance")


def write(outcomes: Outcomes, model: ConversionModel, result: Output, is_other: bool = False) -> dict[str, Any]:
    """`is_other` says that the outcomes' OTHER_BUCKETS, if they have any, are this model's."""
    config, as_of = outcomes.config, outcomes.verdict.as_of
    start = max(as_of - times.span(config.window_days), 0)
    clicks = outcomes.all_clicks(start)
    if is_other and OTHER_BUCKETS in clicks.columns:
        clicks = clicks.withColumn(BUCKETS, F.col(OTHER_BUCKETS))
    with on_disk(_cells(clicks, model)) as cells, on_disk(_grouped(cells, model, "campaign")) as campaigns:
        sums = collected(_grouped(cells, model))
        if not sums["clicks"][0]:
            raise InputError(f"There are no clicks in the window before {times.show(as_of)}. Check --as-of.")
        excess, size = campaigns.agg(*map(F.sum, misfit_terms(F.col("observed"), F.col("expected")))).collect()[0]
        uncertainty = Uncertainty.of(model, config, max(excess / size, 0.0) if size else 0.0)
        result.table("forecast", _finish(cells, model, uncertainty).orderBy("campaign", "click_day"))
        result.table("campaigns", _finish(campaigns, model, uncertainty).orderBy("campaign"))
    interval = bounds({name: sums[name].to_numpy(float) for name in sums}, uncertainty.of_total())
    total = {"observed": sums["observed"][0], "pending": max(sums["pending"][0], 0)} | {
        n: v[0] for n, v in interval.items()
    }
    summary = {"as_of": times.show(as_of), "from": times.show(start), "level": LEVEL, "clicks": int(sums["clicks"][0])}
    summary |= {name: float(value) for name, value in total.items()}
    if models.has_sales_of(model, config) and model.sales and model.sales.heads:
        summary |= sales_forecast.write(clicks, outcomes, model, uncertainty.covariance[0, 0], result)
    result.json("summary.json", summary)
    return summary


def click_terms(clicks: Block, model: ConversionModel) -> Block:
    """Each click's share of the sums: its chance of still converting, that chance's gradient, and its information.

    Pending is what has not reached us, so it counts from the time until which conversions are known.
    """
    loss, head = models.loss_of(model), model.heads["conversion"]
    margins = models.margins_of(model, clicks[BUCKETS], clicks[TIME])
    weight, count = clicks[WEIGHT], loss.family.margins
    window_days = clicks[WINDOW] / times.DAY if WINDOW in clicks else model.window_days
    elapsed, seen, came = (
        np.minimum(clicks[KNOWN_FOR] / times.DAY, window_days),
        clicks[DELAY] < clicks[KNOWN_FOR],
        ~np.isnan(clicks[DELAY]),
    )

    def chance(shift: np.ndarray) -> np.ndarray:
        at = margins + shift[:count], head.shape + shift[count:]
        by_now = loss.converted_by(*at, elapsed)
        return ~seen * np.maximum(loss.converted_by(*at, window_days) - by_now, 0) / np.maximum(1 - by_now, 1e-12)

    steps = _STEP * np.eye(count + loss.shapes)
    q = chance(0 * steps[0])
    terms = {
        "observed": weight * came,
        "expected": weight * (loss.converted_by(margins, head.shape, elapsed) + (came & ~seen)),
        "pending": weight * (q - (came & ~seen)),
        "variance": weight**2 * q * (1 - q),
    }
    terms |= {f"slope_{k}": weight * (chance(step) - q) / _STEP for k, step in enumerate(steps)}
    time = np.where(seen, clicks[DELAY] / times.DAY, elapsed)
    scores = loss(margins, head.shape, seen, time, np.ones(len(q))).d_margins
    recency = 0.5 ** (elapsed / (model.settings.half_life_days or np.inf))
    return terms | {f"information_{k}": weight * recency * scores[:, k] ** 2 for k in range(count)}


def misfit_terms(observed: Any, expected: Any) -> tuple[Any, Any]:
    """Over campaigns, the ratio of their sums is the variance of observed ÷ expected, beyond chance."""
    return ((observed - expected) ** 2 - observed) / (expected + 1), expected**2 / (expected + 1)


def shared_covariance(model: ConversionModel) -> np.ndarray:
    """Of the intercepts and shape, as they are for the clicks whose window is open."""
    covariance, past = np.array(model.fit.shared_covariance), model.heads["conversion"].history
    if past is None or len(past.epoch_starts) < 2:
        return covariance
    # The late delays were learned from clicks that are a window old, and the delay may have moved since.
    moved = np.zeros(len(covariance))
    moved[1 : 1 + len(past.of_delay_steps)] = past.of_delay_steps * model.window_days / 2
    return _FOR_DRIFT * covariance + np.diag(moved)


class Uncertainty(NamedTuple):
    covariance: np.ndarray  # of the intercepts and shape
    priors: list[float]  # the precision, for each margin, of a campaign without clicks
    misfit: float

    @classmethod
    def of(cls, model: ConversionModel, config: Config, misfit: float) -> "Uncertainty":
        """A campaign's own weights are those of the tokens that are made from its column."""
        settings, past = model.settings, model.heads["conversion"].history
        own = [config.clicks.campaign in token for token in model.features.tokens]
        if past is not None:
            variances = past.of_means[: len(own)][own[: len(past.of_means)]].sum(axis=0)
        else:
            l2 = settings.l2 or 1.0
            variances = sum(own) / np.array(
                [l2] + [settings.delay_l2 or l2] * (models.loss_of(model).family.margins - 1)
            )
        return cls(shared_covariance(model), (1 / variances).tolist() if variances.all() else [], misfit)

    def of_total(self) -> "Uncertainty":
        """In the total, the campaigns' errors are the intercepts' own, and don't count again."""
        return self._replace(priors=[], misfit=0.0)


def bounds(cells: Block, uncertainty: Uncertainty) -> Block:
    """Quantiles of the negative binomial with each cell's moments: counts are small, whole and never below zero."""
    slopes = np.column_stack([cells[f"slope_{k}"] for k in range(len(uncertainty.covariance))])
    mean = np.maximum(cells["pending"], 1e-12)
    variance = cells["variance"] + np.einsum("ij,jk,ik->i", slopes, uncertainty.covariance, slopes)
    variance += uncertainty.misfit * mean**2
    for k, prior in enumerate(uncertainty.priors):
        variance += slopes[:, k] ** 2 / (cells[f"information_{k}"] + prior)
    p = mean / np.maximum(variance, mean * (1 + 1e-6))
    low, high = (stats.nbinom.ppf(tail, mean * p / (1 - p), p) for tail in ((1 - LEVEL) / 2, (1 + LEVEL) / 2))
    return {"pending_low": np.minimum(low, mean), "pending_high": np.maximum(high, mean)}


def _names(model: ConversionModel) -> tuple[list[str], list[str]]:
    loss = models.loss_of(model)
    slopes = [f"slope_{k}" for k in range(loss.family.margins + loss.shapes)]
    return [*_COUNTS, *slopes], [f"information_{k}" for k in range(loss.family.margins)]


def _cells(clicks: DataFrame, model: ConversionModel) -> DataFrame:
    sums, information = _names(model)
    inputs = [BUCKETS, TIME, KNOWN_FOR, DELAY, WEIGHT, WINDOW]
    terms = with_scores(clicks.select(CAMPAIGN, *inputs), inputs, click_terms, sums + information, model)
    keys = F.col(CAMPAIGN).alias("campaign"), F.to_date(F.timestamp_micros(TIME)).alias("click_day")
    cells = terms.groupBy(*keys).agg(F.count("*").alias("clicks"), *(F.sum(n).alias(n) for n in sums + information))
    return cells.withColumns({name: F.sum(name).over(Window.partitionBy("campaign")) for name in information})


def _grouped(cells: DataFrame, model: ConversionModel, *keys: str) -> DataFrame:
    sums, information = _names(model)
    totals = [F.coalesce(F.sum(name), F.lit(0)).alias(name) for name in ["clicks", *sums]]
    return cells.groupBy(*keys).agg(*totals, *(F.max(name).alias(name) for name in information))


def _finish(cells: DataFrame, model: ConversionModel, uncertainty: Uncertainty) -> DataFrame:
    keys = [name for name in ("campaign", "click_day") if name in cells.columns]
    sums, information = _names(model)
    cells = with_scores(cells, sums + information, bounds, ["pending_low", "pending_high"], uncertainty)
    pending: Column = F.greatest("pending", F.lit(0.0)).alias("pending")
    return cells.select(*keys, "clicks", "observed", pending, "pending_low", "pending_high")
