"""Logs as real systems export them. Each holds the same 200 clicks, of which 40 convert."""

import json
import logging

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from adspark import api
from adspark.errors import InputError
from adspark.ingest import listing
from adspark.ingest.formats import header
from tests.helpers import config_of, counted, labels, read_json, rows_of, shop, write_files

CLICKS, ORDERS = shop()


def listed(spark, path):
    return sorted(file.uri.removeprefix("file:") for file in listing.find(spark, str(path)).files)


@pytest.mark.slow
def test_a_delta_table_is_read_through_its_log(spark, tmp_path):
    table = tmp_path / "a table"
    write_deltalake(table, CLICKS[:100], partition_by=["ad"])
    write_deltalake(table, CLICKS[100:].assign(newer="x"), partition_by=["ad"], mode="append", schema_mode="merge")
    DeltaTable(table).optimize.compact(partition_filters=[("ad", "=", "c0")])
    DeltaTable(table).delete("user = 'u001'")
    found = rows_of(spark, ["user", "ad", "newer"], path=str(table)).toPandas()
    assert sorted(found.user) == sorted(set(CLICKS.user) - {"u001"}) and found.newer.count() == 100
    current = [path for path in listed(spark, table) if "ad=c0" in path]
    assert len(current) == 1 < len(list(table.glob("ad=c0/*")))
    assert listed(spark, table / "ad=c0") == listed(spark, table / "ad=c0/*.parquet") == current
    assert listed(spark, tmp_path) == listed(spark, table)


def test_a_delta_table_whose_files_are_not_its_rows_is_refused(spark, tmp_path):
    write_deltalake(tmp_path, CLICKS, configuration={"delta.enableDeletionVectors": "true"})
    with pytest.raises(InputError, match=r"Delta table with deletionVectors.*`table`"):
        listed(spark, tmp_path)


@pytest.mark.parametrize(
    ("marker", "kind"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("delta_0000001_0000001/b", "Hive"),
    ],
)
def test_other_transaction_logs_are_refused_by_name(spark, tmp_path, marker, kind):
    write_files(tmp_path, {marker: "x", "data/a.parquet": "x"})
    for path in [tmp_path] + [tmp_path / "data"] * (kind != "Hive"):
        with pytest.raises(InputError, match=kind):
            listed(spark, path)


def test_a_streaming_sink_gives_only_what_it_committed(spark, tmp_path):
    write_files(tmp_path, {"in/a.txt": "one\n"})
    stream = spark.readStream.text(str(tmp_path / "in")).writeStream.trigger(availableNow=True)
    stream.start(str(tmp_path / "out"), "text", checkpointLocation=str(tmp_path / "state")).awaitTermination()
    committed = listed(spark, tmp_path / "out")
    write_files(tmp_path, {"out/part-of-a-failed-task.txt": "one\n"})
    assert listed(spark, tmp_path / "out") == committed and len(committed) == 1


@pytest.mark.slow
def test_a_catalog_table_is_read_without_its_old_partitions(spark, tmp_path):
    old = CLICKS[:5].assign(at=CLICKS["at"] - pd.to_timedelta(range(400, 600), unit="D"))
    frame = spark.createDataFrame(pd.concat([CLICKS, old])).selectExpr("*", "string(date(at)) as day")
    frame.write.partitionBy("day").option("path", str(tmp_path / "table")).saveAsTable("clicks_table")
    next(min((tmp_path / "table").glob("day=*")).glob("*.parquet")).write_bytes(b"never opened")
    write_files(tmp_path, {"orders/a.csv": ORDERS.to_csv(index=False)})
    config = config_of(tmp_path, {"path": None, "table": "default.clicks_table"}, store={"path": "store"})
    assert counted(labels(spark, config, "2025-03-01")) == (200, 40)
    with pytest.raises(InputError, match="Can't open the table 'nowhere'"):
        rows_of(spark, table="nowhere")


def test_objects_end_to_end_are_all_read(spark, tmp_path):
    objects = [json.dumps({"n": f"{k}", "note": '}{ "a"},{', "items": [{"a": 1}, {"a": 2}]}) for k in range(9)]
    files = {
        "a": "".join(objects[:3]),
        "b": ", ".join(objects[3:6]),
        "c": "\n".join(objects[6:]),
        "d": objects[0] + '{"n": "9',
    }
    write_files(tmp_path, files)
    found = rows_of(spark, ["n"], path=str(tmp_path)).select("n", "note").collect()
    assert sorted(row.n or "broken" for row in found) == ["0", *map(str, range(9)), "broken"]
    assert {row.note for row in found} == {'}{ "a"},{', None}


