"""Spark's failures that are really the input's. They surface only once rows flow, far from the reader."""

import re
from urllib.parse import unquote

from adspark.errors import InputError

_UNREADABLE = r"(?:Encountered error while reading file|Could not read footer for file:?) (\S+?)\.?\s"
_BAD_VALUE = r"\[(?:CAST_INVALID_INPUT|CANNOT_PARSE_TIMESTAMP|DIVIDE_BY_ZERO|CAST_OVERFLOW)\] (.*?)\. "


def as_input_error(error: BaseException) -> InputError | None:
    text = str(error)
    if "OutOfMemoryError" in text:
        return None
    if found := re.search(_UNREADABLE, text):
        file = re.sub(r"^file:/+", "/", unquote(found[1]))
        return InputError(f"{file} is truncated, damaged or was changed while it was read. Export it again.")
    if (found := re.search(_BAD_VALUE, text)) and "== SQL" in text:  # only `where` is written as SQL
        return InputError(
            f"`where` can't be evaluated on some rows: {found[1][:300]}. Columns of text files are text: compare them "
            "with quoted values, or use try_cast(column as double)."
        )
    return None
