"""The checks, on counts alone. Only the last test starts Spark."""

import numpy as np
import pandas as pd
import pytest

from adspark import api, times
from adspark.config import base
from adspark.config.checks import Gate
from adspark.config.conversion import Config
from adspark.conversion import gate, outcomes
from adspark.conversion.checks import feature_drift, invalid, known, shared_ids
from adspark.conversion.checks import gate as gate_rule
from adspark.conversion.checks import monitor as monitor_rule
from adspark.conversion.checks.incidents import Incident
from adspark.conversion.checks.known import Verdict
from adspark.conversion.checks.labels import LabelCounts
from adspark.conversion.checks.timeline import Timelines
from adspark.conversion.logs import Logs
from adspark.conversion.methods.fitter import select
from adspark.engine.columns import DELAY, GAP_FROM, GAP_TO, KNOWN_FOR, TIME
from adspark.errors import InputError
from adspark.ingest.inventory import UNDATED, FileCounts
from adspark.ingest.partitions import Period
from adspark.maths.dataset import LocalDataset
from adspark.report.night import ADVICE
from benchmarks import nights
from benchmarks.lab import instant
from benchmarks.nights import Events, Replay

KEYS = {"time": "time", "user": "user", "advertiser": "advertiser"}
AS_OF = instant(60)


def world(rates=(0.1,) * 4, per_day=1500, seed=0):
    """60 days of clicks of a0 to a3, and their orders. `rates` may be a function of the advertiser and the day."""
    random, count = np.random.default_rng(seed), 60 * per_day
    day, advertiser = np.sort(random.random(count) * 60), random.integers(4, size=count)
    rate = rates(advertiser, day) if callable(rates) else np.array(rates)[advertiser]
    delay = np.where(random.random(count) < 0.4, random.exponential(0.005, count), 8 * random.weibull(0.7, count))
    clicks = pd.DataFrame({"day": day, "user": np.arange(count) + 1, "advertiser": advertiser, "campaign": advertiser})
    return clicks, clicks.assign(click_day=day, day=day + delay)[(random.random(count) < rate) & (delay < 30)]


def events(clicks, orders, **sections):
    def at(days):
        return (instant(0) + np.round(days * 86400) * times.SECOND).astype(np.int64)

    is_late = "arrival" in orders
    orders = orders.assign(time=at(orders.day), received=at(orders.arrival if is_late else orders.day))
    clicks = clicks.assign(time=at(clicks.day)).sort_values("time", kind="stable").reset_index(drop=True)
    logs = {"clicks": KEYS, "conversions": KEYS | ({"received": "received"} if is_late else {})}
    config = base.build(Config, logs | {"features": {"categorical": ["advertiser"]}} | sections)
    return Events(clicks, clicks[["advertiser"]].to_numpy(np.int32), orders.sort_values("time"), config)


def found(clicks, orders, **sections):
    logs = events(clicks, orders, **sections)
    verdict = known.judge(nights.count(*logs.attributed(AS_OF), logs.config, AS_OF), logs.config)
    days = [
        [round((time - instant(0)) / times.DAY) for time in (each.start, min(each.end, AS_OF))]
        for each in verdict.reported
    ]
    return [(each.unit, each.kind, *span, each.is_alarm) for each, span in zip(verdict.reported, days, strict=True)]


def bid(night, advertiser):
    return night.live.score(np.array([[advertiser]]))[0]


