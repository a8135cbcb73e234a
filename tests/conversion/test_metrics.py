import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F
from sklearn.metrics import log_loss, roc_auc_score

from adspark.conversion import metrics
from adspark.engine.columns import DELAY, WEIGHT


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
