"""Lines up the columns of files that differ in spelling, order or type."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.errors import InputError, nearest
from adspark.frames import values
from adspark.frames.columns import PREFIX, col, own
from adspark.serving.features import plain_name
from adspark.storage import Location


class Part(NamedTuple):
    """The rows of files that share a layout."""

    frame: DataFrame
    files: list[Location]
    is_composed: bool = False  # whether its text is known to be in NFC


class MissingColumnError(InputError):
    def __init__(self, file: Location | str, column: str, present: Sequence[str]) -> None:
        super().__init__(f"{file} has no column '{column}'. {nearest(column, present)}")
        self.column = column


def align(frame: DataFrame, source: Location | str, needed: Sequence[str], optional: Sequence[str] = ()) -> DataFrame:
    """Flattens nested records into `outer.inner` columns, and spells the wanted columns as they were asked for."""
    leaves = [leaf for field in frame.schema for leaf in _leaves(field.name.strip(), col(field.name), field)]
    present = [name for name, _ in leaves if not name.startswith(PREFIX)]
    spelling: dict[str, str] = {}
    for wanted in dict.fromkeys([*needed, *optional]):
        matches = [name for name in present if plain_name(name) == plain_name(wanted)]
        if len(matches) > 1:
            raise InputError(f"{source} has more than one column called '{wanted}'. Rename all but one.")
        if matches and spelling.setdefault(matches[0], wanted) != wanted:
            raise InputError(f"The config calls one column both '{spelling[matches[0]]}' and '{wanted}'. Use one.")
        if not matches and wanted in needed:
            raise MissingColumnError(source, wanted, present)
    return frame.select(*(value.alias(spelling.get(name, name)) for name, value in leaves))


def _leaves(name: str, value: Column, field: T.StructField) -> Iterator[tuple[str, Column]]:
    if isinstance(field.dataType, T.StructType):
        for inner in field.dataType:
            yield from _leaves(f"{name}.{inner.name}", value.getField(inner.name), inner)
    else:
        yield name, value


def unite(frames: list[DataFrame]) -> list[DataFrame]:
    """Makes text of any column whose type differs between frames. Spark would make numbers, and lose `007`."""
    kinds: dict[str, set[str]] = {}
    for frame in frames:
        for name in own(frame):
            kinds.setdefault(name.lower(), set()).add(values.type_of(frame, name).simpleString())
    return [
        frame.withColumns({name: _as_text(frame, name) for name in own(frame) if len(kinds[name.lower()]) > 1})
        for frame in frames
    ]


def _as_text(frame: DataFrame, name: str) -> Column:
    kind = values.type_of(frame, name)
    if isinstance(kind, T.TimestampType):
        return F.concat(col(name).cast("string"), F.lit("Z"))
    if isinstance(kind, T.FloatType | T.DoubleType | T.DecimalType):
        return F.when(col(name).isNotNull(), values.text(frame, name))
    return col(name).cast("string")
