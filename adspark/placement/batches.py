"""Vectorised Python over candidates on the executors: hashing their tokens, and working on whole sets."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.engine import columns
from adspark.engine.blocks import regroup
from adspark.engine.columns import BUCKETS, FILE, LINE, PLACE, PREFIX, SET, TOKENS, UNPARSED
from adspark.engine.scoring import map_arrow, to_block
from adspark.maths import tokens
from adspark.maths.dataset import Block
from adspark.serving.encoding import MAX_TOKENS, Encoding
from adspark.serving.features import SEED

_WANTED, _STATE = f"{PREFIX}wanted", f"{PREFIX}state"
Scorer = Callable[[np.ndarray, np.ndarray, Any], Block]  # buckets, offsets, shared
Work = Callable[[Block, np.ndarray], Block]  # whole sets, and the index at which each starts
Scattered = list[str] | None  # the only sets whose rows may not follow one another; None if that may be any


def hashed(
    frame: DataFrame,
    encoding: Encoding,
    numeric: bool,
    wanted: Column | None = None,
    score: tuple[Scorer, Sequence[str], Any] | None = None,
) -> DataFrame:
    """Replaces TOKENS with the `wanted` rows' BUCKETS or, given `score`, with the float columns made from them.

    Every row's tokens are checked. `numeric` demands the challenge's form.
    """
    frame = frame.drop(FILE, UNPARSED).withColumn(_WANTED, F.lit(True) if wanted is None else wanted)
    fields = [field for field in frame.schema if field.name not in (TOKENS, BUCKETS, _WANTED)]
    kept, has_columns = [field.name for field in fields], bool(encoding.columns.tokens)
    function, outputs, shared = score or (None, [], None)
    broadcast = frame.sparkSession.sparkContext.broadcast(shared)
    settings = np.array(list(encoding.dropped), np.uint64), encoding.binary, numeric
    limits = np.uint64(SEED), np.uint64(2**encoding.columns.bits - 1), MAX_TOKENS

    def convert(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            text = batch[TOKENS].cast(pa.large_string())
            bounds = np.frombuffer(text.buffers()[1], np.int64)[text.offset : text.offset + len(text) + 1].copy()
            data = np.frombuffer(text.buffers()[2] or b"", np.uint8).copy()
            extra = to_block(batch, [BUCKETS])[BUCKETS].copy() if has_columns else np.zeros((len(text), 0), np.int32)
            chosen = batch[_WANTED].to_numpy(zero_copy_only=False).copy()
            buckets, offsets, states = tokens.hash_rows(data, bounds, extra, chosen, *settings, *limits)
            if function:
                scores = function(buckets, offsets, broadcast.value)
                added = [pa.array(scores[name]) for name in outputs]
            else:
                added = [pa.ListArray.from_arrays(offsets.astype(np.int32), buckets)]
            yield pa.record_batch([*(batch[name] for name in kept), pa.array(states), *added], schema.names)

    results = [T.StructField(name, T.DoubleType()) for name in outputs]
    results = results or [T.StructField(BUCKETS, T.ArrayType(T.IntegerType()))]
    schema = T.StructType([*fields, T.StructField(_STATE, T.ByteType()), *results])
    problems = [
        (F.col(_STATE) == tokens.MALFORMED, "a feature is not `number:number`"),
        (F.col(_STATE) == tokens.TOO_MANY, f"a candidate has more than {MAX_TOKENS:,} tokens"),
    ]
    return columns.flag(map_arrow(frame, convert, schema), problems).drop(_STATE)


def over_sets(
    frame: DataFrame,
    inputs: Sequence[str],
    work: Work,
    outputs: Sequence[str],
    keep: str | None = None,
    scattered: Scattered = None,
) -> DataFrame:
    """Adds the float columns that `work(inputs of whole sets, each set's first index)` gives for every candidate.

    `keep` names a column, or an output, that selects the rows returned.
    """
    schema = T.StructType([*frame.schema, *(T.StructField(name, T.DoubleType()) for name in outputs)])

    def extended(batch: Any, starts: np.ndarray) -> Any:
        results = work(to_block(batch, inputs), starts)
        added = [np.asarray(results[name], float) for name in outputs]
        batch = pa.record_batch([*batch.columns, *added], schema.names)
        return batch.filter(batch[keep].cast("bool")) if keep else batch

    return map_sets(frame, extended, schema, scattered)


def map_sets(
    frame: DataFrame, function: Callable[[Any, np.ndarray], Any], schema: T.StructType, scattered: Scattered
) -> DataFrame:
    """The batches that `function` makes of a batch of whole sets and each set's first index.

    A set's rows are in the order of the input, if that has one.
    """

    def apply(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in regroup(batches, lambda held: _starts_of(held)[-1:].tolist()):
            yield function(batch, _starts_of(batch))

    return map_arrow(_set_by_set(frame, scattered), apply, schema)


def _set_by_set(frame: DataFrame, scattered: Scattered) -> DataFrame:
    """Only the sets that are scattered go through a shuffle."""

    def gathered(rows: DataFrame) -> DataFrame:
        order = [name for name in (PLACE, LINE) if name in frame.columns]
        return rows.repartition(SET).sortWithinPartitions(F.xxhash64(SET), SET, *order)

    if scattered is None:
        return gathered(frame)
    if not scattered:
        return frame
    is_scattered = F.col(SET).isin(scattered)
    return frame.where(~is_scattered).union(gathered(frame.where(is_scattered)))


def _starts_of(batch: Any) -> np.ndarray:
    changes = pc.not_equal(batch[SET][1:], batch[SET][:-1]).to_numpy(zero_copy_only=False)
    return np.flatnonzero(np.append(True, changes))
