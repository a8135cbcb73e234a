"""What must change in a store for it to mirror its logs. Pure functions of its state and of a listing."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from adspark.ingest.store.state import LogState


class Changes(NamedTuple):
    """Each lists URIs."""

    new: list[str]
    rewritten: list[str]
    removed: list[str]
    restored: list[str]  # unchanged, but read again, for days that had been deleted and are to be kept now

    @property
    def to_read(self) -> list[str]:
        return [*self.new, *self.rewritten, *self.restored]

    @property
    def to_forget(self) -> list[str]:
        return [*self.rewritten, *self.removed, *self.restored]


def find(
    state: LogState, listed: Mapping[str, tuple[int, int]], was_passed_over: Callable[[str], bool], first_day: int
) -> Changes:
    """`listed` has each raw file's size and modification time. Rows are wanted from `first_day` on."""
    changes = Changes([], [], [], [])
    for uri, stamp in listed.items():
        known = state.files.get(uri)
        if known is None:
            changes.new.append(uri)
        elif (known.size, known.modified) != stamp:
            changes.rewritten.append(uri)
        elif known.lacks_rows_from(first_day):
            changes.restored.append(uri)
    changes.removed.extend(uri for uri in state.files if uri not in listed and not was_passed_over(uri))
    return changes


def forget(state: LogState, uris: list[str]) -> dict[str, set[int]]:
    """Takes files out of the state. Returns, by batch, the days whose folders hold their rows beside other files'."""
    touched: dict[str, set[int]] = {}
    for file in map(state.files.pop, uris):
        touched.setdefault(file.batch, set()).update(file.counts.rows_by_day)
    remaining: dict[str, set[int]] = {}
    for file in state.files.values():
        remaining.setdefault(file.batch, set()).update(file.counts.rows_by_day)
    shared = {}
    for name, days in touched.items():
        if name not in remaining:
            del state.batches[name]
            continue
        batch = state.batches[name]
        batch.folders = {day: folder for day, folder in batch.folders.items() if day in remaining[name]}
        shared[name] = days & set(batch.folders)
    return {name: days for name, days in shared.items() if days}


def expire(state: LogState, kept_from: int) -> None:
    """Takes the earlier days' folders out of the state. Their files stay known, so that they are not read again."""
    state.kept_from = kept_from
    for batch in state.batches.values():
        batch.folders = {day: folder for day, folder in batch.folders.items() if not batch.has_expired(day, kept_from)}
    for file in state.files.values():
        if min(file.counts.dated, default=kept_from) < kept_from:
            file.kept_from = max(file.kept_from, min(kept_from, max(file.counts.dated) + 1))
