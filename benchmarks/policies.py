"""What the ensemble and the post-processing add, what sharding costs, and whether the intervals cover. Simulated."""

import itertools
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from adspark.config.placement import Training
from adspark.maths import off_policy, policy
from adspark.maths.dataset import LocalDataset
from adspark.maths.linear import sigmoid
from adspark.placement import learning
from adspark.serving.encoding import Encoding
from adspark.serving.features import Features
from adspark.simulate import ad_world
from adspark.simulate.placement_world import World, true_value
from benchmarks import lab
from benchmarks.harness import show


def chances(margins: np.ndarray, starts: np.ndarray, scale: float = 850_100, bonus: float = 15) -> np.ndarray:
    return policy.softmax(policy.scores(policy.preferences(margins, 1.1875), starts, scale, bonus), starts)


def studies() -> None:
    train = lab.candidates(World(sets=2_000_000), displayed_only=True)
    test = lab.candidates(World(sets=400_000, first_set=10**7))
    shown, starts = test["position"] == 0, np.flatnonzero(test["position"] == 0)
    for shards in (1, 4, 64):
        linear, offset = lab.ensemble(
            lab.sharded(train["buckets"], train["clicked"], shards), shards=shards, members=1, passes=1
        )
        p = sigmoid(policy.log_odds(lab.margins(linear, test["buckets"][shown])) + offset)
        show(
            f"{shards} shards, 2M rows, one pass",
            {"loss": lab.log_loss(p, test["clicked"][shown]), "calibration": p.sum() / test["clicked"].sum()},
        )

    linear, offset = lab.ensemble(lab.sharded(train["buckets"][:100_000], train["clicked"][:100_000], 8))
    margins = lab.margins(linear, test["buckets"])
    policies = {
        "uniform": policy.softmax(np.zeros(len(margins)), starts),
        "logging": test["propensity"],
        "softmax of the mean margin": policy.softmax(margins.mean(axis=1), starts),
        "bonus only": chances(margins, starts, scale=0),
        "scale only": chances(margins, starts, bonus=0),
        "scale and bonus": chances(margins, starts),
        "the best possible": policy.softmax(1e9 * test["p_true"], starts),
    }
    show(
        "true click rate, trained on 100,000 sets",
        {name: true_value(test, chance) for name, chance in policies.items()},
    )
    members = [true_value(test, chances(column[:, None], starts)) for column in margins.T]
    show("one member", {"mean": np.mean(members), "worst": min(members), "best": max(members)})


def members() -> None:
    """A table's defaults with one member and with ten, on the simulator and on the challenge's real sample."""
    world = lab.candidates(World(sets=150_000), displayed_only=True)
    logs = {"simulated": (list(world["buckets"]), world["clicked"], 50_000)}
    if folder := os.environ.get("ADSPARK_TEST_DATA"):
        lines = Path(folder, "criteo-ad-placement/train_logged_only_20000.txt").read_text().splitlines()
        encoding = Encoding(Features(), "features", True, ("0", "1"))
        buckets = [np.array(sorted(encoding.describe(line.partition("|f")[2]))) for line in lines]
        logs["real"] = buckets, np.array(["|l 0.001" in line for line in lines]), 4027
    for (name, (buckets, clicked, held_out)), count in itertools.product(logs.items(), (1, 10)):
        recipe = learning.Recipe(Training(members=count), learning.CHOSEN_FOR_TABLES, is_the_winners=False)
        blocks, label = lab.sharded(buckets[held_out:], clicked[held_out:], 1), clicked[held_out:]
        found = learning.learn(blocks, recipe, len(label), int(label.sum()), None)
        p = sigmoid(policy.log_odds(lab.margins(found.ensemble, buckets[:held_out])) + found.calibration)
        chosen = {"l1": found.settings.l1, "passes": found.settings.passes}
        show(f"{name}, {count} members", chosen | {"held-out loss": lab.log_loss(p, clicked[:held_out])})


def coverage() -> None:
    """How often the 99% intervals hold the truth, in 1,000 logs that each hold about 20 clicks."""
    world, random = ad_world.World(), np.random.default_rng(0)
    rows, starts = world.candidates(0), np.arange(ad_world.CONTEXTS) * world.ads
    uniform, whim = np.full(len(rows["ad"]), 1 / world.ads), random.normal(size=len(rows["ad"]))
    loggers = {
        "uniform": uniform,
        "softmax": policy.softmax(1.5 * whim, starts),
        "95% greedy": 0.95 * policy.softmax(1e6 * whim, starts) + 0.05 * uniform,
    }
    judged = {"the best ads": 0.95 * policy.softmax(1e9 * rows["p_true"], starts) + 0.05 * uniform, "uniform": uniform}
    for (logger, logged), (name, chances) in itertools.product(loggers.items(), judged.items()):
        truth, size = world.click_rate(0, chances), round(20 / world.click_rate(0, logged))
        found = []
        for seed in range(1000):
            log = replace(world, impressions_per_day=size).drawn(0, logged, np.random.default_rng(seed))
            sets = {"clicked": log["clicked"], "weight": np.ones(size), "inverse_propensity": 1 / log["propensity"]}
            sets |= {"own_chance": chances[log["row"]]} | dict.fromkeys(("p_click", "own_direct"), np.full(size, 0.015))
            own = off_policy.measure(LocalDataset([sets]), ["own"], 100)["own"]
            terms = log["clicked"] * sets["own_chance"] / log["propensity"]
            found.append(
                {key: own[f"{key}_low"] <= truth <= own[f"{key}_high"] for key in off_policy.ESTIMATES[:4]}
                | {"a normal interval": abs(terms.mean() - truth) <= 2.58 * terms.std() / np.sqrt(size)}
                | {"IPS's upper end / truth": own["ips_high"] / truth}
            )
        show(f"logged by {logger}, judging {name}", pd.DataFrame(found).mean().to_dict())
