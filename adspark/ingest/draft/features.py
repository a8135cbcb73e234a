"""Which columns can be features, and which of those are quantities."""

from collections.abc import Collection

import pandas as pd

from adspark.config.conversion import LABELS
from adspark.ingest.draft import naming
from adspark.ingest.draft.profile import Profile
from adspark.serving.rows import plain_name

_MOST_CATEGORIES = 0.3  # distinct values for each row of the sample
_FEW_CATEGORIES = 50


def unfit(profile: Profile, clocks: Collection[str], converted: pd.DataFrame, pending: pd.DataFrame) -> dict[str, str]:
    """Why a column is no feature. `converted` and `pending` are samples of such clicks."""
    reasons = {}
    for name in profile.sample:
        yes, no = (sample[name].fillna("").value_counts() for sample in (converted, pending))
        if _tells_apart(yes, no) or naming.fits(name, naming.OUTCOME) or plain_name(name) in LABELS:
            reasons[name] = "it looks like an outcome, which only converters have"
        elif name in clocks:
            reasons[name] = "it is a time"
        elif len(yes.index.union(no.index)) < 2:
            reasons[name] = "it has one value"
        elif _is_nearly_unique(profile, name) and not is_quantity(profile, name):
            reasons[name] = "few rows share a value"
    return reasons


def _tells_apart(converted: pd.Series, pending: pd.Series) -> bool:
    """Both count each value. Pending clicks have a usual value, and converters often or only they have another."""
    if not (len(converted) and len(pending)):
        return False
    usual_share, others = pending.iloc[0] / pending.sum(), 1 - converted.get(pending.index[0], 0) / converted.sum()
    only_converters_differ = usual_share >= 0.999 and others >= 0.02
    converters_mostly_differ = usual_share >= 0.85 and others >= 0.7
    return bool(only_converters_differ or converters_mostly_differ)


def _is_nearly_unique(profile: Profile, name: str) -> bool:
    return profile.distinct(name) > max(_MOST_CATEGORIES * len(profile.sample), _FEW_CATEGORIES)


def is_quantity(profile: Profile, name: str) -> bool:
    is_measured = name in profile.fractions or naming.fits(name, naming.QUANTITY)
    return name in profile.numbers and is_measured and not naming.fits(name, r"(^|[_.])(id|ip|code|zip)$")
