import itertools
import os
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import DataFrameWriter

from adspark import times
from adspark.conversion.jobs import ingest
from adspark.conversion.logs import Logs
from adspark.errors import InputError
from adspark.ingest.dialect import Dialect
from adspark.ingest.inventory import FileCounts
from adspark.ingest.store import changes
from adspark.ingest.store.state import Batch, File, LogState
from tests.helpers import ROOT, config_of, counted, labels, read_json, shop, survives, write_files

STORE = {"path": "store"}
AS_OF = times.parse("2025-03-01")


def state_of(**days):
    """One batch of files, each with a row on each of its days."""
    files = {name: File(1, 1, "b", 0, FileCounts(dict.fromkeys(own, 1))) for name, own in days.items()}
    folders = {day: f"b/{day}" for own in days.values() for day in own}
    return LogState({}, 0, files, {"b": Batch({}, Dialect(), [], max(folders), folders)})


def test_new_rewritten_and_removed_files_are_told_apart():
    state = state_of(same=[1], longer=[1], touched=[1], gone=[1], unlisted=[1])
    listed = {"same": (1, 1), "longer": (2, 1), "touched": (1, 2), "new": (1, 1)}
    assert changes.find(state, listed, "unlisted".__eq__, 0) == (["new"], ["longer", "touched"], ["gone"], [])


def test_only_a_day_that_other_files_share_is_rewritten():
    state = state_of(a=[1, 2], b=[2, 3])
    assert changes.forget(state, ["a"]) == {"b": {2}} and set(state.batches["b"].folders) == {2, 3}
    assert changes.forget(state, ["b"]) == {} and not state.batches


def test_an_expired_file_is_read_again_only_if_its_old_days_are_wanted():
    state, listed = state_of(old=[1], both=[1, 9], recent=[9]), dict.fromkeys(("old", "both", "recent"), (1, 1))
    changes.expire(state, 5)
    assert state.folders == {"b/9"} and not changes.find(state, listed, bool, 5).to_read
    assert changes.find(state, listed, bool, 0).restored == ["old", "both"]


