"""What each feature adds, and which crosses would pay: the model is fitted again with one change at a time, and judged
against itself on later clicks. It needs no Spark.

A block of test clicks has `buckets`, `advertiser`, `weight` and `converted`.
"""

import itertools
import logging
import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adspark.config.conversion import Config
from adspark.conversion import training
from adspark.conversion.checks.labels import LabelCounts
from adspark.conversion.methods.fitter import converted
from adspark.conversion.metrics import Z95
from adspark.maths.dataset import Block, Dataset
from adspark.maths.linear import Linear, sigmoid
from adspark.maths.sparse import multiplicative_hash
from adspark.maths.structure import Families
from adspark.serving.conversion import ConversionModel
from adspark.serving.features import Token

log = logging.getLogger(__name__)

MOST_REMOVALS, _MOST_NEW_CROSSES = 40, 3  # each costs a fit
_MOST_CROSSED_FIELDS = 20  # which have 190 pairs
_CELL_BITS = 14  # of a pair's values, while pairs are screened
_SPREADS = (0.05, 0.1, 0.2, 0.4, 0.8)  # that a cross's weights may have, in log-odds
_LEAST_EVIDENCE = 3.0  # in log-likelihood: twenty to one


class Variant(NamedTuple):
    """Other features, as made from the columns of the model's own buckets."""

    kept: list[int]
    crossed: tuple[int, int] | None = None
    bits: int = 0

    def buckets(self, own: np.ndarray) -> np.ndarray:
        added = [_crossed(own[:, self.crossed[0]], own[:, self.crossed[1]], self.bits)] if self.crossed else []
        return np.column_stack([own[:, self.kept], *added])


@dataclass(frozen=True)
class Study:
    model: ConversionModel  # which was fitted cold to the rows, with the config
    config: Config
    rows: Dataset
    families: Families | None
    tests: Dataset

    def run(self, promising: list[Token]) -> dict[str, Any]:
        """Each entry has the log loss that its feature saves, with a paired 95% interval."""
        features, labels = self.model.features, LabelCounts.of(self.rows, self.config)
        removals = [*((name,) for name in features.fields), *features.crosses]
        in_use = [self._without(token, labels) for token in removals[:MOST_REMOVALS]]
        new = [self._with(cross, labels) for cross in promising]
        return {
            "in_use": sorted(in_use, key=lambda each: -each["gain"]),
            "new_crosses": sorted(new, key=lambda each: -each["gain"]),
            "not_tried": len(removals) - len(in_use),
        }

    def _without(self, removed: Token, labels: LabelCounts) -> dict[str, Any]:
        """A field goes together with its crosses."""
        log.info("Trying the model without %s", " × ".join(removed))
        tokens = self.model.features.tokens
        kept = [token for token in tokens if token != removed and not (len(removed) == 1 and removed[0] in token)]
        increase, margin = self._loss_increase(kept, Variant([*map(tokens.index, kept)]), labels)
        return {"fields": list(removed), "gain": increase, "gain_ci95": margin}

    def _with(self, cross: Token, labels: LabelCounts) -> dict[str, Any]:
        log.info("Trying the cross %s", " × ".join(cross))
        tokens, bits = self.model.features.tokens, self.model.features.bits
        variant = Variant([*range(len(tokens))], (tokens.index(cross[:1]), tokens.index(cross[1:])), bits)
        increase, margin = self._loss_increase([*tokens, cross], variant, labels)
        return {"fields": list(cross), "gain": -increase, "gain_ci95": margin}

    def _loss_increase(self, tokens: list[Token], variant: Variant, labels: LabelCounts) -> tuple[float, float]:
        config, families = self._config_with(tokens), None
        if self.families and self.families.field in variant.kept:
            families = self.families._replace(field=variant.kept.index(self.families.field))
        other = training.fit(self.rows.map(_varied, variant), labels, config, self.model.as_of, {}, families)
        weight, increase, squared = self.tests.aggregate(_paired_sums, operator.add, (self.model, other, variant))
        return float(increase / weight), Z95 * math.sqrt(squared) / weight

    def _config_with(self, tokens: list[Token]) -> Config:
        section = self.config.features
        features = {
            "categorical": tuple(name for name in section.categorical if (name,) in tokens),
            "numeric": tuple(name for name in section.numeric if (name,) in tokens),
            "crosses": tuple(token for token in tokens if len(token) > 1),
        }
        checks = self.config.checks.model_copy(update={"leaks": False})  # the whole model has passed that check
        return self.config.model_copy(update={"features": section.model_copy(update=features), "checks": checks})


