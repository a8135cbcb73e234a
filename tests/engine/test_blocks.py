import numpy as np
import pandas as pd
import pytest

from adspark.engine import mapped
from adspark.engine.blocks import SparkDataset, cache_blocks
from adspark.engine.scoring import to_block
from adspark.errors import InputError
from adspark.maths import trainer
from adspark.maths.dataset import LocalDataset
from adspark.maths.losses import Loss, delay_edges
from adspark.maths.problem import set_up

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


def test_a_task_that_finds_its_file_gone_reads_the_cache(spark):
    blocks = spark.sparkContext.parallelize([{"x": np.full(3, k)} for k in range(4)], 4)
    with SparkDataset(blocks, []).pinned() as pinned:
        mapped.remove(pinned._files.collect()[2])
        assert pinned.aggregate(lambda blocks, _: sum(block["x"].sum() for block in blocks), lambda a, b: a + b) == 18


def test_a_fit_too_large_for_the_driver_names_the_setting(spark):
    with pytest.raises(InputError, match=r"spark\.driver\.maxResultSize"):
        SparkDataset(spark.sparkContext.emptyRDD(), []).require_room(2**31, copies=1)
