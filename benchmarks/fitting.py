"""The trainer against MLlib and Vowpal Wabbit, on the same hashed rows, and at larger sizes."""

import itertools
import multiprocessing
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import api, session, times
from adspark.cluster import mapped
from adspark.cluster.scoring import generate
from adspark.conversion import train
from adspark.conversion.methods import dfm
from adspark.conversion.methods.study import Span
from adspark.conversion.survey import Survey
from adspark.frames.columns import BUCKETS, CONTENT, DELAY, TIME, WEIGHT
from adspark.maths import trainer
from adspark.maths.losses import Loss, delay_edges
from adspark.maths.objective import loss_and_gradient
from adspark.simulate.conversion_world import World
from benchmarks.harness import DATA, measure, show, timed, vowpal_wabbit, write_for_vw
from benchmarks.lab import Lab, instant

DAYS = 45
PAPER_SIZE = World(days=DAYS, clicks_per_day=133_334, wide=True)
LAB, ROWS, TEXT = Lab(PAPER_SIZE), str(DATA / "hashed"), DATA / "hashed.vw"
SPAN = Span(30, DAYS, LAB.config().half_life_days)
MLLIB_ITERATIONS = int(os.environ.get("MLLIB_ITERATIONS", 6))  # more, to see when it reaches our objective
RECENCY = "pow(0.5, (45 - day) / 21)"


def against_peers() -> None:
    measure(prepare)
    wide, narrow, naive = measure(one_pass, 24), measure(one_pass, 18), measure(naive_fit)
    mllib_wide = measure(mllib, 24, MLLIB_ITERATIONS, naive["objective"])
    mllib_narrow, vw = measure(mllib, 18, 12, naive["objective"]), measure(vw_bfgs)
    ratios = {
        "MLlib iteration / pass": mllib_wide["iteration_s"] / wide["pass_s"],
        "VW pass / pass": vw["pass_s"] / wide["pass_s"],
        "MLlib iteration / pass at 2^18": mllib_narrow["iteration_s"] / narrow["pass_s"],
        "pass / bare kernel": wide["pass_s"] / wide["bare_s"],
        "MLlib's time / naive's": mllib_wide["seconds"] / naive["seconds"],
        "MLlib's relative gap by then": mllib_wide["gap"],
    }
    show("ratios", ratios)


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
    write_for_vw(spark.read.parquet(ROWS), F.col("delay_days").isNotNull(), F.expr(RECENCY), TEXT)
    return {"rows": spark.read.parquet(ROWS).count()}


def as_clicks(rows: DataFrame) -> DataFrame:
    time, delay = instant(0) + F.col("day") * times.DAY, F.col("delay_days") * times.DAY
    columns = {
        BUCKETS: F.col("buckets"),
        TIME: time,
        DELAY: delay,
        WEIGHT: F.lit(1.0),
        CONTENT: F.xxhash64("day", "buckets"),
    }
    return rows.select(*(value.alias(name) for name, value in columns.items()))


@contextmanager
def posed(rows: DataFrame, lab: Lab, bits: int = 24, **training: Any) -> Iterator[trainer.Problem]:
    config = lab.config(**training)
    with train.training_rows(as_clicks(rows), config, instant(DAYS)) as cached:
        examples = cached.map(dfm._censored, SPAN).map(lambda rows, _: rows | {"buckets": rows["buckets"] % 2**bits})
        with trainer.pose(
            examples, Loss("bucketed", delay_edges(30)), trainer.Settings(bits, config.l2, config.l2)
        ) as problem:
            yield problem


def timed_passes(problem: trainer.Problem, passes: int) -> tuple[dict[str, Any], np.ndarray]:
    """From the end of one pass of a real fit to the end of the next, so the driver's step counts too."""
    ends: list[float] = []
    settings = trainer.Settings(24, 1, 1, max_passes=passes)
    found = trainer.direct(problem, problem.point(None), settings, lambda *_: ends.append(time.perf_counter()))
    figures = {"buckets": len(problem.buckets), "iteration_s": float(np.median(np.diff(ends)))}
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
        files = problem.objective.blocks._files.collect()
        global _SHARED
        _SHARED = problem.objective.layout, point
        with multiprocessing.get_context("fork").Pool(len(files)) as pool:
            for _ in range(7):
                with timed(through_spark):
                    problem.objective(point)
                with timed(bare):
                    pool.map(_bare, files, 1)
    return figures | {"pass_s": float(np.median(through_spark)), "bare_s": float(np.median(bare))}


