"""The `train` job."""

from pyspark.sql import SparkSession

from adspark.config.conversion import Config
from adspark.conversion import history, training
from adspark.conversion.logs import Logs
from adspark.engine.output import staged
from adspark.serving.conversion import ConversionModel


def run(
    spark: SparkSession, config: Config, as_of: int, out: str, warm_start: ConversionModel | None = None
) -> ConversionModel:
    with staged(spark, out, ConversionModel.KIND, config.paths) as result:
        model = from_logs(Logs.of(spark, config, as_of), as_of, warm_start)
        result.model(model.to_artifact())
    return model


def from_logs(logs: Logs, as_of: int, warm_start: ConversionModel | None = None) -> ConversionModel:
    with history.for_training(logs, as_of) as found:
        return training.train(found, warm_start)
