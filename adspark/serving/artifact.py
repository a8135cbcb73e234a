"""The stored form of every model: a JSON manifest, and NumPy arrays named by their checksums."""

import hashlib
import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from adspark.errors import InputError, QualityError

FORMAT_VERSION = 2
# Only for the models that a reader of an earlier version would get wrong
FORMAT_WITH_WINDOWS, FORMAT_WITH_EXPLORATION = 3, 4
LATEST_FORMAT = FORMAT_WITH_EXPLORATION
MANIFEST = "manifest.json"
LEDGER, ENTRY, MODELS = "log", "entry.json", "models"  # the parts of a registry
_ENVELOPE = ("tool", "version", "entries", "checksum")  # outside the checksum


class Folder(Protocol):
    """What `pathlib.Path` and `adspark.engine.location.Location` have in common."""

    @property
    def name(self) -> str: ...
    @property
    def parent(self) -> Self: ...
    def __truediv__(self, name: str, /) -> Self: ...
    def exists(self) -> bool: ...
    def iterdir(self) -> Iterable[Self]: ...
    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True)
class Artifact:
    kind: str
    description: dict[str, Any]
    arrays: dict[str, np.ndarray]
    format_version: int = FORMAT_VERSION

    def pack(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The manifest, and the files that it names."""
        files, listing = {}, {}
        for name, array in self.arrays.items():
            if not np.isfinite(array).all():
                raise QualityError(f"The model's {name} are not all finite, so it was not saved.")
            buffer = io.BytesIO()
            np.save(buffer, np.ascontiguousarray(array), allow_pickle=False)
            digest = hashlib.sha256(buffer.getbuffer()).hexdigest()
            listing[name] = {"file": _file_name(name, digest), "sha256": digest}
            files[listing[name]["file"]] = buffer.getvalue()
        manifest = {"format_version": self.format_version, "kind": self.kind, **self.description, "arrays": listing}
        return {**manifest, "checksum": _checksum(manifest)}, files

    @classmethod
    def read(cls, folder: Folder, kind: str | None = None) -> "Artifact":
        """The model in a folder, or the current one of a registry."""
        folder = resolve(folder)
        manifest = _read_json(folder / MANIFEST)
        version = manifest.get("format_version")
        if version is None:
            raise InputError(f"{folder} is not a model. Give a training job's folder, a night's model/, or a registry.")
        if version not in range(1, LATEST_FORMAT + 1):
            raise InputError(
                f"{folder} has model format {version!r}, and this adspark reads up to {LATEST_FORMAT}. Upgrade adspark."
            )
        if manifest.get("checksum") != _checksum(manifest):
            raise _damaged(folder / MANIFEST)
        if kind not in (None, manifest["kind"]):
            raise InputError(f"{folder} holds a {manifest['kind']}, and this job needs a {kind}.")
        arrays = {}
        for name, entry in manifest["arrays"].items():
            file = folder / _file_name(name, entry["sha256"])
            data = _read(file)
            if hashlib.sha256(data).hexdigest() != entry["sha256"]:
                raise _damaged(file)
            arrays[name] = np.load(io.BytesIO(data), allow_pickle=False)
        skipped = (*_ENVELOPE, "format_version", "kind", "arrays")
        description = {key: value for key, value in manifest.items() if key not in skipped}
        return cls(manifest["kind"], description, arrays, version)


def entry_folders(folder: Folder) -> dict[int, Any]:
    """Of a folder's ledger, by their numbers."""
    try:
        return {int(entry.name): entry for entry in (folder / LEDGER).iterdir() if entry.name.isdecimal()}
    except (FileNotFoundError, NotADirectoryError):
        return {}


def newest_entry(folder: Folder) -> tuple[int, dict[str, Any]]:
    """The number and content of the newest entry in a folder's ledger. Before the first, they are 0 and nothing."""
    entries = entry_folders(folder)
    return (max(entries), _read_json(entries[max(entries)] / ENTRY)) if entries else (0, {})


def registry_entry(registry: Folder) -> tuple[int, dict[str, Any]]:
    """The last of the entry's `models` is current."""
    number, entry = newest_entry(registry)
    if not number:
        return 0, {"models": []}
    models = entry.get("models")
    if not isinstance(models, list) or not all(isinstance(name, str) for name in models):
        raise _damaged(registry / LEDGER / f"{number:08d}" / ENTRY)
    return number, entry


def resolve(folder: Folder) -> Folder:
    """The folder of the model meant. A registry, or `current` inside it, stands for its current model."""
    if folder.name == "current" and not folder.exists() and (folder.parent / LEDGER).exists():
        folder = folder.parent
    if models := registry_entry(folder)[1]["models"]:
        return folder / MODELS / models[-1]
    if not (folder / MANIFEST).exists():
        state = f"has no {MANIFEST} and no published model" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {state}. Give the folder of a finished training job, or a registry.")
    return folder


def _read(file: Folder) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        raise _damaged(file) from None


def _read_json(file: Folder) -> dict[str, Any]:
    data = _read(file)
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise _damaged(file)
    return value


def _file_name(name: str, digest: str) -> str:
    return f"{name}-{digest[:12]}.npy"


def _checksum(manifest: dict[str, Any]) -> str:
    content = {key: value for key, value in manifest.items() if key not in _ENVELOPE}
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _damaged(file: Folder) -> InputError:
    return InputError(f"{file} is missing, truncated or altered. Copy the model again, or retrain it.")
