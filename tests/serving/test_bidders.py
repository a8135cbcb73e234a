"""The bidder's own wheel, and the Java scorer."""

import json
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from adspark.errors import InputError
from adspark.serving import load
from tests.helpers import ROOT, read_json, write_files

STORED = ROOT / "tests/serving/stored"
OUTPUTS = ("p_conversion", "p_low", "p_high", "expected_conversions", "expected_value")
ODD_VALUES = [
    None,
    "",
    " c7 ",
    "7.0",
    7.0,
    0,
    -0.3,
    2.5,
    1e19,
    1e-7,
    True,
    "TRUE",
    "null",
    "N/A",
    "3",
    "Malmo\u0308",
    "x" * 70,
]


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    if not shutil.which("javac"):
        pytest.skip("javac is not installed")
    folder = tmp_path_factory.mktemp("java")
    sources = [ROOT / "bidder/ConversionModel.java", Path(__file__).with_name("Score.java")]
    subprocess.run(["javac", "-Xlint:all", "-Werror", "-d", folder, *sources], check=True)

    def score(model, rows):
        (folder / "rows").write_text("".join(json.dumps(row) + "\n" for row in rows))
        done = subprocess.run(["java", "-cp", folder, "Score", model, folder / "rows"], capture_output=True, text=True)
        return [json.loads(line) for line in done.stdout.splitlines()] or done.stderr

    return score


def rows_for(model):
    chance, rows = random.Random(0), [{}, {"no feature": 1}]
    for _ in range(400):
        usual = {"device": chance.choice(["phone", "desktop"]), "advertiser_id": f"a{chance.randrange(12)}"}
        usual["campaign_id"] = f"c{chance.randrange(40)}"
        row = {name: chance.randrange(9) for name in model.features.fields} | usual
        name = chance.choice(list(row))
        del row[name]
        rows.append(
            row | {chance.choice([name, name, name.upper().replace("_", " "), "other"]): chance.choice(ODD_VALUES)}
        )
    return rows


def assert_agree(java, folder, rows):
    model = load(folder)
    for row, found in zip(rows, java(folder, rows), strict=True):
        try:
            expected = model.estimate(row)
        except InputError:
            assert found is None, row
        else:
            np.testing.assert_allclose(found, [expected.get(name, np.nan) for name in OUTPUTS], 1e-5, err_msg=str(row))


@pytest.mark.parametrize("name", ["registry", "stc", "rescale", "format-2", "format-3"])
def test_java_agrees_with_python_on_the_stored_models(java, name):
    assert_agree(java, STORED / name, rows_for(load(STORED / name)))


def test_java_reads_odd_names_nested_fields_and_a_decimal_comma(java, tmp_path):
    model = load(STORED / "format-3")
    units = model.advertisers.units | {'Zoë "\\ 😀\x7f': 3.0, "\uff21": 4.0, "a@b.se": 5.0}
    features = replace(model.features, decimal=",", missing=(*model.features.missing, "-1"))
    advertisers = replace(model.advertisers, units=units, column="ad.owner")
    manifest, files = replace(model, features=features, advertisers=advertisers).to_artifact().pack()
    write_files(tmp_path, files | {"manifest.json": json.dumps(manifest, ensure_ascii=False)})
    numbers = ["2,5", "1.200", "1.200,5", "1.2", -1, "-1", 2.5]
    rows = [{"visits": number, "ad": {"owner": name}} for number in numbers for name in [*units, "A@B.SE"][-5:]]
    assert_agree(java, tmp_path, rows)


def test_java_refuses_a_model_that_was_altered(java, tmp_path):
    folder = shutil.copytree(STORED / "format-2", tmp_path / "m")
    (folder / "manifest.json").write_text(json.dumps(read_json(folder / "manifest.json") | {"share_seen": 0.5}))
    assert "truncated or altered" in java(folder, [{}])


@pytest.mark.slow
def test_the_bidders_wheel_needs_only_numpy_and_xxhash(tmp_path):
    subprocess.run(["make", "bidder"], cwd=ROOT, check=True, capture_output=True)
    uv, wheel = Path(sys.executable).with_name("uv"), max((ROOT / "dist").glob("adspark_serving-*.whl"))
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, tmp_path / "v"], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", tmp_path / "v", wheel], check=True)
    installed = {folder.name.partition("-")[0] for folder in (tmp_path / "v").rglob("*.dist-info")}
    assert installed == {"adspark_serving", "numpy", "xxhash"} and wheel.stat().st_size < 100_000
    code = f"from adspark.serving import load; print(load({str(STORED / 'format-2')!r}).predict({{}}))"
    printed = subprocess.check_output([tmp_path / "v/bin/python", "-I", "-c", code], cwd=tmp_path)
    assert float(printed) == pytest.approx(load(STORED / "format-2").predict({}))
