"""The verdict: for each advertiser, the stretches in which its conversions are known. Models learn only from those."""

import itertools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from adspark import times
from adspark.config.checks import Stretch
from adspark.config.conversion import Config
from adspark.conversion.checks import clocks, copies, uploads
from adspark.conversion.checks.counts import Counts
from adspark.conversion.checks.incidents import ALARM_LASTS, TOO_EARLY, Incident
from adspark.conversion.checks.search import Search

_WORTH_A_WORD = 2 * times.DAY  # of waiting for an upload


class Piece(NamedTuple):
    """For a unit's clicks from `start` up to `end`: until when conversions are known, and the gap before that."""

    start: int
    end: int
    known_until: int
    gap_start: int
    gap_end: int  # the same as its start, if there is none
    is_left_out: bool


@dataclass(frozen=True)
class Verdict:
    as_of: int
    unit_name: str
    incidents: tuple[Incident, ...] = ()
    doubts: tuple[Incident, ...] = ()  # too old or too early to be news, but a model must not learn from them

    @property
    def for_fitting(self) -> "Verdict":
        return Verdict(self.as_of, self.unit_name, (*self.incidents, *self.doubts))

    @property
    def older(self) -> list[Incident]:
        """Those before the days that every job judges."""
        return [each for each in self.doubts if each.kind != TOO_EARLY]

    @property
    def including_older(self) -> "Verdict":
        return Verdict(self.as_of, self.unit_name, (*self.incidents, *self.older))

    @property
    def reported(self) -> list[Incident]:
        """Alarms first. The wait for today's upload is no news."""
        news = [
            each for each in self.incidents if each.kind != "not uploaded" or self.as_of - each.start > _WORTH_A_WORD
        ]
        return sorted(news, key=lambda each: (not each.is_alarm, each.unit is not None, each.unit or "", each.start))

    @property
    def alarms(self) -> list[str]:
        return [self.describe(each) for each in self.reported if each.is_alarm]

    def describe(self, incident: Incident) -> str:
        return incident.describe(self.unit_name, self.as_of)

    def to_json(self) -> list[dict[str, Any]]:
        return [each.to_json(self.unit_name, self.as_of) for each in self.reported]

    def pieces(self, window: int) -> dict[str | None, list[Piece]]:
        """For each unit with incidents of its own, and under None for all the others."""
        hiding = [each for each in self.incidents if each.hides_conversions]
        own: dict[str | None, list[Incident]] = {None: []}
        for each in hiding:
            own.setdefault(each.unit, []).append(each)
        shared = own.pop(None)
        own[None] = []
        return {unit: _pieces([*shared, *found], self.as_of, window) for unit, found in own.items()}


def _pieces(incidents: list[Incident], as_of: int, window: int) -> list[Piece]:
    """Clicks inside a stretch are left out. An earlier click has one gap, over all the stretches in its window."""
    stretches: list[list[int]] = []
    for start, end in sorted((each.start - each.margin, each.end + each.margin) for each in incidents):
        if stretches and start <= stretches[-1][1]:
            stretches[-1][1] = max(stretches[-1][1], end)
        elif start < as_of:
            stretches.append([start, end])
    known_until = stretches.pop()[0] if stretches and stretches[-1][1] >= as_of else as_of
    cuts = {0, known_until, times.LATEST} | {time for start, end in stretches for time in (start - window, start, end)}
    edges = sorted(cut for cut in cuts if cut >= 0)
    pieces = []
    for first, end in itertools.pairwise(edges):
        is_left_out = first >= known_until or any(start <= first < stop for start, stop in stretches)
        ahead = [stretch for stretch in stretches if first < stretch[0] <= first + window]
        gap = (ahead[0][0], ahead[-1][1]) if ahead else (known_until, known_until)
        pieces.append(Piece(first, end, known_until, *gap, is_left_out))
    return pieces


def judge(counts: Counts, config: Config) -> Verdict:
    """Raises where no choice of stretches would make the labels right."""
    checks, as_of = config.checks, counts.grid.end
    found = [_stated(stretch) for stretch in checks.broken if stretch.start < as_of and stretch.end > counts.grid.start]
    if config.conversions and checks.time_zones:
        found += clocks.zone_incidents(counts)
    if config.conversions and checks.copies:
        found += copies.incidents(counts)
    found += _not_uploaded(counts)
    if checks.missing_data and len(counts.clicks):
        found += Search(counts, config, found).incidents()
    incidents = tuple(_aged(each, as_of) for each in found if each.kind != TOO_EARLY)
    return Verdict(as_of, counts.unit_name, incidents, tuple(each for each in found if each.kind == TOO_EARLY))


def with_older(verdict: Verdict, whole: Counts, recent_from: int, config: Config) -> Verdict:
    """The days before those of the verdict are judged apart, so that the length of a history changes no alarm."""
    if whole.grid.start >= recent_from:
        return verdict
    found = (each for each in judge(whole, config).incidents if each.start < recent_from)
    older = (replace(each, end=min(each.end, recent_from), is_alarm=False) for each in found)
    return replace(verdict, doubts=(*verdict.doubts, *older))


def _stated(stretch: Stretch) -> Incident:
    return Incident(stretch.advertiser, "stated", stretch.start, stretch.end, "checks.broken says so.", False)


def _aged(incident: Incident, as_of: int) -> Incident:
    return replace(incident, is_alarm=incident.is_alarm and incident.end > as_of - ALARM_LASTS)


def _not_uploaded(counts: Counts) -> list[Incident]:
    """An advertiser whose conversions have not begun to arrive is taken to be as late as the middle one of the rest."""
    as_of = counts.grid.end
    found = {name: uploads.incident(name, arrivals, as_of) for name, arrivals in counts.arrivals.groupby("advertiser")}
    by_start = sorted(found.values(), key=lambda incident: incident.start if incident else as_of)
    middle = by_start[(len(by_start) - 1) // 2] if by_start else None
    if middle and all(each and (each.start, each.kind) == (middle.start, middle.kind) for each in by_start):
        return [replace(middle, unit=None)]
    newcomers = sorted(set(counts.clicks["unit"]) - set(found)) if middle else []
    assumed = [replace(middle, unit=name, kind="not uploaded", is_alarm=False) for name in newcomers if middle]
    return [*filter(None, found.values()), *assumed]
