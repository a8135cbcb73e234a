"""What the start of a delimited file says: its separator, its header if it has one, and the title above that."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from adspark.config.logs import known_zone
from adspark.ingest.formats.text import MAX_LINE_BYTES
from adspark.serving.rows import plain_name

SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 100
# Every log has a column of times, and nobody calls a column by one. Seconds from a log's own start are plain numbers.
_TIME = r"\d{4}[-/.]\d\d?[-/.]\d\d?([ T]\d.*)?|\d\d?[-/.]\d\d?[-/.]\d{4}( \d.*)?|\d{10,19}(\.\d+)?"
_NUMBER = r"-?\d+(\.\d+)?"
_ZONE_LABEL = r"(?i)time[ _-]?zone\s*[:=,][\s,]*([^;]*)"

Row = tuple[str, ...]


class Header(NamedTuple):
    separator: str
    names: Row  # blank if the file has no header
    title: tuple[Row, ...]


class _Candidate(NamedTuple):
    """A row that may be the header. Of two, the better one is the greater."""

    wanted_names: int
    is_mostly_filled: bool
    rows_of_usual_width: int
    is_filled: bool
    usual_width: int
    earliness: int


def find(sample: str, wanted: Sequence[str]) -> Header:
    """The header is the row with most of the wanted names; failing that, the first full row as wide as the rest."""
    tables = {separator: _rows(sample, separator) for separator in SEPARATORS}
    ranks = {
        (separator, index): rank
        for separator, rows in tables.items()
        for index, rank in enumerate(_ranks(rows, wanted))
    }
    separator, index = max(ranks, key=lambda place: ranks[place])
    rows = tables[separator]
    names = _fitted(rows[index], [row for row in rows[index + 1 :] if any(row)])
    title = tuple(row for row in rows[:index] if any(row))
    return Header(separator, ("",) * len(names) if _is_data(names) else names, title)


def _rows(sample: str, separator: str) -> list[Row]:
    csv.field_size_limit(2 * MAX_LINE_BYTES)
    plain = re.sub(r'\\"(?=[^\r\n]*")', "", sample) if '\\"' in sample else sample  # only the widths matter below
    reader = csv.reader(io.StringIO(plain, newline=""), delimiter=separator, skipinitialspace=True)
    return [tuple(cell.strip() for cell in row) for row in itertools.islice(reader, _SAMPLE_ROWS)]


def _ranks(rows: list[Row], wanted: Sequence[str]) -> list[_Candidate]:
    names, widths = set(map(plain_name, wanted)), [len(row) for row in rows if any(row)]
    usual = max(set(widths), key=lambda width: (widths.count(width), width), default=0)
    ranks = []
    for index, row in enumerate(rows):
        filled = sum(map(bool, row))
        is_mostly_filled = usual > 1 and 2 * filled > usual and not re.search(_ZONE_LABEL, row[0])
        matched = len(names & set(map(plain_name, row)))
        ranks.append(_Candidate(matched, is_mostly_filled, widths.count(usual), filled > 0, usual, -index))
    return ranks


def _fitted(header: Row, below: list[Row]) -> Row:
    """Some exporters end only the header, or only the rows, with a separator."""
    if len({len(row) for row in below}) != 1:
        return header
    width = len(below[0])
    surplus_is_blank = not any(any(row[min(width, len(header)) :]) for row in [header, *below])
    return (header + ("",) * width)[:width] if surplus_is_blank else header


def _is_data(row: Row) -> bool:
    is_numbered = list(row) == [str(k) for k in range(len(row))]  # as pandas writes columns without names
    numbers = sum(bool(re.fullmatch(_NUMBER, cell)) for cell in row)
    return not is_numbered and (any(re.fullmatch(_TIME, cell) for cell in row) or 2 * numbers > len(row))


def declared_zone(title: Sequence[Row]) -> str | None:
    """The zone that a title declares, as Google Ads' `Parameters:TimeZone=…` does. ValueError if it is not one."""
    for row in title:
        if label := re.search(_ZONE_LABEL, ",".join(row)):
            text = label[1].split(",")[0].strip()
            if name := re.search(r"[A-Za-z_]+(/[A-Za-z_+\d-]+)+", text):
                return known_zone(name[0])
            # "(GMT-05:00) Eastern Time" is not a fixed offset, so it does not match.
            if offset := re.fullmatch(r"(?:UTC|GMT)?\s*([+-])(0?\d|1[0-4]):?([0-5]\d)?", text):
                return f"{offset[1]}{int(offset[2]):02d}:{offset[3] or '00'}"
            if text.upper() in ("UTC", "GMT", "Z"):
                return "UTC"
            raise ValueError(text)
    return None
