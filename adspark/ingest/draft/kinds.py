"""The `where` for a table that holds several kinds of event."""

import pandas as pd

from adspark.ingest.draft import naming
from adspark.ingest.draft.errors import cannot_tell
from adspark.ingest.draft.profile import Profile

_MOST_KINDS = 50


def of_one_table(profile: Profile) -> dict[str, str] | None:
    """The filters for clicks and for conversions. None if no column tells kinds of event apart."""
    for name in sorted(_candidates(profile), key=lambda name: not naming.fits(name, naming.EVENT_KIND)):
        kinds = list(profile.sample[name].dropna().unique())
        conversions = _conversions(kinds) or _with_columns_of_their_own(profile, name)
        if not conversions:
            continue
        clicks = _clicks([kind for kind in kinds if kind not in conversions])
        if len(conversions) > 1 or not clicks:
            example = f'"{_equals(name, kinds[:1])}"'
            reason = f"'{name}' has the kinds {', '.join(map(repr, sorted(kinds)))}, and it is unclear which is which."
            raise cannot_tell(reason, f"clicks.where={example} --set conversions.where", example)
        return {"clicks": _equals(name, clicks), "conversions": _equals(name, conversions)}
    return None


def of_own_table(profile: Profile, side: str) -> str | None:
    """A log of one side may still hold impressions, or visits, beside its own events."""
    for name in _candidates(profile):
        kinds = list(profile.sample[name].dropna().unique())
        if side == "clicks" and naming.fits(name, naming.CLICK_FLAG):
            return _equals(name, [kind for kind in kinds if kind.lower() in ("1", "1.0", "true", "yes")] or ["1"])
        if naming.fits(name, naming.EVENT_KIND):
            clicks = [kind for kind in kinds if naming.fits(kind, naming.CLICK_EVENTS[0])]
            others = [
                kind for kind in kinds if naming.fits(kind, "|".join([*naming.CLICK_EVENTS, naming.NOT_A_CONVERSION]))
            ]
            if wanted := clicks if side == "clicks" else _conversions(kinds) if others else None:
                return _equals(name, wanted)
    return None


def _candidates(profile: Profile) -> list[str]:
    return [name for name in profile.sample if 2 <= profile.distinct(name) <= _MOST_KINDS and name not in profile.times]


def _conversions(kinds: list[str]) -> list[str]:
    named = (kind for kind in kinds if naming.fits(kind, naming.CONVERSION_EVENT))
    return [kind for kind in named if not naming.fits(kind, naming.NOT_A_CONVERSION)]


def _with_columns_of_their_own(profile: Profile, name: str) -> list[str]:
    """An order has an id or an amount, which no other kind of event has."""
    filled: pd.DataFrame = profile.sample.drop(columns=name).notna().groupby(profile.sample[name]).mean()
    own = filled.loc[:, ((filled > 0).sum() == 1) & (filled.max() > 0.9)]
    sizes = profile.sample[name].value_counts()
    return [kind for kind in own.idxmax().unique() if sizes[kind] < sizes.max()]


def _clicks(kinds: list[str]) -> list[str]:
    for pattern in naming.CLICK_EVENTS:
        if named := [kind for kind in kinds if naming.fits(kind, pattern)]:
            return named
    return kinds if len(kinds) == 1 else []


def _equals(name: str, kinds: list[str]) -> str:
    """Spark SQL, in which the log's names and values stay text. It is never null, so it decides every row."""
    column = name if name.isidentifier() and name.isascii() else "`" + name.replace("`", "``") + "`"
    texts = [
        "'" + kind.replace("\\", "\\\\").replace("'", "\\'").replace("$", "\\u0024") + "'" for kind in sorted(kinds)
    ]
    return " or ".join(f"{column} <=> {text}" for text in texts)
