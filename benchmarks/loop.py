"""A policy that is trained each night on its own log, while ads come and go. Simulated.

It runs the product's own learner, exploration and gate, on blocks in memory.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adspark import times
from adspark.config.placement import Training
from adspark.conversion.methods.fitter import select
from adspark.maths import policy
from adspark.maths.dataset import Block, LocalDataset
from adspark.maths.linear import Linear, sigmoid
from adspark.placement import checks, learning, stretch
from adspark.serving.placement import Chooser, Exploration
from adspark.simulate.ad_world import CATEGORIES, CONTEXTS, World
from benchmarks import lab
from benchmarks.harness import show

NIGHTS, SETTLED_FROM = 30, 20
RECIPE = learning.Recipe(Training(members=1), learning.CHOSEN_FOR_TABLES, is_the_winners=False)
CLEARLY_WORSE = 0.8  # of the live policy's true click rate
_LOGGED = ("day", "row", "segment", "slot", "ad", "category", "propensity", "clicked")
# The first is the one that the defaults were chosen on.
WORLDS = {
    "100,000 a day": World(),
    "20,000 a day": World(impressions_per_day=20_000),
    "100 ads, 3 new a day": World(ads=100, new_ads_per_day=3, impressions_per_day=200_000, ad_spread=0.3),
    "a click rate of 0.4%": World(base_rate=0.004, impressions_per_day=200_000, ad_spread=0.7),
}


def buckets_of(rows: Block) -> np.ndarray:
    """Slot, segment, category, segment × category and ad."""
    crossed = rows["segment"] * CATEGORIES + rows["category"]
    columns = [rows["slot"], 10 + rows["segment"], 20 + rows["category"], 100 + crossed, 1000 + rows["ad"]]
    return np.column_stack(columns).astype(np.int32)


class Model(NamedTuple):
    learned: learning.Learned
    exploration: Exploration
    chooser: Chooser
    until: int

    def p_click(self, rows: Block) -> np.ndarray:
        return sigmoid(self.learned.ensemble.margins(buckets_of(rows))[:, 0] + self.learned.calibration)

    def chances(self, rows: Block, by_money: bool = False) -> np.ndarray:
        buckets, starts = buckets_of(rows), np.arange(0, len(rows["ad"]), len(rows["ad"]) // CONTEXTS)
        variance = Exploration.variance(buckets.shape[1], self.exploration.known.margins(buckets)[:, 0])
        if by_money:
            return self.chooser.by_money(self.p_click(rows) * rows["click_value"], variance, starts)[1]
        preference = policy.preferences(self.learned.ensemble.margins(buckets), 1.1875)
        return self.chooser.by_clicks(preference, variance, starts)[1]

    def with_weights(self, change: Callable[[Linear], np.ndarray]) -> "Model":
        ensemble = replace(self.learned.ensemble, weights=change(self.learned.ensemble))
        return self._replace(learned=self.learned._replace(ensemble=ensemble))


def joined(logs: list[Block]) -> Block:
    log = {name: np.concatenate([each[name] for each in logs]) for name in _LOGGED}
    return log | {"time": (log["day"] * times.DAY).astype(np.int64)}


def trained(log: Block, as_of: int, live: Model | None, explore: float) -> Model:
    new = select(log, log["time"] >= (live.until if live else 0))
    starts, step = np.unique(new["time"] // stretch.STEP * stretch.STEP, return_inverse=True)
    counts = stretch.Counts(starts, np.bincount(step), np.bincount(step, new["clicked"]))
    until = stretch.held_out_from(counts, as_of, live is None)
    rows = select(new, new["time"] < until)
    sets, clicks = len(rows["clicked"]), int(rows["clicked"].sum())
    if live and not clicks:
        return live
    recipe = RECIPE
    if live:
        kept = {name: getattr(live.learned.settings, name) for name in RECIPE.to_choose}
        recipe = replace(RECIPE, training=RECIPE.training.model_copy(update=kept), to_choose=frozenset())
    blocks = lab.sharded(buckets_of(rows), rows["clicked"], recipe.settings(sets).shards)
    learned = learning.learn(blocks, recipe, sets, clicks, live and live.learned.state)
    exploration = learning.exploration(blocks, explore, clicks / sets, live and live.exploration)
    return Model(learned, exploration, Chooser(850_100, 15, explore), until)


def objections(world: World, day: int, log: Block, new: Model, live: Model | None) -> list[str]:
    """As `publish` would, with the catalogue of the day that is about to begin."""
    rows, candidates = select(log, log["time"] >= new.until), world.candidates(day)
    context, place = rows["row"] // world.ads, rows["ad"] - candidates["ad"][0]
    row, is_listed, p_click = context * world.ads + np.maximum(place, 0), place >= 0, new.p_click(candidates)
    sets = {"clicked": rows["clicked"], "weight": np.ones(len(row)), "inverse_propensity": 1 / rows["propensity"]}
    sets |= {"p_click": new.p_click(rows), "logging_chance": rows["propensity"] * is_listed}
    sets["logging_direct"] = sets["p_click"] * is_listed
    policies = {"new": new.chances(candidates), "uniform": np.full(len(p_click), 1 / world.ads)}
    if live:
        policies["current"], sets["current_p_click"] = live.chances(candidates), live.p_click(rows)
    for name, chances in policies.items():
        sets[f"{name}_chance"] = chances[row] * is_listed
        sets[f"{name}_direct"] = (chances * p_click).reshape(CONTEXTS, -1).sum(axis=1)[context]
    return checks.judge(LocalDataset([sets]), live is not None, 0.25).objections


def spoiled(model: Model, random: np.random.Generator) -> Iterator[Model]:
    """What a broken night might offer."""
    yield model.with_weights(lambda linear: -linear.weights)
    yield model.with_weights(lambda linear: random.permutation(linear.weights))
    yield model.with_weights(lambda linear: linear.weights * (linear.buckets < 1000)[:, None])  # the ads' ids were lost
    yield model._replace(chooser=Chooser(0, 0, 0))


def run(world: World, explore: float, tries_spoiled: bool = False, has_gate: bool = True) -> dict[str, Any]:
    random, logs, live = np.random.default_rng(0), [world.impressions(0)], None
    shares, found = [], {"refused": 0, "clearly worse": 0, "of which published": 0}
    for day in range(1, NIGHTS + 1):
        log, candidates = joined(logs[-9:]), world.candidates(day)
        new = trained(log, day * times.DAY, live, explore)
        current = world.click_rate(day, live.chances(candidates)) if live else 0
        for offered in [new, *(spoiled(new, random) if tries_spoiled else [])]:
            if world.click_rate(day, offered.chances(candidates)) < CLEARLY_WORSE * current:
                found["clearly worse"] += 1
                found["of which published"] += not objections(world, day, log, offered, live)
        if has_gate and live and objections(world, day, log, new, live):
            found["refused"] += 1
        else:
            live = new
        logs.append(world.impressions(day, live.chances(candidates)))
        shares.append(world.click_rate(day, live.chances(candidates)) / world.best_click_rate(day))
    return _summary(shares) | found


def _summary(shares: list[float]) -> dict[str, Any]:
    return {"last ten nights": float(np.mean(shares[SETTLED_FROM:])), "all nights": float(np.mean(shares))}


def vowpal_wabbit(world: World, options: str) -> dict[str, Any]:
    """With the same features. It learns each day's whole log that night, and so is a day fresher."""
    from vowpalwabbit import Workspace

    def lines(day: int) -> list[list[str]]:
        rows = world.candidates(day)
        ads = [f"|a a{ad} |k k{kind}" for ad, kind in zip(rows["ad"], rows["category"], strict=True)][: world.ads]
        contexts = zip(rows["segment"][:: world.ads], rows["slot"][:: world.ads], strict=True)
        return [[f"shared |s s{segment} |p p{slot}", *ads] for segment, slot in contexts]

    shares, chances = [], None
    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder, "log"), Path(folder, "model")
        for day in range(NIGHTS):
            log, examples = world.impressions(day, chances), lines(day)
            with data.open("w") as file:
                for row, clicked, propensity in zip(log["row"], log["clicked"], log["propensity"], strict=True):
                    example, shown = list(examples[row // world.ads]), 1 + row % world.ads
                    example[shown] = f"0:{-int(clicked)}:{propensity} {example[shown]}"
                    file.write("\n".join(example) + "\n\n")
            start = f"-i {model}" if day else f"--cb_explore_adf -q sk {options}"
            learner = Workspace(f"{start} -d {data} -f {model} --quiet")
            chances = np.concatenate([learner.predict(example) for example in lines(day + 1)])
            learner.finish()
            shares.append(world.click_rate(day + 1, chances) / world.best_click_rate(day + 1))
    return _summary(shares)


def nights() -> None:
    for name, world in WORLDS.items():
        for explore in (0.05, 0.0):
            runs = [run(replace(world, seed=seed), explore, explore > 0) for seed in range(4)]
            settled = [each["last ten nights"] for each in runs]
            totals = {
                key: sum(each[key] for each in runs) for key in ("refused", "clearly worse", "of which published")
            }
            means = {key: float(np.mean([each[key] for each in runs])) for key in ("last ten nights", "all nights")}
            show(f"{name}, explore {explore}", means | {"worst seed": min(settled)} | totals)


def against_vw() -> None:
    for seed in range(2):
        world = World(seed)
        show(f"seed {seed}, adspark", run(world, 0.05))
        for options in ("--epsilon 0.05", "--epsilon 0.05 -l 0.005"):
            show(f"seed {seed}, VW {options}", vowpal_wabbit(world, options))


def by_money() -> None:
    """Each ranking runs its own loop. A click's value is the truth times an error of 20%, as a conversion model's."""
    ratios = []
    for seed in range(5):
        world, earned = World(seed), {}
        error = np.exp(np.random.default_rng(seed).normal(0, 0.2, world.ads + NIGHTS + 1))
        for is_by_money in (False, True):
            logs, live, revenue = [world.impressions(0)], None, []
            for day in range(1, NIGHTS + 1):
                live, rows = trained(joined(logs[-9:]), day * times.DAY, live, 0.05), world.candidates(day)
                value = rows["p_conversion"] * rows["order_value"]
                chances = live.chances(rows | {"click_value": value * error[rows["ad"]]}, is_by_money)
                logs.append(world.impressions(day, chances))
                revenue.append(1000 * chances @ (rows["p_true"] * value) / CONTEXTS)
            earned["by money" if is_by_money else "by clicks"] = float(np.mean(revenue))
        ratios.append(show(f"seed {seed}, revenue for 1,000 impressions", earned)["by money"] / earned["by clicks"])
    show("by money / by clicks", {"mean": float(np.mean(ratios)), "least": min(ratios), "most": max(ratios)})
