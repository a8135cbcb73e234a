"""The guards on public logs with long delays, night after night. ADSPARK_TEST_DATA names the folder with `delays/`."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.simulate.conversion_world import START
from benchmarks.harness import show
from benchmarks.nights import Events, Night, Replay

CUT_OFFS = 14
NIGHTS = 3  # from each cut-off, so that the gate and the monitor have a live model


class Log(NamedTuple):
    categorical: list[str]
    numeric: list[str]
    first_cut_off: str
    last_cut_off: str


LOGS = {
    "bpi2012-loans": Log([], ["amount_requested"], "2011-11-20", "2012-01-25"),
    "online-retail": Log(["country", "customer"], ["order_value", "lines", "prior_orders"], "2011-03-01", "2011-10-15"),
    "cdnow": Log([], ["order_value", "cds", "prior_orders"], "1997-03-01", "1998-04-15"),
    "road-fines": Log(["article", "vehicle_class", "points", "officer"], ["fine_amount"], "2006-03-01", "2009-09-01"),
}


def events_of(folder: Path, name: str) -> Events:
    """The logs are already joined, so each row is a user of its own."""
    log, rows = LOGS[name], pd.read_csv(folder / f"delays/{name}.csv.gz", dtype=str).sort_values("start_time")
    keys = {"time": "start_time", "conversion_time": "event_time"}
    config = base.build(Config, {"clicks": keys, "features": {"categorical": log.categorical, "numeric": log.numeric}})
    rows = rows[rows["start_time"] > str(int(log.first_cut_off[:4]) - 1)].reset_index(drop=True)

    def events(column: str) -> pd.DataFrame:
        time = pd.to_datetime(rows[column].dropna()).astype("datetime64[us]").astype("int64")
        return pd.DataFrame({"time": time, "received": time, "user": time.index, "advertiser": 0, "campaign": 0})

    features = config.model_features
    buckets = np.array([features.buckets(row) for row in rows[list(features.fields)].to_dict("records")], np.int32)
    return Events(events("start_time"), buckets, events("event_time").sort_values("time"), config)


def nights_of(folder: Path, name: str) -> list[Night]:
    events, log = events_of(folder, name), LOGS[name]
    first, last = ((times.parse(day) - START) // times.DAY for day in (log.first_cut_off, log.last_cut_off))
    replays = {int(day): Replay(events) for day in np.linspace(first, last, CUT_OFFS)}
    return [replay.night(day + k) for day, replay in replays.items() for k in range(NIGHTS)]


def guards() -> None:
    if "ADSPARK_TEST_DATA" not in os.environ:
        print("Skipped: ADSPARK_TEST_DATA is not set.")
        return
    for name in LOGS:
        nights = nights_of(Path(os.environ["ADSPARK_TEST_DATA"]), name)
        for night in nights:
            if night.alarms or night.objections:
                print(f"  {times.show(START + times.span(night.day))}:", *night.objections, "|", *night.alarms)
        refused, alarmed = (sum(bool(getattr(night, kind)) for night in nights) for kind in ("objections", "alarms"))
        show(name, {"nights": len(nights), "refused": refused, "alarmed": alarmed})
