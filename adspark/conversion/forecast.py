"""The `forecast` job: the conversions still to come from clicks whose window is open.

The variance of a sum of pending conversions has up to three parts: chance; the uncertainty of the intercepts and the
delay's shape, which all clicks share; and that of a campaign's own weights, which its clicks can pin down only so far.
The last two are Laplace approximations: gᵀ·H⁻¹·g, with g the sum's gradient.
"""

from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from scipy import stats

from adspark import times
from adspark.cluster.blocks import on_disk
from adspark.cluster.scoring import with_scores
from adspark.config.conversion import Config
from adspark.conversion import models
from adspark.conversion.logs import Logs
from adspark.errors import InputError
from adspark.frames.columns import BUCKETS, CAMPAIGN, DELAY, TIME, WEIGHT
from adspark.maths.dataset import Block
from adspark.serving.conversion import ConversionModel
from adspark.staging import staged

LEVEL = 0.9
_STEP = 1e-3
_OWN_TOKENS = 4  # about how many of a click's weights are its campaign's alone


def run(spark: SparkSession, config: Config, model: ConversionModel, as_of: int, out: str) -> dict[str, Any]:
    with staged(spark, out, "forecast") as result:
        models.require_window(model, config)
        models.require_delay(model, "forecast")
        if models.cut_off(model) > as_of:
            raise InputError(
                f"The model has seen conversions up to {model.details['as_of']}. Give that --as-of or later."
            )
        start = as_of - times.span(config.window_days)
        with Logs.read(spark, config, model.features).attributed(as_of, start) as attributed:
            with on_disk(_cells(attributed.clicks(start), model, as_of)) as cells:
                total = _finish(_grouped(cells, model), model, own_weights=False).collect()[0]
                if not total.clicks:
                    raise InputError(f"There are no clicks in the window before {times.show(as_of)}. Check --as-of.")
                result.table("forecast", _finish(cells, model).orderBy("campaign", "click_day"))
                result.table("campaigns", _finish(_grouped(cells, model, "campaign"), model).orderBy("campaign"))
        summary = {"as_of": times.show(as_of), "from": times.show(max(start, 0)), "level": LEVEL, **total.asDict()}
        result.json("summary.json", summary)
    return summary


def click_terms(clicks: Block, shared: tuple[ConversionModel, int]) -> Block:
    """Each click's share of the sums: its chance of still converting, that chance's gradient, and its information."""
    model, as_of = shared
    loss, head, window_days = models.loss_of(model), model.heads["conversion"], model.details["window_days"]
    margins, weight = head.margins(clicks[BUCKETS]), clicks[WEIGHT]
    elapsed, seen = (as_of - clicks[TIME]) / times.DAY, ~np.isnan(clicks[DELAY])
    count = loss.family.margins

    def chance(shift: np.ndarray) -> np.ndarray:
        at = margins + shift[:count], head.shape + shift[count:]
        by_now = loss.converted_by(*at, elapsed)
        return ~seen * np.maximum(loss.converted_by(*at, window_days) - by_now, 0) / np.maximum(1 - by_now, 1e-12)

    steps = _STEP * np.eye(count + loss.shapes)
    q = chance(0 * steps[0])
    terms = {"observed": weight * seen, "pending": weight * q, "variance": weight**2 * q * (1 - q)}
    terms |= {f"slope_{k}": weight * (chance(step) - q) / _STEP for k, step in enumerate(steps)}
    time = np.where(seen, clicks[DELAY] / times.DAY, elapsed)
    scores = loss(margins, head.shape, seen, time, np.ones(len(q))).d_margins
    recency = 0.5 ** (elapsed / (model.details["settings"]["half_life_days"] or np.inf))
    return terms | {f"information_{k}": weight * recency * scores[:, k] ** 2 for k in range(count)}


class Uncertainty(NamedTuple):
    covariance: np.ndarray  # of the intercepts and shape
    priors: list[float]  # the precision, for each margin, of a campaign without clicks

    @classmethod
    def of(cls, model: ConversionModel, own_weights: bool) -> "Uncertainty":
        """In the total, the campaigns' errors are the intercepts' own, and don't count again."""
        settings, margins = model.details["settings"], models.loss_of(model).family.margins
        penalties = [settings["l2"]] + [settings["delay_l2"] or settings["l2"]] * (margins - 1)
        priors = [penalty / _OWN_TOKENS for penalty in penalties] if own_weights else []
        return cls(np.array(model.details["fit"]["shared_covariance"]), priors)


def bounds(cells: Block, uncertainty: Uncertainty) -> Block:
    """Quantiles of the negative binomial with each cell's moments: counts are small, whole and never below zero."""
    slopes = np.column_stack([cells[f"slope_{k}"] for k in range(len(uncertainty.covariance))])
    variance = cells["variance"] + np.einsum("ij,jk,ik->i", slopes, uncertainty.covariance, slopes)
    for k, prior in enumerate(uncertainty.priors):
        variance += slopes[:, k] ** 2 / (cells[f"information_{k}"] + prior)
    mean = np.maximum(cells["pending"], 1e-12)
    p = mean / np.maximum(variance, mean * (1 + 1e-6))
    low, high = (stats.nbinom.ppf(tail, mean * p / (1 - p), p) for tail in ((1 - LEVEL) / 2, (1 + LEVEL) / 2))
    return {"pending_low": np.minimum(low, mean), "pending_high": np.maximum(high, mean)}


def _names(model: ConversionModel) -> tuple[list[str], list[str]]:
    loss = models.loss_of(model)
    slopes = [f"slope_{k}" for k in range(loss.family.margins + loss.shapes)]
    return ["observed", "pending", "variance", *slopes], [f"information_{k}" for k in range(loss.family.margins)]


def _cells(clicks: DataFrame, model: ConversionModel, as_of: int) -> DataFrame:
    sums, information = _names(model)
    inputs = [BUCKETS, TIME, DELAY, WEIGHT]
    terms = with_scores(clicks.select(CAMPAIGN, *inputs), inputs, click_terms, sums + information, (model, as_of))
    cells = terms.groupBy(
        F.col(CAMPAIGN).alias("campaign"), F.to_date(F.timestamp_micros(TIME)).alias("click_day")
    ).agg(F.count("*").alias("clicks"), *(F.sum(name).alias(name) for name in sums + information))
    return cells.withColumns({name: F.sum(name).over(Window.partitionBy("campaign")) for name in information})


def _grouped(cells: DataFrame, model: ConversionModel, *keys: str) -> DataFrame:
    sums, information = _names(model)
    totals = [F.coalesce(F.sum(name), F.lit(0)).alias(name) for name in ["clicks", *sums]]
    return cells.groupBy(*keys).agg(*totals, *(F.max(name).alias(name) for name in information))


def _finish(cells: DataFrame, model: ConversionModel, own_weights: bool = True) -> DataFrame:
    keys = [name for name in ("campaign", "click_day") if name in cells.columns]
    sums, information = _names(model)
    shared = Uncertainty.of(model, own_weights)
    cells = with_scores(cells, sums + information, bounds, ["pending_low", "pending_high"], shared)
    return cells.select(*keys, "clicks", "observed", "pending", "pending_low", "pending_high")
