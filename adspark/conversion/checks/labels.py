"""One look at the training rows, to refuse those from which no sound model can come."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion.methods.fitter import converted, select
from adspark.errors import InputError
from adspark.maths.dataset import Block, Dataset
from adspark.serving.features import Token

AGES = np.geomspace(1e-4, 1e4, 8000)  # in days
NEARLY = 0.98  # of the history that a method needs: a log that starts some hours into its first day will do
_BINS = 1024  # for a token's buckets
_LEAST_CONVERSIONS = 20

# The late delays are learned from the clicks that are at least this share of the needed history old. They will do if
# they have enough conversions or, in a small log, a fair share of the clicks.
_OLD = 0.7
_OLD_SHARE = 0.05

# A leak has one usual value for nearly all the clicks that didn't convert. Then either hardly any conversion has that
# value, or nearly every click with another value converts.
_NEARLY_ALL = 0.85
_HARDLY_ANY = 0.05
_NEARLY_SURE = 0.9
_WORTH_LEAKING = 0.2  # of the conversions


class ShortHistoryError(InputError):
    pass


def opening_click(clicks: float) -> float:
    """Which click, counting from the oldest, marks the start of a log. A few strays from before it began don't."""
    return min(max(clicks / 1000, 3), clicks)


class LabelCounts(NamedTuple):
    by_age: np.ndarray  # [age in AGES, converted], of all the rows
    by_value: np.ndarray  # [token, bucket mod _BINS, is mature, converted], of the history alone
    clicks: int  # of the history alone
    conversions: int

    @classmethod
    def of(cls, rows: Dataset, config: Config) -> "LabelCounts":
        tokens = len(config.features.definition.tokens)
        return rows.aggregate(partial(_count, tokens, config.history_days, config.window_days), _add)

    @property
    def oldest_days(self) -> float:
        """How far back the log goes."""
        older = np.cumsum(self.by_age.sum(axis=1)[::-1])
        return float(AGES[::-1][np.argmax(older >= opening_click(older[-1]))])

    def require_sound(self, config: Config, as_of: int) -> None:
        period = f"from {times.show(max(as_of - times.span(config.history_days), 0))} to {times.show(as_of)}"
        if not self.clicks:
            raise ShortHistoryError(
                f"There are no clicks {period}. Check --as-of, clicks.where and the clicks' times and users."
            )
        if not self.conversions:
            raise ShortHistoryError(
                f"There are no conversions for the {self.clicks:,} clicks {period}. Check that both logs write users, "
                "advertisers and times alike; `adspark attribute` shows what became of each conversion."
            )
        if self.conversions == self.clicks:
            raise InputError(f"Every click {period} converted. Give the whole click log, not only the converters.")
        for token in self.leaks(config) if config.checks.leaks else []:
            raise InputError(
                f"'{' × '.join(token)}' is a leak: it tells the converted clicks from the rest, so it can't have been "
                "known when they were bid on. Take it out of [features] or, if it was, set checks.leaks = false."
            )

    def require_history(self, method: str, least_days: float, as_of: int) -> None:
        ways_out = "a shorter attribution.window_days, or --method dfm-exponential."
        if self.oldest_days < NEARLY * least_days:
            ready = as_of + times.span(least_days - self.oldest_days)
            raise ShortHistoryError(
                f"{method} needs {least_days:g} days of clicks before the cut-off, and the log has "
                f"{self.oldest_days:.1f}. Use an --as-of from {times.show(ready + -ready % times.HOUR)} on, {ways_out}"
            )
        old = self.by_age[_OLD * least_days <= AGES].sum(axis=0)
        if old[1] < _LEAST_CONVERSIONS and old.sum() < _OLD_SHARE * self.by_age.sum():
            raise ShortHistoryError(
                f"{method} needs {least_days:g} days of history to learn the late conversions from, and only "
                f"{old.sum():,.0f} of {self.by_age.sum():,.0f} clicks, with {old[1]:,.0f} conversions, are over "
                f"{_OLD * least_days:g} days old. Use a later --as-of, {ways_out}"
            )

    def leaks(self, config: Config) -> list[Token]:
        """Whoever runs the ad is known when it is bid on. So is any field that merely singles out an advertiser or
        campaign without conversions, whose clicks are therefore set aside."""
        if self.conversions < _LEAST_CONVERSIONS:
            return []
        tokens, owners = config.features.definition.tokens, {config.clicks.advertiser, config.clicks.campaign}
        own = {token: counts for token, counts in zip(tokens, self.by_value, strict=True) if set(token) <= owners}
        barren = max((_in_barren_values(counts, self.conversions / self.clicks) for counts in own.values()), default=0)
        return [
            token
            for token, counts in zip(tokens, self.by_value, strict=True)
            if token not in own and _is_leak(counts, barren)
        ]


def _in_barren_values(counts: np.ndarray, rate: float) -> int:
    others, conversions = counts.sum(axis=1).T
    return int(others[(conversions == 0) & (others * rate >= _LEAST_CONVERSIONS)].sum())


def _is_leak(counts: np.ndarray, set_aside: int) -> bool:
    usual = counts[:, :, 0].sum(axis=1).argmax()
    rest = counts.sum(axis=0) - counts[usual]  # [is mature, converted]
    (others, conversions), (usual_others, usual_conversions) = counts.sum(axis=(0, 1)), counts[usual].sum(axis=0)
    if usual_others - set_aside < _NEARLY_ALL * (others - set_aside):
        return False
    is_nearly_sure = rest[1, 1] >= max(_NEARLY_SURE * rest[1].sum(), _LEAST_CONVERSIONS)
    is_worth_it = rest[:, 1].sum() >= _WORTH_LEAKING * conversions
    return bool(usual_conversions <= _HARDLY_ANY * conversions or (is_nearly_sure and is_worth_it))


def _count(tokens: int, history_days: float, window_days: float, blocks: Iterable[Block], _: None) -> LabelCounts:
    by_age, by_value, labels = np.zeros(2 * len(AGES), int), np.zeros((tokens, 4 * _BINS), int), np.zeros(2, int)
    for block in blocks:
        block = select(block, block["weight"] > 0)
        age = np.searchsorted(AGES[:-1], block["elapsed_days"])
        by_age += np.bincount(2 * age + converted(block), minlength=len(by_age))
        block = select(block, block["elapsed_days"] <= history_days)
        labels += np.bincount(converted(block), minlength=2)
        outcome = 2 * (block["elapsed_days"] >= _OLD * window_days) + converted(block)
        for counts, column in zip(by_value, np.ascontiguousarray(block["buckets"].T), strict=True):
            counts += np.bincount((column & (_BINS - 1)) * 4 + outcome, minlength=len(counts))
    return LabelCounts(by_age.reshape(-1, 2), by_value.reshape(tokens, _BINS, 2, 2), int(labels.sum()), int(labels[1]))


def _add(a: LabelCounts, b: LabelCounts) -> LabelCounts:
    return LabelCounts(a.by_age + b.by_age, a.by_value + b.by_value, a.clicks + b.clicks, a.conversions + b.conversions)
