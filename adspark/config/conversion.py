"""The sections of a conversion config."""

import math
import zoneinfo
from dataclasses import replace
from datetime import date
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from adspark import times
from adspark.config.base import DataPath, Section, Spelling, Table
from adspark.errors import nearest
from adspark.serving.conversion import Settings
from adspark.serving.features import Features
from adspark.serving.rows import plain_name
from adspark.serving.values import NULL_CATEGORIES

MAX_BITS = 28
MAX_TOKENS = 1000
CRITEO_NUMERIC = tuple(f"i{k}" for k in range(1, 9))
CRITEO_CATEGORICAL = tuple(f"c{k}" for k in range(1, 10))
LABELS = ("converted", "delay_days", "elapsed_days")

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]


def known_zone(name: str) -> str:
    zones = {zone.lower(): zone for zone in zoneinfo.available_timezones() if "/" in zone or zone == "UTC"}
    if name.lower() not in zones:
        raise ValueError(
            f"unknown time zone '{name}'. Use a name such as America/New_York. {nearest(name, zones.values())}"
        )
    return zones[name.lower()]


Instant = Annotated[int, BeforeValidator(lambda time: times.of(time))]


class Log(Table):
    time: str
    user: str | None = None
    advertiser: str | None = None
    id: str | None = None
    # How long an id is remembered. Without a bound, every job would have to read the whole log. A page that is opened
    # again sends its order again, weeks later.
    duplicate_days: Positive = 90
    received: str | None = None
    time_format: str | None = None
    end_of_day: bool = False
    time_zone: Annotated[str, AfterValidator(known_zone)] = "UTC"

    @property
    def time_columns(self) -> list[str]:
        return list(filter(None, [self.time, self.received]))

    @property
    def number_columns(self) -> list[str]:
        return []

    @property
    def key_columns(self) -> list[str]:
        """Those that an event is made from. The time comes first."""
        return [*self.time_columns, *filter(None, [self.user, self.advertiser, self.id]), *self.number_columns]


class Clicks(Log):
    duplicate_days: Positive = 30  # clicks are many, and most copies come from exports that overlap
    campaign: str | None = None
    conversion_time: str | None = None
    weight: str | None = None

    @property
    def time_columns(self) -> list[str]:
        return [*super().time_columns, *filter(None, [self.conversion_time])]

    @property
    def number_columns(self) -> list[str]:
        return list(filter(None, [self.weight]))


class Store(Section):
    path: DataPath
    retention_days: Annotated[float, Field(ge=1, le=36_500)] = 400  # a year, and a window for its last clicks


class Attribution(Section):
    window_days: Annotated[float, Field(ge=0.001, le=366)] = 30


class FeatureSection(Section):
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    crosses: tuple[Annotated[tuple[str, ...], Field(min_length=2)], ...] = ()
    bits: Annotated[int, Field(ge=1, le=MAX_BITS)] = 24

    @property
    def definition(self) -> Features:
        return Features(self.categorical, self.numeric, self.crosses, self.bits)

    def in_dialect(self, table: Table) -> Features:
        return replace(self.definition, missing=(*NULL_CATEGORIES, *table.missing), decimal=table.decimal)

    @model_validator(mode="after")
    def _tokens_are_distinct(self) -> Self:
        tokens, seen = self.definition.tokens, set()
        if len(tokens) > MAX_TOKENS:
            raise ValueError(f"{len(tokens):,} tokens a row is over the limit of {MAX_TOKENS:,}. Use fewer crosses.")
        for token in tokens:
            if (key := frozenset(map(plain_name, token))) in seen:
                raise ValueError(f"'{' × '.join(token)}' is listed twice. Keep one.")
            seen.add(key)
        return self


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
    cpa: Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)] | str
    p_click: Annotated[float, Field(ge=0, le=1, strict=True)] | str


class Stretch(Section):
    """A period that the user knows about, of one advertiser or of all."""

    start: Instant
    end: Instant = times.LATEST
    advertiser: Spelling | None = None

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if self.start >= self.end:
            raise ValueError("`start` must be before `end`, which is not included.")
        return self


class Checks(Section):
    max_invalid_share: Share = 0.01
    missing_data: bool = True
    quiet_days: tuple[date, ...] = ()
    quiet: tuple[Stretch, ...] = ()
    broken: tuple[Stretch, ...] = ()
    leaks: bool = True
    copies: bool = True
    time_zones: bool = True


class Gate(Section):
    recent_days: Positive = 3
    max_mean_shift: Positive = 0.1
    max_click_shift: Positive = 0.25
    max_loss_increase: Annotated[float, Field(ge=0)] = 0.01


class Monitor(Section):
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)] = 0.01
    overall_tolerance: Annotated[float, Field(ge=0, lt=1)] = 0.1
    advertiser_tolerance: Annotated[float, Field(ge=0, lt=1)] = 0.2
    campaign_tolerance: Annotated[float, Field(ge=0, lt=1)] = 0.3


class Config(Section):
    clicks: Clicks
    conversions: Log | None = None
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
        return self.attribution.window_days

    @property
    def history_days(self) -> float:
        """A small log gets more: see `adspark.conversion.history`."""
        return self.training.history_days or 1.5 * self.window_days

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
        return {"clicks": self.clicks} | ({"conversions": self.conversions} if self.conversions else {})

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
        leaks = {plain_name(name) for name in (*LABELS, clicks.conversion_time or "converted")}
        for name in self.features.definition.fields:
            if plain_name(name) in leaks:
                raise ValueError(
                    f"'{name}' is a leak: it is not known when a click is bid on. Take it out of [features]."
                )
        return self
