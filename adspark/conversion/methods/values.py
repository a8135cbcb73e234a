"""The value of an order, given its click and its delay.

Given its delay, an order that has come is like one that has not. So the fit needs no correction, and the prediction
sums over the delays that are still to come. Values are divided by their advertiser's typical one, so that no currency
disturbs another. They are then shared out as an insurer shares out claims, so that no one order swings a bid:

    up to VALUE_CAP times the expected   teaches the features
    from there to VALUE_FAR times        raises its advertiser's unit, as far as that has orders enough to show it
    beyond                               raises every advertiser's, by at most _MOST_SWING for one order
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from adspark.conversion.methods.fitter import Fitter, Span, examples, select
from adspark.errors import InputError
from adspark.maths.dataset import Block
from adspark.maths.linear import Linear
from adspark.maths.losses import VALUE_CAP, VALUE_FAR, Loss
from adspark.serving.advertisers import Advertisers, looked_up
from adspark.serving.sales import VALUE

_MOST_SWING = 0.01
_ORDERS_FOR_LEVEL, _ORDERS_FOR_TAIL = 20, 1000  # with this many, an advertiser's own count as much as everyone's
_TYPICAL_REACH, _TYPICAL_ROUNDS = 1.5, 3  # a value's logarithm pulls on the typical one from no further than this
_SAME_CURRENCY = 10.0  # times. Advertisers whose orders differ by more may have different ones.
_ORDERS_FOR_CURRENCY, _MOST_FOR_NEW = 5, 3.0  # with fewer, an advertiser gets at most this many times the middle unit
_JUST_AFTER_DAYS = 1e-4


def fitted(fitter: Fitter, advertisers: Advertisers, edges: tuple[float, ...]) -> tuple[Linear, Advertisers, float]:
    """The head, the advertisers with their units, and the values' dispersion."""
    everyone, loss = _typical(fitter), Loss("gamma", edges)
    typical = everyone[everyone["paying"]]
    shared = fitter.span, typical["value"].to_dict(), edges[-1]
    head, top = fitter.fit(loss, _examples, shared, VALUE), max(VALUE_FAR, _MOST_SWING * typical["orders"].sum())

    def layers(rows: Block) -> Block:
        is_used = _has_value(rows, shared[1])
        own, ratio = _in_units(select(rows, is_used), *shared[1:]), np.zeros(len(is_used))
        margins = head.past_margins(own["buckets"], own["age"])
        targets, level = (own["time"], np.ones(len(margins))), np.zeros(len(is_used))
        log_mean = loss(margins, head.shape, 0 * own["label"], *targets).losses
        ratio[is_used], weight = np.minimum(own["label"] / np.exp(log_mean), top), rows["weight"] * is_used
        level[is_used] = 1 - loss(margins, head.shape, own["label"], *targets).d_margins[:, 0]
        tail = np.clip(ratio, VALUE_CAP, VALUE_FAR) - VALUE_CAP
        terms = {"weight": 1, "level": level, "tail": tail, "beyond": ratio - level - tail, "squares": ratio**2}
        return {"orders": is_used} | {name: weight * term for name, term in terms.items()}

    sums = by_advertiser(fitter, layers).loc[typical.index]
    total, orders = sums.sum(), sums["orders"]

    def blended(layer: str, enough: int) -> pd.Series:
        own = orders / (orders + enough)
        return own * sums[layer] / sums["weight"] + (1 - own) * total[layer] / total["weight"]

    trust = total["orders"] / (total["orders"] + _ORDERS_FOR_TAIL)  # a small log can't show a tail at all
    tails = trust * (blended("tail", _ORDERS_FOR_TAIL) + total["beyond"] / total["weight"])
    units = typical["value"] * (blended("level", _ORDERS_FOR_LEVEL) + tails)
    units = units.reindex(everyone.index, fill_value=0.0)
    mean = (total["level"] + total["tail"] + total["beyond"]) / total["weight"]
    return (
        head,
        with_units(advertisers, units, everyone["orders"]),
        max(float(total["squares"] / total["weight"] / mean**2) - 1, 0),
    )


def with_units(advertisers: Advertisers, units: pd.Series, orders: pd.Series) -> Advertisers:
    """One that has no orders yet gets the middle unit of the cheapest currency: a bid too low costs less. So does one
    whose few orders were all free. And a few large ones don't yet show a currency."""
    is_new = orders < _ORDERS_FOR_CURRENCY
    priced = units[(units > 0) & (~is_new | is_new[units > 0].all())]
    cheapest = priced[priced <= _SAME_CURRENCY * priced.quantile(0.1, interpolation="lower")]
    unit = float(cheapest.median()) if len(priced) else 0.0
    units = units.where(~is_new, units.clip(upper=_MOST_FOR_NEW * unit))[(units > 0) | (orders >= _ORDERS_FOR_LEVEL)]
    return replace(advertisers, unit=unit, units=units.to_dict(), orders=orders.astype(int).to_dict())


def by_advertiser(fitter: Fitter, terms: Callable[[Block], Block]) -> pd.DataFrame:
    """The sums of each row's terms, over the history."""
    span = fitter.span

    def sums(blocks: Iterable[Block], _: None) -> pd.DataFrame:
        total = pd.DataFrame()
        for rows in map(span.recent, blocks):
            total = _added(total, pd.DataFrame(terms(rows)).astype(float).groupby(rows["advertiser"]).sum())
        return total

    found = fitter.rows.aggregate(sums, _added)
    if not len(found):
        raise fitter.starved(fitter.method)
    return found


def _added(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    return left.add(right, fill_value=0) if len(left) and len(right) else left if len(left) else right


def _typical(fitter: Fitter) -> pd.DataFrame:
    """For each advertiser with a value: Huber's mean of the logarithms, its orders, and whether any was paid."""
    centres: dict[str, float] = {}
    for reach in [np.inf] + [_TYPICAL_REACH] * _TYPICAL_ROUNDS:

        def terms(rows: Block, centres: dict[str, float] = centres, reach: float = reach) -> Block:
            is_paid, centre = rows["value"] > 0, looked_up(rows["advertiser"], centres, 0.0)
            pull = np.clip(np.log(np.where(is_paid, rows["value"], 1.0)) - centre, -reach, reach)
            return {"orders": rows["value"] >= 0, "paid": is_paid, "logs": is_paid * (centre + pull)}

        sums = by_advertiser(fitter, terms)
        centres = (sums["logs"] / sums["paid"].clip(lower=1)).to_dict()
    if not sums["paid"].sum():
        raise InputError("No order of the history has a value above zero. Name another column, or leave `value` out.")
    found = pd.DataFrame({"value": np.exp(pd.Series(centres)), "orders": sums["orders"], "paying": sums["paid"] > 0})
    return found[found["orders"] > 0]


def _has_value(rows: Block, typical: dict[str, float]) -> np.ndarray:
    return (rows["value"] >= 0) & ~np.isnan(looked_up(rows["advertiser"], typical, np.nan))


def _examples(rows: Block, shared: tuple[Span, dict[str, float], float]) -> Block:
    span, typical, window_days = shared
    return _in_units(span.recent(select(rows, _has_value(rows, typical))), typical, window_days)


def _in_units(rows: Block, typical: dict[str, float], window_days: float) -> Block:
    time = rows["delay_days"] + ~rows["is_first"] * (window_days + _JUST_AFTER_DAYS)
    return examples(rows, rows["value"] / looked_up(rows["advertiser"], typical, np.nan), time)
