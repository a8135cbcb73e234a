"""The sections that set how strict the checks, the gate and the monitor are."""

from datetime import date
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from adspark import times
from adspark.config.base import Positive, Section, Share, Spelling

Instant = Annotated[int, BeforeValidator(lambda time: times.of(time))]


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
    new_units: tuple[Stretch, ...] = ()
    units: bool = True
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
