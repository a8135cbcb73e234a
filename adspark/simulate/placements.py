"""The `simulate placements` job."""

from dataclasses import asdict
from typing import Any

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.engine.blocks import on_disk
from adspark.engine.output import staged
from adspark.engine.scoring import generate
from adspark.simulate import ad_world
from adspark.simulate.conversion_world import START
from adspark.simulate.placement_world import KEPT_NON_CLICKS, TOKENS, World

_TRUTH = dict.fromkeys(("set_id", "position"), "long") | dict.fromkeys(
    ("p_true", "propensity", "keep_probability"), "double"
)
_CONFIG = """\
# A simulated log. Every other setting is the default: the recipe that won the challenge.
[input]
path = "log"
"""
_IMPRESSIONS_CONFIG = """\
[input]
path = "log"
item = "ad"
slot = "slot"
time = "time"

[catalogue]
path = "catalogue.csv"

[features]
categorical = ["segment", "category"]
crosses = [["segment", "category"]]
"""


def of_impressions(spark: SparkSession, world: ad_world.World, days: int, out: str) -> None:
    """A log with a row for each impression, of ads that were chosen at random, and the last day's catalogue."""
    schema = dict.fromkeys(("ad", "segment", "slot", "clicked"), "long") | dict.fromkeys(
        ("day", "propensity"), "double"
    )
    with staged(spark, out, "simulated placements") as result:
        rows = generate(spark, days, world.impressions, schema)
        time = F.timestamp_micros(START + (F.col("day") * times.DAY).cast("long")).alias("time")
        result.table("log", rows.select(time, "segment", "slot", "ad", "clicked", "propensity"))
        listed = pd.DataFrame(world.catalogue(days - 1))
        result.text("catalogue.csv", listed[["ad", "category"]].to_csv(index=False))
        result.text("config.toml", _IMPRESSIONS_CONFIG)


def run(spark: SparkSession, world: World, out: str, as_table: bool = False) -> dict[str, Any]:
    tokens = [f"token_{k}" for k in range(TOKENS)]
    schema = _TRUTH | dict.fromkeys(["clicked", *tokens], "long")
    with (
        staged(spark, out, "simulated placements") as result,
        on_disk(generate(spark, world.chunks, world.chunk, schema)) as rows,
    ):
        displayed, clicked = F.col("position") == 0, F.col("clicked") == 1
        weight = F.when(clicked, 1.0).otherwise(1 / KEPT_NON_CLICKS)
        features = F.concat(F.concat_ws(":1 ", *tokens), F.lit(":1"))
        if as_table:
            outcome = {"clicked": clicked, "propensity": F.col("propensity"), "weight": weight}
            shown = (F.when(displayed, value).alias(name) for name, value in outcome.items())
            result.table(
                "log",
                rows.select("set_id", "position", displayed.alias("displayed"), *shown, features.alias("features")),
            )
        else:
            label = F.when(clicked, " |l 0.001 |p ").otherwise(" |l 0.999 |p ")
            outcome_text = F.when(displayed, F.concat(label, weight / F.col("propensity"))).otherwise(" ")
            result.lines("log", rows.select(F.concat("set_id", outcome_text, F.lit("|f 0:300 1:250 "), features)))
        result.table("truth", rows.select(*_TRUTH))
        gain, total = (F.col("propensity") * value / F.col("keep_probability") for value in (F.col("p_true"), 1))
        summary = asdict(world) | {"logging_value": rows.agg(F.sum(gain) / F.sum(total)).collect()[0][0]}
        result.text("config.toml", _CONFIG)
        result.json("summary.json", summary)
    return summary
