"""Values, repeats, refunds and windows against the simulator's truth. No JVM starts here."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from adspark import api, times
from adspark.conversion import gate, refunds, training
from adspark.conversion.checks import units
from adspark.conversion.checks.counts import Grid
from adspark.conversion.methods import values as value_method
from adspark.errors import InputError
from adspark.maths.dataset import LocalDataset
from adspark.serving.advertisers import Advertisers
from adspark.simulate.conversion_world import World
from adspark.simulate.shop import Shop
from benchmarks.lab import blocks_of
from benchmarks.revenue import Market

DAY = 60


@pytest.fixture(scope="module")
def market():
    return Market(World(seed=5, days=DAY + 1, clicks_per_day=5000, drift=0), Shop(True, True, True, True))


@pytest.fixture(scope="module")
def fits(market):
    """The model, and a function that fits it again to changed orders."""
    rate, config = market.rate_model(DAY)

    def fit(change=lambda rows: rows):
        return training.with_sales(rate, LocalDataset(blocks_of(change(market.order_rows(DAY)))), config, {})

    return fit(), fit


def test_the_simulators_truth_is_the_mean_of_what_happens(market):
    orders, truth = (
        market.orders_by(10_000),
        {name: column.sum() for name, column in market.clicks.items() if name.endswith("_true")},
    )
    assert orders.is_first.sum() == pytest.approx(truth["p_true"], rel=0.01)
    assert len(orders) - orders.taken_back.sum() == pytest.approx(truth["conversions_true"], rel=0.012)
    assert (orders.value - orders.refunded).sum() == pytest.approx(truth["value_true"], rel=0.02)


def test_revenue_is_right_where_the_usual_practice_is_far_too_low(market, fits):
    found, usual = market.judged(fits[0], DAY), market.judged(market.train(DAY, "naive"), DAY)
    assert found.expected_value.sum() == pytest.approx(found.value_true.sum(), rel=0.03)
    assert found.expected_conversions.sum() == pytest.approx(found.conversions_true.sum(), rel=0.03)
    assert usual.expected_value.sum() < 0.85 * usual.value_true.sum()


def test_a_window_of_one_day_is_calibrated_beside_those_of_thirty(market, fits):
    short = market.judged(fits[0], DAY).loc[[f"a{k}" for k in range(1, 100, 10)]].sum()
    assert short.p_conversion == pytest.approx(short.p_true, rel=0.05)


def test_the_forecast_is_near_the_revenue_that_comes(market, fits):
    sums = market.forecast(fits[0], DAY).sum()
    assert sums.arriving - sums.leaving == pytest.approx(sums.came, rel=0.08)


def test_another_currency_disturbs_nobody(market, fits):
    def in_won(rows):
        factor = np.where(rows["advertiser"] < "a5", 1000, 1)
        return rows | {name: rows[name] * factor for name in ("value", "refunded")}

    changed = fits[1](in_won)
    ratio = market.judged(changed, DAY).expected_value / market.judged(fits[0], DAY).expected_value
    np.testing.assert_allclose(ratio, np.where(ratio.index < "a5", 1000, 1), rtol=5e-3)
    assert changed.advertisers.unit < 2 * fits[0].advertisers.unit  # of one that has no orders yet


def test_one_huge_order_does_not_swing_its_campaigns_bid(market, fits):
    campaigns = pd.Series(market.clicks["campaign_id"][market.orders_by(DAY)["click"]])
    sizes = campaigns.value_counts()
    small = sizes.index[(sizes - 60).abs().argmin()]
    is_huge = campaigns.index == campaigns.index[campaigns == small][-1]
    changed = fits[1](lambda rows: rows | {"value": np.where(is_huge, 1e7, rows["value"])})
    test = {name: column[market.clicks["campaign_id"] == small] for name, column in market.clicks.items()}
    before, after = (
        model.estimates(test["buckets"], test["advertiser"])["expected_value"].sum() for model in (fits[0], changed)
    )
    assert 1 < after / before < 1.1


def test_orders_without_a_value_are_not_zeros(market, fits):
    changed = fits[1](lambda rows: rows | {"value": np.where(np.arange(len(rows["value"])) % 3, rows["value"], np.nan)})
    before, after = (market.judged(model, DAY).expected_value.sum() for model in (fits[0], changed))
    assert after == pytest.approx(before, rel=0.02)


def test_an_advertiser_whose_orders_are_all_free_is_bid_nothing_and_disturbs_nobody(market, fits):
    changed = fits[1](
        lambda rows: rows | {name: rows[name] * (rows["advertiser"] != "a3") for name in ("value", "refunded")}
    )
    ratio = market.judged(changed, DAY).expected_value / market.judged(fits[0], DAY).expected_value
    assert ratio.pop("a3") == 0 and (ratio - 1).abs().median() < 0.01 and ratio.between(0.9, 1.1).all()


def test_orders_of_one_price_are_bid_at_that_price(market, fits):
    changed = fits[1](
        lambda rows: rows | {"value": np.full(len(rows["value"]), 9.99), "refunded": 9.99 * rows["taken_back"]}
    )
    found = market.judged(changed, DAY)
    np.testing.assert_allclose(found.expected_value, 9.99 * found.expected_conversions, rtol=0.01)


def test_a_first_order_that_is_huge_or_free_does_not_set_a_bid():
    orders = pd.Series({"old": 900, "other": 40, "huge": 1, "free": 1})
    known = value_method.with_units(
        Advertisers("a", 30), pd.Series({"old": 40.0, "other": 60.0, "huge": 5e4, "free": 0.0}), orders
    )
    assert known.units_of(np.array(["old", "huge", "free"])).tolist() == [40, 150, 50]


@pytest.mark.parametrize(("count", "silent_days", "is_alarm"), [(600, 10, True), (600, 7, False), (5, 40, False)])
def test_a_log_of_refunds_that_has_stopped_raises_an_alarm(count, silent_days, is_alarm):
    found = refunds.Known(0, 60 * times.DAY, count).incidents((60 + silent_days) * times.DAY)
    assert [each.is_alarm for each in found] == [True] * is_alarm


def test_a_bid_equals_the_batch_and_needs_the_advertiser(fits):
    model = type(fits[0]).from_artifact(fits[0].to_artifact())
    rows = [
        {"advertiser_id": name, "visits": visits, "hours_since_visit": 7}
        for name in ("a1", "a2", "a3", "new")
        for visits in (0, 40)
    ]
    batch = fits[0].estimates(
        np.array([model.features.buckets(row) for row in rows]), np.array([row["advertiser_id"] for row in rows])
    )
    pd.testing.assert_frame_equal(pd.DataFrame(map(model.estimate, rows)), pd.DataFrame(batch), rtol=1e-5)
    assert [model.predict(row) for row in rows] == pytest.approx(model.predict_many(rows), rel=1e-5)
    assert model.to_artifact().format_version == 3
    with pytest.raises(InputError, match="no 'advertiser_id'"):
        model.predict({"visits": 3})


def test_the_gate_refuses_a_model_in_other_units_or_without_values(market, fits):
    model, config = fits[0], market.config
    name = max(model.advertisers.orders, key=model.advertisers.orders.get)
    in_cents = replace(
        model,
        advertisers=replace(
            model.advertisers, units=model.advertisers.units | {name: 100 * model.advertisers.units[name]}
        ),
    )
    assert (
        gate.without_logs(config, model, model)
        == gate.without_logs(config, model, replace(model, window_days=45))
        == []
    )
    assert [f"'{name}'" in each for each in gate.without_logs(config, in_cents, model)] == [True]
    assert "expected_value" in " ".join(gate.without_logs(config, replace(model, sales=None), model))


KEYS = {"time": "t", "user": "u", "advertiser": "a"}
GRID = Grid(20_000 * times.DAY, times.DAY, 75)


def values_of(a_day, change=lambda day, value: value, spread=1.0):
    random = np.random.default_rng(0)
    day, advertiser = 75 * random.random(75 * a_day * 50), np.arange(75 * a_day * 50) % 50
    value = random.lognormal(3, spread, len(day))
    value = np.where(advertiser == 0, change(day, value), value)
    size = np.where(value > 0, np.floor(np.log2(np.maximum(value, 1e-9))), units.ZERO)
    return (
        pd.DataFrame({"advertiser": advertiser.astype(str), "step": day.astype(int), "size": size})
        .value_counts()
        .reset_index()
    )


def incidents_in(values, **checks):
    config = api.config(clicks=KEYS, conversions=KEYS | {"value": "v"}, checks=checks)
    return [
        (each.unit, (each.start - GRID.start) // times.DAY, each.is_alarm)
        for each in units.incidents(values, GRID, config)
    ]


@pytest.mark.parametrize(("a_day", "spread"), [(1, 1.0), (1, 1.6), (100, 1.6)])
def test_heavy_tails_are_no_change_of_unit(a_day, spread):
    assert incidents_in(values_of(a_day, spread=spread)) == []


@pytest.mark.parametrize(
    ("a_day", "since", "factor"), [(100, 74.6, 100), (3, 70, 100), (20, 72, 0.01), (20, 72, 0), (20, 30, 0)]
)
def test_cents_and_zeros_are_found(a_day, since, factor):
    values = values_of(a_day, lambda day, value: np.where(day >= since, factor * value, value))
    assert incidents_in(values) == [("0", int(since), True)]


def test_cents_everywhere_are_found_where_no_advertiser_has_orders_enough():
    values = values_of(1)
    assert incidents_in(values.assign(size=values["size"] + 7 * (values.step == 74))) == [(None, 74, True)]


def test_a_new_unit_that_the_config_states_leaves_out_the_old_one():
    values = values_of(20, lambda day, value: np.where(day >= 70, 100 * value, value))
    (found,) = incidents_in(values, new_units=[{"advertiser": "0", "start": times.show(GRID.time(70))}])
    assert found[0] == "0" and found[1] < 0 and not found[2]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"attribution": {"windows": {"acme": "a week"}}}, "window of 'acme'"),
        ({"attribution": {"count": "all"}}, "'first' or 'every'"),
        ({"refunds": {"time": "t", "id": "i", "advertiser": "a"}}, "Add conversions.id"),
        ({"bidding": {"target_roas": 4.0, "p_click": 0.01}}, "needs the orders' values"),
        ({"bidding": {"p_click": 0.01}}, "either `cpa` or `target_roas`"),
    ],
)
def test_a_config_that_cannot_work_names_its_cure(sections, message):
    with pytest.raises(InputError, match=message):
        api.config(clicks=KEYS, conversions=KEYS, **sections)


def test_the_monitor_finds_a_whole_log_in_another_unit_than_the_models():
    values = values_of(20)
    known = Advertisers("a", 30, units={"0": 0.33, "1": 33.0}, orders={"0": 500, "1": 500})
    assert [alarm.split(":")[0] for alarm in units.against_model(values, GRID, known, [])] == ["Advertiser '0'"]
