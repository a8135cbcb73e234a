"""Runs a measurement in a process of its own, and watches the memory of all that it starts."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

DATA = Path(os.environ.get("ADSPARK_BENCHMARK_DATA", "build/benchmarks")).absolute()
RUNS = 3  # of which a whole job's time is the median


def watch(command: list[str], folder: Path | None = None) -> tuple[str, dict[str, float]]:
    """Memory is the proportional set size, so mapped training data counts, and counts once."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started, peak, own_peak = time.perf_counter(), 0, 0
        process = psutil.Popen(
            command,
            stdout=out,
            stderr=errors,
            cwd=folder,
            env=os.environ | ({"PYTHONPATH": str(folder)} if folder else {}),
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes = [each.memory_full_info().pss for each in [process, *process.children(recursive=True)]]
                peak, own_peak = max(peak, sum(sizes)), max(own_peak, sizes[0])
            with suppress(psutil.TimeoutExpired):
                process.wait(2)
        seconds = time.perf_counter() - started
        out.seek(0)
        errors.seek(0)
        if process.wait():
            raise subprocess.SubprocessError(f"{command} failed:\n{errors.read()[-6000:]}")
        return out.read(), {"wall_s": seconds, "peak_gb": peak / 1e9, "driver_python_gb": own_peak / 1e9}


def measure(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    call = (
        f"from {function.__module__} import {function.__name__} as f; import json; print(json.dumps(f(*{arguments!r})))"
    )
    out, usage = watch([sys.executable, "-c", call])
    return show(f"{function.__name__}{arguments}", json.loads(out.splitlines()[-1]) | usage)


def release(commit: str) -> Path:
    """A folder with the package and its benchmarks as it was at a commit of this repository."""
    folder = DATA / commit
    if not (folder / "benchmarks").exists():
        archive = subprocess.check_output(["git", "archive", commit, "adspark", "benchmarks"])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder


def command(*arguments: object, code: Path | None = None) -> dict[str, Any]:
    out, usage = watch([sys.executable, "-m", "adspark", *map(str, arguments)], code)
    print(out, end="")
    return show(" ".join(str(word) for word in arguments[:2] if not str(word).startswith("-")), usage)


def show(name: str, figures: dict[str, Any]) -> dict[str, Any]:
    cells = (f"{key} {value:.6g}" if isinstance(value, float) else f"{key} {value}" for key, value in figures.items())
    print(f"{name}: {', '.join(cells)}", flush=True)
    return figures


@contextmanager
def timed(seconds: list[float]) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds.append(time.perf_counter() - started)