CLICKS, ORDERS = world()
IS_A3 = ORDERS.advertiser == 3
COIN = np.random.default_rng(1).random(len(ORDERS))
FAULTS = {
    "dead tag": (CLICKS, ORDERS[~IS_A3 | (ORDERS.day < 46)], ("a3", "silence", 46, 60, True)),
    "leaking": (CLICKS, ORDERS[~IS_A3 | (ORDERS.day < 46) | (COIN < 0.03)], ("a3", "silence", 46, 60, True)),
    "half": (CLICKS, ORDERS[~IS_A3 | (ORDERS.day < 46) | (COIN < 0.5)], ("a3", "shortfall", 46, 60, True)),
    "old hole": (CLICKS, ORDERS[~IS_A3 | ~ORDERS.day.between(35, 40)], ("a3", "silence", 35, 40, False)),
    "late start": (CLICKS, ORDERS[~IS_A3 | (ORDERS.day > 40)], ("a3", "late start", 0, 40, False)),
    "everyone's hole": (CLICKS, ORDERS[~ORDERS.day.between(57, 58)], (None, "silence", 57, 58, True)),
    "orders' ids": (
        CLICKS,
        ORDERS.assign(user=ORDERS.user * np.where(IS_A3 & (ORDERS.day > 55), -1, 1)),
        ("a3", "unmatched", 55, 60, True),
    ),
    "clicks' ids": (
        CLICKS,
        ORDERS.assign(user=ORDERS.user * np.where(IS_A3 & (ORDERS.click_day > 55), -1, 1)),
        ("a3", "unmatched", 55, 60, True),
    ),
    "monthly": (
        CLICKS,
        ORDERS.assign(arrival=np.where(IS_A3, np.ceil(ORDERS.day / 30) * 30 + 0.1, ORDERS.day)),
        ("a3", "not uploaded", 30, 60, False),
    ),
    "weekly": (CLICKS, ORDERS.assign(arrival=np.ceil(ORDERS.day / 7) * 7 + 0.1), (None, "not uploaded", 56, 60, False)),
    "overdue": (
        CLICKS,
        ORDERS.assign(arrival=np.where(ORDERS.day < 54, np.ceil(ORDERS.day) + 0.1, 99)),
        (None, "overdue", 54, 60, True),
    ),
    "lag": (CLICKS, ORDERS.assign(arrival=ORDERS.day + 5 * IS_A3), ("a3", "not uploaded", 55, 60, False)),
    "zone": (
        CLICKS,
        ORDERS.assign(day=ORDERS.day - 5 / 24 * (IS_A3 & (ORDERS.day > 50.3))),
        ("a3", "time zone", 50, 60, True),
    ),
    "copies": (
        pd.concat([CLICKS, CLICKS.query("advertiser == 3 and day >= 50")]),
        ORDERS,
        ("a3", "copies", 50, 60, True),
    ),
}


def test_a_timeline_expects_what_the_dead_tag_lost():
    clicks, orders, (unit, *_) = FAULTS["dead tag"]
    logs = events(clicks, orders)
    counts = nights.count(*logs.attributed(AS_OF), logs.config, AS_OF)
    timeline = Timelines(counts, 30, [(unit, instant(46), AS_OF)]).of(unit)
    seen, healthy = (
        np.bincount(each.day[each.advertiser == 3].astype(int), None, 60)[18:60] for each in (orders, ORDERS)
    )
    assert timeline["days"][-1] == times.show(instant(59)) and timeline["seen"] == seen.tolist()
    assert sum(timeline["expected"][-14:]) == pytest.approx(healthy[-14:].sum(), rel=0.1)
    assert {kind for _, _, (_, kind, *_) in FAULTS.values()} <= set(ADVICE)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_its_dates_and_every_bid_holds(name):
    clicks, orders, (*subject, first, end, is_alarm) = FAULTS[name]
    assert found(clicks, orders) == [(*subject, pytest.approx(first, abs=1), end, is_alarm)]
    night = Replay(events(clicks, orders)).night(60)
    assert [bid(night, advertiser) for advertiser in range(4)] == pytest.approx([0.1] * 4, rel=0.12)


