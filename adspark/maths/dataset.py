"""Rows in blocks of NumPy columns. The trainers see only this interface, in memory or on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import reduce
from typing import Any, Protocol, TypeVar

import numpy as np

Block = dict[str, np.ndarray]
R = TypeVar("R")


class Dataset(Protocol):
    """`shared` is whatever large value the function needs: it is sent once to each executor, and is read-only."""

    def map(self, transform: Callable[[Block, Any], Block], shared: Any = None) -> "Dataset":
        """A lazy view of each block transformed."""

    def pinned(self) -> AbstractContextManager["Dataset"]:
        """The same blocks, held ready for many passes."""

    def aggregate(
        self,
        work: Callable[[Iterable[Block], Any], R],
        merge: Callable[[R, R], R],
        shared: Any = None,
        result_bytes: int = 0,
    ) -> R:
        """Runs `work` on each partition's blocks, even if there are none, and merges the results in any order."""

    def require_room(self, parameter_bytes: int, peak_bytes: int) -> None:
        """Refuses a fit whose driver could not receive one vector of this size, or hold the fit at its peak."""


class LocalDataset:
    """Partitions of blocks in this process."""

    def __init__(self, *partitions: list[Block]) -> None:
        self._partitions = partitions

    def map(self, transform: Callable[[Block, Any], Block], shared: Any = None) -> "LocalDataset":
        return LocalDataset(*([transform(block, shared) for block in blocks] for blocks in self._partitions))

    @contextmanager
    def pinned(self) -> Iterator["LocalDataset"]:
        yield self

    def aggregate(
        self,
        work: Callable[[Iterable[Block], Any], R],
        merge: Callable[[R, R], R],
        shared: Any = None,
        result_bytes: int = 0,
    ) -> R:
        return reduce(merge, (work(blocks, shared) for blocks in self._partitions))

    def require_room(self, parameter_bytes: int, peak_bytes: int) -> None:
        """Data that fits in this process has a model that does."""
