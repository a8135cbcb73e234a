"""Delayed feedback models: the rate and the delay, fitted together."""

import numpy as np

from adspark.conversion.methods.study import Span, Study, Trained, converted, examples
from adspark.maths import em
from adspark.maths.dataset import Block
from adspark.maths.losses import Loss, delay_edges


def bucketed(study: Study) -> Trained:
    loss = Loss("bucketed", delay_edges(study.span.window_days))
    return Trained({"conversion": study.fit(loss, _censored, study.span)})


def exponential(study: Study) -> Trained:
    return Trained({"conversion": study.fit(Loss("exponential"), _censored, study.span)})


def exponential_by_em(study: Study) -> Trained:
    return Trained({"conversion": study.fit(Loss("exponential"), _censored, study.span, solve=em.solve)})


def _censored(rows: Block, span: Span) -> Block:
    rows = span.recent(rows)
    return examples(rows, converted(rows), np.where(converted(rows), rows["delay_days"], rows["elapsed_days"]))
