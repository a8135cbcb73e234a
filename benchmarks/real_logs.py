"""Accuracy and the guards on public logs with long delays. ADSPARK_TEST_DATA names the folder with `delays/`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.simulate.conversion_world import START
from benchmarks.harness import show
from benchmarks.lab import instant, log_loss
from benchmarks.nights import Events, Known, Night, Replay, known_clicks

CUT_OFFS = 14
TEST_DAYS = 14
WINDOW = 30 * times.DAY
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


def rows_of(folder: Path, name: str) -> pd.DataFrame:
    rows = pd.read_csv(folder / f"delays/{name}.csv.gz", dtype=str).sort_values("start_time")
    return rows[rows["start_time"] > str(int(LOGS[name].first_cut_off[:4]) - 2)].reset_index(drop=True)


def cut_offs(name: str) -> list[int]:
    """As days from the simulator's start."""
    first, last = ((times.parse(day) - START) // times.DAY for day in LOGS[name][2:4])
    return np.floor(np.linspace(first, last, CUT_OFFS)).astype(int).tolist()


def events_of(folder: Path, name: str) -> Events:
    """The logs are already joined, so each row is a user of its own."""
    log, rows = LOGS[name], rows_of(folder, name)
    keys = {"time": "start_time", "conversion_time": "event_time"}
    config = base.build(Config, {"clicks": keys, "features": {"categorical": log.categorical, "numeric": log.numeric}})

    def events(column: str) -> pd.DataFrame:
        time = pd.to_datetime(rows[column].dropna()).astype("datetime64[us]").astype("int64")
        return pd.DataFrame({"time": time, "received": time, "user": time.index, "advertiser": 0, "campaign": 0})

    features = config.model_features
    buckets = np.array([features.buckets(row) for row in rows[list(features.fields)].to_dict("records")], np.int32)
    return Events(events("start_time"), buckets, events("event_time").sort_values("time"), config)


def labels_of(events: Events) -> np.ndarray:
    converted_at = events.conversions.set_index("user")["time"].reindex(events.clicks.index)
    return (converted_at - events.clicks["time"]).between(0, WINDOW).to_numpy(float)


def is_tested(events: Events, day: int) -> np.ndarray:
    return events.clicks["time"].between(instant(day), instant(day + TEST_DAYS) - 1).to_numpy()


def with_hindsight(known: Known, events: Events) -> Known:
    clicks = known.clicks.assign(delay=np.where(labels_of(events), 0, np.nan)[known.clicks.index])
    return known._replace(rows=known_clicks(clicks, events.buckets, replace(known.verdict, incidents=()), known.config))


def losses(folder: Path, name: str, variants: dict[str, dict[str, Any]]) -> dict[str, float]:
    """The log loss of each variant of the training settings, pooled over the cut-offs."""
    events, predictions = events_of(folder, name), {variant: [] for variant in variants}
    for day in cut_offs(name):
        known = Known.of(events, instant(day))
        for variant, training in variants.items():
            source = with_hindsight(known, events) if training.get("method") == "oracle" else known
            predictions[variant].append(source.fit({}, **training).score(events.buckets[is_tested(events, day)]))
    labels = np.concatenate([labels_of(events)[is_tested(events, day)] for day in cut_offs(name)])
    return {variant: log_loss(np.concatenate(found), labels) for variant, found in predictions.items()}


def boosted(folder: Path, name: str, targets: np.ndarray, objective: str) -> np.ndarray:
    """LightGBM's predictions for the rows tested. It gets a year of matured rows, a half-life of 120 days, and early
    stopping on the latest fifth of them."""
    import lightgbm

    log, rows, events = LOGS[name], rows_of(folder, name), events_of(folder, name)
    x = rows[log.numeric].astype(float).join(rows[log.categorical].astype("category"))
    settings = {"objective": objective, "learning_rate": 0.05, "verbose": -1, "num_threads": 1, "seed": 0}
    predictions = []
    for day in cut_offs(name):
        age = (instant(day) - WINDOW - events.clicks["time"].to_numpy()) / times.DAY
        matured = np.flatnonzero((age > 0) & (age <= 365))
        early, late, both = (
            lightgbm.Dataset(x.iloc[part], targets[part], weight=0.5 ** (age[part] / 120))
            for part in (*np.split(matured, [len(matured) * 4 // 5]), matured)
        )
        stop = lightgbm.early_stopping(30, verbose=False)
        rounds = lightgbm.train(settings, early, 1000, [late], callbacks=[stop]).best_iteration
        predictions.append(lightgbm.train(settings, both, rounds).predict(x[is_tested(events, day)]))
    return np.concatenate(predictions)


def accuracy() -> None:
    if not (folder := data_folder()):
        return
    table = {}
    for name, log in LOGS.items():
        fixed = {"l2": len(log.categorical + log.numeric), "half_life_days": 21.0, "history_days": 45.0}
        variants = {method: {"method": method} for method in ("dfm", "shifted", "naive", "constant", "oracle")}
        variants["fixed dfm"] = fixed
        events = events_of(folder, name)
        labels = labels_of(events)
        tested = np.concatenate([labels[is_tested(events, day)] for day in cut_offs(name)])
        table[name] = losses(folder, name, variants) | {
            "LightGBM": log_loss(boosted(folder, name, labels, "binary"), tested)
        }
    print(pd.DataFrame(table).T.round(4).to_string())


def data_folder() -> Path | None:
    if "ADSPARK_TEST_DATA" not in os.environ:
        print("Skipped: ADSPARK_TEST_DATA is not set.")
        return None
    return Path(os.environ["ADSPARK_TEST_DATA"])


def nights_of(folder: Path, name: str) -> list[Night]:
    events = events_of(folder, name)
    replays = {day: Replay(events) for day in cut_offs(name)}
    return [replay.night(day + k) for day, replay in replays.items() for k in range(NIGHTS)]


def guards() -> None:
    if not (folder := data_folder()):
        return
    for name in LOGS:
        nights = nights_of(folder, name)
        for night in nights:
            if night.alarms or night.objections:
                print(f"  {times.show(START + times.span(night.day))}:", *night.objections, "|", *night.alarms)
        refused, alarmed = (sum(bool(getattr(night, kind)) for night in nights) for kind in ("objections", "alarms"))
        show(name, {"nights": len(nights), "refused": refused, "alarmed": alarmed})
