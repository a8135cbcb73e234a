"""Folders whose files are not their content. A table keeps replaced and uncommitted files beside the current ones, so
read as loose files it would count rows twice."""

import re
import tempfile
from collections.abc import Callable, Set
from pathlib import Path
from typing import NamedTuple

from adspark.engine.location import Location
from adspark.errors import InputError
from adspark.ingest.files import plain_uri

_DELTA, _SINK, _HUDI, _ICEBERG, _PAIMON = "_delta_log", "_spark_metadata", ".hoodie", "metadata", "snapshot"
_HIVE_DELTA = r"(delete_)?delta_\d{7,}_\d{7,}(_\w+)?|base_\d{7,}(_v\d+)?"
_PLAIN_DELTA_FEATURES = {"timestampNtz", "vacuumProtocolCheck", "v2Checkpoint"}  # none changes what a file means


class LoggedTable(NamedTuple):
    folder: Location
    files: Set[str]  # the URIs of its current files

    def current(
        self, listed: list[Location], matches: list[Location], was_passed_over: Callable[[str], bool]
    ) -> list[Location]:
        """The listed files, less those of this table that its log doesn't name."""
        found = {file.uri for file in listed}
        folders = tuple(f"{match.uri}/" for match in matches)
        is_whole = any(match.holds(self.folder) for match in matches)
        for uri in sorted(self.files - found):
            if (is_whole or uri.startswith(folders)) and not was_passed_over(uri):
                raise InputError(
                    f"The transaction log of {self.folder} names {uri}, which is not in that folder. Give the "
                    "table where it was written, or name it with `table`."
                )
        return [file for file in listed if file.uri in self.files or not self.folder.holds(file)]


def at(folder: Location, names: Set[str]) -> LoggedTable | None:
    """The table whose root is this folder, which holds these names."""
    if _DELTA in names:
        return _delta(folder)
    if _SINK in names:  # Spark lists a streaming sink by its log
        return LoggedTable(folder, set(map(plain_uri, folder.spark.read.text(folder.uri).inputFiles())))
    if _HUDI in names:
        raise _needs_connector(folder, "a Hudi table")
    if _ICEBERG in names and (folder / _ICEBERG).children("*.metadata.json*"):
        raise _needs_connector(folder, "an Iceberg table")
    if _PAIMON in names and (folder / _PAIMON).children("snapshot-[0-9]*") and (folder / "manifest").exists():
        raise _needs_connector(folder, "a Paimon table")
    if any(re.fullmatch(_HIVE_DELTA, name) for name in names):
        raise _needs_connector(folder, "a transactional Hive table")
    return None


def around(matches: list[Location]) -> list[LoggedTable]:
    """The tables that a path points into, as `table/dt=2025-03-01` and `table/*.parquet` do."""
    above: dict[str, Location] = {}
    for uri, match in {match.uri.rpartition("/")[0]: match for match in matches}.items():
        folder = match
        while folder.name and uri not in above:
            folder = above[uri] = folder.parent
            uri = uri.rpartition("/")[0]
    tables = (at(folder, _markers(folder)) for folder in above.values())
    return [table for table in tables if table]


def _markers(folder: Location) -> set[str]:
    try:
        return {entry.name for entry in folder.children(f"{{{_DELTA},{_SINK},{_HUDI},{_ICEBERG},{_PAIMON}}}")}
    except InputError:  # above a log, we may have no right to look
        return set()


def _delta(folder: Location) -> LoggedTable:
    """The library reads a copy of the log, so that Hadoop's file system, and its credentials, serve for any URI."""
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch).resolve()
        (folder / _DELTA).download(copy / _DELTA)
        try:
            table = DeltaTable(copy)
            protocol, metadata, paths = table.protocol(), table.metadata(), table.file_uris()
        except DeltaError as error:
            raise _needs_connector(folder, f"a Delta table whose log can't be read ({error})") from None
    features = {*(protocol.reader_features or ())} - _PLAIN_DELTA_FEATURES - {"columnMapping"}
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        features.add("columnMapping")
    if any(f"/{name}=" not in path for path in paths for name in metadata.partition_columns):
        features.add("partitions that are not folders")
    if features:
        raise _needs_connector(folder, f"a Delta table with {', '.join(sorted(features))}")
    return LoggedTable(folder, {path.replace(str(copy), folder.uri, 1) for path in paths})


def _needs_connector(folder: Location, kind: str) -> InputError:
    return InputError(
        f"{folder} is {kind}, and its files alone would give wrong rows. Add its connector to Spark, and name it "
        "with `table` in place of `path`."
    )
