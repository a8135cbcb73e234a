"""Whole commands against release 0.2.0 and against an empty Spark application. Each figure is the median of three."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import DATA, command, release, show, watch

RUNS, AS_OF = 3, "2025-02-15"
_EMPTY = """
import sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false").getOrCreate()
spark.read.parquet(sys.argv[1]).write.mode("overwrite").parquet(sys.argv[2])
"""


def first_pass() -> None:
    parquet, text = DATA / "demo-size", DATA / "demo-size-csv"
    command("simulate", "conversions", "--days", 45, "--out", parquet)
    for side in ("clicks", "conversions"):
        (text / side).mkdir(parents=True, exist_ok=True)
        pd.read_parquet(parquet / side).to_csv(text / side / "all.csv", index=False)
    (text / "config.toml").write_text((parquet / "config.toml").read_text())
    _train(parquet, None)  # so that the kernels and the class archive are cached, as on any night but the first
    for name, logs in [("Parquet", parquet), ("CSV", text)]:
        runs = [[_train(logs, code) for code in (release("7e54472"), None)] for _ in range(RUNS)]
        old, new = np.median(runs, axis=0)
        for step, before, now in zip(("to the first pass", "the whole job"), old, new, strict=True):
            show(f"{name}, {step}", {"0.2.0": before, "now": now, "ratio": now / before})


def _train(logs: Path, code: Path | None) -> tuple[float, float]:
    """Seconds to the end of the first pass, and to the end."""
    arguments = ["train", "--config", logs / "config.toml", "--as-of", AS_OF, "--out", DATA / f"model-{bool(code)}"]
    environment = os.environ | ({"PYTHONPATH": str(code)} if code else {})
    started, output = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "adspark", *arguments], cwd=code, env=environment, **output) as job:
        passes = [time.perf_counter() - started for line in job.stderr or () if " pass " in line]
    assert job.returncode == 0
    return passes[0], time.perf_counter() - started


def tiny() -> None:
    logs = DATA / "tiny"
    command("simulate", "conversions", "--days", 10, "--clicks-per-day", 100, "--out", logs)
    config = ["--config", logs / "config.toml", "--as-of", "2025-01-11"]
    jobs = {
        "an empty application": [sys.executable, "-c", _EMPTY, logs / "clicks", DATA / "tiny-copy"],
        "attribute": [sys.executable, "-m", "adspark", "attribute", *config, "--out", DATA / "tiny-attributed"],
        "train": [sys.executable, "-m", "adspark", "train", *config, "--method", "naive", "--out", DATA / "tiny-model"],
    }
    seconds = np.median([[watch(job)[1]["wall_s"] for job in jobs.values()] for _ in range(RUNS)], axis=0)
    for name, own in zip(jobs, seconds, strict=True):
        show(f"1,000 clicks, {name}", {"seconds": own, "ratio": own / seconds[0]})
