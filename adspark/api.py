"""The pipeline's steps as functions on DataFrames, for notebooks and other people's jobs.

They run the same code and the same checks as the commands. A time is ISO 8601 text, epoch seconds, or a date.
Each works in a copy of the caller's session, so that the caller's settings are neither used nor changed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

from pyspark.sql import DataFrame

from adspark import times
from adspark.config import base, placement
from adspark.config.base import Table
from adspark.config.conversion import Config
from adspark.conversion import models, windows
from adspark.conversion.jobs import attribute as attribute_job
from adspark.conversion.jobs import evaluate as evaluate_job
from adspark.conversion.jobs import train as train_job
from adspark.conversion.logs import Logs
from adspark.engine import session
from adspark.engine.columns import PROBLEM
from adspark.engine.location import Location
from adspark.engine.output import staged
from adspark.errors import InputError
from adspark.ingest import dialect, model_inputs
from adspark.ingest.dialect import Dialect
from adspark.ingest.failures import explained
from adspark.ingest.hashing import with_buckets
from adspark.ingest.source import Source, Wanted
from adspark.placement.jobs import rank as rank_job
from adspark.placement.logs import Log
from adspark.placement.pricing import Pricing
from adspark.serving import ConversionModel, PlacementModel, from_artifact
from adspark.serving.artifact import Artifact
from adspark.serving.bids import Cpa
from adspark.serving.features import Features

__all__ = ["attribute", "config", "evaluate", "load", "predict", "rank", "save", "train"]

Time = str | int | float | date


def config(**sections: dict[str, Any]) -> Config:
    """The sections of a config file, as keyword arguments. No `path` is needed."""
    return base.build(Config, sections)


def attribute(
    clicks: DataFrame, conversions: DataFrame | None, config: Config, as_of: Time, refunds: DataFrame | None = None
) -> DataFrame:
    """The kept clicks with their labels. `conversions` is None for a joined log."""
    with (
        _logs(clicks, conversions, refunds, config) as logs,
        attribute_job.of_whole_logs(logs, times.of(as_of)) as found,
    ):
        return session.moved(attribute_job.labelled(found), clicks.sparkSession)


def train(
    clicks: DataFrame,
    conversions: DataFrame | None,
    config: Config,
    as_of: Time,
    warm_start: ConversionModel | None = None,
    refunds: DataFrame | None = None,
) -> ConversionModel:
    """Fits the config's method to raw logs."""
    with _logs(clicks, conversions, refunds, config) as logs:
        return train_job.from_logs(logs, times.of(as_of), warm_start)


def evaluate(
    clicks: DataFrame,
    conversions: DataFrame | None,
    config: Config,
    model: ConversionModel,
    start: Time,
    end: Time,
    as_of: Time,
    refunds: DataFrame | None = None,
) -> dict[str, Any]:
    """What `adspark evaluate` writes to metrics.json."""
    with _logs(clicks, conversions, refunds, config, model.features) as logs:
        return evaluate_job.from_logs(logs, model, times.of(start), times.of(end), times.of(as_of))


def predict(clicks: DataFrame, model: ConversionModel) -> DataFrame:
    """The clicks with their predictions. They need the model's features, and perhaps the advertiser."""
    features = model.features
    with _in_our_session(clicks) as frame:
        source = Source(frame.sparkSession, "clicks", Table(), frame)
        rows = source.read_all(
            Wanted([*features.fields, *[model.advertisers.column or ""] * model.needs_advertiser], nfc=features.nfc)
        ).frame
        decimal = dialect.detect(
            rows, "clicks", [], features.numeric, earlier=Dialect(decimal=features.decimal)
        ).decimal
        hashed = with_buckets(rows, features, decimal)
        for (problem,) in hashed.select(PROBLEM).dropna().head(1):
            raise InputError(f"In some clicks, {problem}. Mend them or filter them out.")
        return session.moved(
            models.predictions(model_inputs.with_advertiser(hashed, model), model), clicks.sparkSession
        )


def rank(
    candidates: DataFrame, model: PlacementModel, conversions: ConversionModel | None = None, cpa: Cpa = None
) -> DataFrame:
    """A table of candidates with `score`, `probability`, `p_click` and `p_click_sampled`. With a conversion model they
    are ranked by money, and have `click_value` and `ecpm` too."""
    pricing = Pricing.of(conversions, cpa)
    with _in_our_session(candidates) as frame:
        source = base.build(placement.Input, model.input)
        log = Log.of_frame(frame, source, model.encoding, pricing)
        with rank_job.ranked(log, model, pricing) as (rows, _):
            return session.moved(rank_job.shown(rows), candidates.sparkSession)


def save(model: ConversionModel | PlacementModel, uri: str) -> None:
    with staged(session.start(), uri, model.KIND) as result:
        result.model(model.to_artifact())


def load(uri: str) -> Any:
    """`adspark.serving.load` for any Hadoop URI."""
    return from_artifact(Artifact.read(Location(session.start(), uri)))


@contextmanager
def _in_our_session(frame: DataFrame) -> Iterator[DataFrame]:
    with explained(), session.beside(frame.sparkSession) as spark:
        yield session.moved(frame, spark)


@contextmanager
def _logs(
    clicks: DataFrame,
    conversions: DataFrame | None,
    refunds: DataFrame | None,
    config: Config,
    features: Features | None = None,
) -> Iterator[Logs]:
    with _in_our_session(clicks) as frame:
        spark = frame.sparkSession
        conversions, refunds = (None if log is None else session.moved(log, spark) for log in (conversions, refunds))
        yield Logs.of_frames(frame, conversions, windows.with_table_read(spark, config), features, refunds)
