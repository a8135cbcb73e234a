"""Drafts [clicks] and [conversions] from the logs' values. A key that the user has stated is never guessed."""

from contextlib import ExitStack
from dataclasses import dataclass, field

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.config import base
from adspark.config.base import Table
from adspark.config.logs import Log
from adspark.engine.blocks import on_disk
from adspark.engine.columns import TIME
from adspark.errors import InputError
from adspark.ingest import dialect, events, names, where
from adspark.ingest.draft import amounts, clock, keys, kinds, naming, profile
from adspark.ingest.draft.errors import cannot_tell
from adspark.ingest.draft.profile import Profile
from adspark.ingest.draft.toml import Keys
from adspark.ingest.source import Source, Wanted

_COLUMN_KEYS = (
    "time",
    "user",
    "advertiser",
    "id",
    "received",
    "campaign",
    "conversion_time",
    "weight",
    "value",
    "conversion_value",
    "item",
    "slot",
    "clicked",
    "propensity",
)


@dataclass
class Section:
    side: str
    stated: Keys
    profile: Profile
    guessed: Keys = field(default_factory=dict)
    instants: pd.DataFrame = field(default_factory=pd.DataFrame)  # the sample's columns of times

    @property
    def keys(self) -> Keys:
        return {key: value for key, value in (self.guessed | self.stated).items() if value}

    @classmethod
    def read(cls, spark: SparkSession, side: str, stated: Keys, cleanup: ExitStack) -> "Section":
        table = base.build(Table, {key: stated[key] for key in Table.model_fields if key in stated}, "init")
        named = [stated[key] for key in _COLUMN_KEYS if stated.get(key)]
        rows = Source(spark, side, table).read_all(Wanted(named))
        frame = cleanup.enter_context(on_disk(profile.with_keys_as_columns(rows.frame)))
        section = cls(side, stated, profile.of(frame))
        if not len(section.profile.sample):
            raise InputError(f"The {side} have no rows that can be read. Check the path, and any `where`.")
        layout = next(iter(rows.layouts.values()))
        if layout.format == "csv" and not layout.has_header:
            section.guessed["columns"] = [name for name in layout.columns if name.startswith("column_")]
        return section

    def narrow(self, condition: str | None) -> None:
        if condition:
            self.guessed["where"] = condition
            self.profile = profile.of(where.applied(self.profile.rows, Table(where=condition), self.side, True)[0])

    def find_time(self, clicks: "Section | None" = None) -> None:
        self.instants, self.guessed["time_format"] = clock.instants(self.profile, self.side, self.stated)

        def is_clicks_time(name: str) -> bool:
            """As when an order's row carries the time of its click."""
            if clicks is None or clock.is_date_alone(self.instants[name]):
                return False
            ours = self.timed(name).select(TIME).limit(profile.SAMPLE_ROWS)
            return 2 * ours.join(clicks.timed(), TIME, "left_semi").count() > ours.count()

        self.guessed["time"] = self.stated.get("time") or clock.event_time(self.instants, self.side, is_clicks_time)

    def timed(self, name: str | None = None) -> DataFrame:
        """The rows that have a TIME."""
        reading = {key: self.keys[key] for key in ("time_format", "time_zone", "end_of_day") if key in self.keys}
        log = base.build(Log, reading | {"time": name or self.keys["time"]}, "init")
        found = dialect.of_log(self.profile.rows, log, self.side, [], None)
        return events.typed(self.profile.rows, log, self.side, found).where(F.col(TIME).isNotNull())

    def has_dates_alone(self, key: str = "time") -> bool:
        return clock.is_date_alone(self.instants[self.keys[key]].where(lambda at: at > 0))

    def find_id(self) -> None:
        if "id" not in self.stated:
            self.guessed["id"] = keys.row_id(
                self.profile, self.timed(), self.keys.get("user"), self.keys.get("advertiser")
            )


