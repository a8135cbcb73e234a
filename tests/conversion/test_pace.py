"""The clock by which conversions come evenly within a bucket, and the bias that it takes out of a large fit."""

import numpy as np
import pytest

from adspark.conversion.methods import dfm
from adspark.conversion.methods.fitter import Fitter, Span
from adspark.conversion.methods.pace import Pace
from adspark.maths import trainer
from adspark.maths.dataset import LocalDataset
from adspark.maths.linear import sigmoid
from adspark.maths.losses import delay_edges
from adspark.maths.structure import Structure
from benchmarks.lab import blocks_of

RATE, WINDOW, MEAN_DELAY = 0.4, 30, 5
EDGES = delay_edges(WINDOW)


def share_by(days):
    return np.expm1(-days / MEAN_DELAY) / np.expm1(-WINDOW / MEAN_DELAY)


def clicks(count, weight=1.0):
    """Of a world that never changes, with exponential delays."""
    random = np.random.default_rng(0)
    age = 45 * random.random(count)
    delay = -MEAN_DELAY * np.log1p(random.random(count) * np.expm1(-WINDOW / MEAN_DELAY))
    is_seen = (random.random(count) < RATE) & (delay < age)
    rows = dict.fromkeys(("age_days", "elapsed_days", "gap_from_days", "gap_to_days"), age)
    rows |= {"delay_days": np.where(is_seen, delay, np.nan), "weight": np.full(count, weight)}
    return LocalDataset(blocks_of(rows | {"buckets": np.zeros((count, 1), np.int32)}))


def test_a_share_of_a_buckets_time_has_that_share_of_its_conversions():
    days = np.linspace(2, 20.9, 50)
    evened = Pace.of(clicks(1_000_000), EDGES).evened(days)
    by_the_loss = np.interp(evened, EDGES, share_by(np.array(EDGES)))
    np.testing.assert_allclose(by_the_loss, share_by(days), atol=0.002)  # chance gives about 0.0004
    assert np.abs(np.interp(days, EDGES, share_by(np.array(EDGES))) - share_by(days)).max() > 0.01


def test_the_edges_and_what_lies_beyond_them_stay():
    days = np.array([*EDGES, 44.0])
    np.testing.assert_array_equal(Pace.of(clicks(10_000), EDGES).evened(days), days)


@pytest.mark.parametrize("weight", [1e-3, 50.0])
def test_the_unit_of_the_weights_changes_nothing(weight):
    np.testing.assert_allclose(Pace.of(clicks(2000, weight), EDGES), Pace.of(clicks(2000), EDGES))


def test_a_large_log_that_never_changes_shows_no_drift():
    settings = trainer.Settings(8, 4.0, 4.0, structure=Structure(drifts=True))
    fitter = Fitter("dfm", clicks(2_000_000), Span(WINDOW, 45, np.inf), 1.0, 45, settings)
    head = dfm.bucketed(fitter).heads["conversion"]
    assert sigmoid(head.margins(np.zeros((1, 1), int))[0, 0]) == pytest.approx(RATE, rel=0.005)
