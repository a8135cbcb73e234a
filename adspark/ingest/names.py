"""Lines up the columns of files that differ in spelling, order or type."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.engine.columns import FILE, PREFIX, col, own
from adspark.errors import InputError, nearest
from adspark.ingest import values
from adspark.serving.rows import plain_name

ANY_KEY = ".*"  # ends the listed name of a column that holds keys and values


class MissingColumnError(InputError):
    def __init__(self, where: str, column: str, present: Sequence[str], advice: str | None = None) -> None:
        super().__init__(f"{where} has no column '{column}'. {advice or nearest(column, present)}")
        self.column = column


def flattened(frame: DataFrame) -> DataFrame:
    """Nested records become `outer.inner` columns."""
    leaves = [leaf for field in frame.schema for leaf in _leaves(field.name.strip(), col(field.name), field)]
    return frame.select(*(value.alias(name) for name, value in leaves))


def _leaves(name: str, value: Column, field: T.StructField) -> Iterator[tuple[str, Column]]:
    if isinstance(field.dataType, T.StructType):
        for inner in field.dataType:
            yield from _leaves(f"{name}.{inner.name}", value.getField(inner.name), inner)
    else:
        yield name, value


def listed(frame: DataFrame) -> tuple[str, ...]:
    """The names by which a flat frame's values can be asked for."""
    keyed = [name + ANY_KEY for name in own(frame) if holds_pairs(values.type_of(frame, name))]
    return (*own(frame), *keyed)


def has(present: Iterable[str], wanted: str) -> bool:
    name = plain_name(wanted)
    return any(
        name.startswith(plain_name(column.removesuffix("*")))
        if column.endswith(ANY_KEY)
        else name == plain_name(column)
        for column in present
    )


def spelt(frame: DataFrame, where: str, wanted: Sequence[str]) -> DataFrame:
    """Those of the wanted columns that it has are spelt as they were asked for. `params.key` is taken from `params`."""
    spelling: dict[str, str] = {}
    taken = {}
    for name in dict.fromkeys(wanted):
        matches = [column for column in own(frame) if plain_name(column) == plain_name(name)]
        if len(matches) > 1:
            raise InputError(f"{where} has more than one column called '{name}'. Rename all but one.")
        if matches and spelling.setdefault(matches[0], name) != name:
            raise InputError(f"The config calls one column both '{spelling[matches[0]]}' and '{name}'. Use one.")
        if not matches and (value := _keyed_value(frame, name)) is not None:
            taken[name] = value
    if all(old == new for old, new in spelling.items()) and not taken:
        return frame
    return frame.withColumns(taken).toDF(*(spelling.get(name, name) for name in frame.columns), *taken)


def holds_pairs(kind: T.DataType) -> bool:
    """A map, or a list of keys and values such as Google Analytics' `event_params`."""
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.StructType):
        return {"key", "value"} <= set(kind.elementType.names)
    return isinstance(kind, T.MapType)


def pairs(frame: DataFrame, name: str) -> Column:
    return F.map_entries(col(name)) if isinstance(values.type_of(frame, name), T.MapType) else col(name)


def _keyed_value(frame: DataFrame, name: str) -> Column | None:
    holders = {plain_name(column): column for column in own(frame) if holds_pairs(values.type_of(frame, column))}
    for dot in re.finditer(r"\.", name):
        if holder := holders.get(plain_name(name[: dot.start()])):
            key = name[dot.end() :].lower()
            value = F.get(F.filter(pairs(frame, holder), _has_key(key)), 0)["value"]
            kind = frame.select(value).schema[0].dataType
            if isinstance(kind, T.StructType):  # a field for each type, of which one is set
                return F.coalesce(*(value[field].cast("string") for field in kind.names))
            return value
    return None


def _has_key(key: str) -> Callable[[Column], Column]:
    return lambda pair: F.lower(pair["key"].cast("string")) == key


def united(frames: list[DataFrame]) -> DataFrame:
    """One frame, in the first one's spelling. A column whose type differs between them becomes text: Spark would make
    numbers, and lose `007`."""
    if len(frames) == 1:
        return frames[0]
    spelling: dict[str, str] = {}
    kinds: dict[str, set[str]] = {}
    respelt = []
    for frame in frames:
        keys = [plain_name(name) for name in frame.columns]
        names = [
            name if name.startswith(PREFIX) or keys.count(key) > 1 else spelling.setdefault(key, name)
            for name, key in zip(frame.columns, keys, strict=True)
        ]
        respelt.append(frame.toDF(*names))
        for field in respelt[-1].schema:
            kinds.setdefault(field.name, set()).add(field.dataType.simpleString())
    alike = [
        frame.withColumns({name: _as_text(frame, name) for name in own(frame) if len(kinds[name]) > 1})
        for frame in respelt
    ]
    return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), alike)


def _as_text(frame: DataFrame, name: str) -> Column:
    kind = values.type_of(frame, name)
    if isinstance(kind, T.TimestampType):
        return F.concat(col(name).cast("string"), F.lit("Z"))
    if isinstance(kind, T.FloatType | T.DoubleType | T.DecimalType):
        return F.when(col(name).isNotNull(), values.text(frame, name))
    return col(name).cast("string")


def with_folder_columns(frame: DataFrame, uris: list[str]) -> DataFrame:
    """Folders named key=value give text columns, as in Hive."""
    present = {plain_name(name) for name in frame.columns}
    keys = dict.fromkeys(key for uri in uris for key in re.findall(r"/(\w+)=[^/]*(?=/)", uri))
    added = {}
    for key in keys:
        value = F.regexp_extract(FILE, f"/{key}=([^/]*)/", 1)
        for _ in range(2):  # the URI escapes what Hive has already escaped
            value = F.url_decode(F.regexp_replace(F.regexp_replace(value, r"%(?!\p{XDigit}{2})", "%25"), r"\+", "%2B"))
        if plain_name(key) not in present:
            added[key] = F.when(~value.isin("", "__HIVE_DEFAULT_PARTITION__"), value)
    return frame.withColumns(added) if added else frame
