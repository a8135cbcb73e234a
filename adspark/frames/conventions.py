"""What a single value can't tell: whether 01/03/2025 is in January, and whether 1,234 is over a thousand.

The rest of the column can. A sample shows whether the question arises, and only then is the whole log read.
"""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.errors import InputError
from adspark.frames import values
from adspark.frames.columns import col
from adspark.frames.timestamps import DAY_FIRST, MONTH_FIRST, YEAR_LAST

_SAMPLE_ROWS = 1000


def settle(
    frame: DataFrame, section: str, time_columns: list[str], number_columns: list[str]
) -> tuple[str | None, str | None]:
    """The order of day and month, and the decimal mark. Either is None if the sample doesn't raise the question."""
    dates, numbers = (
        [name for name in names if isinstance(values.type_of(frame, name), T.StringType)]
        for names in (time_columns, number_columns)
    )
    if not dates + numbers:
        return None, None
    sample = frame.select(F.array(*map(col, dates)), F.array(*map(col, numbers))).head(_SAMPLE_ROWS)
    sampled_dates, sampled_numbers = ([text for row in sample for text in row[k] if text] for k in (0, 1))
    order = decimal = None
    if any(re.match(YEAR_LAST, text) for text in sampled_dates):
        order = _date_order(_cells(frame, dates), section)
    marked = [text.strip() for text in sampled_numbers if re.search(r"\d[.,．，]\d", text)]
    if marked:
        plainly_dots = not any("," in text for text in marked) and any(re.search(r"^-?0\.|\.\d\d?$", t) for t in marked)
        decimal = "." if plainly_dots else _decimal_mark(_cells(frame, numbers), section)
    return order, decimal


def _cells(frame: DataFrame, names: list[str]) -> DataFrame:
    return frame.select(F.explode(F.array(*(F.trim(col(name)) for name in names))).alias("text"))


def _examples(cells: DataFrame, *tests: Column) -> list[str | None]:
    return list(cells.agg(*(F.min(F.when(test, F.col("text"))) for test in tests)).collect()[0])


def _date_order(cells: DataFrame, section: str) -> str:
    text = F.col("text")
    cells = cells.groupBy(F.substring(text, 1, 11)).agg(F.min(text).alias("text"))  # one of each date will do
    first, second = (values.try_cast(F.regexp_extract(text, YEAR_LAST, part), "int") for part in (1, 2))
    day_first, month_first, slashed, short_year = _examples(
        cells,
        first.between(13, 31) & (second <= 12),
        second.between(13, 31) & (first <= 12),
        first.isNotNull() & ~text.rlike(r"^[0-9]+\.[0-9]+\.[0-9]{4}"),
        F.length(F.regexp_extract(text, YEAR_LAST, 3)) == 2,
    )
    cure = f'Set {section}.time_format to "{DAY_FIRST}", "{MONTH_FIRST}" or a pattern such as "d/M/yyyy HH:mm".'
    if day_first and month_first:
        raise InputError(f"The {section} have both '{day_first}' and '{month_first}'. Write all dates in one order.")
    if month_first:
        return MONTH_FIRST
    if short_year or (slashed and not day_first):  # 25/03/01 may even have its year first
        raise InputError(f"The {section}' date '{short_year or slashed}' can be read in more than one order. {cure}")
    return DAY_FIRST  # nobody writes 03.01.2025 for the first of March


def _decimal_mark(cells: DataFrame, section: str) -> str:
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
    if not (comma or dot) and (either_comma or (either_dot and small_whole)):
        raise InputError(f"The {section}' number '{either_comma or either_dot}' may be a fraction or thousands. {cure}")
    return "," if comma else "."
