"""The bidder and `predict` read the same rows alike, from every file format."""

import csv
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.conversion.jobs import predict
from adspark.maths.linear import Linear
from adspark.serving import load
from adspark.serving.features import Features
from adspark.serving.values import NULL_CATEGORIES
from tests.helpers import ROOT

FEATURES = Features(
    ("geo.city", "kind", "code"), ("price",), (("kind", "price"),), 12, missing=(*NULL_CATEGORIES, "-1")
)
KINDS = ["phone", "NULL", "None", "NA", "none", "", " tv ", "7.0", "TRUE", "-1", "e\u0301", "é", "N/A", None]
PRICES = ["1.234", "1,5", "12,5%", "$3", "(5)", "1.234,5", "-1", "0", "null", "", "２", None]


def model_in(decimal):
    """Every bucket has a weight of its own, so any other token gives another prediction."""
    weights = np.random.default_rng(0).normal(0, 0.3, (2**12, 1)).astype(np.float32)
    head = Linear(np.arange(2**12, dtype=np.int32), weights, np.zeros(1), np.zeros(0))
    stored = load(ROOT / "tests/serving/stored/rescale")
    return replace(stored, features=replace(FEATURES, decimal=decimal), heads={"conversion": head}, share_seen=None)


def drawn(seed, decimal):
    random = np.random.default_rng(seed)
    swap = str.maketrans(".,", ",.") if decimal == "." else {}

    def one(values):
        return values[random.integers(len(values))]

    return [
        {
            "n": k,
            "at": "2025-03-01",
            "geo": {"city": one(["Lund", "Malmö", None])},
            "kind": one(KINDS),
            "code": one([2**53 + 1, 2**53 + 3, 7, -1, None]),
            "price": (price := one(PRICES)) and price.translate(swap),
        }
        for k in range(150)
    ]


def save_csv(rows, path):
    flat = [{"geo.city": row["geo"]["city"]} | {key: row[key] for key in row if key != "geo"} for row in rows]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(flat[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(flat)
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter=";"))


def save_jsonl(rows, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [json.loads(line) for line in path.read_text().splitlines()]


def save_parquet(rows, path):
    frame = pd.DataFrame(rows).assign(code=pd.array([row["code"] for row in rows], "Int64"))
    frame.assign(kind=np.float32([0.1, 0.7, np.nan] * 50)).to_parquet(path)
    return pd.read_parquet(path)


@pytest.mark.parametrize(
    ("seed", "save", "decimal"), [(0, save_csv, ","), (1, save_jsonl, "."), (2, save_parquet, ",")]
)
def test_rows_from_each_format_get_the_same_prediction(spark, tmp_path, seed, save, decimal):
    path, model = tmp_path / save.__name__.replace("_", "."), model_in(decimal)
    rows = save(drawn(seed, decimal), path)
    config = base.build(Config, {"clicks": {"path": str(path), "time": "at", "conversion_time": "bought"}})
    predict.run(spark, config, model, 0, times.LATEST, str(tmp_path / "out"))
    found = pd.read_parquet(tmp_path / "out/predictions").astype({"n": int}).sort_values("n")
    np.testing.assert_allclose(model.predict_many(rows), found.p_conversion, rtol=1e-6)
    assert found.p_conversion.nunique() > 50


def test_words_for_no_value_are_none_unless_the_model_was_trained_without():
    model, stored = model_in(","), load(ROOT / "tests/serving/stored/rescale")
    assert (
        model.predict({"kind": "NULL", "price": -1}) == model.predict({"kind": None}) != model.predict({"kind": "NA"})
    )
    assert model.predict({"price": "1.234"}) == model.predict({"price": 1234})
    assert stored.features.buckets({"device": "NULL"}) != stored.features.buckets({"device": None})


def test_a_list_of_keys_and_values_is_looked_into():
    pairs = [{"key": "other", "value": {"text": "x"}}, {"key": "city", "value": {"whole": None, "text": "Lund"}}]
    assert FEATURES.buckets({"geo": pairs}) == FEATURES.buckets({"geo.city": "Lund"}) != FEATURES.buckets({})
