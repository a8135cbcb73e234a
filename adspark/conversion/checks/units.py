"""Finds values that have changed their unit, as when a tag starts to send cents, or zeros."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion.checks.counts import Grid
from adspark.conversion.checks.incidents import ALARM_LASTS, Incident
from adspark.maths.median import weighted_median
from adspark.serving.advertisers import Advertisers

ZERO = -10_000  # the size of a value of zero
_FAR = 5  # doublings from the median. Cents are 6.6 away, and about one order in a hundred is as far by itself.
_MORE_FAR = 0.1  # of a step's other orders, that must be far as well
_ONLY_VALUES = {"hides_conversions": False, "hides_values": True}
_RECENT_DAYS = 3
_LEAST_ORDERS = 10  # to compare with a model's unit
_OTHER_UNIT = 10.0  # times. A median and a mean, or last month's prices and today's, are closer than this.


def incidents(values: pd.DataFrame, grid: Grid, config: Config) -> list[Incident]:
    """`values` has advertiser, step, size and count. An advertiser's commonest unit is the right one."""
    account = "checks.new_units says that its values had another unit."
    stated = [
        Incident(each.advertiser, "old unit", 0, each.start, account, False, **_ONLY_VALUES)
        for each in config.checks.new_units
        if grid.start < each.start < grid.end
    ]
    if not config.checks.units:
        return stated
    found, unexplained, advertisers = [], [], values.groupby("advertiser")
    chance = config.monitor.false_alarm_rate / 10 / (len(advertisers) + 1) / grid.steps
    for name, own in advertisers:
        since = max((each.end for each in stated if each.unit in (None, name)), default=0)
        own = own[own["step"] > (since - grid.start) // grid.step]
        if (median := _median_size(own)) is not None:
            own = own.assign(size=own["size"] - median)
            for stretch in _far_stretches(own, grid.steps, chance):
                found.append(_incident(name or None, stretch, grid))
                own = own[~own["step"].between(stretch.first - 1, stretch.end)]
            unexplained.append(own)

    # When every advertiser's values change at once, a small one has too few orders to show it by itself.
    stretches = _far_stretches(pd.concat(unexplained), grid.steps, chance) if len(unexplained) > 1 else []
    whole = [_incident(None, stretch, grid) for stretch in stretches]
    apart = (each for each in found if not any(wide.start <= each.start and each.end <= wide.end for wide in whole))
    return [*stated, *whole, *apart]


class _Stretch(NamedTuple):
    first: int
    end: int
    account: str


def _incident(advertiser: str | None, stretch: _Stretch, grid: Grid) -> Incident:
    start, end = grid.time(stretch.first), grid.time(stretch.end)
    return Incident(
        advertiser, "unit", start, end, stretch.account, end > grid.end - ALARM_LASTS, grid.step, **_ONLY_VALUES
    )


def _median_size(own: pd.DataFrame) -> int | None:
    valued = own[own["size"] > ZERO]
    return int(weighted_median(valued["size"].to_numpy(), valued["count"].to_numpy())) if len(valued) else None


def _far_stretches(own: pd.DataFrame, steps: int, chance: float) -> list[_Stretch]:
    """Runs of steps with too many orders far above the median, which is size 0, or far below it. Steps without orders
    don't end one."""
    orders, found = np.bincount(own["step"], own["count"], steps), []
    busy = np.flatnonzero(orders)
    for is_far, words in [(own["size"] >= _FAR, "over 20 times"), (own["size"] <= -_FAR, "under a twentieth of")]:
        far = np.bincount(own["step"], own["count"] * is_far, steps)
        shares = far[busy] / orders[busy]  # a fault that has lasted for most of the steps is still not usual
        usual = float(min(np.median(shares), np.median(shares[: len(busy) // 4 + 1]))) if len(busy) else 0.0
        limit = usual + _MORE_FAR * (1 - usual)
        for is_suspect, run in itertools.groupby(busy.tolist(), (far > limit * orders).__getitem__):
            inside = list(run)
            count, total = far[inside].sum(), orders[inside].sum()
            if is_suspect and bdtrc(count - 1, int(total), limit) < chance:
                account = f"{count:,.0f} of {total:,.0f} orders have {words} the usual value. Has their unit changed?"
                found.append(_Stretch(inside[0], steps if inside[-1] == busy[-1] else inside[-1] + 1, account))
    return found


def against_model(values: pd.DataFrame, grid: Grid, known: Advertisers, found: Iterable[Incident]) -> list[str]:
    """Alarms for the advertisers whose latest orders are in another unit than the model's, unless one was `found`."""
    alarms: list[str] = []
    named = {each.unit for each in found if each.hides_values and each.is_alarm}
    for name, own in values[grid.days_ago(values["step"]) < _RECENT_DAYS].groupby("advertiser"):
        if (
            name not in known.units
            or min(own["count"].sum(), known.orders[name]) < _LEAST_ORDERS
            or named & {None, name}
        ):
            continue
        size, unit = _median_size(own), known.units[name]
        typical = 0.0 if size is None else 2 ** (size + 0.5)
        if _are_apart(typical, unit):
            alarms.append(
                f"{_subject(name)}: its latest orders are worth about {typical:,.3g}, and the model's {unit:,.3g}. "
                "Has their unit changed?"
            )
    return alarms


def between_models(new: Advertisers, current: Advertisers, since: int, config: Config) -> list[str]:
    """Objections to a model whose units differ from those of the current one, which was trained at `since`."""
    excused = {
        each.advertiser for each in config.checks.new_units if each.start >= since - times.span(config.history_days)
    }
    shared = (
        name
        for name in new.units
        if name in current.units and min(new.orders[name], current.orders[name]) >= _LEAST_ORDERS
    )
    return [
        f"{_subject(name)}: an order is worth about {new.units[name]:,.3g}, and in the current model "
        f"{current.units[name]:,.3g}. If the unit has really changed, say so in checks.new_units."
        for name in shared
        if config.checks.units and not excused & {None, name} and _are_apart(new.units[name], current.units[name])
    ]


def _are_apart(one: float, other: float) -> bool:
    return max(one, other) > _OTHER_UNIT * min(one, other)


def _subject(name: str) -> str:
    return f"Advertiser {name[:80]!r}" if name else "Overall"
