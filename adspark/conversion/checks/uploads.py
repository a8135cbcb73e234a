"""Until when an advertiser's conversions have reached us, going by how the earlier ones arrived."""

import numpy as np
import pandas as pd

from adspark import times
from adspark.conversion.checks.counts import LAG_BINS_TO_A_DOUBLING
from adspark.conversion.checks.incidents import Incident

_COMPLETE = 0.95  # a time is known once this share of its conversions has arrived
_BATCH_SIZE = 5  # conversions in an hour of arrival, on average
_BATCH_GAP_HOURS = 12  # a longer wait between arrivals is a schedule, not a quiet spell
_RECENT_WEEKS = 5
_OVERDUE = 1.5  # times the usual gap, and a day on top


def incident(unit: str | None, arrivals: pd.DataFrame, as_of: int) -> Incident | None:
    """A stream is known up to its usual lag. Batches are known up to the last one, less the lag of the conversions
    that missed a batch."""
    hour, count = arrivals["hour"].to_numpy(), arrivals["count"].to_numpy()
    lag_hours = 2.0 ** (arrivals["lag_bin"].to_numpy() / LAG_BINS_TO_A_DOUBLING) - 1
    uploads = _uploads(hour)
    gap_hours = np.median(np.diff(uploads)) if len(uploads) > 1 else np.inf
    is_batched = count.sum() >= _BATCH_SIZE * len(uploads) and gap_hours >= _BATCH_GAP_HOURS
    is_batched &= _quantile(lag_hours, count, 0.5) >= 1  # and not a stream that is busy on one afternoon a week
    if is_batched:
        since_previous = hour - np.append(-np.inf, uploads)[np.searchsorted(uploads, hour, side="right") - 1]
        missed_by = np.maximum(lag_hours - since_previous, 0)
        last = int(uploads[-1]) * times.HOUR
        known_until = last - round(_usual_high(missed_by, hour, count) * times.HOUR)
        is_overdue = as_of - last > _OVERDUE * gap_hours * times.HOUR + times.DAY
        account = f"its conversions come in batches, and the last came at {times.show(last)}"
        account += f", where one every {gap_hours / 24:.0f} days is usual." if is_overdue else "."
    else:
        known_until = as_of - round(_usual_high(lag_hours, hour, count) * times.HOUR)
        is_overdue, account = False, "its conversions arrive late, so these are not all in yet."
    known_until -= known_until % times.HOUR
    if known_until >= as_of:
        return None
    return Incident(unit, "overdue" if is_overdue else "not uploaded", known_until, as_of, account, bool(is_overdue))


def _uploads(hours: np.ndarray) -> np.ndarray:
    """The hours with arrivals. Only where each run of them is short, as one slow upload is, does a run count as one."""
    hours = np.unique(hours)
    starts = hours[np.diff(hours, prepend=-np.inf) > 1]
    return starts if len(hours) <= 3 * len(starts) else hours


def _usual_high(lags: np.ndarray, hour: np.ndarray, count: np.ndarray) -> float:
    """The median over recent weeks of a high quantile, so that one backfill doesn't set the rule."""
    week = (hour.max() - hour) // (7 * 24)
    recent = np.unique(week)[:_RECENT_WEEKS]
    return float(np.median([_quantile(lags[week == k], count[week == k], _COMPLETE) for k in recent]))


def _quantile(values: np.ndarray, count: np.ndarray, share: float) -> float:
    order = np.argsort(values)
    return float(values[order][np.searchsorted(np.cumsum(count[order]), share * count.sum())])
