"""The `monitor` job."""

import logging
from typing import Any

from pyspark.sql import SparkSession

from adspark.config.conversion import Config
from adspark.conversion import models, monitoring, outcomes
from adspark.conversion.logs import Logs
from adspark.engine.output import staged
from adspark.errors import QualityError
from adspark.serving.conversion import ConversionModel

log = logging.getLogger(__name__)

ALARMS_SHOWN = 20


def run(spark: SparkSession, config: Config, model: ConversionModel, as_of: int, out: str) -> dict[str, Any]:
    """Writes its findings, and only then raises if there is an alarm."""
    with staged(spark, out, "monitor", config.paths) as result:
        models.require_window(model, config)
        models.require_delay(model, "monitor")
        if model.as_of > as_of:
            log.warning("The model was trained after --as-of, so it has already seen these conversions.")
        with outcomes.as_of(Logs.of(spark, config, as_of, model.features), as_of) as found:
            measured = monitoring.check(found, model, monitoring.feature_drifts(found))
        result.json("metrics.json", measured)
    if alarms := measured["alarms"][:ALARMS_SHOWN]:
        raise QualityError("\n".join([f"The monitor raised an alarm (see {result.folder}):", *alarms]))
    return measured
