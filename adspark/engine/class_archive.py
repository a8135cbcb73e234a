"""A class-data archive for the local JVM. Spark loads some 25,000 classes, and an archive saves seconds of that.

A job writes it as its JVM exits, under a name of its own. It is only a cache: a JVM that can't use it starts as usual.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import psutil
import pyspark

_MOST_FILES = 4  # of about 200 MB each: every install of Java and Spark has its own
_LEAST_BYTES = 130 * 2**20  # a job that ran no query leaves a smaller one, which would save little


def option(java_banner: str) -> str:
    """For the JVM's command line: to use the archive, to write it, or neither."""
    with suppress(OSError, RuntimeError):  # there may be no home, or no right to write in it
        archive = _place(java_banner)
        is_being_written = _adopt_finished(archive)
        if archive.exists():
            os.utime(archive)
            return f'"-XX:SharedArchiveFile={archive}"'
        if not is_being_written:
            return f'"-XX:ArchiveClassesAtExit={archive.with_suffix(f".{os.getpid()}")}"'
    return ""


def _place(java_banner: str) -> Path:
    """An archive fits one JVM and one class path."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "adspark")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    jars = Path(os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent, "jars")
    settings = [os.environ.get(name) for name in ("SPARK_CONF_DIR", "HADOOP_CONF_DIR", "SPARK_DIST_CLASSPATH")]
    key = hashlib.sha256(repr([java_banner, str(jars), jars.stat().st_mtime_ns, settings]).encode()).hexdigest()
    for least_used in sorted(folder.glob("classes-*"), key=os.path.getmtime)[:-_MOST_FILES]:
        least_used.unlink()
    return folder / f"classes-{key[:16]}.jsa"


def _adopt_finished(archive: Path) -> bool:
    """Returns whether a JVM that is still running is to write one."""
    if archive.exists() and len(list(archive.parent.glob(f"{archive.stem}.*"))) == 1:
        return False
    writing = f"-XX:ArchiveClassesAtExit={archive.with_suffix('')}"
    if any(
        word.startswith(writing) for each in psutil.process_iter(["cmdline"]) for word in each.info["cmdline"] or ()
    ):
        return True
    for written in archive.parent.glob(f"{archive.stem}.[0-9]*"):
        if written.stat().st_size >= _LEAST_BYTES:
            written.replace(archive)
        else:
            written.unlink()
    return False
