"""Output folders that survive a failed run."""

import logging
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import Any

from py4j.protocol import Py4JError
from pyspark.sql import DataFrame, SparkSession

from adspark import __version__
from adspark.engine import swap, writing
from adspark.engine.location import PARTIAL, Location, json_bytes
from adspark.engine.turns import MARK, Turn, turn_in
from adspark.errors import AdsparkError, InputError
from adspark.serving.artifact import MANIFEST, Artifact

log = logging.getLogger(__name__)

_STAGING = "_staging-"
_CLAIM = "_claim"  # in a staging folder, until a later job takes the output over
_STORAGE_FAILURES = (Py4JError, OSError, AdsparkError)


class Output:
    """A job's result while it is being written."""

    def __init__(self, folder: Location, staging: Location) -> None:
        self.folder = folder
        self.staging = staging
        self.manifest: dict[str, Any] = {}
        self._sizes: dict[str, int] = {}  # of the files that the driver wrote

    def table(self, name: str, frame: DataFrame) -> None:
        writing.parquet(frame, self.staging / name)

    def lines(self, name: str, frame: DataFrame) -> None:
        writing.lines(frame, self.staging / name)

    def json(self, name: str, value: Any) -> None:
        self._write(name, json_bytes(value))

    def text(self, name: str, text: str) -> None:
        self._write(name, text.encode())

    def model(self, artifact: Artifact) -> None:
        manifest, files = artifact.pack()
        for name, data in files.items():
            self._write(name, data)
        self.manifest.update(manifest)

    @contextmanager
    def part(self, name: str, kind: str) -> Iterator["Output"]:
        """A folder inside this result, which is a result of its own."""
        part = Output(self.folder / name, self.staging / name)
        yield part
        part.seal(kind, part.entries)

    @property
    def entries(self) -> list[str]:
        names = (entry.name for entry in self.staging.children())
        return [name for name in names if not name.startswith((".", "_")) and name != MANIFEST]

    def seal(self, kind: str, entries: list[str]) -> None:
        """Writes the manifest, which marks the result as complete, once the storage shows all that it lists."""
        sizes = swap.sizes_of(self.staging, entries)
        if any(sizes.get(name) != size for name, size in self._sizes.items()):
            raise AdsparkError(f"The files written for {self.folder} are not all there. Run the job again.")
        manifest = {"tool": "adspark", "version": __version__, "kind": kind, **self.manifest, "entries": entries}
        is_model = "checksum" in manifest  # which lists its files already
        (self.staging / MANIFEST).put_json(manifest if is_model else manifest | {"files": sizes})

    def _write(self, name: str, data: bytes) -> None:
        (self.staging / name).put(data)
        self._sizes[name] = len(data)


@contextmanager
def staged(spark: SparkSession, uri: str, kind: str, inputs: Sequence[str] = ()) -> Iterator[Output]:
    """Stages a result inside its folder, and puts it in the place of the earlier one once it is complete.

    Enter it before the work starts, so that a folder that can't be used is refused at once. Of two jobs that write one
    folder, the later takes it over.
    """
    folder = Location(spark, uri)
    keep_apart(folder, inputs)
    is_new = not folder.exists()
    if is_new:
        folder.mkdir()
    elif not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a new or empty folder for the output.")
    result = Output(folder, folder / f"{_STAGING}{uuid.uuid4().hex}")
    claim, has_claimed, is_sealed = result.staging / _CLAIM, False, False
    try:
        with turn_in(folder) as turn:
            _take_over(folder, kind, turn)
            claim.write_bytes(b"")
        has_claimed = True
        yield result
        with turn_in(folder) as turn:
            if not claim.exists():
                raise _overtaken(folder)
            entries = result.entries
            _refuse_clashes(folder, entries)
            result.seal(kind, entries)
            is_sealed = True
            _install(result.staging, folder, turn)
    except BaseException as error:
        if is_sealed:
            raise
        was_overtaken = False
        with suppress(*_STORAGE_FAILURES):  # the JVM may be what failed; the next run sweeps up
            was_overtaken = has_claimed and not claim.exists()
            for leftover in (result.staging / MANIFEST, result.staging):
                leftover.delete()
            if is_new:
                folder.delete_if_empty()
        if was_overtaken and isinstance(error, Exception):  # whatever failed, it is because its files were deleted
            raise _overtaken(folder) from None
        raise


def _overtaken(folder: Location) -> AdsparkError:
    return AdsparkError(f"Another job has begun to write {folder}, so this one's result was dropped.")


def _install(staging: Location, folder: Location, turn: Turn) -> None:
    """One failed request must not leave the folder between two results, so it is tried twice."""
    try:
        swap.install(staging, folder, turn)
    except swap.LostFilesError:
        raise
    except _STORAGE_FAILURES:
        log.warning(
            "The storage failed while %s was being replaced. If it has no %s, a whole result is in its %s or %s "
            "folder until the job is run again.",
            *(folder, MANIFEST, swap.EARLIER, staging.name),
        )
        swap.install(staging, folder, turn)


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


def _take_over(folder: Location, kind: str, turn: Turn) -> None:
    """Finishes or removes what other jobs left, and refuses a folder that holds something else."""
    _require_kind(swap.read_manifest(folder), folder, kind)  # before a running job of the right kind is disturbed
    for entry in folder.children():
        if entry.name.endswith(PARTIAL):
            entry.delete()
        elif re.fullmatch(_STAGING + "[0-9a-f]{32}", entry.name):
            (entry / _CLAIM).delete()
            with suppress(swap.LostFilesError):
                swap.install(entry, folder, turn)
    manifest = swap.read_manifest(folder) or swap.read_manifest(folder / swap.EARLIER)
    if manifest is None and not all(_is_left_over(entry.name) for entry in folder.children()):
        raise InputError(f"{folder} is not empty, and adspark did not write it. Give a new or empty folder.")
    _require_kind(manifest, folder, kind)


def _require_kind(manifest: swap.Manifest | None, folder: Location, kind: str) -> None:
    if manifest is not None and manifest.get("kind") != kind:
        raise InputError(f"{folder} holds another kind of result ({manifest.get('kind')}). Give another folder.")


def _is_left_over(name: str) -> bool:
    """An overtaken job may still be writing in its staging folder."""
    is_of_a_job = re.fullmatch(rf"\.?({MARK}|{_STAGING})[0-9a-f]{{32}}(\.crc)?", name)
    return name == swap.EARLIER or bool(is_of_a_job)


def _refuse_clashes(folder: Location, entries: list[str]) -> None:
    earlier = swap.read_manifest(folder)
    for entry in folder.children():
        if entry.name in entries and not swap.is_own(entry.name, earlier):
            raise InputError(f"adspark did not write {entry}. Move it, or give another folder.")
