"""A second night through `nightly` and the store, against the five jobs that release 0.2.0 ran for it."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from adspark.simulate.conversion_world import World
from adspark.simulate.conversions import config_text
from adspark.simulate.shop import Shop
from benchmarks.harness import DATA, RUNS, command, release, show

DAYS, FIRST, SECOND = 60, "2025-03-01", "2025-03-02"
FOLDER = DATA / "night"


def second_night() -> None:
    command("simulate", "conversions", "--days", DAYS, "--out", FOLDER / "simulated")
    nights = [_five_jobs(_logs("five-jobs", 1, store=False)), _nightly(_logs("nightly", 1, store=True))]
    old, new = np.median([[night() for night in nights] for _ in range(RUNS)], axis=0)
    show("a second night", {"five jobs": old, "nightly": new, "ratio": new / old})


def with_old_folders() -> None:
    command("simulate", "conversions", "--days", DAYS, "--out", FOLDER / "simulated")
    short, long = (_nightly(_logs(f"nightly-{copies}", copies, store=True))() for copies in (1, 10))
    show("ratio", {"ten times the partitions / once": long / short})


def with_values() -> None:
    command("simulate", "conversions", "--days", DAYS, "--values", "--out", FOLDER / "simulated")
    plain, valued = (_nightly(_logs(f"values-{values}", 1, True, Shop(values)))() for values in (False, True))
    show("ratio", {"with values / without": valued / plain})


def _logs(name: str, copies: int, store: bool, shop: Shop | None = None) -> Path:
    """A folder for each day, up to the first night. Older ones repeat the same 60 days, with other ids."""
    folder = FOLDER / name
    shutil.rmtree(folder, ignore_errors=True)
    for side, key in [("clicks", "click_id"), ("conversions", "conversion_id")]:
        log = pd.read_parquet(FOLDER / "simulated" / side)
        earlier = (
            log.assign(
                time=log["time"] - pd.Timedelta(days=DAYS * k),
                user_id=log["user_id"] + "'" * k,
                **{key: log[key] - k * 10**9},
            )
            for k in range(copies)
        )
        for k, copy in enumerate(earlier):
            for day, rows in copy[copy["time"] < SECOND].groupby(copy["time"].dt.date):
                place = folder / ("tonight" if str(day) == FIRST else "") / side / f"day={day}"
                place.mkdir(parents=True, exist_ok=True)
                rows.to_parquet(place / f"{k}.parquet", index=False)
    (folder / "config.toml").write_text(config_text(World(), shop=shop) + '\n[store]\npath = "store"\n' * store)
    return folder


def _second_night(folder: Path, jobs: list[list[object]], code: Path | None = None) -> Callable[[], float]:
    """Tonight's files arrive. Each call then times the jobs, from the store and registry that the first night left."""
    shutil.copytree(folder / "tonight", folder, dirs_exist_ok=True)
    kept = [name for name in ("store", "registry") if (folder / name).exists()]
    for name in kept:
        shutil.copytree(folder / name, folder / "yesterday" / name)

    def seconds() -> float:
        for name in kept:
            shutil.rmtree(folder / name)
            shutil.copytree(folder / "yesterday" / name, folder / name)
        return sum(command(*job, code=code)["wall_s"] for job in jobs)

    return seconds


def _five_jobs(folder: Path) -> Callable[[], float]:
    config, registry, code = ["--config", folder / "config.toml"], folder / "registry", release("7e54472")
    command("train", *config, "--as-of", FIRST, "--out", folder / "first", code=code)
    command("publish", "--model", folder / "first", "--registry", registry, "--force", code=code)
    night = [*config, "--as-of", SECOND]
    jobs = [
        ["attribute", *night, "--out", folder / "attributed"],
        ["train", *night, "--warm-start", registry, "--out", folder / "model"],
        ["publish", *config, "--model", folder / "model", "--registry", registry],
        ["forecast", *night, "--model", folder / "model", "--out", folder / "forecast"],
        ["monitor", *night, "--model", registry, "--out", folder / "monitor"],
    ]
    return _second_night(folder, jobs, code)


def _nightly(folder: Path) -> Callable[[], float]:
    night = ["nightly", "--config", folder / "config.toml", "--registry", folder / "registry", "--out", folder / "out"]
    command(*night, "--as-of", FIRST)
    return _second_night(folder, [[*night, "--as-of", SECOND]])
