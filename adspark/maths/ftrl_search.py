"""Chooses FTRL's L1 and its number of passes by the loss on rows that are kept out of training."""

import logging
import operator
from collections.abc import Iterable, Sequence
from contextlib import closing

import numpy as np

from adspark.maths import ftrl, tokens
from adspark.maths.dataset import Block, Dataset
from adspark.maths.linear import Linear

log = logging.getLogger(__name__)

L1_CHOICES = (0.25, 1.0, 4.0, 16.0, 64.0, 256.0)  # thresholds on a feature's summed gradient, which is about in clicks
MOST_PASSES = 40
_PATIENCE = 3  # passes without a clearly better loss
_CLEAR = 2.0  # a difference in summed log loss
# Where the loss can't tell, these come near the Bayesian estimate for an ad with a few clicks. Its weight hardly shows
# in the loss, but it decides whether the ad is ever shown again.
_USUAL_L1, _USUAL_PASSES = 1.0, 8
_EVERY = 5  # the rows that are kept out. A block is in the order of a hash, so they are a random fifth.


def choose(
    examples: Dataset, settings: ftrl.Settings, state: ftrl.State, l1_choices: Sequence[float], may_stop_early: bool
) -> ftrl.Settings:
    """All the choices of L1 train side by side, as members that go on from the first of `state`."""
    trial = settings._replace(l1=tuple(l1_choices), members=len(l1_choices))
    start = state._replace(sums=np.repeat(state.sums[:1], trial.members, axis=0))
    losses = []  # by pass and choice
    with closing(ftrl.each_pass(examples.map(_without_kept_out), trial, start)) as passes:
        for reached, _ in passes:
            linear = reached.linear(trial)
            loss = examples.aggregate(_loss_of_kept_out, operator.add, linear)
            losses.append(np.where(linear.weights.any(axis=0), loss, np.inf))  # no weight at all is no policy
            log.info("  trying pass %d", len(losses), extra={"transient": True})
            if may_stop_early and len(losses) >= _USUAL_PASSES and _has_settled(losses):
                break
    passes_made = np.arange(1, len(losses) + 1)
    if not may_stop_early:
        losses, passes_made = losses[-1:], passes_made[-1:]
    oddness = np.abs(np.log(passes_made / _USUAL_PASSES))[:, None] + np.abs(np.log1p(l1_choices) - np.log1p(_USUAL_L1))
    is_as_good = np.array(losses) <= np.min(losses) + _CLEAR
    row, column = np.unravel_index(np.where(is_as_good, oddness, np.inf).argmin(), oddness.shape)
    return settings._replace(l1=l1_choices[int(column)], passes=int(passes_made[row]))


def _has_settled(losses: list[np.ndarray]) -> bool:
    return bool(np.min(losses[:-_PATIENCE]) <= np.min(losses) + _CLEAR < np.inf)


def _is_kept_out(block: Block) -> np.ndarray:
    return np.arange(len(block["label"])) % _EVERY == _EVERY - 1


def _without_kept_out(block: Block, _: None) -> Block:
    return block | {"weight": np.where(_is_kept_out(block), 0.0, block["weight"])}


def _loss_of_kept_out(blocks: Iterable[Block], linear: Linear) -> np.ndarray:
    total = np.zeros(len(linear.intercepts))
    for block in blocks:
        rows = _is_kept_out(block)
        margins = tokens.margins(block["buckets"], block["offsets"], *linear.table, linear.intercepts)[rows]
        total += block["weight"][rows] @ (np.logaddexp(0, margins) - block["label"][rows, None] * margins)
    return total
