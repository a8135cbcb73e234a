"""A DataFrame as cached NumPy blocks, and the one bridge from the trainers to `RDD.treeAggregate`."""

import gc
import math
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import RDD, Broadcast, StorageLevel
from pyspark.serializers import NoOpSerializer
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema

from adspark.engine import mapped, memory, scoring
from adspark.errors import InputError
from adspark.maths.dataset import Block

R = TypeVar("R")
_BLOCK_ROWS = 30_000
_SMALL_BYTES = 2**26  # of results, which any driver can take at once
_MOST_RESULTS = 16  # of larger ones: the driver adds them up one after another


@contextmanager
def on_disk(frame: DataFrame) -> Iterator[DataFrame]:
    """The frame, computed once for all its uses."""
    frame = frame.persist(StorageLevel.DISK_ONLY)
    try:
        yield frame
    finally:
        frame.unpersist()


@contextmanager
def cache_blocks(frame: DataFrame, build: Callable[[Iterator[Any]], Iterable[Block]]) -> Iterator["SparkDataset"]:
    """The blocks that `build` makes of each partition's Arrow batches. Partitions and row order are kept."""
    schema = to_arrow_schema(frame.schema)

    def unpack(messages: Iterable[bytes]) -> Iterable[Block]:
        return build(pa.ipc.read_record_batch(pa.py_buffer(message), schema) for message in messages)

    # The batches that `toPandas` would collect. Through `DataFrame.rdd`, bytes are re-encoded as text, one by one.
    # The call is not public, which is why pyproject.toml admits only the versions of Spark that it is tested on.
    batches = _with_settings(frame._jdf.toArrowBatchRdd(), frame.sparkSession)
    messages: RDD = RDD(batches, frame.sparkSession.sparkContext, NoOpSerializer())
    # On disk, where the page cache serves it, it costs no heap and is never evicted and recomputed.
    packed = messages.mapPartitions(unpack).persist(StorageLevel.DISK_ONLY)
    broadcasts: list[Broadcast] = []
    try:
        yield SparkDataset(packed, broadcasts)
    finally:
        packed.unpersist()
        for broadcast in broadcasts:
            broadcast.destroy()


def _with_settings(batches: Any, spark: SparkSession) -> Any:
    """Tasks that no SQL query launches would run with Spark's default settings, and not the session's."""
    jvm: Any = spark.sparkContext._jvm
    settings = spark._jsparkSession.sessionState().conf()
    return jvm.org.apache.spark.sql.execution.SQLExecutionRDD(batches, settings).toJavaRDD()


def cache_columns(frame: DataFrame) -> AbstractContextManager["SparkDataset"]:
    """Blocks that have the frame's columns as they are."""

    def blocks(batches: Iterator[Any]) -> Iterator[Block]:
        for batch in regroup(batches, lambda held: range(_BLOCK_ROWS, len(held) + 1, _BLOCK_ROWS)):
            yield scoring.to_block(batch, batch.schema.names)

    return cache_blocks(frame, blocks)


def evenly(frame: DataFrame, partitions: int, key: str) -> DataFrame:
    """A cached frame that a shuffle has spread, in so many partitions. It needs no other shuffle if they divide."""
    has = frame._jdf.queryExecution().toRdd().getNumPartitions()
    return frame.coalesce(partitions) if has and has % partitions == 0 else frame.repartition(partitions, key)


def spread(frame: DataFrame, key: Column, partitions: int) -> DataFrame:
    """Key k goes to partition k mod `partitions`. Hashing a few keys, as `repartition` does, would be lopsided."""
    home = F.pmod(F.hash("id"), F.lit(partitions)).alias("home")
    pilots = frame.sparkSession.range(0, 64 * partitions, 1, 1).groupBy(home).agg(F.min("id")).orderBy("home").collect()
    return frame.repartition(partitions, F.array(*(F.lit(row[1]).cast("long") for row in pilots))[key % partitions])


