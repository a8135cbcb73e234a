"""The `simulate conversions` job: a world's chunks, made on the executors and written as raw logs."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.engine.output import staged
from adspark.engine.scoring import generate
from adspark.simulate import incidents
from adspark.simulate.conversion_world import START, Chunk, World
from adspark.simulate.incidents import Incident

_DEVICES = ("phone", "desktop", "tablet", "tv")
_PREFIXES = {"user_id": "u", "advertiser_id": "a", "campaign_id": "c"}


def run(spark: SparkSession, world: World, out: str, injected: Sequence[Incident] = ()) -> dict[str, object]:
    def chunk(index: int) -> Chunk:
        return incidents.applied(world.chunk(index), injected, world.seed, index)

    def log(side: str, *names: str) -> DataFrame:
        schema = {name: "double" if name in ("p_true", "delay_days") else "long" for name in names}
        return _readable(generate(spark, world.chunks, lambda index: getattr(chunk(index), side), schema))

    event = ("time", "user_id", "advertiser_id")
    summary = asdict(world) | {"from": times.show(START), "to": times.show(START + world.days * times.DAY)}
    summary["incidents"] = [asdict(incident) for incident in injected]
    is_late = any(incidents.KINDS[incident.kind].is_late for incident in injected)
    with staged(spark, out, "simulated conversions") as result:
        result.table("clicks", log("clicks", "click_id", *event, "campaign_id", *world.categorical, *world.numeric))
        result.table("conversions", log("conversions", "conversion_id", *event, *["received"] * is_late))
        result.table("truth", log("clicks", "click_id", "p_true", "delay_days"))
        result.text("config.toml", config_text(world, is_late))
        result.json("summary.json", summary)
    return summary


def _readable(frame: DataFrame) -> DataFrame:
    spelt = {name: F.concat(F.lit(prefix), name) for name, prefix in _PREFIXES.items()} | {
        "time": F.timestamp_micros("time"),
        "received": F.timestamp_micros("received"),
        "device": F.array(*map(F.lit, _DEVICES))[F.col("device").cast("int")],
        "delay_days": F.when(~F.isnan("delay_days"), F.col("delay_days")),
    }
    return frame.withColumns({name: value for name, value in spelt.items() if name in frame.columns})


def config_text(world: World, is_late: bool = False) -> str:
    keys = 'time = "time"\nuser = "user_id"\nadvertiser = "advertiser_id"'
    received = '\nreceived = "received"' if is_late else ""
    return f"""\
# Simulated logs: {world.days} days of clicks from {times.show(START)}, and all of their conversions.
[clicks]
path = "clicks"
{keys}
id = "click_id"
campaign = "campaign_id"

[conversions]
path = "conversions"
{keys}
id = "conversion_id"{received}

[features]
categorical = {json.dumps(["advertiser_id", "campaign_id", *world.categorical])}
numeric = {json.dumps(list(world.numeric))}
crosses = {json.dumps(world.crosses)}
"""
