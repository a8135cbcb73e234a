"""Vectorised Python on the executors, from columns to columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from adspark.maths.dataset import Block


def to_block(batch: Any, names: Sequence[str]) -> Block:
    """Arrow columns as NumPy ones. A null number is NaN, and lists of one length are a matrix."""
    block = {}
    for name in names:
        column = batch[name]
        if hasattr(column, "flatten"):
            block[name] = column.flatten().to_numpy().reshape(len(column), -1 if len(column.values) else 0)
        else:
            block[name] = column.to_numpy(zero_copy_only=False)
    return block


def collected(frame: DataFrame) -> pd.DataFrame:
    """A table of sums or a sample, on the driver."""
    return frame.toPandas()


def map_arrow(frame: DataFrame, function: Callable[[Iterator[Any]], Iterator[Any]], schema: T.StructType) -> DataFrame:
    """`mapInArrow` on the batches that have rows. By itself it fails on a column with a dot in its name."""
    names = frame.columns

    def named(batches: Iterable[Any]) -> Iterator[Any]:
        return function(pa.record_batch(batch.columns, names) for batch in batches if len(batch))

    return frame.toDF(*(f"c{k}" for k in range(len(names)))).mapInArrow(named, schema)


def with_scores(
    frame: DataFrame, inputs: Sequence[str], score: Callable[[Block, Any], Block], outputs: Sequence[str], shared: Any
) -> DataFrame:
    """The frame with the float columns that `score(block of inputs, shared)` returns, and without any list inputs."""
    broadcast = frame.sparkSession.sparkContext.broadcast(shared)
    fields = [field for field in frame.schema if not (field.name in inputs and isinstance(field.dataType, T.ArrayType))]
    kept = [field.name for field in fields]

    def append(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            scores = score(to_block(batch, inputs), broadcast.value)
            added = [pa.array(np.asarray(scores[name], float)) for name in outputs]
            yield pa.record_batch([*(batch[name] for name in kept), *added], [*kept, *outputs])

    schema = T.StructType([*fields, *(T.StructField(name, T.DoubleType()) for name in outputs)])
    return map_arrow(frame, append, schema)


def generate(spark: SparkSession, chunks: int, make: Callable[[int], Block], schema: dict[str, str]) -> DataFrame:
    """The rows of `make(0)`, `make(1)`…, in order. `schema` gives each column's type, "long" or "double"."""

    def batches(indices: Iterator[Any]) -> Iterator[Any]:
        for batch in indices:
            for block in map(make, batch["id"].to_pylist()):
                typed = [block[name].astype(float if kind == "double" else np.int64) for name, kind in schema.items()]
                yield pa.record_batch(typed, list(schema))

    partitions = min(chunks, max(spark.sparkContext.defaultParallelism, chunks // 32))
    described = ", ".join(f"{name} {kind}" for name, kind in schema.items())
    return spark.range(0, chunks, 1, partitions).mapInArrow(batches, described)  # type: ignore[arg-type]
