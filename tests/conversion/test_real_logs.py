"""Public logs, unedited, through the example configs."""

import re
import subprocess
import sys
import tomllib

import pandas as pd
import pytest

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.conversion import outcomes, training
from adspark.conversion.checks.labels import LabelCounts
from adspark.conversion.logs import Logs
from adspark.maths.dataset import LocalDataset
from adspark.serving import load
from benchmarks import real_logs
from tests.helpers import ROOT, read_json


@pytest.fixture
def examples(real_data, tmp_path):
    for name in ("olist", "talkingdata"):
        (tmp_path / name).symlink_to(real_data / name)
        (tmp_path / f"{name}.toml").write_text((ROOT / f"conf/{name}.toml").read_text())
    return tmp_path


@pytest.mark.parametrize(
    ("name", "cut_off", "end", "as_of", "attributed"),
    [
        pytest.param("olist", "2018-04-01", "2018-05-01", "2018-06-01", 275, marks=pytest.mark.slow),
        pytest.param(
            "talkingdata", "2017-11-08", "2017-11-08T15:00", "2017-11-09T16:00", 80, marks=pytest.mark.release
        ),
    ],
)
def test_the_main_job(cli, examples, name, cut_off, end, as_of, attributed):
    config, period = ["--config", examples / f"{name}.toml"], ["--from", cut_off, "--to", end]
    cli("attribute", *config, "--as-of", cut_off, "--out", examples / "a")
    assert read_json(examples / "a/summary.json")["conversions"]["attributed"] == attributed
    cli("train", *config, "--as-of", cut_off, "--out", examples / "m")
    cli("predict", *config, "--model", examples / "m", *period, "--out", examples / "p")
    cli("evaluate", *config, "--model", examples / "m", *period, "--as-of", as_of, "--out", examples / "e")
    measured, predictions = read_json(examples / "e/metrics.json"), pd.read_parquet(examples / "p/predictions")
    assert measured["predicted_conversions"] == pytest.approx(predictions.p_conversion.sum())
    assert measured["auc"] > 0.6 and 0.7 < measured["calibration"] < 1.3


@pytest.mark.parametrize(
    ("cut_off", "naive", "exponential", "bucketed"),
    [
        ("2018-03-01", 0.0738, 0.0965, 0.0911),
        ("2018-04-01", 0.0809, 0.0997, 0.0961),
        ("2018-05-01", 0.0961, 0.1176, 0.1154),
        ("2018-06-01", 0.0819, 0.0946, 0.0936),
    ],
)
def test_olists_rates_match_an_independent_implementation(spark, examples, cut_off, naive, exponential, bucketed):
    values = tomllib.loads((examples / "olist.toml").read_text())
    values |= {"features": {}, "training": {"history_days": 60, "half_life_days": float("inf")}}
    config, as_of = base.build(Config, values, folder=str(examples)), times.parse(cut_off)
    with outcomes.as_of(Logs.of(spark, config, as_of), as_of) as found:
        with training.blocks_of(found.known_clicks(60), config, as_of) as cached:
            rows = LocalDataset(cached.aggregate(lambda blocks, _: list(blocks), lambda a, b: a + b))
    for method, rate, margin in [
        ("naive", naive, 0.002),
        ("dfm-exponential", exponential, 0.005),
        ("dfm", bucketed, 0.005),
    ]:
        fitted = training.fit(rows, LabelCounts.of(rows, config), config.with_training(method=method), as_of, {})
        assert fitted.predict({}) == pytest.approx(rate, abs=margin), method


@pytest.mark.slow
def test_init_drafts_olists_config_and_the_backtest_names_sound_dates(cli, examples):
    leads, deals = (next((examples / "olist").glob(f"*{word}*")) for word in ("leads", "deals"))
    config = examples / "drafted.toml"
    config.write_text(cli("init", "--clicks", leads, "--conversions", deals).out)
    period = ["--from", "2018-05-30", "--days", "2", "--as-of", "2018-06-01", "--methods", "dfm"]
    refusal = cli("backtest", "--config", config, *period, "--out", examples / "b", status=2).err
    assert "--from can be 2018-01-2" in refusal  # 45 days after the first deal, not after the first lead
    drafted = base.load(Config, str(config))
    assert (drafted.clicks.time, drafted.conversions.time, drafted.clicks.user) == (
        "first_contact_date",
        "won_date",
        "mql_id",
    )
    assert set(drafted.features.definition.fields) == {"origin", "landing_page_id"}


@pytest.mark.release
def test_the_tutorial_gives_the_figures_that_it_quotes(examples):
    subprocess.run(
        [sys.executable, ROOT / "tests/deployment/run_docs.py", "docs/tutorial.md"], cwd=examples, check=True
    )
    page, summary = (ROOT / "docs/tutorial.md").read_text(), read_json(examples / "attributed/summary.json")
    for status in ("attributed", "too_late", "unmatched", "after_as_of"):
        assert f"| {summary['conversions'][status]} | `{status}` |" in page
    assert summary["incidents"][0]["message"] in page.replace("\n", " ")
    assert [(each["kind"], each["alarm"]) for each in summary["incidents"]] == [("late start", False)]
    clicks = pd.read_parquet(examples / "attributed/clicks").set_index("first_contact_date").known_days
    assert clicks["2017-10-02"].max() == 0 and clicks["2018-02-01"].min() > 30
    for name, result in read_json(examples / "backtest/metrics.json")["methods"].items():
        quoted = re.search(rf"^\| `{name}` \|.*\| (\S+) \| (\S+) \|$", page, re.M)
        assert result["overall"]["log_loss"] == pytest.approx(float(quoted[1]), abs=0.001)
        assert result["overall"]["calibration"] == pytest.approx(float(quoted[2]), abs=0.01)
    night = read_json(examples / "night/summary.json")
    assert night["published"] and not night["alarms"] and night["bids"]["campaigns"]
    lead = {"origin": "paid_search", "landing_page_id": "b76ef37428e6799c421989521c0e5077"}
    assert load(examples / "registry").predict(lead) == pytest.approx(0.17, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", real_logs.LOGS)
def test_no_night_on_a_real_log_is_stopped(real_data, name):
    nights = real_logs.nights_of(real_data, name)
    assert [night.objections for night in nights if night.objections] == []
    assert sum(bool(night.alarms) for night in nights) <= 5  # Christmas and Easter are silences


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "best_of_others"),  # the lower of LightGBM's and of waiting for the labels, with 0.2.0's defaults
    [("bpi2012-loans", 0.4187), ("online-retail", 0.5308), ("cdnow", 0.5671), ("road-fines", 0.6042)],
)
def test_the_default_is_ahead_on_real_logs(real_data, name, best_of_others):
    assert real_logs.losses(real_data, name, {"default": {}})["default"] <= best_of_others
