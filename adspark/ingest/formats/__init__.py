"""Files to DataFrames. A format is a function from files to parts, one for each layout among them."""

from collections.abc import Callable, Sequence

from adspark.config.base import Table
from adspark.engine.location import Location
from adspark.errors import InputError, nearest
from adspark.ingest.formats import criteo, csv, jsonl, parquet
from adspark.ingest.formats.part import Part

Reader = Callable[[list[Location], Table, Sequence[str]], list[Part]]

FORMATS: dict[str, tuple[Reader, tuple[str, ...]]] = {
    "parquet": (parquet.read, ("parquet", "parq", "pq")),
    "csv": (csv.read, ("csv", "tsv", "txt", "psv", "tab")),
    "jsonl": (jsonl.read, ("jsonl", "ndjson", "json")),
    "criteo": (criteo.read, ()),
}


def by_name(file: Location) -> str | None:
    suffixes = reversed(file.name.lower().split(".")[1:])
    return next((name for suffix in suffixes for name, (_, endings) in FORMATS.items() if suffix in endings), None)


def of(files: list[Location], stated: str | None, section: str) -> str:
    """The one format of these files: as the config states it, else by their names, else by the first one's start."""
    if stated:
        if stated.lower() not in FORMATS:
            raise InputError(f"Unknown {section}.format '{stated}'. {nearest(stated, FORMATS)}")
        return stated.lower()
    examples = {by_name(file): file for file in reversed(files)}
    if len(examples) > 1:
        names = " and ".join(str(file) for file in examples.values())
        raise InputError(
            f"Can't tell one format from the name of {names}. Set {section}.format (for init, --format) to one of "
            f"{', '.join(FORMATS)}, or narrow the path with a glob such as *.csv."
        )
    if named := by_name(files[0]):
        return named
    start = files[0].head(64).removeprefix(b"\xef\xbb\xbf").lstrip()
    return "parquet" if start.startswith(b"PAR1") else "jsonl" if start.startswith(b"{") else "csv"
