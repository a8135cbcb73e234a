import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from adspark import api, times
from adspark.engine.location import Location
from adspark.errors import QualityError
from adspark.release import jobs
from adspark.release.registry import Registry
from adspark.serving import load


def altered(model, folder, as_of="2025-02-15", shift=0.0, factor=1.0, **fit):
    original = load(model)
    head = original.heads["conversion"]
    head = replace(head, intercepts=head.intercepts + np.array([shift, 0, 0]), weights=head.weights * factor)
    changes = {"heads": {"conversion": head}, "as_of": times.parse(as_of), "fit": replace(original.fit, **fit)}
    api.save(replace(original, **changes), str(folder))
    return folder


@pytest.mark.slow
def test_publish_gate_and_rollback(cli, logs, model, tmp_path):
    registry = tmp_path / "registry"

    def publish(candidate, *flags, status=0):
        result = cli(
            "publish",
            "--config",
            logs / "config.toml",
            "--model",
            candidate,
            "--registry",
            registry,
            *flags,
            status=status,
        )
        return result.err, times.show(load(registry / "current").as_of)

    assert publish(model)[1] == publish(model)[1] == "2025-02-15"
    assert "no earlier model" in cli("rollback", "--registry", registry, status=2).err
    refusal, current = publish(altered(model, tmp_path / "bad", "2025-02-16", shift=-1.0, factor=-1.0), status=3)
    assert current == "2025-02-15" and all(key in refusal for key in ("mean_shift", "click_shift", "loss_increase"))
    unfinished = altered(model, tmp_path / "early", "2025-02-16", stop_reason="max_passes", relative_gap=5e-5)
    assert "did not converge" in publish(unfinished, status=3)[0]

    newer = altered(model, tmp_path / "newer", "2025-02-16", shift=0.01)
    assert publish(newer)[1] == "2025-02-16"
    assert "before the current model's" in publish(model, status=3)[0]
    assert publish(model, "--if-newer")[1] == "2025-02-16"
    cli("rollback", "--registry", registry)
    assert publish(newer, "--if-newer")[1] == "2025-02-15"  # a retried run does not undo the rollback
    assert publish(newer, "--force")[1] == "2025-02-16"


def test_racing_publishers_lose_nothing_and_readers_see_whole_models(spark, model, tmp_path):
    candidates = [altered(model, tmp_path / str(k), shift=k / 100) for k in range(5)]
    registry, predictions = tmp_path / "registry", {load(candidate).predict({}) for candidate in candidates}
    jobs.publish(spark, None, str(candidates[0]), str(registry), force=True)
    with ThreadPoolExecutor(4) as pool:
        races = [pool.submit(jobs.publish, spark, None, str(c), str(registry), force=True) for c in candidates[1:]]
        while not all(race.done() for race in races):
            assert load(registry).predict({}) in predictions
    state = Registry(Location(spark, str(registry))).state()
    assert state.number == 5 and set(state.models[1:]) == {race.result() for race in races}


def test_a_writer_that_has_been_overtaken_changes_nothing(spark, model, tmp_path):
    first, second = (load(altered(model, tmp_path / str(k), shift=k)).to_artifact() for k in range(2))
    registry = Registry(Location(spark, str(tmp_path / "r")))
    state = registry.state()
    assert registry.publish(state, first) and not registry.publish(state, second)
    assert registry.state().models == [Registry.name_of(first)] == [f.name for f in (tmp_path / "r/models").iterdir()]


@pytest.mark.slow
def test_prune_keeps_the_current_model_its_rollback_and_the_memory_of_one(cli, spark, model, tmp_path):
    registry, days = tmp_path / "r", [f"2025-02-{day}" for day in range(11, 18)]
    assert "no published model" in cli("prune", "--registry", registry, "--keep", 1, status=2).err
    for day in days:
        jobs.publish(spark, None, str(altered(model, tmp_path / day, day)), str(registry), force=True)
        if day in (days[1], days[-1]):
            cli("rollback", "--registry", registry)
    (registry / "models/mine").mkdir()
    for keep, kept in [(9, days), (3, days[3:]), (0, days[4:])]:
        cli("prune", "--registry", registry, "--keep", keep)
        assert sorted(folder.name[:10] for folder in (registry / "models").iterdir()) == [*kept, "mine"]
        assert times.show(load(registry).as_of) == days[5]
    assert "rolled back" in cli("publish", "--model", tmp_path / days[6], "--registry", registry, status=3).err
    cli("rollback", "--registry", registry)
    assert times.show(load(registry).as_of) == days[4]


def test_a_failing_write_leaves_the_current_model(spark, model, tmp_path, monkeypatch):
    jobs.publish(spark, None, str(model), str(tmp_path / "r"), force=True)
    newer = altered(model, tmp_path / "newer", "2025-02-16")

    def full_disk(self, value):
        raise OSError("No space left on device")

    monkeypatch.setattr(Location, "put_json", full_disk)
    with pytest.raises(OSError):
        jobs.publish(spark, None, str(newer), str(tmp_path / "r"), force=True)
    assert times.show(load(tmp_path / "r").as_of) == "2025-02-15"


def test_weights_that_are_not_finite_are_never_saved(model, tmp_path):
    with pytest.raises(QualityError, match="not all finite"):
        altered(model, tmp_path / "m", factor=np.nan)
    assert not (tmp_path / "m").exists()


def test_a_model_that_was_half_copied_can_be_published_again(spark, model, tmp_path):
    jobs.publish(spark, None, str(model), str(tmp_path / "r"), force=True)
    newer = altered(model, tmp_path / "newer", "2025-02-16")
    half = tmp_path / "r/models" / Registry.name_of(load(newer).to_artifact())
    half.mkdir()
    shutil.copy(next(newer.glob("*.npy")), half)
    assert jobs.publish(spark, None, str(newer), str(tmp_path / "r"), force=True) == half.name
    assert times.show(load(tmp_path / "r").as_of) == "2025-02-16"
