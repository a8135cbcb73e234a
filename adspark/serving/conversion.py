"""The conversion model: what is stored, and how it scores a click."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from adspark import times
from adspark.maths.linear import Linear, sigmoid
from adspark.serving import heads as stored_heads
from adspark.serving.advertisers import Advertisers
from adspark.serving.artifact import FORMAT_VERSION, FORMAT_WITH_WINDOWS, Artifact
from adspark.serving.features import Features, shares
from adspark.serving.rows import ABSENT, find, records
from adspark.serving.sales import REFUNDED, TAKEN_BACK, VALUE, Buckets, Curve, Sales

RATIO_CAP = 0.99  # Chapelle's, for predictions that are ratios
_Z90 = 1.6449  # standard deviations to each end of a 90% interval
_CACHES = ("_tables", "_table", "_buckets_by_window")


@dataclass(frozen=True)
class LossRecord:
    name: str
    edges_days: list[float]


@dataclass(frozen=True)
class Settings:
    """The config's [training], with its defaults filled in."""

    method: str
    history_days: float
    half_life_days: float | None  # None is no decay
    l2: float | None  # None if each field's was learned
    delay_l2: float | None
    tau_days: float
    keep_pending: float
    tolerance: float
    max_passes: int


@dataclass(frozen=True)
class FieldRecord:
    """What was learned of one token's weights, as standard deviations in log-odds."""

    name: str
    spread: float  # between its values
    daily_drift: float | None


@dataclass(frozen=True)
class FitRecord:
    passes: int
    objective: float
    stop_reason: str
    relative_gap: float
    clicks: int
    conversions: int
    trace: list[float]  # the objective after each pass
    shared_covariance: list[list[float]]  # of the intercepts and the delay's shape


