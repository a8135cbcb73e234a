"""How Spark is handed a list of files, and how it says which one a row came from."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from urllib.parse import unquote

from pyspark.sql import Column, DataFrameReader, SparkSession
from pyspark.sql import functions as F

from adspark.engine.columns import FILE
from adspark.engine.location import Location

T = TypeVar("T")


def reader(spark: SparkSession) -> DataFrameReader:
    """It takes paths as they are. Hadoop's globs and its local checksum files both fail on a colon in a name."""
    options = {"fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem", "fs.file.impl.disable.cache": "true"}
    return spark.read.options(__globPaths__="false", **options)


def uris(files: list[Location]) -> list[str]:
    return [file.uri for file in files]


def grouped(files: list[Location], layout: Callable[[Location], T | None]) -> dict[T, list[Location]]:
    """The files by layout, without those that have none. Looking is mostly waiting, so threads share it."""
    groups: dict[T, list[Location]] = {}
    with ThreadPoolExecutor(8) as pool:
        for file, key in zip(files, pool.map(layout, files), strict=True):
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
