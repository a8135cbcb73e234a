import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F
from sklearn.metrics import log_loss, roc_auc_score

from adspark.conversion import metrics
from adspark.engine.columns import CLICKED, DELAY, INVERSE_PROPENSITY, WEIGHT
from adspark.placement import off_policy
from adspark.report.conversion import calibration_sentence


def test_conversion_metrics_equal_scikit_learn(spark):
    random = np.random.default_rng(0)
    p, weight, group = random.beta(1, 4, 5000), random.uniform(0.5, 2, 5000), random.choice(["a", "b"], 5000)
    y = (random.random(5000) < p) & (np.arange(5000) > 9)
    group[:10] = "c"
    scores = {"dfm": 0.9 * p, "naive": 0.6 * p, "oracle": p}
    frame = spark.createDataFrame(pd.DataFrame(scores | {"y": y, WEIGHT: weight, "group": group}))
    found = metrics.measure(frame.withColumn(DELAY, F.when(F.col("y"), 0)), list(scores), {"group": F.col("group")})[
        "dfm"
    ]
    for cell, rows in [(found["overall"][""], slice(None)), (found["group"]["a"], group == "a")]:
        loss = {name: log_loss(y[rows], q[rows], sample_weight=weight[rows]) for name, q in scores.items()}
        assert cell["log_loss"] == pytest.approx(loss["dfm"])
        assert cell["gap_closed"] == pytest.approx((loss["naive"] - loss["dfm"]) / (loss["naive"] - loss["oracle"]))
        assert cell["auc"] == pytest.approx(roc_auc_score(y[rows], p[rows], sample_weight=weight[rows]), abs=1e-4)
        assert cell["calibration"] == pytest.approx(0.9 * (weight * p)[rows].sum() / (weight * y)[rows].sum())
    assert found["group"]["c"]["calibration"] is found["group"]["c"]["auc"] is None  # none converted


def estimate(spark, y, weight, propensity, chance, p):
    columns = {CLICKED: y, WEIGHT: weight, INVERSE_PROPENSITY: weight / propensity, "chance": chance, "p": p}
    policies = {"own": off_policy.Policy(F.col("chance"), F.col("p"))}
    return off_policy.measure(spark.createDataFrame(pd.DataFrame(columns)), policies, F.col("p"), 5, False)["own"]


def test_off_policy_estimates_equal_their_formulas(spark):
    random = np.random.default_rng(0)
    y, propensity, chance, p = random.random(500) < 0.2, *random.uniform(0.02, 1, (3, 500))
    weight = np.where(y, 1.0, 10.0)
    found, w, n = estimate(spark, y, weight, propensity, chance, p), weight * chance / propensity, weight.sum()
    snips = y @ w / w.sum()
    expected = {
        "ips": y @ w / n,
        "snips": snips,
        "snips_ci99": 2.58 * np.sqrt(((y * w - snips * w) ** 2).sum()) / w.sum(),
        "clipped_ips": y @ np.minimum(w, 5) / n,
        "doubly_robust": (weight @ p + w @ (y - p)) / n,
        "mean_weight": w.sum() / n,
        "effective_sample_size": w.sum() ** 2 / (w @ w),
        "largest_share": (y * w).max() / (y @ w),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)


def test_one_click_at_a_tiny_propensity_gives_a_wide_interval(spark):
    y, half = np.arange(1000) < 50, np.full(1000, 0.5)
    found = estimate(spark, y, np.ones(1000), np.append(1e-6, half[1:]), half, half)
    assert found["ips_ci99"] > found["ips"] and found["largest_share"] > 0.999
    assert found["effective_sample_size"] < 2 and not found["enough_data"]


def test_calibration_has_an_exact_interval_on_small_counts(spark):
    rows = [
        (group, 0.013, 1.0, 0 if k < count else None)
        for group, count in [("three", 3), ("none", 0)]
        for k in range(100)
    ]
    frame = spark.createDataFrame(rows, f"group string, p double, {WEIGHT} double, {DELAY} long")
    found = metrics.measure(frame, ["p"], {"group": F.col("group")})["p"]["group"]
    # Garwood's 95% limits are 0.619 and 8.767 for a count of 3, and 3.689 for none.
    assert [found["three"][f"calibration_{side}"] for side in ("low", "high")] == pytest.approx(
        [1.3 / 8.767, 1.3 / 0.6187], rel=1e-3
    )
    assert (found["none"]["calibration_low"], found["none"]["calibration_high"]) == (
        pytest.approx(1.3 / 3.689, rel=1e-3),
        None,
    )
    assert all("within chance" in calibration_sentence("dfm", cell) for cell in found.values())
