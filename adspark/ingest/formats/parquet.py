"""Parquet. Spark takes one file's schema for all, so files are grouped by their own footers."""

import io
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.config.base import Table
from adspark.engine.columns import PROBLEM, UNPARSED, col
from adspark.engine.location import Location
from adspark.errors import InputError
from adspark.ingest import files
from adspark.ingest.formats.part import Layout, Part

Schema = tuple[tuple[str, pa.DataType], ...]
_USUAL_FOOTER_BYTES = 2**14  # most are smaller, and then cost one request


def read(found: list[Location], table: Table, needed: Sequence[str]) -> list[Part]:
    return [_part(group, dict(schema)) for schema, group in files.grouped(found, _schema).items()]


def _schema(file: Location) -> Schema | None:
    ending = file.read_bytes(max(file.size - _USUAL_FOOTER_BYTES, 0))
    footer_bytes = 8 + int.from_bytes(ending[-8:-4], "little")
    if ending.endswith(b"PAR1") and len(ending) < footer_bytes < file.size:
        ending = file.read_bytes(file.size - footer_bytes)
    try:
        footer = pq.read_metadata(io.BytesIO(ending))
    except (pa.ArrowException, OSError):
        raise InputError(f"{file} is not a whole Parquet file. Export it again, or set the right format.") from None
    schema = tuple((field.name, field.type) for field in footer.schema.to_arrow_schema())
    return schema if footer.num_rows else None


def _part(group: list[Location], kinds: dict[str, pa.DataType]) -> Part:
    frame = files.load(group, "parquet")
    selected = []
    for field in frame.schema:
        value, kind = col(field.name), kinds.get(field.name)
        if kind is not None and pa.types.is_timestamp(kind) and isinstance(field.dataType, T.LongType):
            # Spark reads nanoseconds as plain numbers.
            value = F.timestamp_micros(F.call_function("div", value, F.lit(1000)))
            value = value if kind.tz else value.cast("timestamp_ntz")
        selected.append(value.alias(field.name))
    nothing = F.lit(None).cast("string")
    frame = frame.select(*selected, files.file_column(), nothing.alias(PROBLEM), nothing.alias(UNPARSED))
    return Part(frame, group, Layout("parquet"))
