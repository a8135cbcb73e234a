"""Files to DataFrames. A format is a function from files to frames, one frame for each layout among them.

Each frame has the files' own columns, FILE, and PROBLEM for a row that could not be parsed.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import reduce

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.config.base import Table
from adspark.errors import InputError, nearest
from adspark.formats import accents, criteo, csv, files, jsonl, parquet
from adspark.formats.names import MissingColumnError, Part, align, unite
from adspark.frames.columns import FILE, PROBLEM, UNPARSED, own
from adspark.storage import Location

__all__ = ["FORMATS", "MissingColumnError", "adopt", "format_by_name", "named_format", "read"]

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"""

Reader = Callable[[list[Location], Table, Sequence[str]], list[Part]]

FORMATS: dict[str, tuple[Reader, tuple[str, ...]]] = {
    "parquet": (parquet.read, ("parquet", "parq", "pq")),
    "csv": (csv.read, ("csv", "tsv", "txt", "psv", "tab")),
    "jsonl": (jsonl.read, ("jsonl", "ndjson", "json")),
    "criteo": (criteo.read, ()),
}


def read(
    spark: SparkSession,
    table: Table,
    section: str,
    needed: Sequence[str] = (),
    optional: Sequence[str] = (),
    nfc: bool = True,
) -> DataFrame:
    """The table's rows that pass `where`. Columns asked for are spelt as asked, whatever their case in the files, and
    given `nfc`, their text is composed."""
    found = files.find(spark, table.path)
    name = (table.format or _format_of(found, section)).lower()
    if name not in FORMATS:
        raise InputError(f"Unknown {section}.format '{name}'. {nearest(name, FORMATS)}")
    parts = FORMATS[name][0](found, table, needed)
    if not parts:
        raise InputError(f"The files at {Location(spark, table.path)} hold no rows. Check {section}.path.")
    frames = [align(files.with_folder_columns(part), part.files[0], needed, optional) for part in parts]
    frame = reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), unite(frames))
    is_plain = all(part.is_composed for part in parts) and all(unicodedata.is_normalized("NFC", f.uri) for f in found)
    return _wanted(frame, section, [] if is_plain else [*needed, *optional], table.where, nfc)


def adopt(frame: DataFrame, section: str, needed: Sequence[str], where: str | None, nfc: bool) -> DataFrame:
    """A caller's DataFrame, as if it had been read here."""
    frame = frame.withColumns(dict.fromkeys((FILE, PROBLEM, UNPARSED), F.lit(None).cast("string")))
    return _wanted(align(frame, f"The DataFrame of {section}", needed), section, needed, where, nfc)


def named_format(spark: SparkSession, path: str) -> str | None:
    return format_by_name(files.find(spark, path)[0])


def format_by_name(file: Location) -> str | None:
    suffixes = reversed(file.name.lower().split(".")[1:])
    return next((name for suffix in suffixes for name, (_, endings) in FORMATS.items() if suffix in endings), None)


def _format_of(found: list[Location], section: str) -> str:
    by_format = {format_by_name(file): file for file in found}
    if None in by_format or len(by_format) > 1:
        names = " and ".join(str(file) for file in by_format.values())
        raise InputError(
            f"Can't tell one format from the name of {names}. Set {section}.format (for init, --format) to one of "
            f"{', '.join(FORMATS)}, or narrow the path with a glob such as *.csv."
        )
    return str(next(iter(by_format)))


def _wanted(frame: DataFrame, section: str, unchecked: Sequence[str], where: str | None, nfc: bool) -> DataFrame:
    """`unchecked` names the columns in use, unless all text is known to be composed."""
    if nfc:
        where = unicodedata.normalize("NFC", where or "")
        used = [name for name in own(frame) if name in unchecked or name.lower() in where.lower()]
        frame = accents.composed(frame, used if unchecked else [])
    return _filter(frame, where, section) if where else frame


def _filter(frame: DataFrame, where: str, section: str) -> DataFrame:
    for name in (name for name in own(frame) if re.fullmatch(r"\w+(\.\w+)+", name)):  # nested fields are flat by now
        where = re.sub(rf"(?i)({_QUOTED})|(?<![\w.])({re.escape(name)})(?![\w.])", lambda m: m[1] or f"`{m[2]}`", where)
    try:
        # A broken row whose filter can't be evaluated stays, to be counted as invalid.
        return frame.where(F.coalesce(F.expr(where), F.col(PROBLEM).isNotNull()))
    except PySparkException as error:
        unknown = re.search(r"with name `(.+?)` cannot be resolved", str(error))
        reason = f"there is no column '{unknown[1]}'. {nearest(unknown[1], own(frame))}" if unknown else None
        raise InputError(
            f"{section}.where is not a Spark SQL filter: {reason or str(error).strip().splitlines()[0]}"
        ) from None
