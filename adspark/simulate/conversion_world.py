"""A world of clicks and delayed conversions whose statistics follow Chapelle's section 2. NumPy only."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adspark import times
from adspark.maths.dataset import Block
from adspark.maths.linear import sigmoid

START = times.parse("2025-01-01")
WINDOW_DAYS = 30
_CHUNK = 50_000
_SLOTS = 300  # campaigns live at any time; three to an advertiser
_TURNOVER = 0.113 / 26  # the share of traffic that passes to new campaigns each day
_REPEAT_CLICKS = 0.08
REPEATS, REPEAT_DAYS = 0.1, 3  # the share of conversions that another follows, and the mean time to it
_WEIBULL_SHAPE = 0.62


class Field(NamedTuple):
    values: int
    skew: float  # Zipf exponent
    rate_sd: float  # spread of its effect on the logit of converting
    delay_sd: float  # and on the two parameters of the delay


_CATEGORICAL = {
    "device": Field(4, 1.0, 0.3, 0.3),
    "country": Field(25, 1.3, 0.25, 0.1),
    "publisher": Field(3000, 1.1, 0.35, 0.1),
    "segment": Field(40, 0.8, 0.4, 0.25),
}
_WIDE_CATEGORICAL = {
    "product": Field(150_000, 1.25, 0.3, 0.05),
    "placement": Field(15_000, 1.25, 0.15, 0.0),
    "browser": Field(30, 1.5, 0.1, 0.05),
}
_NUMERIC = {"visits": (1.0, 1.0, 0.35, 0.2), "hours_since_visit": (3.0, 1.8, -0.4, -0.3)}  # log-mean, log-sd, effects
_WIDE_NUMERIC = {f"counter_{k}": (k / 2, 1.0 + k / 5, 0.3 / k, 0.1 / k) for k in range(1, 7)}
_CROSSES = [("campaign_id", "device"), ("campaign_id", "visits"), ("segment", "device")]
_WIDE_CROSSES = [
    *(("campaign_id", name) for name in ("country", "segment", "publisher", "hours_since_visit", "product")),
    *(("publisher", name) for name in ("device", "country", "visits")),
    ("product", "device"),
    ("placement", "browser"),
    ("counter_1", "counter_2"),
    ("visits", "hours_since_visit"),
]


class Chunk(NamedTuple):
    clicks: Block  # with the truth: p_true, and delay_days (NaN if it never converts)
    conversions: Block


@dataclass(frozen=True)
class World:
    seed: int = 0
    days: int = 60
    clicks_per_day: int = 25_000
    rate: float = 0.22
    delay_scale: float = 1.0  # above 1, fewer conversions come at once and the rest come later
    drift: float = 1.0
    wide: bool = False  # 17 fields and 15 crosses, the shape of Chapelle's data

    @property
    def categorical(self) -> dict[str, Field]:
        return _CATEGORICAL | (_WIDE_CATEGORICAL if self.wide else {})

    @property
    def numeric(self) -> dict[str, tuple[float, float, float, float]]:
        return _NUMERIC | (_WIDE_NUMERIC if self.wide else {})

    @property
    def crosses(self) -> list[tuple[str, str]]:
        return _CROSSES + (_WIDE_CROSSES if self.wide else [])

    @property
    def chunks(self) -> int:
        return self.days * self._chunks_per_day

    @property
    def _chunks_per_day(self) -> int:
        return -(-self.clicks_per_day // _CHUNK)

    @cached_property
    def _tables(self) -> dict[str, np.ndarray]:
        """Popularities, and each value's effects on (rate, converting at once, slowness)."""

        def normal(stream: int, *shape: int) -> np.ndarray:
            return np.random.default_rng([self.seed, 0, stream]).normal(size=shape)

        sizes = np.exp(1.2 * normal(0, _SLOTS))
        generations = int(self.days * _TURNOVER) + 2
        tables = {
            "slot_cdf": np.cumsum(sizes) / sizes.sum(),
            "advertiser": normal(1, _SLOTS // 3, 3) * [0.5, 0.4, 0.5],
            "campaign": normal(2, generations * _SLOTS, 3) * [0.6, 0.5, 0.6],
            "campaign_device": 0.15 * normal(3, generations * _SLOTS, 4),
            "drift": self.drift * np.cumsum(0.025 * normal(4, self.days, _SLOTS) + 0.005 * normal(5, self.days, 1), 0),
        }
        for stream, (name, field) in enumerate(self.categorical.items(), 6):
            popularity = np.arange(1, field.values + 1) ** -field.skew
            tables[f"{name}_cdf"] = np.cumsum(popularity) / popularity.sum()
            tables[name] = normal(stream, field.values, 3) * [field.rate_sd, field.delay_sd, field.delay_sd]
        return tables

    @cached_property
    def _offsets(self) -> np.ndarray:
        """Centres the effects on the first day's traffic, so that every seed has the stated rate and delays."""
        _, effects = self._features(np.random.default_rng([self.seed, 1]), 0, 40_000)
        grid = np.linspace(-14, 6, 201)
        rates = [sigmoid(effects[:, 0] + offset).mean() for offset in grid]
        offset = np.interp(np.log(self.rate * (1 + _REPEAT_CLICKS)), np.log(rates), grid)
        centre = np.average(effects[:, 1:], axis=0, weights=sigmoid(effects[:, 0] + offset))
        slowness = np.log(self.delay_scale)
        return np.array([offset, -0.78 - slowness - centre[0], np.log(13.0) + slowness - centre[1]])

    def _features(self, random: np.random.Generator, day: int, count: int) -> tuple[Block, np.ndarray]:
        tables = self._tables
        slot = np.searchsorted(tables["slot_cdf"], random.random(count))
        # Slots are handed to new campaigns in turn, each when the turnover reaches the middle of its share.
        middle = tables["slot_cdf"] - np.diff(tables["slot_cdf"], prepend=0) / 2
        campaign = slot + _SLOTS * np.floor(day * _TURNOVER + 1 - middle[slot]).astype(int)
        columns = {"advertiser_id": slot // 3, "campaign_id": campaign}
        effects = tables["advertiser"][slot // 3] + tables["campaign"][campaign]
        for name in self.categorical:
            columns[name] = np.searchsorted(tables[f"{name}_cdf"], random.random(count))
            effects += tables[name][columns[name]]
        for name, (mean, spread, on_rate, on_delay) in self.numeric.items():
            z = random.normal(size=count)
            columns[name] = np.floor(np.exp(mean + spread * z)).astype(int)
            effects += (np.log(columns[name] + 0.5) - mean)[:, None] / spread * [on_rate, on_delay, -on_delay]
        effects[:, 0] += tables["campaign_device"][campaign, columns["device"]] + tables["drift"][day, slot]
        return columns, effects

    def chunk(self, index: int) -> Chunk:
        """Part of one day. It depends on the seed and the index alone, so any partitioning gives the same logs."""
        random = np.random.default_rng([self.seed, 2, index])
        day, part = divmod(index, self._chunks_per_day)
        total = len(range(part, self.clicks_per_day, self._chunks_per_day))
        repeats = round(total * _REPEAT_CLICKS / (1 + _REPEAT_CLICKS))
        count = total - repeats
        clicks, effects = self._features(random, day, count)
        effects += self._offsets
        p = sigmoid(effects[:, 0])
        when = (random.vonmises(0.0, 0.6, count) / (2 * np.pi) + 0.7) % 1  # busiest in the late afternoon
        delay = np.where(random.random(count) < p, _delays(random, effects), np.nan)
        user = index * 2 * _CHUNK + np.arange(count)
        user[1::2] -= (np.diff(clicks["advertiser_id"]) != 0)[::2]  # some users click on two advertisers
        second = np.maximum(np.floor(when * 86400), 1)
        clicks |= {"user_id": user, "time": second, "p_true": p / (1 + _REPEAT_CLICKS), "delay_days": delay}
        clicks |= {"at_once": sigmoid(effects[:, 1]), "slow_scale": np.exp(effects[:, 2])}
        conversions = _conversions(random, clicks)

        # A repeated click comes earlier on the same day, and loses any conversion to the later one.
        earlier = random.permutation(count)[:repeats]
        clicks = {name: np.concatenate([column, column[earlier]]) for name, column in clicks.items()}
        clicks["time"][count:] = np.maximum(second[earlier] - np.ceil(random.exponential(1200, repeats)), 0)
        clicks["delay_days"][count:] = np.nan
        clicks["click_id"] = index * _CHUNK + np.arange(total)
        conversions["conversion_id"] = index * 4 * _CHUNK + np.arange(len(conversions["time"]))
        for log, name in [(clicks, "time"), (conversions, "time"), (conversions, "click_time")]:
            log[name] = START + day * times.DAY + log[name].astype(np.int64) * times.SECOND
        return Chunk(clicks, conversions)


def slow_share(days: np.ndarray | float, scale: np.ndarray) -> np.ndarray:
    """Of the slow delays, before they are cut, those within a whole number of days."""
    return -np.expm1(-((days / scale) ** _WEIBULL_SHAPE))


def slow_delay(share: np.ndarray, scale: np.ndarray) -> np.ndarray:
    slow = scale * (-np.log1p(-share)) ** (1 / _WEIBULL_SHAPE)
    return slow + 0.6 * np.sin(-2 * np.pi * slow) / (2 * np.pi)  # people return at their usual hour


def _delays(random: np.random.Generator, effects: np.ndarray) -> np.ndarray:
    """A log-normal of minutes mixed with a Weibull of days, cut at the window and pulled towards whole days."""
    count, scale = len(effects), np.exp(effects[:, 2])
    slow = slow_delay(random.random(count) * slow_share(WINDOW_DAYS, scale), scale)
    quick = np.minimum(random.lognormal(np.log(8 / 1440), 1.0, count), 1.0)
    return np.floor(np.where(random.random(count) < sigmoid(effects[:, 1]), quick, slow) * 86400) / 86400


def _conversions(random: np.random.Generator, clicks: Block) -> Block:
    """The true conversions, and those that attribution must discard: repeats, late ones and strangers'."""
    count, delay = len(clicks["time"]), clicks["delay_days"]
    converted = ~np.isnan(delay)
    kinds = [
        (converted, delay, 0),
        (converted & (random.random(count) < REPEATS), delay + 0.001 + random.exponential(REPEAT_DAYS, count), 0),
        (~converted & (random.random(count) < clicks["p_true"] / 30), 30.001 + random.exponential(5, count), 0),
        (random.random(count) < clicks["p_true"] / 10, random.random(count), _CHUNK),
    ]
    return {
        "click": np.concatenate([np.flatnonzero(rows) for rows, _, _ in kinds]),  # its row in the chunk
        "is_stranger": np.concatenate([np.full(rows.sum(), bool(stranger)) for rows, _, stranger in kinds]),
        "user_id": np.concatenate([clicks["user_id"][rows] + stranger for rows, _, stranger in kinds]),
        "click_time": np.concatenate([clicks["time"][rows] for rows, _, _ in kinds]),
        "advertiser_id": np.concatenate([clicks["advertiser_id"][rows] for rows, _, _ in kinds]),
        "time": np.concatenate([clicks["time"][rows] + np.round(days[rows] * 86400) for rows, days, _ in kinds]),
    }
