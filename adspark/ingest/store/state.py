"""What a store holds, as its ledger records it. This is the store's format: see docs/store.md."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from adspark.ingest.dialect import Dialect
from adspark.ingest.formats.part import Layout
from adspark.ingest.inventory import UNDATED, FileCounts

KIND = "event-store"
FORMAT_VERSION = 1


@dataclass
class File:
    """A raw file, as it was when it was read."""

    size: int
    modified: int
    batch: str
    layout: int  # its index among the batch's layouts
    counts: FileCounts
    kept_from: int = 0  # its rows of earlier days have been deleted

    @property
    def rows_kept(self) -> int:
        return sum(count for day, count in self.counts.dated.items() if day >= self.kept_from)

    def lacks_rows_from(self, day: int) -> bool:
        return any(day <= own < self.kept_from for own in self.counts.dated)


@dataclass
class Batch:
    """The events of the files that were read together."""

    schema: dict[str, Any]  # Spark's, as JSON
    dialect: Dialect
    layouts: list[Layout]
    last_day: int  # its undated rows are kept as long as this day's
    folders: dict[int, str]  # by day, below the log's own folder

    def has_expired(self, day: int, kept_from: int) -> bool:
        return (self.last_day if day == UNDATED else day) < kept_from


@dataclass
class LogState:
    reading: dict[str, Any] = field(default_factory=dict)  # the config's keys that decide what an event is
    kept_from: int = 0
    files: dict[str, File] = field(default_factory=dict)  # by URI
    batches: dict[str, Batch] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)  # folders to delete, should the last writer not have got to it

    @property
    def folders(self) -> set[str]:
        return {folder for batch in self.batches.values() for folder in batch.folders.values()}

    @property
    def layouts(self) -> dict[str, Layout]:
        return {uri: self.batches[file.batch].layouts[file.layout] for uri, file in self.files.items()}

    @property
    def dialect(self) -> Dialect:
        """The newest batch's, which has taken over whatever it could not tell from those before."""
        return self.batches[max(self.batches)].dialect if self.batches else Dialect()


@dataclass
class State:
    kind: str = KIND
    format_version: int = FORMAT_VERSION
    logs: dict[str, LogState] = field(default_factory=dict)  # by the config's section


JSON = TypeAdapter(State)
