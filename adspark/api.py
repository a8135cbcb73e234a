"""The pipeline's steps as functions on DataFrames, for notebooks and other people's jobs.

They run the same code and the same checks as the commands. A time is ISO 8601 text, epoch seconds, or a date.
"""

from datetime import date
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark import formats, session, storage, times
from adspark.config import base, placement
from adspark.config.conversion import Config
from adspark.conversion import evaluate as evaluation
from adspark.conversion import models
from adspark.conversion import train as training
from adspark.conversion.logs import Logs, named_columns
from adspark.errors import InputError
from adspark.formats.failures import explained
from adspark.frames import attribution, columns, conventions
from adspark.frames.columns import PREFIX, PROBLEM
from adspark.frames.features import with_buckets
from adspark.placement import rank as ranking
from adspark.placement.log import Log
from adspark.serving import ConversionModel, PlacementModel, from_artifact
from adspark.serving.artifact import Artifact
from adspark.serving.features import Features
from adspark.staging import staged

__all__ = ["attribute", "config", "evaluate", "load", "predict", "rank", "save", "train"]

Time = str | int | float | date


def config(**sections: dict[str, Any]) -> Config:
    """The sections of a config file, as keyword arguments. No `path` is needed."""
    filled = {
        name: {"path": "-"} | keys if name in ("clicks", "conversions") else keys for name, keys in sections.items()
    }
    return base.build(Config, filled)


@explained()
def attribute(clicks: DataFrame, conversions: DataFrame | None, config: Config, as_of: Time) -> DataFrame:
    """The kept clicks with `converted`, `delay_days` and `elapsed_days`. `conversions` is None for a joined log."""
    logs, cut_off = _logs(clicks, conversions, config, config.features.definition), _instant(as_of)
    start = cut_off - times.span(config.history_days)
    with logs.attributed(cut_off, start, frame=logs.events(whole_rows=True)) as attributed:
        return attribution.labelled(attributed.clicks(), cut_off)


@explained()
def train(
    clicks: DataFrame,
    conversions: DataFrame | None,
    config: Config,
    as_of: Time,
    warm_start: ConversionModel | None = None,
) -> ConversionModel:
    """Fits the config's method to raw logs."""
    return training.from_logs(
        _logs(clicks, conversions, config, config.features.definition), _instant(as_of), warm_start
    )


@explained()
def evaluate(
    clicks: DataFrame,
    conversions: DataFrame | None,
    config: Config,
    model: ConversionModel,
    start: Time,
    end: Time,
    as_of: Time,
) -> dict[str, Any]:
    """What `adspark evaluate` writes to metrics.json."""
    return evaluation.from_logs(
        _logs(clicks, conversions, config, model.features), model, *map(_instant, (start, end, as_of))
    )


@explained()
def predict(clicks: DataFrame, model: ConversionModel) -> DataFrame:
    """The clicks with `p_conversion`. Only the model's features are needed."""
    session.start()
    raw = formats.adopt(clicks, "clicks", model.features.fields, None, model.features.nfc)
    hashed = with_buckets(raw, model.features, conventions.settle(raw, "clicks", [], list(model.features.numeric))[1])
    for (problem,) in hashed.select(PROBLEM).dropna().head(1):
        raise InputError(f"In some clicks, {problem}. Mend them or filter them out.")
    return columns.own_beside(models.with_probability(hashed, model, f"{PREFIX}p"), p_conversion=F.col(f"{PREFIX}p"))


@explained()
def rank(candidates: DataFrame, model: PlacementModel) -> DataFrame:
    """A table of candidates with `score`, `probability`, `p_click` and `p_click_sampled`."""
    session.start()
    source = Log.of_frame(candidates, base.build(placement.Input, model.details["input"]), model.encoding)
    with source.checked(source.scored(model)) as checked:
        return ranking.shown(ranking.with_choices(checked.rows, model))


def save(model: ConversionModel | PlacementModel, uri: str) -> None:
    with staged(session.start(), uri, model.KIND) as result:
        result.model(model.to_artifact())


def load(uri: str) -> Any:
    """`adspark.serving.load` for any Hadoop URI."""
    return from_artifact(Artifact.read(storage.Location(session.start(), uri)))


def _instant(time: Time) -> int:
    return times.parse(time.isoformat() if isinstance(time, date) else str(time))


def _logs(clicks: DataFrame, conversions: DataFrame | None, config: Config, features: Features) -> Logs:
    session.start()
    if (conversions is None) != (config.conversions is None):
        raise InputError("Give conversions if the config has that section, and None if the log is already joined.")
    if conversions is not None and config.conversions:
        needed = named_columns(config.conversions)
        conversions = formats.adopt(conversions, "conversions", needed, config.conversions.where, features.nfc)
    needed = [*named_columns(config.clicks), *features.fields]
    return Logs(
        config, features, formats.adopt(clicks, "clicks", needed, config.clicks.where, features.nfc), conversions
    )
