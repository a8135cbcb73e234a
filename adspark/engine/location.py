"""Files through Hadoop's file system, so that any URI works."""

import copy
import json
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from adspark.engine import outages
from adspark.errors import AdsparkError, InputError

# A file appears whole when it is closed, and a rename copies one file after another.
_OBJECT_STORES = ("s3", "s3a", "s3n", "gs", "wasb", "wasbs", "oss", "cos", "obs")
PARTIAL = ".adspark-partial"  # ends the name of a file until it is whole
ZSTD_ENDINGS = (".zst", ".zstd")


class Status(NamedTuple):
    is_dir: bool
    size: int
    modified: int  # in milliseconds


class Folder(NamedTuple):
    place: "Location"
    entries: int  # of those that Spark would read


class MissingFileError(InputError, FileNotFoundError):
    pass


class Location:
    """A file or folder on any Hadoop file system, with the part of `pathlib.Path`'s interface that we use."""

    def __init__(self, spark: SparkSession, uri: str) -> None:
        self.spark = spark
        self.listed_in: Folder | None = None
        self._listed: Any = None  # Hadoop's status, which saves a request when the file is opened
        self._jvm = cast(Any, spark.sparkContext._jvm)
        self._conf = spark.sparkContext._jsc.hadoopConfiguration()
        self._new_path = getattr(self._jvm, "org.apache.hadoop.fs.Path")
        try:
            path = self._new_path(uri)
            self._fs = path.getFileSystem(self._conf)
        except Exception as error:
            if outage := outages.explain(str(error)):
                raise outage from None
            reason = str(getattr(error, "java_exception", error)).splitlines()[0]
            raise InputError(f"Can't open '{uri}': {reason}. Check the path and its file system's jars.") from None
        self._path = self._fs.makeQualified(path)
        self.uri: str = self._path.toString()
        if self.is_local:
            # Without this Hadoop keeps a .crc beside each local file, and refuses the file once it is edited.
            self._fs = self._jvm.org.apache.hadoop.fs.FileSystem.getLocal(self._conf).getRawFileSystem()

    def __str__(self) -> str:
        return self.uri.removeprefix("file:")

    def __truediv__(self, name: str) -> "Location":
        return self._beside(self._new_path(f"{self.uri.removesuffix('/')}/{name}"))

    def _beside(self, path: Any) -> "Location":
        """Another path of this file system. Each call into the JVM is slow, and a log may have thousands of files."""
        other = copy.copy(self)
        other._path, other.uri = path, path.toString()
        other.listed_in = other._listed = None
        vars(other).pop("status", None)
        return other

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def encoded(self) -> str:
        """The URI as Spark reports it for a row's file."""
        return self._path.toUri().toString()

    @property
    def parent(self) -> "Location":
        return self._beside(self._path.getParent() or self._path)

    @property
    def is_local(self) -> bool:
        return self.uri.startswith("file:")

    @property
    def is_on_object_store(self) -> bool:
        return self.uri.partition(":")[0] in _OBJECT_STORES

    @cached_property
    def status(self) -> Status:
        """As it was when it was listed, or first asked for."""
        return _status(self._fs.getFileStatus(self._path))

    @property
    def size(self) -> int:
        return self.status.size

    def holds(self, other: "Location") -> bool:
        """Whether the other is this, or lies inside it."""
        return f"{other.uri}/".startswith(f"{self.uri.rstrip('/')}/")

    def exists(self) -> bool:
        return self._fs.exists(self._path)

    def download(self, target: Path) -> None:
        """Copies a file or folder to the driver's disk."""
        with self._naming_failures("read"):
            self._fs.copyToLocalFile(False, self._path, self._new_path(target.as_uri()), True)

    def is_dir(self) -> bool:
        return self._fs.isDirectory(self._path)

    def iterdir(self) -> list["Location"]:
        with self._naming_failures("list"):
            return self._locations(self._fs.listStatus(self._path))

    def children(self, pattern: str = "*") -> list["Location"]:
        """The entries whose names match a glob, in one request. A folder that doesn't exist has none."""
        try:
            with self._naming_failures("list"):
                wanted = getattr(self._jvm, "org.apache.hadoop.fs.GlobFilter")(pattern)
                return self._locations(self._fs.listStatus(self._path, wanted))
        except MissingFileError:
            return []

    def all_files(self) -> list["Location"]:
        """At any depth."""
        if not self.is_on_object_store:  # where `listFiles` starts a process for each local file's permissions
            return [
                file for entry in self.children() for file in (entry.all_files() if entry.status.is_dir else [entry])
            ]
        with self._naming_failures("list"):
            found, statuses = self._fs.listFiles(self._path, True), []
            while found.hasNext():
                statuses.append(found.next())
            return self._locations(statuses)

    def as_listed(self) -> "Location | None":
        """Itself with its status, or None if it doesn't exist."""
        try:
            with self._naming_failures("open"):
                return self._locations([self._fs.getFileStatus(self._path)])[0]
        except MissingFileError:
            return None

    def glob(self) -> list["Location"]:
        with self._naming_failures("list"):
            return self._locations(self._fs.globStatus(self._path) or [])

    def _locations(self, statuses: Any) -> list["Location"]:
        found = []
        for status in statuses:
            found.append(self._beside(status.getPath()))
            found[-1].status, found[-1]._listed = _status(status), status
        return sorted(found, key=lambda entry: entry.uri)

    @contextmanager
    def _naming_failures(self, verb: str, cure: str = "Check the path and its permissions") -> Iterator[None]:
        try:
            yield
        except Py4JJavaError as error:
            # A local file that may not be read is reported as not found, too.
            is_missing = "FileNotFound" in error.java_exception.getClass().getName() and "Permission denied" not in str(
                error
            )
            kind = MissingFileError if is_missing else InputError
            mistake = kind(f"Can't {verb} {self}: {error.java_exception.getMessage()}. {cure}.")
            raise outages.explain(str(error)) or mistake from None

    def _open(self) -> Any:
        with self._naming_failures("open"):
            if self._listed is not None and self.is_on_object_store:
                return closing(self._fs.openFile(self._path).withFileStatus(self._listed).build().get())
            return closing(self._fs.open(self._path))

    def read_bytes(self, offset: int = 0) -> bytes:
        with self._open() as stream:
            stream.seek(offset)
            return bytes(stream.readAllBytes())

    def head(self, size: int) -> bytes:
        """The first bytes, decompressed if the name says so."""
        codec = self._jvm.org.apache.hadoop.io.compress.CompressionCodecFactory(self._conf).getCodec(self._path)
        with self._open() as stream, self._naming_failures("read", "Export it again"):
            if self.name.endswith(ZSTD_ENDINGS):  # Hadoop's codec needs a native library, and Spark's does not
                stream = self._jvm.com.github.luben.zstd.ZstdInputStream(stream)
            elif codec:
                stream = codec.createInputStream(stream)
            return bytes(stream.readNBytes(size))

    @contextmanager
    def create(self) -> Iterator[Any]:
        """A stream with `write(bytes)`. On an object store, closing it after a failure would publish what it has."""
        with self._naming_failures("write"):
            stream = self._fs.create(self._path, True)
        try:
            yield stream
        except BaseException:
            if stream.hasCapability("fs.capability.outputstream.abortable"):
                stream.abort()
            elif not self.is_on_object_store:
                stream.close()
            raise
        stream.close()

    def write_bytes(self, data: bytes) -> None:
        with self.create() as stream:
            stream.write(data)

    def write_joined(self, parts: list["Location"]) -> None:
        """The parts' bytes end to end, streamed through the JVM."""
        with self.create() as stream:
            for part in parts:
                with part._open() as source:
                    source.transferTo(stream)

    def put(self, data: bytes) -> None:
        """Writes a file in one step. A reader finds the old one or all of the new, whatever fails."""
        if self.is_on_object_store:
            self.write_bytes(data)
            return
        aside = self.parent / f".{self.name}.{uuid.uuid4().hex}{PARTIAL}"
        try:
            aside.write_bytes(data)
            aside._replace(self)
        except Exception:
            aside.delete()
            raise

    def put_json(self, value: Any) -> None:
        self.put(json_bytes(value))

    def mkdir(self) -> None:
        with self._naming_failures("create"):
            if not self._fs.mkdirs(self._path):
                raise InputError(f"Can't write in {self.parent}. Check the path and its permissions.")

    def rename(self, target: "Location") -> bool:
        """Hadoop's rename. Onto an existing folder, it moves this inside that folder."""
        return self._fs.rename(self._path, target._path)

    def move(self, target: "Location") -> None:
        """Moves a file or folder to a free name, or ends such a move that was cut short, as on an object store."""
        if not target.exists():
            if not self.rename(target):
                raise AdsparkError(f"Could not move {self} to {target}.")
        elif self.is_dir():
            for entry in self.iterdir():
                entry.move(target / entry.name)
            self.delete()
        elif self.is_on_object_store and target.size == self.size:
            self.delete()  # an object appears whole, so this one has been copied. A live model may be using the copy.
        elif self.is_on_object_store:
            target.delete()
            self.move(target)
        else:
            self._replace(target)

    def _replace(self, target: "Location") -> None:
        """Renames a file onto another, in one step. An object store can't."""
        if not self.rename(target):  # HDFS overwrites only when it is told to
            hadoop = self._jvm.org.apache.hadoop.fs
            options = cast(Any, self.spark.sparkContext._gateway).new_array(hadoop.Options.Rename, 1)
            options[0] = hadoop.Options.Rename.OVERWRITE
            hadoop.FileContext.getFileContext(self._path.toUri(), self._conf).rename(self._path, target._path, options)

    def delete(self) -> bool:
        return self._fs.delete(self._path, True)

    def delete_if_empty(self) -> None:
        if not self.children():
            self._fs.delete(self._path, False)


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False).encode() + b"\n"


def _status(java: Any) -> Status:
    return Status(True, 0, 0) if java.isDirectory() else Status(False, java.getLen(), java.getModificationTime())
