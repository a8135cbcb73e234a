"""Values as Spark reads them, against the Spark-free twin and against known answers."""

import math
from datetime import date
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from adspark import api, times
from adspark.engine.columns import BUCKETS
from adspark.errors import InputError
from adspark.ingest import dialect, timestamps, values
from adspark.ingest.dialect import Dialect
from adspark.ingest.hashing import with_buckets
from adspark.serving import load
from adspark.serving.features import Features
from tests.helpers import rows_of

FEATURES = Features(("text", "whole", "real"), ("size",), (("text", "size"), ("whole", "real", "text")))
texts = st.one_of(st.none(), st.text(max_size=40), st.sampled_from(["7.0", " 7 ", "TRUE", "-0.00", "1.50", "null"]))
reals = st.one_of(
    st.none(), st.floats(), st.integers(-99, 99).map(float), st.integers(-70, 70).map(lambda k: 2 ** (k / 2))
)
AWKWARD = ["a" * n for n in range(1, 8)] + ["é", "e\u0301", "🙂", "", None], [-1.0, 0.0, 0.3, 1.2e6, math.nan] * 3


@settings(max_examples=6)
@given(st.lists(st.tuples(texts, st.none() | st.integers(-(2**63), 2**63 - 1), reals, reals), min_size=60, max_size=60))
@example([(text, 7, size, size) for text, size in zip(*AWKWARD, strict=False)])
def test_spark_and_the_scorer_hash_alike(spark, rows):
    frame = spark.createDataFrame(rows, "text string, whole long, real double, size double")
    raw = rows_of(spark, FEATURES.fields, frame)
    found = [row[0] for row in with_buckets(raw, FEATURES).select(BUCKETS).collect()]
    assert found == [FEATURES.buckets(dict(zip(frame.columns, row, strict=True))) for row in rows]


click = st.fixed_dictionaries(
    {
        "advertiser_id": st.sampled_from(["a1", "a2", None]),
        "campaign_id": st.integers(0, 400).map("c{}".format),
        "device": st.sampled_from(["phone", "tv", " phone", ""]) | texts,
        **dict.fromkeys(["country", "publisher", "segment"], st.none() | st.integers(0, 40)),
        **dict.fromkeys(["visits", "hours_since_visit"], reals),
    }
)


@settings(max_examples=3)
@given(st.lists(click, min_size=50, max_size=50))
def test_the_scorer_equals_predict(spark, model, rows):
    scorer = load(model)
    kinds = ["string"] * 3 + ["long"] * 3 + ["double"] * 2
    schema = ", ".join(f"{name} {kind}" for name, kind in zip(scorer.features.fields, kinds, strict=True))
    found = [row.p_conversion for row in api.predict(spark.createDataFrame(rows, schema), scorer).collect()]
    np.testing.assert_allclose([scorer.predict(row) for row in rows], found, atol=1e-6)
    np.testing.assert_allclose(scorer.predict_many(rows), found, atol=1e-6)


def test_one_value_has_one_text_whatever_its_type(spark):
    row = (7, 7, "7", 7.0, Decimal("7.00"), "7.0", 0.1, True, date(2025, 3, 1))
    frame = spark.createDataFrame(
        [row], "a int, b long, c string, d double, e decimal(5,2), f string, g float, h boolean, i date"
    )
    assert list(frame.select(*(values.text(frame, name) for name in frame.columns)).first()) == ["7"] * 6 + [
        "0.1",
        "true",
        "2025-03-01",
    ]
    assert len({tuple(Features(("c",)).buckets({"c": value})) for value in (*row[:6], np.int32(7))}) == 1


def column(spark, cells):
    return spark.createDataFrame([(cell,) for cell in cells], "x string")


def test_the_usual_spellings_of_a_time(spark):
    same = [
        *("2025-03-14T15:09:00Z", "2025-03-14 15:09", "2025-3-14 15:09:00.000", "2025-03-14T16:09:00+01:00"),
        *("2025-03-14 10:09:00 -0500", "2025-03-14 15:09:00 UTC", "2025/03/14 15:09", "20250314T150900Z"),
        *("14.03.2025 15:09", "14/03/2025 3:09 PM", "14 Mar 2025 15:09", "14-Mar-25 15:09", " 2025-03-14t15:09:00z "),
        *("March 14, 2025 at 3:09 pm", "Fri, 14 Mar 2025 15:09:00 GMT", "1741964940", "1741964940000", "1741964940.0"),
        *("45730.63125", "45730,631251"),
    ]
    unreadable = ["2025", "12:30", "now", "2025-02-30", "2025-03-14 25:00", "730.6", "2025-03-14 15:09 EST", ""]
    frame = column(spark, [*same, "2025-03-14 12:09 AM", *unreadable])
    found = [row[0] for row in frame.select(timestamps.instant(frame, "x", "day_first", "UTC")).collect()]
    assert found == [times.parse("2025-03-14T15:09")] * len(same) + [times.parse("2025-03-14T00:09")] + [None] * len(
        unreadable
    )


def test_a_declared_zone_applies_only_to_times_without_an_offset(spark):
    frame = column(spark, ["2025-07-01 08:00", "2025-07-01T12:00:00Z", "2025-07-01 14:00+02:00", "1751371200"])
    found = frame.select(timestamps.instant(frame, "x", None, "America/New_York")).collect()
    assert {row[0] for row in found} == {times.parse("2025-07-01T12:00")}


@pytest.mark.parametrize(
    ("cells", "order"), [(["01/03/2025", "13/03/2025"], "day_first"), (["03/13/2025"], "month_first")]
)
def test_the_column_settles_the_order_of_day_and_month(spark, cells, order):
    assert dialect.detect(column(spark, cells), "clicks", ["x"], []) == Dialect(order)


def test_what_is_ambiguous_names_the_key_to_set(spark):
    with pytest.raises(InputError, match=r"01/03/2025.*clicks\.time_format"):
        dialect.detect(column(spark, ["01/03/2025", "02/03/2025"]), "clicks", ["x"], [])
    with pytest.raises(InputError, match=r"1,234.*clicks\.decimal"):
        dialect.detect(column(spark, ["1,234", "12"]), "clicks", [], ["x"])


def test_with_no_mark_settled_an_ambiguous_number_is_unreadable(spark):
    frame = column(spark, ["12", "1.25", "1.250", "1,250"])
    assert [row[0] for row in frame.select(values.number(frame, "x", None)).collect()] == [12, 1.25, None, None]


@pytest.mark.parametrize("mark", ".,")
def test_numbers_as_spreadsheets_show_them(spark, mark):
    shown = {"(1.5)": -1.5, "1.5-": -1.5, "($2)": -2, "１２.５": 12.5, "12.5%": 0.125, "1%0": None, "(-1)": None}
    frame = column(spark, [text.replace(".", mark) for text in shown])
    assert dialect.detect(frame, "clicks", [], ["x"]) == Dialect(decimal=mark)
    assert [row[0] for row in frame.select(values.number(frame, "x", mark)).collect()] == list(shown.values())


def test_decimal_commas_are_settled_and_read(spark):
    frame = column(spark, ["1,5", "1,234", "1.234,5", "2 000", "−3", "7d"])
    assert dialect.detect(frame, "clicks", [], ["x"]) == Dialect(decimal=",")
    assert [row[0] for row in frame.select(values.number(frame, "x", ",")).collect()] == [
        1.5,
        1.234,
        1234.5,
        2000,
        -3,
        None,
    ]
