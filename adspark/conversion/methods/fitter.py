"""What a method is given: the clicks as of one cut-off, and the shared trainer.

A block of rows has `buckets`, `weight`, `age_days`, `delay_days` (NaN unless converted), and `elapsed_days`, for which
the click's conversions are known. They are not known from `gap_from_days` to `gap_to_days`, which are both
`elapsed_days` if there is no gap.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from adspark.errors import InputError
from adspark.maths import trainer
from adspark.maths.dataset import Block, Dataset
from adspark.maths.linear import Linear
from adspark.maths.losses import Loss
from adspark.maths.problem import NoExamplesError

LOGISTIC = Loss("logistic")


class Span(NamedTuple):
    """Which clicks a model learns from, and how much. It is all that travels with a method's functions."""

    window_days: float
    history_days: float
    half_life_days: float

    def recent(self, rows: Block, lag_days: float = 0.0) -> Block:
        """The history that ends `lag_days` before the cut-off, weighted by recency from that end."""
        age = rows["elapsed_days"] - lag_days
        weight = rows["weight"] * 0.5 ** (np.maximum(age, 0) / self.half_life_days)
        return select(rows | {"weight": weight}, (age >= 0) & (age <= self.history_days) & (weight > 0))


def select(rows: Block, wanted: np.ndarray) -> Block:
    return rows if wanted.all() else {name: column[wanted] for name, column in rows.items()}


def cut_at_gaps(rows: Block, _: None = None) -> Block:
    """For a method that can't learn around a gap: each click as it stood when its gap began."""
    elapsed = np.minimum(rows["elapsed_days"], rows["gap_from_days"])
    has_gap = elapsed < rows["elapsed_days"]
    return rows | {
        "elapsed_days": elapsed,
        "delay_days": np.where(has_gap & (rows["delay_days"] >= elapsed), np.nan, rows["delay_days"]),
    }


def converted(rows: Block) -> np.ndarray:
    return ~np.isnan(rows["delay_days"])


def examples(rows: Block, label: np.ndarray, time: np.ndarray | None = None) -> Block:
    time = np.zeros(len(label)) if time is None else time
    kept = {"buckets": rows["buckets"], "age": rows["age_days"], "weight": rows["weight"]}
    return kept | {"label": label.astype(float), "time": time}


Starts = dict[str, tuple[Loss, Linear]]  # by stage


class Trained(NamedTuple):
    heads: dict[str, Linear]
    share_seen: float | None = None


@dataclass
class Fitter:
    method: str
    rows: Dataset
    span: Span
    tau_days: float
    oldest_days: float  # the age of the oldest click
    settings: trainer.Settings
    starts: Starts = field(default_factory=dict)  # each fit replaces its own
    fits: dict[str, trainer.Fit] = field(default_factory=dict)

    def fit(
        self,
        loss: Loss,
        make: Callable[[Block, Any], Block],
        shared: Any = None,
        stage: str = "conversion",
        solve: trainer.Solver = trainer.direct,
    ) -> Linear:
        """Fits `loss` to the examples that `make(rows, shared)` returns."""
        name = self.method if stage == "conversion" else f"{self.method} ({stage})"
        earlier_loss, start = self.starts.get(stage, (None, None))
        try:
            fit = trainer.fit(
                self.rows.map(make, shared), loss, self.settings, start if earlier_loss == loss else None, name, solve
            )
        except NoExamplesError:
            raise self.starved(name) from None
        self.fits[stage], self.starts[stage] = fit, (loss, fit.linear)
        return fit.linear

    @staticmethod
    def starved(name: str) -> InputError:
        return InputError(f"{name} finds no conversions among the clicks that it can use. Give it a longer log.")
