"""Looks for shortfalls in each advertiser's conversions, and in those of the whole log."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion.checks import shortfall
from adspark.conversion.checks.counts import Counts
from adspark.conversion.checks.expectation import Cohorts, Pattern, cohorts_of
from adspark.conversion.checks.incidents import TOO_EARLY, Incident
from adspark.conversion.checks.shortfall import Shortfall

_LEAST_CONVERSIONS = 10  # with fewer, no silence of a unit's own could be told from chance
_CLEARLY_DUE = 20  # at the whole log's rate, for a unit that has none to be worth a word
_STILL_ARRIVING = 3.0  # evidence that a unit has its conversions in a stretch where the log at large has not


class Search:
    def __init__(self, counts: Counts, config: Config, earlier: list[Incident]) -> None:
        """The `earlier` incidents' stretches, and those that the config calls quiet, are not judged."""
        self._grid, self._unit_name = counts.grid, counts.unit_name
        self._lags = self._grid.lags(config.window_days)
        self._excused: dict[str | None, list[tuple[int, int]]] = {}
        for day in (times.parse(day.isoformat()) for day in config.checks.quiet_days):
            self._excused.setdefault(None, []).append((day, day + times.DAY))
        for stretch in config.checks.quiet:
            self._excused.setdefault(stretch.advertiser, []).append((stretch.start, stretch.end))
        for incident in earlier:
            self._excused.setdefault(incident.unit, []).append((incident.start, incident.end))

        self._units = {unit: self._cohorts(unit, table) for unit, table in counts.clicks.groupby("unit")}
        self._prior = Pattern.flat(self._lags, self._grid.steps_a_day).fitted_to(self._pooled(self._units.values()))
        self._large = [unit for unit, own in self._units.items() if own.seen.sum() >= _LEAST_CONVERSIONS]
        unmatched = counts.conversions[counts.conversions["status"] == "unmatched"]
        self._unmatched = {name: self._by_step(table) for name, table in unmatched.groupby("advertiser")}
        # Each large unit, and the whole log, is a chance of a false alarm. The monitor has the other half of the rate.
        self._enough = math.log(2 * (len(self._large) + 1) / config.monitor.false_alarm_rate) + 1

    def incidents(self) -> list[Incident]:
        found = self._without_conversions()
        for each in self._in_the_whole_log():
            found.append(self._incident(None, each))
            if not each.is_too_early:
                self._units = {unit: own.without(each.first - 1, each.end + 1) for unit, own in self._units.items()}
        for unit in self._large if self._unit_name else []:
            unmatched = self._unmatched.get(unit) if self._unit_name == "advertiser" else None
            own = self._judge(unmatched).find(self._units[unit])
            found += [self._incident(unit, each) for each in own]
        return found

    def _in_the_whole_log(self) -> list[Shortfall]:
        """Each unit keeps its own rate and delays, so that a shift of traffic between them is no shortfall."""
        small = [own for unit, own in self._units.items() if unit not in self._large and own.seen.sum()]
        parts = [self._units[unit] for unit in self._large] + ([self._pooled(small)] if small else [])
        if not parts:
            return []
        due = [self._expect(part, part) for part in parts]
        pooled = self._pooled(parts)
        at_one_rate = self._prior.expected(pooled)
        worth = np.divide(sum(due), at_one_rate, out=np.zeros(at_one_rate.shape), where=at_one_rate > 0)
        whole = replace(pooled, clicks=pooled.clicks * worth)
        unmatched = sum(self._unmatched.values(), np.zeros(self._grid.steps))
        found = self._judge(unmatched).find(whole)
        return [each for each in found if _is_common(each, parts, due)]

    def _judge(self, unmatched: np.ndarray | None) -> shortfall.Judge:
        return shortfall.Judge(self._expect, unmatched, self._grid.steps_a_day, self._enough)

    def _expect(self, learn_from: Cohorts, cohorts: Cohorts) -> np.ndarray:
        return self._prior.fitted_to(learn_from).expected(cohorts)

    def _without_conversions(self) -> list[Incident]:
        """Nothing shows that their tags ever worked, so they are learned as they are, and named."""
        found = []
        for unit, own in self._units.items():
            if not own.converted.sum() and self._prior.expected(own).sum() >= _CLEARLY_DUE:
                start = self._grid.time(np.flatnonzero(own.clicks[:, 0])[0])
                account = f"none of its {own.clicks[:, 0].sum():,.0f} clicks converted, so its bid is near zero."
                found.append(
                    Incident(unit, "no conversions", start, self._grid.end, account, False, hides_conversions=False)
                )
        return found

    def _incident(self, unit: str | None, found: Shortfall) -> Incident:
        grid, is_silent = self._grid, found.seen <= shortfall.SILENT * found.due
        account = f"{found.seen:,.0f} conversions, where its clicks should have brought about {found.due:,.0f}."
        kind = "silence" if is_silent else "shortfall"
        if found.is_too_early:
            kind = TOO_EARLY
        elif found.went_unmatched:
            kind, account = "unmatched", f"{account} About as many more matched no click: check the user ids."
        elif is_silent and not self._has_conversions_before(unit, found.first):
            kind, account = "late start", f"{account} Its conversions start later than its clicks."
        return Incident(
            unit, kind, grid.time(found.first), grid.time(found.end), account, not found.is_habit, grid.step
        )

    def _has_conversions_before(self, unit: str | None, step: int) -> bool:
        cohorts = self._units.values() if unit is None else [self._units[unit]]
        return any(own.by_conversion(own.converted)[:step].sum() for own in cohorts)

    def _cohorts(self, unit: str, table: pd.DataFrame) -> Cohorts:
        grid = self._grid
        cohorts = cohorts_of(table, grid.steps, self._lags)
        for start, end in [*self._excused.get(None, ()), *self._excused.get(unit, ())]:
            cohorts = cohorts.without((start - grid.start) // grid.step, math.ceil((end - grid.start) / grid.step))
        return cohorts

    def _pooled(self, parts: Iterable[Cohorts]) -> Cohorts:
        """Only the cells that each part has left to judge."""
        clicks, converted = np.zeros((2, self._grid.steps, self._lags))
        for part in parts:
            clicks += part.clicks * part.is_judged
            converted += part.seen
        return Cohorts(clicks, converted, np.ones(self._grid.steps, bool))

    def _by_step(self, table: pd.DataFrame) -> np.ndarray:
        return np.bincount(table["step"], table["count"], self._grid.steps)


def _is_common(found: Shortfall, parts: list[Cohorts], due: list[np.ndarray]) -> bool:
    """Whether the shortfall is there without the units that lost most. One large advertiser's is not everyone's."""
    inside, usual = np.zeros((2, len(parts)))
    for k, (part, cells) in enumerate(zip(parts, due, strict=True)):
        seen, expected = part.by_conversion(part.seen), part.by_conversion(cells)
        inside[k], within = seen[found.first : found.end].sum(), expected[found.first : found.end].sum()
        usual[k] = within * (seen.sum() - inside[k]) / max(expected.sum() - within, 1e-9)
    share = max(found.seen / found.due, shortfall.SILENT / 2)
    for_unharmed = usual * (share - 1) - inside * math.log(share)  # the evidence for its usual rate, against that share
    unharmed = for_unharmed > _STILL_ARRIVING
    others = np.arange(len(parts)) != np.argmax(usual - inside)
    is_one_units = for_unharmed[others].sum() > (-_STILL_ARRIVING if len(parts) > 1 else 0)
    return not is_one_units and usual[unharmed].sum() <= shortfall.SILENT * usual.sum()
