"""The `train` job: attributed clicks to cached blocks, and blocks to a model."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.cluster import scoring
from adspark.cluster.blocks import SparkDataset, cache_blocks, regroup
from adspark.config.conversion import Config
from adspark.conversion import methods, models
from adspark.conversion.logs import Logs
from adspark.conversion.methods.study import Span, Study
from adspark.conversion.survey import Survey
from adspark.errors import InputError
from adspark.frames.columns import BUCKETS, CONTENT, DELAY, TIME, WEIGHT
from adspark.maths import trainer
from adspark.maths.dataset import Block, Dataset
from adspark.maths.linear import Linear
from adspark.maths.losses import Loss
from adspark.serving.conversion import ConversionModel
from adspark.staging import staged

log = logging.getLogger(__name__)

Starts = dict[str, tuple[Loss, Linear]]
_BLOCK_ROWS = 30_000


def run(
    spark: SparkSession, config: Config, as_of: int, out: str, warm_start: ConversionModel | None = None
) -> ConversionModel:
    with staged(spark, out, ConversionModel.KIND) as result:
        model = from_logs(Logs.read(spark, config), as_of, warm_start)
        result.model(model.to_artifact())
    return model


def from_logs(logs: Logs, as_of: int, warm_start: ConversionModel | None = None) -> ConversionModel:
    config, starts = logs.config, {}
    method = methods.lookup(config.training.method, config)
    if method.sees_future:
        raise InputError("The oracle needs labels from the future, so it exists only in `adspark backtest`.")
    if warm_start and warm_start.features == logs.features and warm_start.details["method"] == config.training.method:
        starts = {name: (models.loss_of(warm_start), head) for name, head in warm_start.heads.items()}
    elif warm_start:
        log.info("The warm-start model has other features or another method, so the fit starts cold.")
    start = as_of - times.span(method.reach_days(config))
    with logs.attributed(as_of, start) as attributed, training_rows(attributed.clicks(start), config, as_of) as rows:
        return fit(rows, Survey.of(rows, config), config, as_of, starts)


def training_rows(clicks: DataFrame, config: Config, as_of: int) -> AbstractContextManager[SparkDataset]:
    weight, keep = F.col(WEIGHT), config.training.keep_pending
    if keep < 1:
        # A kept pending click stands for 1 / keep of them. Moving the intercept instead is wrong for a DFM.
        pending = F.col(DELAY).isNull()
        clicks = clicks.where(~pending | (F.pmod(F.xxhash64(CONTENT), F.lit(2**32)) < keep * 2**32))
        weight = F.when(pending, weight / keep).otherwise(weight)
    partitions = config.training.partitions or clicks.sparkSession.sparkContext.defaultParallelism
    rows = clicks.repartition(partitions, CONTENT).select(
        F.col(BUCKETS).alias("buckets"),
        ((as_of - F.col(TIME)) / times.DAY).alias("elapsed_days"),
        (F.col(DELAY) / times.DAY).alias("delay_days"),
        weight.alias("weight"),
    )
    return cache_blocks(rows, _blocks)


def _blocks(batches: Iterator[Any]) -> Iterator[Block]:
    for batch in regroup(batches, lambda held: range(_BLOCK_ROWS, len(held) + 1, _BLOCK_ROWS)):
        yield scoring.to_block(batch, batch.schema.names)


def fit(rows: Dataset, survey: Survey, config: Config, as_of: int, starts: Starts) -> ConversionModel:
    """Trains the config's method. `starts` gives each stage's starting point, and receives its result."""
    name, training = config.training.method, config.training
    method = methods.lookup(name, config)
    survey.check(config, as_of)
    if method.days_short(config, survey.oldest_days) > 0:
        least = method.least_days(config)
        ready = as_of + times.span(least - survey.oldest_days)
        raise InputError(
            f"{name} needs {least:g} days of clicks before the cut-off, and the log has {survey.oldest_days:.1f}. "
            f"Use an --as-of from {times.show(ready + -ready % times.HOUR)} on, a shorter attribution.window_days, "
            "or --method dfm-exponential."
        )
    size = "" if method.lag_days(config) else f" to {survey.clicks:,} clicks with {survey.conversions:,} conversions"
    log.info("Fitting %s%s", name, size)
    span = Span(config.window_days, config.history_days, config.half_life_days)
    settings = trainer.Settings(
        config.features.bits, config.l2, training.delay_l2 or config.l2, training.tolerance, training.max_passes
    )
    study = Study(name, rows, span, config.tau_days, survey.oldest_days, settings, starts)
    trained = method.train(study)
    main, fits = study.fits["conversion"], study.fits.values()
    details = {
        "method": name,
        "as_of": times.show(as_of),
        "window_days": config.window_days,
        "loss": {"name": main.loss.name, "edges_days": list(main.loss.edges)},
        "settings": config.settings,
        "fit": {
            "passes": sum(fit.passes for fit in fits),
            "objective": main.objective,
            "stop_reason": max(fits, key=lambda fit: fit.stop_reason != "converged").stop_reason,
            "relative_gap": max(fit.relative_gap for fit in fits),
            "clicks": survey.clicks,
            "conversions": survey.conversions,
            "trace": main.trace,
            "shared_covariance": np.linalg.inv(main.shared_hessian).tolist(),
        },
    }
    return ConversionModel(config.features.definition, trained.heads, trained.share_seen, details)
