"""A world of candidate sets, shown by a stochastic logging policy, with a tenth of the non-clicks kept. NumPy only.

Any policy's true click rate is the mean over the logged sets of Σ π · p_true, weighted by 1 / keep_probability.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adspark.maths import policy
from adspark.maths.dataset import Block

KEPT_NON_CLICKS = 0.1
_CHUNK = 10_000
_PRODUCTS, _SEGMENTS, _CATEGORIES = 5000, 8, 12
_CONTEXT = (_SEGMENTS, 4, 24, 60, 500, 2000, 3, 7)  # the number of values of each field
_ATTRIBUTES = (_CATEGORIES, 200, 6, 10, 30, 5, 80, 1000)
_ATTRIBUTE_SD = (0.3, 0.3, 0.2, 0.15, 0.15, 0.1, 0.1, 0.05)
TOKENS = len(_CONTEXT) + len(_ATTRIBUTES) + 2  # and the product, and segment × category


@dataclass(frozen=True)
class World:
    seed: int = 0
    sets: int = 100_000
    first_set: int = 0

    @property
    def chunks(self) -> int:
        return -(-self.sets // _CHUNK)

    @cached_property
    def _tables(self) -> dict[str, np.ndarray]:
        random = np.random.default_rng([self.seed, 0])
        attributes = np.column_stack([random.integers(size, size=_PRODUCTS) for size in _ATTRIBUTES])
        effects = [random.normal(0, sd, size) for size, sd in zip(_ATTRIBUTES, _ATTRIBUTE_SD, strict=True)]
        appeal = sum(effect[column] for effect, column in zip(effects, attributes.T, strict=True))
        appeal = appeal + random.normal(0, 0.15, _PRODUCTS)
        taste = random.normal(0, 0.4, (_SEGMENTS, _CATEGORIES))
        return {
            "attributes": attributes,
            "logit": appeal + taste[:, attributes[:, 0]],  # by segment and product
            "belief": 0.7 * appeal + random.normal(0, 0.7, _PRODUCTS),  # the logging policy's, which ignores taste
            "context": random.normal(0, 0.15, (len(_CONTEXT), max(_CONTEXT))),
        }

    def chunk(self, index: int) -> Block:
        """A row for each candidate, the displayed one first. It depends on the seed and the sets' ids alone."""
        first_id, wanted = self.first_set + index * _CHUNK, min(_CHUNK, self.sets - index * _CHUNK)
        random, tables = np.random.default_rng([self.seed, 1, first_id]), self._tables
        count = 12 * wanted + 200  # more than a tenth are kept
        size = random.integers(2, 24, count)
        starts, of_set = np.cumsum(size) - size, np.repeat(np.arange(count), size)
        context = (random.random((count, len(_CONTEXT))) ** 2 * _CONTEXT).astype(int)
        product = (random.random(len(of_set)) ** 2 * _PRODUCTS).astype(int)
        base = -5.1 + tables["context"][np.arange(len(_CONTEXT)), context].sum(axis=1)
        p = 1 / (1 + np.exp(-base[of_set] - tables["logit"][context[of_set, 0], product]))
        chance = policy.softmax(tables["belief"][product], starts)
        shown = np.searchsorted(np.cumsum(chance), np.arange(count) + random.random(count))
        shown = np.clip(shown, starts, starts + size - 1)
        clicked = random.random(count) < p[shown]
        kept = np.flatnonzero(clicked | (random.random(count) < KEPT_NON_CLICKS))[:wanted]
        keep_probability = KEPT_NON_CLICKS + (1 - KEPT_NON_CLICKS) * np.add.reduceat(chance * p, starts)

        number = np.repeat(np.arange(wanted), size[kept])
        sets, position = kept[number], np.arange(len(number)) - (np.cumsum(size[kept]) - size[kept])[number]
        rows = starts[sets] + (shown[sets] - starts[sets] + position) % size[sets]
        attributes = tables["attributes"][product[rows]]
        values = [*context[sets].T, *attributes.T, product[rows], context[sets, 0] * _CATEGORIES + attributes[:, 0]]
        first_token = 2 + np.cumsum([0, *_CONTEXT, *_ATTRIBUTES, _PRODUCTS])
        return {
            "set_id": first_id + number,
            "position": position,
            "clicked": clicked[sets] & (position == 0),
            "p_true": p[rows],
            "propensity": chance[rows],
            "keep_probability": keep_probability[sets],
        } | {f"token_{k}": first_token[k] + value for k, value in enumerate(values)}


def true_value(chunk: Block, chance: np.ndarray) -> float:
    """The click rate of a policy that chooses each candidate with this chance."""
    weight = 1 / chunk["keep_probability"]
    return float((weight * chance) @ chunk["p_true"] / weight[chunk["position"] == 0].sum())
