"""FTRL through Spark against Vowpal Wabbit's, on the same displayed candidates."""

import logging
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark.conversion.methods.fitter import select
from adspark.engine import session
from adspark.engine.columns import BUCKETS, CLICKED, SET, WEIGHT
from adspark.engine.scoring import generate
from adspark.maths import ftrl
from adspark.placement import shards
from adspark.simulate.placement_world import TOKENS, World
from benchmarks import peers
from benchmarks.harness import DATA, measure, show
from benchmarks.lab import RECIPE

ROWS, TEXT = str(DATA / "displayed"), DATA / "displayed.vw"


def against_vw() -> None:
    measure(prepare)
    ours, vw = measure(passes, 1), measure(vw_ftrl)
    show("ratios", {"VW pass / pass for each member": vw["pass_s"] / (ours["pass_s"] / RECIPE.members)})


def ten_times() -> None:
    small, large = measure(passes, 1), measure(passes, 10)
    show("ratios", {key: large[key] / small[key] for key in ("pass_s", "driver_python_gb")})


def prepare() -> dict[str, Any]:
    world, names = World(sets=2_000_000), [f"token_{k}" for k in range(TOKENS)]

    def displayed(index: int) -> dict[str, np.ndarray]:
        chunk = world.chunk(index)
        return select(chunk, chunk["position"] == 0)

    spark = session.start()
    rows = generate(spark, world.chunks, displayed, dict.fromkeys(["set_id", "clicked", *names], "long"))
    rows.select("set_id", "clicked", F.array(*names).cast("array<int>").alias("buckets")).write.mode(
        "overwrite"
    ).parquet(ROWS)
    peers.write_for_vw(spark.read.parquet(ROWS), F.col("clicked") == 1, F.lit(1), TEXT)
    return {"rows": world.sets}


def passes(copies: int) -> dict[str, Any]:
    """Needs `ftrl` to have run."""
    rows: DataFrame = (
        session.start().read.parquet(ROWS).withColumn("copy", F.explode(F.sequence(F.lit(1), F.lit(copies))))
    )
    columns = {
        SET: F.concat_ws("-", "set_id", "copy"),
        BUCKETS: F.col("buckets"),
        CLICKED: F.col("clicked"),
        WEIGHT: F.lit(1.0),
    }
    ends, handler = [], logging.Handler()
    handler.emit = lambda record: ends.append(record.created)  # a record for each pass
    ftrl.log.addHandler(handler)
    ftrl.log.setLevel(logging.INFO)
    with shards.blocks_of(rows.withColumns(columns), RECIPE) as blocks:
        _, losses = ftrl.train(
            blocks, RECIPE._replace(passes=5 if copies == 1 else 3), ftrl.State.empty(RECIPE.members)
        )
    return {"pass_s": float(np.median(np.diff(ends))), "progressive_loss": losses[-1]}


def vw_ftrl() -> dict[str, Any]:
    options = f"--ftrl --ftrl_alpha {RECIPE.alpha} --ftrl_beta {RECIPE.beta} --l1 {RECIPE.l1} --l2 {RECIPE.l2}"
    return peers.vowpal_wabbit(options, TEXT)
