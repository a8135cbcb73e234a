import pandas as pd
import pytest

from tests.helpers import write_files

CLICKS = "at,user,id\n2025-01-01 10:00:07,Ann@x.se,c1\n2025-01-03 10:00:07,ann@x.se,c2\n2025-01-03 11:00:07,bo,c3\n"
ORDERS = """at,user,id
2024-12-31 10:00:07,ann@x.se,o0
2025-01-04 10:00:07,ann@x.se,o1
2025-01-04 12:00:07,ann@x.se,o1
2025-01-05 10:00:07,ann@x.se,o2
2025-01-23 10:00:07,ann@x.se,o3
2025-03-02 10:00:07,ann@x.se,o4
"""
KEYS = 'time = "at"\nuser = "user"\nid = "id"\n'
CONFIG = f'[clicks]\npath = "c.csv"\n{KEYS}[conversions]\npath = "o.csv"\n{KEYS}[attribution]\nwindow_days = 7\n'


@pytest.mark.slow
def test_each_of_a_users_events_has_its_fate(cli, tmp_path):
    write_files(tmp_path, {"c.csv": CLICKS, "o.csv": ORDERS, "c.toml": CONFIG})
    common = ["--config", tmp_path / "c.toml", "--as-of", "2025-03-01"]
    assert [line.strip() for line in cli("trace", *common, "--user", "ANN@x.se").out.splitlines()[1::2]] == [
        "unmatched: this user had no earlier click for this advertiser",
        "did not convert",
        "converted after 1 day",
        "attributed to click c2, 1 day before",
        "left out: an earlier row has the same id",
        "a repeat: click c2, 2 days before, had converted already",
        "too late for click c2, 20 days before: the window is 7 days",
        "not yet known at the cut-off",
    ]
    cli("attribute", *common, "--out", tmp_path / "out")
    found = pd.read_parquet(tmp_path / "out/conversions").sort_values("time")
    assert found.status.tolist() == ["unmatched", "attributed", "duplicate", "repeat", "too_late", "after_as_of"]
    assert found.click_id.tolist() == [None, "c2", None, "c2", "c2", None]
    assert found.delay_days.dropna().tolist() == [1, 2, 20]
