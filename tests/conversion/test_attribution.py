import time

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyspark.sql import functions as F

from adspark import api, times
from adspark.conversion import attribution, screening
from adspark.engine.columns import ADVERTISER, CONTENT, DELAY, ID, PROBLEM, SEEN, SIDE, STATUS, TIME, USER, WINDOW
from tests.helpers import read_json

AS_OF, WINDOW_DAYS = 10, 3
TWO_LOGS = {side: {"time": "t", "user": "u", "id": "i"} for side in ("clicks", "conversions")}
SCHEMA = f"{USER} string, {ADVERTISER} string, {SIDE} string, {TIME} long, {SEEN} long, {ID} string, {CONTENT} long"
event = st.tuples(
    st.sampled_from(["a", "b", None]),
    st.sampled_from("xy"),
    st.sampled_from(["clicks", "conversions"]),
    st.integers(0, 11),
    st.sampled_from([0, 0, 0, 2]),
    st.sampled_from([None, None, "1", "2"]),
)


def brute_force(events):
    """The rules, one pair of events at a time. Returns each event's status and delay."""
    status, delay, ids = {}, {}, set()
    for user, advertiser, side, _, seen, key, number in sorted(events, key=lambda e: (e[3], e[4], e[0] or "", e[6])):
        if seen >= AS_OF or user is None:
            status[number] = "after_as_of" if seen >= AS_OF else "anonymous"
        elif key and (side, advertiser, key) in ids:
            status[number] = "duplicate"
        else:
            ids.add((side, advertiser, key))
    live = sorted((e for e in events if e[6] not in status), key=lambda e: (e[3], e[5] or "", e[6]))
    for user, advertiser, side, at, _, _, number in live:
        earlier = [e for e in live if e[:3] == (user, advertiser, "clicks") and e[3] <= at]
        if side == "clicks" or not earlier:
            status[number] = "kept" if side == "clicks" else "unmatched"
        elif at - earlier[-1][3] > WINDOW_DAYS:
            status[number] = "too_late"
        elif earlier[-1][6] in delay:
            status[number] = "repeat"
        else:
            status[number], delay[earlier[-1][6]] = "attributed", (at - earlier[-1][3]) * times.DAY
    return {number: (found, delay.get(number)) for number, found in status.items()}


@pytest.mark.parametrize("click_ids_repeat", [True, pytest.param(False, marks=pytest.mark.slow)])
@settings(max_examples=4)
@given(st.lists(st.lists(event, max_size=25), min_size=25, max_size=25), st.integers(1, 5))
def test_attribution_equals_a_brute_force_loop(spark, click_ids_repeat, logs_drawn, partitions):
    """Each example is 25 separate logs, told apart by their advertisers."""
    flat = [
        (user, f"{k}{advertiser}", side, at, at + lag, key if click_ids_repeat or side != "clicks" else None)
        for k, log in enumerate(logs_drawn)
        for user, advertiser, side, at, lag, key in log
    ]
    events = [(*e, number) for number, e in enumerate(flat)]
    frame = spark.createDataFrame(events, SCHEMA).withColumns({name: F.col(name) * times.DAY for name in (TIME, SEEN)})
    frame = frame.withColumn(PROBLEM, F.lit(None).cast("string")).repartition(partitions)
    frame = screening.screened(frame, api.config(**TWO_LOGS), AS_OF * times.DAY, 0, 0)
    found = (
        attribution.attribute(frame.withColumn(WINDOW, F.lit(WINDOW_DAYS * times.DAY)))
        .select(CONTENT, STATUS, DELAY)
        .collect()
    )
    assert {number: (status, delay) for number, status, delay in found} == brute_force(events)


def test_a_bot_is_attributed_by_sorting_and_not_by_pairs(spark):
    is_click = F.col("id") % 11 != 10
    columns = {USER: F.lit("bot"), ADVERTISER: F.lit(""), SIDE: F.when(is_click, "clicks").otherwise("conversions")}
    columns |= dict.fromkeys((TIME, SEEN, CONTENT), F.col("id")) | dict.fromkeys(
        (ID, STATUS), F.lit(None).cast("string")
    )
    labelled = attribution.attribute(spark.range(110_000).withColumns(columns | {WINDOW: F.lit(times.DAY)}))
    assert dict(labelled.groupBy(STATUS).count().collect()) == {"kept": 100_000, "attributed": 10_000}
    assert "Join" not in labelled._jdf.queryExecution().executedPlan().toString()


