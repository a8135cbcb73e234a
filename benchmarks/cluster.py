"""The cost model against a fit on two workers, each on a host of its own. `make benchmark-cluster` isolates it.

The workers share this machine's cores, and their network is as fast as its memory.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CLICKS_PER_DAY = 44_445


def _fit() -> None:
    """What is submitted: a fit at a third of the paper's size, which prints a line after each pass."""
    from adspark.engine import session
    from adspark.maths import lbfgs, trainer
    from adspark.simulate.conversion_world import World
    from benchmarks import fitting, lab

    world = lab.Lab(World(days=fitting.DAYS, clicks_per_day=CLICKS_PER_DAY, wide=True))
    with fitting.posed(fitting.hashed_rows(session.for_job(), world), world) as problem:
        start = problem.start(None)
        sizes = {"buckets": len(problem.design.buckets), "tokens": len(world.config().features.definition.tokens)}
        print("SIZES", json.dumps(sizes | {"weight_bytes": start.nbytes}), flush=True)
        trainer.direct(problem, start, lbfgs.Stop(1e-9 * problem.scale, 14), lambda *_: print("PASS", flush=True))


def main() -> None:
    import shutil

    from benchmarks.harness import show
    from tests.cluster import hosts
    from tests.helpers import ROOT

    hosts.make_network()
    with tempfile.TemporaryDirectory() as folder:
        cluster, marks, sizes = hosts.Cluster(Path(folder), {}), [], {}

        def on_line(line: str) -> None:
            if line.startswith("SIZES"):
                sizes.update(json.loads(line.removeprefix("SIZES")))
            elif line.startswith("PASS"):
                mapped = sum(file.stat().st_size for file in Path(folder).glob("*/spark-*/*/blockmgr-*/adspark-*/*"))
                marks.append([time.perf_counter(), *cluster.bytes_moved()])
                sizes["mapped"] = mapped

        code = f"{ROOT}/dist/adspark.zip,{shutil.make_archive(f'{folder}/benchmarks', 'zip', ROOT, 'benchmarks')}"
        try:
            cluster.submit("benchmarks/cluster.py", "fit", options=["--py-files", code], on_line=on_line)
        finally:
            cluster.stop()
    seconds, sent, received = np.median(np.diff(marks, axis=0), axis=0)
    n, t, b, workers = 45 * CLICKS_PER_DAY, sizes["tokens"], sizes["buckets"], 2
    show("sizes", {"clicks": n} | sizes)
    for name, estimate, measured in [
        ("seconds for an iteration", 0.15 + 5.6e-9 * n * t / workers + 0.2e-6 * b, seconds),
        ("MB to the workers in a pass", 4 * b * workers / 1e6, sent / 1e6),
        ("MB from them", 4 * b * workers / 1e6, received / 1e6),
        ("MB mapped", n * (2.3 * t + 12) / 1e6, sizes["mapped"] / 1e6),
    ]:
        show(name, {"estimate": estimate, "measured": float(measured)})


if __name__ == "__main__":
    _fit() if sys.argv[1:] == ["fit"] else main()
