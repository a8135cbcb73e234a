"""Displayed candidates as FTRL's blocks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark.engine.blocks import SparkDataset, cache_blocks, regroup, spread
from adspark.engine.columns import BUCKETS, CLICKED, SET, WEIGHT
from adspark.maths import ftrl
from adspark.maths.dataset import Block


def blocks_of(rows: DataFrame, settings: ftrl.Settings) -> AbstractContextManager[SparkDataset]:
    return cache_blocks(_sharded(rows, settings), _blocks)


def _sharded(rows: DataFrame, settings: ftrl.Settings) -> DataFrame:
    """A row's shard, and its place there, follow from its set's id: the cluster and the files' order play no part."""
    rows = rows.select(
        F.pmod(F.xxhash64(SET, F.lit("shard")), F.lit(settings.shards)).cast("int").alias("shard"),
        F.xxhash64(SET, F.lit("place")).alias("place"),
        F.col(BUCKETS).alias("buckets"),
        F.col(CLICKED).cast("double").alias("label"),
        F.col(WEIGHT).alias("weight"),
    )
    partitions = min(settings.shards, rows.sparkSession.sparkContext.defaultParallelism)
    return spread(rows, F.col("shard"), partitions).sortWithinPartitions("shard", "place").drop("place")


def _blocks(batches: Iterator[Any]) -> Iterator[Block]:
    def cuts(held: Any) -> Iterator[int]:
        first = 0
        for stop in (np.flatnonzero(np.diff(held["shard"].to_numpy())) + 1).tolist():
            yield from (*range(first, stop, ftrl.BLOCK_ROWS), stop)
            first = stop
        yield from range(first, len(held) + 1, ftrl.BLOCK_ROWS)

    for batch in regroup(batches, cuts):
        offsets = batch["buckets"].offsets.to_numpy().astype(np.int64)
        block = {name: batch[name].to_numpy().copy() for name in ("label", "weight")}
        buckets = batch["buckets"].flatten().to_numpy().copy()
        yield block | {"shard": batch["shard"][:1].to_numpy(), "buckets": buckets, "offsets": offsets - offsets[0]}