def regroup(batches: Iterable[Any], cuts: Callable[[Any], Iterable[int]]) -> Iterator[Any]:
    """Arrow batches cut anew. `cuts` gives the places where a piece ends; what follows them waits for more rows."""
    held = None
    for batch in filter(len, batches):
        held = pa.Table.from_batches([held, batch]).combine_chunks().to_batches()[0] if held else batch
        first = 0
        for stop in cuts(held):
            if stop > first:
                yield held.slice(first, stop - first)
            first = stop
        held = held.slice(first)
    if held:
        yield held


class _Sum(NamedTuple):
    value: Any = None
    missed: tuple[int, ...] = ()  # the partitions whose files were not where their task ran


class _Task(NamedTuple):
    """What the executors do in one aggregation."""

    work: Callable[[Iterable[Block], Any], Any]
    merge: Callable[[Any, Any], Any]
    shared: Broadcast

    def on_file(self, file: mapped.File) -> _Sum:
        blocks = mapped.read(file)
        return _Sum(missed=(file.partition,)) if blocks is None else self.on_blocks(blocks)

    def on_blocks(self, blocks: Iterable[Block]) -> _Sum:
        _spare_the_collector()
        return _Sum(self.work(blocks, self.shared.value))

    def add(self, left: _Sum, right: _Sum) -> _Sum:
        missed = left.missed + right.missed
        if left.value is None or right.value is None:
            return _Sum(right.value if left.value is None else left.value, missed)
        return _Sum(self.merge(left.value, right.value), missed)


