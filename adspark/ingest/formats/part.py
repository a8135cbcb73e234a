"""What a format returns."""

from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import DataFrame

from adspark.engine.location import Location


@dataclass(frozen=True)
class Layout:
    """How a file is written: the part of a log's dialect that may differ from file to file."""

    format: str
    columns: tuple[str, ...] = ()
    omits_empty_columns: bool = False  # so one that it lacks is no mistake
    has_header: bool = True
    separator: str | None = None
    escape: str | None = None  # what stands before a quote inside quotes
    time_zone: str | None = None  # if the file declares one


class Part(NamedTuple):
    """The rows of files that share a layout: their own columns, FILE, and PROBLEM and UNPARSED for a broken row."""

    frame: DataFrame
    files: list[Location]
    layout: Layout
    is_composed: bool = False  # whether its text is known to be in NFC
