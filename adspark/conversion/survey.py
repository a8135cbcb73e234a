"""One look at the training rows, to refuse those from which no sound model can come."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion.methods.study import converted, select
from adspark.errors import InputError
from adspark.maths.dataset import Block, Dataset

_BINS = 1024
_AGES = np.geomspace(1e-4, 1e4, 8000)  # in days


def opening_click(clicks: float) -> float:
    """Which click, counting from the oldest, marks the start of a log. A few strays from before it began don't."""
    return min(max(clicks / 1000, 3), clicks)


class Survey(NamedTuple):
    ages: np.ndarray  # the number of clicks in each of _AGES
    clicks: int  # this and the rest are of the history alone
    conversions: int
    outcomes: np.ndarray  # [token, bucket mod _BINS, converted]

    @classmethod
    def of(cls, rows: Dataset, config: Config) -> "Survey":
        tokens, history_days = len(config.features.definition.tokens), config.history_days

        def look(blocks: Iterable[Block], _: None) -> Survey:
            ages, labels, outcomes = np.zeros(len(_AGES)), np.zeros(2, int), np.zeros((tokens, 2 * _BINS), int)
            for block in blocks:
                ages += np.bincount(np.searchsorted(_AGES[:-1], block["elapsed_days"]), block["weight"] > 0, len(ages))
                block = select(block, (block["elapsed_days"] <= history_days) & (block["weight"] > 0))
                label = converted(block)
                labels += np.bincount(label, minlength=2)
                for counts, column in zip(outcomes, np.ascontiguousarray(block["buckets"].T), strict=True):
                    counts += np.bincount((column & (_BINS - 1)) * 2 + label, minlength=2 * _BINS)
            return Survey(ages, int(labels.sum()), int(labels[1]), outcomes.reshape(tokens, _BINS, 2))

        def merge(a: Survey, b: Survey) -> Survey:
            return Survey(a.ages + b.ages, a.clicks + b.clicks, a.conversions + b.conversions, a.outcomes + b.outcomes)

        return rows.aggregate(look, merge)

    @property
    def oldest_days(self) -> float:
        """How far back the log goes."""
        older = np.cumsum(self.ages[::-1])
        return float(_AGES[::-1][np.argmax(older >= opening_click(older[-1]))])

    def check(self, config: Config, as_of: int) -> None:
        period = f"from {times.show(max(as_of - times.span(config.history_days), 0))} to {times.show(as_of)}"
        if not self.clicks:
            raise InputError(
                f"There are no clicks {period}. Check --as-of, clicks.where and the clicks' times and users."
            )
        if not self.conversions:
            raise InputError(
                f"There are no conversions for the {self.clicks:,} clicks {period}. Check that both logs write users, "
                "advertisers and times alike; `adspark attribute` shows what became of each conversion."
            )
        if self.conversions == self.clicks:
            raise InputError(f"Every click {period} converted. Give the whole click log, not only the converters.")
        if config.checks.leaks and self.conversions >= 20:
            self._check_leaks(config)

    def _check_leaks(self, config: Config) -> None:
        """A copy of the label has one value for nearly all other clicks, and never that value for a conversion."""
        for token, outcomes in zip(config.features.definition.tokens, self.outcomes, strict=True):
            others, conversions = outcomes[outcomes[:, 0].argmax()]
            if others >= 0.85 * (self.clicks - self.conversions) and conversions <= 0.005 * self.conversions:
                raise InputError(
                    f"'{' × '.join(token)}' is a leak: it tells the converted clicks from the rest, so it can't have "
                    "been known when they were bid on. Take it out of [features] or, if it was, set "
                    "checks.leaks = false."
                )
