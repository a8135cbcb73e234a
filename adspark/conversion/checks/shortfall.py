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
_ENOUGH_AT_THE_END = 5.0  # evidence for a silence up to the cut-off, of which there is one to be wrong about
_ENOUGH = 11.0  # for any other stretch, of which there are thousands
_AGAINST_SILENCE = 3.0  # the lead that a real change needs over a fault, to explain a silence: 20 to 1
_FOR_PARTIAL_LOSS = 5.0  # and that a fault needs over a real change, to explain anything less
_PEAK = 1.3  # times the usual, as in a sale: no standard for other days
_STEP_SHOCK = 0.1  # however large the counts, a step's are this far from any expectation
_MADE_UP = 0.5  # the share of a shortfall which, if it turns up just beside it, shows that nothing was lost
_BESIDE_STEPS = 2
_MOST_STRETCHES = 6  # any more are this advertiser's habit
_BASELINE_WEEKS = 4

Expect = Callable[[Cohorts, Cohorts], np.ndarray]  # learns from the first, and gives the cells due in the second


class Shortfall(NamedTuple):
    first: int
    end: int
    seen: float
    due: float
    evidence: float
    went_unmatched: bool  # the conversions came, but matched no click
    is_habit: bool = False  # it has been silent for about as long before, and then caught up


def find(cohorts: Cohorts, expect: Expect, unmatched: np.ndarray | None, steps_a_day: int) -> list[Shortfall]:
    """Silences first, the clearest first, and then partial losses. Each is judged without those before it."""
    found, deferred, week = [], [], 7 * steps_a_day
    for most in (SILENT, _SHORT):
        if most == _SHORT:
            cohorts = _without_peaks(cohorts, expect(cohorts, cohorts), steps_a_day)
        for _ in range(2 * _MOST_STRETCHES):
            stretch = _worst(cohorts, expect(cohorts, cohorts), most)
            if stretch is None:
                break
            without = cohorts.without(stretch[0] - 1, stretch[1] + 1)
            cells = expect(without, cohorts)
            shortfall = _weigh(cohorts, without, cells, *stretch, unmatched, week)
            if shortfall and _was_made_up(cohorts, cells, shortfall):
                deferred.append(shortfall.end - shortfall.first)
                cohorts = cohorts.without(stretch[0] - _BESIDE_STEPS, stretch[1] + _BESIDE_STEPS)
            elif shortfall:
                found.append(shortfall)
                cohorts = without
            else:
                break
    steps = len(cohorts.clicks)
    if len(found) > _MOST_STRETCHES:
        deferred += [each.end - each.first for each in found if each.end < steps]
        found = [each for each in found if each.end == steps]
    return [each._replace(is_habit=each.end - each.first <= 1.5 * max(deferred, default=0)) for each in found]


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


def _scan(seen: np.ndarray, due: np.ndarray, most: float) -> np.ndarray:
    """[first, end]: the evidence that the stretch has a rate of its own, at most `most` times that of the rest."""
    inside, due_inside = (np.subtract.outer(*[np.append(0, np.cumsum(each))] * 2).T for each in (seen, due))
    outside, due_outside = seen.sum() - inside, due.sum() - due_inside
    with np.errstate(all="ignore"):
        rate, rate_outside = inside / due_inside, outside / due_outside
        overall = seen.sum() / due.sum()
        evidence = xlogy(inside, rate / overall) + xlogy(outside, rate_outside / overall)
        is_short = (due_inside > 1e-6) & (due_outside > 1e-6) & (rate <= most * rate_outside)
    return np.where(is_short, np.nan_to_num(evidence), 0.0)


def _worst(cohorts: Cohorts, cells: np.ndarray, most: float) -> tuple[int, int] | None:
    """The stretch with most evidence beyond what it needs. Steps that expect nothing are taken in at its end."""
    seen, due = cohorts.by_conversion(cohorts.seen), cohorts.by_conversion(cells)
    if not seen.sum():
        return None
    surplus = _scan(seen, due, most) - _ENOUGH
    if most == SILENT:
        surplus[:, -1] += _ENOUGH - _ENOUGH_AT_THE_END
    if surplus.max() < 0:
        return None
    firsts, ends = np.nonzero(surplus >= surplus.max() - 1e-6)
    return int(firsts.max()), int(ends.max())


def _weigh(
    cohorts: Cohorts,
    without: Cohorts,
    cells: np.ndarray,
    first: int,
    end: int,
    unmatched: np.ndarray | None,
    week: int,
) -> Shortfall | None:
    """None unless the stretch is a fault. `cells` are what was due, going by the steps `without` it."""
    seen, due = cohorts.by_conversion(cohorts.seen), cohorts.by_conversion(cells)
    inside, due_inside = seen[first:end].sum(), due[first:end].sum()
    is_silent = inside <= SILENT * due_inside
    if not is_silent:  # the rest may be what is odd, as in a sale, so the usual level before it must bear it out
        level, onset = min(_usual_level(seen[:first], due[:first], week), 1.0), slice(first, min(first + week, end))
        due_inside *= level
        is_sudden = seen[onset].sum() <= _SHORT * level * due[onset].sum()  # as a rate that drifts down is not
        if inside > _SHORT * due_inside or not is_sudden:
            return None
    outside, due_outside = seen.sum() - inside, due.sum() - due[first:end].sum()
    dispersion = _dispersion(seen[without.judged], due[without.judged])
    evidence = _scan(np.array([inside, outside]), np.array([due_inside, due_outside]), 1.0)[0, 1] / dispersion
    if evidence < (_ENOUGH_AT_THE_END if is_silent and end == len(seen) else _ENOUGH):
        return None

    by_conversion = _scan(seen, due, 1.0)[first, end]
    by_click = _scan(cohorts.seen.sum(axis=1), cells.sum(axis=1), 1.0)[:end, first + 1 :].max()
    lead = (by_conversion - by_click) / dispersion
    went_unmatched = unmatched is not None and _rose_by(unmatched, first, end, due_inside - inside, week)
    is_surely_silent = inside + 2 * np.sqrt(inside) <= SILENT * due_inside
    # Where all conversions come at once the two can't differ. A silence is then taken for a fault, and the rest not.
    is_fault = went_unmatched or lead > (-_AGAINST_SILENCE if is_surely_silent else _FOR_PARTIAL_LOSS)
    return Shortfall(first, end, inside, due_inside, evidence, went_unmatched) if is_fault else None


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


def _rose_by(counts: np.ndarray, first: int, end: int, lost: float, week: int) -> bool:
    """Whether a stretch has about `lost` more of them than the weeks before it would give."""
    before = counts[max(first - 2 * week, 0) : first]
    if not len(before):
        before = counts[end : end + 2 * week]
    usual = (before.sum() + 1) / max(len(before), 1) * (end - first)
    rise = counts[first:end].sum() - usual
    chance = np.sqrt(usual + _STEP_SHOCK**2 * usual**2)
    return bool(rise > max(lost / 2, 4 * chance))


def _was_made_up(cohorts: Cohorts, cells: np.ndarray, shortfall: Shortfall) -> bool:
    """As after a holiday, or where conversions carry the time of their batch."""
    surplus = cohorts.by_conversion(cohorts.seen - cells)
    after = surplus[shortfall.end : shortfall.end + _BESIDE_STEPS].sum()
    just_before = surplus[shortfall.first - 1] if shortfall.first and shortfall.end - shortfall.first == 1 else 0.0
    return bool(max(after, just_before) >= _MADE_UP * (shortfall.due - shortfall.seen))