@dataclass(frozen=True)
class ConversionModel:
    KIND: ClassVar[str] = "conversion-model"

    features: Features
    heads: dict[str, Linear]  # "conversion" and, for `stc`, "share"
    share_seen: float | None  # for `rescale`
    as_of: int
    window_days: float  # the longest
    loss: LossRecord
    settings: Settings
    fit: FitRecord
    learned: list[FieldRecord]
    advertisers: Advertisers
    sales: Sales | None = None

    @property
    def method(self) -> str:
        return self.settings.method

    @cached_property
    def outputs(self) -> list[str]:
        interval = ["p_low", "p_high"] if self.heads["conversion"].spread else []
        return ["p_conversion", *interval, *(self.sales.outputs if self.sales else [])]

    @property
    def all_heads(self) -> dict[str, Linear]:
        return self.heads | (self.sales.heads if self.sales else {})

    @cached_property
    def cuts_at_windows(self) -> bool:
        """Whether its heads are of the longest window, and each advertiser's is cut from that by the delay."""
        return bool(self.advertisers.windows) and self.loss.name == "bucketed"

    @cached_property
    def needs_advertiser(self) -> bool:
        return self.advertisers.column is not None and (self.cuts_at_windows or "expected_value" in self.outputs)

    def predict(self, row: Mapping[str, Any]) -> float:
        """The probability that this click converts within its advertiser's window."""
        if self.cuts_at_windows:
            return self.estimate(row)["p_conversion"]
        buckets, chances = self.features.buckets(row), {}
        for name, (margin, rows, weights) in self._tables.items():
            last = len(rows)
            for bucket in buckets:
                if bucket < last:
                    margin += weights[rows[bucket]]
            chances[name] = 1 / (1 + math.exp(min(-margin, 700)))
        return float(self._combine(chances))

    def predict_many(self, rows: Iterable[Mapping[str, Any]] | Any) -> np.ndarray:
        """`predict` for a list of rows, or for a pandas DataFrame."""
        rows = list(records(rows))
        buckets = np.array([self.features.buckets(row) for row in rows], np.int32)
        names = np.array([self.advertisers.in_row(row) for row in rows], object) if self.cuts_at_windows else None
        return self.score(buckets.reshape(len(rows), len(self.features.tokens)), names)

    def score(self, buckets: np.ndarray, advertisers: np.ndarray | None = None) -> np.ndarray:
        """`predict` for rows that are already hashed."""
        if self.cuts_at_windows:
            return replace(self, sales=None).estimates(buckets, advertisers)["p_conversion"]
        return self._combine({name: sigmoid(head.margins(buckets)[:, 0]) for name, head in self.heads.items()})

    def estimate(self, row: Mapping[str, Any]) -> dict[str, float]:
        """Every prediction that the model has for this click, by the name of its column in `predict`'s output."""
        margins, variance = self._table.margins(self.features.buckets(row))
        known, name = self.advertisers, self.advertisers.in_row(row) if self.needs_advertiser else ""
        window_days, unit = known.windows.get(name, known.window_days), known.units.get(name, known.unit)
        found = self._estimates(margins, math.sqrt(variance), window_days, unit)
        return {output: float(found[output]) for output in self.outputs}

    def estimates(self, buckets: np.ndarray, advertisers: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """`estimate` for rows that are already hashed. `advertisers` are needed if `needs_advertiser` says so."""
        assert advertisers is not None or not self.needs_advertiser
        names = advertisers if self.needs_advertiser and advertisers is not None else np.full(len(buckets), "")
        margins = {name: head.margins(buckets) for name, head in self.all_heads.items()}
        variance = sum(
            (head.deviations(buckets) ** 2 for head in self.heads.values() if head.spread), np.zeros(len(buckets))
        )
        windows, units = self.advertisers.windows_of(names), self.advertisers.units_of(names)
        results = {output: np.empty(len(buckets)) for output in self.outputs}
        for window_days in np.unique(windows).tolist():
            own = windows == window_days
            found = self._estimates(
                {name: each[own] for name, each in margins.items()}, np.sqrt(variance[own]), window_days, units[own]
            )
            for output, values in results.items():
                values[own] = found[output]
        return results

    def _estimates(
        self, margins: dict[str, np.ndarray], deviation: Any, window_days: float, unit: Any
    ) -> dict[str, Any]:
        """For one click or for an array of them, all with one window."""
        sales, logit, reach = self.sales, margins["conversion"][..., 0], _Z90 * deviation
        chances = {"conversion": sigmoid(np.array([logit, logit - reach, logit + reach]))}
        if "share" in margins:
            chances["share"] = sigmoid(margins["share"][..., 0])
        p = self._combine(chances)
        found: dict[str, Any] = {}
        if self.cuts_at_windows or (sales and sales.heads):
            buckets = self.buckets_for(window_days)
            inside = buckets.masses(margins["conversion"]) * buckets.inside
            first = p[0][..., None] * inside
            p = p * inside.sum(axis=-1)
        if sales and sales.heads:
            repeats = buckets.repeats(first, margins)
            orders = p[0] if repeats is None else p[0] + repeats.sum(axis=-1)
            found["expected_conversions"] = orders * sales.kept(TAKEN_BACK, margins)
            if VALUE in margins:
                found["expected_value"] = (
                    unit * buckets.revenue(first, repeats, margins) * sales.kept(REFUNDED, margins)
                )
        elif sales:
            found = {"expected_conversions": p[0] * sales.orders_per_converter, "expected_value": p[0] * unit}
        return found | {"p_conversion": p[0], "p_low": p[1], "p_high": p[2]}

    def buckets_for(self, window_days: float) -> Buckets:
        if window_days not in self._buckets_by_window:
            shape = self.heads["conversion"].shape
            self._buckets_by_window[window_days] = Buckets(self.loss.edges_days, shape, window_days, self.sales)
        return self._buckets_by_window[window_days]

    def _combine(self, chances: dict[str, Any]) -> Any:
        """The rule from the heads' probabilities to the prediction, for one click or for an array of them."""
        share = chances.get("share", self.share_seen)
        return chances["conversion"] if share is None else np.minimum(chances["conversion"] / share, RATIO_CAP)

    def check(self, row: Mapping[str, Any]) -> list[str]:
        """What looks wrong with a row's keys. It is for tests and start-up: a bid never guesses."""
        column = self.advertisers.column
        lacks_advertiser = column and self.needs_advertiser and find(row, column) is ABSENT
        return self.features.check(row) + [f"The row has no '{column}', which names its advertiser."] * bool(
            lacks_advertiser
        )

    def explain(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Each token's weight in the log-odds, and its share of all the weights' sizes, largest first."""
        head, p = self.heads["conversion"], self.predict(row)
        buckets = np.array(self.features.buckets(row), np.int32)
        weights = head.weights_at(buckets)[:, 0].astype(float)
        explained = shares(self.features.describe(row), weights, float(head.intercepts[0]), p)
        was_seen = dict(zip(self.features.tokens, np.isin(buckets, head.buckets).tolist(), strict=True))
        for part in explained["tokens"]:
            token = tuple(part["fields"])
            part |= {"given": self.features.as_given(row, token), "seen": was_seen[token]}
        return {"p_conversion": p} | explained

    def prepare(self) -> None:
        """Builds the lookup tables now, not during the first bid."""
        row = dict.fromkeys(filter(None, [*self.features.fields, self.advertisers.column]))
        self.predict(row)
        self.estimate(row)

    @cached_property
    def _tables(self) -> dict[str, tuple[float, memoryview, Any]]:
        """Each head's intercept, rows and weights. Indexing a memory view costs a fraction of indexing an array."""
        return {
            name: (float(head.intercepts[0]), head.table[0].data, head.table[1][:, 0].copy().data)
            for name, head in self.heads.items()
        }

    @cached_property
    def _table(self) -> stored_heads.Table:
        return stored_heads.Table(self.all_heads, len(self.features.tokens))

    @cached_property
    def _buckets_by_window(self) -> dict[float, Buckets]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CACHES}

    def to_artifact(self) -> Artifact:
        sales = self.sales and {part.name: getattr(self.sales, part.name) for part in fields(Sales)} | {
            "heads": list(self.sales.heads)
        }
        description = {
            "features": asdict(self.features),
            "heads": list(self.heads),
            "share_seen": self.share_seen,
            "method": self.method,
            "as_of": times.show(self.as_of),
            "window_days": self.window_days,
            "loss": asdict(self.loss),
            "settings": asdict(self.settings),
            "fit": asdict(self.fit),
            "learned": [asdict(each) for each in self.learned],
            "advertisers": asdict(self.advertisers),
            "sales": sales,
        }
        version = FORMAT_WITH_WINDOWS if self.cuts_at_windows else FORMAT_VERSION
        return Artifact(self.KIND, description, stored_heads.to_arrays(self.all_heads), version)

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> "ConversionModel":
        stored, arrays, sales = artifact.description, artifact.arrays, artifact.description.get("sales")
        if sales:
            curves = {name: Curve(*curve) for name, curve in sales["curves"].items()}
            sales = Sales(**sales | {"heads": stored_heads.from_arrays(sales["heads"], arrays), "curves": curves})
        return cls(
            Features.from_json(stored["features"]),
            stored_heads.from_arrays(stored["heads"], arrays),
            stored["share_seen"],
            times.parse(stored["as_of"]),
            stored["window_days"],
            LossRecord(**stored["loss"]),
            Settings(**stored["settings"]),
            FitRecord(**stored["fit"]),
            [FieldRecord(**each) for each in stored.get("learned", [])],
            Advertisers(**stored.get("advertisers", {"column": None, "window_days": stored["window_days"]})),
            sales,
        )
