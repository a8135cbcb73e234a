"""The sections that say where a log of events is, and how it is written."""

import zoneinfo
from typing import Annotated

from pydantic import AfterValidator, Field

from adspark.config.base import DataPath, Positive, Section, Table
from adspark.errors import nearest

SHORTEST_WINDOW, LONGEST_WINDOW = 0.001, 366  # days
Window = Annotated[float, Field(ge=SHORTEST_WINDOW, le=LONGEST_WINDOW)]


def known_zone(name: str) -> str:
    zones = {zone.lower(): zone for zone in zoneinfo.available_timezones() if "/" in zone or zone == "UTC"}
    if name.lower() not in zones:
        raise ValueError(
            f"unknown time zone '{name}'. Use a name such as America/New_York. {nearest(name, zones.values())}"
        )
    return zones[name.lower()]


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
    conversion_value: str | None = None
    weight: str | None = None

    @property
    def time_columns(self) -> list[str]:
        return [*super().time_columns, *filter(None, [self.conversion_time])]

    @property
    def number_columns(self) -> list[str]:
        return list(filter(None, [self.weight]))


class Conversions(Log):
    value: str | None = None


class Refunds(Log):
    id: str  # the order's
    value: str | None = None
    window_days: Window = 30


class Store(Section):
    path: DataPath
    retention_days: Annotated[float, Field(ge=1, le=36_500)] = 400  # a year, and a window for its last clicks
