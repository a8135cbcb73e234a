"""The `init` job: a config drafted from the logs' column names and a sample of their values."""

import json
import re
from collections import Counter
from collections.abc import Iterable

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import formats, times
from adspark.config import base
from adspark.config.base import Table
from adspark.config.conversion import LABELS, Log
from adspark.errors import InputError
from adspark.frames import events, profile, timestamps, values
from adspark.frames.columns import col
from adspark.frames.profile import Profile
from adspark.serving.features import plain_name
from adspark.storage import Location

Profiles = dict[str, Profile]
_USER = r"user|^uid$|cookie|visitor|customer|client|device_?id|idfa|gaid|lead|person"
_ADVERTISER = r"advertiser|merchant|^account|^adv_?id"
_CAMPAIGN = r"campaign|^cid$"
_CLICK_ID = r"^(click|event|row)?_?(id|uuid)$"
_CONVERSION_ID = r"^(conversion|conv|order|transaction|purchase|event)_?(id|uuid|number|no)$"
_LOADED = r"load|receiv|ingest|updat|export|insert"
_OUTCOME = (
    r"conver(t|sion)|attributed|purchased|^(is_)?(label|target|sale|won|y)$|^(revenue|order_value|sales?_amount)$"
)
_QUANTITY = r"count(?![ry])|^n_|^num|visits|views|since|price|amount|(^|_)age$|days|hours|minutes|seconds|score|cost"
_KEY = r"(^|_)(id|ip|code|zip)$"
_MOST_CATEGORIES = 0.3  # distinct values for each row of the sample


def run(
    spark: SparkSession, clicks: str, conversions: str | None, file_format: str | None, encoding: str | None
) -> str:
    stated = {key: value for key, value in [("format", file_format), ("encoding", encoding)] if value}

    def table(path: str) -> Table:
        return base.build(Table, {"path": str(Location(spark, path))} | stated, "init")

    def section(name: str, path: str, guesses: dict[str, str | None]) -> list[str]:
        lines = [f"{key} = {_toml(value)}" for key, value in ({"path": table(path).path} | stated).items()]
        return [f"[{name}]", *lines, *(f"{key} = {_toml(value)}  # guess" for key, value in guesses.items() if value)]

    raw = formats.read(spark, table(clicks), "clicks")
    if file_format == "criteo":
        return "\n".join([*section("clicks", clicks, {}), "# All 17 fields are features, and c3 is the campaign.", ""])
    own = profile.columns(raw)
    keys: dict[str, str | None] = {"time": _event_time(own, clicks, "click")}
    later: list[str] = []
    if conversions:
        other_raw = formats.read(spark, table(conversions), "conversions")
        other = profile.columns(other_raw)
        theirs: dict[str, str | None] = {"time": _event_time(other, conversions, "conv|order|purchase|won|sale")}
        keys["user"], theirs["user"] = _user(own, other, {keys["time"], theirs["time"]})
        advertisers = _named(own, _ADVERTISER), _named(other, _ADVERTISER)
        keys["advertiser"], theirs["advertiser"] = advertisers if all(advertisers) else (None, None)
        theirs["id"] = _unique(other, _CONVERSION_ID)
        buyers = other_raw.select(values.identifier(other_raw, str(theirs["user"])).alias("buyer"))
        is_buyer = values.identifier(raw, str(keys["user"])) == buyers["buyer"]
        converted, pending = (raw.join(buyers, is_buyer, how) for how in ("left_semi", "left_anti"))
        later = ["", *section("conversions", conversions, theirs), *_time_notes(other_raw, theirs, "conversions")[0]]
    else:
        keys["conversion_time"] = _conversion_time(own, keys["time"], clicks)
        waiting = values.is_blank(raw, str(keys["conversion_time"]))
        converted, pending = raw.where(~waiting), raw.where(waiting)
    keys["id"] = _unique(own, _CLICK_ID)
    unfit = _unfit(own, {value for key, value in keys.items() if key != "advertiser"}, converted, pending)
    usable = {name: column for name, column in own.items() if name not in unfit}
    keys["campaign"] = _named(usable, _CAMPAIGN)
    notes, days = _time_notes(raw, keys, "clicks")
    numeric = [name for name, column in usable.items() if _is_quantity(name, column)]
    window = (
        30 if days is None or days >= 45 else max(round(days / 3), 1) if days >= 2 else max(round(days / 3, 2), 0.01)
    )
    return "\n".join(
        [
            "# Drafted by `adspark init` from the logs' columns. Check each line marked `guess`.",
            *section("clicks", clicks, keys),
            *notes,
            *later,
            "",
            "[attribution]",
            f"window_days = {window}  # guess" + ("" if window == 30 else ": the log is too short to learn 30 days"),
            "",
            "# Keep only what is known when the click is bid on.",
            "[features]",
            f"categorical = {_toml([name for name in usable if name not in numeric])}  # guess",
            f"numeric = {_toml(numeric)}  # guess",
            '# crosses = [["campaign", "device"]]',
            *(f"# Left out {_toml(name)}: {reason}." for name, reason in unfit.items() if reason),
            "",
        ]
    )


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _words(name: str) -> str:
    return plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def _named(names: Iterable[str], pattern: str) -> str | None:
    """Of the names that match, an id before any other, and then the shortest."""
    matches = [name for name in names if re.search(pattern, _words(name))]
    return min(matches, key=lambda name: (not _words(name).endswith("id"), len(name)), default=None)


