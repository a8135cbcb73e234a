"""Output folders that survive a failed run."""

import json
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import Any

from py4j.protocol import Py4JError
from pyspark.sql import DataFrame, SparkSession

from adspark import __version__
from adspark.engine.location import Location
from adspark.errors import InputError
from adspark.serving.artifact import MANIFEST, Artifact

_STAGING = "_staging-"


class Output:
    """A job's result while it is being written."""

    def __init__(self, folder: Location, staging: Location) -> None:
        self.folder = folder
        self.staging = staging
        self.manifest: dict[str, Any] = {}

    def table(self, name: str, frame: DataFrame) -> None:
        frame.write.parquet((self.staging / name).uri)

    def json(self, name: str, value: Any) -> None:
        (self.staging / name).write_json(value)

    def text(self, name: str, text: str) -> None:
        (self.staging / name).write_bytes(text.encode())

    def model(self, artifact: Artifact) -> None:
        manifest, files = artifact.pack()
        for name, data in files.items():
            (self.staging / name).write_bytes(data)
        self.manifest.update(manifest)

    @contextmanager
    def part(self, name: str, kind: str) -> Iterator["Output"]:
        """A folder inside this result, which is a result of its own."""
        part = Output(self.folder / name, self.staging / name)
        part.staging.mkdir()
        yield part
        part.seal(kind)

    @property
    def entries(self) -> list[str]:
        return [entry.name for entry in self.staging.iterdir() if not entry.name.startswith(".")]

    def seal(self, kind: str) -> None:
        """Writes the manifest, which marks the staged result as complete."""
        manifest = {"tool": "adspark", "version": __version__, "kind": kind, **self.manifest, "entries": self.entries}
        (self.staging / "_manifest").write_json(manifest)
        (self.staging / "_manifest").replace(self.staging / MANIFEST)


@contextmanager
def staged(spark: SparkSession, uri: str, kind: str, inputs: Sequence[str] = ()) -> Iterator[Output]:
    """Stages a result inside its folder, and puts it in the place of the earlier one once it is complete.

    Enter it before the work starts, so that a folder that can't be used is refused at once.
    """
    folder = Location(spark, uri)
    keep_apart(folder, inputs)
    is_new = not folder.exists()
    if not is_new:
        _claim(folder, kind)
    staging = folder / f"{_STAGING}{uuid.uuid4().hex}"
    staging.mkdir()
    result = Output(folder, staging)
    try:
        yield result
        _refuse_clashes(folder, result.entries)
        result.seal(kind)
    except BaseException:
        with suppress(Py4JError, OSError):  # the JVM may be what failed; the next run sweeps up
            staging.delete()
            if is_new and not folder.iterdir():
                folder.delete()
        raise
    _install(staging, folder)


def keep_apart(folder: Location, inputs: Sequence[str]) -> None:
    """Refuses a folder that is about to be written, if one of these paths would then read it as part of a log."""
    for path in inputs:
        log = Location(folder.spark, path)
        names, patterns = folder.uri.split("/"), log.uri.rstrip("/").split("/")
        is_inside = len(names) >= len(patterns) and all(map(_fits, names, patterns))
        if is_inside and not any(name.startswith(("_", ".")) for name in names[len(patterns) :]):
            raise InputError(f"{folder} is inside the log at {log}, and would be read with it. Write it elsewhere.")


def _fits(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def read_manifest(folder: Location) -> dict[str, Any] | None:
    """The folder's manifest, if adspark wrote one."""
    if not (folder / MANIFEST).exists():
        return None
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except ValueError:
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("tool") == "adspark" else None


def _claim(folder: Location, kind: str) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a new or empty folder for the output.")
    for entry in folder.iterdir():
        if re.fullmatch(_STAGING + "[0-9a-f]{32}", entry.name):  # left by a run that was killed
            if read_manifest(entry):
                _install(entry, folder)
            else:
                entry.delete()
    manifest = read_manifest(folder)
    if manifest is None and folder.iterdir():
        raise InputError(f"{folder} is not empty, and adspark did not write it. Give a new or empty folder.")
    if manifest is not None and manifest.get("kind") != kind:
        raise InputError(f"{folder} holds another kind of result ({manifest.get('kind')}). Give another folder.")


def _own_entries(folder: Location) -> list[str]:
    listed = (read_manifest(folder) or {}).get("entries", [])
    arrays = r"\w+-[0-9a-f]{12}\.npy"  # a killed run may have left some that no manifest lists
    return [entry.name for entry in folder.iterdir() if entry.name in listed or re.fullmatch(arrays, entry.name)]


def _refuse_clashes(folder: Location, entries: list[str]) -> None:
    for name in set(entries) - set(_own_entries(folder)):
        if (folder / name).exists():
            raise InputError(f"adspark did not write {folder / name}. Move it, or give another folder.")


def _install(staging: Location, folder: Location) -> None:
    """Only renames until the new manifest is in, and safe to run again if it is cut short.

    A model's files are named by their content, so its old manifest stays valid until the new one replaces it.
    """
    manifest = read_manifest(staging) or {}
    outdated = [folder / name for name in _own_entries(folder) if name not in manifest["entries"]]
    moves = [(staging / name, folder / name, staging / f"_old-{name}") for name in manifest["entries"]]
    moves = [move for move in moves if move[0].exists()]
    is_model = "checksum" in manifest
    if not is_model:
        (folder / MANIFEST).delete()
    for new, place, old in moves:
        if place.exists():
            if is_model:
                new.replace(place)
                continue
            place.replace(old)
        new.replace(place)
    (staging / MANIFEST).replace(folder / MANIFEST)
    for leftover in [*outdated, staging]:
        leftover.delete()
