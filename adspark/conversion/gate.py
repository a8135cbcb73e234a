"""What a conversion model must show, on the latest clicks, before it may replace the current one."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.cluster.scoring import with_scores
from adspark.config.conversion import Config
from adspark.conversion import models
from adspark.conversion.logs import Logs
from adspark.frames import feature_drift
from adspark.frames.columns import BUCKETS, DELAY, TIME, WEIGHT
from adspark.frames.features import with_buckets
from adspark.maths.dataset import Block
from adspark.maths.trainer import FAR_FROM_CONVERGED
from adspark.serving.conversion import ConversionModel


def objections(spark: SparkSession, config: Config, model: ConversionModel, current: ConversionModel | None) -> list[str]:
    fit, as_of = model.details["fit"], models.cut_off(model)
    if fit["stop_reason"] != "converged" and fit["relative_gap"] > FAR_FROM_CONVERGED / 10:
        return [f"Its fit did not converge ({fit['stop_reason']} after {fit['passes']} passes)."]
    models.require_window(model, config)
    recent = as_of - times.span(config.gate.recent_days)
    start = min(recent, as_of - feature_drift.DAYS * times.DAY)
    logs = Logs.read(spark, config, model.features)
    with logs.attributed(as_of, start) as attributed:
        found = feature_drift.complaints(feature_drift.measure(attributed.clicks(start), model.features, as_of))
    return found