WEEKEND = (ORDERS.day % 7 >= 5).to_numpy()
HEALTHY = {
    "steady": (CLICKS, ORDERS),
    "a rate halves": world(lambda advertiser, day: np.where((advertiser == 3) & (day > 45), 0.05, 0.1)),
    "a rate triples": world(lambda advertiser, day: np.where((advertiser == 3) & (day > 45), 0.3, 0.1)),
    "a pause": (CLICKS.query("advertiser != 3 or day < 40"), ORDERS.query("advertiser != 3 or click_day < 40")),
    "lost clicks": (CLICKS[~CLICKS.day.between(55, 58)], ORDERS),
    "closed at weekends": (CLICKS, ORDERS.assign(day=ORDERS.day + WEEKEND * (7 - ORDERS.day % 7 // 1))),
    "a holiday": (CLICKS, ORDERS.assign(day=ORDERS.day + 2 * ORDERS.day.between(40, 42))),
    "one upload is a little late": (
        CLICKS,
        ORDERS.assign(arrival=np.ceil(ORDERS.day) + np.where(ORDERS.day // 1 == 40, 125, 110) / 1440),
    ),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_real_changes_and_rhythms_are_no_incident(name):
    assert found(*HEALTHY[name]) == []


def test_the_config_can_call_a_stretch_quiet_or_broken():
    clicks, orders, _ = FAULTS["dead tag"]
    stretch = {"advertiser": "a3", "start": times.show(instant(46))}
    assert (
        found(clicks, orders, checks={"quiet": [stretch]})
        == found(clicks, orders, checks={"missing_data": False})
        == []
    )
    assert bid(Replay(events(clicks, orders, checks={"quiet": [stretch]})).night(60), 3) < 0.07
    assert found(clicks, orders, checks={"broken": [stretch]}) == [("a3", "stated", 46, 60, False)]


def test_an_advertiser_that_never_converts_is_named_and_is_no_leak():
    clicks, orders = world((0, 0.1, 0.1, 0.1))
    clicks = clicks[(clicks.advertiser == 0) | (clicks.user % 20 == 0)]
    orders = orders[orders.user % 20 == 0]
    assert found(clicks, orders) == [("a0", "no conversions", 0, 60, False)]
    assert bid(Replay(events(clicks, orders)).night(60), 0) < 0.005


@pytest.mark.parametrize(
    ("clicks", "orders", "cause"),
    [
        (CLICKS, ORDERS.assign(day=ORDERS.day - 5 / 24), r"up to 5 hours.*`time_zone`"),
        (pd.concat([CLICKS, CLICKS]), ORDERS, "90,000 of 180,000 clicks are copies"),
        (CLICKS.query("day > 55 or user % 500 == 0"), ORDERS, "days of history to learn the late conversions from"),
    ],
)
def test_labels_that_cannot_be_made_right_stop_the_night(clicks, orders, cause):
    night = Replay(events(clicks, orders)).night(60)
    assert night.live is None and pd.Series(night.objections).str.contains(cause).any(), night.objections


def test_a_click_before_two_holes_has_one_gap_over_both():
    holes = [Incident("a", "silence", start, end, "", False) for start, end in [(40, 42), (50, 51), (90, 100)]]
    pieces = Verdict(100, "advertiser", tuple(holes)).pieces(window=30)

    def at(time, unit="a"):
        return next(piece[2:] for piece in pieces[unit] if piece.start <= time < piece.end)

    assert [at(5), at(15), at(25), at(45), at(60)] == [
        (90, *gap, False) for gap in [(90, 90), (40, 42), (40, 51), (50, 51), (90, 90)]
    ]
    assert at(41)[-1] and at(95)[-1] and at(95, None) == (100, 100, 100, False)


@pytest.mark.parametrize(
    ("marked", "others_marked", "is_leak"), [(0.98, 0, True), (0.4, 0, True), (0.99, 0.1, True), (0.8, 0.05, False)]
)
def test_a_near_leak_is_told_from_a_strong_feature(marked, others_marked, is_leak):
    random = np.random.default_rng(0)
    label = random.random(20_000) < 0.05
    has_mark = random.random(20_000) < np.where(label, marked, others_marked)
    rows = {
        "buckets": has_mark[:, None].astype(int),
        "delay_days": np.where(label, 0, np.nan),
        "weight": np.ones(20_000),
    }
    config = api.config(clicks=KEYS, conversions=KEYS, features={"categorical": ["basket"]})
    counts = LabelCounts.of(LocalDataset([rows | {"elapsed_days": 45 * random.random(20_000)}]), config)
    assert counts.leaks(config) == [("basket",)] * is_leak
    if is_leak:
        with pytest.raises(InputError, match="'basket' is a leak"):
            counts.require_sound(config, AS_OF)


def judged(rate, current, new, clicks_a_day):
    """The gate's objections, where the conversions are just as many as `rate` gives."""
    seen, rest = rate * clicks_a_day, (1 - rate) * clicks_a_day
    sums = {"weight": 1, "seen": rate, "new": new, "current": current, "shift": abs(new - current)}
    sums = {name: value * clicks_a_day for name, value in sums.items()}
    sums |= {
        f"{name}_loss": -seen * np.log(p) - rest * np.log1p(-p) for name, p in [("new", new), ("current", current)]
    }
    sums["gain_squared"] = seen * np.log(new / current) ** 2 + rest * np.log((1 - new) / (1 - current)) ** 2
    return gate_rule.judge(pd.DataFrame([sums] * 10), 1, Gate()).objections


def test_the_gate_weighs_a_shift_against_the_conversions():
    assert not judged(0.3, current=0.1, new=0.3, clicks_a_day=1000)  # supported
    assert not judged(0.1, current=0.1, new=0.105, clicks_a_day=1000)  # small
    assert not judged(0.03, current=0.027, new=0.033, clicks_a_day=100)  # noise
    assert "don't support that (gate.max_mean_shift)" in judged(0.1, current=0.1, new=0.12, clicks_a_day=1000)[0]
    assert len(judged(0.1, current=0.1, new=0.05, clicks_a_day=1000)) == 3


def test_the_gate_expects_the_conversions_on_both_sides_of_a_gap():
    clicks, orders = world()
    logs = events(clicks, orders.query("not 40 < day < 46"))
    night = Replay(logs).night(60)
    rows = nights.known_clicks(logs.attributed(AS_OF)[0], logs.buckets, night.verdict, logs.config)
    rows = select(rows, (rows[GAP_FROM] < times.DAY) & (rows[GAP_TO] > rows[GAP_FROM]))
    sums = pd.DataFrame(gate.terms(rows, (night.live, night.live))).sum()
    assert sums["seen"] == np.isfinite(rows[DELAY]).sum() > (rows[DELAY] < rows[GAP_FROM]).sum()
    seen_share = sums["seen"] / sums["weight"]
    entropy = -seen_share * np.log(seen_share) - (1 - seen_share) * np.log(1 - seen_share)
    assert sums["new_loss"] / sums["weight"] == pytest.approx(entropy, rel=0.03)


def test_a_strong_launch_is_live_at_once_and_raises_no_alarm():
    clicks, orders = world((0.05, 0.05, 0.05, 0.25))
    replay = Replay(
        events(clicks.query("advertiser != 3 or day > 50"), orders.query("advertiser != 3 or click_day > 50"))
    )
    played = [replay.night(day) for day in range(50, 54)]
    assert not any(night.objections or night.alarms for night in played) and bid(played[-1], 3) > 0.18


def test_the_monitor_sees_a_fall_that_the_live_model_has_already_learned():
    replay = Replay(events(*HEALTHY["a rate halves"]))
    replay.night(59)
    assert [alarm[:26] for alarm in replay.night(60).alarms] == ["Advertiser 'a3': the last "]


def test_the_monitor_sees_a_tag_that_fires_twice():
    twice = ORDERS[IS_A3 & (ORDERS.day > 58)]
    (alarm,) = Replay(events(CLICKS, pd.concat([ORDERS, twice]))).night(60).alarms
    assert alarm.startswith("Advertiser 'a3': in the last 2 days") and "firing twice" in alarm


def test_the_monitors_false_alarms_stay_under_their_rate():
    expected, random = np.full((1, monitor_rule.DAYS), 20.0), np.random.default_rng(0)
    p_values = [monitor_rule.drop(random.poisson(expected), expected, 0.0).p_value for _ in range(2000)]
    assert 0 < np.mean(np.array(p_values) < 0.05) <= 0.05


def test_a_feature_drifts_when_its_values_change_and_not_when_a_day_is_quiet():
    random = np.random.default_rng(0)

    def days(values, sizes):
        return np.array([np.bincount(random.integers(values, size=size), minlength=4096) for size in sizes], float)

    assert not feature_drift.measure(days(4096, [600, 600] + [5000] * 5 + [5000])).alarm
    changed = days(4, [5000] * 8)
    assert not feature_drift.measure(changed).alarm
    changed[0] = np.roll(changed[0], 4)
    assert feature_drift.measure(changed).alarm and feature_drift.of_missing(changed, 7).alarm is False


def test_an_id_is_shared_only_if_it_stands_out_from_many():
    assert shared_ids.find({"default": 100, "keen": 49}, users=102, clicks=249) == {"default": 100}
    assert shared_ids.find({"a": 500, "b": 400}, users=5, clicks=1200) == {}
    assert shared_ids.find({"keen": 100}, users=90_000, clicks=100_000) == {}


def test_rows_without_a_time_fall_as_the_rest_of_their_file_does():
    period = Period(10 * times.DAY, 20 * times.DAY)
    files = [FileCounts({UNDATED: 10, 5: 900, 15: 100}), FileCounts({UNDATED: 7, 5: 100}), FileCounts({UNDATED: 50})]
    assert [invalid.undated_within(period, [file]) for file in files] == [1, 0, 50]


@pytest.mark.slow
def test_spark_counts_and_censors_as_pandas_does(spark):
    clicks, orders = world(per_day=400)
    orders = orders[(orders.advertiser != 3) | ~orders.day.between(35, 42)]
    orders = pd.concat([orders, orders[:50], orders[50:80].assign(day=orders.click_day - 0.1)])
    logs = events(pd.concat([clicks, clicks[:5]]), orders.assign(arrival=orders.day + 3 * (orders.advertiser == 2)))
    frames = (
        spark.createDataFrame(log).selectExpr(
            "user", "'a' || advertiser as advertiser", *(f"timestamp_micros({n}) as {n}" for n in names)
        )
        for log, names in [(logs.clicks, ["time"]), (logs.conversions, ["time", "received"])]
    )
    attributed = logs.attributed(AS_OF)
    expected = nights.count(*attributed, logs.config, AS_OF)
    with outcomes.as_of(Logs.of_frames(*frames, logs.config), AS_OF) as actual:
        for name in ("clicks", "conversions", "leads", "arrivals"):
            tables = [getattr(counts, name) for counts in (actual.counts, expected)]
            sums = [
                table.groupby([key for key in table if key != "count"])["count"].sum().to_dict() for table in tables
            ]
            assert sums[0] == sums[1] != {}, name
        assert {each.unit for each in actual.verdict.reported} == {"a2", "a3"}
        columns = [TIME, KNOWN_FOR, GAP_FROM, GAP_TO, DELAY]
        censored = actual.known_clicks(99).select(*columns).toPandas().fillna(-1)
    rows = nights.known_clicks(attributed[0], logs.buckets, actual.verdict, logs.config)
    twin = pd.DataFrame({name: rows[name] for name in columns}).fillna(-1)
    assert sorted(censored.to_numpy(float).tolist()) == sorted(twin.to_numpy(float).tolist())
