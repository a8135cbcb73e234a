"""What a single value can't tell: whether 01/03/2025 is in January, and whether 1,234 is over a thousand.

The rest of the log can. A sample shows whether the question arises, and only then are whole columns read.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.config.logs import Log
from adspark.engine.columns import col
from adspark.errors import InputError
from adspark.ingest import values
from adspark.ingest.timestamps import DAY_FIRST, MONTH_FIRST, YEAR_LAST

_SAMPLE_ROWS = 1000
_DATE_LENGTH = len("31/12/2025 ")


@dataclass(frozen=True)
class Dialect:
    """Either is None until some value raises the question."""

    time_format: str | None = None
    decimal: str | None = None

    def filled_from(self, other: "Dialect") -> "Dialect":
        return Dialect(self.time_format or other.time_format, self.decimal or other.decimal)


class AmbiguousError(InputError):
    """More of the log might settle it."""


def detect(
    frame: DataFrame,
    section: str,
    time_columns: Sequence[str],
    number_columns: Sequence[str],
    stated: Dialect | None = None,
    earlier: Dialect | None = None,
) -> Dialect:
    """What the config has `stated` stands. What the log's `earlier` files showed decides where these rows can't."""
    stated, earlier = stated or Dialect(), earlier or Dialect()
    dates = [] if stated.time_format else _text_columns(frame, time_columns)
    numbers = [] if stated.decimal else _text_columns(frame, number_columns)
    order = decimal = None
    if dates or numbers:
        sample = frame.select(F.array(*map(col, dates)), F.array(*map(col, numbers))).head(_SAMPLE_ROWS)
        if any(re.match(YEAR_LAST, text or "") for row in sample for text in row[0]):
            order = _date_order(_cells(frame, dates), section, earlier.time_format)
        marked = [text.strip() for row in sample for text in row[1] if re.search(r"\d[.,．，]\d", text or "")]
        if _are_plainly_dots(marked):
            decimal = "."
        elif marked:
            decimal = _decimal_mark(_cells(frame, numbers), section, earlier.decimal)
    return stated.filled_from(Dialect(order, decimal)).filled_from(earlier)


def of_log(rows: DataFrame, log: Log, section: str, numbers: Sequence[str], earlier: Dialect | None) -> Dialect:
    """`numbers` are the columns that hold them, beside the section's own."""
    stated = Dialect(log.time_format, log.decimal)
    return detect(rows, section, log.time_columns, [*log.number_columns, *numbers], stated, earlier)


def _text_columns(frame: DataFrame, names: Sequence[str]) -> list[str]:
    return [name for name in names if isinstance(values.type_of(frame, name), T.StringType)]


def _are_plainly_dots(numbers: list[str]) -> bool:
    return not any("," in text for text in numbers) and any(re.search(r"^-?0\.|\.\d\d?$", text) for text in numbers)


def _cells(frame: DataFrame, names: list[str]) -> DataFrame:
    return frame.select(F.explode(F.array(*(F.trim(col(name)) for name in names))).alias("text"))


def _examples(cells: DataFrame, *tests: Column) -> list[str | None]:
    return list(cells.agg(*(F.min(F.when(test, F.col("text"))) for test in tests)).collect()[0])


def _date_order(cells: DataFrame, section: str, earlier: str | None) -> str:
    text = F.col("text")
    cells = cells.groupBy(F.substring(text, 1, _DATE_LENGTH)).agg(F.min(text).alias("text"))  # one of each will do
    first, second = (values.try_cast(F.regexp_extract(text, YEAR_LAST, part), "int") for part in (1, 2))
    day_first, month_first, slashed, short_year = _examples(
        cells,
        first.between(13, 31) & (second <= 12),
        second.between(13, 31) & (first <= 12),
        first.isNotNull() & ~text.rlike(r"^[0-9]+\.[0-9]+\.[0-9]{4}"),
        F.length(F.regexp_extract(text, YEAR_LAST, 3)) == 2,
    )
    if day_first and month_first:
        raise InputError(f"The {section} have both '{day_first}' and '{month_first}'. Write all dates in one order.")
    if contrary := {DAY_FIRST: month_first, MONTH_FIRST: day_first}.get(earlier or ""):
        raise InputError(
            f"The {section}' earlier dates are {earlier}, and '{contrary}' is not. Write all dates in one order."
        )
    if month_first or earlier == MONTH_FIRST:
        return MONTH_FIRST
    if short_year or (slashed and not day_first and not earlier):  # 25/03/01 may even have its year first
        raise AmbiguousError(
            f"The {section}' date '{short_year or slashed}' can be read in more than one order. Set "
            f'{section}.time_format to "{DAY_FIRST}", "{MONTH_FIRST}" or a pattern such as "d/M/yyyy HH:mm".'
        )
    return DAY_FIRST  # nobody writes 03.01.2025 for the first of March


def _decimal_mark(cells: DataFrame, section: str, earlier: str | None) -> str:
    text = values.bare_number(F.col("text"))
    ambiguous = text.rlike(values.AMBIGUOUS_NUMBER)
    comma, dot, either_comma, either_dot, small_whole = _examples(
        cells,
        ~ambiguous & text.rlike(r"^[^,]*[0-9],[0-9]+([eE].*)?\z|^-?[0-9]{1,3}(\.[0-9]{3}){2,}\z"),
        ~ambiguous & text.rlike(r"^[^.]*[0-9]\.[0-9]+([eE].*)?\z|^-?[0-9]{1,3}(,[0-9]{3}){2,}\z"),
        ambiguous & text.contains(","),
        ambiguous & text.contains("."),
        text.rlike(r"^-?[0-9]{1,3}\z"),
    )
    cure = f'Set {section}.decimal to "." or ",".'
    if comma and dot:
        raise InputError(f"The {section} have both '{comma}' and '{dot}'. {cure}")
    if comma or dot:
        return "," if comma else "."
    if not earlier and (either_comma or (either_dot and small_whole)):
        raise AmbiguousError(
            f"The {section}' number '{either_comma or either_dot}' may be a fraction or thousands. {cure}"
        )
    return earlier or "."
