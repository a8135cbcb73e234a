"""Clicks that were exported twice and have no id. Only one of the two can convert, so the rate is halved."""

import numpy as np

from adspark.conversion.checks.counts import Counts
from adspark.conversion.checks.incidents import Incident
from adspark.errors import InputError

_LEAST_COPIES = 10
# Shares of the clicks. Where every row comes twice, the share is a half.
_OF_A_STEP = 0.3
_SCATTERED = 0.05  # more than double clicks within one second give
_WITHOUT_SECONDS = 0.45  # where times are dates or minutes, real clicks repeat too
_TOO_MUCH_TO_LEAVE_OUT = 0.5


def incidents(counts: Counts) -> list[Incident]:
    """The stretches whose clicks are copied, to be left out. Stops if that would not mend the log."""
    clicks, grid = counts.clicks, counts.grid
    total, copied = clicks["count"].sum(), clicks["count"][clicks["is_copy"]].sum()
    if copied < _LEAST_COPIES:
        return []
    if 2 * clicks["count"][clicks["has_seconds"]].sum() < total:
        if copied > _WITHOUT_SECONDS * total:
            raise _refusal(copied, total)
        return []
    cells = (
        clicks.assign(copies=clicks["count"] * clicks["is_copy"]).groupby(["unit", "step"])[["count", "copies"]].sum()
    )
    is_copied = (cells["copies"] >= _LEAST_COPIES) & (cells["copies"] >= _OF_A_STEP * cells["count"])
    spoiled, rest = cells[is_copied], cells[~is_copied]
    is_scattered = rest["copies"].sum() > max(_SCATTERED * rest["count"].sum(), _LEAST_COPIES)
    if is_scattered or spoiled["count"].sum() > _TOO_MUCH_TO_LEAVE_OUT * total:
        raise _refusal(copied, total)
    found = []
    for unit, own in spoiled.reset_index().groupby("unit"):
        for _, run in own.groupby(np.cumsum(own["step"].diff() != 1)):
            start, end = grid.time(run["step"].min()), grid.time(run["step"].max() + 1)
            account = f"{run['copies'].sum():,} of {run['count'].sum():,} clicks are copies of another. Set clicks.id."
            found.append(Incident(unit if counts.unit_name else None, "copies", start, end, account, True))
    return found


def _refusal(copied: int, total: int) -> InputError:
    return InputError(
        f"{copied:,} of {total:,} clicks are copies of another, with the same user, time and features, as when "
        "exports overlap. Remove the copies, name the column that tells clicks apart with clicks.id or, if they are "
        "real clicks, set checks.copies = false."
    )
