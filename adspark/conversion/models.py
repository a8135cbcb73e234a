"""A saved conversion model as the jobs use it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from adspark import times
from adspark.cluster.scoring import with_scores
from adspark.config.conversion import Config
from adspark.errors import InputError
from adspark.frames.columns import BUCKETS
from adspark.maths.losses import Loss
from adspark.serving.artifact import Artifact
from adspark.serving.conversion import ConversionModel
from adspark.storage import Location


def read(spark: SparkSession, uri: str) -> ConversionModel:
    return ConversionModel.from_artifact(Artifact.read(Location(spark, uri), ConversionModel.KIND))


def loss_of(model: ConversionModel) -> Loss:
    return Loss(model.details["loss"]["name"], tuple(model.details["loss"]["edges_days"]))


def with_probability(clicks: DataFrame, model: ConversionModel, name: str) -> DataFrame:
    return with_scores(clicks, [BUCKETS], lambda block, model: {name: model.score(block[BUCKETS])}, [name], model)


def converted_by(model: ConversionModel, buckets: np.ndarray) -> Callable[[Any], np.ndarray]:
    """Each click's chance of converting within so many days."""
    head = model.heads["conversion"]
    return partial(loss_of(model).converted_by, head.margins(buckets), head.shape)


def cut_off(model: ConversionModel) -> int:
    return times.parse(model.details["as_of"])


def require_window(model: ConversionModel, config: Config) -> None:
    if model.details["window_days"] != config.window_days:
        raise InputError(
            f"The model predicts conversions within {model.details['window_days']:g} days, and the config's window is "
            f"{config.window_days:g}. Set attribution.window_days to the model's, or retrain."
        )


def require_delay(model: ConversionModel, job: str) -> Loss:
    loss = loss_of(model)
    if not loss.family.models_delay:
        raise InputError(f"`{job}` needs a model of the delay, and {model.details['method']} has none. Train with dfm.")
    return loss
