"""The `attribute` job."""

from typing import Any

from pyspark.sql import SparkSession

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import accounting
from adspark.conversion.logs import Logs
from adspark.frames import attribution
from adspark.staging import staged


def run(spark: SparkSession, config: Config, as_of: int, out: str) -> dict[str, Any]:
    with staged(spark, out, "attribution") as result:
        logs = Logs.read(spark, config)
        start = as_of - times.span(config.history_days)
        with logs.attributed(as_of, start, frame=logs.events(whole_rows=True)) as attributed:
            result.table("clicks", attribution.labelled(attributed.clicks(), as_of))
            result.table("rejected", accounting.rejected(attributed.events))
            summary = {"as_of": times.show(as_of), "window_days": config.window_days, **attributed.summary}
        result.json("summary.json", summary)
    return summary
