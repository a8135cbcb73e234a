"""JSON objects, one to a line or end to end. Every value is read as text, so that long ids keep their digits."""

from collections.abc import Sequence
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.config.base import Table
from adspark.engine.columns import FILE, PROBLEM, UNPARSED, col
from adspark.engine.location import Location
from adspark.errors import InputError
from adspark.ingest import files
from adspark.ingest.formats import text
from adspark.ingest.formats.part import Layout, Part

_LAYOUT = Layout("jsonl", omits_empty_columns=True)
_OPTIONS = {"primitivesAsString": "true", "columnNameOfCorruptRecord": UNPARSED}
_MAX_BATCH_BYTES = 2**27  # of objects end to end: Amazon Firehose's largest file
# Up to a closing brace that an opening one follows. Outside its strings, one JSON value never has that.
_ONE_OBJECT = r'(?s)(?:[^"}]++|"(?:[^"\\]++|\\.)*+"?|\}(?!\s*+\{))++\}?'


def read(found: list[Location], table: Table, needed: Sequence[str]) -> list[Part]:
    if text.is_wide(table.encoding):
        raise InputError(f"Spark can't split {table.encoding.upper()} JSON into lines. Save {found[0]} as UTF-8.")
    if text.start(found[0], table.encoding).lstrip().split("\n")[0].strip() in ("[", "{", "[{"):
        raise InputError(f"{found[0]} is one JSON document. Write it as JSON Lines: one object on each line.")
    line = F.col("value")
    is_end_to_end = line.rlike(r"\}\s*+\{")
    has_commas_between = line.rlike(r"\}\s*+,\s*+\{") & (F.json_array_length(_as_list(line)) > 1)
    limit = F.when(is_end_to_end, _MAX_BATCH_BYTES).otherwise(text.MAX_LINE_BYTES)
    findings = text.scan(found, table.encoding, {"several": is_end_to_end | has_commas_between}, limit)
    parts = []
    # Spark's reader takes a line's first object, and drops the rest without a word.
    for has_several, read_files in [(False, _read_lines), (True, _read_objects)]:
        if group := [file for file in found if ("several" in findings[file.uri]) == has_several]:
            try:
                frame = read_files(group, table.encoding)
            except AnalysisException as error:
                reason = str(error).splitlines()[0]
                raise InputError(f"Can't read {group[0]}: {reason} Spell each key in one way.") from None
            problem = F.when(F.col(UNPARSED).isNotNull(), "the line is not a JSON object like the others")
            is_composed = text.is_composed(findings, table.encoding)
            parts.append(Part(frame.withColumn(PROBLEM, problem), group, _LAYOUT, is_composed))
    return parts


def _read_lines(found: list[Location], encoding: str) -> DataFrame:
    options: dict[str, Any] = _OPTIONS | (
        {} if encoding == "utf-8" else {"encoding": text.java_name(encoding), "lineSep": "\n"}
    )
    schema = _with_unparsed(files.load(found, "json", **options).schema)
    return files.load(found, "json", schema, **options).select(*map(col, schema.names), files.file_column())


def _read_objects(found: list[Location], encoding: str) -> DataFrame:
    spark = found[0].spark
    line = F.decode(F.col("value").cast("binary"), text.java_name(encoding)) if encoding != "utf-8" else F.col("value")
    pieces = F.explode(F.regexp_extract_all(line, F.lit(_ONE_OBJECT), F.lit(0))).alias("piece")
    lines = files.load(found, "text").select(files.file_column(), pieces)
    piece = F.col("piece")
    objects = F.coalesce(F.from_json(_as_list(piece), "array<string>"), F.array(piece))
    texts = lines.select(FILE, F.explode(objects).alias("value"))
    # Through Java, because before Spark 4 Python can infer a schema only from an RDD, a row at a time.
    reader: Any = spark.read.options(**_OPTIONS)._jreader
    strings = getattr(spark.sparkContext._jvm, "org.apache.spark.sql.Encoders").STRING()
    inferred = DataFrame(reader.json(getattr(texts.select("value")._jdf, "as")(strings)), spark).schema
    return texts.select(FILE, F.inline(F.array(F.from_json("value", _with_unparsed(inferred), _OPTIONS))))


def _as_list(objects: Column) -> Column:
    bare = F.btrim(objects, F.lit(" ,\t\r\ufeff"))
    return F.when(bare.startswith("["), bare).otherwise(F.concat(F.lit("["), bare, F.lit("]")))


def _with_unparsed(schema: T.StructType) -> T.StructType:
    fields = [field for field in schema if field.name != UNPARSED]
    return T.StructType([*fields, T.StructField(UNPARSED, T.StringType())])
