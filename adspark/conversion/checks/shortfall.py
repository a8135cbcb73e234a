"""Finds the stretches in which conversions fell short of what their clicks should have brought.

A fault strikes by the time of the conversion: when a tag dies, last week's clicks stop converting along with today's.
A real change strikes by the time of the click. So each shortfall is laid out both ways, and goes to whichever explains
it better. Evidence is a log-likelihood ratio, divided by how much more than chance the counts usually vary.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from adspark.conversion.checks.expectation import Cohorts

SILENT = 0.1  # a share of what was due; a dead tag may still leak a few conversions
_SHORT = 0.65  # a smaller loss can't be told from the usual drift of a rate
_SHORT_FOR_LONG, _LONG_DAYS = 0.55, 30  # and a rate drifts further in a month
# A silence up to the cut-off is one chance to be wrong. Any other stretch is one of thousands, and needs more.
_MORE_FOR_ANY_STRETCH = 3.0
_UNMATCHED_RISE = 3.0  # times the usual number of conversions that match no click
_AGAINST_SILENCE = 3.0  # the lead that a real change needs over a fault, to explain a silence: 20 to 1
_FOR_PARTIAL_LOSS = 5.0  # and that a fault needs over a real change, to explain anything less
_PEAK = 1.3  # times the usual, as in a sale: no standard for other days
_STEP_SHOCK = 0.1  # however large the counts, a step's are this far from any expectation
_MADE_UP = 0.5  # the share of a shortfall which, if it turns up just beside it, shows that nothing was lost
_BESIDE_DAYS = 2
_MOST_STRETCHES = 6  # any more are this advertiser's habit
_BASELINE_WEEKS = 4
# A model follows a fall within days. So the first days of one that may yet prove to be a fault are kept from it.
_WAITING_DAYS, _WORTH_WAITING = 2, 7.0

Expect = Callable[[Cohorts, Cohorts], np.ndarray]  # learns from the first, and gives the cells due in the second


class Shortfall(NamedTuple):
    first: int
    end: int
    seen: float
    due: float
    went_unmatched: bool = False  # the conversions came, but matched no click
    is_habit: bool = False  # it has been silent for about as long before, and then caught up
    is_too_early: bool = False  # to tell a fault from a real change


class Judge(NamedTuple):
    expect: Expect
    unmatched: np.ndarray | None  # by step: the conversions that matched no click
    steps_a_day: int
    enough: float  # evidence, for a silence up to the cut-off

    def find(self, cohorts: Cohorts) -> list[Shortfall]:
        """Conversions that went unmatched first, then silences, then partial losses. Each is judged without those
        before it."""
        found, steps = [], len(cohorts.clicks)
        deferred: list[int] = []  # the lengths of silences that lost nothing
        waiting = None
        if lost := self._gone_unmatched(cohorts):
            found.append(lost)
            cohorts = cohorts.without(lost.first - 1, lost.end + 1)
        for most in (SILENT, _SHORT):
            if most == _SHORT:
                cohorts = _without_peaks(cohorts, self.expect(cohorts, cohorts), self.steps_a_day)
            while len(found) + len(deferred) < 2 * _MOST_STRETCHES and (stretch := self._worst(cohorts, most)):
                without = cohorts.without(stretch[0] - 1, stretch[1] + 1)
                cells = self.expect(without, cohorts)
                shortfall = self._weigh(cohorts, without, cells, *stretch)
                if shortfall is None or shortfall.is_too_early:
                    waiting = shortfall or waiting
                    break
                if _was_made_up(cohorts, cells, shortfall, self.steps_a_day):
                    deferred.append(shortfall.end - shortfall.first)
                    cohorts = without.without(shortfall.end, shortfall.end + _BESIDE_DAYS * self.steps_a_day)
                else:
                    found.append(shortfall)
                    cohorts = without
        if len(found) > _MOST_STRETCHES:
            deferred += [each.end - each.first for each in found if each.end < steps]
            found = [each for each in found if each.end == steps]
        found = [each._replace(is_habit=each.end - each.first <= 1.5 * max(deferred, default=0)) for each in found]
        return [*found, waiting] if waiting else found

    def _worst(self, cohorts: Cohorts, most: float) -> tuple[int, int] | None:
        """The stretch with most evidence beyond what it needs. Steps that expect nothing are taken in at its end."""
        seen, due = cohorts.by_conversion(cohorts.seen), cohorts.by_conversion(self.expect(cohorts, cohorts))
        surplus = _scan(seen, due, most) - self.enough - _MORE_FOR_ANY_STRETCH
        if most == SILENT:
            surplus[:, -1] += _MORE_FOR_ANY_STRETCH
        if surplus.max() < -1:  # the stretch itself has lowered what is due, so it may gain a little when it is weighed
            return None
        firsts, ends = np.nonzero(surplus >= surplus.max() - 1e-6)
        return int(firsts.max()), int(ends.max())

    def _weigh(self, cohorts: Cohorts, without: Cohorts, cells: np.ndarray, first: int, end: int) -> Shortfall | None:
        """None unless the stretch is a fault. `cells` are what was due, going by the steps `without` it."""
        seen, due, week = cohorts.by_conversion(cohorts.seen), cohorts.by_conversion(cells), 7 * self.steps_a_day
        inside, due_inside = seen[first:end].sum(), due[first:end].sum()
        outside, due_outside = seen.sum() - inside, due.sum() - due_inside
        is_silent = inside <= SILENT * due_inside
        if not is_silent:  # the rest may be what is odd, as in a sale, so the usual level before must bear it out
            level, onset = min(_usual_level(seen[:first], due[:first], week), 1.0), slice(first, min(first + week, end))
            due_inside *= level
            is_sudden = seen[onset].sum() <= _SHORT * level * due[onset].sum()  # as a rate that drifts down is not
            most = np.interp((end - first) / self.steps_a_day, [7, _LONG_DAYS], [_SHORT, _SHORT_FOR_LONG])
            if inside > most * due_inside or not is_sudden:
                return None
        dispersion = _dispersion(seen[without.judged], due[without.judged])
        evidence = _scan(np.array([inside, outside]), np.array([due_inside, due_outside]), 1.0)[0, 1] / dispersion
        is_young = end == len(seen) and end - first <= _WAITING_DAYS * self.steps_a_day
        undecided = (
            Shortfall(first, end, inside, due_inside, is_too_early=True)
            if is_young and evidence >= _WORTH_WAITING
            else None
        )
        if evidence < self.enough + _MORE_FOR_ANY_STRETCH * (not is_silent or end < len(seen)):
            return undecided

        by_conversion = _scan(seen, due, 1.0)[first, end]
        by_click = _scan(cohorts.seen.sum(axis=1), cells.sum(axis=1), 1.0)[:end, first + 1 :].max()
        lead = (by_conversion - by_click) / dispersion
        # Where all conversions come at once the two can't differ. Then only a silence is taken for a fault.
        is_surely_silent = inside + 2 * np.sqrt(inside) <= SILENT * due_inside
        is_fault = lead > (-_AGAINST_SILENCE if is_surely_silent else _FOR_PARTIAL_LOSS)
        return Shortfall(first, end, inside, due_inside) if is_fault else undecided

    def _gone_unmatched(self, cohorts: Cohorts) -> Shortfall | None:
        """A stretch in which far more conversions matched no click, while about as many were missing from the clicks.

        Lost clicks leave their conversions unmatched too, but then none are due. At the start of the log many are
        unmatched because their clicks are older, so a stretch is compared only with what came before it.
        """
        if self.unmatched is None:
            return None
        seen, unmatched = cohorts.by_conversion(cohorts.seen), self.unmatched * cohorts.judged
        start = min(cohorts.converted.shape[1] // 2, len(seen) // 2)
        # Read as a shortfall: the matched ones fall short of their usual share of all conversions.
        evidence = _scan(seen[start:], (seen + unmatched)[start:], _SHORT, other=unmatched[start:])
        evidence[: 7 * self.steps_a_day] = 0
        if evidence.max() < self.enough + _MORE_FOR_ANY_STRETCH:
            return None
        firsts, ends = np.nonzero(evidence >= evidence.max() - 1e-6)
        first, end = start + int(firsts.max()), start + int(ends.max())
        due = cohorts.by_conversion(self.expect(cohorts.without(first - 1, end + 1), cohorts))[first:end].sum()
        inside, usual = seen[first:end].sum(), unmatched[start:first].mean() * (end - first)
        rise = unmatched[first:end].sum() - usual
        is_fault = rise >= (_UNMATCHED_RISE - 1) * usual and rise / 3 <= due - inside and inside <= _SHORT * due
        return Shortfall(first, end, inside, due, went_unmatched=True) if is_fault else None


def _without_peaks(cohorts: Cohorts, cells: np.ndarray, steps_a_day: int) -> Cohorts:
    """Days far above the median of their weekday."""
    day = np.arange(len(cohorts.judged))[::-1] // steps_a_day
    seen, due = (np.bincount(day, cohorts.by_conversion(each)) for each in (cohorts.seen, cells))
    usual = due.copy()
    for weekday in range(7):
        busy = (np.arange(len(due)) % 7 == weekday) & (due > 0)
        usual[busy] *= np.median(seen[busy] / due[busy]) if busy.any() else 1
    is_peak = seen > _PEAK * usual + 3 * np.sqrt(usual) + 3
    return replace(cohorts, judged=cohorts.judged & ~is_peak[day])


def _stretches(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[first, end]: the sum inside each stretch, and outside it."""
    so_far = np.append(0, np.cumsum(counts))
    inside = so_far - so_far[:, None]
    return inside, so_far[-1] - inside


