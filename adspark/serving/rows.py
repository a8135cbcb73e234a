"""Finds a field in a bidder's row as `adspark.ingest.names` finds a column: in any spelling, and however nested."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

ABSENT = object()


@lru_cache(maxsize=65_536)
def plain_name(name: str) -> str:
    """What is left of a column's name when case, spacing and the form of accents are ignored."""
    return re.sub(r"[\s_\-\ufeff]+", "_", unicodedata.normalize("NFC", name)).strip("_").casefold()


def find(row: Mapping[str, Any], name: str) -> Any:
    """The value of `name`, or ABSENT. `geo.city` is a key of its own, or `city` inside `geo`."""
    if name in row:
        return row[name]
    key, inner_name = _route(name, tuple(row.keys()))
    if key is None:
        return ABSENT
    if inner_name is None:
        return row[key]
    value = find(_as_mapping(row[key]), inner_name)
    return None if value is ABSENT else value


@lru_cache(maxsize=4096)
def _route(name: str, keys: tuple[Any, ...]) -> tuple[str | None, str | None]:
    """The key that holds a field, and the name to look for inside it if it is nested."""
    spellings = {plain_name(key): key for key in keys if isinstance(key, str)}
    if plain_name(name) in spellings:
        return spellings[plain_name(name)], None
    for dot in re.finditer(r"\.", name):
        outer = plain_name(name[: dot.start()])
        if outer in spellings:
            return spellings[outer], name[dot.end() :]
    return None, None


def _as_mapping(nested: Any) -> Mapping[str, Any]:
    """A record, or a list of pairs. A pair's value may be a record with a field for each type, of which one is set."""
    if isinstance(nested, Mapping):
        return nested
    found: dict[Any, Any] = {}
    for pair in nested if isinstance(nested, list | tuple | np.ndarray) else ():
        key, value = (pair.get("key"), pair.get("value")) if isinstance(pair, Mapping) else pair
        if isinstance(value, Mapping):
            value = next((typed for typed in value.values() if typed is not None), None)
        found.setdefault(key, value)
    return found


def records(rows: Any) -> Iterable[Mapping[str, Any]]:
    """A pandas DataFrame's rows. `to_dict` would widen a float32, and round a long id in a column with gaps."""
    if not hasattr(rows, "dtypes"):
        return rows
    columns = [_cells(column) for _, column in rows.items()]
    return [{name: cells[k] for name, cells in zip(rows.columns, columns, strict=True)} for k in range(len(rows))]


def _cells(column: Any) -> Any:
    kind = column.dtype.categories.dtype if hasattr(column.dtype, "categories") else column.dtype
    is_float32 = kind.kind == "f" and kind.itemsize == 4
    return column.astype(np.float32 if is_float32 else object).to_numpy()
