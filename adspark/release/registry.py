"""A folder of models that never change, and a ledger whose newest entry says which is current."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from adspark.engine.ledger import Ledger
from adspark.engine.location import Location
from adspark.engine.output import Output, keep_apart
from adspark.errors import InputError
from adspark.serving.artifact import MANIFEST, MODELS, Artifact, registry_entry


class State(NamedTuple):
    number: int
    models: list[str]  # in the order published: the last is current
    rolled_back: list[str]


def is_empty(folder: Location) -> bool:
    """As on a nightly pipeline's first run, before anything has been published. A model's own folder is not empty."""
    if folder.name == "current" and not folder.exists():
        folder = folder.parent
    return not (folder / MANIFEST).exists() and not registry_entry(folder)[0]


class Registry:
    def __init__(self, folder: Location, inputs: Sequence[str] = ()) -> None:
        keep_apart(folder, inputs)
        self.folder, self._ledger = folder, Ledger(folder)
        if not self._ledger.is_unused(MODELS) and not (folder.is_dir() and "models" in self._ledger.newest()[1]):
            raise InputError(f"{folder} is not a registry that adspark wrote. Give a registry, or a new folder.")

    def state(self) -> State:
        number, entry = registry_entry(self.folder)
        return State(number, entry["models"], entry.get("rolled_back", []))

    def read(self, name: str, kind: str | None = None) -> Artifact:
        return Artifact.read(self.folder / MODELS / name, kind)

    @staticmethod
    def name_of(artifact: Artifact) -> str:
        day = re.sub(r"[^0-9-].*", "", artifact.description.get("as_of") or "")
        return f"{day or 'undated'}-{artifact.pack()[0]['checksum'][:12]}"

    def add(self, name: str, artifact: Artifact) -> None:
        self._ledger.begin()
        copy = Output(self.folder / MODELS / name, self._ledger.aside())
        copy.model(artifact)
        copy.seal(artifact.kind)
        copy.folder.mkdir()
        # The files are named by their content, so those of another writer, or of one that was cut short, are the same.
        for entry in sorted(copy.entries, key=lambda entry: entry == MANIFEST):
            (copy.staging / entry).move(copy.folder / entry)
        copy.staging.delete()
        self.read(name)  # nothing becomes current that can't be opened

    def advance(self, state: State, models: list[str], rolled_back: list[str]) -> bool:
        """False if another writer has moved on from `state` first."""
        return self._ledger.append(state.number + 1, {"models": models, "rolled_back": rolled_back})
