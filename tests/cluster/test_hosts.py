"""The product, shipped as the manual says, on a master and two workers, with every path on S3."""

import itertools
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from adspark.serving import load
from adspark.simulate import placement_world, placements
from tests.airflow_runs import airflow_in
from tests.cluster import hosts
from tests.cluster.s3 import Server, files_in
from tests.helpers import ROOT, read_json

pytestmark = pytest.mark.hosts
AS_OF = ["--as-of", "2025-02-15"]


@pytest.fixture(scope="module")
def server():
    hosts.make_network()
    server = Server(hosts.HUB)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def running(server, tmp_path_factory):
    cluster = hosts.Cluster(tmp_path_factory.mktemp("cluster"), server.settings)
    yield cluster
    cluster.stop()


@pytest.fixture
def cluster(running):
    running.restore()
    return running


def killer(cluster, moment):
    def on_line(line):
        if moment in line and len(cluster.workers) == 2:
            cluster.kill_a_worker()

    return on_line


def assert_like_the_local_model(folder, logs, model):
    """Partitions sum in another order, and a fit stops within its tolerance of the optimum."""
    clicks = pd.read_parquet(logs / "clicks")
    found, expected = load(folder).predict_many(clicks), load(model).predict_many(clicks)
    print(f"The largest difference in a prediction is {np.abs(found - expected).max():.1e}.")
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_dags_night_and_its_predictions_equal_local_ones(cluster, bucket, logs, model, tmp_path):
    bucket.write("logs", files_in(logs))
    dags = (ROOT / "conf/airflow/adspark_dags.py").read_text()
    small = {"executor_cores": 1, "executor_memory": "2g", "driver_memory": "2g"}
    (tmp_path / "dags").mkdir()
    submit = f"SUBMIT = on_cluster({str(ROOT)!r}) | {small}"
    (tmp_path / "dags/adspark_dags.py").write_text(re.sub(r"(?m)^SUBMIT: .*", submit, dags))
    variables = {"OUTPUT": f"{bucket.uri}/out", "CONFIG": f"{bucket.uri}/logs/config.toml"}
    airflow = airflow_in(tmp_path, tmp_path / "dags", hosts.MASTER, variables, cluster.environment)
    (run,) = airflow("adspark_conversion", {"logical_date": "2025-02-15T03:00Z"})
    assert run == {"ingest": ["success", 1], "nightly": ["success", 1]}
    assert_like_the_local_model(bucket.download("out/conversion-registry", tmp_path / "registry"), logs, model)

    period = ["--from", "2025-02-15", "--to", "2025-02-17", "--out", f"{bucket.uri}/scored"]
    registry = f"{bucket.uri}/out/conversion-registry"
    cluster.submit("jobs/predict.py", "--config", variables["CONFIG"], "--model", registry, *period)
    scored = pd.read_parquet(bucket.download("scored", tmp_path / "scored") / "predictions")
    assert len(scored) == 2000
    np.testing.assert_allclose(scored.p_conversion, load(tmp_path / "registry").predict_many(scored), atol=1e-6)


@pytest.mark.parametrize("disturbance", ["a worker is killed", "speculation"])
def test_a_disturbed_night_gives_the_local_model(cluster, bucket, logs, model, tmp_path, disturbance):
    bucket.write("logs", files_in(logs))
    night = ["jobs/nightly.py", "--config", f"{bucket.uri}/logs/config.toml", *AS_OF, "--store", f"{bucket.uri}/store"]
    night += ["--registry", f"{bucket.uri}/registry", "--out", f"{bucket.uri}/out"]
    if disturbance == "speculation":
        eager = {"": "true", ".quantile": 0.1, ".multiplier": 1, ".minTaskRuntime": "1ms", ".interval": "10ms"}
        eager[".efficiency.enabled"] = "false"
        settings = [f"spark.speculation{key}={value}" for key, value in eager.items()]
        printed = cluster.submit(*night, settings=[*settings, "spark.locality.wait=0", "spark.log.level=INFO"])
        assert "speculatable" in printed
    else:
        passes, has_kernels = itertools.count(), []

        def on_line(line):
            mapped = (
                any((cluster.folder / worker).glob("spark-*/*/blockmgr-*/adspark-*/*")) for worker in cluster.workers
            )
            if "Got job" in line and all(mapped) and next(passes) == 6:
                has_kernels.extend(any((cluster.folder / worker).rglob("*.nbi")) for worker in cluster.workers)
                cluster.kill_a_worker()

        assert "Lost executor" in cluster.submit(*night, on_line=on_line)
        assert has_kernels == [True, True]  # cached, although they came in a zip
    assert read_json(bucket.download("out", tmp_path / "out") / "summary.json")["published"]
    assert_like_the_local_model(bucket.download("registry", tmp_path / "registry"), logs, model)


def test_a_policy_that_loses_a_worker_ranks_like_a_local_one(cluster, cli, spark, bucket, tmp_path):
    placements.run(spark, placement_world.World(sets=4000), str(tmp_path / "logs"))
    with (tmp_path / "logs/config.toml").open("a") as config:
        config.write("[training]\nmembers = 2\npasses = 4\nrounds = 2\nl1 = 3\n")
    bucket.write("logs", files_in(tmp_path / "logs"))
    config, policy = ["--config", f"{bucket.uri}/logs/config.toml"], f"{bucket.uri}/policy"
    printed = cluster.submit(
        "jobs/placement_train.py", *config, "--out", policy, on_line=killer(cluster, "pass 1 of 4")
    )
    assert "Lost executor" in printed
    cluster.restore()
    cluster.submit("jobs/placement_rank.py", *config, "--model", policy, "--out", f"{bucket.uri}/ranked")

    config = ["--config", tmp_path / "logs/config.toml"]
    cli("placement", "train", *config, "--out", tmp_path / "policy")
    cli("placement", "rank", *config, "--model", tmp_path / "policy", "--out", tmp_path / "local")
    found, expected = (
        pd.read_parquet(folder / "scores").sort_values(["set_id", "position"]).p_click
        for folder in (bucket.download("ranked", tmp_path / "ranked"), tmp_path / "local")
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_folders_that_the_workers_do_not_share_are_refused(cluster, bucket, logs, tmp_path):
    out = ["--out", f"file:/tmp/{bucket.name}"]  # each host has a /tmp
    printed = cluster.submit("jobs/simulate.py", "conversions", "--days", 2, "--clicks-per-day", 100, *out, status=2)
    assert "storage that the driver and all the executors share" in printed
    config = shutil.copytree(logs, tmp_path / "logs") / "config.toml"
    printed = cluster.submit("jobs/train.py", "--config", config, *AS_OF, "--out", f"{bucket.uri}/model", status=2)
    assert "The executors can't see" in printed and bucket.read("model") == {}
