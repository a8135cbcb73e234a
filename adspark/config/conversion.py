"""A conversion config: its sections together, and what follows from them."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from adspark.config.base import Positive, Section, beside_config
from adspark.config.checks import Checks, Gate, Monitor
from adspark.config.features import FeatureSection
from adspark.config.logs import LONGEST_WINDOW, SHORTEST_WINDOW, Clicks, Conversions, Log, Refunds, Store, Window
from adspark.serving.advertisers import Advertisers, name_of
from adspark.serving.conversion import Settings
from adspark.serving.features import Features
from adspark.serving.rows import plain_name

CRITEO_NUMERIC = tuple(f"i{k}" for k in range(1, 9))
CRITEO_CATEGORICAL = tuple(f"c{k}" for k in range(1, 10))
LABELS = ("converted", "delay_days", "elapsed_days")


class Attribution(Section):
    window_days: Window = 30
    # By advertiser, or a table's path until `adspark.conversion.windows` has read it
    windows: dict[str, float] | str = Field(default_factory=dict)
    count: Annotated[Literal["first", "every"], BeforeValidator(lambda word: str(word).strip().lower())] = "first"

    @field_validator("windows", mode="before")
    @classmethod
    def _by_advertiser(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, str):
            return beside_config(given, info)
        if not isinstance(given, dict):
            raise ValueError("give days by advertiser, as in { acme = 7 }, or the path of a table.")
        return checked_windows(given.items())


def checked_windows(pairs: Iterable[tuple[Any, Any]]) -> dict[str, float]:
    windows: dict[str, float] = {}
    for advertiser, days in pairs:
        name = name_of(advertiser)
        if isinstance(days, bool) or not isinstance(days, int | float) or not SHORTEST_WINDOW <= days <= LONGEST_WINDOW:
            raise ValueError(
                f"the window of {name!r} is {days!r:.80}. Give days, from {SHORTEST_WINDOW} to {LONGEST_WINDOW}."
            )
        if windows.setdefault(name, float(days)) != days:
            raise ValueError(f"{name!r} has two windows. Keep one.")
    return windows


class Training(Section):
    method: str = "dfm"
    history_days: Positive | None = None
    half_life_days: Annotated[float, Field(gt=0)] | None = None
    l2: Positive | None = None
    delay_l2: Positive | None = None
    tau_days: Positive | None = None
    keep_pending: Annotated[float, Field(gt=0, le=1)] = 1.0
    tolerance: Annotated[float, Field(gt=0, le=1e-4)] = 1e-6
    max_passes: Annotated[int, Field(ge=1)] = 400
    partitions: Annotated[int, Field(ge=1, le=100_000)] | None = None


class Bidding(Section):
    cpa: Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)] | str | None = None
    target_roas: Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)] | str | None = None
    p_click: Annotated[float, Field(ge=0, le=1, strict=True)] | str

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if (self.cpa is None) == (self.target_roas is None):
            raise ValueError("give either `cpa` or `target_roas`.")
        return self


class Config(Section):
    clicks: Clicks
    conversions: Conversions | None = None
    refunds: Refunds | None = None
    store: Store | None = None
    attribution: Attribution = Attribution()
    features: FeatureSection = FeatureSection()
    training: Training = Training()
    bidding: Bidding | None = None
    checks: Checks = Checks()
    gate: Gate = Gate()
    monitor: Monitor = Monitor()

    @property
    def window_days(self) -> float:
        """The longest."""
        return max([self.attribution.window_days, *self.windows.values()])

    @property
    def windows(self) -> dict[str, float]:
        """Those that differ from the usual one."""
        given = self.attribution.windows
        assert isinstance(given, dict), "the table of windows has not been read"
        return {name: days for name, days in given.items() if days != self.attribution.window_days}

    @property
    def advertisers(self) -> Advertisers:
        return Advertisers(self.clicks.advertiser, self.attribution.window_days, self.windows)

    @property
    def refund_days(self) -> float:
        return self.refunds.window_days if self.refunds else 0.0

    @property
    def counts_every(self) -> bool:
        return self.attribution.count == "every"

    @property
    def value_columns(self) -> dict[str, str]:
        """By side."""
        named = {"clicks": self.clicks.conversion_value}
        named |= {
            side: log.value for side, log in [("conversions", self.conversions), ("refunds", self.refunds)] if log
        }
        return {side: name for side, name in named.items() if name}

    @property
    def has_values(self) -> bool:
        return bool(self.value_columns.keys() - {"refunds"})

    @property
    def has_sales(self) -> bool:
        """Whether more is wanted of a click than its first conversion's time."""
        return self.has_values or self.counts_every or self.refunds is not None

    @property
    def history_days(self) -> float:
        """A small log gets more: see `adspark.conversion.history`."""
        return self.training.history_days or 1.5 * max(self.window_days, self.refund_days)

    @property
    def half_life_days(self) -> float:
        """For a method whose weights don't drift."""
        return self.training.half_life_days or 0.7 * self.window_days

    @property
    def tau_days(self) -> float:
        return self.training.tau_days or 0.7 * self.window_days

    @property
    def l2(self) -> float:
        """Unless stated it is Chapelle's rule, the mean of ‖x‖², which is the number of tokens in a row."""
        return self.training.l2 or float(max(len(self.features.definition.tokens), 1))

    def settings(self, drifts: bool, learns_l2: bool) -> Settings:
        half_life = self.half_life_days if math.isfinite(self.half_life_days) and not drifts else None
        filled: dict[str, Any] = {"history_days": self.history_days, "half_life_days": half_life}
        filled |= {"tau_days": self.tau_days, "l2": None if learns_l2 else self.l2}
        return Settings(**self.training.model_dump(exclude={"partitions"}) | filled)

    @property
    def model_features(self) -> Features:
        """Those of a model that is trained with this config."""
        return self.features.in_dialect(self.clicks)

    @property
    def logs(self) -> dict[str, Log]:
        sections = {"clicks": self.clicks, "conversions": self.conversions, "refunds": self.refunds}
        return {side: section for side, section in sections.items() if section}

    @property
    def paths(self) -> list[str]:
        return [log.path for log in self.logs.values() if log.path]

    def with_training(self, **changes: Any) -> "Config":
        return self.model_copy(update={"training": self.training.model_copy(update=changes)})

    @model_validator(mode="before")
    @classmethod
    def _criteo_defaults(cls, values: Any) -> Any:
        clicks = values.get("clicks") if isinstance(values, dict) else None
        if not isinstance(clicks, dict) or str(clicks.get("format")).lower() != "criteo":
            return values
        columns = {"time": "click_time", "conversion_time": "conversion_time", "campaign": "c3"}
        features = values.get("features", {})
        if isinstance(features, dict) and not {"categorical", "numeric"} & set(features):
            features = {"categorical": CRITEO_CATEGORICAL, "numeric": CRITEO_NUMERIC} | features
        return values | {"clicks": columns | {"time_format": "epoch_seconds"} | clicks, "features": features}

    @model_validator(mode="after")
    def _logs_can_be_matched(self) -> Self:
        clicks, conversions = self.clicks, self.conversions
        if (conversions is None) == (clicks.conversion_time is None):
            raise ValueError("give either [conversions] or, for a log that is already joined, clicks.conversion_time.")
        if conversions is not None:
            if not (clicks.user and conversions.user):
                raise ValueError("clicks.user and conversions.user are needed to match the logs. Add both.")
            if (clicks.advertiser is None) != (conversions.advertiser is None):
                raise ValueError(
                    "only one log has `advertiser`. Give it in both [clicks] and [conversions], or neither."
                )
        leaks = {plain_name(name) for name in filter(None, (*LABELS, clicks.conversion_time, clicks.conversion_value))}
        for name in self.features.definition.fields:
            if plain_name(name) in leaks:
                raise ValueError(
                    f"'{name}' is a leak: it is not known when a click is bid on. Take it out of [features]."
                )
        return self

    @model_validator(mode="after")
    def _sales_can_be_followed(self) -> Self:
        clicks, orders = self.clicks, self.conversions or self.clicks
        if self.conversions and clicks.conversion_value:
            raise ValueError("clicks.conversion_value is for a log that is already joined. Use conversions.value.")
        if self.attribution.windows and not clicks.advertiser:
            raise ValueError("attribution.windows needs to know each click's advertiser. Add `advertiser` to the logs.")
        if self.bidding and self.bidding.target_roas is not None and not self.has_values:
            raise ValueError("bidding.target_roas needs the orders' values. Add conversions.value.")
        if self.refunds:
            side = "conversions" if self.conversions else "clicks"
            if not orders.id:
                raise ValueError(f"[refunds] are matched to orders by their id. Add {side}.id.")
            if (orders.advertiser is None) != (self.refunds.advertiser is None):
                raise ValueError(f"only one log has `advertiser`. Give it in both [{side}] and [refunds], or neither.")
            if self.refunds.value and not self.has_values:
                raise ValueError(
                    "refunds.value needs the orders' values, to tell a whole refund from a part. Add "
                    "conversions.value, or leave it out, and every refund takes its whole order back."
                )
        return self
