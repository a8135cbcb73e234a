"""Files through Hadoop's file system, so that any URI works, and output folders that survive a failed run."""

import copy
import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, cast
from urllib.parse import unquote

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.sql import DataFrame, SparkSession

from adspark import __version__
from adspark.errors import InputError
from adspark.serving.artifact import MANIFEST, Artifact, registry_entry, resolve

_STAGING = "_staging-"


class Location:
    """A file or folder on any Hadoop file system, with the part of `pathlib.Path`'s interface that we use."""

    def __init__(self, spark: SparkSession, uri: str) -> None:
        self.spark = spark
        self._jvm = cast(Any, spark.sparkContext._jvm)
        self._conf = spark.sparkContext._jsc.hadoopConfiguration()
        self._new_path = getattr(self._jvm, "org.apache.hadoop.fs.Path")
        try:
            path = self._new_path(uri)
            self._fs = path.getFileSystem(self._conf)
        except Exception as error:
            reason = str(getattr(error, "java_exception", error)).splitlines()[0]
            raise InputError(f"Can't open '{uri}': {reason}. Check the path and its file system's jars.") from None
        self._path = self._fs.makeQualified(path)
        self.uri: str = self._path.toString()
        if self.uri.startswith("file:"):
            # Without this Hadoop keeps a .crc beside each local file, and refuses the file once it is edited.
            self._fs = self._jvm.org.apache.hadoop.fs.FileSystem.getLocal(self._conf).getRawFileSystem()

    @classmethod
    def from_spark(cls, spark: SparkSession, file_path: str) -> "Location":
        """From the URL-encoded form in which Spark reports a row's file."""
        return cls(spark, unquote(file_path))

    def __str__(self) -> str:
        return self.uri.removeprefix("file:")

    def __truediv__(self, name: str) -> "Location":
        return self._beside(self._new_path(f"{self.uri}/{name}"))

    def _beside(self, path: Any) -> "Location":
        """Another path of this file system. Each call into the JVM is slow, and a log may have thousands of files."""
        other = copy.copy(self)
        other._path, other.uri = path, path.toString()
        vars(other).pop("size", None)
        return other

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return self / ".."

    @cached_property
    def size(self) -> int:
        return self._fs.getFileStatus(self._path).getLen()

    def exists(self) -> bool:
        return self._fs.exists(self._path)

    def is_dir(self) -> bool:
        return self._fs.isDirectory(self._path)

    def iterdir(self) -> list["Location"]:
        return self._locations(self._fs.listStatus(self._path))

    def matches(self) -> list["Location"]:
        """Itself if it exists, else what it matches as a glob."""
        return [self] if self.exists() else self._locations(self._fs.globStatus(self._path) or [])

    def _locations(self, statuses: Any) -> list["Location"]:
        return sorted((self._beside(status.getPath()) for status in statuses), key=lambda entry: entry.uri)

    def read_bytes(self, offset: int = 0) -> bytes:
        stream = self._fs.open(self._path)
        try:
            stream.seek(offset)
            return bytes(stream.readAllBytes())
        finally:
            stream.close()

    def head(self, size: int) -> bytes:
        """The first bytes, decompressed if the name says so."""
        codec = self._jvm.org.apache.hadoop.io.compress.CompressionCodecFactory(self._conf).getCodec(self._path)
        stream = self._fs.open(self._path)
        try:
            return bytes((codec.createInputStream(stream) if codec else stream).readNBytes(size))
        except Py4JJavaError as error:
            raise InputError(f"Can't read {self}: {error.java_exception.getMessage()}. Export it again.") from None
        finally:
            stream.close()

    @contextmanager
    def create(self) -> Iterator[Any]:
        """A stream with `write(bytes)`."""
        stream = self._fs.create(self._path, True)
        try:
            yield stream
        finally:
            stream.close()

    def write_bytes(self, data: bytes) -> None:
        with self.create() as stream:
            stream.write(data)

    def write_joined(self, parts: list["Location"]) -> None:
        """The parts' bytes end to end, streamed through the JVM."""
        with self.create() as stream:
            for part in parts:
                source = part._fs.open(part._path)
                try:
                    source.transferTo(stream)
                finally:
                    source.close()

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False).encode() + b"\n")

    def mkdir(self) -> None:
        try:
            self._fs.mkdirs(self._path)
        except Py4JJavaError as error:
            raise InputError(f"Can't create {self}: {error.java_exception.getMessage()}.") from None

    def rename(self, target: "Location") -> bool:
        """Hadoop's rename. Onto an existing folder, it moves this inside that folder."""
        return self._fs.rename(self._path, target._path)

    def replace(self, target: "Location") -> None:
        """Moves to a name that is free or holds a file; in one step where the file system can."""
        with suppress(Py4JJavaError):
            if self.rename(target):
                return
        if not (self.exists() and target.delete() and self.rename(target)):
            raise OSError(f"Could not move {self} to {target}")

    def delete(self) -> bool:
        return self._fs.delete(self._path, True)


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

    @property
    def entries(self) -> list[str]:
        return [entry.name for entry in self.staging.iterdir() if not entry.name.startswith(".")]

    def seal(self, kind: str) -> None:
        """Writes the manifest, which marks the staged result as complete."""
        manifest = {"tool": "adspark", "version": __version__, "kind": kind, **self.manifest, "entries": self.entries}
        (self.staging / "_manifest").write_json(manifest)
        (self.staging / "_manifest").replace(self.staging / MANIFEST)


@contextmanager
def output(spark: SparkSession, uri: str, kind: str) -> Iterator[Output]:
    """Stages a result inside its folder, and puts it in the place of the earlier one once it is complete.

    Enter it before the work starts, so that a folder that can't be used is refused at once.
    """
    folder = Location(spark, uri)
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


def is_empty_registry(folder: Location) -> bool:
    """As on a nightly pipeline's first run, before anything has been published."""
    try:
        resolve(folder)
    except InputError:
        return not registry_entry(folder)[0]
    return False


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