def draft(spark: SparkSession, stated: dict[str, Keys], cleanup: ExitStack) -> list[Section]:
    """The clicks' section and, unless they are already joined, the conversions'."""
    clicks = Section.read(spark, "clicks", stated["clicks"], cleanup)
    theirs = stated.get("conversions", {})
    has_own_place = any(theirs.get(key) not in (None, clicks.stated.get(key)) for key in ("path", "table"))
    if not theirs and _draft_joined(clicks):
        return [clicks]

    shared = {key: value for key, value in clicks.stated.items() if key in Table.model_fields and key != "where"}
    conversions = Section.read(spark, "conversions", theirs if has_own_place else shared | theirs, cleanup)
    sections = [clicks, conversions]
    if has_own_place:
        filters = {section.side: kinds.of_own_table(section.profile, section.side) for section in sections}
    else:
        filters = _filters_of_one_table(clicks, conversions)
    for section in (section for section in sections if "where" not in section.stated):
        section.narrow(filters[section.side])
    clicks.find_time()
    conversions.find_time(clicks)
    conversions.guessed["end_of_day"] = conversions.has_dates_alone() and not clicks.has_dates_alone()
    _match(clicks, conversions)
    for section in sections:
        section.find_id()
    conversions.guessed["value"] = amounts.of_orders(conversions.profile, conversions.keys.values())
    return sections


def _draft_joined(clicks: Section) -> bool:
    """False, with nothing guessed, if the clicks have no column of conversion times."""
    trial = Section(clicks.side, clicks.stated, clicks.profile, dict(clicks.guessed))
    if "where" not in trial.stated:
        trial.narrow(kinds.of_own_table(trial.profile, "clicks"))
    trial.find_time()
    if "conversion_time" not in trial.stated:
        found = clock.conversion_time(trial.profile, trial.instants, trial.keys["time"])
        if found is None:
            return False
        trial.guessed["conversion_time"], trial.guessed["missing"] = found
    trial.guessed["end_of_day"] = trial.has_dates_alone("conversion_time") and not trial.has_dates_alone()
    trial.find_id()
    if naming.fits(trial.guessed.get("id") or "", f"{naming.OUTCOME}|{naming.CONVERSION_EVENT}"):
        del trial.guessed["id"]  # the order's, which several clicks may share
    trial.guessed["conversion_value"] = amounts.of_joined(
        trial.profile, trial.keys.values(), trial.instants[trial.keys["conversion_time"]] > 0
    )
    clicks.profile, clicks.guessed, clicks.instants = trial.profile, trial.guessed, trial.instants
    return True


def _filters_of_one_table(clicks: Section, conversions: Section) -> dict[str, str | None]:
    if "where" in clicks.stated and "where" in conversions.stated:
        return {}
    whole = conversions if "where" in clicks.stated else clicks
    if filters := kinds.of_one_table(whole.profile):
        return dict(filters)
    raise cannot_tell(
        "The log has no column of conversion times, and none that tells conversions from clicks. Give the conversion "
        "log with --conversions. If both are in this one, which rows are which is unclear.",
        "clicks.where=FILTER --set conversions.where",
        "FILTER",
    )


def _match(clicks: Section, conversions: Section) -> None:
    if user := clicks.stated.get("user") or conversions.stated.get("user"):
        for section in (section for section in (clicks, conversions) if "user" not in section.stated):
            if not names.has(section.profile.sample, user):
                raise cannot_tell(f"The {section.side} have no column '{user}'.", f"{section.side}.user")
            section.guessed["user"] = next(name for name in section.profile.sample if names.has([name], user))
    else:
        timed = {section.side: section.timed() for section in (clicks, conversions)}
        clicks.guessed["user"], conversions.guessed["user"], _ = keys.user(clicks.profile, conversions.profile, timed)
    if found := keys.advertiser(clicks.profile, conversions.profile):
        clicks.guessed["advertiser"], conversions.guessed["advertiser"] = found