def messy_files(seed):
    """Overlapping files in several dialects, with repeated ids and users, and rows that can't be read."""
    random = np.random.default_rng(seed)

    def log(rows):
        at = pd.Timestamp("2025-01-20") + pd.to_timedelta(random.integers(25 * 86400, size=rows), unit="s")
        frame = pd.DataFrame({"at": at, "user": random.integers(1, 60, rows), "id": random.integers(1, 5 * rows, rows)})
        return [frame.sample(frac=0.5, random_state=random) for _ in range(3)]

    clicks, orders = log(300), log(80)
    files = {
        f"clicks/{k}.csv": part.to_csv(index=False, sep=sep)
        for k, (part, sep) in enumerate(zip(clicks, ",;,", strict=True))
    }
    files["clicks/0.csv"] += "soon,1,1\n"
    return files | {
        f"orders/{k}.parquet": part.astype({"user": kind}).to_parquet()
        for k, (part, kind) in enumerate(zip(orders, (int, str, float), strict=True))
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_labels_are_the_same_with_a_store_and_without_in_any_order_of_arrival(spark, tmp_path, seed):
    files, random = messy_files(seed), np.random.default_rng(seed)
    keys = {"clicks": {"id": "id"}, "conversions": {"id": "id"}, "checks": {"missing_data": False}}
    stored, direct = config_of(tmp_path, store=STORE, **keys), config_of(tmp_path, **keys)
    nights = zip(
        *(random.permutation([name for name in files if side in name]) for side in ("clicks", "orders")), strict=True
    )
    for night, names in enumerate(nights):
        write_files(tmp_path, {name: files[name] for name in names})
        ingest.run(spark, stored, times.parse("2025-01-25") + 10 * night * times.DAY)
    (tmp_path / random.choice(list(files))).unlink()
    write_files(tmp_path, {"clicks/1.csv": messy_files(seed + 100)["clicks/1.csv"]})
    for as_of in ("2025-03-01", "2025-02-01"):
        expected = labels(spark, direct, as_of)
        assert labels(spark, stored, as_of) == expected and counted(expected)[1] > 3


@pytest.fixture
def ingested(spark, tmp_path):
    clicks, orders = shop(60)
    day_first = {"index": False, "date_format": "%d/%m/%Y %H:%M:%S"}
    settling = clicks[:1].assign(at=pd.Timestamp("2025-01-31"), user="early")
    files = {
        "clicks/a.csv": pd.concat([settling, clicks[:30]]).to_csv(**day_first),
        "clicks/b.csv": clicks[30:50].to_csv(sep=";", **day_first),
    }
    write_files(tmp_path, files | {"orders/a.parquet": orders.to_parquet()})
    config = config_of(tmp_path, store=STORE)
    assert ingest.run(spark, config, AS_OF)["clicks"]["new_files"] == 2
    write_files(tmp_path, {"clicks/c.csv": clicks[50:].to_csv(**day_first)})  # by itself, its dates are ambiguous
    return config


def users_in(folder):
    return {user for file in folder.rglob("*.parquet") for user in pd.read_parquet(file).user}


def test_a_file_is_read_once_and_its_dialect_is_recorded(spark, tmp_path, ingested):
    file = tmp_path / "clicks/a.csv"
    before = file.stat()
    file.write_bytes(b"\xff" * before.st_size)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with_feature = config_of(tmp_path, store=STORE, features={"categorical": ["AD"]})
    assert counted(labels(spark, with_feature, "2025-03-01")) == (61, 12)
    batches = read_json(max((tmp_path / "store/log").iterdir()) / "entry.json")["logs"]["clicks"]["batches"].values()
    assert {batch["dialect"]["time_format"] for batch in batches} == {"day_first"}
    assert {layout["separator"] for batch in batches for layout in batch["layouts"]} == {None, ",", ";"}


def test_user_ids_leave_the_store_with_their_file_and_with_age(spark, tmp_path, ingested):
    (tmp_path / "clicks/b.csv").unlink()
    assert ingest.run(spark, ingested, AS_OF)["clicks"]["removed_files"] == 1
    assert users_in(tmp_path / "store/clicks") == {"early", *(f"u{k:03}" for k in [*range(30), *range(50, 60)])}
    brief = config_of(tmp_path, store=STORE | {"retention_days": 24})
    ingest.run(spark, brief, AS_OF)
    assert users_in(tmp_path / "store/clicks") == {f"u{k:03}" for k in range(50, 60)}
    assert counted(labels(spark, brief, "2025-03-01")) == (41, 8)  # from the raw logs


@pytest.mark.slow
def test_an_ingest_that_dies_at_any_file_operation_loses_nothing(spark, tmp_path, ingested):
    (tmp_path / "clicks/b.csv").unlink()
    shutil.copytree(tmp_path / "store", tmp_path / "before")
    for allowed in itertools.count():
        shutil.rmtree(tmp_path / "store")
        shutil.copytree(tmp_path / "before", tmp_path / "store")
        if survives(partial(ingest.run, spark, ingested, AS_OF), allowed, ["write_bytes", "rename", "delete"]):
            break
        for mark in (tmp_path / "store").glob("_turn-*"):
            os.utime(mark, (0, 0))  # its lease has run out
        assert ingest.run(spark, ingested, AS_OF)["clicks"]["rows"] == 41
        assert sum(len(pd.read_parquet(file)) for file in (tmp_path / "store/clicks").rglob("*.parquet")) == 41
    assert allowed > 3


def test_rows_that_executors_wrote_to_their_own_disks_are_not_stored(spark, tmp_path, ingested, monkeypatch):
    def elsewhere(self, uri, write=DataFrameWriter.parquet):
        write(self, str(tmp_path / "another disk"))

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"Of 10 rows.* 0 are there.*share"):
        patch.setattr(DataFrameWriter, "parquet", elsewhere)
        ingest.run(spark, ingested, AS_OF)
    assert ingest.run(spark, ingested, AS_OF)["clicks"]["rows"] == 61


def test_a_stored_store_opens_without_reading_a_file_again(spark, tmp_path):
    """tests/ingest/stored/ was written by release 0.3.0, from `shop(60)`."""
    shutil.copytree(ROOT / "tests/ingest/stored", tmp_path / "store")
    for entry in (tmp_path / "store/log").glob("*/entry.json"):
        entry.write_text(entry.read_text().replace("file:/logs", f"file:{tmp_path}"))
    for log in read_json(max((tmp_path / "store/log").iterdir()) / "entry.json")["logs"].values():
        for uri, file in log["files"].items():
            write_files(tmp_path, {uri.removeprefix("file:"): b"\xff" * file["size"]})
            os.utime(uri.removeprefix("file:"), ns=(0, file["modified"] * 10**6))
    assert counted(labels(spark, config_of(tmp_path, store=STORE), "2025-03-01")) == (60, 12)


def test_a_folder_that_is_not_a_store_of_this_format_is_refused(spark, tmp_path):
    for files, message in [
        ({"notes.txt": "mine"}, "not a store"),
        ({"log/00000001/entry.json": '{"models": []}'}, "not a store"),
        ({"log/00000002/entry.json": '{"kind": "event-store", "format_version": 99}'}, "Upgrade adspark"),
    ]:
        write_files(tmp_path / "store", files)
        with pytest.raises(InputError, match=message):
            Logs.of(spark, config_of(tmp_path, store=STORE), AS_OF).store.state()
    with pytest.raises(InputError, match="inside the log"):
        Logs.of(spark, config_of(tmp_path, store={"path": "clicks/store"}), AS_OF)
