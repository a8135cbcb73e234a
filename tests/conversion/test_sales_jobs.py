"""Values, repeats, refunds and windows through the jobs."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_tweedie_deviance

from adspark import api
from adspark.serving import load
from tests.helpers import in_browser, read_json, write_files

AS_OF, WINDOWS, REFUND_DAYS = 16, {"x": 2, "y": 6}, 3
ZERO = pd.Timestamp("2025-01-01 00:00:07")
KEYS = 'time = "time"\nadvertiser = "shop"'


def seeded_logs(seed):
    """Whole days, so that windows end exactly on events. No two orders of a user have one time."""
    random = np.random.default_rng(seed)

    def events(count):
        return pd.DataFrame(
            {
                "day": random.integers(18, size=count),
                "shop": random.choice(list(WINDOWS), count),
                "user": random.integers(1, 40, count),
            }
        )

    clicks, orders = (events(count).drop_duplicates() for count in (150, 400))
    orders["id"] = np.arange(len(orders)) // 2 + 1  # some are shared by the two shops, and some are duplicates
    orders = orders.drop_duplicates(["shop", "id", "day"])
    orders["value"] = random.choice(
        ["10.00", "25.50", "80.00", "0", "", "-5.00"], len(orders), p=[0.3, 0.3, 0.25, 0.05, 0.05, 0.05]
    )
    refunds = orders.sample(250, replace=True, random_state=seed)[["shop", "id", "day"]]
    refunds = refunds.assign(
        day=refunds.day + random.integers(6, size=250), amount=random.choice(["4.00", "-10.00", "25.50", ""], 250)
    )
    refunds.iloc[:10, 1] = 9999
    return clicks, orders, refunds.assign(known=refunds.day + random.choice([0, 0, 2], 250))


def brute_force(clicks, orders, refunds, every):
    """For each click: its orders, their value, the money refunded, and the orders taken back."""
    clicks, found = clicks[clicks.day < AS_OF], {}
    known = refunds[refunds.known < AS_OF].drop_duplicates(["shop", "id", "day", "amount"])
    for order in orders[orders.day < AS_OF].sort_values("day").drop_duplicates(["shop", "id"]).itertuples():
        earlier = clicks.day[(clicks.user == order.user) & (clicks.shop == order.shop) & (clicks.day <= order.day)]
        key = order.shop, order.user, earlier.max()
        if not len(earlier) or order.day - earlier.max() > WINDOWS[order.shop] or (key in found and not every):
            continue
        own = known[
            (known.shop == order.shop) & (known.id == order.id) & (known.day - order.day).between(-1, REFUND_DAYS)
        ]
        asked = sum(abs(float(amount or "inf")) for amount in own.amount)
        value = float(order.value or "nan") if order.value != "-5.00" else np.nan
        is_whole = asked == np.inf or (asked > 0 and asked >= value)
        found[key] = found.get(key, 0) + np.nan_to_num([1, value, np.minimum(asked, value), is_whole])
    return found


@pytest.mark.parametrize(
    ("seed", "count"),
    [(0, "every"), pytest.param(1, "first", marks=pytest.mark.slow), pytest.param(2, "every", marks=pytest.mark.slow)],
)
def test_attribution_equals_a_brute_force_loop_and_accounts_for_all_money(cli, tmp_path, seed, count):
    clicks, orders, refunds = seeded_logs(seed)
    for name, log in [("clicks", clicks), ("orders", orders), ("refunds", refunds)]:
        days = {"time": "day", "received": "known"} if name == "refunds" else {"time": "day"}
        log.assign(**{key: ZERO + pd.to_timedelta(log[day], "D") for key, day in days.items()}).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    config = f"""
