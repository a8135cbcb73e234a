"""A saved conversion model as the jobs use it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.engine.columns import BUCKETS, PREFIX, own_beside
from adspark.engine.location import Location
from adspark.engine.scoring import with_scores
from adspark.errors import InputError
from adspark.maths.dataset import Block
from adspark.maths.losses import Loss
from adspark.serving.artifact import Artifact
from adspark.serving.conversion import ConversionModel


def read(spark: SparkSession, uri: str) -> ConversionModel:
    return ConversionModel.from_artifact(Artifact.read(Location(spark, uri), ConversionModel.KIND))


def loss_of(model: ConversionModel) -> Loss:
    return Loss(model.loss.name, tuple(model.loss.edges_days))


def with_probability(clicks: DataFrame, model: ConversionModel, name: str) -> DataFrame:
    return with_scores(clicks, [BUCKETS], lambda block, model: {name: model.score(block[BUCKETS])}, [name], model)


def predictions(clicks: DataFrame, model: ConversionModel, click_value: Column | None = None) -> DataFrame:
    """Hashed clicks as users see them scored. `click_value` is what a conversion pays, times the chance of a click."""
    scored = with_scores(clicks, [BUCKETS], _estimates, [PREFIX + name for name in model.outputs], model)
    results = {name: F.col(PREFIX + name) for name in model.outputs}
    ecpm = {} if click_value is None else {"ecpm": 1000 * click_value * results["p_conversion"]}
    return own_beside(scored, **results, **ecpm)


def _estimates(clicks: Block, model: ConversionModel) -> Block:
    return {PREFIX + name: values for name, values in model.estimates(clicks[BUCKETS]).items()}


def margins_of(model: ConversionModel, buckets: np.ndarray, time: np.ndarray | None = None) -> np.ndarray:
    """Those that a bid has or, given the clicks' times, those that the model fitted for their days."""
    head = model.heads["conversion"]
    return head.margins(buckets) if time is None else head.past_margins(buckets, (model.as_of - time) / times.DAY)


def converted_by(
    model: ConversionModel, buckets: np.ndarray, time: np.ndarray | None = None
) -> Callable[[Any], np.ndarray]:
    """Each click's chance of converting within so many days."""
    return partial(loss_of(model).converted_by, margins_of(model, buckets, time), model.heads["conversion"].shape)


def require_window(model: ConversionModel, config: Config) -> None:
    if model.window_days != config.window_days:
        raise InputError(
            f"The model predicts conversions within {model.window_days:g} days, and the config's window is "
            f"{config.window_days:g}. Set attribution.window_days to the model's, or retrain."
        )


def require_delay(model: ConversionModel, job: str) -> Loss:
    loss = loss_of(model)
    if not loss.family.models_delay:
        raise InputError(f"`{job}` needs a model of the delay, and {model.method} has none. Train with dfm.")
    return loss