def promising_crosses(matured: Dataset, oracle: ConversionModel) -> list[Token]:
    """The pairs of fields whose cells explain most of what the oracle's fit to the `matured` rows leaves over.

    With G a cell's residuals and H their variance, weights of spread s have the evidence Σ G² ÷ 2(H + s⁻²) −
    ½ log(1 + H·s²). The rows are from before the test days, which are left to judge the crosses.
    """
    features = oracle.features
    names = features.categorical + features.numeric
    strongest = _strongest_fields(matured, oracle.heads["conversion"], len(names))
    existing = {frozenset(cross) for cross in features.crosses}
    pairs = [(a, b) for a, b in itertools.combinations(strongest, 2) if {names[a], names[b]} not in existing]
    if not pairs:
        return []
    size = len(pairs) * 2 * 2**_CELL_BITS * 4
    residual, variance = matured.aggregate(_cell_sums, operator.add, (oracle, pairs), size)
    evidence = np.max(
        [(residual**2 / (variance + s**-2) - np.log1p(variance * s**2)).sum(axis=1) / 2 for s in _SPREADS], axis=0
    )
    best = [k for k in np.argsort(-evidence)[:_MOST_NEW_CROSSES] if evidence[k] > _LEAST_EVIDENCE]
    return [(names[pairs[k][0]], names[pairs[k][1]]) for k in best]


def _strongest_fields(rows: Dataset, head: Linear, fields: int) -> list[int]:
    """Those whose weights vary the most from click to click, in their own order."""
    if fields <= _MOST_CROSSED_FIELDS:
        return [*range(fields)]
    clicks, sums, squares = rows.aggregate(_weight_sums, operator.add, (head, fields))
    variances = squares / clicks - (sums / clicks) ** 2
    return sorted(np.argsort(-variances, kind="stable")[:_MOST_CROSSED_FIELDS].tolist())


def _weight_sums(blocks: Iterable[Block], shared: tuple[Linear, int]) -> np.ndarray:
    """[power, field]: the sum over clicks of each field's weight to the powers 0, 1 and 2."""
    head, fields = shared
    sums = np.zeros((3, fields))
    for rows in blocks:
        weights = head.weights_at(rows["buckets"][:, :fields])[:, :, 0]
        sums += [rows["weight"] @ weights**power for power in range(3)]
    return sums


def _cell_sums(blocks: Iterable[Block], shared: tuple[ConversionModel, list[tuple[int, int]]]) -> np.ndarray:
    oracle, pairs = shared
    sums = np.zeros((2, len(pairs), 2**_CELL_BITS), np.float32)
    for rows in blocks:
        buckets, weight = rows["buckets"], rows["weight"]
        p = sigmoid(oracle.heads["conversion"].past_margins(buckets, rows["age_days"])[:, 0])
        terms = weight * (converted(rows) - p), weight * p * (1 - p)
        for k, (a, b) in enumerate(pairs):
            cell = _crossed(buckets[:, a], buckets[:, b], _CELL_BITS)
            sums[:, k] += [np.bincount(cell, term, 2**_CELL_BITS) for term in terms]
    return sums


def _crossed(a: np.ndarray, b: np.ndarray, bits: int) -> np.ndarray:
    """These differ from a real cross's buckets only in which of them collide."""
    both = a.astype(np.uint64) << np.uint64(32) | b.astype(np.uint64)
    return multiplicative_hash(both, bits).astype(np.int32)


def _varied(rows: Block, variant: Variant) -> Block:
    return rows | {"buckets": variant.buckets(rows["buckets"])}


def _paired_sums(blocks: Iterable[Block], shared: tuple[ConversionModel, ConversionModel, Variant]) -> np.ndarray:
    model, other, variant = shared

    def loss(of: ConversionModel, clicks: Block) -> np.ndarray:
        p = of.score(clicks["buckets"], clicks["advertiser"])
        return -np.log(np.maximum(np.where(clicks["converted"], p, 1 - p), 1e-12))

    def sums() -> Iterator[np.ndarray]:
        for clicks in blocks:
            increase = clicks["weight"] * (loss(other, _varied(clicks, variant)) - loss(model, clicks))
            yield np.array([clicks["weight"].sum(), increase.sum(), increase @ increase])

    return sum(sums(), np.zeros(3))
