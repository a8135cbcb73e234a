"""The memory that this process may use. psutil reports the host's, even inside a container."""

import ctypes
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil


class _Version(NamedTuple):
    """Where one version of Linux's control groups keeps its figures."""

    controller: str
    limit: str
    usage: str
    cache: tuple[str, ...]  # in memory.stat: file pages, which are given back on demand


_VERSIONS = [
    _Version("", "memory.max", "memory.current", ("inactive_file", "active_file")),
    _Version("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")),
]


class _Group(NamedTuple):
    limit: int
    used: int


def total(root: Path = Path("/")) -> int:
    return min([psutil.virtual_memory().total, *(group.limit for group in _groups(root))])


def available(root: Path = Path("/")) -> int:
    return min([psutil.virtual_memory().available, *(group.limit - group.used for group in _groups(root))])


def give_back_freed() -> None:
    """glibc keeps most of what a fit has freed. The next fit can use it, but it would count as taken."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _groups(root: Path) -> Iterator[_Group]:
    """Those with a limit, of the process's own and the ones above it. A container may show its own as the topmost."""
    membership = root / "proc/self/cgroup"
    lines = membership.read_text().splitlines() if membership.exists() else []
    paths = {controller: path for _, controller, path in (line.split(":", 2) for line in lines)}
    for version in (version for version in _VERSIONS if version.controller in paths):
        own = Path(paths[version.controller].lstrip("/"))
        for path in [own, *own.parents]:
            folder = root / "sys/fs/cgroup" / version.controller / path
            try:
                stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                used = int((folder / version.usage).read_text()) - sum(int(stat[name]) for name in version.cache)
                yield _Group(int((folder / version.limit).read_text()), used)
            except (OSError, KeyError, ValueError):  # it is not shown, or its limit is "max"
                continue
