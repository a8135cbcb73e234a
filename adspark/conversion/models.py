"""A saved conversion model as the jobs use it."""

from pyspark.sql import SparkSession

from adspark import times
from adspark.config.conversion import Config
from adspark.errors import InputError
from adspark.maths.losses import Loss
from adspark.serving.artifact import Artifact
from adspark.serving.conversion import ConversionModel
from adspark.storage import Location


def read(spark: SparkSession, uri: str) -> ConversionModel:
    return ConversionModel.from_artifact(Artifact.read(Location(spark, uri), ConversionModel.KIND))


def loss_of(model: ConversionModel) -> Loss:
    return Loss(model.details["loss"]["name"], tuple(model.details["loss"]["edges_days"]))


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
