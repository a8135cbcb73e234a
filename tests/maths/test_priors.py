"""Learned priors, drift and shared strength, against worlds whose truth is known."""

import numpy as np
import pytest
from scipy import stats

from adspark.maths import drift, evidence, folding, tally, trainer
from adspark.maths.dataset import LocalDataset
from adspark.maths.ladders import Ladder
from adspark.maths.linear import sigmoid
from adspark.maths.losses import Loss, delay_edges
from adspark.maths.problem import set_up
from adspark.maths.structure import Families, Structure
from benchmarks.lab import blocks_of

BITS, DAYS, LOGISTIC = 13, 60, Loss("logistic")


def settings(**structure):
    return trainer.Settings(BITS, 4.0, 4.0, learns_l2=True, learns_delay_l2=True, structure=Structure(**structure))


def labelled(random, buckets, logits, age=None):
    count = len(buckets)
    age = DAYS * random.random(count) if age is None else age
    label = 1.0 * (random.random(count) < sigmoid(logits))
    return {"buckets": buckets.astype(np.int32), "label": label, "time": 0 * age, "weight": np.ones(count), "age": age}


def rate(fit, *buckets):
    return sigmoid(fit.linear.margins(np.array([buckets]))[0, 0])


@pytest.fixture(scope="module")
def of_every_kind():
    random, count = np.random.default_rng(0), 5000
    buckets = random.integers(12, size=(count, 2)) + np.array([0, 100])
    rows = labelled(random, buckets, random.normal(0, 0.7, 112)[buckets].sum(axis=1))
    rows["time"] = np.where(rows["label"], np.minimum(rows["age"], 30) * random.random(count), rows["age"])
    families = Families(0, np.arange(12), np.arange(12) // 4)
    chosen = settings(drifts=True, ladders=[Ladder(1, np.arange(95, 120))], owners=[0], families=families)
    return LocalDataset([rows | {"exposure": rows["age"]}]), Loss("bucketed", delay_edges(30)), chosen


def test_the_gradient_through_drift_shocks_ladders_and_parents_equals_finite_differences(of_every_kind):
    examples, loss, chosen = of_every_kind
    random = np.random.default_rng(1)
    with set_up(examples, loss, chosen.structure, BITS) as problem:
        trainer.Learner(problem, chosen, None)
        problem.penalty[:] = 0  # or it would drown the data's part
        point = random.normal(0, 0.03, len(problem.penalty)).astype(np.float32)
        gradient = problem.objective(point)[1]
        for part in range(3):  # the means, the walks, and the delay's walks
            step = np.zeros_like(point)
            parts = problem.design.split(step)
            view = [parts.means.common, parts.walks, parts.delay_walks][part]
            view[:] = random.normal(0, 1e-3, view.shape)
            rise = problem.objective(point + step)[0] - problem.objective(point - step)[0]
            assert rise / 2 == pytest.approx(gradient @ step, rel=5e-3)


def test_a_stored_model_gives_back_the_weights_of_every_epoch(of_every_kind):
    examples, loss, chosen = of_every_kind
    fit = trainer.fit(examples, loss, chosen)
    with set_up(examples, loss, chosen.structure, BITS) as problem:
        learner = trainer.Learner(problem, chosen, fit.linear)
        again = learner.model_at(folding.to_point(problem.design, fit.linear))
    rows = examples.aggregate(lambda blocks, _: blocks[0], None)
    found, expected = (each.past_margins(rows["buckets"], rows["age"]) for each in (again, fit.linear))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.abs(expected - fit.linear.margins(rows["buckets"])).max() > 1e-3


def test_the_modes_have_the_covariance_of_a_random_walk():
    random, age = np.random.default_rng(2), np.arange(0.05, 100, 0.1)
    epoch = drift.epoch_of(age)
    walk = drift.Walk.over(np.bincount(epoch, minlength=len(drift.EPOCH_STARTS)), 100)
    paths = np.cumsum(random.normal(0, 0.1**0.5, (20_000, len(age))), axis=1)
    means = np.column_stack([paths[:, epoch == k].mean(axis=1) for k in range(epoch.max() + 1)])
    np.testing.assert_allclose(walk.modes @ walk.modes.T, np.cov((means - paths.mean(axis=1)[:, None]).T), atol=0.8)


def test_the_likelihood_of_the_days_equals_scipys():
    random, days = np.random.default_rng(3), np.arange(20)
    levels, precisions, modes = random.normal(size=20), random.uniform(1, 9, 20), random.normal(size=(20, 3))
    covariance = drift.shock_covariance(days)
    shocks, steps = np.array([0.01, 0.5]), np.array([0.002, 0.03, 0.4])
    found = evidence._deviance_of_days(levels, precisions, np.linalg.cholesky(covariance), modes)(shocks, steps)
    expected = [
        [
            -2
            * stats.multivariate_normal(cov=a * covariance + b * modes @ modes.T + 1 + np.diag(1 / precisions)).logpdf(
                levels
            )
            for b in steps
        ]
        for a in shocks
    ]
    np.testing.assert_allclose(found - found[0, 0], np.array(expected) - expected[0][0], atol=1e-8)


@pytest.fixture(scope="module")
def three_fields():
    """The first field's values differ much, the second's little but they move, and the third's not at all."""
    random, count = np.random.default_rng(4), 240_000
    buckets, age = random.integers(150, size=(count, 3)) + np.array([0, 200, 400]), DAYS * random.random(count)
    effects = random.normal(size=600) * np.repeat([0.8, 0.2, 0.0], 200)
    walks = np.cumsum(random.normal(0, 0.05, (DAYS, 600)), axis=0)
    logits = effects[buckets].sum(axis=1) + (walks - walks.mean(axis=0))[age.astype(int), buckets[:, 1]] - 1
    return labelled(random, buckets, logits, age)


def test_it_learns_how_far_each_fields_values_differ_and_how_fast_they_move(three_fields):
    past = trainer.fit(
        LocalDataset([{k: v[n::4] for k, v in three_fields.items()} for n in range(4)]), LOGISTIC, settings(drifts=True)
    ).linear.history
    spreads, steps = np.sqrt(past.of_means[:3, 0]), np.sqrt(past.of_steps[:3])
    assert spreads[:2] == pytest.approx([0.8, 0.2], rel=0.2) and spreads[2] < 0.04
    assert steps[1] == pytest.approx(0.05, rel=0.25) and max(steps[0], steps[2]) < 0.012


def test_the_unit_of_the_weights_changes_nothing_that_is_learned(three_fields):
    rows = {name: column[:30_000] for name, column in three_fields.items()}
    plain, heavy = (
        trainer.fit(LocalDataset([rows | {"weight": rows["weight"] * unit}]), LOGISTIC, settings()).linear
        for unit in (1, 100)
    )
    np.testing.assert_allclose(heavy.margins(rows["buckets"]), plain.margins(rows["buckets"]), atol=0.03)
    np.testing.assert_allclose(heavy.deviations(rows["buckets"]), plain.deviations(rows["buckets"]), rtol=0.1)


def test_a_rare_token_of_a_useless_field_does_not_hold_back_a_frequent_one_in_its_bucket():
    random, count = np.random.default_rng(12), 60_000
    buckets = random.integers([100, 400], size=(count, 2)) + np.array([0, 100])
    effects = np.append(1.5, random.normal(0, 0.7, 99)) - 1
    buckets[0, 1] = 0
    fit = trainer.fit(LocalDataset([labelled(random, buckets, effects[buckets[:, 0]])]), LOGISTIC, settings())
    assert rate(fit, 0, 100) == pytest.approx(sigmoid(effects[0]), abs=0.05)


def test_a_shared_bucket_goes_to_a_field_by_its_share_however_the_rows_are_dealt():
    random, count, shared = np.random.default_rng(13), 200_000, 2000
    buckets = random.integers(shared, 2**20, size=(count, 3))
    buckets[np.arange(count), random.choice(3, count, p=[0.2, 0.75, 0.05])] = random.integers(shared, size=count)
    rows = labelled(random, buckets, np.zeros(count))
    whole = tally.take(LocalDataset([rows]), 20)
    parts = [tally.take(LocalDataset([{k: v[::-1][n::2] for k, v in rows.items()}]), 20) for n in range(2)]
    np.testing.assert_array_equal(tally._merge(*parts).fields, whole.fields)
    assert np.bincount(whole.fields[:shared]) / shared == pytest.approx([0.2, 0.75, 0.05], abs=0.03)


@pytest.mark.parametrize("usual_shock", [0.0, 0.3])
def test_one_odd_day_does_not_move_tomorrows_bid(usual_shock):
    random, count = np.random.default_rng(5), 60_000
    age, shocks = DAYS * random.random(count), np.append(0.8, random.normal(0, usual_shock, DAYS))
    rows = labelled(random, np.zeros((count, 1)), shocks[age.astype(int)] - 1, age)
    assert rate(trainer.fit(LocalDataset([rows]), LOGISTIC, settings(drifts=True)), 0) == pytest.approx(
        sigmoid(-1), abs=0.03
    )


def steady_days(sliver_clicks, sliver_weight):
    """Ten days without shocks, and before them one in which no click converts."""
    random, count = np.random.default_rng(0), 400_000
    age = np.append(10 * random.random(count), np.full(sliver_clicks, 10.0))
    rows = labelled(random, random.integers(4, size=(len(age), 1)), np.where(age < 10, 0.0, -99.0), age)
    rows["weight"][count:] = sliver_weight
    return LocalDataset(blocks_of(rows))


def test_a_sliver_of_a_day_does_not_widen_every_interval():
    fit = trainer.fit(steady_days(300, 1.0), LOGISTIC, settings(drifts=True))
    assert np.sqrt(fit.linear.spread.base[0]) < 0.03


def test_a_rough_fits_error_is_not_taken_for_a_shock():
    """The shocks and the intercept are moved against each other, which the data can't see."""
    chosen = settings(drifts=True)
    with set_up(steady_days(1000, 1e-6), LOGISTIC, chosen.structure, BITS) as problem:
        learner, design = trainer.Learner(problem, chosen, None), problem.design
        means = design.split(learner.point).means
        means.common[design.shocks, 0] = np.linalg.solve(design.shock_basis, np.full(len(design.shock_basis), 0.1))
        means.intercepts[:] -= 0.1
        learner._update_priors(is_near=True)
        assert np.sqrt(learner.model_at(learner.point).history.of_means[design.shock_field, 0]) < 0.03


def test_a_rate_that_rises_with_a_number_keeps_rising_where_the_clicks_thin_out():
    random, count = np.random.default_rng(6), 20_000
    size = np.minimum(random.geometric(0.45, count), 14)
    rows = labelled(random, 50 + size[:, None], 0.3 * size - 3)
    fit = trainer.fit(LocalDataset([rows]), LOGISTIC, settings(ladders=[Ladder(0, np.arange(40, 90))]))
    assert (size >= 13).sum() < 30
    assert rate(fit, 64) == pytest.approx(sigmoid(0.3 * 14 - 3), abs=0.15)
    assert rate(fit, 75) == pytest.approx(rate(fit, 64))  # a size that was never seen
    assert rate(trainer.fit(LocalDataset([rows]), LOGISTIC, settings()), 75) < rate(fit, 75) - 0.3


def test_a_campaign_of_three_clicks_is_bid_like_its_advertisers_others():
    random, count = np.random.default_rng(7), 40_000
    campaign = np.append(random.integers(1, 200, count - 3), [0, 0, 0])
    of_advertisers = np.append(1.5, random.normal(0, 1, 39))
    rows = labelled(random, campaign[:, None], of_advertisers[campaign // 5] - 2)
    rows["label"][-3:] = 0
    fit = trainer.fit(
        LocalDataset([rows]), LOGISTIC, settings(families=Families(0, np.arange(200), np.arange(200) // 5))
    )
    assert rate(fit, 0) == pytest.approx(sigmoid(-0.5), abs=0.05)
    assert rate(trainer.fit(LocalDataset([rows]), LOGISTIC, settings()), 0) < 0.15
