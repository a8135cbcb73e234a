from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.conversion import moves
from adspark.conversion.jobs import diff
from adspark.errors import InputError
from adspark.serving import load
from tests.helpers import ROOT, copy_logs, read_json

HOSTILE = "<script>alert(1)</script>"


def nudged(model, head, row, token, by):
    """The model with one weight changed."""
    own = model.all_heads[head]
    weights = own.weights.copy()
    weights[own.buckets == model.features.buckets(row)[model.features.tokens.index(token)], 0] += by
    changed = {head: replace(own, weights=weights)}
    if head in model.heads:
        return replace(model, heads=model.heads | changed)
    return replace(model, sales=replace(model.sales, heads=model.sales.heads | changed))


@pytest.fixture(scope="module")
def shop():
    """A stored model with values, refunds and windows, and clicks of which a campaign has a quarter."""
    model, random = load(ROOT / "tests/serving/stored/format-3"), np.random.default_rng(0)
    campaign = random.integers(4, size=400)
    rows = pd.DataFrame({name: random.integers(1, 4, size=400) for name in model.features.fields})
    rows = rows.assign(campaign_id=[f"c{16 + k}" for k in campaign], advertiser_id=[f"a{k // 2}" for k in campaign])
    clicks = pd.DataFrame({"advertiser": rows.advertiser_id, "campaign": rows.campaign_id, "weight": 1.0})
    buckets = np.array([model.features.buckets(row) for row in rows.to_dict("records")])
    numbers = {name: rows[name].to_numpy(float) for name in model.features.numeric}
    texts = {name: rows[name].astype(str).to_numpy() for name in rows}
    return model, rows, moves.Sample(clicks, (buckets, buckets), texts, numbers)


@pytest.mark.parametrize("head", ["conversion", "value"])
def test_a_changed_weight_is_named_and_the_causes_add_up_to_the_move(shop, head):
    old, rows, sample = shop
    new = nudged(old, head, {"campaign_id": "c17"}, ("campaign_id",), 0.5)
    found = moves.compare(sample, (new, old))
    own = rows[rows.campaign_id == "c17"].to_dict("records")
    after, before = (np.mean([model.estimate(row)["expected_value"] for row in own]) for model in (new, old))
    first = found["campaigns"][0]
    assert (found["bid"], first["campaign"], first["clicks"]) == ("expected_value", "c17", len(own))
    assert (first["before"], first["after"]) == pytest.approx((before, after), rel=1e-5) and after > 1.2 * before
    assert first["causes"][0]["cause"] == found["features"][0]["cause"] == "campaign_id = c17"
    assert sum(each["change"] for each in first["causes"]) == pytest.approx(after / before - 1, abs=1e-3)
    assert [(each["change"], each["causes"]) for each in found["campaigns"][1:]] == [(0, [])] * 3


def test_a_sample_keeps_small_campaigns_whole_and_shares_the_rest_evenly():
    sizes = np.array([1000, 10, 500, 30])
    assert np.minimum(diff.quota(sizes, 240), 1) * sizes == pytest.approx([100, 10, 100, 30])
    assert (diff.quota(sizes, 2000) >= 1).all()


@pytest.mark.slow
def test_diff_gives_the_bidders_figures_for_models_with_other_features(spark, logs, model, tmp_path):
    def renamed(clicks):
        return clicks.assign(campaign_id=clicks.campaign_id.replace("c100", HOSTILE))

    config = base.load(Config, str(copy_logs(logs, tmp_path / "logs", renamed)))
    old = load(ROOT / "tests/serving/stored/registry")
    new = nudged(load(model), "conversion", {"visits": 4}, ("visits",), 3.0)
    found = diff.run(spark, config, (new, old), ("new", "old"), times.parse("2025-02-15"), str(tmp_path / "out"))
    clicks = pd.read_parquet(tmp_path / "logs/clicks")
    clicks = clicks[clicks.time.between("2025-02-12", "2025-02-15", inclusive="left")]
    expected = clicks.assign(after=new.predict_many(clicks), before=old.predict_many(clicks))
    expected = expected.groupby("campaign_id")[["before", "after"]].mean().sort_index()
    actual = pd.DataFrame(found["campaigns"]).set_index("campaign")[["before", "after"]].sort_index()
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert found["features"][0]["cause"].startswith("visits = 4 to 5")
    assert read_json(tmp_path / "out/metrics.json") == found and HOSTILE in actual.index
    assert "<script>" not in (tmp_path / "out/report.html").read_text()
    assert found["fields_not_logged"] == []

    stranger = replace(old, features=replace(old.features, categorical=("shop",), numeric=(), crosses=()))
    with pytest.raises(InputError, match="none of the features of old"):
        diff.run(spark, config, (new, stranger), ("new", "old"), times.parse("2025-02-15"), str(tmp_path / "out"))
