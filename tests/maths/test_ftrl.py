import math
from collections import defaultdict

import numpy as np
import pytest

from adspark.maths import ftrl, policy
from adspark.maths.dataset import LocalDataset
from adspark.maths.linear import sigmoid
from adspark.serving.features import Features
from adspark.serving.placement import Encoding
from adspark.simulate import placement_world
from benchmarks import lab

SMALL = lab.RECIPE._replace(l1=1.0, l2=2.0, members=2, passes=2, shards=1)


def block(seed, count=300):
    random = np.random.default_rng(seed)
    rows = [np.unique(random.integers(40, size=random.integers(0, 8))) for _ in range(count)]
    buckets, offsets = lab.ragged(rows)
    label = np.array([1.0 * (random.random() < 0.2 + 0.6 * (3 in row)) for row in rows])
    weight = random.uniform(0.5, 2, count)
    return {"buckets": buckets, "offsets": offsets, "label": label, "weight": weight, "shard": np.zeros(1)}


def plain_ftrl(passes, member, s):
    """Algorithm 1 of McMahan et al., a coordinate at a time. `passes` has a block for each pass."""
    z, n = defaultdict(float), defaultdict(float)

    def weight(i):
        l1, l2 = (0, 0) if i == "bias" else (s.l1, s.l2)
        return (
            0.0 if abs(z[i]) <= l1 else (math.copysign(l1, z[i]) - z[i]) / ((s.beta + math.sqrt(n[i])) / s.alpha + l2)
        )

    for number, rows in enumerate(passes):
        for row in ftrl.order(len(rows["label"]), s.seed, member, number, 0, 1):
            w = {i: weight(i) for i in ["bias", *rows["buckets"][rows["offsets"][row] : rows["offsets"][row + 1]]]}
            g = rows["weight"][row] * (1 / (1 + math.exp(-sum(w.values()))) - rows["label"][row])
            for i in w:
                z[i] += g - (math.sqrt(n[i] + g * g) - math.sqrt(n[i])) / s.alpha * w[i]
                n[i] += g * g
    return [weight(i) for i in range(40)], weight("bias")


def assert_equals_plain(state, passes):
    linear = state.linear(SMALL)
    for member in range(SMALL.members):
        weights, bias = plain_ftrl(passes, member, SMALL)
        assert 0 < np.count_nonzero(weights) < 40
        np.testing.assert_allclose(linear.weights_at(np.arange(40))[:, member], weights, atol=1e-7)
        assert linear.intercepts[member] == pytest.approx(bias, abs=1e-9)


def test_one_shard_equals_the_update_rule():
    state, _ = ftrl.train(LocalDataset([block(0)]), SMALL, ftrl.State.empty(2))
    assert_equals_plain(state, [block(0)] * 2)


def test_resuming_equals_one_run_even_for_features_still_under_l1():
    first, _ = ftrl.train(LocalDataset([block(0)]), SMALL, ftrl.State.empty(2))
    second, _ = ftrl.train(LocalDataset([block(1)]), SMALL, first)
    assert set(second.linear(SMALL).buckets) - set(first.linear(SMALL).buckets)
    assert_equals_plain(second, [block(0)] * 2 + [block(1)] * 2)


@pytest.mark.parametrize("rows", [1, 2, 12, 97])
def test_a_pass_visits_every_row_once(rows):
    assert sorted(np.concatenate([ftrl.order(rows, 0, 1, 2, part, 8) for part in range(8)])) == list(range(rows))


def held_out(train, test, shards, **changes):
    linear, offset = lab.ensemble(lab.sharded(*train, shards), shards=shards, **changes)
    p = sigmoid(policy.log_odds(lab.margins(linear, test[0])) + offset)
    return lab.log_loss(p, test[1]), p.sum() / test[1].sum()


def test_many_shards_stay_near_one_even_if_the_input_is_sorted_by_label():
    rows = lab.candidates(placement_world.World(sets=120_000), displayed_only=True)
    by_label = np.argsort(rows["clicked"][:90_000], kind="stable")
    train, test = ((rows["buckets"][part], rows["clicked"][part]) for part in (by_label, slice(90_000, None)))
    loss, calibration = held_out(train, test, 1, members=1, passes=4)
    assert loss < 0.97 * lab.log_loss(np.full(30_000, test[1].mean()), test[1])
    for shards in (4, 16, 64):
        found = held_out(train, test, shards, members=1, passes=4)
        assert found[0] == pytest.approx(loss, rel=0.005)
        assert found[1] == pytest.approx(calibration, rel=0.03)


def test_shards_may_be_empty():
    rows = block(0, 40)
    train = np.split(rows["buckets"], rows["offsets"][1:-1]), rows["label"]
    one, many = (held_out(train, train, shards, l1=0.0, members=1, passes=5) for shards in (1, 64))
    assert many[0] == pytest.approx(one[0], rel=0.02)


@pytest.mark.parametrize("shards", [1, 4, 64])
def test_held_out_loss_on_the_real_sample(real_data, shards):
    encoding = Encoding(Features(), "features", binary=True, drop=("0", "1"))
    lines = (real_data / "criteo-ad-placement/train_logged_only_20000.txt").read_text().splitlines()
    buckets = [np.array(sorted(encoding.describe(line.split("|f")[1]))) for line in lines]
    label = np.array([1.0 * ("|l 0.001" in line) for line in lines])
    assert held_out((buckets[4027:], label[4027:]), (buckets[:4027], label[:4027]), shards, members=2)[0] <= 0.199
