"""Delayed feedback models: the rate and the delay, fitted together."""

from dataclasses import replace

import numpy as np

from adspark.conversion.methods.fitter import Fitter, Span, Trained, converted, examples
from adspark.conversion.methods.pace import Pace
from adspark.maths import em
from adspark.maths.dataset import Block
from adspark.maths.losses import Loss, delay_edges
from adspark.maths.structure import Structure


def bucketed(fitter: Fitter) -> Trained:
    loss = Loss("bucketed", delay_edges(fitter.span.window_days))
    pace = Pace.of(fitter.rows, loss.edges) if fitter.settings.structure.drifts else Pace.even(loss.edges)
    return Trained({"conversion": fitter.fit(loss, _around_gaps, (fitter.span, pace))})


def constant(fitter: Fitter) -> Trained:
    rows = fitter.rows.map(lambda rows, _: rows | {"buckets": rows["buckets"][:, :0]})
    head = bucketed(replace(fitter, rows=rows, settings=replace(fitter.settings, structure=Structure()))).heads[
        "conversion"
    ]
    assert head.spread is not None
    return Trained({"conversion": replace(head, spread=replace(head.spread, of_unseen=np.zeros(1)))})


def exponential(fitter: Fitter) -> Trained:
    return Trained({"conversion": fitter.fit(Loss("exponential"), _censored, fitter.span)})


def exponential_by_em(fitter: Fitter) -> Trained:
    return Trained({"conversion": fitter.fit(Loss("exponential"), _censored, fitter.span, solve=em.solve)})


def _around_gaps(rows: Block, shared: tuple[Span, Pace]) -> Block:
    span, pace = shared
    rows = span.recent(rows)
    # A bid takes the share of an advertiser's own window by the real clock, so the fit does too.
    is_open = rows["elapsed_days"] < rows.get("window_days", np.inf)
    elapsed = np.where(is_open, pace.evened(rows["elapsed_days"]), rows["elapsed_days"])
    gaps = np.column_stack([rows["gap_from_days"], rows["gap_to_days"]])
    has_gaps = (gaps[:, 1] > gaps[:, 0]).any()
    return _outcomes(rows | {"elapsed_days": elapsed}) | ({"gaps": pace.evened(gaps)} if has_gaps else {})


def _censored(rows: Block, span: Span) -> Block:
    return _outcomes(span.recent(rows))


def _outcomes(rows: Block) -> Block:
    """Where advertisers have windows of their own, a click is pending for good once its window has closed."""
    watched = np.minimum(rows["elapsed_days"], rows.get("window_days", np.inf))
    return examples(rows, converted(rows), np.where(converted(rows), rows["delay_days"], watched)) | {
        "exposure": watched
    }
