"""Which column is the event's own time, and which a joined log's conversion time."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from pyspark.sql import functions as F

from adspark import times
from adspark.engine.scoring import collected
from adspark.ingest import dialect, timestamps
from adspark.ingest.dialect import Dialect
from adspark.ingest.draft import naming
from adspark.ingest.draft.errors import cannot_tell
from adspark.ingest.draft.profile import Profile

_NEARLY_ALWAYS = 0.95
_SHORT_LAG = times.DAY
_LOAD_HOURS = 2  # of the day, to which a daily load keeps
_SENTINEL_SHARE = 0.3  # of the rows, which one real time never has
_COUNTED_FROM_START = r"timestamp|(^|_)(time|ts)$"


def instants(profile: Profile, side: str, stated: dict[str, Any]) -> tuple[pd.DataFrame, str | None]:
    """The sample's columns of times as microseconds, and the `time_format` that the config must state."""
    time_format, columns = stated.get("time_format"), list(profile.times)
    if not columns and not time_format:
        columns = [name for name in profile.numbers if naming.fits(name, _COUNTED_FROM_START)]
        time_format = "epoch_seconds" if columns else None
    elif time_format:
        columns += [name for name in profile.sample if naming.fits(name, naming.TIME) and name not in columns]
    columns += [stated[key] for key in ("time", "conversion_time") if stated.get(key) not in (None, *columns)]
    if not columns:
        raise cannot_tell(
            f"No column of the {side} reads as a time.", f"{side}.time=COLUMN --set {side}.time_format", "PATTERN"
        )
    order = dialect.detect(profile.rows, side, columns, [], Dialect(time_format)).time_format
    cells = profile.sample[columns].melt(var_name="name", value_name="text")
    frame = profile.rows.sparkSession.createDataFrame(cells, "name string, text string")
    read = frame.select(timestamps.instant(frame, "text", order, "UTC").alias("at"))
    read = collected(read.select(F.when(timestamps.in_range(F.col("at")), F.col("at").cast("double"))))
    return pd.DataFrame(read.to_numpy(float).reshape(len(columns), -1).T, columns=columns), time_format


def event_time(at: pd.DataFrame, side: str, is_clicks_time: Callable[[str], bool] = lambda _: False) -> str:
    """Rules out, in turn, each kind of column that it can't be. A rule that would leave none is passed over."""
    filled = at.notna().mean() * (1 - at.apply(_sentinel_share))
    rules: list[Callable[[str, list[str]], bool]] = [
        lambda name, _: filled[name] < _NEARLY_ALWAYS * filled.max(),
        lambda name, others: any(_is_date_of(at[name], at[other]) for other in others),
        lambda name, others: any(_is_batch_after(at[name], at[other]) for other in others),
        lambda name, _: is_clicks_time(name),
        lambda name, _: naming.fits(name, naming.USERS_OWN_TIME),
        lambda name, others: any(_follows_closely(at[name], at[other]) for other in others),
        lambda name, _: naming.fits(name, naming.LOAD_TIME),
        lambda name, _: not naming.fits(name, naming.EVENT_TIME[side]),
    ]
    left = list(at.columns)
    for is_ruled_out in rules:
        if len(left) > 1:
            left = [name for name in left if not is_ruled_out(name, [o for o in left if o != name])] or left
    if any((at[name] - at[left[0]]).abs().median() > 60 * times.SECOND for name in left):
        raise cannot_tell(f"The {side}' own time may be any of {', '.join(map(repr, left))}.", f"{side}.time")
    return left[0]


def _sentinel_share(at: pd.Series) -> float:
    """Of rows at the very start of time, which stands for none."""
    return float((at == 0).mean())


def is_date_alone(at: pd.Series) -> bool:
    return bool((at.dropna() % times.DAY == 0).mean() > _NEARLY_ALWAYS)


def _is_date_of(date: pd.Series, at: pd.Series) -> bool:
    zones = 14 * times.HOUR
    is_that_day = (at - date).between(-zones, times.DAY + zones).mean() > _NEARLY_ALWAYS
    return is_date_alone(date) and is_that_day and (at // times.HOUR % 24).nunique() > _LOAD_HOURS


def _is_batch_after(loaded: pd.Series, at: pd.Series) -> bool:
    """Many events share a load's time, or at least its hour of the day."""
    is_batched = (
        2 * loaded.nunique() < at.nunique() or 2 * (loaded // times.HOUR).nunique() < (at // times.HOUR).nunique()
    )
    is_batched |= (
        is_date_alone(at) and not is_date_alone(loaded) and (loaded // times.HOUR % 24).nunique() <= _LOAD_HOURS
    )
    return is_batched and (loaded >= at).mean() > _NEARLY_ALWAYS


def _follows_closely(later: pd.Series, at: pd.Series) -> bool:
    lag = later - at
    is_steady = lag.quantile(0.9) <= max(_SHORT_LAG, 2 * lag.quantile(0.1))
    return (lag >= 0).mean() > _NEARLY_ALWAYS and lag.median() > 0 and is_steady


def conversion_time(profile: Profile, at: pd.DataFrame, click_time: str) -> tuple[str, list[str]] | None:
    """A column that some clicks have, never before their own time, and how it spells "none" if not as a blank."""
    found = {}
    for name in at.columns.drop(click_time):
        cells = profile.sample[name]
        shares = cells.value_counts() / len(cells)
        none = [text for text in shares.index[:1] if shares[text] >= _SENTINEL_SHARE]
        has_one = cells.notna() & ~cells.isin(none)
        # A day's leeway, for one that is a date alone.
        is_later = at[name][has_one] > at[click_time][has_one] - times.DAY
        if 0 < has_one.mean() < _NEARLY_ALWAYS and is_later.mean() > _NEARLY_ALWAYS:
            found[name] = [text for text in none if text != "0"]  # as `missing`, 0 would blank every count of zero
    named = [name for name in found if naming.fits(name, f"{naming.OUTCOME}|{naming.EVENT_TIME['conversions']}")]
    if len(named or found) > 1:
        choices = ", ".join(map(repr, named or found))
        raise cannot_tell(f"The conversion's time may be any of {choices}.", "clicks.conversion_time")
    return next(((name, found[name]) for name in named or found), None)
