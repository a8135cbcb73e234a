import os
import subprocess
import sys
from pathlib import Path

import pytest

from adspark.serving import load
from tests.helpers import ROOT, read_json

pytestmark = pytest.mark.release


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_demo_outside_the_checkout(tmp_path, source):
    uv, environment = Path(sys.executable).with_name("uv"), tmp_path / "environment"
    package = f"git+{ROOT.as_uri()}" if source == "git" else max((ROOT / "dist").glob("adspark-*.whl"))
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, environment], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", environment, package], check=True)
    subprocess.run([environment / "bin/adspark", "demo", "--clicks-per-day", "500"], cwd=tmp_path, check=True)
    naive, dfm = (read_json(tmp_path / f"demo/{name}/metrics.json") for name in ("evaluation-naive", "evaluation"))
    assert naive["calibration"] < dfm["calibration"] and (tmp_path / "demo/evaluation/report.html").exists()


@pytest.mark.parametrize("version", ["4.0", "4.1", "4.2"])
def test_a_fit_is_the_same_on_each_spark(logs, model, tmp_path, version):
    """`make test-all` runs the oldest and the newest."""
    uv, environment = Path(sys.executable).with_name("uv"), tmp_path / "environment"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, environment], check=True)
    subprocess.run(
        [uv, "pip", "install", "--quiet", "--python", environment, ROOT, f"pyspark=={version}.*"], check=True
    )
    train = ["train", "--config", logs / "config.toml", "--as-of", "2025-02-15", "--out", "m"]
    own = {name: value for name, value in os.environ.items() if not name.startswith(("SPARK_HOME", "PYSPARK_"))}
    subprocess.run([environment / "bin/adspark", *train], cwd=tmp_path, env=own, check=True)
    click = {"campaign_id": "c7", "device": "phone", "visits": 3}
    assert load(tmp_path / "m").predict(click) == pytest.approx(load(model).predict(click), rel=0.01)
