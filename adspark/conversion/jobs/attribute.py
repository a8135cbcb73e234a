"""The `attribute` job."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import outcomes, screening
from adspark.conversion.logs import Logs
from adspark.conversion.outcomes import Outcomes
from adspark.engine import columns
from adspark.engine.columns import DELAY, GAP_FROM, IS_LEFT_OUT, TIME
from adspark.engine.output import staged


def run(spark: SparkSession, config: Config, as_of: int, out: str) -> dict[str, Any]:
    with staged(spark, out, "attribution", config.paths) as result:
        with of_whole_logs(Logs.of(spark, config, as_of), as_of) as found:
            result.table("clicks", labelled(found))
            result.table("rejected", screening.rejected(found.events))
        summary = {"as_of": times.show(as_of), "window_days": config.window_days, **found.to_json()}
        result.json("summary.json", summary)
    return summary


@contextmanager
def of_whole_logs(logs: Logs, as_of: int) -> Iterator[Outcomes]:
    with outcomes.as_of(replace(logs, whole_rows=True), as_of, start=0) as found:
        yield found


def labelled(found: Outcomes) -> DataFrame:
    """Kept clicks as users see them."""
    return columns.own_beside(
        found.all_clicks(),
        converted=F.col(DELAY).isNotNull(),
        delay_days=F.col(DELAY) / times.DAY,
        elapsed_days=(found.verdict.as_of - F.col(TIME)) / times.DAY,
        known_days=F.when(F.col(IS_LEFT_OUT), 0.0).otherwise(F.col(GAP_FROM) / times.DAY),
    )
