"""Spark's failures that a user can act on, most of them the input's. They surface only once rows flow."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adspark.engine import outages
from adspark.errors import AdsparkError, InputError
from adspark.ingest import files
from adspark.ingest.formats import text

_UNREADABLE = r"(?:Encountered error while reading file|Could not read footer for file:?) (\S+?)\.?\s"
_VANISHED = r"FileNotFoundException: (?:File |No such file or directory: )(?:does not exist: )?(\S+)"
_BAD_VALUE = r"\[(?:CAST_INVALID_INPUT|CANNOT_PARSE_TIMESTAMP|DIVIDE_BY_ZERO|CAST_OVERFLOW)\] (.*?)\. "
# Hadoop holds a line whole before anything can measure it. These buffers grow only for a line longer than any before.
_LINE_FILLED_THE_HEAP = (
    r"OutOfMemoryError.*(?:\n\s+at .*){0,6}?(?:LineReader|ExpandingCharAppender|BufferHolder\.grow)"
    r"|Cannot grow BufferHolder|Too many bytes before newline"
)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if known := explain(error):
            raise known from error
        raise


def explain(error: BaseException) -> AdsparkError | None:
    if isinstance(error, AdsparkError):
        return None
    trace = str(error)
    if found := re.search(rf"{text.LONG_LINE} (\S+)", trace):
        return text.too_long(files.shown(found[1]))
    if re.search(_LINE_FILLED_THE_HEAP, trace):
        return text.too_long("An input file")
    if "OutOfMemoryError" in trace:
        return AdsparkError(
            "Spark ran out of memory. Raise ADSPARK_DRIVER_MEMORY (such as 8g) or, with spark-submit, "
            "spark.driver.memory and spark.executor.memory."
        )
    if outage := outages.explain(trace):
        return outage
    if "native zStandard library not available" in trace:
        return InputError("This Spark can't read zstd text. Use Spark 4.1 or later, or compress the files with gzip.")
    if found := re.search(_VANISHED, trace):
        return _vanished(files.shown(found[1]))
    if found := re.search(_UNREADABLE, trace):
        return InputError(
            f"{files.shown(found[1])} is truncated, damaged or was changed while it was read. Export it again."
        )
    if (found := re.search(_BAD_VALUE, trace)) and "== SQL" in trace:  # only `where` is written as SQL
        return InputError(
            f"`where` can't be evaluated on some rows: {found[1][:300]}. Columns of text files are text, unless they "
            "are compared with a number. In a sum or a function, write try_cast(COLUMN as double)."
        )
    return None


def _vanished(file: str) -> AdsparkError:
    if Path(file).exists():
        return InputError(f"The executors can't see {file}. Put it on storage that they share with the driver.")
    return AdsparkError(f"{file} was deleted while this job was using it. Run the job again.")
