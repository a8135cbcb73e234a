"""Output folders that survive a failed run."""

import json
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import Any

from py4j.protocol import Py4JError
from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from adspark import __version__
from adspark.engine.location import Location
from adspark.errors import AdsparkError, InputError
from adspark.serving.artifact import MANIFEST, Artifact

_STAGING = "_staging-"
_CLAIM = "_claim"  # in a staging folder, until a later job takes the output over
_OUTDATED = "_outdated"  # the earlier result's manifest, while its entries are deleted
_CLEARED = "_cleared"  # and there once the earlier result is out of the way


class Output:
    """A job's result while it is being written."""

    def __init__(self, folder: Location, staging: Location) -> None:
        self.folder = folder
        self.staging = staging
        self.manifest: dict[str, Any] = {}

    def table(self, name: str, frame: DataFrame) -> None:
        """Executors that write to a disk of their own report success, so the rows are counted again from here."""
        place, written = self.staging / name, Observation()
        frame.observe(written, F.count(F.lit(1)).alias("rows")).write.parquet(place.uri)
        found = frame.sparkSession.read.schema("nothing int").parquet(place.uri).count()
        if found != written.get["rows"]:
            raise InputError(
                f"Of {written.get['rows']:,} rows written to {self.folder / name}, {found:,} are there. Give an output "
                "on storage that the driver and all the executors share."
            )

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
        return [entry.name for entry in self.staging.iterdir() if not entry.name.startswith((".", "_"))]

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
    result = Output(folder, staging)
    try:
        staging.mkdir()
        (staging / _CLAIM).write_bytes(b"")
        yield result
        _refuse_clashes(folder, result.entries)
        if not (staging / _CLAIM).exists():
            raise AdsparkError(f"Another job has begun to write {folder}, so this one's result was dropped.")
        result.seal(kind)
    except BaseException:
        with suppress(Py4JError, OSError, AdsparkError):  # the JVM may be what failed; the next run sweeps up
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
        if re.fullmatch(_STAGING + "[0-9a-f]{32}", entry.name):  # of a run that was killed, or is overtaken
            if read_manifest(entry):
                _install(entry, folder)
            else:
                (entry / _CLAIM).delete()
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
    """Puts a sealed result in place. It can be cut short anywhere, even inside a rename, and run again.

    A model's files are named by their content, so its old manifest stays valid until the new one replaces it. Any other
    result has no manifest while its files are changed.
    """
    manifest = read_manifest(staging) or {}
    entries = manifest["entries"]
    if "checksum" not in manifest and not (staging / _CLEARED).exists():
        if (folder / MANIFEST).exists():
            (folder / MANIFEST).replace(staging / _OUTDATED)
        earlier = json.loads((staging / _OUTDATED).read_bytes()) if (staging / _OUTDATED).exists() else {}
        for entry in folder.iterdir():
            if entry.name in earlier.get("entries", []) or (entry.name in entries and (staging / entry.name).exists()):
                entry.delete()
        (staging / _CLEARED).write_bytes(b"")
    for name in entries:
        if (staging / name).exists():
            (staging / name).move(folder / name)
    outdated = [name for name in _own_entries(folder) if name not in entries]
    (staging / MANIFEST).replace(folder / MANIFEST)
    for leftover in [*(folder / name for name in outdated), staging]:
        leftover.delete()
