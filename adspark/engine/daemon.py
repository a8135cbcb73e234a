"""Starts Spark's daemon, which forks the Python workers of a local session, with their libraries already imported.

Otherwise each worker imports them anew, and compiles pyspark from a zip whose index it reads again for every task.
"""

import gc
import importlib
import sys
from importlib.machinery import PathFinder

_PRELOADED = ("pyspark.worker", "adspark.engine.blocks", "adspark.maths.trainer")


def _leave_out_sparks_archives() -> None:
    folders = [entry for entry in sys.path if not entry.endswith((".zip", ".jar"))]
    if all(PathFinder.find_spec(name, folders) for name in ("pyspark", "py4j")):
        sys.path[:] = [entry for entry in sys.path if entry in folders or not _is_sparks(entry)]
        sys.path_importer_cache.clear()


def _is_sparks(archive: str) -> bool:
    return archive.endswith(("pyspark.zip", "-src.zip", ".jar"))


if __name__ == "__main__":
    _leave_out_sparks_archives()
    gc.disable()
    for module in _PRELOADED:
        importlib.import_module(module)
    importlib.import_module("adspark.maths.compiled").start_numba()
    gc.freeze()  # so that no worker walks these objects, which would also copy their pages
    gc.enable()
    importlib.import_module("pyspark.daemon").manager()
