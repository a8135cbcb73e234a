"""A folder's state as numbered entries, of which the newest counts. The registry and the store each keep one.

An entry appears whole, so a reader sees the state before or after, never between.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from adspark.engine.location import Location, json_bytes
from adspark.engine.turns import MARK, Turn, turn_in
from adspark.serving.artifact import ENTRY, LEDGER, entry_folders, newest_entry

_ASIDE = "_writing-"
_ENTRIES_KEPT = 5  # so that a job that has just found the newest entry can still read it


class Ledger:
    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def newest(self) -> tuple[int, dict[str, Any]]:
        return newest_entry(self.folder)

    def newest_number(self) -> int:
        return max(entry_folders(self.folder), default=0)

    def is_unused(self, *own_folders: str) -> bool:
        """Whether the folder holds nothing, or only what a first writer left before its first entry."""
        names = {entry.name for entry in self.folder.children() if not entry.name.startswith((_ASIDE, MARK, "."))}
        return not names or (LEDGER in names and names <= {LEDGER, *own_folders} and not self.newest_number())

    def begin(self) -> None:
        """Marks the folder as ours, before anything else is written in it."""
        (self.folder / LEDGER).mkdir()

    @contextmanager
    def turn_after(self, number: int) -> Iterator[Turn | None]:
        """The turn to write the entry after this one, or None if another writer has done so."""
        with turn_in(self.folder) as turn:
            yield turn if self.newest_number() == number else None

    def write(self, number: int, entry: dict[str, Any], turn: Turn) -> None:
        target = self.folder / LEDGER / f"{number:08d}"
        if self.folder.is_on_object_store:  # its folder appears with the file
            turn.confirm()
            (target / ENTRY).write_bytes(json_bytes(entry))
            return
        aside = self.folder / f"{_ASIDE}{uuid.uuid4().hex}"
        try:
            (aside / ENTRY).write_bytes(json_bytes(entry))
            turn.confirm()
            aside.move(target)
        finally:
            aside.delete()

    def forget_old_entries(self) -> None:
        """Call it in a turn."""
        entries = entry_folders(self.folder)
        outdated = [entries[number] for number in sorted(entries)[:-_ENTRIES_KEPT]]
        for leftover in [*outdated, *self.folder.children(f"{_ASIDE}*")]:
            leftover.delete()
