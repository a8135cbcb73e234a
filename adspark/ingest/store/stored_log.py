"""One log's folders in the store: writing them, reading them and deleting them."""

import logging
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark import times
from adspark.config.logs import Log
from adspark.engine import writing
from adspark.engine.columns import FILE, PREFIX, own
from adspark.engine.location import Location
from adspark.ingest import dialect, events, files, inventory, names
from adspark.ingest.formats.part import Layout
from adspark.ingest.inventory import UNDATED, Events, FileCounts
from adspark.ingest.listing import Listing
from adspark.ingest.partitions import Period
from adspark.ingest.source import Source, Wanted, require_columns, with_absent
from adspark.ingest.store.state import Batch, File, LogState

log = logging.getLogger(__name__)

_DAY = f"{PREFIX}day"


@dataclass
class StoredLog:
    folder: Location
    state: LogState

    def add(self, source: Source, listing: Listing, wanted: Wanted, numbers: Sequence[str], number: int) -> None:
        """Reads the listed files into a new batch, for the ledger's entry of this number."""
        section, name = source.table, _new_name(number)
        assert isinstance(section, Log)
        log.info("Storing %s new or changed %s of %s", len(listing.files), _files(listing), source.section)
        rows = source.read(listing, wanted._replace(composes_all=True), self.state.layouts)
        batch = Batch({}, self.state.dialect, [Layout("empty")], 0, {})
        layouts: dict[str, Layout] = {}
        counts: dict[str, FileCounts] = {}
        if rows is not None:
            batch.dialect = dialect.of_log(rows.frame, section, source.section, numbers, self.state.dialect)
            typed = events.typed(rows.frame, section, source.section, batch.dialect)
            batch.schema = typed.schema.jsonValue()
            batch.folders, written = self._write(typed, name)
            layouts, counts = rows.layouts, inventory.take(self._read(batch.schema, [*batch.folders.values()]), rows)
            writing.require_all(written, sum(own.rows for own in counts.values()), self.folder)
            batch.layouts += dict.fromkeys(layouts.values())
        newest_file = max(file.status.modified for file in listing.files) * 1000 // times.DAY
        batch.last_day = min(max(batch.folders.keys() - {UNDATED}, default=newest_file), newest_file)
        self.state.batches[name] = batch
        for file in listing.files:
            layout = batch.layouts.index(layouts[file.uri]) if file.uri in layouts else 0
            own_counts = counts.get(file.uri, FileCounts())
            self.state.files[file.uri] = File(file.size, file.status.modified, name, layout, own_counts)

    def rewrite(self, name: str, days: set[int], number: int) -> None:
        """Copies some days of a batch, with only the rows of the files that the state still has in it."""
        batch = self.state.batches[name]
        frame = self._read(batch.schema, [batch.folders[day] for day in days])
        kept = {uri for uri, file in self.state.files.items() if file.batch == name}
        gone = [file for (file,) in frame.select(FILE).distinct().collect() if files.plain_uri(file) not in kept]
        folders, written = self._write(frame.where(~F.col(FILE).isin(gone)), _new_name(number))
        writing.require_all(written, self._read(batch.schema, [*folders.values()]).count(), self.folder)
        batch.folders |= folders

    def sweep(self, number: int) -> None:
        """Deletes what entry `number`, the newest, doesn't name. A folder for a later entry may be in the making."""
        live = {folder.partition("/")[0] for folder in self.state.folders}
        for entry in self.folder.children():
            written_for = entry.name.partition("-")[0]
            if written_for.isdecimal() and int(written_for) <= number and entry.name not in live:
                entry.delete()
        for folder in self.state.dropped:
            (self.folder / folder).delete()

    def covers(self, listing: Listing, period: Period) -> bool:
        first_day = period.start // times.DAY
        return not any(self.state.files[file.uri].lacks_rows_from(first_day) for file in listing.files)

    def events(self, listing: Listing, period: Period, wanted: Wanted) -> Events | None:
        """The events of the listed files, as reading those files would give them."""
        listed = {file.uri: self.state.files[file.uri] for file in listing.files}
        every_layout = self.state.layouts
        layouts = {uri: every_layout[uri] for uri in listed if every_layout[uri].columns}
        if not layouts:
            return None
        require_columns(layouts, wanted.needed)
        days = range(period.start // times.DAY, (period.end - 1) // times.DAY + 1)
        frames = [names.spelt(frame, str(self.folder), wanted.names) for frame in self._frames(listed, days)]
        frame = with_absent(names.united(frames), layouts, wanted.needed)
        counts = {uri: file.counts for uri, file in listed.items()}
        is_whole = not listing.passed_over and all(day in days for file in counts.values() for day in file.dated)
        return Events(frame, counts, self.state.dialect, tuple(own(frame)), is_whole=is_whole)

    def _frames(self, listed: dict[str, File], days: range) -> list[DataFrame]:
        """One for each schema. A folder that also holds a file that was passed over is read without its rows."""
        needed = {
            (file.batch, day)
            for file in listed.values()
            for day in file.counts.rows_by_day
            if (day == UNDATED or day in days) and day in self.state.batches[file.batch].folders
        }
        unlisted = [
            Location(self.folder.spark, uri).encoded
            for uri, file in self.state.files.items()
            if uri not in listed and any((file.batch, day) in needed for day in file.counts.rows_by_day)
        ]
        by_schema: dict[str, tuple[dict, list[str]]] = {}
        for name in sorted({file.batch for file in listed.values()}):
            batch = self.state.batches[name]
            if batch.schema:
                folders = by_schema.setdefault(str(batch.schema), (batch.schema, []))[1]
                folders += [folder for day, folder in batch.folders.items() if (name, day) in needed]
        frames = [self._read(schema, folders) for schema, folders in by_schema.values()]
        return [frame.where(~F.col(FILE).isin(unlisted)) if unlisted else frame for frame in frames]

    def _write(self, frame: DataFrame, name: str) -> tuple[dict[int, str], int]:
        """The folders by day, and the number of rows that went into them."""
        target = self.folder / name
        # As SQL, because Spark 3.5's DataFrame.hint takes no column.
        by_day = f"select /*+ rebalance({_DAY}) */ * from {{events}}"
        events = frame.sparkSession.sql(by_day, events=frame.withColumn(_DAY, inventory.day()))
        written = writing.counted(events, lambda writer: writer.partitionBy(_DAY).parquet(target.uri))
        folders = (entry.name for entry in target.children(f"{_DAY}=*"))
        return {int(folder.partition("=")[2]): f"{name}/{folder}" for folder in folders}, written

    def _read(self, schema: dict, folders: list[str]) -> DataFrame:
        spark, columns = self.folder.spark, T.StructType.fromJson(schema)
        if not folders:
            return spark.range(0).select(*(F.lit(None).cast(field.dataType).alias(field.name) for field in columns))
        reader = files.reader(self.folder).schema(columns).option("recursiveFileLookup", True)
        if not self.folder.is_local:  # Spark makes three requests for each path, and one for each folder below it
            frame = reader.parquet(*(f"{self.folder.uri}/{folder}" for folder in self._as_whole_writes(folders)))
            if {"/".join(file.split("/")[-3:-1]) for file in frame.inputFiles()} == set(folders):
                return frame
        return reader.parquet(*(f"{self.folder.uri}/{folder}" for folder in folders))

    def _as_whole_writes(self, folders: list[str]) -> list[str]:
        """Puts a folder in the place of its days, if it has several and all of them are here."""
        days = Counter(folder.partition("/")[0] for folder in folders)
        partly_read = {folder.partition("/")[0] for folder in self.state.folders - set(folders)}
        whole = [name for name, count in days.items() if count > 1 and name not in partly_read]
        return [*whole, *(folder for folder in folders if folder.partition("/")[0] not in whole)]


def _new_name(number: int) -> str:
    return f"{number:08d}-{uuid.uuid4().hex[:12]}"


def _files(listing: Listing) -> str:
    return "file" if len(listing.files) == 1 else "files"
