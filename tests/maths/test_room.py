"""What a fit asks of its driver is what it takes: less would let it die midway, and more would stop it for nothing."""

import tracemalloc

import numpy as np
import pytest

from adspark.maths import ftrl, trainer
from adspark.maths.dataset import LocalDataset
from adspark.maths.linear import sigmoid
from adspark.maths.losses import Loss, delay_edges
from adspark.maths.structure import Structure
from benchmarks import lab

ROWS = 30_000


@pytest.fixture
def taken_over_asked(monkeypatch):
    """Gives the ratio for a fit. It runs twice, as the first time compiles code."""
    asked = []
    monkeypatch.setattr(LocalDataset, "require_room", lambda _, __, peak_bytes: asked.append(peak_bytes))

    def measure(fit):
        fit()
        tracemalloc.start()
        try:
            fit()
            return tracemalloc.get_traced_memory()[1] / asked[-1]
        finally:
            tracemalloc.stop()

    return measure


def clicks(rare_fields):
    """Three fields tell the rate. Each token of the others occurs once."""
    random = np.random.default_rng(0)
    common = random.integers(400, size=(ROWS, 3)) + np.array([0, 400, 800])
    rare = 1200 + random.permutation(ROWS * rare_fields).reshape(ROWS, rare_fields)
    age, delay = random.uniform(0, 30, ROWS), random.exponential(3, ROWS)
    seen = (random.random(ROWS) < sigmoid(random.normal(0, 0.5, 1200)[common].sum(axis=1))) & (delay < age)
    targets = {"label": 1.0 * seen, "time": np.where(seen, delay, age), "weight": np.ones(ROWS), "age": age}
    return targets | {"buckets": np.column_stack([common, rare]).astype(np.int32)}


# The dense matrices take the most, or the vectors do.
@pytest.mark.parametrize("rare_fields", [0, pytest.param(40, marks=pytest.mark.slow)])
def test_a_fit_asks_for_the_memory_that_it_takes(taken_over_asked, rare_fields):
    examples, loss = LocalDataset([clicks(rare_fields)]), Loss("bucketed", delay_edges(30))
    settings = trainer.Settings(21, 10.0, 10.0, learns_l2=True, learns_delay_l2=True, structure=Structure(drifts=True))
    assert 0.75 < taken_over_asked(lambda: trainer.fit(examples, loss, settings)) < 1.1


def test_ftrl_asks_for_the_memory_that_it_takes(taken_over_asked):
    rows, settings = clicks(rare_fields=5), lab.RECIPE._replace(passes=2, shards=2, rounds=2)
    examples = lab.sharded(rows["buckets"], rows["label"], settings.shards)
    assert 0.75 < taken_over_asked(lambda: ftrl.train(examples, settings, ftrl.State.empty(settings.members))) < 1.1
