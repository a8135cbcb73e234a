"""The trainer against MLlib and Vowpal Wabbit, on the same hashed rows, and at larger sizes."""

import itertools
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import api, times
from adspark.conversion import training
from adspark.conversion.checks.labels import LabelCounts
from adspark.conversion.methods import dfm
from adspark.conversion.methods.fitter import Span
from adspark.engine import mapped, session
from adspark.engine.columns import BUCKETS, CONTENT, DELAY, GAP_FROM, GAP_TO, KNOWN_FOR, TIME, WEIGHT
from adspark.engine.scoring import generate
from adspark.maths import lbfgs, trainer
from adspark.maths.losses import Loss, delay_edges
from adspark.maths.objective import loss_and_gradient
from adspark.maths.problem import Problem, set_up
from adspark.maths.structure import Structure
from adspark.simulate.conversion_world import World
from benchmarks import peers
from benchmarks.harness import DATA, measure, release, show, timed, watch
from benchmarks.lab import Lab, instant

DAYS = 45
PAPER_SIZE = World(days=DAYS, clicks_per_day=133_334, wide=True)
LAB, ROWS, TEXT = Lab(PAPER_SIZE), str(DATA / "hashed"), DATA / "hashed.vw"
SPAN = Span(30, DAYS, LAB.config().half_life_days)
RECENCY = "pow(0.5, (45 - day) / 21)"


def against_peers() -> None:
    measure(prepare)
    wide, narrow, naive = measure(one_pass, 24), measure(one_pass, 18), measure(naive_fit)
    mllib_wide, mllib_narrow = measure(mllib, 24, 10 * naive["seconds"]), measure(mllib, 18, naive["seconds"])
    vw = measure(vw_bfgs)
    ratios = {  # the peers' times include their optimiser's step, so ours do too
        "MLlib iteration / ours": mllib_wide["iteration_s"] / wide["iteration_s"],
        "VW pass / our iteration": vw["pass_s"] / wide["iteration_s"],
        "MLlib iteration / ours at 2^18": mllib_narrow["iteration_s"] / narrow["iteration_s"],
        "pass / bare kernel": wide["pass_s"] / wide["bare_s"],
        "MLlib's time / naive's": mllib_wide["seconds"] / naive["seconds"],
        "MLlib's relative gap by then": mllib_wide["objective"] / naive["objective"] - 1,
    }
    show("ratios", ratios)


_TWO_NIGHTS = """
import json, time
from adspark.simulate.conversion_world import World
from benchmarks.lab import Lab
Lab(World(days=46, clicks_per_day=500)).train(45)  # compiles the kernels
lab, starts, found = Lab(World(days=47, clicks_per_day=133_334, wide=True)), {}, {}
lab.clicks
for name, day in [("cold", 45), ("warm", 46), ("warm again", 47)]:
    started = time.perf_counter()
    lab.train(day, starts)
    found[name] = time.perf_counter() - started
print(json.dumps(found))
"""


def against_release() -> None:
    """The default fit at the paper's size against that of release 0.2.0, each on one thread and without Spark."""
    old, new = (
        show(name, json.loads(watch([sys.executable, "-c", _TWO_NIGHTS], folder)[0]))
        for name, folder in [("0.2.0, seconds", release("7e54472")), ("now", None)]
    )
    show("ratios", {name: new[name] / old[name] for name in new})


def hashed_rows(spark: SparkSession, lab: Lab) -> DataFrame:
    def make(index: int) -> dict[str, np.ndarray]:
        rows = lab.hashed(lab.world.chunk(index).clicks)
        return rows | {f"b{k}": column for k, column in enumerate(rows["buckets"].T)}

    names = [f"b{k}" for k in range(len(lab.config().features.definition.tokens))]
    frame = generate(
        spark, lab.world.chunks, make, {"day": "double", "delay_days": "double"} | dict.fromkeys(names, "long")
    )
    delay = F.when(~F.isnan("delay_days") & (F.col("day") + F.col("delay_days") < DAYS), F.col("delay_days"))
    return frame.select("day", delay.alias("delay_days"), F.array(*names).cast("array<int>").alias("buckets"))


def prepare() -> dict[str, Any]:
    spark = session.start()
    hashed_rows(spark, LAB).write.mode("overwrite").parquet(ROWS)
    peers.write_for_vw(spark.read.parquet(ROWS), F.col("delay_days").isNotNull(), F.expr(RECENCY), TEXT)
    return {"rows": spark.read.parquet(ROWS).count()}


def as_clicks(rows: DataFrame) -> DataFrame:
    age, delay = (DAYS - F.col("day")) * times.DAY, F.col("delay_days") * times.DAY
    columns = {
        BUCKETS: F.col("buckets"),
        **dict.fromkeys((KNOWN_FOR, GAP_FROM, GAP_TO), age),
        TIME: instant(DAYS) - age,
        DELAY: delay,
        WEIGHT: F.lit(1.0),
        CONTENT: F.xxhash64("day", "buckets"),
    }
    return rows.select(*(value.alias(name) for name, value in columns.items()))