class SparkDataset:
    """`adspark.maths.dataset.Dataset` on an RDD of blocks."""

    def __init__(self, blocks: RDD, broadcasts: list[Broadcast], files: RDD | None = None) -> None:
        self._blocks = blocks
        self._broadcasts = broadcasts
        self._files = files
        self._context = blocks.context

    def map(self, transform: Callable[[Block, Any], Block], shared: Any = None) -> "SparkDataset":
        broadcast = self._context.broadcast(shared)
        self._broadcasts.append(broadcast)
        return SparkDataset(self._blocks.map(lambda block: transform(block, broadcast.value)), self._broadcasts)

    @contextmanager
    def pinned(self) -> Iterator["SparkDataset"]:
        """A cached RDD crosses a socket and is unpickled on every pass. So each partition is written once to
        its executor's disk and mapped, and what Spark caches, and schedules the tasks by, is the file's name."""
        name = f"adspark-{uuid.uuid4().hex}"
        files = self._blocks.mapPartitionsWithIndex(partial(mapped.write, name)).persist(StorageLevel.MEMORY_AND_DISK)
        try:
            yield SparkDataset(self._blocks, self._broadcasts, files)
        finally:
            with suppress(Py4JError):  # Spark may be what failed
                files.unpersist()
                # A task for each core reaches every executor, and so the files of failed and speculative tasks too.
                tasks = max(self._context.defaultParallelism, files.getNumPartitions())
                self._context.parallelize(range(tasks), tasks).foreach(lambda _: mapped.remove(name))

    def aggregate(
        self,
        work: Callable[[Iterable[Block], Any], R],
        merge: Callable[[R, R], R],
        shared: Any = None,
        result_bytes: int = 0,
    ) -> R:
        partitions = self._blocks.getNumPartitions()
        if not partitions:  # Spark makes none of a frame that it knows to be empty
            return work([], shared)
        task, depth = _Task(work, merge, self._context.broadcast(shared)), self._depth(result_bytes)
        try:
            of_blocks = self._blocks.mapPartitions(lambda blocks: [task.on_blocks(blocks)])
            sums = of_blocks if self._files is None else self._files.map(task.on_file)
            total = sums.treeAggregate(_Sum(), task.add, task.add, depth)
            # Only those partitions run again: a task that left its input unread would cost its Python worker.
            missed = list(total.missed)
            at_once = self._results_at_once(result_bytes) if missed else 1
            for first in range(0, len(missed), at_once):
                total = reduce(task.add, self._context.runJob(of_blocks, list, missed[first : first + at_once]), total)
            return total.value
        finally:
            task.shared.destroy()

    def has_repeats(self, hashes: Callable[[Block], np.ndarray]) -> bool:
        """Whether any of the blocks' hashes occurs twice. They cross the shuffle as arrays, not row by row."""
        partitions = self._blocks.getNumPartitions()

        def dealt(blocks: Iterable[Block]) -> Iterator[tuple[int, np.ndarray]]:
            own = np.sort(np.concatenate([np.zeros(0, np.int64), *map(hashes, blocks)]).view(np.uint64))
            edges = np.arange(1, partitions, dtype=np.uint64) * np.uint64((2**64 - 1) // partitions)
            return enumerate(np.split(own, np.searchsorted(own, edges)))

        def has_any(parts: Iterable[tuple[int, np.ndarray]]) -> list[bool]:
            own = np.sort(np.concatenate([part for _, part in parts]), kind="stable")
            return [bool((own[1:] == own[:-1]).any())]

        shuffled = self._blocks.mapPartitions(dealt).partitionBy(max(partitions, 1), lambda home: home)
        return partitions > 0 and any(shuffled.mapPartitions(has_any).collect())

    def require_room(self, parameter_bytes: int, peak_bytes: int) -> None:
        smaller = "or use fewer bits or crosses"
        if parameter_bytes > self._result_room():
            raise InputError(
                f"One gradient is {parameter_bytes / 2**20:.0f} MiB, more than the driver can receive. Raise "
                f"spark.driver.maxResultSize to twice that and spark.driver.memory (ADSPARK_DRIVER_MEMORY when run "
                f"locally) to six times, {smaller}."
            )
        gradients = _last_level(self._blocks.getNumPartitions(), self._depth(parameter_bytes))  # that arrive together
        needed = peak_bytes + gradients * parameter_bytes
        memory.give_back_freed()
        if needed > memory.available():
            raise InputError(
                f"The fit needs {needed / 2**30:.1f} GiB in the driver's Python process, more than "
                f"is free. Use a larger driver (spark.driver.memoryOverhead on a cluster), {smaller}."
            )

    def _result_room(self) -> float:
        """The bytes of results that the driver's JVM can take at once; it holds about three copies of each."""
        jvm: Any = self._context._jvm
        setting = self._context.getConf().get("spark.driver.maxResultSize", "1g")
        limit = jvm.org.apache.spark.network.util.JavaUtils.byteStringAsBytes(setting) or math.inf
        return min(0.95 * limit, jvm.java.lang.Runtime.getRuntime().maxMemory() / 4)

    def _results_at_once(self, result_bytes: int) -> int:
        if _MOST_RESULTS * result_bytes < _SMALL_BYTES:
            return _MOST_RESULTS
        return max(1, min(_MOST_RESULTS, int(self._result_room() // result_bytes)))

    def _depth(self, result_bytes: int) -> int:
        """The shallowest tree whose last level fits in the driver: each further level is a shuffle."""
        partitions = self._blocks.getNumPartitions()
        if partitions * result_bytes < _SMALL_BYTES:
            return 1
        most = self._results_at_once(result_bytes)
        return next((depth for depth in range(1, 12) if _last_level(partitions, depth) <= most), 12)


def _spare_the_collector() -> None:
    """A worker collects garbage after each task, and walking numba's objects can take longer than the task did."""
    if len(gc.get_objects()) > 20_000:  # those not yet frozen: it is so only after an import or a compilation
        gc.collect()
        gc.freeze()


def _last_level(partitions: int, depth: int) -> int:
    """How many results `treeAggregate` sends to the driver."""
    scale = max(math.ceil(partitions ** (1 / depth)), 2)
    while partitions > scale + partitions / scale:
        partitions //= scale
    return partitions
