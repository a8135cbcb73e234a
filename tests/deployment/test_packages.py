import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, read_json

pytestmark = pytest.mark.release


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_demo_outside_the_checkout(tmp_path, source):
    uv, environment = Path(sys.executable).with_name("uv"), tmp_path / "environment"
    package = f"git+{ROOT.as_uri()}" if source == "git" else max((ROOT / "dist").glob("*.whl"))
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, environment], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", environment, package], check=True)
    subprocess.run([environment / "bin/adspark", "demo", "--clicks-per-day", "500"], cwd=tmp_path, check=True)
    naive, dfm = (read_json(tmp_path / f"demo/{name}/metrics.json") for name in ("evaluation-naive", "evaluation"))
    assert naive["calibration"] < dfm["calibration"] and (tmp_path / "demo/evaluation/report.html").exists()
