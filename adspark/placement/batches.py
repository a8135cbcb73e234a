"""Vectorised Python over candidates on the executors: hashing their tokens, and working on whole sets."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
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
        import pyarrow as pa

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
    is_grouped: bool = False,
) -> DataFrame:
    """Adds the float columns that `work(inputs of whole sets, each set's first index)` gives for every candidate.

    Sets are in the order of the input if it has one. `keep` names a column, or an output, that selects the rows
    returned. `is_grouped` promises that each set's rows follow one another already.
    """
    if not is_grouped:
        order = [name for name in (PLACE, LINE) if name in frame.columns]
        frame = frame.repartition(SET).sortWithinPartitions(F.xxhash64(SET), SET, *order)
    names = [*frame.columns, *outputs]

    def starts_of(batch: Any) -> np.ndarray:
        import pyarrow.compute as pc

        changes = pc.not_equal(batch[SET][1:], batch[SET][:-1]).to_numpy(zero_copy_only=False)
        return np.flatnonzero(np.append(True, changes))

    def apply(batches: Iterator[Any]) -> Iterator[Any]:
        import pyarrow as pa

        for batch in regroup(batches, lambda held: starts_of(held)[-1:].tolist()):
            results = work(to_block(batch, inputs), starts_of(batch))
            batch = pa.record_batch([*batch.columns, *(np.asarray(results[name], float) for name in outputs)], names)
            yield batch.filter(batch[keep].cast("bool")) if keep else batch

    schema = T.StructType([*frame.schema, *(T.StructField(name, T.DoubleType()) for name in outputs)])
    return map_arrow(frame, apply, schema)
