"""A partition's blocks in one memory-mapped file on its executor. Spark removes what is left when it exits."""

import mmap
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adspark.maths.dataset import Block

_ALIGNMENT = 64


class File(NamedTuple):
    partition: int
    path: str
    layout: list[dict[str, tuple[int, str, tuple[int, ...]]]]  # per block and column: offset, dtype, shape


def _folders(name: str) -> list[Path]:
    """One on each of the executor's disks."""
    return [Path(disk, name) for disk in os.environ["SPARK_LOCAL_DIRS"].split(",")]


def write(name: str, partition: int, blocks: Iterable[Block]) -> list[File]:
    """`name` is that of the folder that all the partitions of one dataset share."""
    folders = _folders(name)
    folder = folders[partition % len(folders)]
    folder.mkdir(exist_ok=True)
    layout = []
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        for block in blocks:
            columns = {}
            for column, array in block.items():
                columns[column] = (file.tell(), array.dtype.str, array.shape)
                file.write(array.tobytes())
                file.write(bytes(-file.tell() % _ALIGNMENT))
            layout.append(columns)
        file.write(b"\0")  # an empty file can't be mapped
    return [File(partition, file.name, layout)]


def read(file: File) -> list[Block] | None:
    """Read-only views of the blocks, or None if the file is on another machine or has gone."""
    try:
        with open(file.path, "rb") as stream:
            memory = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except FileNotFoundError:
        return None
    return [
        {name: np.ndarray(shape, dtype, memory, offset) for name, (offset, dtype, shape) in columns.items()}
        for columns in file.layout
    ]


def remove(name: str) -> None:
    for folder in _folders(name):
        shutil.rmtree(folder, ignore_errors=True)
