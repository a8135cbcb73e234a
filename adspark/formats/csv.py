"""Delimited text with a header. Spark binds columns by position, so files are grouped by their own headers."""

import csv
import io
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.config.base import Table
from adspark.errors import InputError
from adspark.formats import files, text
from adspark.formats.names import Part
from adspark.frames.columns import FILE, PROBLEM, UNPARSED, col
from adspark.serving.features import plain_name
from adspark.storage import Location

_SEPARATORS = ",;\t|"
_TOTAL = r"(?i)^((grand |sub-?)?totals?|sum|summe|gesamt)\s*(:|\z)"
_SAMPLE_ROWS = 100
_MAX_LINES_IN_ROW = 100


class Layout(NamedTuple):
    separator: str
    header: tuple[str, ...]
    multi_line: bool = False


def read(found: list[Location], table: Table, needed: Sequence[str]) -> list[Part]:
    titles: set[tuple[str, ...]] = set()

    def look(file: Location) -> Layout | None:
        sample = text.head(file, table.encoding)
        if not sample.strip(f"{_SEPARATORS} \r\n"):
            return None
        layout, above = _find_header(sample, needed)
        titles.update(tuple(row[: len(layout.header)]) for row in above if any(row))
        return layout

    layouts = files.grouped(found, look)
    if not layouts:
        return []
    scanned = (
        text.Scan({file.uri for file in found}, False)
        if text.is_wide(table.encoding)
        else text.scan(found, table.encoding)
    )
    parts = []
    for layout, group in layouts.items():
        # Only a file with a newline inside quotes gives up being split between tasks.
        for multi_line in (False, True):
            if chosen := [file for file in group if (file.uri in scanned.spanning) == multi_line]:
                rows = _rows(chosen, layout._replace(multi_line=multi_line), titles, table, needed)
                parts.append(Part(rows, chosen, scanned.is_composed))
    return parts


def _find_header(sample: str, needed: Sequence[str]) -> tuple[Layout, list[list[str]]]:
    """The header is the row with most of the needed names; failing that, the first full row as wide as the rest."""
    wanted, best = {plain_name(name) for name in needed}, None
    csv.field_size_limit(2 * text.MAX_LINE_BYTES)
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in itertools.islice(reader, _SAMPLE_ROWS)]
        widths = [len(row) for row in rows if any(row)]
        usual = max(set(widths), key=lambda width: (widths.count(width), width), default=0)
        for index, row in enumerate(rows):
            filled = sum(map(bool, row))
            names = len(wanted & set(map(plain_name, row)))
            score = (names, usual > 1 and 2 * filled > usual, widths.count(usual), filled > 0, usual, -index)
            if best is None or score > best[0]:
                best = score, separator, rows, index
    assert best is not None
    _, separator, rows, index = best
    header, below = rows[index], [row for row in rows[index + 1 :] if any(row)]
    # Some exporters end only the header, or only the rows, with a separator.
    if len({len(row) for row in below}) == 1:
        width = len(below[0])
        if not any(any(row[min(width, len(header)) :]) for row in [header, *below]):
            header = (header + [""] * width)[:width]
    return Layout(separator, tuple(header)), rows[:index]


def _rows(
    found: list[Location], layout: Layout, titles: set[tuple[str, ...]], table: Table, needed: Sequence[str]
) -> DataFrame:
    names = _column_names(layout.header)
    frame = delimited(found, names, layout.separator, table.encoding, multi_line=layout.multi_line)
    cells = [col(name) for name in names]
    # Headers and titles are known by their content, which also serves for files that were joined end to end.
    is_header = F.lit(True)
    for cell, heading in [pair for pair in zip(cells, layout.header, strict=True) if pair[1]][:3]:
        is_header &= F.btrim(cell, F.lit(" \ufeff")).eqNullSafe(heading)
    is_data = ~is_header & (F.coalesce(*cells).isNotNull())
    if titles:
        content = F.concat_ws("\x1f", *(F.nullif(F.trim(cell), F.lit("")) for cell in cells))
        is_data &= ~content.isin(["\x1f".join(filter(None, title)) for title in titles])
    # A row of totals has no key of its own: the first column needed is a time, or a set's id.
    for key in (col(name) for name in names if needed and plain_name(name) == plain_name(needed[0])):
        label = F.coalesce(*cells)
        is_data &= ~((key.isNull() | (key == label)) & label.rlike(_TOTAL))
    frame = frame.where(is_data)
    if layout.multi_line:
        _refuse_runaway_quotes(frame, names, layout.separator)
    return frame


def delimited(
    found: list[Location], names: Sequence[str], separator: str, encoding: str, multi_line: bool = False
) -> DataFrame:
    """Every line as text columns, with no header."""
    schema = T.StructType([T.StructField(name, T.StringType()) for name in [*names, UNPARSED]])
    frame = found[0].spark.read.csv(
        files.literal_paths(found),
        schema,
        sep=separator,
        encoding=text.java_name(encoding),
        escape='"',
        multiLine=multi_line,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        columnNameOfCorruptRecord=UNPARSED,
    )
    problem = F.when(F.col(UNPARSED).isNotNull(), f"the row does not have {len(names)} fields")
    return frame.select(*map(col, names), files.file_column(), problem.alias(PROBLEM), UNPARSED)


def _column_names(header: tuple[str, ...]) -> list[str]:
    """An empty heading gets a name, and a repeated one a spelling of its own: an error only if it is asked for."""
    names: list[str] = []
    for position, heading in enumerate(header, 1):
        name = heading or f"column_{position}"
        while name.lower() in map(str.lower, names):
            name += "_"
        names.append(name)
    return names


def _refuse_runaway_quotes(frame: DataFrame, names: list[str], separator: str) -> None:
    """A quote that is never closed swallows the rows after it, which would then count as a single bad row."""
    content = F.concat_ws("", *map(col, names))
    lines = F.size(F.split(content, r"\r\n|\r|\n"))
    swallowed = F.size(F.split(content, f"[{separator}]")) >= (lines - 1) * (len(names) - 1) + 1
    runaway = (lines > 1) & (F.col(PROBLEM).isNotNull() | (lines > _MAX_LINES_IN_ROW) | (swallowed & (len(names) > 3)))
    if row := frame.where(runaway).select(FILE, F.substring(F.concat_ws(separator, *map(col, names)), 1, 60)).first():
        file = Location.from_spark(frame.sparkSession, row[0])
        raise InputError(f"{file} has a quote that is not closed, in the row that starts {row[1]!r}. Close it.")
