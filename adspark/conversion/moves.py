"""Which bids differ between two models, and which features moved them. It needs no Spark.

A click's bid moves by L · Δlog(bid), where L is the logarithmic mean of its two bids. Δlog(bid) is nearly linear in the
tokens' weights, so the move splits into a part for each token and a rest, which add up to it exactly.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adspark.maths.linear import sigmoid
from adspark.maths.median import weighted_median
from adspark.serving.conversion import ConversionModel
from adspark.serving.features import Token
from adspark.serving.sales import VALUE
from adspark.serving.values import category_text

ALL_CLICKS = "the base rate of all clicks"
REST = "the rest: order sizes, repeats, refunds, the window or the method"
MOST_LISTED = 2000  # advertisers, and campaigns
_MOST_FEATURES, _MOST_CAUSES = 20, 3
_LEAST_CAUSE = 0.0005  # of a bid: any less would be shown as 0.0%
_BIDS = ("expected_value", "expected_conversions", "p_conversion")  # the first that both models have is compared

Pair = tuple[ConversionModel, ConversionModel]  # the new model, and the old one


class Sample(NamedTuple):
    clicks: pd.DataFrame  # advertiser, campaign, and weight: how many clicks each stands for
    buckets: tuple[np.ndarray, np.ndarray]  # by each model's features
    texts: dict[str, np.ndarray]  # of the fields that either model takes for categories
    numbers: dict[str, np.ndarray]  # of those that either takes for numbers


class _Cause(NamedTuple):
    """One token, or something that is no token, and how far it moved each click's bid."""

    moved: np.ndarray
    value: np.ndarray  # each click's index into the words
    words: np.ndarray


def compare(sample: Sample, pair: Pair) -> dict[str, Any]:
    name = next(name for name in _BIDS if all(name in model.outputs for model in pair))
    advertisers = sample.clicks["advertiser"].to_numpy()
    estimates = [model.estimates(own, advertisers) for model, own in zip(pair, sample.buckets, strict=True)]
    new, old = (np.maximum(each[name], 1e-300) for each in estimates)
    weight = sample.clicks["weight"].to_numpy()
    # Advertisers have their own currencies, so each one's bids count by its conversions.
    own = pd.DataFrame({"conversions": weight * estimates[1]["p_conversion"], "bids": weight * old})
    own = own.groupby(advertisers).transform("sum")
    stake = weight * (own["conversions"] / own["bids"]).to_numpy()
    clicks = sample.clicks.assign(new=weight * new, old=weight * old, new_stake=stake * new, old_stake=stake * old)
    causes = [cause._replace(moved=stake * cause.moved) for cause in _causes(sample, pair, new, old, name)]
    return {
        "bid": name,
        "clicks": float(weight.sum()),
        "change": float(clicks["new_stake"].sum() / clicks["old_stake"].sum() - 1),
        "advertisers": _groups(clicks, ["advertiser"], causes),
        "campaigns": _groups(clicks, ["advertiser", "campaign"], causes),
        "features": _features(clicks, causes[:-2]),
    }


def _causes(sample: Sample, pair: Pair, new: np.ndarray, old: np.ndarray, bid: str) -> Iterator[_Cause]:
    """Every token, then ALL_CLICKS, then the REST.

    A fit can add to all of a field's weights what it takes from the intercept. So a token counts only as far as it has
    moved against the middle of its field, which one value's jump leaves where it was.
    """
    weight = sample.clicks["weight"].to_numpy()
    margins = [model.heads["conversion"].margins(own)[:, 0] for model, own in zip(pair, sample.buckets, strict=True)]
    for_a_log_unit = _slope(new - old, np.log(new / old), old)
    rates = [np.log(sigmoid(margin)) for margin in margins]
    slopes = {
        "conversion": for_a_log_unit * _slope(rates[0] - rates[1], margins[0] - margins[1], 1 - sigmoid(margins[1]))
    }
    if bid == "expected_value":
        slopes[VALUE] = for_a_log_unit
    common, explained = margins[0] - margins[1], np.zeros(len(weight))
    for token in dict.fromkeys(token for model in pair for token in model.features.tokens):
        moved = np.zeros(len(weight))
        for head, slope in slopes.items():
            after, before = (_weights(model, own, head, token) for model, own in zip(pair, sample.buckets, strict=True))
            apart = after - before - weighted_median(after - before, weight)
            moved += slope * apart
            if head == "conversion":
                common -= apart
        explained += moved
        yield _Cause(moved, *_values(sample, pair, token))
    of_all, same = slopes["conversion"] * common, np.zeros(len(weight), int)
    yield _Cause(of_all, same, np.array([ALL_CLICKS]))
    yield _Cause(new - old - explained - of_all, same, np.array([REST]))


