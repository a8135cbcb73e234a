"""The `trace` job: one user's events, and what became of each."""

from typing import NamedTuple

from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion.jobs.attribute import of_whole_logs
from adspark.conversion.logs import Logs
from adspark.engine.columns import (
    ADVERTISER,
    CAMPAIGN,
    DELAY,
    IS_LEFT_OUT,
    LAST_CLICK_ID,
    LAST_CLICK_TIME,
    OWN_ID,
    OWN_USER,
    PROBLEM,
    SIDE,
    STATUS,
    TIME,
    VALUE,
    WINDOW,
)
from adspark.errors import InputError
from adspark.serving.advertisers import name_of

MOST_EVENTS = 1000  # the latest: a bot may have millions
_UNITS = {"day": times.DAY, "hour": times.HOUR, "minute": 60 * times.SECOND, "second": times.SECOND}
_LEFT_OUT = {
    "duplicate": "left out: an earlier row has the same id",
    "anonymous": "left out: so many clicks have this user that it is nobody in particular",
    "after_as_of": "not yet known at the cut-off",
    "unmatched": "unmatched: this user had no earlier click for this advertiser",
}


class Event(NamedTuple):
    time: str
    kind: str
    advertiser: str
    campaign: str
    id: str
    value: float | None
    fate: str


def run(spark: SparkSession, config: Config, as_of: int, user: str) -> list[Event]:
    """All users are attributed, because whether an id is repeated or shared depends on the others."""
    if not config.clicks.user:
        raise InputError("`trace` follows a user, and the config names no column of them. Add clicks.user.")
    is_own = F.col(OWN_USER) == name_of(user)
    with of_whole_logs(Logs.of(spark, config, as_of), as_of) as found:
        rows = found.events.where(is_own).orderBy(F.desc(TIME), F.desc(SIDE), F.desc(OWN_ID)).head(MOST_EVENTS)
        left_out = found.all_clicks().where(is_own & F.col(IS_LEFT_OUT)).select(ADVERTISER, TIME)
        unknown = {tuple(row) for row in left_out.orderBy(F.desc(TIME)).head(MOST_EVENTS)}
    if not rows:
        raise InputError(
            f"The logs have no event of the user {user!r:.100}. Check its spelling and letter case, and any `where`. "
            "A placeholder, such as 0 or unknown, is nobody's id."
        )
    return [_event(row, as_of, (row[ADVERTISER], row[TIME]) in unknown) for row in reversed(rows)]


def _event(row: Row, as_of: int, is_in_an_incident: bool) -> Event:
    is_click = row[SIDE] == "clicks"
    if row[STATUS] == "invalid":
        fate = f"left out: {row[PROBLEM]}"
    else:
        fate = _LEFT_OUT.get(row[STATUS]) or (
            _of_click(row, as_of, is_in_an_incident) if is_click else _of_conversion(row)
        )
    time = "" if row[TIME] is None else times.show(row[TIME] // times.SECOND * times.SECOND)
    kind, value = "click" if is_click else "conversion", row.asDict().get(VALUE)
    return Event(time, kind, row[ADVERTISER] or "", row[CAMPAIGN] or "", row[OWN_ID] or "", value, fate)


def _of_click(row: Row, as_of: int, is_in_an_incident: bool) -> str:
    if row[DELAY] is not None:
        fate = f"converted after {_duration(row[DELAY])}"
    else:
        fate = "may still convert" if as_of - row[TIME] <= row[WINDOW] else "did not convert"
    return fate + "; not learned from, since its advertiser's conversions were not known then" * is_in_an_incident


def _of_conversion(row: Row) -> str:
    click = f"click {row[LAST_CLICK_ID]}" if row[LAST_CLICK_ID] else "the click"
    click = f"{click}, {_duration(row[TIME] - row[LAST_CLICK_TIME])} before"
    return {
        "attributed": f"attributed to {click}",
        "repeat": f"a repeat: {click}, had converted already",
        "too_late": f"too late for {click}: the window is {_duration(row[WINDOW])}",
    }[row[STATUS]]


def _duration(span: int) -> str:
    unit = next((unit for unit, length in _UNITS.items() if span >= length), "second")
    count = f"{span / _UNITS[unit]:.3g}"
    return f"{count} {unit}{'s' * (count != '1')}"
