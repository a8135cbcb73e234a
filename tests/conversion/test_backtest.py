import numpy as np
import pandas as pd
import pytest

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.conversion import delays, methods, training
from adspark.conversion.jobs import backtest
from adspark.engine.columns import DELAY, WEIGHT
from adspark.maths.dataset import LocalDataset
from adspark.serving import from_artifact
from tests.helpers import copy_logs, in_browser, read_json

MORNING = pd.Timestamp("2025-02-15", tz="UTC")


class Trained(Exception):
    pass


def first_mornings_models(spark, config_path, out, monkeypatch):
    """What a backtest trains. The rows that it hands to each method are fitted in this process, to save time."""
    models, fit = {}, training.fit

    def fit_here(rows, labels, config, *others):
        local = LocalDataset(rows.aggregate(lambda blocks, _: list(blocks), lambda a, b: a + b))
        models[config.training.method] = fit(local, labels, config, *others)
        if config.training.method == "oracle":
            raise Trained
        return models[config.training.method]

    config = base.load(Config, str(config_path))
    with monkeypatch.context() as patch, pytest.raises(Trained):
        patch.setattr(training, "fit", fit_here)
        backtest.run(
            spark, config, times.parse("2025-02-15"), 1, times.parse("2025-04-01"), str(out), list(methods.METHODS)
        )
    return models


@pytest.mark.slow
def test_rewriting_the_future_changes_only_the_oracle(spark, logs, tmp_path, monkeypatch):
    def other_clicks(frame):
        return frame.assign(device=frame.device.where(frame.time < MORNING, "new"))

    def other_conversions(frame):
        return frame.assign(user_id=frame.user_id.where(frame.time < MORNING, "a stranger"))

    configs = [copy_logs(logs, tmp_path / "a"), copy_logs(logs, tmp_path / "b", other_clicks, other_conversions)]
    for config in configs:
        sections = '[features]\ncategorical = ["device"]\n[checks]\nmissing_data = false\n'
        config.write_text(config.read_text().partition("[features]")[0] + sections)
    before, after = (first_mornings_models(spark, config, tmp_path / "out", monkeypatch) for config in configs)
    rows = [{"device": device} for device in ("phone", "desktop", "tablet", "tv", "new")]
    assert set(before) == set(methods.METHODS)
    for name, model in before.items():
        reopened = from_artifact(after[name].to_artifact())
        change = np.abs(model.predict_many(rows) - [reopened.predict(row) for row in rows]).max()
        assert change > 0.02 if name == "oracle" else change < 1e-5, name


@pytest.mark.slow
def test_the_papers_protocol_gives_its_table_and_a_report(cli, logs, tmp_path):
    config = copy_logs(logs, tmp_path)
    config.write_text(
        config.read_text().partition("[features]")[0]
        + '[features]\ncategorical = ["campaign_id"]\n[training]\ntolerance = 1e-4\n'
    )
    period = ["--from", "2025-02-18", "--days", "2", "--as-of", "2025-03-22"]
    printed = cli("backtest", "--config", config, *period, "--protocol", "paper", "--out", tmp_path / "b").out
    measured = read_json(tmp_path / "b/metrics.json")
    assert set(measured["methods"]) == {"shifted", "naive", "rescale", "stc", "dfm-exponential", "oracle"}
    assert (measured["settings"]["history_days"], measured["settings"]["half_life_days"]) == (21, None)
    naive, dfm, oracle = (measured["methods"][name]["overall"] for name in ("naive", "dfm-exponential", "oracle"))
    assert naive["clicks"] == 2000 and naive["calibration"] < dfm["calibration"] < oracle["calibration"]
    assert (naive["gap_closed"], oracle["gap_closed"]) == pytest.approx((0, 1))

    clicks = pd.read_parquet(logs / "clicks")
    day = (clicks.time - pd.Timestamp("2025-02-18", tz="UTC")).dt.days
    tested, earlier = (clicks.campaign_id[day.between(*days)].value_counts() for days in [(0, 1), (-21, -1)])
    recent = tested[tested * 3.5 > earlier.reindex(tested.index, fill_value=0)]
    assert measured["methods"]["naive"]["recent"]["clicks"] == recent.sum() > 0
    page = in_browser(tmp_path / "b/report.html")
    assert "drawn: 10" in page and "lowest" in page and "lowest" in printed


@pytest.mark.parametrize(
    ("start", "reason"), [("2025-01-20", "shifted has too little history"), ("2025-02-19", "may still convert")]
)
@pytest.mark.slow
def test_a_backtest_that_cannot_run_names_dates_that_can(cli, logs, tmp_path, start, reason):
    period = ["--from", start, "--days", "2", "--as-of", "2025-03-20"]
    message = cli("backtest", "--config", logs / "config.toml", *period, "--out", tmp_path, status=2).err
    assert reason in message and "--from can be 2025-02-03 to 2025-02-16" in message


@pytest.mark.slow
def test_a_rival_config_gets_the_loss_that_train_and_evaluate_give_it(cli, logs, tmp_path):
    main = copy_logs(logs, tmp_path)
    sources = main.read_text().partition("[features]")[0]
    main.write_text(sources + '[features]\ncategorical = ["device", "visits"]\n')
    rival = tmp_path / "with.campaigns.toml"
    rival.write_text(sources + '[features]\ncategorical = ["campaign_id"]\nnumeric = ["visits"]\nbits = 20\n')
    common = ["--from", "2025-02-15", "--as-of", "2025-04-01"]
    printed = cli("backtest", "--config", main, "--compare", rival, *common, "--days", 1, "--out", tmp_path / "b").out
    cli("train", "--config", rival, "--as-of", "2025-02-15", "--out", tmp_path / "m")
    cli(
        "evaluate", "--config", rival, "--model", tmp_path / "m", *common, "--to", "2025-02-16", "--out", tmp_path / "e"
    )
    measured, alone = read_json(tmp_path / "b/metrics.json"), read_json(tmp_path / "e/metrics.json")
    own, dfm = (measured["methods"][name]["overall"] for name in ("config with-campaigns", "dfm"))
    assert own["log_loss"] == pytest.approx(alone["log_loss"], abs=1e-4)
    assert own["excess_log_loss"] == pytest.approx(own["log_loss"] - dfm["log_loss"])
    assert "Prefer config with-campaigns to dfm" in printed and "hardly matters" not in printed
    assert {each["fields"][0] for each in measured["features"]["in_use"]} == {"device", "visits"}
    assert "Age, for dfm" in in_browser(tmp_path / "b/report.html")

    rival.write_text(rival.read_text() + "[attribution]\nwindow_days = 7\n")
    refused = cli(
        "backtest", "--config", main, "--compare", rival, *common, "--days", 1, "--out", tmp_path / "b", status=2
    )
    assert "another [attribution]" in refused.err


def test_the_share_unseen_is_what_a_steady_log_has_yet_to_show(spark):
    random = np.random.default_rng(0)
    delay_days, age_days = random.exponential(3, 4000), random.exponential(21 / np.log(2), (200, 4000))
    clicks = spark.createDataFrame(pd.DataFrame({DELAY: delay_days * times.DAY, WEIGHT: 1.0}))
    assert delays.share_unseen(clicks, 21) == pytest.approx((delay_days > age_days).mean(), rel=0.02)
