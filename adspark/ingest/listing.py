"""Which files a path means."""

import logging
import re
from dataclasses import dataclass, field

from pyspark.sql import SparkSession

from adspark.engine.location import Folder, Location
from adspark.errors import InputError
from adspark.ingest import files, partitions, transaction_logs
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

    @property
    def is_remote(self) -> bool:
        """Then every scan of its files costs requests and the network's time."""
        return any(not file.is_local for file in self.files)

    def was_passed_over(self, uri: str) -> bool:
        return any(path in self.passed_over for path in _and_folders_above(uri))


def find(spark: SparkSession, path: str, period: Period | None = None) -> Listing:
    """The data files under a file, folder or glob. Like Spark, it leaves out names that start with _ or a dot."""
    location = Location(spark, path)
    named = location.as_listed()
    matches = _named(named) if named else _globbed(location)
    root = location.uri if named else re.sub(r"/[^/]*[*?\[{].*", "", location.uri)
    walk = _Walk(root, transaction_logs.around(matches))

    entries = walk.below(matches, stop_at_dates=True)
    dated = partitions.coverage({entry.uri: walk.folder_of(entry) for entry in entries})
    listing = Listing()
    if period:
        listing.passed_over = {uri: days for uri, days in dated.items() if not partitions.is_needed(days, period)}
    listing.files = walk.below(
        [entry for entry in entries if entry.uri not in listing.passed_over], stop_at_dates=False
    )
    for file in listing.files:
        for uri in dated.keys() & _and_folders_above(file.uri):
            listing.days[file.uri] = dated[uri]

    for table in walk.tables:
        listing.files = table.current(listing.files, matches, listing.was_passed_over)
        listing.is_table = True
    if not listing.files and not listing.passed_over:
        raise InputError(f"There is no data at {location}: it holds only empty or hidden files. Check the path.")
    for file in listing.files:
        if file.name.lower().endswith(_ARCHIVES):
            raise InputError(f"Spark can't read {file}. Save it as CSV or Parquet, plain or with gzip or bzip2.")
    return listing


def _and_folders_above(uri: str) -> list[str]:
    return [*(uri[: slash.start()] for slash in re.finditer("/", uri)), uri]


def _named(entry: Location) -> list[Location]:
    if _is_hidden(entry) and not entry.status.is_dir:
        raise InputError(f"Spark does not read {entry}, because its name starts with _ or a dot. Rename it.")
    return [entry]


def _globbed(pattern: Location) -> list[Location]:
    matches = pattern.glob()
    if not matches:
        raise InputError(
            f"Nothing exists at {pattern}. Check the path: in a config, a relative one starts from its folder."
        )
    return [match for match in matches if _is_data(match)]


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

    def below(self, entries: list[Location], stop_at_dates: bool) -> list[Location]:
        """The files that aren't empty or, in their place, their dated folder. A level's folders are listed at once."""
        found = []
        while entries:
            folders = []
            for entry in entries:
                if entry.status.is_dir and not (stop_at_dates and partitions.date_in(self.folder_of(entry))):
                    folders.append(entry)
                elif entry.status.is_dir or entry.size:
                    found.append(entry)
            entries = []
            for folder, children in zip(folders, files.side_by_side(Location.iterdir, folders), strict=True):
                if table := transaction_logs.at(folder, {child.name for child in children}):
                    self.tables.append(table)
                listed_in = Folder(folder, sum(not child.name.startswith(("_", ".")) for child in children))
                for child in filter(_is_data, children):
                    child.listed_in = listed_in
                    entries.append(child)
        return sorted(found, key=lambda entry: entry.uri.split("/"))
