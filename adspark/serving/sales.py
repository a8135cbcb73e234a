"""From a click's chance of converting to its orders and its revenue.

    first orders, by delay bucket  = p · the delay's mass inside the window
    repeats, by delay bucket       = first orders · the usual repeats in the time that is left · this click's factor
    expected conversions           = all orders · (1 − the share taken back)
    expected value                 = Σ orders · the value of an order with that delay · (1 − the share refunded)

Each function takes one click's margins, or a row of them for each click.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from adspark.maths.linear import Linear

VALUE, REPEATS, REFUNDED, TAKEN_BACK = "value", "repeats", "refunded", "taken_back"
_LIMIT = 30.0  # on a margin, as in the losses


class Curve(NamedTuple):
    """How much of something has usually come, by the days since its start. It is linear between its points."""

    days: list[float]
    so_far: list[float]

    def at(self, days: np.ndarray) -> np.ndarray:
        return np.interp(days, self.days, self.so_far)


@dataclass(frozen=True)
class Sales:
    """What follows a first conversion. Each head multiplies its curve, or for the value, its advertiser's unit."""

    has_values: bool
    counts_every: bool
    refund_window_days: float | None  # None without a log of refunds
    heads: dict[str, Linear] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    orders_per_converter: float = 1.0  # net of refunds, for a method that has no heads
    dispersion: float = 0.0  # the variance of an order's value, over its mean squared

    @property
    def outputs(self) -> list[str]:
        counts = self.counts_every or self.refund_window_days is not None
        return ["expected_conversions"] * counts + ["expected_value"] * self.has_values

    def factor(self, name: str, margins: dict[str, np.ndarray]) -> np.ndarray:
        return np.exp(np.minimum(margins[name][..., 0], _LIMIT))

    def kept(self, name: str, margins: dict[str, np.ndarray]) -> np.ndarray | float:
        """The share that is never REFUNDED, or never TAKEN_BACK."""
        if name not in self.heads:
            return 1.0
        return np.maximum(1 - self.curves[name].so_far[-1] * self.factor(name, margins), 0)


class Buckets:
    """The delay's buckets, as they are for advertisers with one window."""

    def __init__(self, edges: list[float], shape: np.ndarray, window_days: float, sales: Sales | None) -> None:
        self.starts, self.ends = np.minimum(edges[:-1], window_days), np.minimum(edges[1:], window_days)
        self.widths = np.diff(edges)
        self.inside = (self.ends - self.starts) / self.widths
        count, self._shape, self._sales = len(shape), shape - shape.max(), sales
        self._delay_loadings = np.zeros((3, count))  # of the three margins, in each bucket's logit
        self._delay_loadings[1, 0], self._delay_loadings[2, 1:] = 1, np.linspace(-1, 1, count - 1)
        self._value_loadings = np.array([np.ones(count), np.linspace(-1, 1, count)])
        if sales and REPEATS in sales.heads:
            middles = (self.starts + self.ends)[:, None] / 2
            self._repeats = self.repeats_after(middles, middles)  # [the first order's bucket, the repeat's]

    def masses(self, margins: np.ndarray) -> np.ndarray:
        """The delay's distribution over the longest window."""
        masses = np.exp(np.minimum(margins @ self._delay_loadings, _LIMIT) + self._shape)
        return masses / masses.sum(axis=-1, keepdims=True)

    def repeats_after(self, first_days: np.ndarray, from_days: np.ndarray) -> np.ndarray:
        """The usual repeats in each bucket, from some day on, of clicks with these first delays."""
        assert self._sales is not None
        curve = self._sales.curves[REPEATS]
        starts = np.minimum(np.maximum(self.starts, from_days), self.ends)
        return curve.at(self.ends - first_days) - curve.at(starts - first_days)

    def repeats(self, first: np.ndarray, margins: dict[str, np.ndarray]) -> np.ndarray | None:
        if self._sales is None or REPEATS not in self._sales.heads:
            return None
        return first @ self._repeats * self._sales.factor(REPEATS, margins)[..., None]

    def revenue(self, first: np.ndarray, repeats: np.ndarray | None, margins: dict[str, np.ndarray]) -> np.ndarray:
        """Of these orders by bucket, before refunds, in the advertiser's unit."""
        assert self._sales is not None
        shape = self._sales.heads[VALUE].shape
        orders = first if repeats is None else first + repeats * np.exp(shape[-1])
        return (orders * np.exp(np.minimum(margins[VALUE] @ self._value_loadings + shape[:-1], _LIMIT))).sum(axis=-1)
