"""The `diff` job: two models' bids on the latest clicks."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import moves
from adspark.conversion.logs import Logs
from adspark.engine import columns
from adspark.engine.columns import (
    ADVERTISER,
    BUCKETS,
    CAMPAIGN,
    CONTENT,
    ID,
    KEY_PROBLEM,
    OTHER_BUCKETS,
    PREFIX,
    PROBLEM,
    SEEN,
    TIME,
    USER,
    WEIGHT,
)
from adspark.engine.output import staged
from adspark.engine.scoring import collected
from adspark.errors import InputError
from adspark.ingest import names, values
from adspark.ingest.inventory import Events
from adspark.ingest.partitions import Period
from adspark.report import night as report

_MOST_CLICKS, _MOST_TOKENS = 100_000, 4_000_000  # in the sample, which the driver holds
_MOST_CAMPAIGNS = 10_000  # the busiest
_SIZE, _SHARE = f"{PREFIX}size", f"{PREFIX}share"


def run(
    spark: SparkSession, config: Config, pair: moves.Pair, paths: tuple[str, str], as_of: int, out: str
) -> dict[str, Any]:
    with staged(spark, out, "diff", config.paths) as result, ExitStack() as cleanup:
        if any(model.needs_advertiser for model in pair) and not config.clicks.advertiser:
            raise InputError("These models bid by advertiser. Name its column in clicks.advertiser.")
        logs = replace(Logs.of(spark, config, as_of, pair[0].features), other_features=pair[1].features)
        period = _latest(config, as_of)
        measured = measure(logs, logs.typed("clicks", period, cleanup), pair, as_of)
        if measured is None:
            raise InputError(
                f"There are no valid clicks from {times.show(period.start)} to {times.show(as_of)} to compare the "
                "models on. Check --as-of, or raise gate.recent_days."
            )
        if 0 < len(measured["fields_not_logged"]) == len(pair[1].features.fields):
            raise InputError(f"The clicks have none of the features of {paths[1]}. Give a model of these logs.")
        measured |= {"model": paths[0], "against": paths[1]}
        result.json("metrics.json", measured)
        result.text("report.html", report.diff(measured))
    return measured


def measure(logs: Logs, events: Events, pair: moves.Pair, as_of: int) -> dict[str, Any] | None:
    """`logs` has the first model's features, and the second's as its others. None if there are no clicks."""
    config, period = logs.config, _latest(logs.config, as_of)
    is_recent = (F.col(TIME) >= period.start) & (F.col(SEEN) < as_of)
    clicks, features = logs.hashed(events._replace(frame=columns.filter_here(events.frame, is_recent)))
    is_valid = F.coalesce(PROBLEM, KEY_PROBLEM).isNull() & (F.col(WEIGHT) > 0)
    clicks = columns.filter_here(logs.described(clicks), is_valid)
    size = min(_MOST_CLICKS, _MOST_TOKENS // max(1, *(len(model.features.tokens) for model in pair)))
    drawn = _drawn(clicks, size)
    if drawn is None:
        return None
    found = moves.compare(_collected(drawn, pair, features.decimal), pair)
    for level, column in [("advertisers", config.clicks.advertiser), ("campaigns", config.clicks.campaign)]:
        found[level] = found[level] if column else []
    models = {role: times.show(model.as_of) for role, model in zip(("model_as_of", "against_as_of"), pair, strict=True)}
    found["fields_not_logged"] = [name for name in pair[1].features.fields if not names.has(events.columns, name)]
    return {"from": times.show(period.start), "to": times.show(as_of), **models, **found}


def _latest(config: Config, as_of: int) -> Period:
    return Period(max(as_of - times.span(config.gate.recent_days), 0), as_of)


def _drawn(clicks: DataFrame, size: int) -> DataFrame | None:
    """About so many clicks, each weighted up for those left out. A small campaign keeps all of its own."""
    keys = [ADVERTISER, CAMPAIGN]
    sizes = clicks.groupBy(*keys).agg(F.count("*").alias(_SIZE))
    campaigns = collected(sizes.orderBy(F.desc(_SIZE), *keys).limit(_MOST_CAMPAIGNS))
    if campaigns.empty:
        return None
    campaigns[_SHARE] = np.minimum(quota(campaigns.pop(_SIZE).to_numpy(), size), 1.0)
    shares = clicks.sparkSession.createDataFrame(campaigns, f"{ADVERTISER} string, {CAMPAIGN} string, {_SHARE} double")
    is_drawn = F.pmod(F.xxhash64(CONTENT, TIME, USER, ID), F.lit(2**32)) < F.col(_SHARE) * 2**32
    drawn = clicks.join(F.broadcast(shares), keys, "inner").where(is_drawn)
    return drawn.withColumn(WEIGHT, F.col(WEIGHT) / F.col(_SHARE)).limit(2 * size)  # twins are drawn together


def quota(sizes: np.ndarray, total: int) -> np.ndarray:
    """The most that any group may keep, so that all keep `total` together, as a multiple of each group's size."""
    ascending = np.sort(sizes)
    of_the_rest = (total - np.cumsum(ascending) + ascending) / np.arange(len(sizes), 0, -1)
    return of_the_rest.max() / sizes


def _collected(clicks: DataFrame, pair: moves.Pair, decimal: str | None) -> moves.Sample:
    every = [model.features for model in pair]
    numeric = list(dict.fromkeys(name for features in every for name in features.numeric))
    categorical = list(dict.fromkeys(name for own in every for name in own.fields if name not in own.numeric))
    selected = {
        "advertiser": F.col(ADVERTISER),
        "campaign": F.col(CAMPAIGN),
        "weight": F.col(WEIGHT),
        "new": F.col(BUCKETS),
        "old": F.col(OTHER_BUCKETS if OTHER_BUCKETS in clicks.columns else BUCKETS),
        **{f"text_{k}": values.text(clicks, name) for k, name in enumerate(categorical)},
        **{f"number_{k}": values.number(clicks, name, decimal) for k, name in enumerate(numeric)},
    }
    rows: pd.DataFrame = collected(clicks.select(*(column.alias(name) for name, column in selected.items())))
    return moves.Sample(
        rows[["advertiser", "campaign", "weight"]],
        (np.stack(rows["new"].to_list()), np.stack(rows["old"].to_list())),
        {name: rows[f"text_{k}"].to_numpy() for k, name in enumerate(categorical)},
        {name: rows[f"number_{k}"].to_numpy(float) for k, name in enumerate(numeric)},
    )
