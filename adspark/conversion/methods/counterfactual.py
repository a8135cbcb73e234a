"""ULC (Wang et al., KDD 2023) and FSIW (Yasui et al., WWW 2020).

Both pretend that the log ended τ days earlier. What those τ days then revealed teaches an auxiliary model, from the
features and the bucketed elapsed time, how far to trust today's labels.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adspark.conversion.methods.fitter import LOGISTIC, Fitter, Span, Trained, converted, examples, select
from adspark.maths.dataset import Block
from adspark.maths.linear import Linear, sigmoid
from adspark.maths.losses import Loss, delay_edges

_LEAST_SEEN = 0.02  # bounds FSIW's weights at 50


class Auxiliary(NamedTuple):
    linear: Linear
    edges: tuple[float, ...]

    def probability(self, rows: Block) -> np.ndarray:
        bucket = np.searchsorted(self.edges[1:-1], rows["elapsed_days"], side="right")
        return sigmoid(self.linear.margins(rows["buckets"])[:, 0] + self.linear.shape[bucket])


def ulc(fitter: Fitter) -> Trained:
    """A pending click's label is the probability that it goes on to convert."""
    later = _auxiliary(fitter, _went_on_to_convert, "later")
    return Trained({"conversion": fitter.fit(LOGISTIC, _soft_labels, (fitter.span, later))})


def fsiw(fitter: Fitter) -> Trained:
    """Conversions count for those not yet seen as well, and pending clicks only as far as they stay negative."""
    later, seen = _auxiliary(fitter, _went_on_to_convert, "later"), _auxiliary(fitter, _was_seen, "seen")
    return Trained({"conversion": fitter.fit(LOGISTIC, _importance_weights, (fitter.span, later, seen))})


def _auxiliary(fitter: Fitter, make: Callable[[Block, tuple[Span, float]], Block], stage: str) -> Auxiliary:
    """Ages that the shortened log doesn't reach share its last bucket."""
    *starts, end = delay_edges(fitter.span.window_days)
    edges = (*(start for start in starts if start < 0.9 * (fitter.oldest_days - fitter.tau_days)), end)
    return Auxiliary(fitter.fit(Loss("logistic", edges), make, (fitter.span, fitter.tau_days), stage), edges)


def _earlier(rows: Block, span: Span, tau_days: float) -> Block:
    rows = span.recent(rows, tau_days)
    rows = rows | {"elapsed_days": rows["elapsed_days"] - tau_days}
    return select(rows, rows["elapsed_days"] < span.window_days)


def _went_on_to_convert(rows: Block, shared: tuple[Span, float]) -> Block:
    rows = _earlier(rows, *shared)
    rows = select(rows, ~(rows["delay_days"] < rows["elapsed_days"]))
    return examples(rows, converted(rows), rows["elapsed_days"])


def _was_seen(rows: Block, shared: tuple[Span, float]) -> Block:
    rows = _earlier(select(rows, converted(rows)), *shared)
    return examples(rows, rows["delay_days"] < rows["elapsed_days"], rows["elapsed_days"])


def _soft_labels(rows: Block, shared: tuple[Span, Auxiliary]) -> Block:
    span, later = shared
    rows = span.recent(rows)
    is_open = rows["elapsed_days"] < span.window_days
    return examples(rows, np.where(converted(rows), 1.0, is_open * later.probability(rows)))


def _importance_weights(rows: Block, shared: tuple[Span, Auxiliary, Auxiliary]) -> Block:
    span, later, seen = shared
    rows = span.recent(rows)
    factor = np.where(converted(rows), 1 / np.maximum(seen.probability(rows), _LEAST_SEEN), 1 - later.probability(rows))
    weight = rows["weight"] * np.where(rows["elapsed_days"] < span.window_days, factor, 1.0)
    return examples(rows | {"weight": weight}, converted(rows))
