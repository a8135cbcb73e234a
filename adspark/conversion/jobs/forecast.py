"""The `forecast` job."""

from typing import Any

from pyspark.sql import SparkSession

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import forecasting, models, outcomes
from adspark.conversion.logs import Logs
from adspark.engine.output import staged
from adspark.errors import InputError
from adspark.serving.conversion import ConversionModel


def run(spark: SparkSession, config: Config, model: ConversionModel, as_of: int, out: str) -> dict[str, Any]:
    with staged(spark, out, "forecast", config.paths) as result:
        models.require_window(model, config, of_each=True)
        models.require_delay(model, "forecast")
        if model.as_of > as_of:
            raise InputError(
                f"The model has seen conversions up to {times.show(model.as_of)}. Give that --as-of or later."
            )
        with outcomes.as_of(Logs.of(spark, config, as_of, model.features), as_of) as found:
            return forecasting.write(found, model, result)
