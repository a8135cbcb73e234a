"""JSON Lines. Every value is read as text, so that long ids keep their digits and `007` its zeros."""

from collections.abc import Sequence

from pyspark.errors import AnalysisException
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.config.base import Table
from adspark.errors import InputError
from adspark.formats import files, text
from adspark.formats.names import Part
from adspark.frames.columns import PROBLEM, UNPARSED, col
from adspark.storage import Location


def read(found: list[Location], table: Table, needed: Sequence[str]) -> list[Part]:
    if text.is_wide(table.encoding):
        raise InputError(f"Spark can't split {table.encoding.upper()} JSON into lines. Save {found[0]} as UTF-8.")
    if text.head(found[0], table.encoding).lstrip().split("\n")[0].strip() in ("[", "{", "[{"):
        raise InputError(f"{found[0]} is one JSON document. Write it as JSON Lines: one object on each line.")
    is_composed = text.scan(found, table.encoding).is_composed
    reader = found[0].spark.read.options(primitivesAsString=True, columnNameOfCorruptRecord=UNPARSED)
    if table.encoding != "utf-8":
        reader = reader.options(encoding=text.java_name(table.encoding), lineSep="\n")
    try:
        fields = [field for field in reader.json(files.literal_paths(found)).schema if field.name != UNPARSED]
    except AnalysisException as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Can't read {found[0]}: {reason} Spell each key in one way.") from None
    if not fields:
        return []
    frame = reader.schema(T.StructType([*fields, T.StructField(UNPARSED, T.StringType())]))
    problem = F.when(F.col(UNPARSED).isNotNull(), "the line is not a JSON object like the others")
    selected = [*(col(field.name) for field in fields), files.file_column(), problem.alias(PROBLEM), F.col(UNPARSED)]
    return [Part(frame.json(files.literal_paths(found)).select(*selected), found, is_composed)]
