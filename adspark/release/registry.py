"""A folder of models that never change, and a ledger whose newest entry says which is current."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from adspark import times
from adspark.engine.ledger import Ledger
from adspark.engine.location import Location
from adspark.engine.output import Output, keep_apart
from adspark.engine.turns import Turn, turn_in
from adspark.errors import InputError
from adspark.serving.artifact import MANIFEST, MODELS, Artifact, registry_entry

_UNDATED = "undated"
_MODEL_NAME = rf"(\d{{4}}-\d\d-\d\d|{_UNDATED})-[0-9a-f]{{12}}"
_CURRENT_AND_ROLLBACK = 2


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
        self._state: State | None = None
        self._models: dict[tuple[str, str | None], Artifact] = {}
        if not self._ledger.is_unused(MODELS) and "models" not in self._ledger.newest()[1]:
            raise InputError(f"{folder} is not a registry that adspark wrote. Give a registry, or a new folder.")

    def state(self) -> State:
        """An entry never changes, so it is fetched only if its number is new."""
        if self._state is None or self._state.number != self._ledger.newest_number():
            number, entry = registry_entry(self.folder)
            self._state = State(number, entry["models"], entry.get("rolled_back", []))
        return self._state

    def read(self, name: str, kind: str | None = None) -> Artifact:
        """A published model never changes, so it is fetched once."""
        if (name, kind) not in self._models:
            self._models[name, kind] = Artifact.read(self.folder / MODELS / name, kind)
        return self._models[name, kind]

    def latest_before(self, as_of: int, kind: str) -> Artifact | None:
        """The model that was current when the night with this cut-off first ran."""
        for name in reversed(self.state().models):
            cut_off = self.read(name, kind).description["as_of"]
            if cut_off is None or times.parse(cut_off) < as_of:
                return self.read(name, kind)
        return None

    @staticmethod
    def name_of(artifact: Artifact) -> str:
        day = re.sub(r"[^0-9-].*", "", artifact.description.get("as_of") or "")
        return f"{day or _UNDATED}-{artifact.pack()[0]['checksum'][:12]}"

    def publish(self, state: State, artifact: Artifact) -> bool:
        """Makes a model current. False if another writer has moved on from `state` first."""
        name = self.name_of(artifact)
        if not state.number:
            self._ledger.begin()
        with self._ledger.turn_after(state.number) as turn:
            if turn:
                # The files are named by their content, so those of a copy that was cut short are only written again.
                copy = Output(self.folder / MODELS / name, self.folder / MODELS / name)
                copy.model(artifact)
                copy.seal(artifact.kind, copy.entries)
                rolled_back = [other for other in state.rolled_back if other != name]
                self._write(State(state.number + 1, [*state.models, name], rolled_back), turn)
            return turn is not None

    def roll_back(self, state: State) -> bool:
        """False if another writer has moved on from `state` first."""
        with self._ledger.turn_after(state.number) as turn:
            if turn:
                self._write(State(state.number + 1, state.models[:-1], [*state.rolled_back, state.models[-1]]), turn)
            return turn is not None

    def prune(self, keep: int) -> list[str]:
        """Deletes all but the latest models, once the ledger no longer names them. Returns their names."""
        with turn_in(self.folder) as turn:
            state = self.state()
            kept = pruned(state, keep)
            if kept != state:
                self._write(kept._replace(number=state.number + 1), turn)
            stored = (self.folder / MODELS).children()
            own = [model for model in stored if re.fullmatch(_MODEL_NAME, model.name)]
            outdated = [model for model in own if model.name not in [*kept.models, *kept.rolled_back]]
            for model in outdated:
                turn.confirm()
                for part in (model / MANIFEST, model):
                    part.delete()
            self._ledger.forget_old_entries()
        return [model.name for model in outdated]

    def _write(self, state: State, turn: Turn) -> None:
        self._ledger.write(state.number, {"models": state.models, "rolled_back": state.rolled_back}, turn)


def pruned(state: State, keep: int) -> State:
    """A model that was rolled back is kept while a retried night could otherwise publish it again: that is, unless its
    cut-off is before that of every model that is kept."""
    models = state.models[-max(keep, _CURRENT_AND_ROLLBACK) :]
    days = [day_of(name) for name in models]
    is_comparable = days and _UNDATED not in days
    rolled_back = [name for name in state.rolled_back if not is_comparable or day_of(name) >= min(days)]
    return State(state.number, models, rolled_back)


def day_of(name: str) -> str:
    return name.rpartition("-")[0]
