"""Which files a path means."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from pyspark.sql import SparkSession

from adspark.engine.location import Location
from adspark.errors import InputError
from adspark.ingest import partitions, transaction_logs
from adspark.ingest.partitions import Days, Period

log = logging.getLogger(__name__)

_ARCHIVES = (".zip", ".xz", ".tar", ".tgz", ".tar.gz", ".7z", ".xlsx", ".xls")
# The names that Hadoop, Flume, Flink, browsers and transfer tools give to a file until it is whole.
_UNFINISHED = r"(?i)\.(_copying_|tmp|temp|part|partial|filepart|crdownload|inprogress)$|\.inprogress\."


@dataclass
class Listing:
    """The files of a log that a period needs. For a catalog table, partitions stand in for files and folders."""

    files: list[Location] = field(default_factory=list)
    days: dict[str, Days] = field(default_factory=dict)  # by URI, of the files that lie in a dated folder
    passed_over: dict[str, Days] = field(default_factory=dict)  # by URI
    is_table: bool = False  # its older files may lack its newer columns

    def was_passed_over(self, uri: str) -> bool:
        ends = [slash.start() for slash in re.finditer("/", uri)]
        return any(uri[:end] in self.passed_over for end in [*ends, len(uri)])


def find(spark: SparkSession, path: str, period: Period | None = None) -> Listing:
    """The data files under a file, folder or glob. Like Spark, it leaves out names that start with _ or a dot."""
    location = Location(spark, path)
    matches = _matches(location)
    root = location.uri if location.exists() else re.sub(r"/[^/]*[*?\[{].*", "", location.uri)
    walk = _Walk(root, transaction_logs.around(matches))

    entries = [entry for match in matches for entry in walk.entries(match, stop_at_dates=True)]
    dated = partitions.coverage({entry.uri: walk.folder_of(entry) for entry in entries})
    listing = Listing()
    for entry in entries:
        days = dated.get(entry.uri)
        if days and period and not partitions.is_needed(days, period):
            listing.passed_over[entry.uri] = days
            continue
        for file in walk.entries(entry, stop_at_dates=False):
            listing.files.append(file)
            listing.days |= {file.uri: days} if days else {}

    for table in walk.tables:
        listing.files = table.current(listing.files, matches, listing.was_passed_over)
        listing.is_table = True
    if not listing.files and not listing.passed_over:
        raise InputError(f"There is no data at {location}: it holds only empty or hidden files. Check the path.")
    for file in listing.files:
        if file.name.lower().endswith(_ARCHIVES):
            raise InputError(f"Spark can't read {file}. Save it as CSV or Parquet, plain or with gzip or bzip2.")
    return listing


def _matches(location: Location) -> list[Location]:
    matches = location.matches()
    if not matches:
        raise InputError(
            f"Nothing exists at {location}. Check the path: in a config, a relative one starts from its folder."
        )
    if not location.exists():
        return [match for match in matches if _is_data(match)]
    if _is_hidden(location) and not location.is_dir():
        raise InputError(f"Spark does not read {location}, because its name starts with _ or a dot. Rename it.")
    return matches


def _is_hidden(entry: Location) -> bool:
    is_partition = entry.name.startswith("_") and "=" in entry.name
    return entry.name.startswith(("_", ".", "~$")) and not is_partition


def _is_data(entry: Location) -> bool:
    if _is_hidden(entry):
        return False
    if re.search(_UNFINISHED, entry.name):
        log.warning("Passed over %s: by its name, it is still being written.", entry)
        return False
    return True


class _Walk:
    """Goes down folders, and notes the tables with a transaction log that it meets."""

    def __init__(self, root: str, tables: list[transaction_logs.LoggedTable]) -> None:
        self.root, self.tables = root, tables

    def folder_of(self, entry: Location) -> str:
        """Below the root: a date in the path that the user gave is no partition."""
        folder = entry.uri if entry.status.is_dir else entry.uri.rpartition("/")[0]
        return folder[len(self.root) :]

    def entries(self, entry: Location, stop_at_dates: bool) -> Iterator[Location]:
        """The files that aren't empty or, in their place, their dated folder."""
        if not entry.status.is_dir:
            yield from [entry] * (entry.size > 0)
        elif stop_at_dates and partitions.date_in(self.folder_of(entry)):
            yield entry
        else:
            children = entry.iterdir()
            if table := transaction_logs.at(entry, {child.name for child in children}):
                self.tables.append(table)
            for child in filter(_is_data, children):
                yield from self.entries(child, stop_at_dates)
