"""Adds up, day by day, the evidence that conversions have fallen away from a model's expectation.

The live model is retrained every night, so it soon learns a fault. Each stretch of latest days is therefore compared
with the days before it, under the same model: whatever level the model has learned cancels out.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from adspark.config.checks import Monitor
from adspark.config.conversion import Config
from adspark.conversion.checks.counts import Counts, Grid
from adspark.conversion.checks.expectation import Cohorts, cohorts_of

DAYS = 42  # of clicks that it looks at
_LONGEST = 21  # of the stretches that it tries, and of the days before each
_LEVEL_DAYS = 14
_LEAST_EXPECTED = 5
_DAY_SHOCK = 0.1  # however large the counts, a day's are this far from any expectation
_PEAK = 1.2  # an earlier day this far above the others, as in a sale, is no standard
_PRIOR_FOR_RHYTHM = 20.0  # conversions' worth of belief in the whole log's, and in none for the whole log
_FAR_OFF = 2.0  # a model's level, over _LEVEL_DAYS
_TWICE_SHARE, _TWICE_RISE = 0.5, 3.0  # of repeats to first conversions: a tag that fires twice gives over 1


class Drop(NamedTuple):
    """The stretch of latest days that has fallen most clearly."""

    days: int
    seen: float
    expected: float  # at the level of the days before it
    p_value: float

    def to_json(self, alarm_below: float) -> dict[str, Any]:
        ratio = self.seen / self.expected if self.expected else None
        return self._asdict() | {"ratio": ratio, "alarm": self.p_value < alarm_below}


def drop(seen: np.ndarray, expected: np.ndarray, tolerance: float) -> Drop:
    """Both are [campaign, day], the latest day first. Could chance give so few, had the rate fallen by `tolerance`?

    Given a campaign's conversions, those in the stretch are binomial, and the campaigns add up (Mantel and Haenszel).
    One that was just launched has no earlier days, and so says nothing.
    """
    standard = ~_peaks(seen.sum(axis=0), expected.sum(axis=0))
    lengths = np.arange(1, _LONGEST + 1)

    def inside_and_before(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        so_far = np.cumsum(cells * standard, axis=1)
        return np.cumsum(cells, axis=1)[:, lengths - 1], so_far[:, lengths + _LONGEST - 1] - so_far[:, lengths - 1]

    (inside, before), (due, due_before) = inside_and_before(seen), inside_and_before(expected)
    share = (1 - tolerance) * due / np.maximum((1 - tolerance) * due + due_before, 1e-12)
    total = inside + before
    shocks = _DAY_SHOCK**2 * (total * share * (1 - share)).sum(axis=0) ** 2 * (1 / lengths + 1 / _LONGEST)
    variance = (total * share * (1 - share)).sum(axis=0) + shocks
    z = ((inside - total * share).sum(axis=0) + 0.5) / np.sqrt(np.maximum(variance, 1e-12))
    worst = int(np.argmin(z))
    level = before[:, worst].sum() / max(due_before[:, worst].sum(), 1e-12)
    tries = 5  # the stretches overlap, so they count as fewer
    p_value = min(1.0, tries * stats.norm.cdf(z[worst]))
    return Drop(worst + 1, float(inside[:, worst].sum()), float(level * due[:, worst].sum()), float(p_value))


def _peaks(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    busy = expected > 0
    usual = expected * np.median(seen[busy] / expected[busy]) if busy.any() else expected
    return seen > _PEAK * usual + 2 * np.sqrt(usual) + 2


def judge(cells: pd.DataFrame, counts: Counts, config: Config) -> tuple[dict[str, Any], list[str]]:
    """The findings and the alarms. `cells` has advertiser, campaign, day (before the cut-off), and the sums of
    `adspark.conversion.monitoring.terms`."""
    settings, levels = config.monitor, [name for name in ("advertiser", "campaign") if getattr(config.clicks, name)]
    cells = _in_rhythm(cells, counts, config)
    strata = cells.groupby(["advertiser", "campaign"]).ngroup().to_numpy()
    names = cells.groupby(strata)[["advertiser", "campaign"]].first()
    seen, expected = (
        np.bincount(strata * DAYS + cells["day"], cells[name], len(names) * DAYS).reshape(-1, DAYS)
        for name in ("seen", "expected")
    )
    # The checks of the logs have half of the false-alarm rate. The rest is divided here.
    rate = settings.false_alarm_rate / 2 / (len(levels) + 2)
    overall = drop(seen, expected, settings.overall_tolerance).to_json(rate)
    findings: dict[str, Any] = {"overall": overall, "advertisers": {}, "campaigns": {}}
    subjects = {"Overall": overall}
    for level in levels:
        tolerance = settings.advertiser_tolerance if level == "advertiser" else settings.campaign_tolerance
        groups = {
            name: rows for name, rows in names.groupby(level).indices.items() if expected[rows].sum() >= _LEAST_EXPECTED
        }
        for name, rows in groups.items():
            found = drop(seen[rows], expected[rows], tolerance).to_json(rate / len(groups))
            findings[f"{level}s"][name] = subjects[f"{level.capitalize()} {name[:80]!r}"] = found
    alarms = [
        f"{subject}: the last {found['days']} days' clicks have {found['seen']:,.0f} conversions, where "
        f"the days before would give {found['expected']:,.0f}."
        for subject, found in subjects.items()
        if found["alarm"]
    ]
    latest = cells[cells["day"] < _LEVEL_DAYS]
    findings["level"] = _level(latest["seen"].sum(), latest["fitted"].sum(), rate)
    if findings["level"]["alarm"]:
        alarms.append(
            f"The model is far off: the last {_LEVEL_DAYS} days' clicks have "
            f"{findings['level']['seen']:,.0f} conversions, where it expects {findings['level']['expected']:,.0f}."
        )
    return findings, alarms


def _in_rhythm(cells: pd.DataFrame, counts: Counts, config: Config) -> pd.DataFrame:
    """A model knows no weekdays. So each day's expectation is scaled by how that weekday's clicks of earlier weeks
    stood at the same age. Conversions with dates alone come at one hour, so the youngest clicks say nothing."""
    grid = counts.grid
    lags = grid.lags(config.window_days)
    whole = _by_weekday(cohorts_of(counts.clicks, grid.steps, lags), grid, np.ones(DAYS))
    own = {
        unit: _by_weekday(cohorts_of(clicks, grid.steps, lags), grid, whole)
        for unit, clicks in counts.clicks.groupby("unit")
    }
    units = cells[counts.unit_name or "advertiser"]
    names, number = np.unique(units.to_numpy(str), return_inverse=True)
    factor = np.array([own.get(name, whole) for name in names])[number, cells["day"]]
    has_dates_alone = any(section.end_of_day for section in config.logs.values())
    has_dates_alone |= (
        2 * counts.conversions["count"][counts.conversions["has_hours"]].sum() < counts.conversions["count"].sum()
    )
    is_judged = cells["day"] >= (2 if has_dates_alone else 0)
    return cells.assign(
        seen=cells["seen"] * is_judged, **{name: cells[name] * factor * is_judged for name in ("expected", "fitted")}
    )


def _by_weekday(cohorts: Cohorts, grid: Grid, prior: np.ndarray) -> np.ndarray:
    """For each day of age: the rate so far of its weekday's earlier clicks at that age, over that of all weekdays'."""
    day = grid.days_ago(np.arange(grid.steps))
    within_day = (grid.steps - 1 - np.arange(grid.steps)) % grid.steps_a_day
    ages = np.arange(DAYS)[:, None]
    lag = np.minimum(ages * grid.steps_a_day + within_day, cohorts.converted.shape[1] - 1)
    so_far = np.cumsum(cohorts.converted, axis=1)[np.arange(grid.steps), lag]  # [age, step]
    is_earlier, is_alike = day > ages, (day > ages) & ((day - ages) % 7 == 0)
    rate = (so_far * is_earlier).sum(axis=1) / np.maximum((cohorts.clicks[:, 0] * is_earlier).sum(axis=1), 1)
    due = rate * (cohorts.clicks[:, 0] * is_alike).sum(axis=1)
    # Only ever downwards: a sale a week ago is no reason to expect more.
    return np.minimum(((so_far * is_alike).sum(axis=1) + _PRIOR_FOR_RHYTHM * prior) / (due + _PRIOR_FOR_RHYTHM), 1.0)


def _level(seen: float, expected: float, rate: float) -> dict[str, Any]:
    p_value = 2 * min(stats.poisson.cdf(seen, expected / _FAR_OFF), stats.poisson.sf(seen - 1, expected * _FAR_OFF))
    return {"seen": float(seen), "expected": float(expected), "alarm": bool(p_value < rate)}


def fired_twice(counts: Counts, settings: Monitor) -> list[str]:
    """An alarm for each advertiser whose repeats and duplicates have leapt. It needs no model."""
    advertisers, alarms = counts.conversions.groupby("advertiser"), []
    for name, own in advertisers:
        day = counts.grid.days_ago(own["step"])
        first, again = (
            np.bincount(day, own["count"] * own["status"].isin(statuses), DAYS).cumsum()
            for statuses in (["attributed"], ["repeat", "duplicate"])
        )
        inside, before = slice(0, _LONGEST), slice(_LONGEST, DAYS)
        usual = (again[before] - again[inside] + 1) / (first[before] - first[inside] + 1)
        limit = np.maximum(_TWICE_RISE * usual, _TWICE_SHARE)
        p_values = stats.binom.sf(again[inside] - 1, (again + first)[inside].astype(int), limit / (1 + limit))
        worst = int(np.argmin(p_values))
        if p_values[worst] < settings.false_alarm_rate / 10 / len(advertisers):
            subject = f"Advertiser {name[:80]!r}" if name else "Overall"
            alarms.append(
                f"{subject}: in the last {worst + 1} days {again[worst]:,.0f} "
                f"conversions came again, beside {first[worst]:,.0f} first ones, where {usual[worst]:.0%} is usual. "
                "A tag may be firing twice."
            )
    return alarms
