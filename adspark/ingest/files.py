"""How Spark is handed a list of files, and how it says which one a row came from."""

import re
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from adspark.engine.columns import FILE
from adspark.engine.location import Location

T = TypeVar("T")
_THREADS = 12  # below the 15 connections that the S3 connector allows at least


def reader(place: Location) -> DataFrameReader:
    """It takes paths as they are. Hadoop's globs and its local checksum files both fail on a colon in a name.

    The raw file system is only for local files: a connector would inherit it, and fail on its own scratch files."""
    options = {"fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem", "fs.file.impl.disable.cache": "true"}
    return place.spark.read.options(__globPaths__="false", **options if place.is_local else {})


def load(found: list[Location], kind: str, schema: StructType | None = None, **options: Any) -> DataFrame:
    """Exactly these files. Spark makes three requests for each path that it is given, so on remote storage whole
    folders stand in for their files, unless those have changed since they were listed."""

    def of(entries: list[Location]) -> DataFrame:
        return reader(found[0]).load(uris(entries), kind, schema, recursiveFileLookup=True, **options)

    if not found[0].is_local:
        frame = of(_as_folders(found))
        if set(map(plain_uri, frame.inputFiles())) == set(uris(found)):
            return frame
    return of(found)


def _as_folders(entries: list[Location]) -> list[Location]:
    """Puts each folder in the place of its entries, if all of those are here."""
    while True:
        present = Counter(entry.listed_in for entry in entries if entry.listed_in)
        whole = {folder for folder, count in present.items() if count == folder.entries}
        if not whole:
            return entries
        entries = [entry for entry in entries if entry.listed_in not in whole] + [folder.place for folder in whole]


def uris(files: list[Location]) -> list[str]:
    return [file.uri for file in files]


def side_by_side(look: Callable[[Location], T], entries: list[Location]) -> list[T]:
    """Looking at storage is mostly waiting, so threads share it."""
    if len(entries) < 2:
        return [look(entry) for entry in entries]
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(look, entries))


def grouped(files: list[Location], layout: Callable[[Location], T | None]) -> dict[T, list[Location]]:
    """The files by layout, without those that have none."""
    groups: dict[T, list[Location]] = {}
    for file, key in zip(files, side_by_side(layout, files), strict=True):
        if key is not None:
            groups.setdefault(key, []).append(file)
    return groups


def file_column() -> Column:
    return F.col("_metadata.file_path").alias(FILE)


def plain_uri(file: str) -> str:
    """A value of FILE, which is URL-encoded, as `Location.uri` writes it."""
    return re.sub(r"^([\w+.-]+):///", r"\1:/", unquote(file))


def shown(file: str | None) -> str:
    """A value of FILE, as a user would write it."""
    return plain_uri(file).removeprefix("file:") if file else "the DataFrame"
