"""Hadoop's S3A connector against an S3 server that fails. `make test-s3` sets up the connector."""

import io
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pandas as pd
import pytest

from adspark import api, times
from adspark.engine import turns
from adspark.engine.location import Location
from adspark.engine.output import staged
from adspark.errors import AdsparkError
from adspark.ingest import failures
from adspark.release import jobs
from adspark.release.registry import Registry
from adspark.serving import load
from tests.cluster.s3 import KINDS, Server, files_in
from tests.helpers import ROOT, by_day, shop

pytestmark = pytest.mark.s3
WRITES = ("PUT", "COPY", "DELETE")
STORED_MODEL = ROOT / "tests/serving/stored/format-2"
CONFIG = """
[clicks]
path = "clicks"
time = "at"
user = "user"
[conversions]
path = "orders"
time = "at"
user = "user"
[attribution]
window_days = 1
[features]
categorical = ["ad"]
[training]
method = "naive"
l2 = 1
history_days = 10
"""


@pytest.fixture(scope="module")
def server(spark):
    server = Server("127.0.0.1")
    for key, value in server.settings.items():
        spark.sparkContext._jsc.hadoopConfiguration().set(key, value)
    yield server
    server.stop()


@pytest.fixture
def short_lease(monkeypatch):
    """So that a rerun doesn't wait long for the mark that a failed run could not remove."""

    def shorten(bucket):
        marks = [name for name in bucket.server.read(bucket.name) if turns.MARK in name]
        monkeypatch.setattr(turns, "LEASE_SECONDS", 3.0 if marks else 45.0)

    return shorten


def rows_in(files, folder):
    parts = [data for name, data in files.items() if name.startswith(folder) and name.endswith(".parquet")]
    return sum(len(pd.read_parquet(io.BytesIO(data))) for data in parts)


def sealed_results(files, table, count):
    """The rows of each result that has a manifest, by its folder. Each must be whole."""
    found = {}
    for folder in (name.removesuffix("manifest.json") for name in files if name.endswith("manifest.json")):
        found[folder] = rows_in(files, f"{folder}{table}/")
        assert found[folder] == json.loads(files[f"{folder}summary.json"])[count]
    return found


def write(spark, bucket, rows):
    with staged(spark, f"{bucket.uri}/out", "thing") as result:
        result.table("rows", spark.range(0, rows, 1, 2))
        result.json("summary.json", {"rows": rows})


