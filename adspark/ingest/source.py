"""Where a log's rows come from: files, a catalog table or a caller's DataFrame. All three give the same `Rows`."""

import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.config.base import Table
from adspark.engine.blocks import on_disk
from adspark.engine.columns import FILE, PROBLEM, UNPARSED, ZONE, own
from adspark.errors import InputError
from adspark.ingest import accents, files, formats, names, tables, where
from adspark.ingest.formats.part import Layout, Part
from adspark.ingest.listing import Listing, find
from adspark.ingest.partitions import Period
from adspark.ingest.where import LeftOut


class EmptyLogError(InputError):
    pass


class Wanted(NamedTuple):
    """The columns that a reader will use. They are spelt as here, whatever their case in the files."""

    needed: Sequence[str] = ()
    optional: Sequence[str] = ()
    nfc: bool = True  # whether their text is composed
    composes_all: bool = False  # every other column's too
    keeps_all: bool = True  # else the other columns are dropped

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.needed, *self.optional]))


class Rows(NamedTuple):
    frame: DataFrame  # those that pass `where`: their own columns, FILE, and PROBLEM and UNPARSED for a broken row
    layouts: dict[str, Layout]  # by URI
    left_out: dict[str, LeftOut]  # by FILE
    columns: tuple[str, ...]  # all that the files have
    is_cached: bool

    @property
    def is_parsed_at_each_use(self) -> bool:
        return not self.is_cached and any(
            layout.format in ("csv", "jsonl", "criteo") for layout in self.layouts.values()
        )


@dataclass(frozen=True)
class Source:
    spark: SparkSession
    section: str  # its name in the config, for messages
    table: Table
    frame: DataFrame | None = None  # a caller's, in the place of the config's path

    def __str__(self) -> str:
        if self.frame is not None:
            return f"The DataFrame of {self.section}"
        return self.table.table or str(self.table.path).removeprefix("file:")

    @property
    def has_files(self) -> bool:
        return self.frame is None and not self.table.table

    def find(self, period: Period | None = None) -> Listing:
        if self.frame is not None:
            return Listing()
        if self.table.table:
            return tables.find(self.spark, self.table.table, period)
        if not self.table.path:
            raise InputError(f"{self.section}.path is required. Add it, or name a catalog table with `table`.")
        return find(self.spark, self.table.path, period)

    def read_all(self, wanted: Wanted) -> Rows:
        rows = self.read(self.find(), wanted)
        if rows is None:
            raise self.is_empty()
        return rows

    def read(
        self,
        listing: Listing,
        wanted: Wanted,
        earlier: Mapping[str, Layout] | None = None,
        cleanup: ExitStack | None = None,
    ) -> Rows | None:
        """None if there are no rows. `earlier` has the layouts of the log's files that are not read now. Until
        `cleanup`, remote rows are kept on the executors' disks, so that their files are scanned once."""
        parts = [part for part in self._parts(listing, wanted) if own(part.frame)]
        if not parts:
            return None
        frames = []
        layouts: dict[str, Layout] = {}
        keyed = [name for name in where.names_in(self.table.where) if "." in name]
        for part in parts:
            flat = names.with_folder_columns(names.flattened(part.frame), files.uris(part.files))
            omits = part.layout.omits_empty_columns or listing.is_table
            layout = replace(part.layout, columns=names.listed(flat), omits_empty_columns=omits)
            layouts |= dict.fromkeys(files.uris(part.files) or [str(self)], layout)
            flat = names.spelt(flat, str(part.files[0] if part.files else self), wanted.names)
            flat = names.spelt(flat, str(self), [name for name in keyed if not names.has(own(flat), name)])
            frames.append(flat.withColumn(ZONE, F.lit(layout.time_zone)) if layout.time_zone else flat)
        known = {**(earlier or {}), **layouts}
        require_columns(known, wanted.needed)
        frame = with_absent(names.united(frames), known, [*wanted.needed, *where.names_in(self.table.where)])

        present, used = tuple(own(frame)), [*wanted.names, *where.names_in(self.table.where)]
        if not wanted.keeps_all:
            frame = frame.drop(*(name for name in present if not names.has(used, name)))
        is_cached = listing.is_remote and cleanup is not None
        if cleanup and is_cached:
            frame = cleanup.enter_context(on_disk(frame))

        is_composed = all(part.is_composed for part in parts) and all(map(_is_nfc, layouts))
        if wanted.nfc and not is_composed:
            chosen = [name for name in own(frame) if wanted.composes_all or names.has(used, name)]
            frame = accents.composed(frame, chosen)
        frame, left_out = where.applied(frame, self.table, self.section, wanted.nfc)
        return Rows(frame, layouts, left_out, present, is_cached)

    def is_empty(self) -> InputError:
        return EmptyLogError(f"The files at {self} hold no rows. Check {self.section}.path.")

    def _parts(self, listing: Listing, wanted: Wanted) -> list[Part]:
        nothing = F.lit(None).cast("string")
        if self.frame is not None:
            frame = self.frame.withColumn(FILE, nothing)
        elif self.table.table:
            frame = tables.read(self.spark, self.table.table, listing)
        elif listing.files:
            read, _ = formats.FORMATS[formats.of(listing.files, self.table.format, self.section)]
            return read(listing.files, self.table, wanted.needed)
        else:
            return []
        return [Part(frame.withColumns({PROBLEM: nothing, UNPARSED: nothing}), [], Layout("table"))]


def require_columns(layouts: Mapping[str, Layout], needed: Sequence[str]) -> None:
    """Every file must have them. A format that omits an empty column need only have it in some file."""
    examples = {layout: uri for uri, layout in reversed(list(layouts.items())) if layout.columns}
    anywhere = list(dict.fromkeys(name for layout in examples for name in layout.columns))
    for layout, uri in reversed(examples.items()):
        present = anywhere if layout.omits_empty_columns else layout.columns
        for name in (name for name in needed if not names.has(present, name)):
            advice = None
            if not layout.has_header and layout.columns[0] == "column_1":
                advice = "It has no header row: name its columns, in order, with `columns`."
            raise names.MissingColumnError(uri.removeprefix("file:"), name, present, advice)


def with_absent(frame: DataFrame, layouts: Mapping[str, Layout], wanted: Sequence[str]) -> DataFrame:
    """A wanted column that only other files of the log have is empty in these."""
    anywhere = {name for layout in set(layouts.values()) for name in layout.columns}
    absent = [name for name in wanted if names.has(anywhere, name) and not names.has(own(frame), name)]
    return frame.withColumns(dict.fromkeys(absent, F.lit(None).cast("string"))) if absent else frame


def _is_nfc(text: str) -> bool:
    return unicodedata.is_normalized("NFC", text)
