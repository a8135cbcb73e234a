"""Which files a path means, and what their names say."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.errors import InputError
from adspark.formats.names import Part
from adspark.frames.columns import FILE
from adspark.serving.features import plain_name
from adspark.storage import Location

T = TypeVar("T")


def find(spark: SparkSession, path: str) -> list[Location]:
    """All data files under a file, folder or glob. Like Spark, it passes over names that start with _ or a dot."""
    location = Location(spark, path)
    matches = location.matches()
    if not matches:
        raise InputError(
            f"Nothing exists at {location}. Check the path: in a config, a relative one starts from its folder."
        )
    if not location.exists():
        matches = [match for match in matches if _is_data(match)]
    elif not _is_data(location) and not location.is_dir():
        raise InputError(f"Spark does not read {location}, because its name starts with _ or a dot. Rename it.")
    found = [file for match in matches for file in _walk(match)]
    if not found:
        raise InputError(f"There is no data at {location}: it holds only empty or hidden files. Check the path.")
    for file in found:
        if file.name.lower().endswith((".zip", ".xz", ".tar", ".tgz", ".tar.gz", ".7z", ".xlsx", ".xls")):
            raise InputError(f"Spark can't read {file}. Save it as CSV or Parquet, plain or with gzip or bzip2.")
    return found


def _is_data(entry: Location) -> bool:
    return not entry.name.startswith(("_", ".", "~$")) or "=" in entry.name


def _walk(entry: Location) -> Iterator[Location]:
    if entry.is_dir():
        for child in filter(_is_data, entry.iterdir()):
            yield from _walk(child)
    elif entry.size:
        yield entry


def grouped(files: list[Location], layout: Callable[[Location], T | None]) -> dict[T, list[Location]]:
    """The files by layout, without those that have none. Looking is mostly waiting, so threads share it."""
    groups: dict[T, list[Location]] = {}
    with ThreadPoolExecutor(8) as pool:
        for file, key in zip(files, pool.map(layout, files), strict=True):
            if key is not None:
                groups.setdefault(key, []).append(file)
    return groups


def literal_paths(files: list[Location]) -> list[str]:
    """Spark's readers take every path for a glob."""
    return [re.sub(r"([\\*?\[\]{}])", r"\\\1", file.uri) for file in files]


def file_column() -> Column:
    return F.col("_metadata.file_path").alias(FILE)


def shown(file: str | None) -> str:
    """A value of FILE, as a user would write it."""
    return re.sub(r"^file:/+", "/", unquote(file)) if file else "the DataFrame"


def with_folder_columns(part: Part) -> DataFrame:
    """Folders named key=value give text columns, as in Hive."""
    present = {plain_name(name) for name in part.frame.columns}
    keys = dict.fromkeys(key for file in part.files for key in re.findall(r"/(\w+)=[^/]*(?=/)", file.uri))
    added = {}
    for key in keys:
        value = F.regexp_extract(FILE, f"/{key}=([^/]*)/", 1)
        for _ in range(2):  # the URI escapes what Hive has already escaped
            value = F.url_decode(F.regexp_replace(F.regexp_replace(value, r"%(?!\p{XDigit}{2})", "%25"), r"\+", "%2B"))
        if plain_name(key) not in present:
            added[key] = F.when(~value.isin("", "__HIVE_DEFAULT_PARTITION__"), value)
    return part.frame.withColumns(added)
