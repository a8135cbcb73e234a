import bz2
import gzip
import json
import os
import subprocess
import sys
import unicodedata
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.config.logs import Log
from adspark.conversion.logs import Logs
from adspark.engine.columns import PROBLEM, SIDE, TIME
from adspark.errors import InputError
from adspark.ingest import accents, events, timestamps
from adspark.ingest.dialect import Dialect
from adspark.ingest.partitions import Period
from tests.helpers import rows_of, write_files

CLEAN = "user,time,ad\n007,2025-03-01,é\n8,2025-03-02,b\n"
ROWS = [("007", "2025-03-01", "é"), ("8", "2025-03-02", "b")]
NAMES = ["user", "time", "ad"]
JSON = "".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n\n" for row in ROWS)


def read(spark, folder, files, **keys):
    write_files(folder, files)
    return rows_of(spark, NAMES, path=str(folder), **keys)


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
        "totals.csv": CLEAN + "Total,,2\n",
        "decomposed.csv": unicodedata.normalize("NFD", CLEAN),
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
        ("a.jsonl", JSON.replace(r"\u00e9", r"e\u0301"), "utf8"),
    ],
    ids=["utf-16", "windows-1252", "jsonl"],
)
def test_declared_encodings_and_json_lines(spark, tmp_path, name, content, encoding):
    assert [
        tuple(row) for row in read(spark, tmp_path, {name: content}, encoding=encoding).select(*NAMES).collect()
    ] == ROWS


def test_every_character_that_composition_can_change_is_looked_for(spark):
    characters = [chr(code) for code in range(0x30000) if unicodedata.category(chr(code)) != "Cs"]
    changing = {c for c in characters if unicodedata.combining(c) or not unicodedata.is_normalized("NFC", c)}
    changing |= {
        part for c in characters if unicodedata.is_normalized("NFC", c) for part in unicodedata.normalize("NFD", c)[1:]
    }
    changing = {c for c in changing if unicodedata.ucd_3_2_0.category(c) != "Cn"}  # Java's tables may be older
    assert spark.range(1).select(F.regexp_replace(F.lit("".join(changing)), accents.UNSETTLED, "")).first()[0] == ""


def test_a_table_is_composed_before_it_is_filtered_unless_the_model_was_not(spark):
    names = [unicodedata.normalize("NFD", name) for name in ("Malmö", "서울")]
    frame = spark.createDataFrame([(names[0], names), ("Lund", None)], "city string, tokens array<string>")
    found = rows_of(spark, ["tokens"], frame, where="city = 'Malmö'")
    assert [row[:2] for row in found.collect()] == [("Malmö", ["Malmö", "서울"])]
    assert rows_of(spark, ["city"], frame, nfc=False).first().city == names[0]


def test_a_filter_may_name_a_nested_field(spark):
    frame = spark.createDataFrame([(("geo.city",),), (("Lund",),)], "geo struct<city: string>")
    assert rows_of(spark, [], frame, where="Geo.city = 'geo.city'").first()["geo.city"] == "geo.city"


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_line_larger_than_the_heap_is_refused(tmp_path):
    start = CLEAN + "9,t,b\n" * 20_000
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(start.encode()) + gzip.compress(b"x" * 2**20) * 2000)
    command = [sys.executable, "-m", "adspark", "init", "--clicks", tmp_path]
    ended = subprocess.run(command, env=os.environ | {"ADSPARK_DRIVER_MEMORY": "600m"}, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1) and "a line of over 1 MiB" in ended.stderr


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
    frame = rows_of(spark, ["time"], path=str(tmp_path))
    assert [row[0] for row in frame.select(timestamps.instant(frame, "time", None, "UTC")).collect()] == [instant] * 7

    millis = rows_of(spark, ["time"], path=str(tmp_path / "6.parquet"))
    read_as = {
        unit: events.typed(millis, Log(time="time"), "conversions", Dialect(unit)).first()
        for unit in ("epoch_millis", "epoch_seconds")
    }
    assert read_as["epoch_millis"][TIME] == instant
    assert "time_format" in read_as["epoch_seconds"][PROBLEM]


def test_the_criteo_layout_needs_only_a_path(spark, tmp_path):
    fields = "\t".join(["1", "", "-1", "0", "-1", "3", "2000000", "", *["0a1b2c3d"] * 8, ""])
    (tmp_path / "data.txt").write_text(f"0\t\t{fields}\n5\t70\t{fields}\n")
    config = base.build(Config, {"clicks": {"path": str(tmp_path / "data.txt"), "format": "criteo"}})
    with ExitStack() as cleanup:
        found = Logs.of(spark, config, None).read(Period(), cleanup).events.select(SIDE, TIME, PROBLEM).collect()
    assert sorted(map(tuple, found)) == [
        ("clicks", 0, None),
        ("clicks", 5_000_000, None),
        ("conversions", 70_000_000, None),
    ]
    assert (len(config.features.definition.tokens), config.clicks.campaign) == (17, "c3")
