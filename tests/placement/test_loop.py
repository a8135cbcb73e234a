"""The learner, the exploration and the gate, without Spark."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from adspark import times
from adspark.maths import policy
from adspark.maths.dataset import LocalDataset
from adspark.placement import checks, stretch
from adspark.serving import load
from adspark.simulate.ad_world import CONTEXTS, World
from benchmarks import loop
from tests.helpers import ROOT

WORLD = World(impressions_per_day=30_000)
ROWS, STARTS = WORLD.candidates(0), np.arange(CONTEXTS) * WORLD.ads
TRUTH, UNIFORM = ROWS["p_true"], np.full(CONTEXTS * WORLD.ads, 1 / WORLD.ads)
DIM = TRUTH * np.exp(np.random.default_rng(0).normal(0, 0.7, len(TRUTH)))  # a poor model


def greedy(p_click):
    return policy.softmax(1e9 * p_click, STARTS)


def judged(logged, p_click, chances=None, current=None, propensity_factor=1.0, more_exploring=0.0):
    log, chances = WORLD.impressions(0, logged), greedy(p_click) if chances is None else chances
    row, size = log["row"], len(log["row"])
    sets = {"clicked": log["clicked"], "weight": np.ones(size), "p_click": p_click[row]}
    sets["inverse_propensity"] = 1 / (propensity_factor * log["propensity"])
    policies = {"new": chances, "logging": propensity_factor * logged, "uniform": UNIFORM}
    if current is not None:
        policies["current"], sets["current_p_click"] = greedy(current), current[row]
    for name, own in policies.items():
        sets |= {f"{name}_chance": own[row], f"{name}_direct": np.add.reduceat(own * p_click, STARTS)[row // WORLD.ads]}
    return checks.judge(LocalDataset([sets]), current is not None, 0.25, more_exploring)


def test_propensities_that_are_too_small_stop_the_gate():
    (objection,) = judged(UNIFORM, TRUTH.mean() ** 2 / TRUTH, propensity_factor=0.01).objections
    assert "can't be judged. The propensities are too small" in objection


def test_on_a_greedy_log_a_better_policy_passes_and_the_gate_says_what_it_could_not_judge():
    judgement = judged(greedy(DIM), TRUTH, current=DIM)
    assert judgement.objections == [] and "IPS can't judge" in judgement.findings[0]


@pytest.mark.parametrize("logged", [UNIFORM, greedy(DIM), 0.95 * greedy(TRUTH) + 0.05 * UNIFORM])
def test_a_policy_that_picks_the_worst_ads_is_refused_on_any_log(logged):
    assert judged(logged, TRUTH.mean() ** 2 / TRUTH).objections
    assert judged(logged, TRUTH, chances=greedy(-TRUTH)).objections
    assert not judged(logged, TRUTH, current=TRUTH * 1.05).objections


def test_a_policy_may_lose_what_it_was_told_to_spend_on_exploring():
    logged, bolder = ((1 - share) * greedy(TRUTH) + share * UNIFORM for share in (0.05, 0.3))
    assert (
        judged(logged, TRUTH, bolder).objections and not judged(logged, TRUTH, bolder, more_exploring=0.25).objections
    )


def test_a_shift_in_p_click_passes_only_towards_the_clicks():
    assert judged(UNIFORM, TRUTH, current=TRUTH * 0.6).objections == []
    assert any("max_mean_shift" in text for text in judged(UNIFORM, TRUTH * 0.6, current=TRUTH).objections)


def test_exploration_keeps_its_share_and_favours_the_little_known():
    merit, variance = np.array([0.03, 0.02, 0.02, 0.001]), np.array([0.001, 0.001, 0.3, 0.001])
    chances = policy.exploring(np.eye(4)[0], merit, variance, np.zeros(1, int), 0.05)
    assert chances[0] == pytest.approx(0.95) and chances.sum() == pytest.approx(1)
    assert chances[2] > 10 * chances[1] and chances.min() >= 0.05 * 0.2 / 3 - 1e-12
    alone_or_tied = policy.exploring(np.array([1, 0.5, 0.5]), np.ones(3), np.ones(3), np.array([0, 1]), 0.05)
    assert alone_or_tied.tolist() == [1, 0.5, 0.5]


@pytest.mark.parametrize(
    ("clicks_an_hour", "is_first", "hours"), [(100, False, 24), (4, False, 50), (0, False, 168), (0, True, 120)]
)
def test_the_stretch_held_out_is_a_day_or_as_long_as_holds_enough_clicks(clicks_an_hour, is_first, hours):
    counts = stretch.Counts(np.arange(480) * times.HOUR, np.full(480, 1000), np.full(480, clicks_an_hour))
    assert stretch.held_out_from(counts, times.LATEST, is_first) == (480 - hours) * times.HOUR


def test_a_policy_that_learns_from_its_own_log_stays_near_the_best():
    assert loop.run(World(seed=11, impressions_per_day=40_000), 0.05, has_gate=False)["last ten nights"] > 0.9


def test_choose_draws_by_the_propensities_that_it_returns():
    model, generator = load(ROOT / "tests/serving/stored/format-4"), random.Random(0)
    candidates = [{"ad": ad, "category": 1, "segment": 2, "slot": 0} for ad in (5, 6, 7, "new")]
    model = replace(model, exploration=replace(model.exploration, share=0.5))
    draws = Counter((chosen["ad"], p) for chosen, p in (model.choose(candidates, generator) for _ in range(3000)))
    assert len(draws) == 4 and all(count / 3000 == pytest.approx(p, abs=0.03) for (_, p), count in draws.items())
    assert model.choose(candidates, np.nextafter(1, 0))[0] is candidates[-1]
