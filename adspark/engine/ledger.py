"""A folder's state as numbered entries, of which the newest counts. The registry and the store each keep one.

An entry is written aside and renamed to the next number. Only one writer can win a number, so no lock is needed,
and a reader sees the state before or after, never between.
"""

import json
import uuid
from typing import Any

from adspark.engine.location import Location
from adspark.serving.artifact import ENTRY, LEDGER, newest_entry

_ASIDE = "_writing-"


class Ledger:
    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def newest(self) -> tuple[int, dict[str, Any]]:
        return newest_entry(self.folder)

    def is_unused(self, *own_folders: str) -> bool:
        """Whether the folder holds nothing, or only what a first writer left before its first entry."""
        if not self.folder.exists():
            return True
        if not self.folder.is_dir():
            return False
        names = {entry.name for entry in self.folder.iterdir() if not entry.name.startswith((_ASIDE, "."))}
        return not names or (LEDGER in names and names <= {LEDGER, *own_folders} and not self.newest()[0])

    def begin(self) -> None:
        """Marks the folder as ours, before anything else is written in it."""
        (self.folder / LEDGER).mkdir()

    def append(self, number: int, entry: dict[str, Any]) -> bool:
        """False if another writer has taken this number first."""
        aside, target = self.aside(), self.folder / LEDGER / f"{number:08d}"
        writer = aside.name.removeprefix(_ASIDE)
        (aside / ENTRY).write_json(entry | {"writer": writer})
        self._place(aside, target)
        return json.loads((target / ENTRY).read_bytes())["writer"] == writer

    def forget_before(self, number: int) -> None:
        for entry in (self.folder / LEDGER).iterdir():
            if entry.name.isdecimal() and int(entry.name) < number:
                entry.delete()

    def aside(self) -> Location:
        aside = self.folder / f"{_ASIDE}{uuid.uuid4().hex}"
        aside.mkdir()
        return aside

    @staticmethod
    def _place(aside: Location, target: Location) -> None:
        """Renames unless the name is taken, in which case Hadoop may have moved the folder inside the winner's."""
        target.parent.mkdir()
        if not target.exists():
            aside.rename(target)
        for loser in (aside, target / aside.name):
            loser.delete()
