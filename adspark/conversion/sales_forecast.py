"""The revenue and the orders still to come, net of refunds, from clicks whose window is open.

An interval has three parts: chance, in which orders come and how large they are; the error of the model's level, which
all clicks share; and that of each campaign's own, which shrinks as its orders come in.
"""

from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import stats

from adspark import times
from adspark.conversion import orders
from adspark.conversion.outcomes import Outcomes
from adspark.engine import columns
from adspark.engine.blocks import on_disk
from adspark.engine.columns import ADVERTISER, BUCKETS, CAMPAIGN, CLICK, DELAY, KNOWN_FOR, ORDERS, TIME, WEIGHT, WINDOW
from adspark.engine.output import Output
from adspark.engine.scoring import collected, with_scores
from adspark.maths.dataset import Block
from adspark.maths.linear import sigmoid
from adspark.serving.conversion import ConversionModel
from adspark.serving.sales import REFUNDED, REPEATS, TAKEN_BACK, VALUE, Sales

LEVEL = 0.9  # of every interval in a forecast
SUMS = ("orders_seen", "orders_observed", "orders_pending", "value_observed", "arriving", "leaving", "chance")
_SHOWN = (
    "orders_observed",
    "orders_pending",
    "value_observed",
    "value_pending",
    "value_pending_low",
    "value_pending_high",
)
REFUNDS_KNOWN_FOR = f"{columns.PREFIX}refunds_known_for"
_OF_CLICKS = [BUCKETS, ADVERTISER, TIME, KNOWN_FOR, DELAY, WEIGHT, WINDOW]
_INPUTS = [
    *_OF_CLICKS,
    REFUNDS_KNOWN_FOR,
    ORDERS,
    columns.WITHOUT_VALUE,
    columns.VALUE,
    columns.REFUNDED,
    columns.TAKEN_BACK,
]
_ORDERS_IN_PRIOR = 10  # a campaign without orders is known about as well as one with this many
_LATE_TO_EARLY = 4  # late orders are a quarter of those seen, and it is from them that what is to come is learned


def write(
    clicks: DataFrame, outcomes: Outcomes, model: ConversionModel, shared_variance: float, result: Output
) -> dict[str, Any]:
    """`shared_variance` is that of the model's level, in logarithms."""
    assert model.sales is not None
    shown = [name for name in _SHOWN if model.sales.has_values or name.startswith("orders")]
    clicks = clicks.select(CLICK, CAMPAIGN, *_OF_CLICKS).withColumn(
        REFUNDS_KNOWN_FOR, outcomes.refunds_known.until - F.col(TIME)
    )
    terms = with_scores(orders.summed(clicks, orders.attributed(outcomes)), _INPUTS, click_terms, SUMS, model)
    keys = F.col(ADVERTISER).alias("advertiser"), F.col(CAMPAIGN).alias("campaign")
    campaigns = terms.groupBy(*keys).agg(*(F.sum(name).alias(name) for name in SUMS))
    campaigns = campaigns.withColumn("own", own_variance(F.col("arriving"), F.col("orders_seen"), model.sales))
    totals = [F.coalesce(F.sum(name), F.lit(0.0)).alias(name) for name in (*SUMS, "own")]
    with on_disk(campaigns) as campaigns:
        for name, groups in [("campaign_sales", ["advertiser", "campaign"]), ("advertiser_sales", ["advertiser"])]:
            table = with_scores(
                campaigns.groupBy(*groups).agg(*totals), [*SUMS, "own"], bounds, _SHOWN[3:], shared_variance
            )
            result.table(name, table.select(*groups, *shown).orderBy(*groups))
        total = {name: values.to_numpy(float) for name, values in collected(campaigns.agg(*totals)).items()}
    return {name: float((total | bounds(total, shared_variance))[name][0]) for name in shown}


def own_variance(arriving: Any, orders_seen: Any, sales: Sales) -> Any:
    return arriving**2 * _LATE_TO_EARLY * (1 + sales.dispersion) / (orders_seen + _LATE_TO_EARLY**2 * _ORDERS_IN_PRIOR)


