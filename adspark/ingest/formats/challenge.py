"""The ad placement challenge's text: a line for each candidate, and its prediction file: a line for each set.

A line is parsed by itself, so a set may straddle file splits. PLACE and LINE keep the order of the input.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.engine import columns, writing
from adspark.engine.blocks import on_disk
from adspark.engine.columns import (
    CLICKED,
    DISPLAYED,
    FILE,
    INVERSE_PROPENSITY,
    LINE,
    PLACE,
    PROBLEM,
    SET,
    TOKENS,
    WEIGHT,
)
from adspark.engine.location import Location
from adspark.errors import InputError
from adspark.ingest import files, values
from adspark.ingest.formats import text

_LABELLED = r"^[^|]*\|l\s+([^\s|]+)\s*\|p\s+([^\s|]+)\s*\z"
_MAX_LINE_BYTES = 8 * text.MAX_LINE_BYTES  # room for the scores of the largest set
_SPLIT_BITS = 44  # of PLACE, for a position within a file
_CLICK, _NO_CLICK = 0.001, 0.999
PREDICTION_LINES = T.StructType().add(PLACE, T.LongType()).add(LINE, T.LongType()).add("line", T.StringType())


def recognises(file: Location, encoding: str) -> bool:
    if file.head(4) == b"PAR1":
        return False
    return re.search(r"^[^|,;\n]+\s\|[lf](\s|$)", text.head(file, encoding), re.MULTILINE) is not None


def read(found: list[Location], non_click_weight: float, encoding: str) -> DataFrame:
    """`|p` is the inverse of the propensity, and on a non-click it is already multiplied by the sampling weight."""
    line, head, displayed = F.col("line"), F.col("head"), F.col(DISPLAYED)
    # Each step is a column, because Spark repeats the work of an expression in every branch that uses it.
    frame = _lines(found, encoding).withColumn("head", F.substring_index(line, "|f", 1))
    frame = frame.withColumns({SET: F.rtrim(F.substring_index(head, "|", 1)), DISPLAYED: head.contains("|")})
    numbers = {"label": 1, INVERSE_PROPENSITY: 2}
    frame = frame.withColumns(
        {name: F.when(displayed, F.regexp_extract(head, _LABELLED, group)) for name, group in numbers.items()}
    )
    frame = frame.withColumns({name: F.when(displayed, values.to_double(F.col(name))) for name in numbers})
    # As bytes, because cutting text at a position walks it a character at a time.
    tokens = F.substr(line.cast("binary"), F.octet_length(head) + 3).cast("string")
    frame = frame.withColumns({SET: _trimmed(F.col(SET)), TOKENS: tokens})
    clicked = F.col("label") == _CLICK
    frame = frame.withColumns({CLICKED: clicked, WEIGHT: F.when(clicked, 1.0).when(displayed, non_click_weight)})
    has_features = F.octet_length(head) < F.octet_length(line)
    possible = F.col(INVERSE_PROPENSITY).between(F.col(WEIGHT) * (1 - 1e-6), 1e100)
    problems = [
        (
            ~has_features | (F.col(SET) == "") | F.col(SET).contains(" "),
            "a line is not `id [|l label |p number] |f features`",
        ),
        (
            displayed & ~F.coalesce(F.col("label").isin(_CLICK, _NO_CLICK), F.lit(False)),
            "`|l 0.001 |p number` for a click, or `|l 0.999 |p number` for none, is malformed",
        ),
        (
            displayed & ~F.coalesce(possible, F.lit(False)),
            f"|p is impossible: it is an inverse propensity, so at least 1, and at least "
            f"{non_click_weight:g} on a non-click (input.non_click_weight)",
        ),
    ]
    frame = columns.flag(frame, problems)
    set_id = F.when(F.col(PROBLEM).isNull(), F.col(SET)).otherwise(F.substring(F.substring_index(SET, " ", 1), 1, 80))
    return frame.withColumn(SET, set_id).drop("line", "head", "label")


def _trimmed(name: Column) -> Column:
    """Trimming several characters is slow, and few ids need it."""
    has_bare_ends = name.between("0", "~") & ~name.contains("\t") & ~name.endswith("\ufeff")
    return F.when(has_bare_ends, name).otherwise(F.btrim(name, F.lit(" \t\ufeff")))


def read_predictions(found: list[Location]) -> DataFrame:
    """A row for each `position:score`. Whatever can't be read is null."""
    line = F.col("line")
    cells = _lines(found, "utf-8").select(
        F.btrim(F.substring_index(line, ";", 1), F.lit(" \t\ufeff")).alias(SET),
        F.explode(F.split(F.regexp_extract(line, r"^[^;]*;(.*?)[,\s]*\z", 1), ",")).alias("cell"),
    )
    cell = F.split("cell", ":", 2)
    score = values.to_double(F.get(cell, 1))
    position = values.try_cast(cell[0], "int")
    return cells.select(SET, position.alias("position"), F.when(F.abs(score) < 1e300, score).alias("score"))


