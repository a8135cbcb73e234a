"""The methods' accuracy on simulated worlds. No JVM starts here."""

import numpy as np
import pytest

from adspark.conversion import forecasting, methods
from adspark.errors import InputError
from adspark.simulate.conversion_world import World
from benchmarks import accuracy, incidents
from benchmarks.lab import Lab, as_scored, log_loss


@pytest.fixture(scope="module")
def lab():
    return Lab(World(seed=1, days=78, clicks_per_day=6000))


def test_the_world_matches_the_papers_statistics(lab):
    clicks = lab.between(0, 27)
    delays = clicks["delay_days"][~np.isnan(clicks["delay_days"])]
    assert len(delays) / len(clicks["day"]) == pytest.approx(0.22, abs=0.01)
    assert [(delays < 1 / 24).mean(), (delays > 1).mean(), (delays > 14).mean()] == pytest.approx(
        [0.35, 0.5, 0.13], abs=0.03
    )
    old = np.unique(lab.between(0, 1)["campaign_id"]).max()
    assert (lab.between(26, 27)["campaign_id"] > max(old, 299)).mean() == pytest.approx(0.11, abs=0.025)


@pytest.mark.slow
def test_every_correction_beats_naive_and_the_default_is_calibrated(lab):
    test = lab.between(75, 78)
    scores = {name: lab.train(75, method=name).score(test["buckets"]) for name in methods.METHODS if name != "dfm-em"}
    calibration = {name: p.sum() / test["p_true"].sum() for name, p in scores.items()}
    loss = {name: log_loss(p, test["p_true"]) for name, p in scores.items()}
    assert calibration["naive"] < 0.86
    assert (loss["naive"] - loss["dfm"]) / (loss["naive"] - loss["oracle"]) > 0.8
    assert calibration["dfm"] == pytest.approx(1, abs=0.03)
    for name in ("shifted", "rescale", "stc", "ulc", "fsiw"):
        assert calibration[name] == pytest.approx(1, abs=0.08), name
    for name in ("dfm-exponential", "rescale", "ulc", "fsiw"):
        assert loss["dfm"] < loss[name] < loss["naive"], name


def test_too_little_history_names_the_ways_out(lab):
    with pytest.raises(InputError, match=r"needs 30 days.*2025-01-31.*window_days.*dfm-exponential"):
        lab.train(20)


def test_the_forecast_total_is_near_the_truth(lab):
    terms = forecasting.click_terms(as_scored(lab.between(20, 50, 50), 50), lab.train(50))
    converted = np.isfinite(lab.between(20, 50)["delay_days"]).sum()
    assert terms["pending"].sum() == pytest.approx(converted - terms["observed"].sum(), rel=0.05)


def test_learned_priors_beat_a_fixed_penalty_even_with_labels_from_the_future(lab):
    variants = {"default": {}, "fixed": accuracy.FIXED, "fixed oracle": accuracy.FIXED | {"method": "oracle"}}
    found = accuracy.compare(lab, range(75, 76), variants)
    assert found["loss"]["default"] < min(0.65 * found["loss"]["fixed"], found["loss"]["fixed oracle"])
    assert 0.85 < found["covered"]["default"] < 0.95


def test_a_rate_that_triples_is_bid_on_within_five_days():
    found = incidents.after_a_change(World(seed=22, days=68, clicks_per_day=3000, rate=0.3), "third-rate", [5])
    assert found["night 5"].min() > 0.8
