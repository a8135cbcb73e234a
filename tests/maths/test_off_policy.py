from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

from adspark.maths import off_policy, policy
from adspark.maths.dataset import LocalDataset
from adspark.maths.likelihood_ratio import Ratio
from adspark.simulate.ad_world import CONTEXTS, World


def estimate(y, weight, propensity, chance, p):
    """In two partitions, so that cells are merged."""
    sets = {"clicked": y, "weight": weight, "inverse_propensity": weight / propensity, "own_chance": chance}
    sets |= {"p_click": p, "own_direct": p}
    halves = ([{name: column[k::2] for name, column in sets.items()}] for k in range(2))
    return off_policy.measure(LocalDataset(*halves, []), ["own"], 5)["own"]


def test_estimates_equal_their_formulas():
    random = np.random.default_rng(0)
    y, propensity, chance, p = random.random(500) < 0.2, *random.uniform(0.02, 1, (3, 500))
    weight = np.where(y, 1.0, 10.0)
    found, w, n = estimate(y, weight, propensity, chance, p), weight * chance / propensity, weight.sum()
    expected = {
        "ips": y @ w / n,
        "snips": y @ w / w.sum(),
        "clipped_ips": y @ np.minimum(w, 5) / n,
        "doubly_robust": (weight @ p + w @ (y - p)) / n,
        "mean_weight": w.sum() / n,
        "effective_sample_size": w.sum() ** 2 / (w @ w),
        "largest_share": (y * w).max() / (y @ w),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)


def test_an_interval_ends_where_a_direct_search_over_distributions_does():
    rows, top, bottom = np.array([300, 12, 3, 0]), np.array([0, 1, 6, 20.0]), np.array([2, 1, 1, 1.0])
    best = rows[:3] @ np.log(rows[:3] / rows.sum())
    limit = stats.f.ppf(0.99, 1, 15)

    def ratio(logits, sign):
        return sign * (special.softmax(logits) @ top) / (special.softmax(logits) @ bottom)

    is_likely = {"type": "ineq", "fun": lambda logits: limit - 2 * (best - rows @ special.log_softmax(logits))}
    start = np.log(rows + 0.1)
    ends = [sign * optimize.minimize(ratio, start, sign, constraints=is_likely, tol=1e-12).fun for sign in (1, -1)]
    assert Ratio(rows, top, bottom).interval(0.99) == pytest.approx(ends, rel=1e-3)


def test_no_click_at_all_is_not_certainty():
    half = np.full(1000, 0.5)
    found = estimate(np.zeros(1000, bool), np.ones(1000), half, half, half)
    assert found["ips"] == found["ips_low"] == 0
    assert found["ips_high"] == found["ips_ci99"] == pytest.approx(stats.beta.ppf(0.995, 1, 1000), rel=0.1)


def test_one_click_at_a_tiny_propensity_gives_a_wide_interval():
    y, half = np.arange(1000) < 50, np.full(1000, 0.5)
    found = estimate(y, np.ones(1000), np.append(1e-6, half[1:]), half, half)
    assert found["ips_ci99"] > found["ips"] and found["largest_share"] > 0.999 and found["effective_sample_size"] < 2


def test_intervals_cover_with_few_clicks_and_heavy_weights():
    world, starts = replace(World(), impressions_per_day=1000), np.arange(CONTEXTS) * World.ads
    logged = policy.softmax(np.random.default_rng(0).normal(0, 1.5, CONTEXTS * world.ads), starts)
    judged = policy.softmax(200 * world.candidates(0)["p_true"], starts)
    covered = []
    for seed in range(100):
        log = world.drawn(0, logged, np.random.default_rng(seed))
        found = estimate(log["clicked"], np.ones(1000), log["propensity"], judged[log["row"]], np.full(1000, 0.015))
        covered.append(
            [found[f"{key}_low"] <= world.click_rate(0, judged) <= found[f"{key}_high"] for key in ("ips", "snips")]
        )
    assert np.mean(covered) >= 0.985
