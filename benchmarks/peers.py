"""MLlib and Vowpal Wabbit, set up as their own users would."""

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from py4j.protocol import Py4JJavaError
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.feature import HashingTF
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.engine.location import Location
from benchmarks.harness import DATA, timed

_LOGGING = """\
rootLogger.level = error
rootLogger.appenderRef.steps.ref = steps
appender.steps.type = File
appender.steps.name = steps
appender.steps.fileName = {}
appender.steps.append = false
appender.steps.layout.type = PatternLayout
appender.steps.layout.pattern = %m%n
logger.breeze.name = breeze.optimize
logger.breeze.level = info
"""


def mllib(examples: Callable[[SparkSession], DataFrame], bits: int, l2: float, limit_s: float) -> dict[str, Any]:
    """adspark's `naive` objective, for at most `limit_s`. `examples` gives `buckets`, `label` and `weight`.

    Its vectors are made before the clock starts. It has the heap that it wants, and native BLAS if that is installed.
    """
    steps, logging, path = DATA / "mllib.log", DATA / "mllib.properties", str(DATA / f"vectors-{bits}")
    logging.write_text(_LOGGING.format(steps))  # a fit that is stopped leaves its objective only in its log
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    options = {
        "spark.master": "local[*]",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": "18g",
        "spark.driver.maxResultSize": "0",
        "spark.driver.extraJavaOptions": f"-XX:+UseParallelGC -Dlog4j2.configurationFile={logging.as_uri()}",
    }
    spark = SparkSession.builder.config(map=options).getOrCreate()
    context, cores = spark.sparkContext, spark.sparkContext.defaultParallelism
    # It hashes each bucket once more, which moves the collisions and changes nothing else.
    vectors = HashingTF(numFeatures=2**bits, inputCol="buckets", outputCol="features").transform(examples(spark))
    vectors.drop("buckets").repartition(cores).write.mode("ignore").parquet(path)
    vectors = spark.read.parquet(path).coalesce(cores)
    penalty = l2 / vectors.agg(F.sum("weight")).collect()[0][0]
    peer = LogisticRegression(weightCol="weight", regParam=penalty, standardization=False, maxIter=10**4, tol=1e-7)

    def stop() -> None:
        time.sleep(limit_s)
        while not seconds:
            context.cancelAllJobs()
            time.sleep(0.2)

    seconds: list[float] = []
    threading.Thread(target=stop, daemon=True).start()
    with timed(seconds), suppress(Py4JJavaError):
        peer.fit(vectors)
    jobs = context._jsc.sc().statusStore().jobsList(None)
    passes = [job for job in map(jobs.apply, range(jobs.size())) if "RDDLossFunction" in job.name()]
    starts = sorted(job.submissionTime().get().getTime() / 1000 for job in passes)
    objectives = re.findall(r"Val and Grad Norm: (\S+)", steps.read_text())
    return {
        "seconds": seconds[0],
        "stopped": seconds[0] >= limit_s,
        "passes": len(starts) - 1,
        "iteration_s": float(np.median(np.diff(starts))),
        "objective": float(objectives[-1]),
        "blas": getattr(context._jvm, "dev.ludovic.netlib.blas.BLAS").getInstance().getClass().getSimpleName(),
    }


def vowpal_wabbit(options: str, text: Path) -> dict[str, Any]:
    """The seconds of a further pass from its cache, and its log loss on the training rows after six."""
    from vowpalwabbit import Workspace

    def run(arguments: str) -> float:
        common = f"--loss_function logistic --holdout_off --predict_only_model --quiet -d {text}"
        with timed(seconds):
            workspace = Workspace(f"{arguments} {common} --cache_file {text}.cache")
            loss = workspace.get_sum_loss() / max(workspace.get_weighted_examples(), 1)
            workspace.finish()
        return loss

    seconds: list[float] = []
    run("--noop -b 24 --kill_cache")
    for passes in (2, 6):
        run(f"{options} -b 24 --passes {passes} -f {text}.model")
    return {"pass_s": (seconds[2] - seconds[1]) / 4, "loss": run(f"--testonly -i {text}.model")}


def write_for_vw(frame: DataFrame, label: Column, weight: Column, target: Path) -> None:
    """Numbers as feature names are their own hashes, so VW gets the very same buckets."""
    parts = target.with_suffix(".parts")
    tokens = F.concat_ws(" ", F.col("buckets").cast("array<string>"))
    line = F.concat_ws(" ", F.when(label, "1").otherwise("-1"), weight.cast("float"), F.lit("|"), tokens)
    frame.select(line).write.mode("overwrite").text(str(parts))
    folder = Location(frame.sparkSession, str(parts))
    Location(frame.sparkSession, str(target)).write_joined([p for p in folder.iterdir() if p.name.startswith("part")])
    folder.delete()
