"""The one way from a source to its typed events for a period: through the store if there is one, else directly."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass

from pyspark.sql import DataFrame

from adspark import times
from adspark.config.logs import Log
from adspark.engine import columns
from adspark.engine.blocks import on_disk
from adspark.ingest import dialect, events, inventory, partitions
from adspark.ingest.dialect import AmbiguousError, Dialect
from adspark.ingest.inventory import Events
from adspark.ingest.listing import Listing
from adspark.ingest.partitions import Period
from adspark.ingest.source import Source, Wanted
from adspark.ingest.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reader:
    source: Source
    wanted: Wanted  # beside the section's keys
    numbers: tuple[str, ...] = ()  # the wanted columns that hold numbers
    whole_rows: bool = False  # whether the columns that are not wanted are kept
    store: Store | None = None
    earlier: Dialect | None = None  # a model's, for rows that can't settle their own
    needs_ids: bool = True

    @property
    def log(self) -> Log:
        assert isinstance(self.source.table, Log)
        return self.source.table

    def events(self, period: Period, cleanup: ExitStack) -> Events:
        """Dated folders outside the period are passed over, unless those inside show that they can't be."""
        trusted = period
        while True:
            listing = self.source.find(trusted)
            with ExitStack() as attempt:
                try:
                    found = self._read(listing, period, attempt)
                except AmbiguousError:
                    if not listing.passed_over:
                        raise
                    found = None
                counted = found.files.items() if found else ()
                opened = [(listing.days[uri], counts.dated) for uri, counts in counted if uri in listing.days]
                trusted = partitions.borne_out(trusted, opened)
                if not any(partitions.is_needed(days, trusted) for days in listing.passed_over.values()):
                    if found is None:
                        raise self.source.is_empty()
                    cleanup.push(attempt.pop_all())
                    return found._replace(has_unlisted_days=bool(listing.passed_over))

    def _read(self, listing: Listing, period: Period, cleanup: ExitStack) -> Events | None:
        # The store holds composed text, which a model from before that rule must not see.
        if self.store and self.source.has_files and self.wanted.nfc:
            wanted = self.wanted._replace(needed=[*self.log.key_columns, *self.wanted.needed])
            stored = self.store.update(self.source, listing, period, wanted, self.numbers)
            if stored.covers(listing, period):
                found = stored.events(listing, period, wanted)
                if found and not stored.folder.is_local:  # so that its files are scanned once
                    found = found._replace(frame=cleanup.enter_context(on_disk(self._narrowed(found.frame, wanted))))
                return found and self._with_decimal(found)
            log.info(
                "The store keeps no %s from before %s (store.retention_days), so this job reads the raw logs.",
                self.source.section,
                times.show(stored.state.kept_from * times.DAY),
            )
        return self._read_directly(listing, cleanup)

    def _narrowed(self, frame: DataFrame, wanted: Wanted) -> DataFrame:
        return (
            frame if self.whole_rows else frame.drop(*(name for name in columns.own(frame) if name not in wanted.names))
        )

    def _with_decimal(self, found: Events) -> Events:
        """Columns may have become features since they were stored."""
        decimal = dialect.detect(found.frame, self.source.section, [], self.numbers, found.dialect, self.earlier)
        return found._replace(dialect=decimal)

    def _read_directly(self, listing: Listing, cleanup: ExitStack) -> Events | None:
        section = self.log
        ids = [] if self.needs_ids else [name for name in (section.id, section.advertiser) if name]
        needed = [*(name for name in section.key_columns if name not in ids), *self.wanted.needed]
        # So that a mistake in `where` can be answered with the nearest column's name
        keeps_all = self.whole_rows or bool(section.where)
        wanted = self.wanted._replace(needed=needed, optional=[*self.wanted.optional, *ids], keeps_all=keeps_all)
        rows = self.source.read(listing, wanted, cleanup=cleanup)
        if rows is None:
            return None
        if not set(ids) <= set(rows.frame.columns):
            section = section.model_copy(update={"id": None, "advertiser": None})
        found = dialect.of_log(rows.frame, section, self.source.section, self.numbers, self.earlier)
        frame = events.typed(rows.frame, section, self.source.section, found)
        frame = self._narrowed(frame, wanted)
        if rows.is_parsed_at_each_use:
            frame = cleanup.enter_context(on_disk(frame))
        return Events(frame, inventory.take(frame, rows), found, rows.columns, is_whole=not listing.passed_over)
