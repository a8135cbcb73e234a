"""Damaged challenge lines and prediction files, against strict parsers written with regular expressions."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from adspark.engine.columns import CLICKED, INVERSE_PROPENSITY, LINE, PLACE, PROBLEM, SET
from adspark.ingest import listing
from adspark.ingest.formats import challenge
from adspark.placement.batches import hashed
from adspark.serving.features import Features
from adspark.serving.placement import Encoding

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"


def damaged(*originals):
    def edit(parts):
        text, at, cut, inserted = parts
        return text[:at] + inserted + text[at + cut :]

    parts = st.tuples(
        st.sampled_from(originals), st.integers(0, 40), st.integers(0, 3), st.text("|lpf:;, .-e019xé", max_size=2)
    )
    return st.lists(parts.map(edit), min_size=300, max_size=300)


def saved(spark, factory, lines):
    file = factory.mktemp("fuzz") / "file.txt"
    file.write_text("\n".join(lines))
    return listing.find(spark, str(file)).files


@settings(max_examples=4)
@given(damaged("12 |l 0.001 |p 12.5|f 0:300 7:1 ", "12 |l 0.999 |p 25|f 7:1.5", "12 |f 0:300 7:1"))
def test_a_challenge_line_is_read_rightly_or_flagged(spark, tmp_path_factory, lines):
    rows = challenge.read(saved(spark, tmp_path_factory, lines), 10, "utf-8")
    found = hashed(rows, Encoding(Features(), "features", True, ()), numeric=True).orderBy(PLACE, LINE).collect()
    for line, row in zip(lines, found, strict=True):
        strict = re.fullmatch(
            rf" *([^ |]+) *(?:\|l +({NUMBER}) *\|p +({NUMBER}) *)?\|f *(?:\d+:{NUMBER}(?: +|$))*", line
        )
        label, inverse = (float(strict[2]), float(strict[3])) if strict and strict[2] else (None, None)
        if strict and (label is None or {0.001: 1, 0.999: 10}.get(label, 1e101) <= inverse <= 1e100):
            expected = strict[1], label and label == 0.001, inverse, None
            assert (row[SET], row[CLICKED], row[INVERSE_PROPENSITY], row[PROBLEM]) == expected, line
        else:
            assert row[PROBLEM], line


@settings(max_examples=4)
@given(damaged("0:8.25,1:-1e-5,2:850115.0"))
def test_a_prediction_is_read_rightly_or_is_null(spark, tmp_path_factory, lines):
    found = challenge.read_predictions(saved(spark, tmp_path_factory, [f"{k};{line}" for k, line in enumerate(lines)]))
    cells = found.toPandas().groupby(SET)
    for k, line in enumerate(lines):
        strict = [re.fullmatch(rf" *(-?\d+) *: *({NUMBER}) *", cell) for cell in line.rstrip(", ").split(",")]
        read = cells.get_group(str(k))[["position", "score"]]
        if all(cell and abs(float(cell[2])) < 1e300 for cell in strict):
            assert read.values.tolist() == [[int(cell[1]), float(cell[2])] for cell in strict], line
        else:
            assert read.isna().any(axis=None), line
