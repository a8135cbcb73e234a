"""The scorer and the model format. No JVM starts here.

The models in stored/ are from simulated logs, in format 1 unless their name says otherwise. They are never rewritten:
every release must open them, and give these predictions.
"""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from xxhash import xxh64_intdigest

from adspark.errors import InputError
from adspark.serving import load
from adspark.serving.artifact import Artifact
from adspark.serving.features import Features
from tests.helpers import ROOT, read_json

STORED = Path(__file__).parent / "stored"
EXPECTED = read_json(STORED / "expected.json")
CLICK = EXPECTED["click"]


@pytest.mark.parametrize("name", list(EXPECTED["p_conversion"]))
def test_stored_conversion_models_still_predict_the_same(name):
    assert load(STORED / name).predict(CLICK) == pytest.approx(EXPECTED["p_conversion"][name], rel=1e-9)


def test_a_stored_model_of_sales_still_estimates_the_same():
    assert load(STORED / "format-3").estimate(CLICK | {"advertiser_id": "a2"}) == pytest.approx(
        EXPECTED["estimate"]["format-3"], rel=1e-6
    )


def test_a_model_from_before_intervals_estimates_what_it_has():
    assert load(STORED / "registry").estimate(CLICK) == pytest.approx(
        {"p_conversion": EXPECTED["p_conversion"]["registry"]}, rel=1e-6
    )


def test_a_stored_policy_that_explores_still_ranks_the_same():
    stored = EXPECTED["exploring"]
    np.testing.assert_allclose(load(STORED / "format-4").rank(stored["candidates"]), stored["ranked"], rtol=1e-6)


def test_a_stored_policy_still_ranks_the_same_in_any_order():
    model, candidates = load(STORED / "placement"), EXPECTED["candidates"]
    np.testing.assert_allclose(model.rank(candidates), EXPECTED["ranked"], rtol=1e-9, atol=1e-12)
    shuffled = [" ".join(candidate.split()[::-1]) for candidate in candidates[::-1]]
    assert model.rank(shuffled)[::-1] == model.rank(candidates)


def test_explain_has_the_users_own_values_and_marks_those_never_seen():
    tokens = load(STORED / "registry").explain(CLICK | {"device": "fridge"})["tokens"]
    found = {token["fields"][0]: (token["given"], token["seen"]) for token in tokens if len(token["fields"]) == 1}
    assert found["visits"] == (["3"], True) and found["device"] == (["fridge"], False)
    tokens = load(STORED / "format-4").explain(EXPECTED["exploring"]["candidates"][2])["tokens"]
    assert [token["given"] for token in tokens if not token["seen"]] == [["new"]]


def test_serving_and_explain_import_no_spark():
    arguments = ["adspark", "explain", "--model", str(STORED / "registry"), "--row", json.dumps(CLICK)]
    code = f"import sys; sys.modules.update(pyspark=None, py4j=None, numba=None); sys.argv = {arguments}"
    code += "; import adspark.__main__"
    printed = subprocess.run([sys.executable, "-c", code], env={}, capture_output=True, text=True, check=True).stdout
    assert "device=phone" in printed and f"{EXPECTED['p_conversion']['registry']:.6f}" in printed


@pytest.mark.parametrize("name", ["registry", "rescale", "stc"])
def test_an_explanation_adds_up_to_its_prediction(name):
    model = load(STORED / name)
    explained, head = model.explain(CLICK), model.heads["conversion"]
    stored = dict(zip(head.buckets.tolist(), head.weights[:, 0].tolist(), strict=True))
    weights = {token: stored[b] for token, b in zip(model.features.tokens, model.features.buckets(CLICK), strict=True)}
    assert {tuple(token["fields"]): token["weight"] for token in explained["tokens"]} == weights
    assert sum(token["share"] for token in explained["tokens"]) == pytest.approx(1)
    divisor = model.share_seen or 1.0
    if name == "stc":
        divisor = expit(model.heads["share"].margins(np.array([model.features.buckets(CLICK)]))[0, 0])
    assert explained["correction"] == pytest.approx(1 / divisor)
    logit = explained["intercept"] + sum(weights.values())
    assert expit(logit) / divisor == pytest.approx(EXPECTED["p_conversion"][name])