def bounds(sums: Block, shared_variance: float) -> Block:
    """What arrives is never below zero, and its tail is long. So it is taken to be a gamma with these moments."""
    mean = np.maximum(sums["arriving"], 1e-12)
    variance = np.maximum(sums["chance"] + sums["own"] + shared_variance * _LATE_TO_EARLY * mean**2, 1e-30)
    low, high = (
        stats.gamma.ppf(tail, mean**2 / variance, scale=variance / mean) for tail in ((1 - LEVEL) / 2, (1 + LEVEL) / 2)
    )
    arriving = {
        "value_pending": mean,
        "value_pending_low": np.minimum(low, mean),
        "value_pending_high": np.maximum(high, mean),
    }
    return {name: value - sums["leaving"] for name, value in arriving.items()}


def click_terms(clicks: Block, model: ConversionModel) -> Block:
    """Each click's share of the SUMS. `arriving` is net of its own refunds, and `leaving` is of the orders seen."""
    terms = {name: np.zeros(len(clicks[WEIGHT])) for name in SUMS}
    for window in np.unique(clicks[WINDOW]).tolist():
        own = clicks[WINDOW] == window
        for name, values in _terms(
            {name: column[own] for name, column in clicks.items()}, model, window / times.DAY
        ).items():
            terms[name][own] = values
    return terms


def _terms(clicks: Block, model: ConversionModel, window_days: float) -> Block:
    sales, buckets, weight = model.sales, model.buckets_for(window_days), clicks[WEIGHT]
    assert sales is not None
    age, known = (model.as_of - clicks[TIME]) / times.DAY, clicks[KNOWN_FOR][:, None] / times.DAY
    margins = {name: head.past_margins(clicks[BUCKETS], age) for name, head in model.all_heads.items()}
    has_come, first_days = ~np.isnan(clicks[DELAY]), np.nan_to_num(clicks[DELAY] / times.DAY)

    chances = sigmoid(margins["conversion"][:, :1]) * buckets.masses(margins["conversion"])
    ahead = np.maximum(buckets.ends - np.maximum(buckets.starts, known), 0) / buckets.widths
    by_now = (chances * (buckets.inside - ahead)).sum(axis=1, keepdims=True)
    first = ~has_come[:, None] * chances * ahead / np.maximum(1 - by_now, 1e-12)
    repeats = buckets.repeats(first, margins)
    if repeats is not None:
        repeats += (has_come * sales.factor(REPEATS, margins))[:, None] * buckets.repeats_after(
            first_days[:, None], known
        )
    coming = first.sum(axis=1) + (0 if repeats is None else repeats.sum(axis=1))

    def still_to_go(name: str) -> np.ndarray | float:
        """The share of the orders seen that will yet be refunded, going by the age of the first."""
        if name not in sales.heads:
            return 0.0
        curve = sales.curves[name]
        return (1 - sales.kept(name, margins)) * (
            1 - curve.at(clicks[REFUNDS_KNOWN_FOR] / times.DAY - first_days) / curve.so_far[-1]
        )

    terms = {
        "orders_seen": clicks[ORDERS],
        "orders_observed": weight * (clicks[ORDERS] - clicks[columns.TAKEN_BACK]),
        "orders_pending": weight
        * (coming * sales.kept(TAKEN_BACK, margins) - clicks[ORDERS] * still_to_go(TAKEN_BACK)),
    }
    if VALUE not in margins:
        return terms
    unit, inside = model.advertisers.units_of(clicks[ADVERTISER]), chances * buckets.inside
    usual = unit * buckets.revenue(inside, None, margins) / np.maximum(inside.sum(axis=1), 1e-300)
    seen = clicks[columns.VALUE] + clicks[columns.WITHOUT_VALUE] * usual
    arriving = unit * buckets.revenue(first, repeats, margins) * sales.kept(REFUNDED, margins)
    leaving, together = seen * still_to_go(REFUNDED), coming / np.maximum(first.sum(axis=1) + has_come * coming, 1e-300)
    chance = arriving**2 * ((sales.dispersion + together) / np.maximum(coming, 1e-300) - ~has_come) + leaving * seen
    return terms | {
        "value_observed": weight * (seen - clicks[columns.REFUNDED]),
        "arriving": weight * arriving,
        "leaving": weight * leaving,
        "chance": weight**2 * np.maximum(chance, 0),
    }
