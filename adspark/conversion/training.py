"""From outcomes to cached blocks, and from blocks to a model."""

import logging
import math
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import fields, methods, models, orders
from adspark.conversion.checks.labels import LabelCounts, ShortHistoryError
from adspark.conversion.methods import sales
from adspark.conversion.methods.fitter import Fitter, Span, Starts, cut_at_gaps
from adspark.conversion.outcomes import Outcomes
from adspark.engine.blocks import SparkDataset, cache_columns, evenly
from adspark.engine.columns import BUCKETS, CONTENT, DELAY, GAP_FROM, GAP_TO, KNOWN_FOR, PREFIX, TIME, WEIGHT, WINDOW
from adspark.errors import InputError
from adspark.maths.dataset import Dataset
from adspark.maths.structure import Families
from adspark.serving.conversion import ConversionModel, FitRecord, LossRecord

log = logging.getLogger(__name__)

_SALES_L2 = 4  # times the rate's default: features move an order's size about half as far as they move the odds
_IS_KEPT = f"{PREFIX}is_kept"


def first_click(config: Config, as_of: int) -> int:
    """The oldest that the config's method can use."""
    method = methods.lookup(config.training.method, config)
    if method.sees_future:
        raise InputError("The oracle needs labels from the future, so it exists only in `adspark backtest`.")
    return max(as_of - times.span(method.reach_days(config)), 0)


def train(outcomes: Outcomes, warm_start: ConversionModel | None = None) -> ConversionModel:
    verdict, outcomes = outcomes.verdict, outcomes.for_fitting
    config, starts = outcomes.config, {}
    if (
        warm_start
        and warm_start.features.has_tokens_of(outcomes.features)
        and warm_start.method == config.training.method
    ):
        starts = {name: (models.loss_of(warm_start, name), head) for name, head in warm_start.all_heads.items()}
    elif warm_start:
        log.info("The warm-start model has other features or another method, so the fit starts cold.")
    reach_days = methods.lookup(config.training.method, config).reach_days(config)
    clicks = outcomes.known_clicks(reach_days)
    families = fields.families(clicks, config)
    with blocks_of(clicks, config, verdict.as_of) as rows:
        try:
            model = fit(rows, LabelCounts.of(rows, config), config, verdict.as_of, starts, families)
        except ShortHistoryError as error:
            causes = [verdict.describe(each) for each in verdict.reported if each.hides_conversions][:3]
            raise ShortHistoryError("\n".join([str(error), *causes])) from None
    if config.has_sales:
        with orders.blocks_of(clicks, outcomes, verdict.as_of) as rows:
            model = with_sales(model, rows, config, starts, families)
    return replace(model, features=outcomes.features)


def blocks_of(clicks: DataFrame, config: Config, as_of: int) -> AbstractContextManager[SparkDataset]:
    partitions = config.training.partitions or clicks.sparkSession.sparkContext.defaultParallelism
    if config.training.keep_pending < 1:
        clicks = _thinned(clicks, config.training.keep_pending)
    rows = evenly(clicks, partitions, CONTENT).select(
        F.col(BUCKETS).alias("buckets"),
        ((as_of - F.col(TIME)) / times.DAY).alias("age_days"),
        (F.col(KNOWN_FOR) / times.DAY).alias("elapsed_days"),
        (F.col(DELAY) / times.DAY).alias("delay_days"),
        (F.col(GAP_FROM) / times.DAY).alias("gap_from_days"),
        (F.col(GAP_TO) / times.DAY).alias("gap_to_days"),
        F.col(WEIGHT).alias("weight"),
        *([(F.col(WINDOW) / times.DAY).alias("window_days")] if config.windows else []),
    )
    return cache_columns(rows)


def _thinned(clicks: DataFrame, keep: float) -> DataFrame:
    """A kept pending click stands for 1 / keep of them. Moving the intercept instead is wrong for a DFM."""
    is_pending = F.col(DELAY).isNull()
    copy = F.row_number().over(Window.partitionBy(CONTENT, is_pending).orderBy(CONTENT))  # twins are drawn apart
    drawn = clicks.withColumn(_IS_KEPT, F.pmod(F.xxhash64(CONTENT, copy), F.lit(2**32)) < keep * 2**32)
    kept = drawn.where(~is_pending | F.col(_IS_KEPT))
    return kept.withColumn(WEIGHT, F.when(is_pending, F.col(WEIGHT) / keep).otherwise(F.col(WEIGHT)))


def fit(
    rows: Dataset, labels: LabelCounts, config: Config, as_of: int, starts: Starts, families: Families | None = None
) -> ConversionModel:
    """Trains the config's method. `starts` gives each stage's starting point, and receives its result."""
    name = config.training.method
    method = methods.lookup(name, config)
    labels.require_sound(config, as_of)
    labels.require_history(name, method.least_days(config), as_of)
    size = "" if method.lag_days(config) else f" to {labels.clicks:,} clicks with {labels.conversions:,} conversions"
    log.info("Fitting %s%s", name, size)
    settings = fields.trainer_settings(config, method, families)
    drifts = settings.structure.drifts
    span = Span(config.window_days, config.history_days, math.inf if drifts else config.half_life_days)
    rows = rows if method.learns_around_gaps else rows.map(cut_at_gaps)
    fitter = Fitter(name, rows, span, config.tau_days, labels.oldest_days, settings, starts)
    trained = method.train(fitter)
    main, fits = fitter.fits["conversion"], fitter.fits.values()
    record = FitRecord(
        passes=sum(fit.passes for fit in fits),
        objective=main.objective,
        stop_reason=max(fits, key=lambda fit: fit.stop_reason != "converged").stop_reason,
        relative_gap=max(fit.relative_gap for fit in fits),
        clicks=labels.clicks,
        conversions=labels.conversions,
        trace=main.trace,
        shared_covariance=np.linalg.inv(main.shared_hessian).tolist(),
    )
    loss = LossRecord(main.loss.name, list(main.loss.edges))
    return ConversionModel(
        config.model_features,
        trained.heads,
        trained.share_seen,
        as_of,
        config.window_days,
        loss,
        config.settings(drifts, settings.learns_l2),
        record,
        fields.learned(main.linear, config, settings),
        config.advertisers,
    )


def with_sales(
    model: ConversionModel, orders: Dataset, config: Config, starts: Starts, families: Families | None = None
) -> ConversionModel:
    """Adds what follows a first conversion. The user's penalties are the rate's, so here they are always learned."""
    learning = config.with_training(l2=None, delay_l2=None)
    settings = fields.trainer_settings(learning, methods.METHODS["dfm"], families)
    settings = replace(settings, l2=_SALES_L2 * settings.l2, delay_l2=_SALES_L2**2 * settings.l2)
    is_full = model.method == "dfm"
    span = Span(
        config.window_days,
        config.history_days,
        math.inf if is_full and settings.structure.drifts else config.half_life_days,
    )
    fitter = Fitter(model.method, orders, span, config.tau_days, config.history_days, settings, starts)
    found, advertisers = (
        sales.fitted(fitter, config, tuple(model.loss.edges_days)) if is_full else sales.as_seen(fitter, config)
    )
    return replace(model, sales=found, advertisers=advertisers)
