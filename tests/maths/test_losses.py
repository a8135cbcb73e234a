import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

from adspark.maths.losses import FAMILIES, Loss, delay_edges

EDGES = delay_edges(30)
LOSSES = [Loss("logistic"), Loss("logistic", EDGES), Loss("exponential"), Loss("expected"), Loss("bucketed", EDGES)]
LOSSES += [Loss("gamma", EDGES), Loss("poisson")]
each_loss = pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: f"{loss.name}-{loss.shapes}")


def rows(loss, count=200):
    random = np.random.default_rng(0)
    label = 1.0 * (random.random(count) < 0.4)
    time = np.where(label, 30, 45) * random.random(count) ** 3
    if loss.family.is_of_amounts:  # some are zero, some are past the cap, and some are of repeats
        label = label * random.lognormal(0, 2, count)
        time = time + 30 * (random.random(count) < 0.3)
    margins = random.normal(-1, 1, (count, loss.family.margins))
    return margins, random.normal(size=loss.shapes), label, time, random.uniform(0.1, 2, count)


def test_every_family_is_covered():
    assert {loss.name for loss in LOSSES} == set(FAMILIES)


@each_loss
def test_derivatives_match_finite_differences(loss):
    margins, shape, *data = rows(loss)
    result, step = loss(margins, shape, *data), 2.0**-7
    for k in range(2 if loss.name == "expected" else loss.family.margins):  # EM's other two are constants
        move = step * np.eye(loss.family.margins)[k]
        slope = (loss(margins + move, shape, *data).losses - loss(margins - move, shape, *data).losses) / (2 * step)
        np.testing.assert_allclose(result.d_margins[:, k], slope, rtol=1e-3, atol=1e-4)
    for k, move in enumerate(step * np.eye(loss.shapes)):
        slope = (loss(margins, shape + move, *data).losses - loss(margins, shape - move, *data).losses) / (2 * step)
        assert result.d_shape[k] == pytest.approx(slope.sum(), rel=1e-3, abs=1e-3)


@each_loss
def test_extreme_margins_and_times_stay_finite(loss):
    grid = np.array(np.meshgrid(*[[-800, 0, 800]] * loss.family.margins, [0, 1], [0, 30], indexing="ij"))
    *margins, label, time = grid.reshape(len(grid), -1)
    result = loss(np.column_stack(margins), np.zeros(loss.shapes), label, time, np.ones(len(time)))
    assert all(np.isfinite(part).all() for part in result)


@each_loss
def test_a_weight_multiplies_the_row(loss):
    margins, shape, label, time, weight = rows(loss)
    plain = loss(margins, shape, label, time, np.ones(len(time)))
    np.testing.assert_allclose(loss(margins, shape, label, time, weight).losses, weight * plain.losses, rtol=1e-6)


def test_bucketed_equals_its_plain_definition():
    loss, edges = Loss("bucketed", EDGES), np.array(EDGES)
    margins, shape, label, time, weight = rows(loss)
    expected = []
    for (logit, at_once, tilt), converted, t in zip(margins, label, time, strict=True):
        mass = softmax(shape + np.append(at_once, tilt * np.linspace(-1, 1, len(shape) - 1)))
        p, survival = expit(logit), 1 - np.interp(t, edges, np.append(0, np.cumsum(mass)))
        density = (mass / np.diff(edges))[min(np.searchsorted(edges, t, "right"), len(mass)) - 1]
        expected.append(-np.log(p * density if converted else 1 - p + p * survival))
    np.testing.assert_allclose(
        loss(margins, shape, label, time, weight).losses, weight * expected, rtol=1e-4, atol=1e-5
    )


def test_exponential_equals_chapelles_equation_15():
    loss = Loss("exponential")
    margins, shape, label, time, weight = rows(loss)
    p, rate = expit(margins[:, 0]), np.exp(margins[:, 1])
    likelihood = np.where(label, p * rate * np.exp(-rate * time), 1 - p + p * np.exp(-rate * time))
    found = loss(margins, shape, label, time, weight).losses
    np.testing.assert_allclose(found, -weight * np.log(likelihood), rtol=1e-4, atol=1e-5)


def test_the_posterior_has_the_normaliser_that_equation_10_lacks():
    one = np.ones(1)
    slope = Loss("expected")(np.zeros((1, 4)), np.zeros(0), 0 * one, one, one).d_margins[0, 0]
    assert 0.5 - slope == pytest.approx(0.269, abs=1e-3)


def test_a_gap_leaves_its_delays_open():
    loss, edges = Loss("bucketed", EDGES), np.array(EDGES)
    margins, shape, label, time, weight = rows(loss)
    gaps = np.sort(np.random.default_rng(1).random((len(time), 2)), axis=1) * time[:, None]
    by_gap_start, by_gap_end, by_now = (loss.converted_by(margins, shape, days) for days in (*gaps.T, time))
    result, plain = loss(margins, shape, label, time, weight, gaps), loss(margins, shape, label, time, weight)
    expected = np.where(label, plain.losses, -weight * np.log(1 - by_now + by_gap_end - by_gap_start))
    np.testing.assert_allclose(result.losses, expected, rtol=1e-4, atol=1e-5)
    for k, move in enumerate(2.0**-7 * np.eye(3 + len(edges) - 1)):
        up, down = (loss(margins + s * move[:3], shape + s * move[3:], label, time, weight, gaps) for s in (1, -1))
        found = result.d_margins[:, k].sum() if k < 3 else result.d_shape[k - 3]
        assert found == pytest.approx((up.losses - down.losses).sum() * 2**6, rel=2e-3, abs=2e-3)


def test_the_losses_of_amounts_are_scipys_but_for_a_constant():
    means, amount, ones = np.array([0.7, 1.5, 4.0]), np.full(3, 3.0), np.ones(3)
    margins = np.column_stack([np.log(means), 0 * means])
    gamma = Loss("gamma", EDGES)(margins, np.zeros(len(EDGES)), amount, ones, ones).losses
    poisson = Loss("poisson")(margins[:, :1], np.zeros(0), amount, 2 * ones, ones).losses
    np.testing.assert_allclose(np.diff(gamma), -np.diff(stats.expon.logpdf(amount, scale=means)), rtol=1e-5)
    np.testing.assert_allclose(np.diff(poisson), -np.diff(stats.poisson.logpmf(amount, 2 * means)), rtol=1e-5)
