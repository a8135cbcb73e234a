import bz2
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from adspark import formats, times
from adspark.config import base
from adspark.config.base import Table
from adspark.config.conversion import Config, Log
from adspark.conversion.logs import Logs
from adspark.errors import InputError
from adspark.frames import events, timestamps
from adspark.frames.columns import PROBLEM, SIDE, TIME

CLEAN = "user,time,ad\n007,2025-03-01,é\n8,2025-03-02,b\n"
ROWS = [("007", "2025-03-01", "é"), ("8", "2025-03-02", "b")]
NAMES = ["user", "time", "ad"]
JSON = "".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n\n" for row in ROWS)


def read(spark, folder, files, **keys):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return formats.read(spark, Table(path=str(folder), **keys), "clicks", NAMES)


def test_files_as_people_save_them_give_the_clean_rows(spark, tmp_path):
    forms = {
        "bom.csv": "\ufeff" + CLEAN,
        "crlf.CSV": CLEAN.replace("\n", "\r\n"),
        "cr.csv": CLEAN.replace("\n", "\r"),
        "semicolons.csv": "sep=;\n" + CLEAN.replace(",", ";"),
        "tabs.tsv": CLEAN.replace(",", "\t").rstrip(),
        "title.csv": "Clicks report,,\nMarch 2025\n\n" + CLEAN,
        "blank rows.csv": CLEAN.replace("\n", "\n\n,,\n"),
        "headers [1].csv": CLEAN.replace("user,time,ad", " User , TIME,Ad "),
        "order.csv": 'ad,user,time\n"é",007,2025-03-01\nb,8,2025-03-02\n',
        "trailing.csv": CLEAN.replace("\n", ",\n"),
        "day=1/packed.csv.gz": gzip.compress(CLEAN.encode()),
        "day=2/packed.csv.bz2": bz2.compress(CLEAN.encode()),
    }
    found = read(
        spark, tmp_path, forms | {"empty.csv": "", "header.csv": "user,time,ad\n", "_SUCCESS": "", ".x.crc": "x"}
    )
    rows = found.select(*NAMES, PROBLEM, "day").collect()
    assert sorted(row[:4] for row in rows) == sorted([(*row, None) for row in ROWS] * len(forms))
    assert {row.day for row in rows} == {None, "1", "2"}


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("a.csv", CLEAN.encode("utf-16"), "UTF-16"),
        ("a.csv", CLEAN.encode("cp1252"), "windows-1252"),
        ("a.jsonl", JSON, "utf8"),
    ],
    ids=["utf-16", "windows-1252", "jsonl"],
)
def test_declared_encodings_and_json_lines(spark, tmp_path, name, content, encoding):
    assert [
        tuple(row) for row in read(spark, tmp_path, {name: content}, encoding=encoding).select(*NAMES).collect()
    ] == ROWS


def test_quotes_and_ragged_rows(spark, tmp_path):
    text = 'user,time,ad\n1,t,"a ""b"", c"\n2,t,"two\nlines"\n'
    found = read(spark, tmp_path, {"a.csv": text, "b.csv": "user,time,ad\n3,t\n4,t,a,b\n5,t,a\n"}).orderBy("user")
    rows = found.select("ad", F.col(PROBLEM).isNotNull()).collect()
    assert [tuple(row) for row in rows] == [
        ('a "b", c', False),
        ("two\nlines", False),
        (None, True),
        ("a", True),
        ("a", False),
    ]


def test_a_large_clean_file_is_split_between_tasks(spark, tmp_path):
    assert read(spark, tmp_path, {"a.csv": CLEAN + '9,2025-03-02,"b"\n' * 600_000}).rdd.getNumPartitions() > 1


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": CLEAN.encode("cp1252")}, "a.csv is not UTF-8.*encoding"),
        ({"a.csv": (CLEAN + "9,t,b\n" * 20_000).encode() + b"9,t,\xe9\n"}, "a.csv is not UTF-8.*encoding"),
        ({"a.csv": CLEAN.replace("user", "users")}, "a.csv has no column 'user'. Did you mean 'users'"),
        ({"a.csv": CLEAN + '9,"t,b\n' + "9,t,b\n" * 3}, "a.csv has a quote that is not closed"),
        ({"a.csv": CLEAN + "x" * 3 * 2**20}, "a.csv has a line of over 1 MiB"),
        ({"a.csv.gz": gzip.compress(CLEAN.encode())[:-12]}, "Can't read.*a.csv.gz"),
        ({"a.parquet": CLEAN}, "a.parquet is not a whole Parquet file"),
        ({"a.json": json.dumps([{"user": 1}], indent=1)}, "JSON Lines"),
        ({"a.xlsx": "PK"}, "Save it as CSV or Parquet"),
        ({"_SUCCESS": ""}, "no data"),
    ],
)
def test_what_cannot_be_read_is_named(spark, tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(spark, tmp_path, files)


def test_one_instant_in_every_form(spark, tmp_path):
    instant = times.parse("2025-03-01T06:00:01")
    forms = [
        pa.array([instant], pa.timestamp("us", zone)).cast(pa.timestamp(unit, zone))
        for unit in ("ms", "ns")
        for zone in (None, "UTC")
    ]
    forms += [pa.array([value]) for value in ("2025-03-01T07:00:01+01:00", instant // 10**6, instant // 10**3)]
    for k, form in enumerate(forms):
        pq.write_table(pa.table({"time": form}), tmp_path / f"{k}.parquet")
    frame = formats.read(spark, Table(path=str(tmp_path)), "clicks", ["time"])
    assert [row[0] for row in frame.select(timestamps.instant(frame, "time", None, "UTC")).collect()] == [instant] * 7

    millis = formats.read(spark, Table(path=str(tmp_path / "6.parquet")), "clicks", ["time"])
    read_as = {
        unit: events.conversions(millis, Log(path="-", time="time", time_format=unit)).first()
        for unit in ("epoch_millis", "epoch_seconds")
    }
    assert read_as["epoch_millis"][TIME] == instant
    assert "time_format" in read_as["epoch_seconds"][PROBLEM]


def test_the_criteo_layout_needs_only_a_path(spark, tmp_path):
    fields = "\t".join(["1", "", "-1", "0", "-1", "3", "2000000", "", *["0a1b2c3d"] * 8, ""])
    (tmp_path / "data.txt").write_text(f"0\t\t{fields}\n5\t70\t{fields}\n")
    config = base.build(Config, {"clicks": {"path": str(tmp_path / "data.txt"), "format": "criteo"}})
    found = Logs.read(spark, config).events().select(SIDE, TIME, PROBLEM).collect()
    assert sorted(map(tuple, found)) == [
        ("clicks", 0, None),
        ("clicks", 5_000_000, None),
        ("conversions", 70_000_000, None),
    ]
    assert (len(config.features.definition.tokens), config.clicks.campaign) == (17, "c3")
