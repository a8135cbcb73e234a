"""The conversion commands, on a small simulated world."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from adspark import api
from adspark.errors import InputError, QualityError
from adspark.serving import load
from adspark.serving.features import Features
from tests.helpers import copy_logs, in_browser, read_json

CUT_OFF = pd.Timestamp("2025-02-15", tz="UTC")
SCRIPT = "<script>document.title='owned'</script>"


@pytest.fixture(scope="module")
def truth(logs):
    return pd.read_parquet(logs / "clicks").merge(pd.read_parquet(logs / "truth"), on="click_id")


@pytest.mark.slow
def test_attribution_finds_the_simulators_truth(cli, logs, truth, tmp_path):
    cli("attribute", "--config", logs / "config.toml", "--as-of", "2025-04-01", "--out", tmp_path)
    found = pd.read_parquet(tmp_path / "clicks").set_index("click_id").delay_days[truth.click_id]
    np.testing.assert_allclose(found, truth.delay_days, atol=1e-9)
    counts = read_json(tmp_path / "summary.json")["conversions"]
    assert counts.pop("read") == len(pd.read_parquet(logs / "conversions")) == sum(counts.values())
    assert min(counts[status] for status in ("repeat", "too_late", "unmatched")) > 50


@pytest.mark.slow
def test_the_model_ignores_the_future_and_the_order_of_rows(cli, logs, model, truth, tmp_path):
    def past(frame):
        return frame[frame.time < CUT_OFF].sample(frac=1, random_state=0)

    config = copy_logs(logs, tmp_path, past, past, "[training]\npartitions = 3\n")
    progress = cli("train", "--config", config, "--as-of", "2025-02-15", "--out", tmp_path / "model").err
    assert "dfm pass 2: loss" in progress
    found, expected = load(tmp_path / "model"), load(model)
    assert found.fit.conversions == expected.fit.conversions
    np.testing.assert_allclose(found.predict_many(truth[:2000]), expected.predict_many(truth[:2000]), atol=1e-3)


def test_predict_gives_the_scorers_probability_and_the_ecpm(cli, logs, model, tmp_path):
    bidding = '[bidding]\ncpa = "cpa"\np_click = 0.01\n'
    config = copy_logs(logs, tmp_path, lambda frame: frame.assign(cpa=frame.visits + 1.0), config=bidding)
    cli(
        "predict",
        "--config",
        config,
        "--model",
        model,
        "--from",
        "2025-02-15",
        "--to",
        "2025-02-17",
        "--out",
        tmp_path / "p",
    )
    found = pd.read_parquet(tmp_path / "p/predictions")
    assert len(found) == 2000 and list(found.columns[-5:]) == ["cpa", "p_conversion", "p_low", "p_high", "ecpm"]
    np.testing.assert_allclose(found.p_conversion, load(model).predict_many(found), atol=1e-6)
    np.testing.assert_allclose(found.ecpm, 1000 * found.cpa * 0.01 * found.p_conversion)
    first = found.iloc[0]
    assert load(model).estimate(first.to_dict()) == pytest.approx(first[["p_conversion", "p_low", "p_high"]].to_dict())


@pytest.mark.slow
def test_evaluate_measures_matured_clicks_and_keeps_names_as_text(cli, logs, model, truth, tmp_path):
    config = copy_logs(logs, tmp_path, lambda frame: frame.assign(name=np.where(frame.device == "tv", "=1+1", SCRIPT)))
    config.write_text(config.read_text().replace('campaign = "campaign_id"', 'campaign = "name"'))
    period = ["--from", "2025-02-15", "--to", "2025-02-20", "--as-of", "2025-03-22"]
    cli("evaluate", "--config", config, "--model", model, *period, "--out", tmp_path / "e")
    measured, tested = read_json(tmp_path / "e/metrics.json"), truth[truth.time >= CUT_OFF]
    p, y = load(model).predict_many(tested), tested.delay_days.notna()
    assert measured["clicks"] == 5000 and set(measured["campaigns"]) == {"=1+1", SCRIPT}
    assert measured["log_loss"] == pytest.approx(-np.log(np.where(y, p, 1 - p)).mean())
    assert measured["calibration"] == pytest.approx(p.sum() / y.sum())
    page = in_browser(tmp_path / "e/report.html")
    assert (
        "<td>&lt;script&gt;" in page and "<td>=1+1</td>" in page and "<title>Evaluation" in page and "drawn: 2" in page
    )


@pytest.mark.parametrize(("start", "end"), [("2025-02-14", "2025-02-16"), ("2025-02-15", "2025-02-20")])
def test_evaluate_refuses_trained_or_open_clicks(cli, logs, model, tmp_path, start, end):
    period = ["--from", start, "--to", end, "--as-of", "2025-03-20"]
    message = cli(
        "evaluate", "--config", logs / "config.toml", "--model", model, *period, "--out", tmp_path, status=2
    ).err
    assert "clicks from 2025-02-15 to 2025-02-18 can be judged" in message


@pytest.mark.slow
def test_forecast_brackets_what_then_happened(cli, logs, model, truth, tmp_path):
    cli("forecast", "--config", logs / "config.toml", "--model", model, "--as-of", "2025-02-15", "--out", tmp_path)
    summary, cells = read_json(tmp_path / "summary.json"), pd.read_parquet(tmp_path / "forecast")
    opened = truth[truth.time.between(CUT_OFF - pd.Timedelta(days=30), CUT_OFF, "left")].dropna(subset="delay_days")
    seen = (opened.delay_days < (CUT_OFF - opened.time) / pd.Timedelta(days=1)).sum()
    assert summary["observed"] == cells.observed.sum() == seen
    assert summary["pending"] == pytest.approx(cells.pending.sum())
    assert 0.8 * summary["pending"] < summary["pending_low"] < len(opened) - seen < summary["pending_high"]
    assert not cells.duplicated(["campaign", "click_day"]).any()


@pytest.mark.slow
def test_a_lost_day_of_conversions_is_named_and_learned_around(cli, logs, model, truth, tmp_path):
    config = copy_logs(logs, tmp_path, conversions=lambda frame: frame[frame.time.dt.strftime("%F") != "2025-02-13"])
    common, named = ["--config", config, "--as-of", "2025-02-15"], "The whole log, from 2025-02-13 to 2025-02-14: 0"
    assert named in cli("train", *common, "--out", tmp_path / "m").err
    assert load(tmp_path / "m").predict_many(truth).mean() == pytest.approx(
        load(model).predict_many(truth).mean(), rel=0.03
    )
    assert named in cli("monitor", *common, "--model", model, "--out", tmp_path / "monitor", status=3).err


def test_clicks_whose_window_has_a_hole_are_not_judged(spark, model):
    clicks, conversions, config = two_logs(spark, wait="pmod(hash(id), 86400)", days=80)
    conversions, untrained = conversions.where("at div 86400 != 60"), replace(load(model), as_of=0, features=Features())
    with pytest.raises(QualityError, match=r"(?s)None of those clicks can be judged.*from 1970-03-02 to 1970-03-03"):
        api.evaluate(clicks, conversions, config, untrained, "1970-02-10", "1970-02-15", "1970-03-20")


@pytest.mark.slow
def test_the_monitor_passes_healthy_logs_and_catches_a_corrupted_feature(cli, logs, model, tmp_path):
    arguments = ["--model", model, "--as-of", "2025-02-16", "--out", tmp_path / "m"]
    assert "No alarm" in cli("monitor", "--config", logs / "config.toml", *arguments).out
    config = copy_logs(logs, tmp_path, lambda frame: frame.assign(device=frame.device.where(frame.time < CUT_OFF)))
    assert "Feature 'device'" in cli("monitor", "--config", config, *arguments, status=3).err
    assert read_json(tmp_path / "m/metrics.json")["features"]["device"]["alarm"]


def joined(spark, rows, converts):
    """Clicks spread over 40 days, of which those picked by `converts` convert at once."""
    frame = spark.range(rows).selectExpr("id", f"60 + bigint(id * {40 * 86400 / max(rows, 1)}) as at")
    frame = frame.selectExpr("*", f"if({converts}, at, null) as bought_at", f"cast({converts} as int) as bought")
    clicks = {"time": "at", "conversion_time": "bought_at", "time_format": "epoch_seconds"}
    return frame, clicks


@pytest.mark.parametrize(
    ("rows", "converts", "features", "message"),
    [
        (0, "true", [], "no clicks"),
        (200, "false", [], "no conversions"),
        (200, "true", [], "Every click"),
        (200, "id % 5 = 0", ["bought"], "'bought' is a leak"),
    ],
)
def test_logs_that_can_give_no_sound_model_are_refused(spark, rows, converts, features, message):
    frame, clicks = joined(spark, rows, converts)
    with pytest.raises(InputError, match=message):
        api.train(frame, None, api.config(clicks=clicks, features={"categorical": features}), "1970-02-10")


def test_down_sampled_pending_clicks_still_give_the_true_rate(spark):
    frame, clicks = joined(spark, 60_000, "id % 50 = 0")
    frame = frame.selectExpr("at - at % 86400 as at", "bought_at")  # so that many rows are identical
    fitted = api.train(frame, None, api.config(clicks=clicks, training={"keep_pending": 0.1}), "1970-02-10")
    assert fitted.fit.clicks < 8000
    assert fitted.predict({}) == pytest.approx(0.02, rel=0.05)


def test_row_weights_count_as_repeats(spark):
    frame, clicks = joined(spark, 1000, "id % 2 = 0")
    config = api.config(clicks=clicks | {"weight": "w"}, training={"method": "naive"})
    fitted = api.train(frame.selectExpr("*", "4 - 3 * bought as w"), None, config, "1970-02-10")
    assert fitted.predict({}) == pytest.approx(0.2, abs=0.002)


def test_invalid_rows_are_a_share_of_the_rows_that_matter(spark):
    frame, clicks = joined(spark, 2000, "id % 200 = 0")
    unreadable = frame.selectExpr("at", "if(id % 400 = 0, 'soon', string(bought_at)) as bought_at")
    with pytest.raises(InputError, match="5 of 10 conversions are invalid"):
        api.attribute(unreadable, None, api.config(clicks=clicks), "1970-02-10")
    recent = frame.selectExpr("*", "if(id < 1990, '3', 'many') as visits")
    config = api.config(clicks=clicks, attribution={"window_days": 1}, features={"numeric": ["visits"]})
    with pytest.raises(InputError, match="clicks are invalid"):
        api.train(recent, None, config, "1970-02-10")


def test_ids_are_each_advertisers_own_and_zero_is_no_id(spark):
    rows = [("A", 1, 100, None), ("B", 1, 200, 300), ("B", 0, 400, None), ("B", 0, 500, 600)]
    clicks = {
        "time": "at",
        "conversion_time": "bought_at",
        "advertiser": "shop",
        "id": "id",
        "time_format": "epoch_seconds",
    }
    found = api.attribute(
        spark.createDataFrame(rows, "shop string, id int, at int, bought_at int"), None, api.config(clicks=clicks), 1000
    )
    assert dict(found.select("at", "converted").collect()) == {100: False, 200: True, 400: False, 500: True}


def test_conversions_with_dates_alone_are_refused_until_declared(spark):
    frame, clicks = joined(spark, 1003, "id % 10 = 1 and id > 30")  # 1970-01-01 itself stands for no conversion
    frame = frame.selectExpr("at", "date(timestamp_seconds(bought_at)) as bought_at")
    with pytest.raises(InputError, match=r"clicks\.end_of_day"):
        api.attribute(frame, None, api.config(clicks=clicks), "1970-02-10")
    declared = api.attribute(frame, None, api.config(clicks=clicks | {"end_of_day": True}), "1970-02-10")
    assert declared.where("converted").count() == 98


def two_logs(spark, wait, days=40):
    """A fifth of the clicks convert."""
    clicks = spark.range(1, 20_000).selectExpr("id", f"bigint(id * {days * 86400 / 20_000}) as at")
    keys = {"time": "at", "user": "id", "time_format": "epoch_seconds"}
    return (
        clicks,
        clicks.where("id % 5 = 0").selectExpr("id", f"at + {wait} as at"),
        api.config(clicks=keys, conversions=keys),
    )


def test_a_conversion_log_cut_short_after_the_last_click_is_known_only_until_then(spark):
    clicks, conversions, config = two_logs(spark, wait="pmod(hash(id), 20 * 86400)")
    found = api.attribute(clicks, conversions.where("at < 45 * 86400"), config, "1970-03-15")
    assert found.selectExpr("round(max(at / 86400 + known_days))").first()[0] == 44  # a day's margin


def test_a_joined_log_whose_conversions_precede_their_clicks_is_refused(spark):
    frame, clicks = joined(spark, 2000, "id % 10 = 9")
    with pytest.raises(InputError, match="200 of 200 conversions come before their own click"):
        api.attribute(frame.selectExpr("at", "bought_at - 3600 as bought_at"), None, api.config(clicks=clicks), 10**7)


def test_one_broken_file_is_not_hidden_by_a_long_log(cli, logs, model, tmp_path):
    config = copy_logs(logs, tmp_path)
    today = pd.read_parquet(logs / "clicks")[:100]
    today.assign(time=pd.Series([None] * 100, dtype=today.time.dtype)).to_parquet(tmp_path / "clicks/today.parquet")
    period = ["--from", "2025-02-15", "--to", "2025-02-16", "--out", tmp_path / "p"]
    assert "today.parquet" in cli("predict", "--config", config, "--model", model, *period, status=2).err


def test_a_stray_old_click_is_not_a_window_of_history(spark):
    frame, clicks = joined(spark, 2000, "id % 5 = 0")
    with pytest.raises(InputError, match=r"needs 30 days.*has 10\.0"):
        api.train(frame.where("id = 0 or id >= 1499"), None, api.config(clicks=clicks), "1970-02-10")


def test_conversions_that_are_loaded_late_are_no_hole_and_do_not_lower_the_rate(spark):
    frame, clicks = joined(spark, 20_000, "id % 5 = 0")
    conversions = frame.where("bought = 1").selectExpr("id", "at", "at + 5 * 86400 as loaded")
    keys = {"time": "at", "user": "id", "time_format": clicks["time_format"]}
    fitted = api.train(
        frame, conversions, api.config(clicks=keys, conversions=keys | {"received": "loaded"}), "1970-02-10"
    )
    assert fitted.predict({}) == pytest.approx(0.2, rel=0.03)


def test_nested_and_dotted_columns_pass_through_predict(spark, logs, model):
    clicks = (
        spark.read.parquet(str(logs / "clicks")).limit(3).selectExpr("*", "struct(country) as geo", "1 as `Avg. CPC`")
    )
    scored = api.predict(clicks, load(model)).toPandas()
    assert list(scored.columns[-5:-2]) == ["geo.country", "Avg. CPC", "p_conversion"] and len(scored) == 3


@pytest.mark.parametrize(("as_of", "period"), [("2026-01-01", "week"), ("2025-02-22", "last day")])
@pytest.mark.slow
def test_a_monitor_with_nothing_to_check_says_so(cli, logs, model, tmp_path, as_of, period):
    arguments = ["--config", logs / "config.toml", "--model", model, "--as-of", as_of, "--out", tmp_path]
    assert f"no clicks in the {period}" in cli("monitor", *arguments, status=3).err