@pytest.mark.parametrize("step", [11, pytest.param(2, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("times_failed", [1, None], ids=["once", "for good"])
def test_a_failure_at_any_write_leaves_a_whole_result(spark, server, bucket, short_lease, times_failed, step):
    write(spark, bucket, 1)
    for served in itertools.count(0, step):
        earlier = sealed_results(bucket.read("out"), "rows", "rows")[""]
        with server.failing(WRITES, served, times_failed):
            try:
                write(spark, bucket, earlier + 1)
            except Exception as error:
                assert (failures.explain(error) or error).exit_status == 1
        results = sealed_results(bucket.read("out"), "rows", "rows")
        assert results and set(results.values()) <= {earlier, earlier + 1}
        assert "" in results or times_failed is None
        if not server.refused:
            break
        short_lease(bucket)
        write(spark, bucket, earlier + 2)
        files = bucket.read("out")
        assert sealed_results(files, "rows", "rows") == {"": earlier + 2}
        assert not any(name.startswith(("_staging", "_earlier")) for name in files)
        short_lease(bucket)
    assert served > 30


def test_a_write_that_is_interrupted_publishes_nothing(spark, bucket):
    bucket.write("out", {"file": b"whole"})
    with pytest.raises(KeyboardInterrupt), Location(spark, f"{bucket.uri}/out/file").create() as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert bucket.read("out") == {"file": b"whole"}


def test_an_array_that_the_live_model_shares_with_the_next_is_never_missing(spark, server, bucket):
    model = load(STORED_MODEL)
    api.save(model, f"{bucket.uri}/out")
    with server.counting() as made:
        api.save(replace(model, as_of=model.as_of + times.DAY), f"{bucket.uri}/out")
    assert made["COPY"] == 0 and api.load(f"{bucket.uri}/out").as_of == model.as_of + times.DAY


def test_racing_writers_end_with_one_whole_result(spark, bucket):
    write(spark, bucket, 1)
    with ThreadPoolExecutor(3) as pool:
        races = {rows: pool.submit(write, spark, bucket, rows) for rows in (10, 20, 30)}
    refusals = [race.exception() for race in races.values() if race.exception()]
    assert all(isinstance(error, AdsparkError) and "Another job" in str(error) for error in refusals)
    assert races[sealed_results(bucket.read("out"), "rows", "rows")[""]].exception() is None


def test_racing_publishers_all_get_a_number(spark, bucket):
    model, registry = load(STORED_MODEL), Registry(Location(spark, f"{bucket.uri}/registry"))
    artifacts = [replace(model, as_of=model.as_of + day * times.DAY).to_artifact() for day in range(4)]
    with ThreadPoolExecutor(4) as pool:
        names = [each.current for each in pool.map(lambda new: jobs.decide(registry, new, None), artifacts)]
    assert registry.state().number == 4 and sorted(registry.state().models) == sorted(names)


class Job:
    """A command that can be run again and again, each time with a new result that `stored` tells from the last."""

    def __init__(self, cli, bucket, folder):
        self.cli, self.bucket, self.folder, self.night = cli, bucket, folder, 0
        self.clicks, orders = shop(400)
        files = {"clicks/a.parquet": self.clicks.to_parquet(), "orders/a.csv": orders.to_csv(index=False)}
        bucket.write("logs", files | {"config.toml": CONFIG})
        self.config, self.out = ["--config", f"{bucket.uri}/logs/config.toml"], f"{bucket.uri}/out"

    @property
    def as_of(self):
        return times.show(times.parse("2025-02-15") + self.night * times.HOUR)

    def next_night(self):
        self.night += 1

    def stored_model(self, name):
        return times.show(load(self.bucket.download("out", self.folder / name)).as_of)


class Ingest(Job):
    def next_night(self):
        self.night += 1
        self.bucket.write("logs", {f"clicks/{self.night}.parquet": self.clicks[:30].to_parquet()})

    def run(self, status):
        self.cli("ingest", *self.config, "--as-of", "2025-03-01", "--store", self.out, status=status)

    def stored(self, _):
        files = self.bucket.read("out")
        log = json.loads(files[max(name for name in files if name.startswith("log/"))])["logs"]["clicks"]
        folders = [folder for batch in log["batches"].values() for folder in batch["folders"].values()]
        return sum(rows_in(files, f"clicks/{folder}/") for folder in folders)

    def expected(self):
        return 400 + 30 * self.night


class Train(Job):
    def run(self, status):
        self.cli("train", *self.config, "--as-of", self.as_of, "--out", self.out, status=status)

    stored = Job.stored_model

    def expected(self):
        return self.as_of


class Predict(Job):
    def run(self, status):
        model = f"{self.bucket.uri}/model"
        if not self.night:
            self.cli("train", *self.config, "--as-of", self.as_of, "--out", model)
        period = ["--from", "2025-02-01", "--to", self.clicks["at"][100 + self.night].isoformat()]
        self.cli("predict", *self.config, "--model", model, *period, "--out", self.out, status=status)

    def stored(self, _):
        results = sealed_results(self.bucket.read("out"), "predictions", "clicks")
        return results.get("", min(results.values()))

    def expected(self):
        return 100 + self.night


class Publish(Job):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.cli("train", *self.config, "--as-of", self.as_of, "--out", f"{self.bucket.uri}/model")

    def next_night(self):
        self.night += 1
        model = f"{self.bucket.uri}/model"
        api.save(replace(api.load(model), as_of=times.parse(self.as_of)), model)

    def run(self, status):
        self.cli("publish", *self.config, "--model", f"{self.bucket.uri}/model", "--registry", self.out, status=status)

    stored = Job.stored_model

    def expected(self):
        return self.as_of


@pytest.mark.parametrize("share_served", [0.5, *(pytest.param(s, marks=pytest.mark.thorough) for s in (0, 0.8))])
@pytest.mark.parametrize("kind_of_job", [Ingest, Predict, Train, Publish])
def test_a_job_outlives_a_failure_of_each_kind_of_request(
    cli, server, bucket, short_lease, tmp_path, kind_of_job, share_served
):
    job = kind_of_job(cli, bucket, tmp_path)
    job.run(0)
    job.next_night()
    with server.counting() as usual:
        job.run(0)
    kinds = [kind for kind in KINDS if usual[kind]]
    assert len(kinds) >= 5  # `publish` copies nothing
    for kind in kinds:
        earlier = job.expected()
        job.next_night()
        with server.failing([kind], int(share_served * usual[kind])):
            # `publish` deletes only its own mark, which would expire by itself: that stops no night.
            job.run(0 if (kind_of_job, kind) == (Publish, "DELETE") else 1)
        assert server.refused
        assert job.stored(f"{kind} failed") in (earlier, job.expected())
        short_lease(bucket)
        job.run(0)
        assert job.stored(f"{kind} again") == job.expected()
        short_lease(bucket)


@pytest.mark.parametrize("has_store", [True, pytest.param(False, marks=pytest.mark.thorough)])
def test_a_night_makes_at_most_twice_sparks_requests(cli, spark, server, bucket, logs, model, has_store):
    """Spark's own reader scans the logs once, and its writer writes the same tables and the store's new day."""
    bucket.write("logs", by_day(logs, until="2025-02-15") | {"config.toml": files_in(logs)["config.toml"]})
    config = ["--config", f"{bucket.uri}/logs/config.toml", *["--store", f"{bucket.uri}/store"] * has_store]
    registry = ["--registry", f"{bucket.uri}/registry"]
    cli("publish", "--model", model, *registry, "--force")
    if has_store:
        cli("ingest", *config, "--as-of", "2025-02-15")
    bucket.write("logs", by_day(logs, since="2025-02-15", until="2025-02-16"))
    with server.counting() as ours:
        cli("nightly", *config, *registry, "--as-of", "2025-02-16", "--out", f"{bucket.uri}/out")

    tables = {"out/" + name.rpartition("/")[0] for name in bucket.read("out") if name.endswith(".parquet")}
    tables |= {f"logs/{side}/day=2025-02-15" for side in ("clicks", "conversions") if has_store}
    results = {name: spark.read.parquet(f"{bucket.uri}/{name}").localCheckpoint() for name in tables}
    with server.counting() as sparks:
        for side in ("clicks", "conversions"):
            spark.read.parquet(f"{bucket.uri}/logs/{side}").write.format("noop").mode("overwrite").save()
        for name, frame in results.items():
            frame.write.parquet(f"{bucket.uri}/by-spark/{name}")
    print(f"A night makes {ours.total()} requests, and Spark {sparks.total()}.")
    assert ours.total() <= 2 * sparks.total()
