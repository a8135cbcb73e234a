import shutil

import numpy as np
import pandas as pd
import pytest

from adspark.serving import load
from adspark.simulate import conversion_world, conversions
from adspark.simulate.incidents import Incident
from tests.helpers import ROOT, copy_logs, in_browser, read_json


@pytest.mark.slow
def test_a_night_gives_what_its_jobs_would_and_a_rerun_keeps_a_rollback(cli, logs, model, tmp_path):
    config = copy_logs(logs, tmp_path, config='[store]\npath = "store"\n')
    registry = shutil.copytree(ROOT / "tests/serving/stored/registry", tmp_path / "registry")  # with other features
    first = load(registry)
    night = ["nightly", "--config", config, "--as-of", "2025-02-15", "--registry", registry, "--out", tmp_path / "out"]
    result = cli(*night)
    assert "Published 2025-02-15" in result.out and "Against the current model: mean prediction" in result.err
    summary, clicks = read_json(tmp_path / "out/summary.json"), pd.read_parquet(logs / "clicks")[:2000]
    assert summary["published"] and not summary["alarms"] and summary["store"]["clicks"]["new_files"] == 1
    assert summary["forecast"] == read_json(tmp_path / "out/forecast/summary.json")
    for folder in (registry, tmp_path / "out/model"):
        np.testing.assert_allclose(load(folder).predict_many(clicks), load(model).predict_many(clicks), atol=1e-3)

    cli("rollback", "--registry", registry)
    assert "It was rolled back" in cli(*night).out and load(registry).fit == first.fit
    assert read_json(tmp_path / "out/summary.json")["store"]["clicks"]["new_files"] == 0


@pytest.mark.slow
def test_a_dead_tag_raises_an_alarm_and_stops_nobodys_night(cli, spark, tmp_path):
    world = conversion_world.World(days=50, clicks_per_day=2000)
    advertiser = int(np.bincount(world.chunk(0).conversions["advertiser_id"]).argmax())
    conversions.run(spark, world, str(tmp_path / "logs"), [Incident("dead-tag", advertiser, 40)])
    common = ["--config", tmp_path / "logs/config.toml", "--as-of", "2025-02-20"]
    named = f"Advertiser 'a{advertiser}', since 2025-02-10: 0 conversions"
    assert named in cli("nightly", *common, "--registry", tmp_path / "r", "--out", tmp_path / "out", status=3).err
    summary = read_json(tmp_path / "out/summary.json")
    assert summary["published"] and [each["advertiser"] for each in summary["incidents"]] == [f"a{advertiser}"]
    page = in_browser(tmp_path / "out/report.html")
    assert "There is an alarm" in page
    assert page.index("Someone must act") < page.index(named) < page.index("tag is dead") and "drawn: 2" in page

    clicks = pd.read_parquet(tmp_path / "logs/clicks").merge(pd.read_parquet(tmp_path / "logs/truth"), on="click_id")
    own = clicks[clicks.advertiser_id == f"a{advertiser}"]
    assert load(tmp_path / "r").predict_many(own).mean() == pytest.approx(own.p_true.mean(), rel=0.1)
    for job in (["attribute"], ["monitor", "--model", tmp_path / "r"]):
        cli(*job, *common, "--out", tmp_path / job[0], status=3 * (job[0] == "monitor"))
    assert read_json(tmp_path / "attribute/summary.json")["incidents"] == summary["incidents"]
    assert read_json(tmp_path / "monitor/metrics.json")["incidents"] == summary["incidents"]


@pytest.mark.slow
def test_the_demo(cli, tmp_path):
    printed = cli("demo", "--clicks-per-day", 1000, "--out", tmp_path / "demo").out
    assert "simulated" in printed and "night/report.html" in printed
    folder = tmp_path / "demo"
    naive, dfm = (read_json(folder / f"{name}/metrics.json") for name in ("evaluation-naive", "evaluation"))
    assert naive["calibration"] < 0.9 < dfm["calibration"] < 1.1
    night = read_json(folder / "night/summary.json")
    assert night["published"] and [each["kind"] for each in night["incidents"]] == ["silence"]
    assert "The bids that moved most" in in_browser(folder / "night/report.html")

    models = ["--model", folder / "registry", "--against", folder / "model"]
    cli("diff", "--config", folder / "logs/config.toml", *models, "--as-of", "2025-02-20", "--out", tmp_path / "diff")
    found = read_json(tmp_path / "diff/metrics.json")
    assert (found["change"], found["clicks"]) == pytest.approx((night["bids"]["change"], 3000))
