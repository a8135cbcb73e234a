import itertools
import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from adspark import times
from adspark.config import base
from adspark.config.base import Table
from adspark.config.conversion import Config
from adspark.conversion import outcomes
from adspark.conversion.logs import Logs
from adspark.engine.columns import DELAY, TIME
from adspark.engine.location import Location
from adspark.ingest.source import Source, Wanted

ROOT = Path(__file__).parent.parent


def read_json(path):
    return json.loads(Path(path).read_text())


def copy_logs(logs, folder, clicks=None, conversions=None, config=""):
    """The simulated logs, each through a function on pandas frames. Returns the new config's path."""
    for name, change in [("clicks", clicks), ("conversions", conversions)]:
        frame = pd.read_parquet(logs / name)
        (folder / name).mkdir(parents=True)
        (change(frame) if change else frame).to_parquet(folder / name / "all.parquet", index=False)
    (folder / "config.toml").write_text((logs / "config.toml").read_text() + config)
    return folder / "config.toml"


def in_browser(page):
    """The page's DOM once headless Chromium has loaded it, and has said how many of its images it could draw."""
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    probe = page.parent.parent / "probe.html"
    count = "document.body.append('drawn: ' + [...document.images].filter(i => i.naturalWidth).length)"
    # Without its content security policy, so that the probe runs, and so would any script that got into the page.
    probe.write_text(re.sub(r"<meta http-equiv.*", f"<script>onload = () => {count}</script>", page.read_text()))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={probe.parent / 'profile'}", probe.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def rows_of(spark, needed=(), frame=None, nfc=True, **keys):
    """What a source gives, for a table with these config keys or for a DataFrame."""
    return Source(spark, "clicks", Table(**keys), frame).read_all(Wanted(needed, nfc=nfc)).frame


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def shop(users=200):
    """Clicks and orders: each user clicks once, in early February 2025, and every fifth buys two hours later."""
    at = pd.Timestamp("2025-02-03 00:07:11") + pd.to_timedelta(np.arange(users) * 4321, unit="s")
    clicks = pd.DataFrame(
        {"at": at, "user": [f"u{k:03}" for k in range(users)], "ad": [f"c{k % 3}" for k in range(users)]}
    )
    return clicks, clicks[::5].assign(at=clicks["at"] + pd.Timedelta(hours=2)).drop(columns="ad")


def config_of(folder, clicks=None, conversions=None, **sections):
    """For the columns of `shop`, in the folders clicks/ and orders/."""
    keys = {"time": "at", "user": "user"}
    logs = {
        "clicks": keys | {"path": "clicks"} | (clicks or {}),
        "conversions": keys | {"path": "orders"} | (conversions or {}),
    }
    return base.build(Config, logs | sections, folder=str(folder))


def labels(spark, config, as_of, start=None):
    """Each kept click's time and delay, in order, as a job that is about these clicks finds them."""
    cut_off = times.parse(as_of)
    with outcomes.as_of(Logs.of(spark, config, cut_off), cut_off, start) as found:
        return sorted((row[0], row[1] or -1) for row in found.kept_clicks().select(TIME, DELAY).collect())


def counted(found):
    return len(found), sum(delay >= 0 for _, delay in found)


def by_day(logs, until, since="2000"):
    """The files of simulated logs with a folder for each day."""
    files = {}
    for side in ("clicks", "conversions"):
        log = pd.read_parquet(logs / side)
        for day, rows in log[(log["time"] >= since) & (log["time"] < until)].groupby(log["time"].dt.date):
            files[f"{side}/day={day}/part.parquet"] = rows.to_parquet(index=False)
    return files


def kill_tree(process):
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()


class Killed(BaseException):
    pass


def survives(job, allowed, operations):
    """Runs the job, and kills it once it has made `allowed` calls of these methods of Location."""
    left = itertools.count(allowed, -1)

    def mortal(operation):
        def call(*arguments):
            if next(left) <= 0:
                raise Killed
            return operation(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in operations:
            patch.setattr(Location, name, mortal(getattr(Location, name)))
        try:
            job()
        except Killed:
            return False
    return True
