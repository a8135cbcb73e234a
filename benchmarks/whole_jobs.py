"""Whole commands against release 0.2.0 and against peers. They take turns, and each figure is the median of three."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from adspark.serving import load
from benchmarks import whole_peers
from benchmarks.harness import DATA, RUNS, command, release, show, watch
from benchmarks.whole_peers import AS_OF

_PAPER_CLICKS_A_DAY = 133_334
_EMPTY = """
import sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false").getOrCreate()
spark.read.parquet(sys.argv[1]).write.mode("overwrite").parquet(sys.argv[2])
"""


def _simulated(name: str, kind: str, *options: object) -> Path:
    if not (DATA / name / "manifest.json").exists():
        command("simulate", kind, *options, "--out", DATA / name)
    return DATA / name


def _demo_size() -> Path:
    return _simulated("47-days", "conversions", "--days", 47)


def _paper_size(times: int = 1) -> Path:
    options = ["--days", 45, "--clicks-per-day", times * _PAPER_CLICKS_A_DAY, "--wide"]
    return _simulated("paper-size" + f"-{times}" * (times > 1), "conversions", *options)


def _train(logs: Path, out: str = "model") -> list[object]:
    return ["train", "--config", logs / "config.toml", "--as-of", AS_OF, "--out", DATA / out]


def _until(sign: str, arguments: list[object], code: Path | None = None) -> tuple[float, float]:
    """Seconds until a module writes the sign on standard error, and until it ends."""
    environment = os.environ | ({"PYTHONPATH": str(code)} if code else {})
    started, output = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], cwd=code, env=environment, **output) as job:
        lines = [(time.perf_counter() - started, line) for line in job.stderr or ()]
    assert job.returncode == 0, lines[-20:]
    return next(seconds for seconds, line in lines if sign in line), time.perf_counter() - started


def _against_release(name: str, logs: Path) -> None:
    codes = {"old-model": release("7e54472"), "model": None}
    runs = [
        [_until(" pass ", ["adspark", *_train(logs, out)], code) for out, code in codes.items()] for _ in range(RUNS)
    ]
    for step, before, now in zip(("to the first pass", "the whole job"), *np.median(runs, axis=0), strict=True):
        show(f"{name}, {step}", {"0.2.0": before, "now": now, "ratio": now / before})


def first_pass() -> None:
    parquet, text = _demo_size(), DATA / "47-days-csv"
    for side in ("clicks", "conversions"):
        (text / side).mkdir(parents=True, exist_ok=True)
        pd.read_parquet(parquet / side).to_csv(text / side / "all.csv", index=False)
    (text / "config.toml").write_text((parquet / "config.toml").read_text())
    _against_release("Parquet", parquet)
    _against_release("CSV", text)


def paper_size() -> None:
    _against_release("The paper's size", _paper_size())


def ten_times() -> None:
    """Each run of the larger takes half an hour, and 45 GB of disk."""
    logs = {"model-1": _paper_size(), "model-10": _paper_size(10)}
    runs = [[command(*_train(own, out)) for out, own in logs.items()] for _ in range(RUNS)]
    small, large = (pd.DataFrame(usages).median() for usages in zip(*runs, strict=True))
    for name, figures in {"the paper's size": small, "ten times that": large, "ratios": large / small}.items():
        show(name, figures.to_dict())


def memory_by_rows() -> None:
    """A larger log has more tokens too. With so few bits, nearly every bucket occurs in both logs."""
    for times in (1, 10):
        config = _paper_size(times) / "few-bits.toml"
        config.write_text(config.with_name("config.toml").read_text().replace("[features]", "[features]\nbits = 18"))
        command("train", "--config", config, "--as-of", AS_OF, "--out", DATA / f"model-{times}-few-bits")


def against_peers() -> None:
    logs, scores = _demo_size(), {name: DATA / f"{name}.npy" for name in whole_peers.PEERS}
    jobs = {name: ("trained", ["benchmarks.whole_peers", name, logs, path]) for name, path in scores.items()}
    ours = ["adspark", *_train(logs)]
    runs = [[_until("", ours)[1], *(_until(*job)[0] for job in jobs.values())] for _ in range(RUNS)]
    predictions = {"adspark": load(DATA / "model").predict_many(whole_peers.held_out(logs))}
    predictions |= {name: np.load(path) for name, path in scores.items()}
    seconds = np.median(runs, axis=0)
    for (name, p), own in zip(predictions.items(), seconds, strict=True):
        show(name, {"seconds": own, "ratio": own / seconds[0]} | whole_peers.judged(logs, p))


def placement() -> None:
    """Each release scores with a model of its own, which it learned from a smaller log of the same world."""
    small, large = (_simulated(f"sets-{sets}", "placements", "--sets", sets) / "log" for sets in (200_000, 2_000_000))
    codes = {DATA / "old-policy": release("7e54472"), DATA / "policy": None}
    for model, code in codes.items():
        command("placement", "train", "--input", small, "--out", model, code=code)
    for job in (["rank"], ["evaluate", "--all-sets"]):
        arguments = ["placement", *job, "--input", large, "--out", DATA / f"placement-{job[0]}"]
        runs = [
            [command(*arguments, "--model", m, code=code)["wall_s"] for m, code in codes.items()] for _ in range(RUNS)
        ]
        before, now = np.median(runs, axis=0)
        show(f"{job[0]}, 2M sets", {"0.2.0": before, "now": now, "ratio": now / before})


def tiny() -> None:
    logs = _simulated("tiny", "conversions", "--days", 10, "--clicks-per-day", 100)
    config = ["--config", logs / "config.toml", "--as-of", "2025-01-11"]
    jobs = {
        "an empty application": [sys.executable, "-c", _EMPTY, logs / "clicks", DATA / "tiny-copy"],
        "attribute": [sys.executable, "-m", "adspark", "attribute", *config, "--out", DATA / "tiny-attributed"],
        "train": [sys.executable, "-m", "adspark", "train", *config, "--method", "naive", "--out", DATA / "tiny-model"],
    }
    seconds = np.median([[watch(job)[1]["wall_s"] for job in jobs.values()] for _ in range(RUNS)], axis=0)
    for name, own in zip(jobs, seconds, strict=True):
        show(f"1,000 clicks, {name}", {"seconds": own, "ratio": own / seconds[0]})
