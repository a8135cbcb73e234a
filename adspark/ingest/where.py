"""The config's `where`: a Spark SQL filter on a flat frame."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark.engine.columns import FILE, PREFIX, PROBLEM, own
from adspark.errors import InputError, nearest
from adspark.ingest import names

_PASSES = f"{PREFIX}passes"
_TEXT = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_NAME = r"`(?:[^`]|``)*`|[^\W\d]\w*(?:\.\w+)*"


class LeftOut(NamedTuple):
    filtered: int = 0  # the filter is false
    undecided: int = 0  # it is null, as any comparison with an empty cell is


def names_in(where: str | None) -> Iterator[str]:
    """Every word that may be a column."""
    for word in re.findall(f"{_TEXT}|({_NAME})", where or ""):
        if word:
            yield word[1:-1].replace("``", "`") if word.startswith("`") else word


def applied(frame: DataFrame, where: str | None, section: str, nfc: bool) -> tuple[DataFrame, dict[str, LeftOut]]:
    """The rows that pass, and the number of the others by FILE."""
    if not where:
        return frame, {}
    where = unicodedata.normalize("NFC", where) if nfc else where
    present = own(frame)

    def quoted(found: re.Match[str]) -> str:  # nested fields are flat by now, with a dot in their name
        is_nested = found[1] and "." in found[1] and not found[1].startswith("`") and names.has(present, found[1])
        return f"`{found[1]}`" if is_nested else found[0]

    try:
        test = F.expr(re.sub(f"{_TEXT}|({_NAME})", quoted, where))
        # A broken row that the filter can't decide stays, to be counted as invalid.
        judged = frame.withColumn(_PASSES, F.coalesce(test, F.when(F.col(PROBLEM).isNotNull(), True)))
    except PySparkException as error:
        unknown = re.search(r"with name `(.+?)` cannot be resolved", str(error))
        reason = f"there is no column '{unknown[1]}'. {nearest(unknown[1], present)}" if unknown else None
        raise InputError(
            f"{section}.where is not a Spark SQL filter: {reason or str(error).strip().splitlines()[0]}"
        ) from None
    passes = F.col(_PASSES)
    counts = judged.groupBy(FILE).agg(F.count_if(~passes), F.count_if(passes.isNull())).collect()
    return judged.where(passes).drop(_PASSES), {file: LeftOut(*rest) for file, *rest in counts}


def require_decided(section: str, passed: int, undecided: int, max_share: float) -> None:
    """SQL drops a row for which a filter is null. Dropped conversions would lower every bid."""
    if undecided > max_share * (passed + undecided):
        raise InputError(
            f"{section}.where can't decide {undecided:,} rows, beside the {passed:,} that it keeps: a comparison with "
            "an empty cell is neither true nor false. Say what becomes of them: add `or COLUMN is null` to keep them, "
            "or `and COLUMN is not null` to leave them out."
        )
