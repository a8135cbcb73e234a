"""The `simulate conversions` job: a world's chunks, made on the executors and written as raw logs."""

import json
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.engine.output import staged
from adspark.engine.scoring import generate
from adspark.errors import InputError
from adspark.maths.dataset import Block
from adspark.simulate import incidents
from adspark.simulate.conversion_world import START, World
from adspark.simulate.incidents import Incident
from adspark.simulate.shop import Shop

_DEVICES = ("phone", "desktop", "tablet", "tv")
_FRACTIONS = ("p_true", "delay_days", "conversions_true", "value_true", "value")
_PREFIXES = {"user_id": "u", "advertiser_id": "a", "campaign_id": "c"}


def run(
    spark: SparkSession, world: World, out: str, injected: Sequence[Incident] = (), shop: Shop | None = None
) -> dict[str, object]:
    def rows(side: str, index: int) -> Block:
        chunk = shop.applied(world.chunk(index), world.seed, index) if shop else world.chunk(index)
        clicks, orders = incidents.applied(chunk, injected, world.seed, index)
        if side == "refunds":
            refunds = orders | {"time": orders["refund_time"], "value": orders["refund_value"]}
            # Without amounts, a log can hold only the whole refunds.
            is_logged = ~np.isnan(refunds["value"]) if value else refunds["value"] == orders["value"]
            return {name: column[is_logged] for name, column in refunds.items()}
        return clicks if side == "clicks" else orders

    def log(side: str, *names: str) -> DataFrame:
        schema = {name: "double" if name in _FRACTIONS else "long" for name in names}
        return _readable(generate(spark, world.chunks, lambda index: rows(side, index), schema))

    event, value = ("time", "user_id", "advertiser_id"), ["value"] * bool(shop and shop.values)
    if not value and any(incident.kind == "cents" for incident in injected):
        raise InputError("The incident `cents` needs values. Add --values.")
    summary = asdict(world) | {"from": times.show(START), "to": times.show(START + world.days * times.DAY)}
    summary |= {"incidents": [asdict(incident) for incident in injected], **asdict(shop or Shop())}
    is_late = any(incidents.KINDS[incident.kind].is_late for incident in injected)
    truth = ["conversions_true"] * bool(shop) + ["value_true"] * len(value)
    with staged(spark, out, "simulated conversions") as result:
        result.table("clicks", log("clicks", "click_id", *event, "campaign_id", *world.categorical, *world.numeric))
        result.table("conversions", log("conversions", "conversion_id", *event, *value, *["received"] * is_late))
        if shop and shop.refunds:
            result.table("refunds", log("refunds", "conversion_id", "time", "advertiser_id", *value))
        result.table("truth", log("clicks", "click_id", "p_true", "delay_days", *truth))
        result.text("config.toml", config_text(world, is_late, shop))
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


def config_text(world: World, is_late: bool = False, shop: Shop | None = None) -> str:
    keys = 'time = "time"\nuser = "user_id"\nadvertiser = "advertiser_id"'
    received = '\nreceived = "received"' if is_late else ""
    shop = shop or Shop()
    value = '\nvalue = "value"' if shop.values else ""
    sections = ""
    if shop.refunds:
        sections += (
            f'\n[refunds]\npath = "refunds"\ntime = "time"\nadvertiser = "advertiser_id"\nid = "conversion_id"{value}\n'
        )
    if shop.every or shop.windows:
        windows = ", ".join(f"a{number} = {days:g}" for number, days in shop.own_windows.items())
        sections += (
            "\n[attribution]\n" + 'count = "every"\n' * shop.every + f"windows = {{ {windows} }}\n" * shop.windows
        )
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
id = "conversion_id"{received}{value}
{sections}
[features]
categorical = {json.dumps(["advertiser_id", "campaign_id", *world.categorical])}
numeric = {json.dumps(list(world.numeric))}
crosses = {json.dumps(world.crosses)}
"""
