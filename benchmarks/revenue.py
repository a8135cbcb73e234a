"""Expected value and expected conversions against the simulator's truth, and on real logs. No Spark starts here."""

import timeit
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.conversion import forecasting, history, sales_forecast, training
from adspark.conversion.checks.labels import LabelCounts
from adspark.conversion.methods.fitter import select
from adspark.conversion.sales_metrics import tweedie_deviance
from adspark.engine import columns
from adspark.maths.dataset import Block, LocalDataset
from adspark.serving.conversion import ConversionModel
from adspark.simulate.conversion_world import START, WINDOW_DAYS, World
from adspark.simulate.shop import Shop
from benchmarks import real_logs
from benchmarks.harness import show
from benchmarks.lab import Lab, blocks_of, instant
from benchmarks.nights import Known

DAY = 75
MANY_ORDERS = 1000


class Market:
    """A world with a shop. Its orders come from the simulator's truth, which the tests show attribution to find."""

    def __init__(self, world: World, shop: Shop, crosses: int | None = None) -> None:
        self.world, self.shop, self._lab = world, shop, Lab(world)
        self._lab.features["crosses"] = world.crosses[:crosses]
        clicks, orders, first_row = [], [], 0
        for index in range(world.chunks):
            chunk = shop.applied(world.chunk(index), world.seed, index)
            truth = {name: chunk.clicks[name] for name in ("value_true", "conversions_true")}
            clicks.append(self._lab.hashed(chunk.clicks) | truth)
            orders.append(pd.DataFrame(chunk.conversions).assign(click=lambda own, row=first_row: own["click"] + row))
            first_row += len(truth["value_true"])
        self.clicks = {name: np.concatenate([each[name] for each in clicks]) for name in clicks[0]}
        self.clicks["advertiser"] = np.char.add("a", self.clicks["advertiser_id"].astype(str)).astype(object)
        self.clicks["window_days"] = shop.window_days(self.clicks["advertiser_id"])
        every = pd.concat(orders, ignore_index=True).sort_values(["click", "time"])
        every["delay_days"] = (every["time"] - every["click_time"]) / times.DAY
        counted = every[~every["is_stranger"] & (every["delay_days"] <= self.clicks["window_days"][every["click"]])]
        counted = counted.assign(
            is_first=~counted.duplicated("click"),
            refund_lag_days=(counted["refund_time"] - counted["time"]) / times.DAY,
        )
        self.orders = counted if shop.every else counted[counted["is_first"]]

    @cached_property
    def config(self) -> Config:
        keys, value = (
            {"time": "time", "user": "user", "advertiser": "advertiser_id"},
            {"value": "value"} if self.shop.values else {},
        )
        sections: dict[str, Any] = {
            "clicks": keys | {"campaign": "campaign_id"},
            "conversions": keys | value | {"id": "id"},
            "features": self._lab.features,
        }
        sections["attribution"] = {
            "count": "every" if self.shop.every else "first",
            "windows": {f"a{k}": days for k, days in self.shop.own_windows.items()},
        }
        if self.shop.refunds:
            sections["refunds"] = {"time": "time", "advertiser": "advertiser_id", "id": "id"} | value
        return base.build(Config, sections)

    def between(self, first_day: float, end_day: float) -> Block:
        return select(
            self.clicks | {"row": np.arange(len(self.clicks["day"]))},
            (self.clicks["day"] >= first_day) & (self.clicks["day"] < end_day),
        )

    def orders_by(self, day: float) -> pd.DataFrame:
        """With the refunds that have come by then."""
        seen = self.orders[self.orders["time"] < instant(day)]
        is_refunded = (
            (seen["refund_time"] < instant(day))
            & (seen["refund_lag_days"] <= WINDOW_DAYS)
            & seen["refund_value"].notna()
        )
        return seen.assign(
            refunded=seen["refund_value"].where(is_refunded, 0),
            taken_back=1.0 * (is_refunded & (seen["refund_value"] == seen["value"])),
            refund_lag_days=seen["refund_lag_days"].where(is_refunded),
        )

    def order_rows(self, day: float) -> Block:
        """As `adspark.conversion.orders.blocks_of` makes them."""
        seen = self.orders_by(day)
        click, first = seen["click"].to_numpy(), seen.groupby("click")["delay_days"].transform("first")
        age = day - self.clicks["day"][click]
        rows = {
            "followed_days": np.minimum(age, self.clicks["window_days"][click]) - first,
            "repeats": seen.groupby("click")["time"].transform("size") - 1,
            "repeat_lag_days": (seen["delay_days"] - first).where(~seen["is_first"]),
            "watched_days": np.minimum((instant(day) - seen["time"]) / times.DAY, WINDOW_DAYS),
            **seen[["is_first", "delay_days", "value", "refunded", "taken_back", "refund_lag_days"]],
        }
        own = {name: self.clicks[name][click] for name in ("buckets", "advertiser")}
        return (
            {name: np.asarray(column) for name, column in rows.items()}
            | own
            | {"age_days": age, "elapsed_days": age, "weight": np.ones(len(age))}
        )

    def rate_model(self, day: float, method: str = "dfm") -> tuple[ConversionModel, Config]:
        by_day = dict.fromkeys(range(START // times.DAY, instant(day) // times.DAY), self.world.clicks_per_day)
        config = self.config.with_training(
            method=method, history_days=history.afforded_days(self.config, instant(day), by_day)
        )
        clicks = self.between(day - config.history_days, day)
        age = day - clicks["day"]
        rows = dict.fromkeys(("age_days", "elapsed_days", "gap_from_days", "gap_to_days"), age)
        rows |= {
            "delay_days": np.where(clicks["delay_days"] < age, clicks["delay_days"], np.nan),
            "weight": np.ones(len(age)),
        }
        data = LocalDataset(blocks_of(rows | {name: clicks[name] for name in ("buckets", "window_days")}))
        return training.fit(data, LabelCounts.of(data, config), config, instant(day), {}), config

    def train(self, day: float, method: str = "dfm") -> ConversionModel:
        model, config = self.rate_model(day, method)
        return (
            training.with_sales(model, LocalDataset(blocks_of(self.order_rows(day))), config, {})
            if config.has_sales
            else model
        )

    def judged(self, model: ConversionModel, day: int) -> pd.DataFrame:
        """By advertiser: the sums of that day's predictions and truths, and the orders that the model has seen."""
        test = self.between(day, day + 1)
        table = pd.DataFrame(
            model.estimates(test["buckets"], test["advertiser"])
            | {name: test[name] for name in test if name.endswith("_true")}
        )
        orders = pd.Series(self.clicks["advertiser"][self.orders_by(day)["click"]]).value_counts()
        return table.groupby(test["advertiser"]).sum().assign(orders=orders)

    def forecast(self, model: ConversionModel, day: int) -> pd.DataFrame:
        """By campaign: the forecast's sums, and the net revenue that did come."""
        clicks = self.between(day - WINDOW_DAYS, day)
        now, end = (
            self.orders_by(when)
            .assign(orders=1.0)
            .groupby("click")[["orders", "value", "refunded", "taken_back"]]
            .sum()
            .reindex(clicks["row"], fill_value=0)
            for when in (day, 10_000)
        )
        age = day - clicks["day"]
        block = {
            columns.BUCKETS: clicks["buckets"],
            columns.ADVERTISER: clicks["advertiser"],
            columns.TIME: START + clicks["day"] * times.DAY,
            **dict.fromkeys((columns.KNOWN_FOR, sales_forecast.REFUNDS_KNOWN_FOR), age * times.DAY),
            columns.DELAY: np.where(clicks["delay_days"] < age, clicks["delay_days"], np.nan) * times.DAY,
            columns.WINDOW: clicks["window_days"] * times.DAY,
            columns.WEIGHT: np.ones(len(age)),
            columns.WITHOUT_VALUE: np.zeros(len(age)),
        }
        block |= {columns.PREFIX + name: now[name].to_numpy() for name in now}
        came = (end["value"] - end["refunded"] - now["value"] + now["refunded"]).to_numpy()
        sums = (
            pd.DataFrame(sales_forecast.click_terms(block, model) | {"came": came}).groupby(clicks["campaign_id"]).sum()
        )
        return sums.assign(own=sales_forecast.own_variance(sums["arriving"], sums["orders_seen"], model.sales))


def simulated() -> None:
    for name, shop, drift in [
        ("values", Shop(values=True), 1),
        ("all four", Shop(True, True, True, True), 1),
        ("no drift", Shop(values=True), 0),
    ]:
        for seed in range(3):
            market = Market(World(seed, DAY + 1, 12_000, drift=drift), shop)
            for method in ("dfm", "naive"):
                model = market.train(DAY, method)
                show(f"{name}, seed {seed}, {method}", _ratios(market.judged(model, DAY), shop))
                if method == "dfm":
                    show("  forecast", _forecast(market.forecast(model, DAY), model))


def _ratios(sums: pd.DataFrame, shop: Shop) -> dict[str, Any]:
    large = sums[sums["orders"] >= MANY_ORDERS]
    errors = (large["expected_value"] / large["value_true"] - 1).abs()
    of_size = (large["expected_value"] / large["p_conversion"] / large["value_true"] * large["p_true"] - 1).abs()
    found = {"revenue": sums["expected_value"].sum() / sums["value_true"].sum()}
    found |= {"large advertisers": len(large), "within 10%": int((errors <= 0.1).sum()), "worst": errors.max()}
    found["within 10%, given the rate"] = int((of_size <= 0.1).sum())
    if "expected_conversions" in sums:
        found["conversions"] = sums["expected_conversions"].sum() / sums["conversions_true"].sum()
    if shop.windows:
        short = sums[sums.index.isin([f"a{number}" for number, days in shop.own_windows.items() if days == 1])]
        found["rate in 1-day windows"] = short["p_conversion"].sum() / short["p_true"].sum()
    return found


def _forecast(campaigns: pd.DataFrame, model: ConversionModel) -> dict[str, Any]:
    found = {}
    for name, sums in [
        ("total", campaigns.sum().to_frame().T),
        ("campaigns", campaigns[campaigns["orders_seen"] >= 30]),
    ]:
        bounds = sales_forecast.bounds(
            {key: sums[key].to_numpy() for key in sums}, forecasting.shared_covariance(model)[0, 0]
        )
        found[f"{name} covered"] = (
            sums["came"].between(bounds["value_pending_low"], bounds["value_pending_high"]).mean()
        )
    return {"÷ what came": (campaigns["arriving"] - campaigns["leaving"]).sum() / campaigns["came"].sum()} | found


def real() -> None:
    """Tweedie deviance and predicted ÷ actual revenue, pooled over the cut-offs."""
    if not (folder := real_logs.data_folder()):
        return
    for name in ("online-retail", "cdnow"):
        events = real_logs.events_of(folder, name)
        events.config = events.config.model_copy(
            update={"clicks": events.config.clicks.model_copy(update={"conversion_value": "value"})}
        )
        values = real_logs.rows_of(folder, name)["value"].astype(float).to_numpy()
        revenue, found = np.nan_to_num(values) * real_logs.labels_of(events), []
        for day in real_logs.cut_offs(name):
            known, tested = Known.of(events, instant(day)), real_logs.is_tested(events, day)
            orders, predictions = _real_orders(known, events.buckets, values), {"actual": revenue[tested]}
            for method in ("dfm", "naive"):
                config, model = known.config.with_training(method=method), known.fit({}, method=method)
                predictions[method] = training.with_sales(model, orders, config, {}).estimates(events.buckets[tested])[
                    "expected_value"
                ]
                if method == "dfm":
                    plain = replace(model, settings=replace(model.settings, method="naive"))
                    predictions["dfm × a constant"] = training.with_sales(plain, orders, config, {}).estimates(
                        events.buckets[tested]
                    )["expected_value"]
            found.append(pd.DataFrame(predictions))
        table = pd.concat(found).assign(LightGBM=real_logs.boosted(folder, name, revenue, "tweedie"))
        actual = table.pop("actual")
        for method, predicted in table.items():
            show(
                f"{name}, {method}",
                {"deviance": tweedie_deviance(actual, predicted).mean(), "÷ actual": predicted.sum() / actual.sum()},
            )


def _real_orders(known: Known, buckets: np.ndarray, values: np.ndarray) -> LocalDataset:
    clicks = known.clicks[known.clicks["delay"].notna()]
    age, zeros = ((known.verdict.as_of - clicks["time"]) / times.DAY).to_numpy(), np.zeros(len(clicks))
    rows = {"buckets": buckets[clicks.index], "value": values[clicks.index], "age_days": age, "elapsed_days": age}
    rows |= {"delay_days": clicks["delay"].to_numpy() / times.DAY, "advertiser": np.full(len(age), "", object)}
    return LocalDataset([rows | {"weight": zeros + 1, "is_first": zeros == 0, "refunded": zeros, "taken_back": zeros}])


def bids() -> None:
    """The time of a bid with 20 tokens, from a model that has every head."""
    market = Market(World(0, 46, 2000, wide=True), Shop(True, True, True, True), crosses=3)
    model, random = market.train(45), np.random.default_rng(0)
    rows = [
        {
            name: int(value) if name in model.features.numeric else f"a{value}"
            for name, value in zip(model.features.fields, values, strict=True)
        }
        for values in random.integers(100, size=(10_000, len(model.features.fields)))
    ]
    plain = replace(model, sales=None, advertisers=replace(model.advertisers, windows={}))
    for name, bid in [("predict, without windows", plain.predict), ("estimate", model.estimate)]:
        seconds = min(timeit.repeat(lambda bid=bid: [bid(row) for row in rows], number=1, repeat=5))
        show(name, {"tokens": len(model.features.tokens), "row_us": seconds / len(rows) * 1e6})
