"""A folder of models that never change, and a numbered log whose newest entry says which is current.

An entry is written aside and renamed to the next number. Only one writer can win a number, so no lock is needed,
and a reader sees the state before or after, never between.
"""

import json
import re
import uuid
from typing import NamedTuple

from adspark.errors import InputError
from adspark.serving.artifact import REGISTRY_LOG, Artifact, registry_entry, resolve
from adspark.staging import Output
from adspark.storage import Location

_MODELS = "models"
_ASIDE = "_writing-"


class State(NamedTuple):
    number: int
    models: list[str]  # in the order published: the last is current
    rolled_back: list[str]


def is_empty(folder: Location) -> bool:
    """As on a nightly pipeline's first run, before anything has been published. A model's own folder is not empty."""
    try:
        resolve(folder)
    except InputError:
        return not registry_entry(folder)[0]
    return False


class Registry:
    def __init__(self, folder: Location) -> None:
        self.folder = folder
        if folder.exists() and not self._is_ours():
            raise InputError(f"{folder} is not a registry that adspark wrote. Give a registry, or a new folder.")

    def _is_ours(self) -> bool:
        if not self.folder.is_dir():
            return False
        names = {entry.name for entry in self.folder.iterdir() if not entry.name.startswith((_ASIDE, "."))}
        return not names or self.state().number > 0 or (REGISTRY_LOG in names and names <= {REGISTRY_LOG, _MODELS})

    def state(self) -> State:
        number, entry = registry_entry(self.folder)
        return State(number, entry["models"], entry.get("rolled_back", []))

    def read(self, name: str, kind: str | None = None) -> Artifact:
        return Artifact.read(self.folder / _MODELS / name, kind)

    @staticmethod
    def name_of(artifact: Artifact) -> str:
        day = re.sub(r"[^0-9-].*", "", artifact.description.get("as_of") or "")
        return f"{day or 'undated'}-{artifact.pack()[0]['checksum'][:12]}"

    def store(self, name: str, artifact: Artifact) -> None:
        (self.folder / REGISTRY_LOG).mkdir()
        copy = Output(self.folder / _MODELS / name, self._aside())
        copy.model(artifact)
        copy.seal(artifact.kind)
        self._place(copy.staging, copy.folder)
        self.read(name)  # nothing becomes current that can't be opened

    def advance(self, state: State, models: list[str], rolled_back: list[str]) -> bool:
        """False if another writer has moved on from `state` first."""
        aside, target = self._aside(), self.folder / REGISTRY_LOG / f"{state.number + 1:08d}"
        entry = {"models": models, "rolled_back": rolled_back, "writer": aside.name.removeprefix(_ASIDE)}
        (aside / "entry.json").write_json(entry)
        self._place(aside, target)
        return json.loads((target / "entry.json").read_bytes()) == entry

    def _aside(self) -> Location:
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
