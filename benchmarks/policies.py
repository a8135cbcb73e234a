"""What the ensemble and the post-processing add, what sharding costs, and whether the intervals cover. Simulated."""

from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

from adspark.engine import session
from adspark.engine.columns import CLICKED, INVERSE_PROPENSITY, WEIGHT
from adspark.maths import policy
from adspark.maths.linear import sigmoid
from adspark.placement import off_policy
from adspark.simulate.placement_world import KEPT_NON_CLICKS, World, true_value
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
    show(
        "99% intervals covering, in 200 logs of 10,000 sets",
        coverage(linear, offset, true_value(test, policies["scale and bonus"])),
    )


def coverage(linear: Any, offset: float, truth: float, runs: int = 200) -> dict[str, float]:
    """The evaluation job's own estimators, on logs of one world that differ in their random draws."""
    spark, covered = session.start(), []
    for run in range(runs):
        rows = lab.candidates(World(sets=10_000, first_set=10**8 + 10_000 * run))
        margins, starts = lab.margins(linear, rows["buckets"]), np.flatnonzero(rows["position"] == 0)
        chance, p = chances(margins, starts), sigmoid(policy.log_odds(margins) + offset + np.log(KEPT_NON_CLICKS))
        weight = np.where(rows["clicked"][starts], 1, 1 / KEPT_NON_CLICKS)
        sets = {
            CLICKED: rows["clicked"][starts],
            WEIGHT: weight,
            INVERSE_PROPENSITY: weight / rows["propensity"][starts],
        }
        sets |= {"chance": chance[starts], "p": p[starts], "direct": np.add.reduceat(chance * p, starts)}
        own = {"own": off_policy.Policy(F.col("chance"), F.col("direct"))}
        found = off_policy.measure(spark.createDataFrame(pd.DataFrame(sets)), own, F.col("p"), 100, as_graded=True)[
            "own"
        ]
        covered.append(
            {
                key: abs(found[key] - truth) <= found[f"{key}_ci99"]
                for key in ("ips", "snips", "clipped_ips", "doubly_robust")
            }
        )
    return pd.DataFrame(covered).mean().to_dict()
