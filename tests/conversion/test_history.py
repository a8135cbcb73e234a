import logging

import numpy as np
import pandas as pd
import pytest

from adspark import api, times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.conversion import history
from adspark.conversion.jobs import train

TODAY = 20_000
CLICKS = {"time": "time", "user": "user"}


@pytest.mark.parametrize(
    ("a_day", "age", "sections", "days"),
    [
        (100, 1000, {}, 270),
        (100, 80, {}, 80),
        (10_000, 1000, {}, 90),
        (100_000, 1000, {}, 45),
        (100, 1000, {"training": {"history_days": 35}}, 35),
        (100, 1000, {"training": {"half_life_days": float("inf")}}, 45),  # without drift, old days would mislead
        (100, 1000, {"attribution": {"window_days": 1}}, 33),
        (100, 1000, {"store": {"path": "store", "retention_days": 150}}, 120),
    ],
)
def test_a_small_log_gets_a_longer_history(a_day, age, sections, days):
    by_day = dict.fromkeys(range(TODAY - age, TODAY), a_day)
    assert (
        history.afforded_days(api.config(clicks=CLICKS, conversions=CLICKS, **sections), TODAY * times.DAY, by_day)
        == days
    )


@pytest.fixture
def two_hundred_days():
    """Advertiser k converts at 10% or 40%. Each has two campaigns, and the last day brings `new`."""
    random, count = np.random.default_rng(0), 12_000
    time = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.sort(random.integers(200 * 86_400, size=count)), "s")
    campaign = random.integers(20, size=count)
    clicks = pd.DataFrame(
        {"time": time, "user": np.arange(count) + 1, "advertiser": campaign // 2, "campaign": campaign.astype(str)}
    )
    clicks.loc[count - 2 :, ["advertiser", "campaign"]] = 1, "new"
    won = clicks[(random.random(count) < 0.1 + 0.3 * (clicks.advertiser % 2)) & (clicks.campaign != "new")]
    return clicks, won.assign(time=won.time + pd.to_timedelta(random.integers(60, 500_000, len(won)), "s"))


def trained(spark, folder):
    keys = CLICKS | {"advertiser": "advertiser"}
    sections = {
        "clicks": keys | {"path": "clicks", "campaign": "campaign"},
        "conversions": keys | {"path": "orders.csv"},
    }
    config = base.build(Config, sections | {"features": {"categorical": ["campaign"]}}, folder=str(folder))
    return train.run(spark, config, times.parse("2025-07-20"), str(folder / "model"))


def write_by_day(clicks, folder):
    for day, rows in clicks.groupby(clicks.time.dt.date):
        (folder / f"clicks/day={day}").mkdir(parents=True)
        rows.to_parquet(folder / f"clicks/day={day}/part.parquet", coerce_timestamps="us", index=False)


@pytest.mark.slow
def test_old_clicks_from_before_the_conversions_began_are_not_failures(spark, tmp_path, two_hundred_days):
    clicks, orders = two_hundred_days
    write_by_day(clicks, tmp_path)
    orders[orders.time >= "2025-03-01"].to_csv(tmp_path / "orders.csv", index=False)
    model = trained(spark, tmp_path)
    assert model.fit.clicks == pytest.approx((clicks.time >= "2025-03-01").sum(), rel=0.03)
    assert model.predict_many([{"campaign": c} for c in ("0", "2", "new")]) == pytest.approx([0.1, 0.4, 0.4], abs=0.06)
    assert [each.name for each in model.learned][:2] == ["campaign", "(advertiser)"]


@pytest.mark.slow
def test_old_files_that_cannot_be_used_shorten_the_history_and_stop_nothing(spark, tmp_path, two_hundred_days, caplog):
    clicks, orders = two_hundred_days
    write_by_day(clicks, tmp_path)
    clicks[:50].drop(columns="campaign").to_parquet(
        tmp_path / "clicks/day=2025-01-01/part.parquet", coerce_timestamps="us"
    )
    orders.drop(columns="campaign").to_csv(tmp_path / "orders.csv", index=False)
    logging.getLogger("adspark.conversion.history").addHandler(caplog.handler)
    assert trained(spark, tmp_path).settings.history_days == 45
    assert "older days can't be used" in caplog.text and "day=2025-01-01" in caplog.text
