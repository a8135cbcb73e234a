import itertools
from functools import partial

import numpy as np
import pytest

from adspark.engine.location import Location
from adspark.engine.output import staged
from adspark.errors import InputError
from adspark.serving.artifact import Artifact
from tests.helpers import read_json, survives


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


@pytest.mark.parametrize("is_model", [True, False])
def test_dying_at_any_file_operation_leaves_one_whole_result(spark, tmp_path, is_model):
    for allowed in itertools.count():
        folder = tmp_path / str(allowed)
        write(spark, folder, 1, is_model)
        if survives(partial(write, spark, folder, 2, is_model), allowed, ["write_bytes", "rename", "delete", "mkdir"]):
            break
        if not is_model and not (folder / "manifest.json").exists():  # among the last renames: the next run ends them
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
    with pytest.raises(InputError, match="Can't write in /proc/out"), staged(spark, "/proc/out", "thing"):
        pytest.fail("the job started")
    with pytest.raises(InputError, match=f"Can't open {tmp_path}"):
        Location(spark, str(tmp_path)).head(1)


def test_a_rerun_keeps_what_a_user_added(spark, tmp_path):
    write(spark, tmp_path, 1, False)
    (tmp_path / "notes.txt").write_text("mine")
    write(spark, tmp_path, 2, False)
    assert (tmp_path / "notes.txt").read_text() == "mine"
