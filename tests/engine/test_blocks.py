import operator
import os
import platform
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from adspark.engine import memory
from adspark.engine.blocks import SparkDataset, cache_blocks
from adspark.engine.columns import compile_apart
from adspark.engine.scoring import to_block
from adspark.errors import InputError
from adspark.maths import trainer
from adspark.maths.dataset import LocalDataset
from adspark.maths.losses import Loss, delay_edges
from adspark.maths.problem import set_up
from tests.helpers import write_files

LOSS, SETTINGS = Loss("bucketed", delay_edges(30)), trainer.Settings(bits=24, l2=3.0, delay_l2=3.0)


def objective_at(examples):
    with set_up(examples, LOSS, SETTINGS.structure, SETTINGS.bits) as problem:
        trainer.Learner(problem, SETTINGS, None)
        point = np.random.default_rng(1).normal(0, 0.3, len(problem.start(None))).astype(np.float32)
        return problem.objective(point)


@pytest.mark.parametrize("partitions", [1, 4, pytest.param(64, marks=pytest.mark.slow)])
def test_the_distributed_gradient_equals_the_local_one(spark, partitions):
    """With 100 rows in 64 partitions, some are empty."""
    random = np.random.default_rng(0)
    block = {"label": 1.0 * (random.random(100) < 0.3), "time": 30 * random.random(100), "weight": random.random(100)}
    block["buckets"] = random.choice(random.integers(2**24, size=40), (100, 3)).astype(np.int32)
    table = pd.DataFrame(block | {"buckets": block["buckets"].tolist()})
    frame = spark.createDataFrame(table, "label double, time double, weight double, buckets array<int>")
    build = lambda batches: (to_block(batch, batch.schema.names) for batch in batches)  # noqa: E731
    with cache_blocks(frame.repartition(partitions, "time"), build) as examples:
        value, gradient = objective_at(examples)
    expected = objective_at(LocalDataset([block]))
    assert value == pytest.approx(expected[0], rel=1e-6)
    np.testing.assert_allclose(gradient, expected[1], rtol=1e-4, atol=1e-5)


def test_a_task_that_finds_its_file_gone_reads_the_cache_and_keeps_its_worker(spark):
    def work(blocks, _):
        return [(sum(block["x"].sum() for block in blocks), os.getpid())]

    blocks = spark.sparkContext.parallelize([{"x": np.full(300_000, k)} for k in range(4)], 4).cache()
    with SparkDataset(blocks, []).pinned() as pinned:
        os.remove(pinned._files.collect()[2].path)
        passes = [pinned.aggregate(work, operator.add) for _ in range(4)]
    assert all(sorted(total for total, _ in found) == [0, 300_000, 600_000, 900_000] for found in passes)
    assert {worker for _, worker in passes[-1]} <= {worker for found in passes[:-1] for _, worker in found}


def test_mapped_files_do_not_outlive_a_failed_fit(spark):
    blocks = spark.sparkContext.parallelize([{"x": np.zeros(3)}] * 2, 2)
    with pytest.raises(KeyError), SparkDataset(blocks, []).pinned() as pinned:
        paths = [Path(file.path) for file in pinned._files.collect()]
        assert all(path.exists() for path in paths)
        raise KeyError
    assert not any(path.parent.exists() for path in paths)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/job",
            "sys/fs/cgroup/pod/job/memory.max": "max",
            "sys/fs/cgroup/pod/memory.max": "1000",
            "sys/fs/cgroup/pod/memory.current": "700",
            "sys/fs/cgroup/pod/memory.stat": "anon 400\ninactive_file 200\nactive_file 100",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/not-shown\n0::/",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "700",
            "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 200\ntotal_active_file 100",
        },
    ],
)
def test_a_containers_limit_counts(tmp_path, files):
    assert memory.total(tmp_path) == psutil.virtual_memory().total
    write_files(tmp_path, files)
    assert (memory.total(tmp_path), memory.available(tmp_path)) == (1000, 600)


def test_a_fit_too_large_for_the_driver_names_the_setting(spark):
    with pytest.raises(InputError, match=r"spark\.driver\.maxResultSize"):
        SparkDataset(spark.sparkContext.emptyRDD(), []).require_room(2**31, peak_bytes=2**31)


def test_the_driver_needs_room_for_the_gradients_that_arrive_together(spark, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 55 * 2**20)
    few, many = (SparkDataset(spark.sparkContext.parallelize([], partitions), []) for partitions in (2, 16))
    few.require_room(2**20, peak_bytes=50 * 2**20)
    with pytest.raises(InputError, match=r"spark\.driver\.memoryOverhead"):
        many.require_room(2**20, peak_bytes=50 * 2**20)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it lays out glibc's heap")
def test_what_an_earlier_fit_has_freed_is_room_for_the_next(spark, monkeypatch):
    arrays, process = [np.ones(2**16, np.uint8) for _ in range(4096)], psutil.Process()  # 256 MiB
    limit = process.memory_info().rss
    arrays[:] = arrays[::-100]  # those that stay keep the heap from shrinking
    monkeypatch.setattr(memory, "available", lambda: limit - process.memory_info().rss)
    dataset = SparkDataset(spark.sparkContext.emptyRDD(), [])
    dataset.require_room(1, peak_bytes=2**27)
    with pytest.raises(InputError, match="more than is free"):
        dataset.require_room(1, peak_bytes=limit)


def test_compiling_apart_keeps_the_partitions(spark):
    frame = spark.range(0, 50, 1, 7)
    assert compile_apart(frame).rdd.glom().collect() == frame.rdd.glom().collect()