def test_quotes_compression_and_odd_names_give_the_clean_rows(spark, tmp_path):
    values = ['27" monitor', '"red", large', "C:\\", "two\nlines"]
    doubled = "n,text\n" + "".join('1,"' + text.replace('"', '""') + '"\n' for text in values)
    escaped = "n,text\n" + "".join('1,"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"\n' for text in values)
    files = {
        "at 10:00.csv": doubled,
        "escaped.csv": escaped,
        "packed.csv.zst": pa.compress(doubled.encode(), "zstd", asbytes=True),
        "next.csv._COPYING_": doubled[:12],
    }
    write_files(tmp_path, files)
    assert sorted(row.text for row in rows_of(spark, ["n"], path=str(tmp_path)).collect()) == sorted(values * 3)


def test_a_file_without_a_header_needs_its_columns_named(spark, tmp_path):
    write_files(tmp_path, {"clicks.dat": CLICKS.to_csv(index=False, header=False)})
    with pytest.raises(InputError, match=r"no header row.*`columns`"):
        rows_of(spark, ["at"], path=str(tmp_path))
    assert rows_of(spark, ["at"], path=str(tmp_path), columns=["at", "user", "ad"]).count() == 200
    with pytest.raises(InputError, match="has 3 columns, and `columns` names 2"):
        rows_of(spark, ["at"], path=str(tmp_path), columns=["at", "user"])


@pytest.mark.parametrize(
    ("title", "zone"),
    [
        ("Parameters:TimeZone=America/New_York;", "America/New_York"),
        ("Parameters:Attribution Model=x;TimeZone=-0500,,", "-05:00"),
        ("Report\nTime zone:,UTC", "UTC"),
        ("Report", None),
    ],
)
def test_a_title_may_declare_the_zone(title, zone):
    found = header.find(f"{title}\nat,user,ad\n2025-01-01,a,b\n2025-01-01,c,d\n", [])
    assert (found.names, header.declared_zone(found.title)) == (("at", "user", "ad"), zone)


@pytest.mark.slow
def test_each_file_is_read_in_its_own_declared_zone(spark, tmp_path):
    local = ORDERS.assign(at=ORDERS["at"] - pd.Timedelta(hours=5))
    files = {
        "clicks/a.csv": CLICKS.to_csv(index=False),
        "orders/a.csv": "Parameters:TimeZone=America/New_York\n" + local[:20].to_csv(index=False),
        "orders/b.csv": ORDERS[20:].to_csv(index=False),
    }
    write_files(tmp_path, files)
    found = labels(spark, config_of(tmp_path), "2025-03-01")
    assert counted(found) == (200, 40) and {delay for _, delay in found} == {-1, 7200 * 10**6}
    write_files(tmp_path, {"orders/a.csv": "Time zone: (GMT-05:00) Eastern Time\n" + local.to_csv(index=False)})
    with pytest.raises(InputError, match=r"Eastern Time.*`time_zone`"):
        labels(spark, config_of(tmp_path), "2025-03-01")


def test_ids_that_name_nobody_and_ids_in_another_case(spark):
    def spelt(frame, upper):
        number = frame.user.str[1:].astype(int)
        address = (frame.user + "@Example.com").str.upper() if upper else frame.user + "@example.com"
        return frame.assign(user=address.mask(number % 2 == 0, "tracker-default").mask(number == 5, "{user_id}"))

    placeholders = ["(not set)"] * 3 + ["TBD"] * 14  # the first is known by its word, the second by its many buyers
    orders = spelt(ORDERS, True).assign(order=placeholders + list("abcdefghijklmnopqrstuvw"))
    keys = {"time": "at", "user": "user"}
    config = api.config(clicks=keys, conversions=keys | {"id": "order"})
    found = api.attribute(
        spark.createDataFrame(spelt(CLICKS, False)), spark.createDataFrame(orders), config, "2025-03-01"
    )
    assert dict(found.groupBy("converted").count().collect()) == {True: 19, False: 80}


def test_every_spelling_of_no_conversion(spark):
    none = ["-1", "0", "", "0000-00-00 00:00:00", "1970-01-01 00:00:00", "9999-12-31", "never"]
    bought = [str(at + pd.Timedelta(hours=2)) if k % 5 == 0 else none[k % 7] for k, at in enumerate(CLICKS["at"])]
    config = api.config(clicks={"time": "at", "conversion_time": "bought", "missing": ["never"]})
    found = api.attribute(spark.createDataFrame(CLICKS.assign(bought=bought)), None, config, "2025-03-01")
    assert dict(found.groupBy("converted").count().collect()) == {True: 40, False: 160}


