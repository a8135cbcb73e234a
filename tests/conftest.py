import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, settings

# Test data is small, so start-up is what counts: no spinning BLAS threads, and only the JVM's quick compiler.
os.environ |= {
    "OPENBLAS_NUM_THREADS": "1",
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
    "ADSPARK_CORES": "1",  # two test processes run side by side
    "SPARK_LOCAL_IP": "127.0.0.1",
}

# No shrinking: an example may be a Spark job.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    suppress_health_check=HealthCheck,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark():
    from adspark.engine import session

    spark = session.for_job()
    spark.conf.set("spark.sql.shuffle.partitions", "2")
    # Compiling a plan takes longer than running it on so few rows. The tests that start their own Spark do compile.
    spark.conf.set("spark.sql.codegen.wholeStage", "false")
    spark.conf.set("spark.sql.codegen.factoryMode", "NO_CODEGEN")
    spark.conf.set("spark.sql.adaptive.enabled", "false")
    spark.conf.set("spark.sql.files.minPartitionNum", "2")
    return spark


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which are not part of this project."""
    folder = os.environ.get("ADSPARK_TEST_DATA")
    if not folder:
        pytest.skip("ADSPARK_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def open_bandit():
    """ZOZO's Open Bandit sample, which `make test-all` takes from its publishers' package."""
    return Path(__file__).parents[1] / ".venv/open-bandit/obp/dataset/obd/bts/all"


@pytest.fixture(scope="session")
def logs(spark, tmp_path_factory):
    """A small simulated world: 50 days of clicks from 2025-01-01, with its config.toml."""
    from adspark.simulate import conversion_world, conversions

    folder = tmp_path_factory.mktemp("logs")
    conversions.run(spark, conversion_world.World(days=50, clicks_per_day=1000), str(folder))
    return folder


@pytest.fixture(scope="session")
def model(spark, logs, tmp_path_factory):
    """The default model of `logs`, as of 2025-02-15."""
    from adspark import times
    from adspark.config import base, conversion
    from adspark.conversion.jobs import train

    folder = tmp_path_factory.mktemp("model")
    train.run(spark, base.load(conversion.Config, str(logs / "config.toml")), times.parse("2025-02-15"), str(folder))
    return folder


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(spark, capsys, monkeypatch):
    """Runs a command in this process, as the console script would, and checks its exit status."""
    from adspark.cli import main

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["adspark", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        result = Result(stopped.value.code or 0, *capsys.readouterr())
        assert result.status == status, result.err
        return result

    yield run
    logging.getLogger("adspark").handlers.clear()
