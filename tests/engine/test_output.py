import itertools
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import DataFrameWriter

from adspark.engine.location import Location
from adspark.engine.output import staged
from adspark.errors import AdsparkError, InputError
from adspark.ingest import failures
from adspark.serving.artifact import Artifact
from tests.helpers import read_json, survives, write_files


def write(spark, folder, value, is_model):
    with staged(spark, str(folder), "thing") as result:
        if is_model:
            result.model(Artifact("thing", {}, {"a": np.array([value]), "b": np.array([value])}))
        else:
            result.json("a.json", value)
            result.json("b.json", value)


def stored(folder, is_model):
    if is_model:
        return {array.item() for array in Artifact.read(folder).arrays.values()}
    return {read_json(folder / name) for name in read_json(folder / "manifest.json")["entries"]}


@pytest.mark.slow
@pytest.mark.parametrize("is_model", [True, False])
def test_dying_at_any_file_operation_leaves_one_whole_result(spark, tmp_path, is_model):
    for allowed in itertools.count():
        folder = tmp_path / str(allowed)
        write(spark, folder, 1, is_model)
        if survives(partial(write, spark, folder, 2, is_model), allowed, ["write_bytes", "rename", "delete", "mkdir"]):
            break
        for mark in folder.glob("_turn-*"):
            os.utime(mark, (0, 0))  # its lease has run out
        if not is_model and not (folder / "manifest.json").exists():  # among the last renames: the next run ends them
            whole = [stored(manifest.parent, is_model) for manifest in folder.glob("_*/manifest.json")]
            assert whole and all(values in ({1}, {2}) for values in whole)
            with pytest.raises(KeyError), staged(spark, str(folder), "thing"):
                raise KeyError
            assert stored(folder, is_model) == {2}
        assert stored(folder, is_model) in ({1}, {2})
        write(spark, folder, 3, is_model)
        assert stored(folder, is_model) == {3} and len(list(folder.iterdir())) == 3
    assert allowed > 6


def test_a_folder_that_adspark_did_not_write_is_refused_and_kept(spark, tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    (tmp_path / "_staging-2025").mkdir()
    with pytest.raises(InputError, match="adspark did not write it"):
        write(spark, tmp_path, 1, False)
    assert {file.name for file in tmp_path.iterdir()} == {"manifest.json", "_staging-2025"}


def test_what_the_file_system_refuses_is_named_before_any_work(spark, tmp_path):
    with pytest.raises(InputError, match="Can't write in /proc"), staged(spark, "/proc/out", "thing"):
        pytest.fail("the job started")
    with pytest.raises(InputError, match=f"Can't open {tmp_path}"):
        Location(spark, str(tmp_path)).head(1)


def test_a_rerun_keeps_what_a_user_added(spark, tmp_path):
    write(spark, tmp_path, 1, False)
    (tmp_path / "notes.txt").write_text("mine")
    write(spark, tmp_path, 2, False)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_rename_that_copies_and_fails_half_way_loses_no_file(spark, tmp_path, monkeypatch):
    """As on an object store, where the target then holds the only copy of some."""

    def write_table(rows):
        with staged(spark, str(tmp_path / "out"), "thing") as result:
            result.table("rows", spark.range(0, rows, 1, 4))

    def half_a_rename(self, target, whole=Location.rename):
        if not self.is_dir() or not self.parent.name.startswith("_staging"):
            return whole(self, target)
        target.mkdir()
        for part in self.iterdir()[-2:]:
            whole(part, target / part.name)
        raise OSError("a copy failed")

    write_table(100)
    monkeypatch.setattr(Location, "rename", half_a_rename)
    write_table(1200)
    assert read_json(tmp_path / "out/manifest.json")["entries"] == ["rows"]
    assert sorted(pd.read_parquet(tmp_path / "out/rows").id) == list(range(1200))


def test_a_file_that_is_lost_on_its_way_is_not_sealed(spark, tmp_path, monkeypatch):
    def lossy(self, target, move=Location.move):
        return self.delete() if self.name == "b.json" and "_staging" in self.uri else move(self, target)

    write(spark, tmp_path, 1, False)
    with monkeypatch.context() as patch, pytest.raises(AdsparkError, match="not those written"):
        patch.setattr(Location, "move", lossy)
        write(spark, tmp_path, 2, False)
    assert not (tmp_path / "manifest.json").exists() and stored(tmp_path / "_earlier", False) == {1}
    (tmp_path / "notes.txt").write_text("mine")
    write(spark, tmp_path, 3, False)
    assert stored(tmp_path, False) == {3} and len(list(tmp_path.iterdir())) == 4


def test_a_result_that_is_live_is_not_checked_again(spark, tmp_path):
    write(spark, tmp_path / "denied", 1, False)
    left = f"denied/_staging-{'0' * 32}/_arriving"  # by a job that died while it cleared up
    write_files(tmp_path, {left: (tmp_path / "denied/manifest.json").read_bytes(), "denied/a.json": "  1  "})
    with pytest.raises(KeyError), staged(spark, str(tmp_path / "denied"), "thing"):
        raise KeyError
    assert stored(tmp_path / "denied", False) == {1}


def test_rows_that_the_driver_cannot_see_are_not_sealed(spark, tmp_path, monkeypatch):
    def on_another_disk(self, uri, write=DataFrameWriter.parquet):
        write(self, uri)
        next(Path(uri.removeprefix("file:")).glob("part-*")).unlink()

    monkeypatch.setattr(DataFrameWriter, "parquet", on_another_disk)
    with (
        pytest.raises(InputError, match=r"Of 100 rows.*50 are there"),
        staged(spark, str(tmp_path / "out"), "thing") as result,
    ):
        result.table("rows", spark.range(0, 100, 1, 2))
    assert not (tmp_path / "out").exists()


def test_a_job_that_is_overtaken_seals_nothing(spark, tmp_path):
    with pytest.raises(AdsparkError, match="Another job"), staged(spark, str(tmp_path), "thing") as slow:
        slow.json("a.json", 1)
        write(spark, tmp_path, 2, False)
        slow.json("b.json", 1)
    assert stored(tmp_path, False) == {2}


def test_a_file_is_replaced_where_a_rename_will_not_overwrite(spark, tmp_path, monkeypatch):
    write_files(tmp_path, {"old": "old", "new": "new"})
    monkeypatch.setattr(Location, "rename", lambda self, target: False)  # as HDFS answers
    Location(spark, str(tmp_path / "new")).move(Location(spark, str(tmp_path / "old")))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


@pytest.mark.parametrize(
    ("cause", "status"),
    [
        ("org.apache.hadoop.fs.s3a.AWSServiceThrottledException: (Service: Amazon S3; Status Code: 503)", 1),
        ("java.net.ConnectException: Connection refused", 1),
        ("java.io.IOException: No space left on device", 1),
        ("java.io.EOFException: Unexpected end of input stream", 2),
    ],
)
def test_an_outage_is_not_blamed_on_the_input(cause, status):
    trace = f"SparkException: Encountered error while reading file s3a://logs/a.gz. \n\tat x\nCaused by: {cause}\n"
    assert failures.explain(RuntimeError(trace)).exit_status == status