@contextmanager
def posed(rows: DataFrame, lab: Lab, bits: int = 24, **settings: Any) -> Iterator[Problem]:
    config = lab.config(**settings)
    with training.blocks_of(as_clicks(rows), config, instant(DAYS)) as cached:
        examples = cached.map(dfm._censored, SPAN).map(lambda rows, _: rows | {"buckets": rows["buckets"] % 2**bits})
        with set_up(examples, Loss("bucketed", delay_edges(30)), Structure(), bits) as problem:
            trainer.Learner(problem, trainer.Settings(bits, config.l2, config.l2), None)  # the peers' fixed penalty
            yield problem


def timed_passes(problem: Problem, passes: int) -> tuple[dict[str, Any], np.ndarray]:
    """From the end of one pass of a real fit to the end of the next, so the driver's step counts too."""
    ends: list[float] = []
    stop = lbfgs.Stop(1e-6 * problem.scale, passes)
    found = trainer.direct(problem, problem.start(None), stop, lambda *_: ends.append(time.perf_counter()))
    figures = {"buckets": len(problem.design.buckets), "iteration_s": float(np.median(np.diff(ends)))}
    return figures | {
        "passes": len(ends),
        "stop": found.stop_reason,
        "loss": found.objective / problem.weight_sum,
    }, found.point


def one_pass(bits: int) -> dict[str, Any]:
    with posed(session.start().read.parquet(ROWS), LAB, bits) as problem:
        figures, point = timed_passes(problem, 14)
        through_spark: list[float] = []
        bare: list[float] = []
        files = problem.blocks._files.collect()
        global _SHARED
        _SHARED = problem.design.cell_layout, point
        with multiprocessing.get_context("fork").Pool(len(files)) as pool:
            for _ in range(7):
                with timed(through_spark):
                    problem.objective(point.copy())
                with timed(bare):
                    pool.map(_bare, files, 1)
    return figures | {"pass_s": float(np.median(through_spark)), "bare_s": float(np.median(bare))}


def _bare(file: mapped.File) -> float:
    return loss_and_gradient(mapped.read(file) or [], *_SHARED).loss_sum


def naive_fit() -> dict[str, Any]:
    spark, config, seconds = session.start(), LAB.config(method="naive", l2=LAB.config().l2), []
    with timed(seconds), training.blocks_of(as_clicks(spark.read.parquet(ROWS)), config, instant(DAYS)) as rows:
        model = training.fit(rows, LabelCounts.of(rows, config), config, instant(DAYS), {})
        api.save(model, str(DATA / "naive"))
    weight = spark.read.parquet(ROWS).agg(F.sum(F.expr(RECENCY))).collect()[0][0]
    return {
        "seconds": seconds[0],
        "passes": model.fit.passes,
        "objective": model.fit.objective / weight,
    }


def mllib(bits: int, limit_s: float) -> dict[str, Any]:
    columns = "buckets", "double(delay_days is not null) as label", f"{RECENCY} as weight"
    return peers.mllib(lambda spark: spark.read.parquet(ROWS).selectExpr(*columns), bits, LAB.config().l2, limit_s)


def vw_bfgs() -> dict[str, Any]:
    return peers.vowpal_wabbit(f"--bfgs --mem 10 --l2 {LAB.config().l2} --termination 1e-12", TEXT)


def ten_times() -> None:
    small, large = measure(copies, 1), measure(copies, 10)
    show("ratios", {key: large[key] / small[key] for key in ("iteration_s", "driver_python_gb")})


def copies(count: int) -> dict[str, Any]:
    """The paper's size over again, so that the rows grow and the buckets don't. Needs `passes` to have run."""
    rows = session.start().read.parquet(ROWS)
    with posed(rows.select("*", F.explode(F.sequence(F.lit(1), F.lit(count)))), LAB) as problem:
        mapped_bytes = sum(os.path.getsize(file.path) for file in problem.blocks._files.collect())
        return timed_passes(problem, 12)[0] | {"mapped_gb": mapped_bytes / 1e9}


def all_pairs() -> None:
    measure(crossed, 2, 400)
    measure(crossed, 200, 3)


def crossed(partitions: int, passes: int) -> dict[str, Any]:
    """153 tokens a click, under Spark's default maxResultSize."""
    lab = Lab(PAPER_SIZE)
    lab.features["crosses"] = list(itertools.combinations([*lab.features["categorical"], *lab.features["numeric"]], 2))
    with posed(hashed_rows(session.start(), lab), lab, partitions=partitions) as problem:
        return timed_passes(problem, passes)[0]