def _unique(own: Profiles, pattern: str) -> str | None:
    return _named((name for name, column in own.items() if column.distinct > 0.8 * column.rows), pattern)


def _times(own: Profiles) -> list[str]:
    """A ten-digit id reads as epoch seconds, so a number must be named like a time as well."""
    return [
        name
        for name, column in own.items()
        if column.is_time and (not column.is_number or re.search(r"time|date|day|(^|_)(ts|at|dt)(_|$)", _words(name)))
    ]


def _event_time(own: Profiles, path: str, hint: str) -> str:
    def rank(name: str) -> tuple[object, ...]:
        words, column = _words(name), own[name]
        return (
            column.filled > 0.95 * column.rows,
            not re.search(_LOADED, words),
            bool(re.search(hint, words)),
            column.distinct,
        )

    if not _times(own):
        raise InputError(f"No column of {path} reads as a time. Write the config by hand, with its time_format.")
    return max(_times(own), key=rank)


def _conversion_time(own: Profiles, click_time: str | None, path: str) -> str:
    partly_filled = [name for name in _times(own) if name != click_time and own[name].filled < 0.9 * own[name].rows]
    if not partly_filled:
        raise InputError(f"{path} has no column of conversion times. Give the conversion log with --conversions.")
    return _named(partly_filled, _OUTCOME) or partly_filled[0]


def _user(own: Profiles, other: Profiles, taken: set[str | None]) -> tuple[str, str]:
    """A column that both logs have, with many values; failing that, one in each that is named like a user."""
    spelt = {plain_name(name): name for name in other}
    shared = [name for name in own if plain_name(name) in spelt and name not in taken and name not in _times(own)]
    shared = [name for name in shared if _words(name) != "id" and own[name].distinct > min(own[name].rows / 20, 500)]
    if name := _named(shared, _USER) or max(shared, key=lambda name: own[name].distinct, default=None):
        return name, spelt[plain_name(name)]
    first, second = (_named((name for name in side if "agent" not in name.lower()), _USER) for side in (own, other))
    if not (first and second):
        raise InputError("No column of the two logs looks like a user id. Give it the same name in both.")
    return first, second


def _unfit(own: Profiles, keys: set[str | None], converted: DataFrame, pending: DataFrame) -> dict[str, str]:
    """Why a column is no feature. The reason is empty for one that has another use."""
    names = list(own)

    def sample(frame: DataFrame) -> list[Counter[str | None]]:
        texts: list[Column] = [F.when(~values.is_blank(frame, name), col(name).cast("string")) for name in names]
        rows = frame.select(*texts).head(profile.SAMPLE_ROWS)
        return [Counter(row[k] for row in rows) for k in range(len(names))]

    reasons = {}
    for name, yes, no in zip(names, sample(converted), sample(pending), strict=True):
        column, (usual, count) = own[name], (no.most_common(1) or [(None, 0)])[0]
        only_theirs = 0 < no.total() <= count / 0.999 and yes.total() - yes[usual] >= max(0.02 * yes.total(), 1)
        tells_apart = yes.total() and count >= 0.85 * no.total() and yes[usual] <= 0.3 * yes.total()
        if name in keys:
            reasons[name] = ""
        elif only_theirs or tells_apart or re.search(_OUTCOME, _words(name)) or plain_name(name) in LABELS:
            reasons[name] = "it looks like an outcome, which only converters have"
        elif name in _times(own):
            reasons[name] = "it is a time"
        elif len(yes | no) < 2:
            reasons[name] = "it has one value"
        elif column.distinct > max(_MOST_CATEGORIES * column.rows, 50) and not _is_quantity(name, column):
            reasons[name] = "few rows share a value"
    return reasons


def _is_quantity(name: str, column: Profile) -> bool:
    words = _words(name)
    return (
        column.is_number and not re.search(_KEY, words) and (column.has_fractions or bool(re.search(_QUANTITY, words)))
    )


def _time_notes(raw: DataFrame, keys: dict[str, str | None], side: str) -> tuple[list[str], float | None]:
    """Comments on the log's times, and the days that they span."""
    name = str(keys["time"])
    try:
        order = events.settled(raw, Log(path="-", time=name), side, []).time_format
    except InputError:
        return [
            "# The dates can be read in two orders, so one of these is needed:",
            '# time_format = "day_first"',
            '# time_format = "month_first"',
        ], None
    instant = timestamps.instant(raw, name, order, "UTC")
    first, last = (
        raw.select(instant.alias("at"))
        .where(timestamps.in_range(F.col("at")))
        .agg(F.min("at"), F.max("at"))
        .collect()[0]
    )
    span = f"# The times run from {times.show(first)} to {times.show(last)}."
    return [span, '# time_zone = "America/New_York"  # for times without an offset; the default is UTC'], (
        last - first
    ) / times.DAY
