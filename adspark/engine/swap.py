"""Putting a sealed result in the place of the earlier one. It can be cut short anywhere, even inside a rename, and run
again. At every moment one folder has a manifest and all that it lists."""

import json
import re
from typing import Any

from adspark.engine.location import Location
from adspark.engine.turns import Turn
from adspark.errors import AdsparkError
from adspark.serving.artifact import MANIFEST

EARLIER = "_earlier"  # the earlier result, while the new one moves in
# In a staging folder: the manifest of each result that is on its way
_LEAVING, _ARRIVING = "_leaving", "_arriving"
_ARRAY = r"\w+-[0-9a-f]{12}\.npy"

Manifest = dict[str, Any]


class LostFilesError(AdsparkError):
    pass


def read_manifest(folder: Location, name: str = MANIFEST) -> Manifest | None:
    """The folder's manifest, if adspark wrote one."""
    try:
        manifest = json.loads((folder / name).read_bytes())
    except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError):
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("tool") == "adspark" else None


def is_own(name: str, manifest: Manifest | None) -> bool:
    """Whether adspark wrote this entry of a result. A killed run may have left arrays that no manifest lists."""
    return name in (manifest or {}).get("entries", []) or bool(re.fullmatch(_ARRAY, name))


def install(staging: Location, folder: Location, turn: Turn) -> None:
    """Ends with the staging folder gone. One that was never sealed is only deleted."""
    sealed, arriving = read_manifest(staging), read_manifest(staging, _ARRIVING)
    if sealed and "checksum" in sealed:
        _install_model(staging, folder, sealed, turn)
    elif sealed or arriving:
        if not arriving and (earlier := _move_entries(folder, folder / EARLIER, staging / _LEAVING, turn)):
            (folder / EARLIER / MANIFEST).put_json(earlier)
        has_arrived = arriving and read_manifest(folder)  # then it is live, and only the clearing up is left
        if not has_arrived:
            manifest = _move_entries(staging, folder, staging / _ARRIVING, turn)
            assert manifest is not None
            _require_files(folder, manifest, staging, turn)
            turn.confirm()
            (folder / MANIFEST).put_json(manifest)
        for outdated in (folder / EARLIER / MANIFEST, folder / EARLIER):
            outdated.delete()
    staging.delete()


def _install_model(staging: Location, folder: Location, manifest: Manifest, turn: Turn) -> None:
    """Its files are named by their content, so the earlier manifest holds until the new one replaces it."""
    for entry in staging.children():
        if entry.name in manifest["entries"]:
            turn.confirm()
            entry.move(folder / entry.name)
    earlier = read_manifest(folder)
    turn.confirm()
    (folder / MANIFEST).put_json(manifest)
    for entry in folder.children():
        if is_own(entry.name, earlier) and entry.name not in manifest["entries"]:
            turn.confirm()
            entry.delete()


def _move_entries(source: Location, target: Location, journal: Location, turn: Turn) -> Manifest | None:
    """Moves a result, whose manifest is meanwhile only in the journal. Returns it, or None if there is no result."""
    turn.confirm()
    if manifest := read_manifest(source):
        journal.put_json(manifest)
        (source / MANIFEST).delete()
    elif not (manifest := read_manifest(journal.parent, journal.name)):
        return None
    target.mkdir()
    for entry in source.children():
        if entry.name in manifest["entries"]:
            turn.confirm()
            entry.move(target / entry.name)
    return manifest


def sizes_of(folder: Location, entries: list[str]) -> dict[str, int]:
    """Of the files in these entries, by their paths below the folder. Hadoop's own files are left out."""
    files = {file.uri[len(folder.uri) + 1 :]: file for file in folder.all_files() if not file.name.startswith(".")}
    return {
        path: file.size
        for path, file in files.items()
        if path.partition("/")[0] in entries and "/_temporary/" not in path
    }


def _require_files(folder: Location, manifest: Manifest, staging: Location, turn: Turn) -> None:
    """What fails this can never be finished, so it is dropped, and a rerun starts afresh."""
    if "files" in manifest and sizes_of(folder, manifest["entries"]) != manifest["files"]:
        turn.confirm()
        for name in manifest["entries"]:
            (folder / name).delete()
        staging.delete()
        raise LostFilesError(f"The files that reached {folder} were not those written. Run the job again.")
