"""What the checks find: stretches of time in which some conversions are not known."""

from dataclasses import dataclass
from typing import Any

from adspark import times

ALARM_LASTS = 3 * times.DAY  # after an incident has ended
TOO_EARLY = "too early to tell"


@dataclass(frozen=True)
class Incident:
    unit: str | None  # None is the whole log
    kind: str
    start: int
    end: int  # at the cut-off or later, it is still going on
    account: str  # what was seen, to follow the name and the dates
    is_alarm: bool  # it is unusual, and going on or just over: someone should look
    margin: int = 0  # left out on each side as well, where the edges are not exact
    hides_conversions: bool = True
    hides_values: bool = False

    def describe(self, unit_name: str, as_of: int) -> str:
        start = times.show(max(self.start, 0))
        dates = f"since {start}" if self.end >= as_of else f"from {start} to {times.show(self.end)}"
        return f"{subject(self.unit, unit_name)}, {dates}: {self.account}"

    def to_json(self, unit_name: str, as_of: int) -> dict[str, Any]:
        return {
            unit_name or "advertiser": self.unit,
            "kind": self.kind,
            "from": times.show(max(self.start, 0)),
            "to": times.show(self.end) if self.end < as_of else None,
            "alarm": self.is_alarm,
            "message": self.describe(unit_name, as_of),
        }


def subject(unit: str | None, unit_name: str) -> str:
    return "The whole log" if unit is None else f"{unit_name.capitalize()} {unit[:80]!r}"
