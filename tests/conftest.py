import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark():
    from adspark import session

    spark = session.start()
    spark.conf.set("spark.sql.shuffle.partitions", "2")
    return spark


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which are not part of this project."""
    folder = os.environ.get("ADSPARK_TEST_DATA")
    if not folder:
        pytest.skip("ADSPARK_TEST_DATA is not set")
    return Path(folder).resolve()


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
