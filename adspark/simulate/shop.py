"""Gives a world's conversions values, more repeats, refunds and windows, and its clicks their truth. NumPy only."""

from dataclasses import dataclass

import numpy as np

from adspark import times
from adspark.maths.dataset import Block
from adspark.simulate.conversion_world import REPEAT_DAYS, REPEATS, WINDOW_DAYS, Chunk, slow_delay, slow_share

ADVERTISERS = 100
_IDS = 5000  # campaigns and segments that have effects of their own; further ones reuse them
_REFUND_DAYS, _WHOLE, _PART = 7.0, 0.5, 0.4  # the mean lag, the share of refunds that are whole, and the others' size
_NODES = (np.arange(24) + 0.5) / 24  # quantiles, for the truth's integrals
_QUICK_DAYS = 13 / 1440  # the mean of a delay that comes at once
_MORE_IDS = 2**44


@dataclass(frozen=True)
class Shop:
    values: bool = False  # heavy-tailed, and larger the later they come
    every: bool = False
    refunds: bool = False
    windows: bool = False  # of 1 and 7 days, for a tenth of the advertisers each

    @property
    def own_windows(self) -> dict[int, float]:
        short = {1: 1.0, 2: 7.0} if self.windows else {}
        return {number: short[number % 10] for number in range(ADVERTISERS) if number % 10 in short}

    def window_days(self, advertisers: np.ndarray) -> np.ndarray:
        return np.array([self.own_windows.get(number, WINDOW_DAYS) for number in range(ADVERTISERS)])[advertisers]

    def applied(self, chunk: Chunk, seed: int, index: int) -> Chunk:
        """Conversions gain `value`, `refund_time` and `refund_value` (NaN if none), and clicks `conversions_true` and
        `value_true`. Their `p_true` and `delay_days` become those of their own window."""
        clicks, orders = chunk
        random, traits = np.random.default_rng([seed, 5, index]), _traits(clicks, seed)
        if self.every:
            orders = _with_more_repeats(clicks, orders, traits["repeats"], random)
        own, count = {name: trait[orders["click"]] for name, trait in traits.items()}, len(orders["time"])
        mean = own["mean"] * (1 + (orders["time"] - orders["click_time"]) / times.DAY) ** own["growth"]
        value = np.round(mean * random.lognormal(-(own["spread"] ** 2) / 2, own["spread"]), 2)
        is_refunded = self.refunds & (random.random(count) < own["refunds"])
        refund = {
            "refund_time": orders["time"]
            + random.exponential(_REFUND_DAYS * 86400, count).astype(np.int64) * times.SECOND,
            "refund_value": np.where(
                is_refunded, np.where(random.random(count) < _WHOLE, value, np.round(_PART * value, 2)), np.nan
            ),
        }
        return Chunk(clicks | self._truth(clicks, traits), orders | refund | {"value": value})

    def _truth(self, clicks: Block, traits: Block) -> Block:
        window, scale = self.window_days(clicks["advertiser_id"])[:, None], clicks["slow_scale"][:, None]
        at_once, growth, within = clicks["at_once"][:, None], traits["growth"][:, None], slow_share(window, scale)
        delays = np.column_stack([np.full(len(scale), _QUICK_DAYS), slow_delay(_NODES * within, scale)])
        slow = np.repeat((1 - at_once) * within / slow_share(WINDOW_DAYS, scale) / len(_NODES), len(_NODES), axis=1)
        chances = clicks["p_true"][:, None] * np.column_stack([at_once, slow])
        orders, growths = np.ones(delays.shape), (1 + delays) ** growth
        if self.every:
            in_time = -np.expm1(-np.maximum(window - delays, 0) / REPEAT_DAYS)
            repeats, gaps = (REPEATS + traits["repeats"][:, None]) * in_time, _NODES[1::3]
            orders += repeats
            growths += (
                repeats
                * sum((1 + delays - REPEAT_DAYS * np.log1p(-gap * in_time)) ** growth for gap in gaps)
                / len(gaps)
            )
        refunded = self.refunds * traits["refunds"] * -np.expm1(-WINDOW_DAYS / _REFUND_DAYS)
        return {
            "p_true": chances.sum(axis=1),
            "delay_days": np.where(clicks["delay_days"] <= window[:, 0], clicks["delay_days"], np.nan),
            "conversions_true": (chances * orders).sum(axis=1) * (1 - refunded * _WHOLE),
            "value_true": traits["mean"]
            * (chances * growths).sum(axis=1)
            * (1 - refunded * (_WHOLE + (1 - _WHOLE) * _PART)),
        }


def _traits(clicks: Block, seed: int) -> Block:
    def effect(stream: int, name: str) -> np.ndarray:
        return np.random.default_rng([seed, 4, stream]).normal(size=_IDS)[clicks[name] % _IDS]

    return {
        "mean": 40
        * np.exp(0.7 * effect(0, "advertiser_id") + 0.25 * effect(1, "campaign_id") + 0.2 * effect(2, "segment")),
        "growth": 0.2 + 0.07 * effect(3, "advertiser_id"),
        "spread": 0.95 + 0.2 * np.tanh(effect(4, "advertiser_id")),
        "repeats": 0.2 * np.exp(0.5 * effect(5, "advertiser_id") + 0.3 * effect(6, "segment")),
        "refunds": np.minimum(0.15 * np.exp(0.5 * effect(7, "advertiser_id") + 0.2 * effect(8, "device")), 0.8),
    }


def _with_more_repeats(clicks: Block, orders: Block, means: np.ndarray, random: np.random.Generator) -> Block:
    """The world lists each converted click's first conversion before all others."""
    firsts = np.arange((~np.isnan(clicks["delay_days"])).sum())
    rows = np.repeat(firsts, random.poisson(means[orders["click"][firsts]]))
    more = {name: column[rows] for name, column in orders.items()}
    more["time"] = (
        more["time"] + (1 + random.exponential(REPEAT_DAYS * 86400, len(rows))).astype(np.int64) * times.SECOND
    )
    more["conversion_id"] = more["conversion_id"] + _MORE_IDS * (1 + np.arange(len(rows)) - np.searchsorted(rows, rows))
    return {name: np.concatenate([column, more[name]]) for name, column in orders.items()}