def prediction_lines(sets: Any, starts: np.ndarray, positions: np.ndarray, scores: np.ndarray) -> Any:
    """From an Arrow batch of whole sets, one of PREDICTION_LINES."""
    cells = pc.binary_join_element_wise(pa.array(positions).cast("string"), pa.array(scores).cast("string"), ":")
    of_each_set = pa.ListArray.from_arrays(np.append(starts, len(cells)).astype(np.int32), cells)
    first = sets.take(starts)
    lines = pc.binary_join_element_wise(first[SET].cast("string"), pc.binary_join(of_each_set, ","), ";")
    return pa.record_batch([first[PLACE], first[LINE], lines], PREDICTION_LINES.names)


def write_predictions(lines: DataFrame, scratch: Location, target: Location) -> None:
    """In the order of the input. Parts are compressed on the executors and joined, which gzip allows."""
    with on_disk(lines):  # a sort reads its input twice
        writing.lines(lines.orderBy(PLACE, LINE).select("line"), scratch, "gzip")
    parts = [part for part in scratch.iterdir() if part.name.startswith("part-")]
    target.write_joined(sorted(parts, key=lambda part: int(part.name.split("-")[1])))
    scratch.delete()


def _lines(found: list[Location], encoding: str) -> DataFrame:
    if text.is_wide(encoding):
        raise InputError(f"Spark can't split {encoding.upper()} into lines. Save {found[0]} as UTF-8.")
    text.head(found[0], encoding)  # refuses what isn't text
    paths = files.uris(found)
    # One number for the file and the split within it: a file's name on every line would double the shuffles. As an
    # outer join to distinct keys, Spark leaves it out of a job that has no use for the order.
    listed = files.reader(found[0]).format("binaryFile").load(paths).select(files.file_column())
    numbered = listed.withColumn("number", F.row_number().over(Window.orderBy(FILE)).cast("long"))
    numbered = numbered.groupBy(FILE).agg(F.shiftleft(F.max("number"), _SPLIT_BITS).alias("base"))
    refusal = F.raise_error(F.concat_ws(" ", F.lit(text.LONG_LINE), "_metadata.file_path", F.lit("")))
    lines = (
        files.reader(found[0])
        .text(paths)
        .select(
            F.when(F.octet_length("value") > _MAX_LINE_BYTES, refusal).otherwise(F.col("value")).alias("line"),
            files.file_column(),
            F.col("_metadata.file_block_start").alias("start"),
            F.monotonically_increasing_id().alias(LINE),
        )
    )
    lines = lines.where(F.col("line").contains("|") | (F.btrim("line", F.lit(" \t\ufeff")) != ""))
    lines = lines.join(F.broadcast(numbered), FILE, "left")
    return lines.select("line", FILE, (F.col("base") + F.col("start")).alias(PLACE), LINE)