def test_a_list_of_keys_and_values_gives_features_and_filters(spark):
    pairs = "array<struct<key: string, value: struct<text: string, whole: long>>>"
    rows = [([("ad", ("c0", None)), ("n", (None, 7))], {"k": "v"}), ([("ad", ("c1", None))], {})]
    frame = spark.createDataFrame(rows, f"params {pairs}, tags map<string, string>")
    found = rows_of(spark, ["params.n", "tags.k"], frame, where="params.ad = 'c0'")
    assert [(row["params.n"], row["tags.k"]) for row in found.collect()] == [("7", "v")]


@pytest.mark.slow
def test_where_is_counted_and_may_not_leave_rows_undecided(cli, tmp_path):
    status = ["paid", "paid", "refunded", None] * 10
    keys = 'time = "at"\nuser = "user"\n'
    text = f'[clicks]\npath = "clicks"\n{keys}[conversions]\npath = "orders"\n{keys}'
    files = {
        "clicks/a.csv": CLICKS.to_csv(index=False),
        "orders/a.csv": ORDERS.assign(status=status).to_csv(index=False),
    }
    write_files(tmp_path, files | {"a.toml": text + "where = \"status != 'refunded'\""})
    write_files(tmp_path, {"b.toml": text + "where = \"status != 'refunded' or status is null\""})
    command = ["attribute", "--as-of", "2025-03-01", "--config"]
    assert "can't decide 10 rows" in cli(*command, tmp_path / "a.toml", "--out", tmp_path / "out", status=2).err
    write_files(tmp_path, {"c.toml": text + "where = \"status = 'Paid' and status is not null\""})
    assert "leaves out all 40 rows" in cli(*command, tmp_path / "c.toml", "--out", tmp_path / "out", status=2).err
    write_files(tmp_path, {"d.toml": text.replace("[conversions]", "where = \"user = 'nobody'\"\n[conversions]")})
    refusal = cli(*command, tmp_path / "d.toml", "--out", tmp_path / "out", status=2).err
    assert "clicks.where leaves out all 200 rows" in refusal
    assert "inside the log" in cli(*command, tmp_path / "b.toml", "--out", tmp_path / "clicks/out", status=2).err
    assert not (tmp_path / "clicks/out").exists()
    cli(*command, tmp_path / "b.toml", "--out", tmp_path / "out")
    summary = read_json(tmp_path / "out/summary.json")
    assert (summary["filtered"], summary["conversions"]["attributed"]) == ({"clicks": 0, "conversions": 10}, 30)


@pytest.mark.slow
def test_jobs_that_read_different_spans_agree_on_a_duplicate_whose_first_copy_is_old(spark, tmp_path):
    clicks = pd.DataFrame({"at": ["2024-11-20", "2025-02-10", "2025-02-10"], "user": ["a", "a", "b"]})
    orders = [("2024-11-21", "a", 1), ("2025-02-11", "a", 1), ("2024-01-01", "b", 2), ("2025-02-11", "b", 2)]
    orders = pd.DataFrame(orders, columns=["at", "user", "id"])
    write_files(tmp_path, {"clicks/a.parquet": clicks.to_parquet(), "orders/a.parquet": orders.to_parquet()})
    config = config_of(tmp_path, conversions={"id": "id"})
    recent, whole = labels(spark, config, "2025-03-01"), labels(spark, config, "2025-03-01", start=0)
    assert recent == whole[1:] and counted(recent) == (2, 1)  # the other id was forgotten after 90 days


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("order_value > 0", "bc"),
        ("10 <= `Order_Value` and id != 'order_value > 0'", "bc"),
        ("order_value not between 1 and 1000.5", "acd"),
        ("order_value in (-3, 12.5)", "bd"),
        ("id = 9007199254740993", "a"),
    ],
)
def test_where_compares_a_text_files_numbers_as_numbers(spark, tmp_path, where, kept):
    lines = ["name;id;order_value", "a;9007199254740993;0", "b;9007199254740992;12,5", "c;3;1.200,00", "d;4;-3"]
    write_files(tmp_path, {"orders.csv": "\n".join(lines)})
    found = rows_of(spark, ["name"], path=str(tmp_path / "orders.csv"), where=where)
    assert "".join(sorted(row.name for row in found.collect())) == kept


def test_a_filter_that_fails_on_some_rows_prints_no_java_stack(cli, tmp_path, caplog):
    keys = 'time = "at"\nuser = "user"\n'
    text = f'[clicks]\npath = "a.csv"\n{keys}[conversions]\npath = "a.csv"\n{keys}where = "ad * 2 > 1"'
    write_files(tmp_path, {"a.csv": CLICKS.to_csv(index=False), "a.toml": text})
    logging.getLogger("SQLQueryContextLogger").addHandler(caplog.handler)
    result = cli(
        "attribute", "--config", tmp_path / "a.toml", "--as-of", "2025-03-01", "--out", tmp_path / "o", status=2
    )
    assert "try_cast" in result.err and "org.apache" not in result.err and not caplog.records