def _bare(file: mapped.File) -> float:
    return loss_and_gradient(mapped.read(file) or [], *_SHARED).loss_sum


def naive_fit() -> dict[str, Any]:
    spark, config, seconds = session.start(), LAB.config(method="naive"), []
    with timed(seconds), train.training_rows(as_clicks(spark.read.parquet(ROWS)), config, instant(DAYS)) as rows:
        model = train.fit(rows, Survey.of(rows, config), config, instant(DAYS), {})
        api.save(model, str(DATA / "naive"))
    weight = spark.read.parquet(ROWS).agg(F.sum(F.expr(RECENCY))).collect()[0][0]
    return {
        "seconds": seconds[0],
        "passes": model.details["fit"]["passes"],
        "objective": model.details["fit"]["objective"] / weight,
    }


def mllib(bits: int, iterations: int, target: float) -> dict[str, Any]:
    """The same objective. Its vectors are made before the clock starts, and it has the heap that it wants."""
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.feature import HashingTF

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    options = {
        "spark.master": "local[*]",
        "spark.ui.enabled": "false",
        "spark.driver.memory": "18g",
        "spark.driver.maxResultSize": "0",
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
    }
    spark, path = SparkSession.builder.config(map=options).getOrCreate(), DATA / f"vectors-{bits}"
    label = F.col("delay_days").isNotNull().cast("double")
    rows = spark.read.parquet(ROWS).select("buckets", label.alias("label"), F.expr(RECENCY).alias("weight"))
    # It hashes each bucket once more, which moves the collisions and changes nothing else.
    vectors = HashingTF(numFeatures=2**bits, inputCol="buckets", outputCol="features").transform(rows).drop("buckets")
    vectors.repartition(spark.sparkContext.defaultParallelism).write.mode("ignore").parquet(str(path))
    vectors = spark.read.parquet(str(path)).coalesce(spark.sparkContext.defaultParallelism)
    penalty = LAB.config().l2 / vectors.agg(F.sum("weight")).collect()[0][0]
    peer = LogisticRegression(weightCol="weight", regParam=penalty, standardization=False, maxIter=iterations, tol=0)
    seconds: list[float] = []
    with timed(seconds):
        history = peer.fit(vectors).summary.objectiveHistory
    jobs = spark.sparkContext._jsc.sc().statusStore().jobsList(None)
    passes = (job for job in map(jobs.apply, range(jobs.size())) if "RDDLossFunction" in job.name())
    starts = sorted(job.submissionTime().get().getTime() / 1000 for job in passes)
    blas = getattr(spark.sparkContext._jvm, "dev.ludovic.netlib.blas.BLAS").getInstance().getClass().getSimpleName()
    figures = {"seconds": seconds[0], "passes": len(starts), "iteration_s": float(np.median(np.diff(starts)))}
    return figures | {"objective": history[-1], "gap": history[-1] / target - 1, "blas": blas}


def vw_bfgs() -> dict[str, Any]:
    options = f"--bfgs --mem 10 --l2 {LAB.config().l2} --termination 1e-12"
    vowpal_wabbit("--noop", TEXT, 1)  # writes the cache
    few, many = (vowpal_wabbit(options, TEXT, passes) for passes in (2, 6))
    return {"pass_s": (many - few) / 4}


def ten_times() -> None:
    small, large = measure(copies, 1), measure(copies, 10)
    show("ratios", {key: large[key] / small[key] for key in ("iteration_s", "driver_python_gb")})


def copies(count: int) -> dict[str, Any]:
    """The paper's size over again, so that the rows grow and the buckets don't. Needs `passes` to have run."""
    rows = session.start().read.parquet(ROWS)
    with posed(rows.select("*", F.explode(F.sequence(F.lit(1), F.lit(count)))), LAB) as problem:
        return timed_passes(problem, 6)[0]


def all_pairs() -> None:
    measure(crossed, 2, 400)
    measure(crossed, 200, 3)


def crossed(partitions: int, passes: int) -> dict[str, Any]:
    """153 tokens a click, under Spark's default maxResultSize."""
    lab = Lab(World(days=DAYS, clicks_per_day=50_000, wide=True))
    lab.features["crosses"] = list(itertools.combinations([*lab.features["categorical"], *lab.features["numeric"]], 2))
    with posed(hashed_rows(session.start(), lab), lab, partitions=partitions) as problem:
        return timed_passes(problem, passes)[0]
