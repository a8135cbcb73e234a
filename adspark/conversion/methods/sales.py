"""What follows a first conversion: its repeats and refunds, each learned from as much of it as has been seen.

A block has a row for each order. It has the click's `buckets`, `advertiser`, `weight`, `age_days` and `elapsed_days`:

    is_first, delay_days     from the click
    value                    NaN if it has none that can be used
    followed_days, repeats   for how long after its first order the click's repeats are known, and their number
    repeat_lag_days          from that first order, if this is one of those repeats; else NaN
    watched_days             for how long after the order its refunds are known
    refunded, taken_back     the money, and 1 if that was all of it
    refund_lag_days          from the order; NaN without a refund

Repeats and refunds are each a curve, which is how much has usually come after so many days, times a factor that the
features give. A row counts only for the part of the curve that it has been seen for, so young ones bias nothing.
"""

import logging
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from adspark.config.conversion import Config
from adspark.conversion.methods import values
from adspark.conversion.methods.fitter import Fitter, Span, examples, select
from adspark.maths.dataset import Block
from adspark.maths.losses import Loss, delay_edges
from adspark.serving.advertisers import Advertisers
from adspark.serving.sales import REFUNDED, REPEATS, TAKEN_BACK, VALUE, Curve, Sales

log = logging.getLogger(__name__)

_MOST_REPEATS = 50  # of one click, for its features' factor. Those of a bot still count in the curve, up to this many.
_LARGEST_WEIGHT = 25.0  # of an order in the share refunded, in units of its advertiser
_HALF_LIFE_WINDOWS = 2.0

Amounts = Callable[[Block], Block]  # the rows, with `amount`, `seen_days`, and the `event` that came after `lag_days`


def fitted(fitter: Fitter, config: Config, edges: tuple[float, ...]) -> tuple[Sales, Advertisers]:
    """`edges` are those of the first conversion's delay."""
    sales, advertisers = _empty(config), config.advertisers
    if config.has_values:
        head, advertisers, dispersion = values.fitted(fitter, advertisers, edges)
        sales = replace(sales, heads={VALUE: head}, dispersion=dispersion)
    wanted: dict[str, tuple[Amounts, float]] = {}
    if config.counts_every:
        wanted[REPEATS] = _repeats, config.window_days
    if config.refunds:
        wanted[TAKEN_BACK] = _taken_back, config.refund_days
    if config.refunds and config.has_values:
        wanted[REFUNDED] = partial(_refunded, advertisers), config.refund_days

    # All advertisers share a curve. Where one's is slower, a factor that could drift would take that for a fall.
    span = fitter.span._replace(
        half_life_days=config.training.half_life_days or _HALF_LIFE_WINDOWS * config.window_days
    )
    structure = replace(fitter.settings.structure, drifts=False)
    steady = replace(fitter, span=span, settings=replace(fitter.settings, structure=structure))
    for name, (amounts, days) in wanted.items():
        curve = _curve(steady, amounts, days, name)
        if curve.so_far[-1] > 0:
            head = steady.fit(Loss("poisson"), _against_curve, (span, amounts, curve), name)
            sales = replace(sales, heads=sales.heads | {name: head}, curves=sales.curves | {name: curve})
    return sales, advertisers


def as_seen(fitter: Fitter, config: Config) -> tuple[Sales, Advertisers]:
    """The usual practice, for a method that knows no delay: what a converted click has brought so far, on average."""

    def terms(rows: Block) -> Block:
        weight, has_value = rows["weight"], ~np.isnan(rows["value"])
        return {
            "converters": weight * rows["is_first"],
            "all": weight,
            "standing": weight * (1 - rows["taken_back"]),
            "orders": has_value,
            "valued": weight * has_value,
            "net": weight * np.nan_to_num(rows["value"] - rows["refunded"]),
        }

    sums = values.by_advertiser(fitter, terms)
    sales = replace(
        _empty(config), orders_per_converter=float(sums["standing"].sum() / max(sums["converters"].sum(), 1e-12))
    )
    if not config.has_values:
        return sales, config.advertisers
    sums = sums[(sums["valued"] > 0) & (sums["converters"] > 0)]
    per_converter = sums["net"] / sums["valued"] * sums["all"] / sums["converters"]
    return sales, values.with_units(config.advertisers, per_converter, sums["orders"])


def _empty(config: Config) -> Sales:
    return Sales(config.has_values, config.counts_every, config.refund_days or None)


def _repeats(rows: Block) -> Block:
    """A click's first order stands for the click."""
    capped = np.minimum(rows["repeats"], _MOST_REPEATS)
    return rows | {
        "amount": capped * rows["is_first"],
        "seen_days": rows["followed_days"] * rows["is_first"],
        "event": capped / np.maximum(rows["repeats"], 1),
        "lag_days": rows["repeat_lag_days"],
    }


def _refund(rows: Block, share: np.ndarray) -> Block:
    return rows | {
        "amount": share,
        "seen_days": rows["watched_days"],
        "event": share,
        "lag_days": rows["refund_lag_days"],
    }


def _taken_back(rows: Block) -> Block:
    return _refund(rows, rows["taken_back"])


def _refunded(advertisers: Advertisers, rows: Block) -> Block:
    """A share of the money, so large orders count for more."""
    rows = select(rows, rows["value"] > 0)
    size = np.minimum(rows["value"] / np.maximum(advertisers.units_of(rows["advertiser"]), 1e-300), _LARGEST_WEIGHT)
    return _refund(rows | {"weight": rows["weight"] * size}, rows["refunded"] / rows["value"])


def _curve(fitter: Fitter, amounts: Amounts, days: float, name: str) -> Curve:
    """In each bucket of lag, what came, over the rows that have been seen for that long."""
    edges, span = np.array(delay_edges(days)), fitter.span

    def sums(blocks: Iterable[Block], amounts: Amounts) -> np.ndarray:
        came, seen = total = np.zeros((2, len(edges) - 1))
        for block in blocks:
            rows = amounts(span.recent(block))
            seen += rows["weight"] @ np.clip((rows["seen_days"][:, None] - edges[:-1]) / np.diff(edges), 0, 1)
            events = select(rows, ~np.isnan(rows["lag_days"]))
            came += np.bincount(
                np.searchsorted(edges[1:-1], events["lag_days"]), events["weight"] * events["event"], len(came)
            )
        return total

    came, seen = fitter.rows.aggregate(sums, operator.add, amounts)
    came *= seen[0] > 0
    if came.any() and not seen[-1]:
        log.warning(
            "No order has been followed for %g days yet, so the latest of the %s are left out.", edges[-2], name
        )
    # A bucket that hardly any row has reached would make much of one event.
    so_far = np.cumsum(came / np.maximum(seen, 0.01 * seen[0] + 1e-300))
    return Curve(edges.tolist(), [0.0, *so_far.tolist()])


def _against_curve(rows: Block, shared: tuple[Span, Amounts, Curve]) -> Block:
    span, amounts, curve = shared
    rows = amounts(span.recent(rows))
    rows = select(rows, rows["seen_days"] > 0)
    return examples(rows, rows["amount"], curve.at(rows["seen_days"]))
