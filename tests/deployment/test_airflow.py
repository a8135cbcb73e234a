"""The DAGs, in real Airflow, through the real spark-submit. `make test-all` installs Airflow."""

import os
import sys
from pathlib import Path

import pytest

from adspark import times
from adspark.serving import load
from adspark.simulate import conversion_world, conversions, placement_world, placements
from tests.airflow_runs import airflow_in
from tests.helpers import ROOT, read_json

pytestmark = pytest.mark.slow


@pytest.fixture
def airflow(tmp_path):
    (tmp_path / "spark").mkdir()
    (tmp_path / "spark/spark-defaults.conf").write_text(
        "spark.ui.enabled false\nspark.sql.shuffle.partitions 1\nspark.driver.host 127.0.0.1\n"
    )
    environment = os.environ | {
        "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "SPARK_CONF_DIR": str(tmp_path / "spark"),
    }
    config = tmp_path / "logs/config.toml"
    variables = {"OUTPUT": tmp_path / "out", "CONFIG": config, "PLACEMENT_CONFIG": config}
    return airflow_in(tmp_path, ROOT / "conf/airflow", "local[1]", variables, environment)


@pytest.mark.xdist_group("first")
def test_the_conversion_dag_runs_one_day_with_and_one_without_a_logical_date(airflow, spark, tmp_path):
    conversions.run(spark, conversion_world.World(days=48, clicks_per_day=300), str(tmp_path / "logs"))
    config = tmp_path / "logs/config.toml"
    config.write_text(config.read_text().partition("[features]")[0] + '[features]\ncategorical = ["device"]\n')
    runs = airflow(
        "adspark_conversion",
        {"logical_date": "2025-02-15T03:00Z"},
        {"logical_date": None, "run_after": "2025-02-16T09:30Z"},
    )
    assert runs == [{task: ["success", 1] for task in ("ingest", "nightly")}] * 2
    stored = read_json(tmp_path / "out/conversion/2025-02-15/summary.json")["store"]["clicks"]
    assert stored["files"] > 0 == stored["new_files"]  # `ingest` has read them
    days = ["2025-02-15", "2025-02-16"]
    published = read_json(tmp_path / "out/conversion-registry/log/00000002/entry.json")["models"]
    assert [name[:10] for name in published] == days
    assert [read_json(tmp_path / f"out/conversion/{day}/forecast/summary.json")["as_of"] for day in days] == days


@pytest.mark.xdist_group("second")
def test_the_placement_dag_publishes_and_only_a_crash_is_retried(airflow, spark, tmp_path):
    placements.run(spark, placement_world.World(sets=4000), str(tmp_path / "logs"))
    with (tmp_path / "logs/config.toml").open("a") as config:
        config.write("[training]\nmembers = 1\npasses = 1\nshards = 1\nl1 = 3\n")
    (run,) = airflow("adspark_placement", {"logical_date": "2025-02-15T03:00Z"})
    assert list(run.values()) == [["success", 1]] * 4
    assert load(tmp_path / "out/placement-registry").as_of == times.parse("2025-02-15")

    stand_in = tmp_path / "spark-submit"
    stand_in.write_text('#!/bin/sh\ncase "$*" in *2025-03-01*) exit 3;; *) exit 1;; esac\n')
    stand_in.chmod(0o755)
    runs = airflow("adspark_placement", {"logical_date": "2025-03-01T03:00Z"}, {"logical_date": "2025-03-02T03:00Z"})
    assert [run["placement_train"] for run in runs] == [["failed", 1], ["failed", 3]]
