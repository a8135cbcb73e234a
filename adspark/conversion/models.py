"""A saved conversion model as the jobs use it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.engine.columns import ADVERTISER, BUCKETS, PREFIX, TIME, WINDOW, own_beside
from adspark.engine.location import Location
from adspark.engine.scoring import with_scores
from adspark.errors import InputError
from adspark.ingest import model_inputs
from adspark.maths.dataset import Block
from adspark.maths.losses import Loss
from adspark.serving import bids, sales
from adspark.serving.artifact import Artifact
from adspark.serving.conversion import ConversionModel


def read(spark: SparkSession, uri: str) -> ConversionModel:
    return ConversionModel.from_artifact(Artifact.read(Location(spark, uri), ConversionModel.KIND))


def loss_of(model: ConversionModel, head: str = "conversion") -> Loss:
    if head in model.heads:
        return Loss(model.loss.name, tuple(model.loss.edges_days))
    return Loss("gamma", tuple(model.loss.edges_days)) if head == sales.VALUE else Loss("poisson")


def predictions(
    clicks: DataFrame, model: ConversionModel, price: Column | None = None, of_value: bool = False
) -> DataFrame:
    """Hashed clicks as users see them scored. `price` is what an impression pays for a conversion of its click or, if
    `of_value`, for a unit of its value."""
    scored = with_estimates(clicks, {PREFIX: model})
    results = {name: F.col(PREFIX + name) for name in model.outputs}
    paid_for = results[bids.output_paid_for(model, of_value)]
    return own_beside(scored, **results, **({} if price is None else {"ecpm": 1000 * price * paid_for}))


def with_estimates(clicks: DataFrame, by_prefix: dict[str, ConversionModel]) -> DataFrame:
    outputs = [prefix + name for prefix, model in by_prefix.items() for name in model.outputs]
    return with_scores(clicks, model_inputs.names(*by_prefix.values()), estimates, outputs, by_prefix)


def estimates(clicks: Block, by_prefix: dict[str, ConversionModel]) -> Block:
    return {
        prefix + name: values
        for prefix, model in by_prefix.items()
        for name, values in model.estimates(clicks[BUCKETS], clicks.get(ADVERTISER)).items()
    }


def margins_of(model: ConversionModel, buckets: np.ndarray, time: np.ndarray | None = None) -> np.ndarray:
    """Those that a bid has or, given the clicks' times, those that the model fitted for their days."""
    head = model.heads["conversion"]
    return head.margins(buckets) if time is None else head.past_margins(buckets, (model.as_of - time) / times.DAY)


def converted_by(
    model: ConversionModel, buckets: np.ndarray, clicks: Block, as_fitted: bool = False
) -> Callable[[Any], np.ndarray]:
    """Each click's chance of converting within so many days, and within its WINDOW if the block has that."""
    margins, shape = margins_of(model, buckets, clicks[TIME] if as_fitted else None), model.heads["conversion"].shape
    window_days = clicks.get(WINDOW, np.inf) / times.DAY
    return lambda days: loss_of(model).converted_by(margins, shape, np.minimum(days, window_days))


def require_window(model: ConversionModel, config: Config, of_each: bool = False) -> None:
    """The usual one must be the config's and, if `of_each`, so must every advertiser's."""
    own, wanted = model.advertisers.window_days, config.attribution.window_days
    if own != wanted:
        raise InputError(
            f"The model predicts conversions within {own:g} days, and the config's window is "
            f"{wanted:g}. Set attribution.window_days to the model's, or retrain."
        )
    if of_each and not has_windows_of(model, config):
        raise InputError(
            "The model was trained with other attribution.windows than the config's. Use those, or retrain."
        )


def has_windows_of(model: ConversionModel, config: Config) -> bool:
    return (model.advertisers.window_days, model.advertisers.windows) == (
        config.attribution.window_days,
        config.windows,
    )


def has_sales_of(model: ConversionModel, config: Config) -> bool:
    """Whether the model's orders are those that the config counts."""
    own = model.sales and (model.sales.has_values, model.sales.counts_every, model.sales.refund_window_days or 0)
    return own == (config.has_values, config.counts_every, config.refund_days)


def require_delay(model: ConversionModel, job: str) -> Loss:
    loss = loss_of(model)
    if not loss.family.models_delay:
        raise InputError(f"`{job}` needs a model of the delay, and {model.method} has none. Train with dfm.")
    return loss