[clicks]\npath = "clicks.csv"\n{KEYS}\nuser = "user"
[conversions]\npath = "orders.csv"\n{KEYS}\nuser = "user"\nid = "id"\nvalue = "value"
[refunds]\npath = "refunds.csv"\n{KEYS}\nid = "id"\nvalue = "amount"\nreceived = "received"\nwindow_days = {REFUND_DAYS}
[attribution]\nwindow_days = 6\nwindows = "windows.csv"\ncount = "{count}"
[checks]\nmissing_data = false\ntime_zones = false
"""
    write_files(
        tmp_path,
        {
            "config.toml": config + '[store]\npath = "store"' * (seed == 2),
            "windows.csv": "Advertiser;Window Days\nx;2,0\n",
        },
    )
    result = cli(
        "attribute", "--config", tmp_path / "config.toml", "--as-of", f"2025-01-{AS_OF + 1}", "--out", tmp_path / "out"
    )
    found = (
        pd.read_parquet(tmp_path / "out/clicks").astype({"user": int, "day": int}).set_index(["shop", "user", "day"])
    )
    expected = pd.DataFrame(brute_force(clicks, orders, refunds, count == "every")).T
    names = ["conversions", "conversion_value", "refunded_value", "refunded_conversions"]
    assert found.converted.sum() == len(expected) > 30 and (found.conversions[~found.converted] == 0).all()
    np.testing.assert_allclose(found.loc[expected.index, names].fillna(0), expected)

    summary = read_json(tmp_path / "out/summary.json")
    assert summary["value"]["read"] - summary["value"]["after_as_of"] == pytest.approx(
        pd.to_numeric(orders.value[orders.day < AS_OF]).clip(lower=0).sum()
    )
    assert summary["totals"]["net_value"] == pytest.approx(expected[1].sum() - expected[2].sum())
    assert (
        summary["refunds"]["read"] - summary["refunds"]["after_as_of"] == (refunds.known < AS_OF).sum()
        and summary["refunds"]["too_late"] > 0
    )
    assert (
        pd.read_parquet(tmp_path / "out/money").query("status != 'after_as_of'").rows.sum()
        == (orders.day < AS_OF).sum() + (refunds.known < AS_OF).sum()
    )
    lacking = sum(summary["conversions_without_value"].values())
    assert (
        lacking
        == found.conversions_without_value.sum()
        == (pd.read_parquet(tmp_path / "out/rejected").status == "no_value").sum()
        > 0
    )
    assert "'value' is blank in" in result.err and "orders.csv" in result.err


@pytest.mark.slow
def test_a_joined_log_has_values_and_refunds_and_init_finds_the_column(cli, spark, tmp_path):
    time = ZERO + pd.to_timedelta(np.arange(600) * 9001, "s")
    bought = np.arange(600) % 5 == 0
    log = pd.DataFrame(
        {"click_id": [f"k{k}" for k in range(600)], "click_time": time, "price": np.arange(600) % 7 + 0.5}
    )
    log = log.assign(
        conversion_time=(time + pd.Timedelta(hours=3)).where(bought), revenue=np.where(bought, 20.25, np.nan)
    )
    pd.concat([log, log[:20]]).to_csv(tmp_path / "log.csv", index=False)
    drafted = tomllib.loads(cli("init", "--clicks", tmp_path / "log.csv").out)
    assert drafted["clicks"]["conversion_value"] == "revenue" and drafted["features"]["numeric"] == ["price"]

    config = api.config(clicks=drafted["clicks"], refunds={"time": "at", "id": "order"}, attribution={"count": "every"})
    refunds = spark.createDataFrame([("k5", "2025-01-09")], "order string, at string")
    found = api.attribute(
        spark.read.csv(str(tmp_path / "log.csv"), header=True), None, config, "2025-04-01", refunds
    ).toPandas()
    assert (found.conversion_value.sum(), found.refunded_value.sum()) == (120 * 20.25, 20.25)


@pytest.mark.slow
def test_revenue_runs_through_every_job_and_cents_are_caught(cli, tmp_path):
    options = "--days 50 --clicks-per-day 1500 --values --every --refunds --windows --incident cents:all:47"
    cli("simulate", "conversions", *options.split(), "--out", tmp_path / "logs")
    path = tmp_path / "logs/config.toml"
    path.write_text(path.read_text() + "\n[bidding]\ntarget_roas = 4.0\np_click = 0.01\n")
    config, registry = ["--config", path], tmp_path / "registry"
    cli("nightly", *config, "--as-of", "2025-02-15", "--registry", registry, "--out", tmp_path / "first")
    forecast = read_json(tmp_path / "first/summary.json")["forecast"]
    assert 0 < forecast["value_pending_low"] < forecast["value_pending"] < forecast["value_pending_high"]
    assert pd.read_parquet(tmp_path / "first/forecast/advertiser_sales").value_pending.sum() == pytest.approx(
        forecast["value_pending"]
    )

    cli("predict", *config, "--model", registry, "--from", "2025-02-15", "--to", "2025-02-20", "--out", tmp_path / "p")
    found = pd.read_parquet(tmp_path / "p/predictions").merge(pd.read_parquet(tmp_path / "logs/truth"), on="click_id")
    assert found.expected_value.sum() == pytest.approx(found.value_true.sum(), rel=0.08)
    assert found.expected_conversions.sum() == pytest.approx(found.conversions_true.sum(), rel=0.06)
    np.testing.assert_allclose(found.ecpm, 1000 * 0.01 * found.expected_value / 4)
    bids = pd.DataFrame(map(load(registry).estimate, found[:200].to_dict("records")))
    pd.testing.assert_frame_equal(bids, found[:200][bids.columns], rtol=1e-5)

    night = cli(
        "nightly", *config, "--as-of", "2025-02-20", "--registry", registry, "--out", tmp_path / "second", status=3
    )
    assert "Has their unit changed?" in night.err and read_json(tmp_path / "second/summary.json")["published"]
    held = sum(bid["expected_value"] for bid in map(load(registry).estimate, found.to_dict("records")))
    assert held == pytest.approx(found.expected_value.sum(), rel=0.1)


@pytest.mark.slow
def test_evaluate_and_backtest_judge_revenue_as_pandas_does(cli, tmp_path):
    cli(
        "simulate",
        "conversions",
        "--days",
        47,
        "--clicks-per-day",
        1000,
        "--values",
        "--windows",
        "--out",
        tmp_path / "logs",
    )
    config, period = ["--config", tmp_path / "logs/config.toml"], ["--from", "2025-02-15"]
    assert (
        tomllib.loads(
            cli("init", "--clicks", tmp_path / "logs/clicks", "--conversions", tmp_path / "logs/conversions").out
        )["conversions"]["value"]
        == "value"
    )
    cli("train", *config, "--as-of", "2025-02-15", "--out", tmp_path / "m")
    judged = [*config, "--model", tmp_path / "m", *period, "--to", "2025-02-16"]
    cli("predict", *judged, "--out", tmp_path / "p")
    cli("evaluate", *judged, "--as-of", "2025-04-01", "--out", tmp_path / "e")
    cli("attribute", *config, "--as-of", "2025-04-01", "--out", tmp_path / "a")
    both = pd.read_parquet(tmp_path / "p/predictions").merge(
        pd.read_parquet(tmp_path / "a/clicks")[["click_id", "conversion_value"]]
    )
    revenue = read_json(tmp_path / "e/metrics.json")["revenue"]
    assert revenue["calibration"] == pytest.approx(both.expected_value.sum() / both.conversion_value.sum())
    assert revenue["tweedie_deviance"] == pytest.approx(
        mean_tweedie_deviance(both.conversion_value, both.expected_value, power=1.5)
    )

    cli("evaluate", *judged, "--as-of", "2025-02-18", "--out", tmp_path / "early")
    assert read_json(tmp_path / "early/metrics.json")["clicks"] == both.advertiser_id.str.endswith("1").sum()

    only_dfm = ["--methods", "dfm", "--no-features"]
    cli("backtest", *config, *period, "--days", 1, "--as-of", "2025-04-01", *only_dfm, "--out", tmp_path / "b")
    methods = read_json(tmp_path / "b/metrics.json")["methods"]
    assert methods["dfm"]["revenue"]["actual"] == pytest.approx(revenue["actual"])
    assert methods["naive"]["revenue"]["predicted"] < 0.85 * methods["dfm"]["revenue"]["predicted"]
    assert "<h2>Revenue</h2>" in in_browser(tmp_path / "b/report.html")
