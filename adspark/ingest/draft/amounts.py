"""Which column holds an order's value."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from adspark.ingest.draft import naming
from adspark.ingest.draft.profile import Profile

_LEAST_FILLED = 0.5  # of the orders
_NEARLY_ALL = 0.99


def of_orders(profile: Profile, keys: Collection[Any]) -> str | None:
    """A column of numbers that is named like one. `keys` are the columns that have another use."""
    return _best(
        [
            name
            for name in profile.numbers
            if name not in keys and _is_paid(profile.sample[name]).mean() >= _LEAST_FILLED
        ]
    )


def of_joined(profile: Profile, keys: Collection[Any], has_converted: pd.Series) -> str | None:
    """Only converted clicks have it. A number that every click has is known at the bid, and so is a feature."""
    paid = {name: _is_paid(profile.sample[name]) for name in profile.numbers if name not in keys}
    return _best(
        [
            name
            for name, own in paid.items()
            if own[has_converted].mean() >= _LEAST_FILLED and has_converted[own].mean() >= _NEARLY_ALL
        ]
    )


def _is_paid(cells: pd.Series) -> pd.Series:
    return cells.fillna("").str.contains("[1-9]") & ~cells.fillna("").str.startswith("-")


def _best(names: list[str]) -> str | None:
    names = [name for name in names if not naming.fits(name, naming.NOT_THE_VALUE)]
    return next(filter(None, (naming.best(names, pattern) for pattern in naming.VALUE)), None)
