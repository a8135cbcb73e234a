"""The event store: a mirror of the logs, typed and laid out by day, so that each raw file is read once.

New folders are written first, and count only once the ledger names them. So a killed job leaves the state before it.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

from pydantic import ValidationError
from pyspark.sql import SparkSession

from adspark import times
from adspark.config import conversion
from adspark.engine.ledger import Ledger
from adspark.engine.location import Location
from adspark.engine.output import keep_apart
from adspark.errors import InputError
from adspark.ingest.listing import Listing
from adspark.ingest.partitions import Period
from adspark.ingest.source import Source, Wanted
from adspark.ingest.store import changes
from adspark.ingest.store.state import FORMAT_VERSION, JSON, KIND, LogState, State
from adspark.ingest.store.stored_log import StoredLog

_SECTIONS = ("clicks", "conversions", "refunds")
# Keys that don't change what is stored of a file
_NOT_OF_READING = {"path", "campaign", "duplicate_days", "value", "conversion_value", "window_days"}


class Store:
    def __init__(self, spark: SparkSession, config: conversion.Config, as_of: int | None) -> None:
        """Retention counts back from `as_of`. A job that has none deletes nothing for its age."""
        assert config.store is not None
        self.folder = Location(spark, config.store.path)
        self.changes: dict[str, changes.Changes] = {}  # by section: what this job found
        self._ledger = Ledger(self.folder)
        self.kept_from = None
        if as_of is not None:
            self.kept_from = max(as_of - times.span(config.store.retention_days), 0) // times.DAY
        keep_apart(self.folder, config.paths)
        if self._ledger.is_unused(*_SECTIONS):
            self._ledger.begin()

    def state(self) -> tuple[int, State]:
        number, entry = self._ledger.newest()
        if not number and self._ledger.is_unused(*_SECTIONS):
            return 0, State()
        if not number:  # another job may just have written the first entry
            number, entry = self._ledger.newest()
        if entry.get("kind") != KIND:
            raise InputError(f"{self.folder} is not a store that adspark wrote. Give store.path a new folder.")
        if entry.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{self.folder} has store format {entry.get('format_version')!r}, and this adspark reads "
                f"{FORMAT_VERSION}. Upgrade adspark."
            )
        try:
            return number, JSON.validate_python(entry)
        except ValidationError:
            raise InputError(f"The store {self.folder} is damaged. Delete it, and the next job rebuilds it.") from None

    def update(
        self, source: Source, listing: Listing, period: Period, wanted: Wanted, numbers: Sequence[str]
    ) -> StoredLog:
        """Brings one log up to date for the listed files. After a commit, won or lost, it looks at the state again."""
        while True:
            number, state = self.state()
            before = state.logs.get(source.section, LogState())
            stored = StoredLog(self.folder / source.section, copy.deepcopy(before))
            stored.sweep(number)

            reading = source.table.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_OF_READING)
            if reading != before.reading:
                stored.state = LogState(reading, before.kept_from)
            kept_from = before.kept_from if self.kept_from is None else self.kept_from
            stamps = {file.uri: (file.size, file.status.modified) for file in listing.files}
            first_day = max(period.start // times.DAY, kept_from)
            found = changes.find(stored.state, stamps, listing.was_passed_over, first_day)
            self.changes.setdefault(source.section, found)

            try:
                for batch, days in changes.forget(stored.state, found.to_forget).items():
                    stored.rewrite(batch, days, number + 1)
                if to_read := set(found.to_read):
                    unread = replace(listing, files=[file for file in listing.files if file.uri in to_read])
                    stored.add(source, unread, wanted, numbers, number + 1)
            except Exception:
                if self._ledger.newest_number() == number:
                    raise
                continue  # another job has committed, and swept away what this one was writing
            written = stored.state.folders
            changes.expire(stored.state, kept_from)
            if replace(stored.state, kept_from=before.kept_from) == before:
                return stored

            stored.state.dropped = sorted((before.folders | written) - stored.state.folders)
            state.logs[source.section] = stored.state
            with self._ledger.turn_after(number) as turn:
                if turn:
                    self._ledger.write(number + 1, JSON.dump_python(state, mode="json"), turn)
                    self._ledger.forget_old_entries()
