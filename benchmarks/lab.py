"""Simulated worlds through the real methods and trainers, without Spark: for studies that need hundreds of fits.

Labels come from the simulator's truth, which the tests show to be what attribution finds. Tokens get a NumPy hash.
"""

from functools import cached_property
from typing import Any

import numpy as np

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.conversion import history, methods, training
from adspark.conversion.checks.labels import LabelCounts
from adspark.conversion.methods.fitter import Starts, select
from adspark.engine.columns import BUCKETS, DELAY, GAP_FROM, KNOWN_FOR, TIME, WEIGHT
from adspark.maths import ftrl, tokens
from adspark.maths.dataset import Block, LocalDataset
from adspark.maths.linear import Linear
from adspark.serving.conversion import ConversionModel
from adspark.serving.values import SMALLEST_BIN
from adspark.simulate import placement_world
from adspark.simulate.conversion_world import START, World

RECIPE = ftrl.Settings(alpha=0.1, beta=1.0, l1=75.0, l2=25.0, members=10, passes=22, shards=8, rounds=8, seed=0)


def mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    x = x.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


def blocks_of(rows: Block, size: int = 30_000) -> list[Block]:
    count = len(next(iter(rows.values())))
    return [{name: column[first : first + size] for name, column in rows.items()} for first in range(0, count, size)]


class Lab:
    """Days count from the world's start."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.features: dict[str, Any] = {
            "categorical": ["advertiser_id", "campaign_id", *world.categorical],
            "numeric": list(world.numeric),
            "crosses": world.crosses,
        }

    def config(self, **training: Any) -> Config:
        clicks = {
            "path": "-",
            "time": "time",
            "conversion_time": "conversion_time",
            "campaign": "campaign_id",
            "advertiser": "advertiser_id",
        }
        return base.build(Config, {"clicks": clicks, "features": self.features, "training": training})

    @cached_property
    def clicks(self) -> Block:
        chunks = [self.hashed(self.world.chunk(index).clicks) for index in range(self.world.chunks)]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def hashed(self, clicks: Block) -> Block:
        values = clicks | {name: np.floor(2 * np.log2(clicks[name] + 1e-9) + 100) for name in self.world.numeric}
        buckets = []
        for number, token in enumerate(self.config().features.definition.tokens):
            digest = np.full(len(clicks["time"]), number, np.uint64)
            for name in token:
                digest = mix(mix(digest) + values[name].astype(np.uint64))
            buckets.append((digest & np.uint64(2**24 - 1)).astype(np.int32))
        features = self.config().features.definition
        for name in features.numeric:  # by the real hash, which the trainer finds neighbouring bins by
            bins = np.array(features.numeric_bins(name))
            zero = len(bins) // 2
            size = np.floor(2 * np.log2(np.maximum(clicks[name], 1)) + 1e-9).astype(int)
            buckets[features.tokens.index((name,))] = bins[
                np.where(clicks[name], zero + 1 + size - SMALLEST_BIN, zero)
            ].astype(np.int32)
        kept = {name: clicks[name] for name in ("advertiser_id", "campaign_id", "p_true", "delay_days")}
        return kept | {"buckets": np.column_stack(buckets), "day": (clicks["time"] - START) / times.DAY}

    def between(self, first_day: float, end_day: float, as_of_day: float = np.inf) -> Block:
        rows = select(self.clicks, (self.clicks["day"] >= first_day) & (self.clicks["day"] < end_day))
        return rows | {"delay_days": np.where(rows["day"] + rows["delay_days"] < as_of_day, rows["delay_days"], np.nan)}

    def rows(self, day: float, config: Config) -> LocalDataset:
        method = methods.lookup(config.training.method, config)
        rows = self.between(day - method.reach_days(config), day, np.inf if method.sees_future else day)
        ages = dict.fromkeys(("age_days", "elapsed_days", "gap_from_days", "gap_to_days"), day - rows["day"])
        kept = {name: rows[name] for name in ("buckets", "delay_days")}
        return LocalDataset(blocks_of(kept | ages | {"weight": np.ones(len(rows["day"]))}))

    def train(self, day: float, starts: Starts | None = None, **settings: Any) -> ConversionModel:
        config = self.config(**settings)
        by_day = dict.fromkeys(range(START // times.DAY, instant(day) // times.DAY), self.world.clicks_per_day)
        config = config.with_training(history_days=history.afforded_days(config, instant(day), by_day))
        rows = self.rows(day, config)
        return training.fit(rows, LabelCounts.of(rows, config), config, instant(day), {} if starts is None else starts)


def instant(day: float) -> int:
    return START + times.span(day)


def as_scored(rows: Block, as_of_day: float) -> Block:
    """Rows as the jobs' executors see them."""
    ages = dict.fromkeys((KNOWN_FOR, GAP_FROM), (as_of_day - rows["day"]) * times.DAY)
    return ages | {
        TIME: START + rows["day"] * times.DAY,
        BUCKETS: rows["buckets"],
        DELAY: rows["delay_days"] * times.DAY,
        WEIGHT: np.ones(len(rows["day"])),
    }


def log_loss(p: np.ndarray, truth: np.ndarray) -> float:
    """Given true probabilities in place of labels, it is the expected log loss, which has no label noise."""
    return float(-np.mean(truth * np.log(p) + (1 - truth) * np.log1p(-p)))


def candidates(world: placement_world.World, displayed_only: bool = False) -> Block:
    """The world's rows, with their tokens as a matrix of `buckets`."""
    chunks = []
    for chunk in map(world.chunk, range(world.chunks)):
        chunk = select(chunk, chunk["position"] == 0) if displayed_only else chunk
        columns = [chunk.pop(f"token_{k}") for k in range(placement_world.TOKENS)]
        chunks.append(chunk | {"buckets": np.column_stack(columns).astype(np.int32)})
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def sharded(buckets: np.ndarray | list[np.ndarray], label: np.ndarray, shards: int) -> LocalDataset:
    """Examples for FTRL, dealt to shards by a hash of their number."""
    key, blocks = mix(np.arange(len(label))), []
    ordered = np.argsort(key)
    for shard in range(shards):
        own = ordered[key[ordered] % np.uint64(shards) == shard]
        for rows in filter(len, np.split(own, range(ftrl.BLOCK_ROWS, len(own), ftrl.BLOCK_ROWS))):
            flat, offsets = ragged(buckets[rows] if isinstance(buckets, np.ndarray) else [buckets[k] for k in rows])
            block = {"buckets": flat, "offsets": offsets, "label": label[rows].astype(float)}
            blocks.append(block | {"weight": np.ones(len(rows)), "shard": np.array([shard])})
    return LocalDataset(blocks)


def ragged(buckets: np.ndarray | list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(buckets, np.ndarray):
        return buckets.ravel(), np.arange(len(buckets) + 1) * buckets.shape[1]
    return np.concatenate(buckets).astype(np.int32), np.cumsum([0, *map(len, buckets)])


def ensemble(examples: LocalDataset, **changes: Any) -> tuple[Linear, float]:
    """The fitted members, and their calibration offset."""
    settings = RECIPE._replace(**changes)
    linear = ftrl.train(examples, settings, ftrl.State.empty(settings.members))[0].linear(settings)
    return linear, ftrl.calibration_offset(examples, linear)


def margins(linear: Linear, buckets: np.ndarray | list[np.ndarray]) -> np.ndarray:
    return tokens.margins(*ragged(buckets), *linear.table, linear.intercepts)
