"""Real processes: jobs that are killed, and a file system that Python can't open."""

import random
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest

from adspark.serving import load
from tests.helpers import kill_tree, read_json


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


@pytest.mark.release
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
