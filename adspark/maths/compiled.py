"""How every kernel is compiled."""

import os
from typing import Any

from numba import njit

# Compiling takes seconds in each process. numba can cache the result beside the source, but fails outright if that
# is a zip or read-only, as it is on a cluster.
_CAN_CACHE = os.access(os.path.dirname(__file__), os.W_OK)


def compiled(*signature: str, **options: Any) -> Any:
    return njit(*signature, nogil=True, error_model="numpy", cache=_CAN_CACHE, **options)