def _slope(rise: np.ndarray, run: np.ndarray, tangent: np.ndarray) -> np.ndarray:
    """Of the line through two points or, where they all but coincide, the tangent's."""
    return np.divide(rise, run, out=tangent.astype(float), where=np.abs(run) > 1e-9)


def _weights(model: ConversionModel, buckets: np.ndarray, head: str, token: Token) -> np.ndarray:
    if token not in model.features.tokens or head not in model.all_heads:
        return np.zeros(len(buckets))
    return model.all_heads[head].weights_at(buckets[:, model.features.tokens.index(token)])[:, 0].astype(float)


def _values(sample: Sample, pair: Pair, token: Token) -> tuple[np.ndarray, np.ndarray]:
    """Each click's value of the token, and the words for each value. A bin of numbers is named by those in it."""
    side = 0 if token in pair[0].features.tokens else 1
    features = pair[side].features
    buckets = sample.buckets[side][:, features.tokens.index(token)]
    _, example, value = np.unique(buckets, return_index=True, return_inverse=True)
    parts = []
    for field in token:
        if field in features.numeric:
            ends = pd.Series(sample.numbers[field]).groupby(value).agg(["min", "max"]).to_numpy()
            texts = [" to ".join(dict.fromkeys(map(category_text, both))) for both in ends]
        else:
            texts = ["" if text in features.missing else text for text in sample.texts[field][example]]
        parts.append([f"{field} = {text[:80] or '(missing)'}" for text in texts])
    words = np.array([" × ".join(each) for each in zip(*parts, strict=True)], object)
    if token not in pair[1].features.tokens:
        return value, words + " (a new feature)"
    if side == 1:
        return value, words + " (no longer a feature)"
    before = sample.buckets[1][example, pair[1].features.tokens.index(token)]
    return value, np.where(np.isin(before, pair[1].heads["conversion"].buckets), words, words + " (new)")


def _groups(clicks: pd.DataFrame, keys: list[str], causes: list[_Cause]) -> list[dict[str, Any]]:
    """Those with the most conversions at stake come first."""
    grouped = clicks.groupby(keys)
    sums = grouped[["weight", "new", "old", "new_stake", "old_stake"]].sum().reset_index()
    reasons = _largest_causes(grouped.ngroup().to_numpy(), causes)
    order = (sums["new_stake"] - sums["old_stake"]).abs().sort_values(ascending=False, kind="stable").index
    listed = []
    for number, group in sums.loc[order[:MOST_LISTED]].to_dict("index").items():
        shares = ((words, moved / group["old_stake"]) for words, moved in reasons.get(number, ()))
        listed.append(
            {key: group[key] for key in keys}
            | {
                "clicks": group["weight"],
                "before": group["old"] / group["weight"],
                "after": group["new"] / group["weight"],
                "change": group["new"] / group["old"] - 1,
                "causes": [{"cause": words, "change": share} for words, share in shares if abs(share) >= _LEAST_CAUSE],
            }
        )
    return listed


def _largest_causes(group: np.ndarray, causes: list[_Cause]) -> dict[int, list[tuple[str, float]]]:
    def largest(table: pd.DataFrame) -> pd.DataFrame:
        return table.sort_values("moved", key=abs, ascending=False, kind="stable").groupby("group").head(_MOST_CAUSES)

    tables = []
    for cause in causes:
        cells = pd.DataFrame({"group": group, "value": cause.value, "moved": cause.moved})
        own = largest(cells.groupby(["group", "value"], as_index=False).sum())
        tables.append(own.assign(words=cause.words[own["value"]]))
    found: dict[int, list[tuple[str, float]]] = {}
    for number, words, moved in largest(pd.concat(tables))[["group", "words", "moved"]].itertuples(index=False):
        found.setdefault(number, []).append((str(words), moved))
    return found


def _features(clicks: pd.DataFrame, causes: list[_Cause]) -> list[dict[str, Any]]:
    """The values that moved most over all clicks, each with its effect on the clicks that have it."""
    found = []
    for cause in causes:
        moved, old, count = (np.bincount(cause.value, x) for x in (cause.moved, clicks["old_stake"], clicks["weight"]))
        for value in np.argsort(-np.abs(moved))[:_MOST_FEATURES]:
            entry = {"cause": str(cause.words[value]), "clicks": count[value], "change": moved[value] / old[value]}
            found.append((abs(moved[value]), entry))
    found.sort(key=lambda each: -each[0])
    return [entry for _, entry in found if abs(entry["change"]) >= _LEAST_CAUSE][:_MOST_FEATURES]
