"""How every kernel is compiled. That takes seconds, so the result is cached wherever there is a safe place for it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.registry import cpu_target


def _executors_scratch() -> str | None:
    """In a Python worker, a folder that is its executor's alone, and that Spark removes."""
    folder = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0]
    return folder if Path(folder).name.startswith("blockmgr-") else None


def compiled(*signature: str, **options: Any) -> Callable[[Callable], Any]:
    """numba caches beside the source. If that is a zip or read-only, as on a cluster, it turns to the user's cache
    folder, and fails outright if it can't write there."""
    scratch = _executors_scratch()
    can_cache = os.access(Path(__file__).parent, os.W_OK) or scratch is not None
    if scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
    return njit(*signature, nogil=True, error_model="numpy", cache=can_cache, **options)


def start_numba() -> None:
    """What the first call of any kernel would do, which takes longer than loading the kernel."""
    cpu_target.target_context.refresh()
