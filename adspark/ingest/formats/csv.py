"""Delimited text. Spark binds columns by position, so files are grouped by their own headers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.config.base import Table
from adspark.engine.columns import FILE, PROBLEM, UNPARSED, col
from adspark.engine.location import Location
from adspark.errors import InputError
from adspark.ingest import files
from adspark.ingest.formats import header, text
from adspark.ingest.formats.header import Row
from adspark.ingest.formats.part import Layout, Part
from adspark.serving.rows import plain_name

_TOTAL = r"(?i)^((grand |sub-?)?totals?|sum|summe|gesamt)\s*(:|\z)"
_MAX_LINES_IN_ROW = 100
_BETWEEN = "\x1f"


def read(found: list[Location], table: Table, needed: Sequence[str]) -> list[Part]:
    titles: set[Row] = set()

    def look(file: Location) -> Layout | None:
        sample = text.head(file, table.encoding)
        if not sample.strip(f"{header.SEPARATORS} \r\n"):
            return None
        start = header.find(sample, [*needed, *table.columns])
        titles.update(row[: len(start.names)] for row in start.title)
        return _layout(file, start, table)

    groups: dict[tuple[Layout, bool], list[Location]] = defaultdict(list)
    layouts, is_composed = files.grouped(found, look), True
    for separator in {layout.separator for layout in layouts}:
        alike = {file: layout for layout, group in layouts.items() for file in group if layout.separator == separator}
        findings = text.scan(list(alike), table.encoding, _quoting(str(separator)))
        is_composed &= text.is_composed(findings, table.encoding)
        for file, layout in alike.items():
            escape = "\\" if "backslash" in findings[file.uri] and "doubled" not in findings[file.uri] else '"'
            # Only a file with a newline inside quotes gives up being split between tasks.
            multi_line = f"open{escape}" in findings[file.uri] or text.is_wide(table.encoding)
            groups[replace(layout, escape=escape), multi_line].append(file)
    return [
        Part(_rows(group, layout, multi_line, titles, table, needed), group, layout, is_composed)
        for (layout, multi_line), group in sorted(groups.items(), key=lambda item: item[1][0].uri)
    ]


def _layout(file: Location, start: header.Header, table: Table) -> Layout:
    try:
        zone = header.declared_zone(start.title)
    except ValueError as error:
        if "time_zone" in type(table).model_fields and "time_zone" not in table.model_fields_set:
            raise InputError(
                f"{file} says that its time zone is '{error}'. Set `time_zone` in its section of the config to that "
                "zone's name, such as America/New_York."
            ) from None
        zone = None
    if table.columns and len(table.columns) != len(start.names):
        raise InputError(f"{file} has {len(start.names)} columns, and `columns` names {len(table.columns)}.")
    has_header = any(start.names) and not table.columns
    names = start.names if has_header else table.columns or start.names
    return Layout("csv", names, has_header=has_header, separator=start.separator, time_zone=zone)


def _quoting(separator: str) -> dict[str, Column]:
    """A quote inside quotes is doubled, or follows a backslash, as Spark and MySQL write it. Most lines can be read
    both ways, so a file goes by those that can't."""
    line = F.col("value")

    def is_well_formed(inside_quotes: str) -> Column:
        field = rf' *+"(?:{inside_quotes})*+" *+|(?! *+")[^{separator}]*+'
        return line.rlike(rf"^(?:{field})(?:[{separator}](?:{field}))*+\z")

    def leaves_a_quote_open(text: Column) -> Column:
        return (F.octet_length(text) - F.octet_length(F.replace(text, F.lit('"'), F.lit("")))) % 2 == 1

    doubled, backslash = is_well_formed(r'[^"]++|""'), is_well_formed(r'[^"\\]++|\\.')
    has_quote, may_be_escaped = line.contains('"'), line.contains('\\"')
    return {
        "backslash": may_be_escaped & backslash & ~doubled,
        "doubled": (may_be_escaped | line.contains('""')) & doubled & ~backslash,
        'open"': has_quote & leaves_a_quote_open(line),
        "open\\": has_quote & leaves_a_quote_open(F.regexp_replace(line, r"\\.", "")),
    }


def _rows(
    found: list[Location], layout: Layout, multi_line: bool, titles: set[Row], table: Table, needed: Sequence[str]
) -> DataFrame:
    names = _column_names(layout.columns)
    frame = delimited(found, names, layout, table.encoding, multi_line)
    cells = [col(name) for name in names]
    is_data = F.coalesce(*cells).isNotNull()
    # Headers and titles are known by their content, which also serves for files that were joined end to end.
    if headings := [pair for pair in zip(cells, layout.columns, strict=True) if pair[1]][:3]:
        is_header = F.lit(True)
        for cell, heading in headings:
            is_header &= F.btrim(cell, F.lit(" \ufeff")).eqNullSafe(heading)
        is_data &= ~is_header
    if titles:
        content = F.concat_ws(_BETWEEN, *(F.nullif(F.trim(cell), F.lit("")) for cell in cells))
        is_data &= ~content.isin([_BETWEEN.join(filter(None, title)) for title in titles])
    # A row of totals has no key of its own: the first column needed is a time, or a set's id.
    for key in (col(name) for name in names if needed and plain_name(name) == plain_name(needed[0])):
        label = F.coalesce(*cells)
        is_data &= ~((key.isNull() | (key == label)) & label.rlike(_TOTAL))
    frame = frame.where(is_data)
    if multi_line:
        _refuse_runaway_quotes(frame, names, str(layout.separator))
    return frame


def delimited(
    found: list[Location], names: Sequence[str], layout: Layout, encoding: str, multi_line: bool = False
) -> DataFrame:
    """Every line as text columns, with no header."""
    schema = T.StructType([T.StructField(name, T.StringType()) for name in [*names, UNPARSED]])
    frame = files.load(
        found,
        "csv",
        schema,
        sep=layout.separator,
        encoding=text.java_name(encoding),
        escape=layout.escape,
        multiLine=multi_line,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        columnNameOfCorruptRecord=UNPARSED,
    )
    problem = F.when(F.col(UNPARSED).isNotNull(), f"the row does not have {len(names)} fields")
    return frame.select(*map(col, names), files.file_column(), problem.alias(PROBLEM), UNPARSED)


def _column_names(headings: Row) -> list[str]:
    """An empty heading gets a name, and a repeated one a spelling of its own: an error only if it is asked for."""
    names: list[str] = []
    for position, heading in enumerate(headings, 1):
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
        raise InputError(
            f"{files.shown(row[0])} has a quote that is not closed, in the row that starts {row[1]!r}. Close it."
        )