def _scan(seen: np.ndarray, due: np.ndarray, most: float, other: np.ndarray | None = None) -> np.ndarray:
    """[first, end]: the evidence that the stretch has a rate of its own, at most `most` times that of the rest.

    If `seen` and the `other` count add up to what is due, it is the evidence for a share of its own.
    """
    (inside, outside), (due_inside, due_outside) = _stretches(seen), _stretches(due)
    short = (due_inside > 1e-6) & (due_outside > 1e-6) & (outside > 0)
    short &= inside * due_outside <= most * outside * due_inside
    evidence = np.zeros(short.shape)
    for counts in [seen] if other is None else [seen, other]:
        overall = max(counts.sum(), 1e-9) / max(due.sum(), 1e-9)
        for count, expected in zip(_stretches(counts), (due_inside, due_outside), strict=True):
            evidence[short] += xlogy(count[short], count[short] / expected[short] / overall)
    return evidence


def _usual_level(seen: np.ndarray, due: np.ndarray, week: int) -> float:
    """Seen ÷ due in the middle one of the last few weeks. With fewer than two weeks to go by, it is zero."""
    number = np.arange(len(seen))[::-1] // week
    sums, sums_due = (np.bincount(number, each, 1) for each in (seen, due))
    levels = np.sort((sums / np.maximum(sums_due, 1e-9))[sums_due >= 1][:_BASELINE_WEEKS])
    return float(levels[(len(levels) - 1) // 2]) if len(levels) > 1 else 0.0


def _dispersion(seen: np.ndarray, due: np.ndarray) -> float:
    """The variance of a step's count over that of chance, from the median change of its error to the next step."""
    busy = due > 0.1 * due.mean() if len(due) else np.zeros(0, bool)
    errors = 2 * (np.sqrt(seen[busy] + 3 / 8) - np.sqrt(due[busy] + 3 / 8))  # Anscombe's: of variance 1 under chance
    if len(errors) < 2:
        return np.inf
    median_change_by_chance = 0.954
    measured = (np.median(np.abs(np.diff(errors))) / median_change_by_chance) ** 2
    return float(max(measured, 1 + _STEP_SHOCK**2 * due[busy].mean()))


def _was_made_up(cohorts: Cohorts, cells: np.ndarray, shortfall: Shortfall, steps_a_day: int) -> bool:
    """As after a holiday, or where conversions carry the time of their batch."""
    surplus = cohorts.by_conversion(cohorts.seen - cells)
    after = surplus[shortfall.end : shortfall.end + _BESIDE_DAYS * steps_a_day].sum()
    just_before = surplus[shortfall.first - 1] if shortfall.first and shortfall.end - shortfall.first == 1 else 0.0
    return bool(max(after, just_before) >= _MADE_UP * (shortfall.due - shortfall.seen))
