"""The Spark session: the submitted one if there is one, else a quiet local one."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from pyspark.sql import SparkSession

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
    "spark.sql.codegen.hugeMethodLimit": "8000",  # the JVM won't compile a longer method, and hashing makes them
}
_NO_RDDS = "adspark needs RDDs, which Spark Connect lacks: run it with spark-submit or on a classic Spark session."


def start() -> SparkSession:
    """The active session, with the SQL settings that adspark relies on. Starts one if need be."""
    if "SPARK_REMOTE" in os.environ or "SPARK_CONNECT_MODE_ENABLED" in os.environ:
        raise InputError(_NO_RDDS)
    spark = SparkSession.getActiveSession()
    if spark is None:
        builder = SparkSession.builder
        if "PYSPARK_GATEWAY_PORT" not in os.environ:  # spark-submit sets it, and has chosen the rest
            _require_java()
            os.environ["PYSPARK_PYTHON"] = sys.executable
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            with _held_stderr():
                spark = builder.config(map=dict(_local_settings())).getOrCreate()
        else:
            spark = builder.getOrCreate()
    if "connect" in type(spark).__module__:
        raise InputError(_NO_RDDS)
    for key, value in _PINNED.items():
        spark.conf.set(key, value)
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


def _local_settings() -> dict[str, str]:
    # Training data lives outside the heap, in mapped files and Python, so the heap takes a small share.
    heap_mb = max(1024, psutil.virtual_memory().total // 10 // 2**20)
    logging = Path(__file__).with_name("log4j2.properties").as_uri()
    return {
        "spark.app.name": "adspark",
        "spark.master": f"local[{os.environ.get('ADSPARK_CORES', '*')}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": os.environ.get("ADSPARK_DRIVER_MEMORY", f"{heap_mb}m"),
        "spark.driver.extraJavaOptions": f"-Dlog4j2.configurationFile={logging} -XX:+UseParallelGC -Xlog:disable",
        "spark.executor.killOnFatalError.depth": "0",  # so that a task that fills the heap can say where
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
        "spark.broadcast.compress": "false",
        "spark.rdd.compress": "false",
        "spark.shuffle.checksum.enabled": "false",
        "spark.sql.inMemoryColumnarStorage.compressed": "false",
    }


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "(\d+)', banner)
    if version is None or int(version[1]) < 17:
        raise InputError("adspark needs Java 17 or later: install it, and put java on PATH or set JAVA_HOME to it.")
