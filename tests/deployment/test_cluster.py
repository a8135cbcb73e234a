"""Real processes: executors that die, jobs that are killed, and a file system that Python can't open."""

import os
import random
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from adspark.serving import load
from adspark.simulate import placement_world, placements
from tests.helpers import ROOT, read_json


def submit_and_kill_an_executor(job, arguments, moment, folder):
    """The executors' Python has the libraries but not adspark, which reaches them only as the zip."""
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.pyspark.driver.python": sys.executable,
        "spark.pyspark.python": os.path.realpath(sys.executable),
        "spark.executorEnv.PYTHONPATH": sysconfig.get_path("purelib"),
    }
    command = [Path(sys.executable).with_name("spark-submit"), "--master", "local-cluster[2,1,1024]"]
    command += [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
    command += ["--py-files", ROOT / "dist/adspark.zip", ROOT / "jobs" / job, *arguments]
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "SPARK_SCALA_VERSION": "2.13",
    }
    process = psutil.Popen(
        command, env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    lines, killed = [], False
    for line in process.stdout:
        lines.append(line)
        if moment in line and not killed:
            kill_tree(next(filter(is_executor, process.children())))
            killed = True
    assert process.wait() == 0 and killed, "".join(lines[-60:])
    assert any("Lost executor" in line for line in lines)


def is_executor(process):
    with suppress(psutil.NoSuchProcess):
        return any("ExecutorBackend" in word for word in process.cmdline())


def kill_tree(process):
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()


@pytest.mark.release
def test_train_survives_the_loss_of_an_executor(logs, model, tmp_path):
    arguments = ["--config", logs / "config.toml", "--as-of", "2025-02-15", "--out", tmp_path / "m"]
    submit_and_kill_an_executor("train.py", arguments, "dfm pass 3:", tmp_path)
    clicks = pd.read_parquet(logs / "clicks")[:2000]
    np.testing.assert_allclose(load(tmp_path / "m").predict_many(clicks), load(model).predict_many(clicks), atol=1e-3)


@pytest.mark.release
def test_placement_train_survives_the_loss_of_an_executor(cli, spark, tmp_path):
    placements.run(spark, placement_world.World(sets=4000), str(tmp_path / "logs"))
    (tmp_path / "c.toml").write_text("[training]\nmembers = 2\npasses = 4\nrounds = 2\nl1 = 3\n")
    arguments = ["--input", tmp_path / "logs/log", "--config", tmp_path / "c.toml", "--out"]
    submit_and_kill_an_executor("placement_train.py", [*arguments, tmp_path / "disturbed"], "pass 1 of 4", tmp_path)
    cli("placement", "train", *arguments, tmp_path / "calm")
    disturbed, calm = (load(tmp_path / name) for name in ("disturbed", "calm"))
    np.testing.assert_allclose(disturbed.training_state["state"], calm.training_state["state"], rtol=1e-9, atol=1e-9)


@pytest.mark.slow
@pytest.mark.xdist_group("second")
def test_a_job_killed_while_it_writes_leaves_the_earlier_result(cli, tmp_path):
    out, moments = tmp_path / "out", random.Random(0)
    arguments = ["simulate", "conversions", "--days", "2", "--out", str(out), "--clicks-per-day"]
    cli(*arguments, 100)
    for stage in ("", "clicks/_temporary"):
        stale = set(out.glob("_staging-*"))
        process = psutil.Popen([sys.executable, "-m", "adspark", *arguments, "1000000"], cwd=tmp_path)
        while not any((folder / stage).exists() for folder in set(out.glob("_staging-*")) - stale):
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(moments.uniform(0, 3))
        kill_tree(process)
        process.wait()
        assert read_json(out / "summary.json")["clicks_per_day"] == 100 and len(pd.read_parquet(out / "clicks")) == 200
    cli(*arguments, 300)
    assert len(pd.read_parquet(out / "clicks")) == 600 and not list(out.glob("_staging-*"))


@pytest.mark.slow
@pytest.mark.xdist_group("first")
def test_the_whole_flow_runs_on_viewfs(cli, spark, tmp_path):
    hadoop = spark.sparkContext._jsc.hadoopConfiguration()
    hadoop.set("fs.viewfs.mounttable.adspark.link./data", tmp_path.as_uri())
    base = "viewfs://adspark/data"
    cli("simulate", "conversions", "--days", "48", "--clicks-per-day", "200", "--out", f"{base}/logs")
    config, as_of = ["--config", f"{base}/logs/config.toml"], ["--as-of", "2025-02-15"]
    model, period = ["--model", f"{base}/registry"], ["--from", "2025-02-15", "--to", "2025-02-17"]
    cli("attribute", *config, *as_of, "--out", f"{base}/attributed")
    cli("train", *config, *as_of, "--warm-start", f"{base}/registry", "--out", f"{base}/model")
    cli("publish", *config, "--model", f"{base}/model", "--registry", f"{base}/registry")
    cli("predict", *config, *model, *period, "--out", f"{base}/predicted")
    cli("evaluate", *config, *model, *period, "--as-of", "2025-04-01", "--out", f"{base}/evaluated")
    for job in ("forecast", "monitor", "monitor"):  # the second run replaces the first
        cli(job, *config, *model, *as_of, "--out", f"{base}/{job}")
    found = pd.read_parquet(tmp_path / "predicted/predictions")
    np.testing.assert_allclose(found.p_conversion, load(tmp_path / "registry").predict_many(found), atol=1e-6)
    assert read_json(tmp_path / "evaluated/metrics.json")["clicks"] == len(found) == 400
