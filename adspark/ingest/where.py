"""The config's `where`: a Spark SQL filter on a flat frame."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.config.base import Table
from adspark.engine.columns import FILE, PREFIX, PROBLEM, own
from adspark.errors import InputError, nearest
from adspark.ingest import dialect, names, values
from adspark.ingest.dialect import Dialect
from adspark.serving.rows import plain_name

_PASSES = f"{PREFIX}passes"
_QUOTE = "If you mean a value, put it in single quotes."
_TEXT = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_NAME = r"`(?:[^`]|``)*`|[^\W\d]\w*(?:\.\w+)*"
_NUMBER = r"(?<![\w.])(?:\d{1,15}(?:\.\d*)?|\.\d+)(?!\d)"  # a longer one is an id, which a float would round
_COMPARISON = r"\s*(?:[<>]=?|[!=]?=|<>)\s*"
_BEFORE_A_NUMBER = rf"(?:{_COMPARISON}|\s+(?:not\s+)?(?:between\s+|in\s*\(\s*))[+-]?{_NUMBER}"


class LeftOut(NamedTuple):
    filtered: int = 0  # the filter is false
    undecided: int = 0  # it is null, as any comparison with an empty cell is


def names_in(where: str | None) -> Iterator[str]:
    """Every word that may be a column."""
    for word in re.findall(f"{_TEXT}|({_NAME})", where or ""):
        if word:
            yield word[1:-1].replace("``", "`") if word.startswith("`") else word


def applied(frame: DataFrame, table: Table, section: str, nfc: bool) -> tuple[DataFrame, dict[str, LeftOut]]:
    """The rows that pass the table's filter, and the number of the others by FILE."""
    if not table.where:
        return frame, {}
    where = unicodedata.normalize("NFC", table.where) if nfc else table.where
    present = own(frame)

    def quoted(found: re.Match[str]) -> str:  # nested fields are flat by now, with a dot in their name
        is_nested = found[1] and "." in found[1] and not found[1].startswith("`") and names.has(present, found[1])
        return f"`{found[1]}`" if is_nested else found[0]

    where, numbers = _with_numbers(frame, re.sub(f"{_TEXT}|({_NAME})", quoted, where), table, section)
    try:
        # A broken row that the filter can't decide stays, to be counted as invalid.
        test = F.coalesce(F.expr(where), F.when(F.col(PROBLEM).isNotNull(), True))
        judged = frame.withColumns(numbers).withColumn(_PASSES, test).drop(*numbers)
    except PySparkException as error:
        unknown = re.search(r"with name `(.+?)` cannot be resolved", str(error))
        reason = f"there is no column '{unknown[1]}'. {nearest(unknown[1], present)} {_QUOTE}" if unknown else None
        raise InputError(
            f"{section}.where is not a Spark SQL filter: {reason or str(error).strip().splitlines()[0]}"
        ) from None
    passes = F.col(_PASSES)
    counts = judged.groupBy(FILE).agg(F.count_if(~passes), F.count_if(passes.isNull())).collect()
    return judged.where(passes).drop(_PASSES), {file: LeftOut(*rest) for file, *rest in counts}


def _with_numbers(frame: DataFrame, where: str, table: Table, section: str) -> tuple[str, dict[str, Column]]:
    """Text that is compared with a number is read as one, so that a filter means the same on a CSV file as on Parquet.
    Returns the filter, and the further columns that it now names."""
    texts = {plain_name(name): name for name in own(frame) if isinstance(values.type_of(frame, name), T.StringType)}
    stand_ins: dict[str, str] = {}

    def replaced(found: re.Match[str]) -> str:
        word = found["after_a_number"] or found["name"] or ""
        name = texts.get(plain_name(next(names_in(word), "")))
        is_compared = found["after_a_number"] or re.match(_BEFORE_A_NUMBER, where[found.end() :], re.IGNORECASE)
        if name is None or not is_compared:
            return found[0]
        return found[0].removesuffix(word) + stand_ins.setdefault(name, f"{PREFIX}compared_{len(stand_ins)}")

    rewritten = re.sub(f"{_TEXT}|{_NUMBER}{_COMPARISON}(?P<after_a_number>{_NAME})|(?P<name>{_NAME})", replaced, where)
    decimal = dialect.detect(frame, section, [], list(stand_ins), Dialect(decimal=table.decimal)).decimal
    return rewritten, {stand_in: values.number(frame, name, decimal) for name, stand_in in stand_ins.items()}


def require_decided(section: str, passed: int, undecided: int, max_share: float) -> None:
    """SQL drops a row for which a filter is null. Dropped conversions would lower every bid."""
    if undecided > max_share * (passed + undecided):
        raise InputError(
            f"{section}.where can't decide {undecided:,} rows, beside the {passed:,} that it keeps: a comparison with "
            "an empty cell, or of a word with a number, is neither true nor false. Say what becomes of them: add "
            "`or COLUMN is null` to keep the empty ones, or `and COLUMN is not null` to leave them out."
        )


def require_kept(section: str, passed: int, left_out: int) -> None:
    if left_out and not passed:
        raise InputError(
            f"{section}.where leaves out all {left_out:,} rows. Check the spelling and letter case of its values."
        )
