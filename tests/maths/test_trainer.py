import numpy as np
import pytest
from scipy import sparse as scipy_sparse
from sklearn.linear_model import LogisticRegression

from adspark.errors import QualityError
from adspark.maths import em, sparse, trainer
from adspark.maths.dataset import LocalDataset
from adspark.maths.linear import sigmoid
from adspark.maths.losses import Loss, delay_edges
from adspark.maths.objective import Layout, loss_and_gradient
from examples import toy_studies

SETTINGS = trainer.Settings(bits=12, l2=3.0, delay_l2=3.0, tolerance=1e-8)


def examples(count=4000):
    random = np.random.default_rng(1)
    buckets = (random.integers(20, size=(count, 3)) + np.array([0, 100, 200])).astype(np.int32)
    effect = random.normal(0, 0.5, (300, 2))[buckets].sum(axis=1)
    elapsed, delay = random.uniform(0, 20, count), random.exponential(3 * np.exp(effect[:, 1]))
    seen = (random.random(count) < sigmoid(effect[:, 0] - 1)) & (delay < elapsed)
    weight = random.uniform(0.5, 2, count)
    return {"buckets": buckets, "label": 1.0 * seen, "time": np.where(seen, delay, elapsed), "weight": weight}


def design(buckets, width):
    rows = np.repeat(np.arange(len(buckets)), buckets.shape[1])
    return scipy_sparse.csr_matrix((np.ones(buckets.size), (rows, buckets.ravel())), (len(buckets), width))


def test_logistic_equals_scikit_learn():
    rows = examples()
    x, fit = design(rows["buckets"], 300), trainer.fit(LocalDataset([rows]), Loss("logistic"), SETTINGS)
    peer = LogisticRegression(C=1 / SETTINGS.l2, tol=1e-10, max_iter=1000).fit(x, rows["label"], rows["weight"])
    np.testing.assert_allclose(
        sigmoid(fit.linear.margins(rows["buckets"])[:, 0]), peer.predict_proba(x)[:, 1], atol=3e-4
    )


def test_a_fit_with_rare_buckets_equals_scikit_learn():
    """Past the 65,535 most frequent, buckets take another route through the kernel and into the model."""
    random = np.random.default_rng(3)
    buckets = np.column_stack([random.integers(5, size=150_000), 5 + random.integers(120_000, size=150_000)])
    label = 1.0 * (random.random(150_000) < sigmoid(random.normal(0, 1, 120_005)[buckets].sum(axis=1)))
    rows = {"buckets": buckets.astype(np.int32), "label": label, "time": 0 * label, "weight": 1 + 0 * label}
    blocks = [{name: column[k::3] for name, column in rows.items()} for k in range(3)]
    fit = trainer.fit(LocalDataset(blocks), Loss("logistic"), trainer.Settings(17, 1.0, 1.0, tolerance=1e-8))
    assert len(fit.linear.buckets) > sparse.MAX_COMMON + 10_000
    x = design(buckets, 120_005)
    peer = LogisticRegression(tol=1e-10, max_iter=1000).fit(x, label)
    np.testing.assert_allclose(
        sigmoid(fit.linear.margins(rows["buckets"])[:, 0]), peer.predict_proba(x)[:, 1], atol=2e-3
    )


@pytest.mark.parametrize("loss", [Loss("logistic"), Loss("exponential"), Loss("bucketed", delay_edges(30))])
@pytest.mark.parametrize("width", [70_000, 400_000])  # the second sends its gradient as a slice
def test_the_fast_kernel_equals_sparse_matrix_products(loss, width):
    random, rows = np.random.default_rng(2), examples()
    positions = (random.random((4000, 7)) ** 0.3 * width).astype(np.int32)
    layout = Layout(loss, width, sparse.MAX_COMMON)
    point = random.normal(0, 0.3, len(layout.zeros())).astype(np.float32)
    block = sparse.lay_out(positions, layout.common) | {name: rows[name] for name in ("label", "time", "weight")}
    found = loss_and_gradient([block], layout, point)

    parts, x = layout.split(point), design(positions, width)
    weights = np.vstack([parts.common, np.pad(parts.rare, ((0, 0), (0, loss.family.margins - parts.rare.shape[1])))])
    result = loss(x @ weights + parts.intercepts, parts.shape, rows["label"], rows["time"], rows["weight"])
    d_margins, gradient = result.d_margins[:, : loss.family.margins], layout.split(found.dense(layout))
    assert found.loss_sum == pytest.approx(result.losses.sum(), rel=1e-5)
    np.testing.assert_allclose(gradient.common, (x.T @ d_margins)[: layout.common], rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(
        gradient.rare, (x.T @ d_margins)[layout.common :, : parts.rare.shape[1]], rtol=1e-3, atol=1e-3
    )
    np.testing.assert_allclose(gradient.intercepts, d_margins.sum(axis=0), rtol=1e-3)


def test_em_never_raises_the_objective_and_reaches_the_direct_optimum():
    rows = examples()
    direct = trainer.fit(LocalDataset([rows]), Loss("exponential"), SETTINGS)
    by_em = trainer.fit(LocalDataset([rows]), Loss("exponential"), SETTINGS, solve=em.solve)
    assert np.diff(by_em.trace).max() <= 1e-7 * direct.objective  # float32 rounding
    assert by_em.objective == pytest.approx(direct.objective, rel=1e-6)
    found, expected = (sigmoid(fit.linear.margins(rows["buckets"])[:, 0]) for fit in (by_em, direct))
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_warm_start_at_the_optimum_stops_at_once():
    data = LocalDataset([examples()])
    cold = trainer.fit(data, Loss("exponential"), trainer.Settings(12, 3.0, 3.0))
    assert trainer.fit(data, Loss("exponential"), trainer.Settings(12, 3.0, 3.0), cold.linear).passes <= 2 < cold.passes


def test_a_fit_far_from_converged_is_an_error():
    with pytest.raises(QualityError, match="far from converged"):
        trainer.fit(LocalDataset([examples()]), Loss("exponential"), trainer.Settings(12, 3.0, 3.0, max_passes=2))


def test_figure_4_the_rate_is_known_after_two_days():
    delayed, naive = np.median(toy_studies.estimates(days=2), axis=0)
    assert delayed == pytest.approx(0.1, abs=0.01)
    assert naive < 0.03


def test_figure_3_two_explanations_fit_almost_equally():
    few_and_fast, many_and_slow, neither = toy_studies.likelihood(
        np.array([0.1, 0.99, 0.99]), np.array([0.9, 0.025, 0.9])
    )
    assert abs(few_and_fast - many_and_slow) < 0.5 < neither - many_and_slow


def test_the_half_gram_and_its_transpose_sum_to_the_gram_matrix():
    random, size = np.random.default_rng(0), 6
    positions, weight = random.integers(0, 9, (50, 5)).astype(np.uint16), random.random(50).astype(np.float32)
    half = np.zeros((size + 1, size + 1))
    sparse.add_half_gram(positions, weight, half)
    counts = np.column_stack([*((positions == k).sum(axis=1) for k in range(size)), np.ones(50)])
    np.testing.assert_allclose(half + half.T, counts.T @ (weight[:, None] * counts), rtol=1e-6)
