"""The models that Chapelle compares with (section 6.3). All are logistic regressions."""

import operator
from collections.abc import Iterable

import numpy as np

from adspark.conversion.methods.fitter import LOGISTIC, Fitter, Span, Trained, converted, examples, select
from adspark.maths.dataset import Block

_DELAY_STEPS = 4096


def naive(fitter: Fitter) -> Trained:
    """A pending click is a negative. Given labels from the future, this is the oracle."""
    return Trained({"conversion": fitter.fit(LOGISTIC, _as_seen, (fitter.span, 0.0))})


def shifted(fitter: Fitter) -> Trained:
    """Only clicks whose window has closed."""
    return Trained({"conversion": fitter.fit(LOGISTIC, _as_seen, (fitter.span, fitter.span.window_days))})


def rescale(fitter: Fitter) -> Trained:
    """`naive`, divided by the share of its clicks' conversions already seen, going by matured clicks' delays."""
    delays, ages = fitter.rows.aggregate(_histograms, operator.add, fitter.span)
    if not delays.sum():
        raise fitter.starved("rescale")
    seen_by_age = (np.cumsum(delays) - delays / 2) / delays.sum()
    seen_by_age[-1] = 1.0
    return Trained(naive(fitter).heads, float(seen_by_age @ ages / ages.sum()))


def short_term(fitter: Fitter) -> Trained:
    """STC: P(converts within a day) ÷ P(within a day | converts). A short window shortens the day."""
    shared = fitter.span, min(1.0, fitter.span.window_days / 7)
    share = fitter.fit(LOGISTIC, _early_among_converted, shared, stage="share")
    return Trained({"conversion": fitter.fit(LOGISTIC, _early, shared), "share": share})


def _as_seen(rows: Block, shared: tuple[Span, float]) -> Block:
    rows = shared[0].recent(rows, shared[1])
    return examples(rows, converted(rows))


def _early(rows: Block, shared: tuple[Span, float]) -> Block:
    span, short_days = shared
    rows = span.recent(rows, short_days)
    return examples(rows, rows["delay_days"] <= short_days)


def _early_among_converted(rows: Block, shared: tuple[Span, float]) -> Block:
    span, short_days = shared
    rows = span.recent(select(rows, converted(rows)), span.window_days)
    return examples(rows, rows["delay_days"] <= short_days)


def _histograms(blocks: Iterable[Block], span: Span) -> np.ndarray:
    """Of matured conversions' delays and of the training clicks' ages. The last bin is the window and beyond."""
    sums = np.zeros((2, _DELAY_STEPS + 1))
    for rows in blocks:
        matured = span.recent(select(rows, converted(rows)), span.window_days)
        for total, part, column in zip(sums, (matured, span.recent(rows)), ("delay_days", "elapsed_days"), strict=True):
            step = np.minimum(part[column] / span.window_days, 1) * _DELAY_STEPS
            total += np.bincount(step.astype(int), part["weight"], len(total))
    return sums
