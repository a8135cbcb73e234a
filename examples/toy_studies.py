"""Chapelle's two toy studies, his figures 3 and 4. Needs no Spark:  python examples/toy_studies.py toy-studies.png"""

import sys

import numpy as np
from matplotlib.figure import Figure

from adspark.maths import tally
from adspark.maths.dataset import LocalDataset
from adspark.maths.linear import sigmoid
from adspark.maths.losses import Loss

RATE, MEAN_DELAY_DAYS, CLICKS_PER_DAY = 0.1, 4.0, 10_000
EXPONENTIAL = Loss("exponential")


def likelihood(p: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Figure 3: the loss of one conversion after a day, and ten clicks still pending after four."""
    margins, ones = np.column_stack([np.log(p / (1 - p)).ravel(), np.log(rate).ravel()]), np.ones(p.size)
    converted = EXPONENTIAL(margins, np.zeros(0), ones, ones, ones)
    pending = EXPONENTIAL(margins, np.zeros(0), 0 * ones, 4 * ones, 10 * ones)
    return (converted.losses + pending.losses).reshape(p.shape)


def estimates(days: int, runs: int = 100) -> np.ndarray:
    """Figure 4: a new campaign's rate after some days, by the delayed feedback model and by counting. A row a run."""
    found = []
    for run in range(runs):
        random, count = np.random.default_rng([run, days]), days * CLICKS_PER_DAY
        elapsed, delay = days * random.random(count), random.exponential(MEAN_DELAY_DAYS, count)
        seen = (random.random(count) < RATE) & (delay < elapsed)
        block = {"label": 1.0 * seen, "time": np.where(seen, delay, elapsed), "weight": np.ones(count)}
        counted = tally.take(LocalDataset([block | {"buckets": np.zeros((count, 0), np.int32)}]), bits=1)
        found.append([sigmoid(tally.fit_constant(counted, EXPONENTIAL)[0][0]), seen.mean()])
    return np.array(found)


def main(path: str) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    p, rate = np.meshgrid(np.linspace(0.01, 0.99, 150), np.geomspace(0.005, 5, 150))
    loss = likelihood(p, rate)
    figure.colorbar(left.contourf(p, rate, loss, np.linspace(loss.min(), loss.min() + 3, 16), cmap="Blues_r"))
    left.set(yscale="log", xlabel="Conversion probability", ylabel="Rate of the delay, per day")
    left.set_title("Few and fast, or many and slow: the loss", loc="left")

    days = np.arange(1, 15)
    low, median, high = np.quantile([estimates(day) for day in days], [0.25, 0.5, 0.75], axis=1)
    for k, name in enumerate(["delayed feedback model", "naive"]):
        right.errorbar(days, median[:, k], [(median - low)[:, k], (high - median)[:, k]], capsize=3, label=name)
    right.axhline(RATE, color="grey", linestyle=":", label="truth")
    right.set(xlabel="Days of data", ylabel="Estimated rate", ylim=(0, 0.2))
    right.set_title("A new campaign: quartiles of 100 runs", loc="left")
    right.legend(frameon=False)
    figure.savefig(path, dpi=90)
    print(f"After two days: delayed feedback {median[1, 0]:.3f}, naive {median[1, 1]:.3f}, truth {RATE}. See {path}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "toy-studies.png")