def test_a_policys_explanation_adds_up_to_its_click_probability():
    """Up to the difference between the members' mean probability and the probability of their mean."""
    explained = load(STORED / "placement").explain(EXPECTED["candidates"][0])
    logit = explained["intercept"] + sum(token["weight"] for token in explained["tokens"])
    assert expit(logit) == pytest.approx(EXPECTED["ranked"][0][2], rel=0.01)
    assert abs(logit - explained["intercept"]) > 0.1


def test_a_bid_never_guesses_at_a_misspelling_and_the_check_does():
    model, misspelt = load(STORED / "registry"), {"devise": "phone", "visits": 3, "segment": 1}
    assert model.predict({"Device": "phone", "visits": "3"}) == model.predict({"device": "phone", "visits": 3})
    assert model.predict(misspelt) == model.predict(misspelt | {"device": None})
    assert model.check(misspelt) == ["The row has no 'device', so it counts as missing. Is 'devise' meant for it?"]
    with pytest.raises(InputError, match="No key of the row is a feature"):
        model.predict({"devise": "phone"})
    with pytest.raises(InputError, match="'visits' is 'many'"):
        model.predict({"visits": "many"})


def test_candidates_tokens_may_be_arrays():
    model, candidates = load(STORED / "placement"), EXPECTED["candidates"]
    as_arrays = [np.array(candidate.split()) for candidate in candidates]
    assert model.rank(as_arrays) == model.rank([{"features": tokens} for tokens in as_arrays]) == model.rank(candidates)
    assert model.rank(np.array(candidates)) == model.rank(candidates)


def test_accents_are_composed_unless_the_model_was_trained_without():
    composed, decomposed = {"device": "é"}, {"device": "e\u0301"}
    stored = load(STORED / "registry").features
    assert stored.buckets(composed) != stored.buckets(decomposed)
    current = Features.from_json(asdict(replace(stored, nfc=True)))
    assert current.buckets(decomposed) == current.buckets(composed) == stored.buckets(composed)


def test_a_cross_keeps_its_values_apart():
    cross = Features(crosses=(("x", "y"),))
    assert cross.buckets({"x": "a", "y": "bc"}) != cross.buckets({"x": "ab", "y": "c"})


def test_the_documented_test_vectors():
    rows = re.findall(
        r"^\| `(\{.*\})` \| `(\[.*\])` \| `(\w+)` \| (\d+) \|$", (ROOT / "docs/model-format.md").read_text(), re.M
    )
    assert len(rows) >= 8
    for row, parts, digest, bucket in rows:
        row, chained = json.loads(row), 42
        for part in json.loads(parts):
            chained = xxh64_intdigest(part.encode(), chained)
        features = Features(numeric=("visits",) * ("visits" in row), crosses=(tuple(row),))
        assert (f"{chained:016x}", features.buckets(row)[-1]) == (digest, int(bucket))
        assert chained % 2**24 == int(bucket)


@given(st.sampled_from(["stc", "placement"]), st.data())
def test_a_truncated_or_altered_model_is_refused_by_name(tmp_path_factory, name, data):
    folder = shutil.copytree(STORED / name, tmp_path_factory.mktemp("damaged") / name)
    file = data.draw(st.sampled_from([folder / "manifest.json"] * 5 + sorted(folder.iterdir())))
    content = file.read_bytes()
    at = data.draw(st.integers(0, len(content) - 1))
    file.write_bytes(
        content[:at] + data.draw(st.binary(max_size=2)) + data.draw(st.sampled_from([b"", content[at + 1 :]]))
    )
    try:
        read = Artifact.read(folder)
    except InputError as error:
        assert str(folder) in str(error)
    else:  # the change was to white space, or to a part that says nothing of the model
        assert read.pack() == Artifact.read(STORED / name).pack()


def test_a_model_from_a_later_format_says_to_upgrade(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade adspark"):
        load(tmp_path)
