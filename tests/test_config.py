import subprocess
import sys

import pytest

from adspark import times
from adspark.config import base, conversion, placement
from adspark.errors import InputError
from tests.helpers import ROOT

JOINED = '[clicks]\npath = "clicks.csv"\ntime = "at"\nconversion_time = "bought_at"\n'


def load(tmp_path, text):
    (tmp_path / "config.toml").write_bytes(text.encode())
    return base.load(conversion.Config, str(tmp_path / "config.toml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOINED + 'campain = "c"', "clicks: unknown key 'campain'. Did you mean 'campaign'"),
        (JOINED + "[feature]", "Did you mean 'features'"),
        (JOINED + "[features]\nbits = 40", "features.bits.*28"),
        (JOINED + '[features]\ncategorical = ["Bought_At"]', "is a leak"),
        (JOINED + '[features]\ncrosses = [["a", "converted"]]', "is a leak"),
        (JOINED + f"[features]\nnumeric = {[f'n{k}' for k in range(1001)]}", "limit of 1,000"),
        (JOINED + 'time_zone = "EST"', "America/New_York"),
        (JOINED.replace('time = "at"\n', ""), "clicks.time is required"),
        (JOINED.replace("conversion_time", "user"), r"either \[conversions\]"),
        (JOINED.replace('"at"', "“at”"), "straight quotes"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    clean = load(tmp_path, JOINED)
    assert clean.clicks.path == f"file:{tmp_path}/clicks.csv"
    assert (
        load(tmp_path, "\ufeff" + JOINED.replace("\n", "\r\n").replace("[clicks]\r\npath", "[Clicks]\r\nPath")) == clean
    )


def test_the_example_configs_load():
    assert len(base.load(conversion.Config, str(ROOT / "conf/criteo.toml")).features.definition.tokens) == 153
    example = base.load(placement.Config, str(ROOT / "conf/placement.toml"))
    assert example.policy.model_dump() == placement.Policy().model_dump()
    assert example.training.model_dump() == placement.Training().model_dump()


def test_times_on_the_command_line():
    assert {times.parse(text) for text in ("2025-03-01", "2025-03-01T01:00+01:00", "1740787200")} == {
        1740787200 * 10**6
    }
    for text in ("01/03/2025", "20250301", "1740787200000"):
        with pytest.raises(InputError):
            times.parse(text)


@pytest.mark.parametrize(
    ("environment", "message"), [({"PATH": ""}, "needs Java 17"), ({"SPARK_REMOTE": "local"}, "Spark Connect")]
)
def test_a_missing_java_or_spark_connect_gets_one_sentence(tmp_path, environment, message):
    command = [sys.executable, "-m", "adspark", "demo"]
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2 and message in result.stderr and result.stderr.count("\n") == 1
