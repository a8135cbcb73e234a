import numpy as np
import pytest
from sklearn.metrics import log_loss

from adspark import api
from adspark.conversion import feature_study, training
from adspark.conversion.checks.labels import LabelCounts
from adspark.maths.dataset import LocalDataset
from adspark.maths.linear import sigmoid

FIELDS = ["device", "hour", "site", "noise"]


def config_with(fields, **training):
    clicks = {"time": "at", "conversion_time": "bought"}
    return api.config(clicks=clicks, features={"categorical": fields}, training={"method": "naive"} | training)


def clicks(seed, interaction, count=30_000):
    """The device matters, and the hour and the site matter only together."""
    random = np.random.default_rng(seed)
    values = random.integers(4, size=(count, len(FIELDS)))
    together = interaction * (2 * ((values[:, 1] + values[:, 2]) % 2) - 1)
    converted = random.random(count) < sigmoid(-2 + 0.4 * values[:, 0] + together)
    ages = dict.fromkeys(("age_days", "elapsed_days", "gap_from_days", "gap_to_days"), random.uniform(1, 40, count))
    rows = {"buckets": (values + 10 * np.arange(len(FIELDS))).astype(np.int32), "weight": np.ones(count)}
    return rows | ages | {"delay_days": np.where(converted, 0.5, np.nan), "converted": converted, "advertiser": values}


def fitted(rows, fields=FIELDS, **settings):
    config, rows = config_with(fields, **settings), LocalDataset([rows])
    return training.fit(rows, LabelCounts.of(rows, config), config, 10**15, {})


@pytest.mark.parametrize("seed", range(3))
def test_no_cross_is_suggested_where_none_exists(seed):
    rows = clicks(seed, interaction=0)
    assert feature_study.promising_crosses(LocalDataset([rows]), fitted(rows)) == []


@pytest.mark.parametrize("settings", [{}, {"l2": 3.0}])
def test_among_too_many_fields_the_strongest_are_crossed(settings):
    random, fields = np.random.default_rng(0), [f"field_{k}" for k in range(24)]
    values = random.integers(4, size=(30_000, len(fields)))
    a, b = values[:, -2:].T
    converted = random.random(30_000) < sigmoid(-2 + 0.3 * (a + b) + 0.8 * ((a + b) % 2))
    buckets = (values + 10 * np.arange(len(fields))).astype(np.int32)
    rows = clicks(0, interaction=0) | {"buckets": buckets, "delay_days": np.where(converted, 0.5, np.nan)}
    found = feature_study.promising_crosses(LocalDataset([rows]), fitted(rows, fields, **settings))
    assert found[0] == ("field_22", "field_23")


def test_the_study_finds_the_field_that_matters_and_the_cross_that_pays():
    rows, later = clicks(0, interaction=0.4), clicks(1, interaction=0.4)
    model = fitted(rows)
    promising = feature_study.promising_crosses(LocalDataset([rows]), model)
    study = feature_study.Study(model, config_with(FIELDS), LocalDataset([rows]), None, LocalDataset([later]))
    found = study.run(promising)
    clear = [each["fields"] for each in found["in_use"] + found["new_crosses"] if each["gain"] > each["gain_ci95"]]
    assert clear == [["device"], ["hour", "site"]]

    without = fitted(rows | {"buckets": rows["buckets"][:, 1:]}, FIELDS[1:]).score(later["buckets"][:, 1:])
    losses = [log_loss(later["converted"], p) for p in (without, model.score(later["buckets"]))]
    assert found["in_use"][0]["gain"] == pytest.approx(losses[0] - losses[1])
