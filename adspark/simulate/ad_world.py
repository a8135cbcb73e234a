"""A world of ads that come and go, for a policy that learns from its own log. NumPy only.

Ads that are clicked more tend to sell less, as clickbait does, so clicks and money rank them differently.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adspark.maths.dataset import Block
from adspark.maths.linear import sigmoid

SEGMENTS, SLOTS, CATEGORIES = 6, 2, 8
CONTEXTS = SEGMENTS * SLOTS
_MOST_ADS = 5000
_LOWER_SLOT = -0.4


@dataclass(frozen=True)
class World:
    seed: int = 0
    impressions_per_day: int = 100_000
    ads: int = 40  # that are live on any day
    new_ads_per_day: int = 1  # which replace the oldest
    base_rate: float = 0.015
    ad_spread: float = 0.5  # in log-odds, between the ads of one category

    @cached_property
    def _ads(self) -> dict[str, np.ndarray]:
        random = np.random.default_rng([self.seed, 0])
        category, appeal = random.integers(CATEGORIES, size=_MOST_ADS), random.normal(0, self.ad_spread, _MOST_ADS)
        taste = random.normal(0, 0.2, CATEGORIES) + random.normal(0, 0.4, (SEGMENTS, CATEGORIES))
        return {
            "category": category,
            "logit": np.log(self.base_rate) + appeal + taste[:, category],
            "p_conversion": sigmoid(-2.5 - 0.5 * appeal + random.normal(0, 0.5, _MOST_ADS)),
            "order_value": np.exp(random.normal(3.5, 0.5, _MOST_ADS)),
        }

    def catalogue(self, day: int) -> Block:
        ad = day * self.new_ads_per_day + np.arange(self.ads)
        return {"ad": ad} | {name: self._ads[name][ad] for name in ("category", "p_conversion", "order_value")}

    def candidates(self, day: int) -> Block:
        """Every live ad in every context, context by context, with its true click rate."""
        context = np.repeat(np.arange(CONTEXTS), self.ads)
        rows = {name: np.tile(column, CONTEXTS) for name, column in self.catalogue(day).items()}
        rows |= {"segment": context // SLOTS, "slot": context % SLOTS}
        return rows | {"p_true": sigmoid(self._ads["logit"][rows["segment"], rows["ad"]] + _LOWER_SLOT * rows["slot"])}

    def impressions(self, day: int, chances: np.ndarray | None = None) -> Block:
        """A day's log under a policy that gives each of `candidates` this chance. The default is uniform."""
        chances = np.full(CONTEXTS * self.ads, 1 / self.ads) if chances is None else chances
        return self.drawn(day, chances, np.random.default_rng([self.seed, 1, day]))

    def drawn(self, day: int, chances: np.ndarray, random: np.random.Generator) -> Block:
        count = self.impressions_per_day
        row = random.choice(len(chances), count, p=chances / chances.sum())
        rows = {name: column[row] for name, column in self.candidates(day).items()}
        clicked = random.random(count) < rows["p_true"]
        return rows | {"row": row, "day": day + random.random(count), "propensity": chances[row], "clicked": clicked}

    def click_rate(self, day: int, chances: np.ndarray) -> float:
        return float(chances @ self.candidates(day)["p_true"] / CONTEXTS)

    def best_click_rate(self, day: int) -> float:
        return float(self.candidates(day)["p_true"].reshape(CONTEXTS, -1).max(axis=1).mean())
