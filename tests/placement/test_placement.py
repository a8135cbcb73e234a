"""The placement commands, on simulated logs and on the challenge's own."""

import gzip
from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest

from adspark import api
from adspark.config import base
from adspark.config.placement import Config
from adspark.engine.columns import WEIGHT
from adspark.placement import seen
from adspark.placement.jobs import train
from adspark.placement.logs import Log
from adspark.serving import load
from adspark.serving.placement import Policy
from adspark.simulate import placements
from adspark.simulate.placement_world import World
from tests.helpers import in_browser, read_json

QUICK = "[training]\nmembers = 2\npasses = 2\nrounds = 2\nshards = 3\nl1 = 5\n"


@pytest.fixture(scope="module")
def world(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("placement")
    placements.run(spark, World(sets=20_000), str(folder / "text"))
    (folder / "quick.toml").write_text(QUICK)
    train.run(spark, base.load(Config, str(folder / "quick.toml")), str(folder / "text/log"), str(folder / "model"))
    return folder


def lines_of(world, count):
    """The first sets of the log."""
    lines = sorted((world / "text/log").glob("part-*"))[0].read_text().splitlines()
    return [line for line in lines if int(line.split()[0]) < count]


@pytest.mark.slow
def test_a_table_in_any_order_trains_the_same_model(cli, spark, world, tmp_path):
    placements.run(spark, World(sets=20_000), str(tmp_path / "table"), as_table=True)
    pd.read_parquet(tmp_path / "table/log").sort_values("clicked").replace(
        {"features": {" ": "\u00a0"}}, regex=True
    ).to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    (tmp_path / "config.toml").write_text(QUICK + '[features]\nencoding = "binary"\n')
    config = base.load(Config, str(tmp_path / "config.toml"))
    expected = train.run(spark, config, str(tmp_path / "table/log"), str(tmp_path / "expected"))
    progress = cli(
        "placement",
        "train",
        "--input",
        tmp_path / "log.csv",
        "--config",
        tmp_path / "config.toml",
        "--out",
        tmp_path / "m",
    ).err
    assert "pass 2 of 2: progressive loss" in progress
    found = load(tmp_path / "m")
    np.testing.assert_allclose(found.ensemble.weights, expected.ensemble.weights, atol=1e-6)
    assert astuple(found.offsets) == pytest.approx(
        astuple(expected.offsets)
    ) and found.offsets.sampling == pytest.approx(np.log(0.1))


def test_a_config_that_only_names_a_log_keeps_the_models_columns(spark, world, tmp_path):
    (tmp_path / "log.csv").write_text("set_id,displayed,clicked,propensity,features,stands_for\n1,1,0,0.5,a,10\n")
    model = load(world / "model")
    model = replace(model, input=model.input | {"weight": "stands_for"})
    config = base.build(Config, {"input": {"path": str(tmp_path / "log.csv")}})
    assert Log.read(spark, config, None, model).rows.first()[WEIGHT] == 10


@pytest.mark.slow
def test_resuming_a_saved_model_equals_training_on(cli, world, tmp_path):
    (tmp_path / "one.toml").write_text(QUICK.replace("passes = 2", "passes = 1"))
    log = ["--input", world / "text/log"]
    cli("placement", "train", *log, "--config", tmp_path / "one.toml", "--out", tmp_path / "m")
    cli("placement", "train", *log, "--resume", tmp_path / "m", "--out", tmp_path / "m")
    found, expected = (load(path).training_state["state"] for path in (tmp_path / "m", world / "model"))
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


def test_rank_reads_sets_whole_across_splits_and_agrees_with_the_scorer(cli, spark, world, tmp_path):
    lines = [*[line.split("|")[0] + "|f" + line.split("|f")[1] for line in lines_of(world, 200)][::-1], "alone |f 2:1"]
    (tmp_path / "log.txt").write_bytes(("\ufeff" + "\r\n".join(lines) + "\r\n\r\n").encode())
    spark.conf.set("spark.sql.files.maxPartitionBytes", "50000")
    try:
        cli("placement", "rank", "--input", tmp_path / "log.txt", "--model", world / "model", "--out", tmp_path / "r")
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")
    scores, scorer = pd.read_parquet(tmp_path / "r/scores").sort_values("position"), load(world / "model")
    written = [
        line.split(";") for line in gzip.decompress((tmp_path / "r/predictions.txt.gz").read_bytes()).decode().split()
    ]
    assert [set_id for set_id, _ in written] == [*map(str, range(199, -1, -1)), "alone"]
    for set_id, cells in written:
        expected = scorer.rank([line.split("|f")[1] for line in lines if line.split()[0] == set_id])
        np.testing.assert_allclose(
            scores[scores.set_id == set_id][["score", "probability", "p_click"]], expected, atol=1e-6
        )
        assert [float(cell.split(":")[1]) for cell in cells.split(",")] == pytest.approx([r.score for r in expected])


@pytest.mark.slow
@pytest.mark.parametrize("most_scattered", [0, 2000])
def test_a_set_whose_lines_lie_apart_is_still_ranked_as_one(cli, world, tmp_path, monkeypatch, most_scattered):
    monkeypatch.setattr("adspark.placement.logs._MOST_SCATTERED", most_scattered)
    lines = lines_of(world, 30)
    (tmp_path / "log.txt").write_text("\n".join([*lines[:3], *lines[40:], *lines[3:40]]))
    cli("placement", "rank", "--input", tmp_path / "log.txt", "--model", world / "model", "--out", tmp_path / "r")
    sets = pd.read_parquet(tmp_path / "r/scores").groupby("set_id")
    assert sets.probability.sum().tolist() == pytest.approx([1] * 30) and (sets.position.max() + 1).equals(
        sets.size().astype("int32")
    )


@pytest.mark.slow
def test_the_policy_beats_the_logging_one_and_its_estimate_covers_the_truth(cli, world, tmp_path):
    cli("placement", "rank", "--input", world / "text/log", "--model", world / "model", "--out", tmp_path / "r")
    cli("placement", "evaluate", "--input", world / "text/log", "--model", world / "model", "--out", tmp_path / "e")
    scores = pd.read_parquet(tmp_path / "r/scores").astype({"set_id": int})
    rows = scores[scores.set_id % 4 == 3].merge(pd.read_parquet(world / "text/truth"), on=["set_id", "position"])
    weight, measured = 1 / rows.keep_probability, read_json(tmp_path / "e/metrics.json")
    value, logging = (
        (weight * rows[name]) @ rows.p_true / (weight @ rows.propensity) for name in ("probability", "propensity")
    )
    assert (measured["sets"], measured["held_out_only"]) == (5000, True) and value > 1.2 * logging
    for name in ("ips", "snips", "doubly_robust"):
        assert abs(measured[name] - value) < measured[f"{name}_ci99"]
    assert (weight * rows.propensity) @ rows.p_click / (weight @ rows.propensity) == pytest.approx(logging, rel=0.1)
    assert "drawn: 1" in in_browser(tmp_path / "e/report.html")


@pytest.mark.slow
def test_tuning_mends_a_timid_policy_and_the_gate_refuses_that_policy(cli, world, tmp_path):
    model, log = load(world / "model"), ["--input", world / "text/log"]
    api.save(replace(model, policy=Policy(0.0, 0.0, 0.0)), str(tmp_path / "uniform"))
    cli("placement", "tune", *log, "--model", tmp_path / "uniform", "--out", tmp_path / "tuned")
    tuning = load(tmp_path / "tuned").tuning
    assert tuning.tuning_sets + tuning.test_sets == 5000
    assert tuning.gain == pytest.approx(tuning.ips_after - tuning.ips_before) and tuning.gain > 0
    registry = ["--registry", tmp_path / "registry"]
    cli("publish", "--model", tmp_path / "tuned", *registry, "--force")
    refusal = cli("publish", *log, "--model", tmp_path / "uniform", *registry, status=3).err
    assert "IPS is below" in refusal and "tuned on half of these sets" in refusal
    assert load(tmp_path / "registry").tuning == tuning


def test_a_model_that_scores_all_alike_is_the_uniform_policy(cli, world, tmp_path):
    (tmp_path / "log.txt").write_text("\n".join(line.split("|f")[0] + "|f 2:1" for line in lines_of(world, 500)))
    cli(
        "placement",
        "evaluate",
        "--input",
        tmp_path / "log.txt",
        "--model",
        world / "model",
        "--all-sets",
        "--out",
        tmp_path / "e",
    )
    measured = read_json(tmp_path / "e/metrics.json")
    assert measured["ips"] == pytest.approx(measured["policies"]["uniform"]["ips"])
    assert any("chooses as the uniform policy does" in line for line in measured["verdict"])


def test_sets_that_have_lost_their_other_candidates_are_refused(cli, world, tmp_path):
    (tmp_path / "log.txt").write_text(
        "\n".join(line for line in lines_of(world, 100) if "|l" in line or line[0] != "7")
    )
    arguments = ["--input", tmp_path / "log.txt", "--model", world / "model", "--out", tmp_path / "t"]
    assert "4 of 25 sets, such as 7," in cli("placement", "tune", *arguments, status=2).err


def test_ids_that_are_all_multiples_of_four_still_leave_a_quarter_held_out(spark, world, tmp_path):
    lines = (f"{4 * int(line.split()[0])} {line.partition(' ')[2]}" for line in lines_of(world, 800))
    (tmp_path / "log.txt").write_text("\n".join(lines))
    config = base.build(Config, {"training": {"members": 1, "passes": 1, "shards": 1, "l1": 0}})
    model = train.run(spark, config, str(tmp_path / "log.txt"), str(tmp_path / "m"))
    assert 560 < model.fit.sets < 640 and model.exploration is None
    assert read_json(tmp_path / "m/manifest.json")["format_version"] == 2  # which older bidders read


def test_an_excerpt_too_small_to_recognise_is_judged_only_where_it_was_held_out(spark, world, tmp_path):
    (tmp_path / "log.txt").write_text("\n".join(lines_of(world, 200)))
    model = load(world / "model")
    sample = {"fingerprints": np.array([-(2**63)]), "fingerprint_limit": np.array([-(2**63)])}  # as of a vast log
    source = Log.read(spark, None, str(tmp_path / "log.txt"), model)
    with seen.unseen(source, source.scored(model), replace(model, training_state=sample)) as checked:
        assert checked.sets.count() == 50


def test_a_log_too_small_for_any_weight_saves_nothing(cli, world, tmp_path):
    (tmp_path / "log.txt").write_text("\n".join(lines_of(world, 100)))
    (tmp_path / "c.toml").write_text("[training]\npasses = 1\nshards = 1\n")
    command = [
        "placement",
        "train",
        "--input",
        tmp_path / "log.txt",
        "--config",
        tmp_path / "c.toml",
        "--out",
        tmp_path / "m",
    ]
    assert "training.l1" in cli(*command, status=2).err and not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("log.txt", "7 |l 0.001 |p 2|f 2:1\n9 |l 0.001 |p 0|f 2:1\n", "set 9: |p is impossible"),
        ("log.txt", "9 |l 0.001 |p 2|f 2:1\n9 |f 2:1 3\n", "set 9: a feature is not"),
        ("log.txt", "7 |l 0.001 |p 2|f 2:1\n9 |f 2:1\n", "set 9: it has no displayed candidate"),
        (
            "log.csv",
            "set_id,displayed,clicked,propensity,features\n9,TRUE,no,0,a\n",
            "set 9: 'propensity' is not above 0",
        ),
    ],
)
def test_a_fault_is_named_with_its_file_and_set(cli, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    assert (
        f"{name}, {message}"
        in cli("placement", "train", "--input", tmp_path / name, "--out", tmp_path / "m", status=2).err
    )


def test_an_overlong_line_is_refused_before_it_is_parsed(cli, tmp_path):
    (tmp_path / "log.txt").write_text("7 |l 0.001 |p 2|f 2:1\n7 |f " + "1" * 2**23)
    error = cli("placement", "train", "--input", tmp_path / "log.txt", "--out", tmp_path / "m", status=2).err
    assert f"{tmp_path}/log.txt has a line of over" in error


@pytest.mark.parametrize(
    ("second", "message"),
    [("", "is in the log but has no predictions"), ("9;0:1,1:1,2:1", "one score more"), ("9;0:1,1:nan", "finite")],
)
def test_predictions_that_do_not_match_are_refused(cli, tmp_path, second, message):
    (tmp_path / "log.txt").write_text("".join(f"{k} |l 0.001 |p 2|f 2:1\n{k} |f 3:1\n" for k in (7, 9)))
    (tmp_path / "p.txt").write_text(f"7;0:1,1:2\n{second}")
    command = ["placement", "evaluate", "--input", tmp_path / "log.txt", "--predictions", tmp_path / "p.txt"]
    error = cli(*command, "--out", tmp_path / "e", status=2).err
    assert "p.txt, set 9" in error and message in error


def test_the_official_graders_figures(cli, real_data, tmp_path):
    folder = real_data / "criteo-ad-placement"
    cli(
        "placement",
        "evaluate",
        "--input",
        folder / "criteo_small.txt.gz",
        "--predictions",
        folder / "predictions_4027.txt",
        "--out",
        tmp_path,
    )
    measured = read_json(tmp_path / "metrics.json")
    official = {
        "sets": 4027,
        "ips": 98.079932e-4,
        "ips_ci99": 178.756093e-4,
        "snips": 115.479291e-4,
        "mean_weight": 0.84932918,
    }
    assert {key: measured[key] for key in official} == pytest.approx(official, rel=1e-7)
    assert measured["policies"]["uniform"]["ips"] == pytest.approx(100.912e-4, rel=1e-5)
