"""Whether clicks and conversions are timed alike. A conversion that seems to precede its click is lost."""

import numpy as np
import pandas as pd

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion.checks.counts import LEAD_BIN, LONGEST_LEAD, Counts
from adspark.conversion.checks.incidents import Incident
from adspark.errors import InputError

_DATES_TO_TIMES = 20  # a log with times has one at midnight now and then
_LEAST_EARLY = 10
_LEAST_LOSS = 0.03  # of the conversions that did match
_CLIFF = 5  # how many times fewer lead by just over the offset than by just under it
_BINS_TO_AN_HOUR = times.HOUR // LEAD_BIN


def require_times_of_day(counts: Counts, config: Config) -> None:
    """A date alone means midnight, which is before that day's clicks: the quickest conversions would be lost."""
    clicks, conversions = (
        table.groupby("has_hours")["count"].sum().reindex([False, True], fill_value=0)
        for table in (counts.clicks, counts.conversions)
    )
    if conversions[False] >= _DATES_TO_TIMES * max(conversions[True], 1) and clicks[True] > clicks[False]:
        raise InputError(
            "The conversions have dates but no times, so each would come before that day's clicks. Export their "
            f"times, or set {'conversions' if config.conversions else 'clicks'}.end_of_day = true."
        )


def require_order(statuses: dict[str, int], config: Config) -> None:
    """In a joined log, a conversion is unmatched only if it comes before its own click, now taken for a failure."""
    early, read = statuses["unmatched"], statuses["read"] - statuses["after_as_of"]
    a_few = 5
    if not config.conversions and early > max(config.checks.max_invalid_share * read, a_few):
        raise InputError(
            f"{early:,} of {read:,} conversions come before their own click. Write both times in one time zone, "
            "or raise checks.max_invalid_share to count those clicks as unconverted."
        )


def zone_incidents(counts: Counts) -> list[Incident]:
    """Advertisers whose conversions are written in another zone. If that is true of the log at large, it stops."""
    matched = counts.conversions[counts.conversions["status"] == "attributed"]
    by_advertiser = dict(iter(matched.groupby("advertiser")))
    incidents = []
    for advertiser, leads in counts.leads.groupby("advertiser"):
        if found := _offset(leads, by_advertiser.get(advertiser, matched[:0])):
            offset, first_step, early = found
            account = f"{_account(offset, early)} Its conversions seem to be written in another time zone."
            incidents.append(
                Incident(advertiser, "time zone", counts.grid.time(first_step), counts.grid.end, account, True)
            )
    whole = _offset(counts.leads, matched)
    own = matched["advertiser"].isin([incident.unit for incident in incidents])
    the_rest = _offset(counts.leads[~counts.leads["advertiser"].isin(each.unit for each in incidents)], matched[~own])
    if whole and (the_rest or matched["count"][own].sum() >= matched["count"][~own].sum()):
        raise InputError(
            f"{_account(whole[0], whole[2])} The two logs seem to be written in different time zones. Set `time_zone` "
            "in [clicks] or [conversions] or, if users really click so soon after they convert, "
            "checks.time_zones = false."
        )
    return incidents


def _account(offset: int, early: int) -> str:
    return f"{early:,} conversions come before their user's click, by up to {offset / times.HOUR:g} hours and no more."


def _offset(leads: pd.DataFrame, matched: pd.DataFrame) -> tuple[int, int, int] | None:
    """The offset, the step in which it began, and the conversions that it has cost.

    Many conversions follow their click within minutes, so under an offset they pile up just short of it, with a cliff
    beyond. Users who really click after they convert thin out from zero instead.
    """
    if leads["count"].sum() < _LEAST_EARLY:
        return None
    histogram = np.bincount(leads["bin"], leads["count"], LONGEST_LEAD // LEAD_BIN + _BINS_TO_AN_HOUR)
    half_hour = _BINS_TO_AN_HOUR // 2
    edges = np.arange(_BINS_TO_AN_HOUR, LONGEST_LEAD // LEAD_BIN + 1)
    under, over = (
        np.array([histogram[edge + k : edge + k + half_hour].sum() for edge in edges]) for k in (-half_hour, 0)
    )
    is_cliff = (under >= _LEAST_EARLY) & (under >= _CLIFF * (over + 1)) & (under > histogram[:half_hour].sum())
    if not is_cliff.any():
        return None
    edge = edges[np.argmax(is_cliff * (under - over))]
    at_cliff = leads[leads["bin"].between(edge - half_hour, edge - 1)].sort_values("step")
    a_stray = 0.02 * at_cliff["count"].sum()
    first_step = int(at_cliff["step"][at_cliff["count"].cumsum() > a_stray].iloc[0])
    early = int(leads["count"][(leads["bin"] < edge) & (leads["step"] >= first_step)].sum())
    if early < _LEAST_LOSS * matched["count"][matched["step"] >= first_step].sum():
        return None
    return int(edge) * LEAD_BIN, first_step, early