ZEROS = "00000000-0000-0000-0000-000000000000"
CLICKS = f"""\
id,user,time
1a,last,2024-10-01 00:00:01
1b,last,2024-10-01 00:00:02
2,early,2024-10-01 10:00:05
3,instant,2024-10-01 10:00:00
4a,edge,2024-10-01 00:00:00
4b,late,2024-10-01 00:00:00
5b,tie,2024-10-01 00:00:00
5a,tie,2024-10-01 00:00:00
6a,,2024-10-01
6b,"",2024-10-01
6c,{ZEROS},2024-10-01
8,slow,2024-11-08
10,clock,2024-11-03 01:30-04:00
12a,007,2024-10-01
12b,1234567890123456789,2024-10-01
future,last,2024-11-10
broken,last,yesterday
"""
CONVERSIONS = f"""\
id,user,time,loaded
a,last,2024-10-01 00:00:03,2024-10-02
b,last,2024-10-01 00:00:04,2024-10-02
c,early,2024-10-01 10:00:00,2024-10-02
d,instant,2024-10-01 10:00:00,2024-10-02
e,edge,2024-10-31 00:00:00,2024-11-02
f,late,2024-10-31 00:00:01,2024-11-02
g,tie,2024-10-02,2024-10-02
g,tie,2024-10-02,2024-10-03
g,tie,2024-10-02,2024-10-04
h,,2024-10-02,2024-10-02
i,{ZEROS},2024-10-02,2024-10-02
j,slow,2024-11-09,2024-11-12
k,clock,2024-11-03 01:10-05:00,2024-11-04
l,7,2024-10-02,2024-10-02
m,1234567890123456788,2024-10-02,2024-10-02
"""
KEYS = 'time = "time"\nuser = "user"\nid = "id"'


def test_the_awkward_cases_are_labelled_and_every_row_is_accounted_for(cli, tmp_path, monkeypatch):
    (tmp_path / "clicks.csv").write_text(CLICKS)
    (tmp_path / "conversions.csv").write_text(CONVERSIONS)
    text = (
        f'[clicks]\npath = "clicks.csv"\n{KEYS}\n[conversions]\npath = "conversions.csv"\n{KEYS}\nreceived = "loaded"\n'
    )
    (tmp_path / "config.toml").write_text(text)
    command = ["attribute", "--config", tmp_path / "config.toml", "--as-of", "2024-11-10", "--out", tmp_path / "out"]
    message = cli(*command, status=2).err
    assert all(part in message for part in ("1 of 16 clicks", "clicks.csv", "'time'", "yesterday", "max_invalid_share"))
    assert not (tmp_path / "out").exists()

    (tmp_path / "config.toml").write_text(text + "[checks]\nmax_invalid_share = 0.1\n")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Kolkata")
        time.tzset()
        cli(*command)
    time.tzset()
    clicks = pd.read_parquet(tmp_path / "out/clicks").set_index("id")
    seconds = (clicks.delay_days[clicks.converted] * 86400).to_dict()
    assert seconds == pytest.approx({"1b": 1, "3": 0, "4a": 30 * 86400, "5b": 86400, "10": 2400})
    assert clicks.delay_days[~clicks.converted].isna().all()
    assert clicks.elapsed_days["8"] == 2
    summary = read_json(tmp_path / "out/summary.json")
    assert summary["clicks"] == {"read": 17, "kept": 12, "duplicate": 0, "anonymous": 3, "invalid": 1, "after_as_of": 1}
    counts = {"attributed": 5, "repeat": 1, "too_late": 1, "unmatched": 3, "duplicate": 2, "anonymous": 2}
    assert summary["conversions"] == {"read": 15, "invalid": 0, "after_as_of": 1} | counts
    rejected = pd.read_parquet(tmp_path / "out/rejected")
    assert rejected.status.value_counts().to_dict() == {"anonymous": 5, "duplicate": 2, "invalid": 1}
    assert rejected.reason.notna().all() and "yesterday" in rejected.row[rejected.status == "invalid"].item()


def test_a_numeric_user_matches_its_text_and_only_that(spark):
    big = 1234567890123456789
    clicks = spark.createDataFrame([(42, 100), (7, 100), (big, 100), (big + 2, 100)], "user long, at long")
    conversions = spark.createDataFrame(
        [(user, 200) for user in ("42", "007", str(big + 1), str(big + 2))], "user string, at long"
    )
    keys = {"time": "at", "user": "user", "time_format": "epoch_seconds"}
    found = api.attribute(clicks, conversions, api.config(clicks=keys, conversions=keys), as_of=1000)
    assert dict(found.select("user", "converted").collect()) == {42: True, 7: False, big: False, big + 2: True}
