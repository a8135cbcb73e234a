"""The Spark session: the submitted one if there is one, else a quiet local one."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, chain
from pathlib import Path
from threading import Thread
from typing import Any

from pyspark import SparkContext
from pyspark.sql import DataFrame, SparkSession

from adspark.engine import class_archive, memory
from adspark.errors import InputError

# Results depend on these, and their defaults differ between Spark versions and clusters.
_PINNED = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.legacy.javaCharsets": "true",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # else a row's validity depends on the query
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.icu.caseMappings.enabled": "false",  # ICU takes seconds to load, and Spark 3.5 has none
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),  # any other limit is measured anew for every row
    "spark.sql.codegen.wholeStage.union.enabled": "false",  # one method for both logs is too long to compile
    "spark.sql.codegen.hugeMethodLimit": "8000",  # the JVM won't compile a longer method, and hashing makes them
}
# On a few cores the JVM's optimising compiler competes with the job. With less inlining it needs half the time, and the
# code is as fast.
_LESS_INLINING = "-XX:MaxInlineLevel=5 -XX:FreqInlineSize=100 -XX:InlineSmallCode=1000"
# On a small log it never earns back its time, so only the quick compiler is used. The two are level at about 12 MB.
_QUICK_COMPILER, _SMALL_BYTES = "-XX:TieredStopAtLevel=1", 4 * 2**20
# Arrow checks every value's address on its way to Python and back, though Spark sizes the buffers and asks for nulls.
_UNCHECKED_ARROW = "-Darrow.enable_unsafe_memory_access=true -Darrow.enable_null_check_for_get=false"
_NO_RDDS = "adspark needs RDDs, which Spark Connect lacks: run it with spark-submit or on a classic Spark session."


def start(inputs: Sequence[str] = ()) -> SparkSession:
    """The session that is running, as it is. Failing that, the submitted one, or a local one to suit the `inputs`."""
    if "SPARK_REMOTE" in os.environ or "SPARK_CONNECT_MODE_ENABLED" in os.environ:
        raise InputError(_NO_RDDS)
    # `getOrCreate` applies its settings to a running session, which another thread can't see as the active one.
    is_running = SparkContext._active_spark_context is not None
    if is_running or "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit sets it, and has chosen the rest
        return _require_rdds(SparkSession.getActiveSession() or SparkSession.builder.getOrCreate())
    if active := SparkSession.getActiveSession():
        return _require_rdds(active)
    settings = _local_settings(_java_banner(), _are_small(inputs))
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    with _held_stderr():
        spark = SparkSession.builder.config(map={**settings, **_PINNED}).getOrCreate()
    if inputs:
        Thread(target=_start_workers, args=[spark.sparkContext], daemon=True).start()
    return spark


def _start_workers(context: SparkContext) -> None:
    """They import their libraries while the driver opens the logs. A failure here recurs in the job's own tasks."""
    with suppress(Exception):
        context.parallelize([0], 1).count()


def for_job(inputs: Sequence[str] = ()) -> SparkSession:
    """A command has the session to itself, and sets what its results depend on."""
    return _pin(start(inputs))


@contextmanager
def beside(theirs: SparkSession) -> Iterator[SparkSession]:
    """A copy of a caller's session with our settings, active in this thread for the while. Theirs is not touched."""
    java: Any = _require_rdds(theirs)._jsparkSession
    ours = _pin(SparkSession(theirs.sparkContext, java.cloneSession()))
    sessions = getattr(theirs.sparkContext._jvm, "org.apache.spark.sql.SparkSession")
    before = sessions.getActiveSession()
    sessions.setActiveSession(ours._jsparkSession)
    try:
        yield ours
    finally:
        if before.isDefined():
            sessions.setActiveSession(before.get())
        else:
            sessions.clearActiveSession()


def moved(frame: DataFrame, spark: SparkSession) -> DataFrame:
    """The same rows in another session. The plan is resolved already, so it keeps the zone that it was written in."""
    package = "sql" if spark.version.startswith("3.") else "sql.classic"
    datasets = getattr(spark.sparkContext._jvm, f"org.apache.spark.{package}.Dataset")
    return DataFrame(datasets.ofRows(spark._jsparkSession, frame._jdf.queryExecution().analyzed()), spark)


def _pin(spark: SparkSession) -> SparkSession:
    for key, value in _PINNED.items():
        spark.conf.set(key, value)
    return spark


def _require_rdds(spark: SparkSession) -> SparkSession:
    if "connect" in type(spark).__module__:
        raise InputError(_NO_RDDS)
    return spark


@contextmanager
def _held_stderr() -> Iterator[None]:
    """The JVM and the workers inherit a scratch file for their notices, which is shown only if they fail to start."""
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)


def _are_small(inputs: Sequence[str]) -> bool:
    """Only local files and folders are measured."""
    places = [Path(each.removeprefix("file:")) for each in inputs]
    if not (places and all(map(os.path.exists, places))):
        return False
    files = (file for place in places for file in chain([place], place.rglob("*")) if os.path.isfile(file))
    return all(total < _SMALL_BYTES for total in accumulate(map(os.path.getsize, files)))


def _local_settings(java_banner: str, is_small: bool) -> dict[str, str]:
    # Training data lives outside the heap, in mapped files and Python, so the heap takes a small share.
    heap_mb = max(1024, memory.total() // 10 // 2**20)
    logging = Path(__file__).with_name("log4j2.properties").as_uri()
    java_options = [
        f"-Dlog4j2.configurationFile={logging} -XX:+UseParallelGC -Xlog:disable",
        "-XX:+UseTransparentHugePages" if sys.platform == "linux" else "",
        "-XX:InitialRAMPercentage=4",  # a heap that starts small is collected and grown many times
        "-XX:MetaspaceSize=256m",  # or loading Spark's classes sets off a full collection
        _QUICK_COMPILER if is_small else _LESS_INLINING,
        _UNCHECKED_ARROW,
        class_archive.option(java_banner),
    ]
    return {
        "spark.app.name": "adspark",
        "spark.master": f"local[{os.environ.get('ADSPARK_CORES', '*')}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": os.environ.get("ADSPARK_DRIVER_MEMORY", f"{heap_mb}m"),
        "spark.driver.extraJavaOptions": " ".join(java_options),
        "spark.executor.killOnFatalError.depth": "0",  # so that a task that fills the heap can say where
        "spark.python.daemon.module": "adspark.engine.daemon",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.sql.shuffle.partitions": str((1 if is_small else 4) * (os.cpu_count() or 1)),
        "spark.sql.adaptive.enabled": str(not is_small),  # planning each stage anew costs more than a small one
        "spark.sql.artifact.isolation.enabled": "false",  # so that compiled plans are shared between queries
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "100000",  # a job to list local files is slower
        "spark.broadcast.compress": "false",
        "spark.rdd.compress": "false",
        "spark.shuffle.checksum.enabled": "false",
        "spark.sql.inMemoryColumnarStorage.compressed": "false",
    }


def _java_banner() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "(\d+)', banner)
    if version is None or int(version[1]) < 17:
        raise InputError("adspark needs Java 17 or later: install it, and put java on PATH or set JAVA_HOME to it.")
    return banner
