"""Whole nights without Spark: the real checks, fit, gate and monitor, on a simulated world's raw events.

pandas stands in for Spark's attribution and counting. A test shows that the two give the same counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.conversion import gate, history, methods, monitoring, outcomes, training
from adspark.conversion.checks import counts as limits
from adspark.conversion.checks import feature_drift, known
from adspark.conversion.checks import gate as gate_rule
from adspark.conversion.checks import monitor as monitor_rule
from adspark.conversion.checks.counts import Counts, Grid
from adspark.conversion.checks.known import Verdict
from adspark.conversion.checks.labels import LabelCounts
from adspark.conversion.methods.fitter import Starts, select
from adspark.engine.columns import BUCKETS, DELAY, GAP_FROM, GAP_TO, KNOWN_FOR, TIME, WEIGHT
from adspark.errors import AdsparkError
from adspark.maths.dataset import Block, LocalDataset
from adspark.serving.conversion import ConversionModel
from adspark.simulate import incidents
from adspark.simulate.conversion_world import World
from adspark.simulate.incidents import Incident
from benchmarks.lab import Lab, blocks_of, instant


@dataclass
class Events:
    clicks: pd.DataFrame  # in order of time: time, user, advertiser, campaign
    buckets: np.ndarray
    conversions: pd.DataFrame  # time, received, user, advertiser
    config: Config

    @classmethod
    def of(
        cls, world: World, injected: Sequence[Incident] = (), has_received: bool = True, **sections: Any
    ) -> "Events":
        lab = Lab(world)
        chunks = [incidents.applied(world.chunk(k), injected, world.seed, k) for k in range(world.chunks)]
        names = {"user_id": "user", "advertiser_id": "advertiser", "campaign_id": "campaign"}
        clicks, conversions = (
            pd.concat((pd.DataFrame(chunk[side]) for chunk in chunks), ignore_index=True).rename(columns=names)
            for side in (0, 1)
        )
        order = np.argsort(clicks["time"].to_numpy(), kind="stable")
        buckets = np.concatenate([lab.hashed(chunk.clicks)["buckets"] for chunk in chunks])[order]
        keys = {"time": "time", "user": "user_id", "advertiser": "advertiser_id"}
        is_late = has_received and any(incidents.KINDS[each.kind].is_late for each in injected)
        values = {"clicks": keys | {"campaign": "campaign_id"}, "features": lab.features}
        values["conversions"] = keys | ({"received": "received"} if is_late else {})
        clicks = clicks[["time", "user", "advertiser", "campaign", "p_true"]].iloc[order].reset_index(drop=True)
        return cls(clicks, buckets, conversions.sort_values("time"), base.build(Config, values | sections))

    def attributed(self, as_of: int, further_days: float = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Clicks with their delay and is_copy, and conversions with their status and lead."""
        start = outcomes.earliest(self.config, as_of) - times.span(further_days)
        window = times.span(self.config.window_days)
        clicks = self.clicks[self.clicks["time"].between(start, as_of - 1)]
        conversions = self.conversions[(self.conversions["time"] >= start) & (self.conversions["received"] < as_of)]
        keys = ["user", "advertiser"]
        converters = clicks[clicks["user"].isin(conversions["user"])]
        found = converters[["time", *keys]].assign(click=converters.index, at=converters["time"])
        last = pd.merge_asof(conversions[["time", "received", *keys]], found, on="time", by=keys)
        following = pd.merge_asof(
            last[["time", *keys]], found, on="time", by=keys, direction="forward", allow_exact_matches=False
        )
        delay = last["time"] - last["at"]
        status = np.select(
            [last["click"].isna(), delay > window, last.duplicated("click")],
            ["unmatched", "too_late", "repeat"],
            "attributed",
        )
        is_last_before = ~last.assign(next=following["click"]).duplicated([*keys, "next"], keep="last")
        lead = (following["at"] - last["time"]).where(is_last_before)
        won = status == "attributed"
        delays = pd.Series(delay[won].to_numpy(), last["click"][won].astype(int))
        is_copy = clicks.duplicated(["time", *keys], keep="last")
        return clicks.assign(delay=delays, is_copy=is_copy), last.assign(status=status, lead=lead)


def count(
    clicks: pd.DataFrame, conversions: pd.DataFrame, config: Config, as_of: int, further_days: float = 0
) -> Counts:
    grid = Grid.covering(outcomes.earliest(config, as_of), as_of, config.window_days).longer_by(further_days)

    def step(time: pd.Series) -> pd.Series:
        return (time - grid.start) // grid.step

    def table(name: str, units: pd.Series, **keys: pd.Series) -> pd.DataFrame:
        sizes = pd.DataFrame({name: units} | keys).value_counts(sort=False).reset_index()
        return sizes.assign(**{name: "a" + sizes[name].astype(str) if config.clicks.advertiser else ""})

    lag = (step(clicks["time"] + clicks["delay"]) - step(clicks["time"])).fillna(-1).astype(int)
    precision = {"has_seconds": clicks["time"] % (60 * times.SECOND) != 0, "has_hours": clicks["time"] % times.DAY != 0}
    by_click = table(
        "unit", clicks["advertiser"], step=step(clicks["time"]), lag=lag, is_copy=clicks["is_copy"], **precision
    )
    lead = conversions["lead"].where(conversions["lead"] < limits.LONGEST_LEAD + times.HOUR)
    by_step = table(
        "advertiser",
        conversions["advertiser"],
        step=step(conversions["time"]),
        status=conversions["status"],
        has_hours=conversions["time"] % times.DAY != 0,
        bin=((lead - 1) // limits.LEAD_BIN).fillna(-1).astype(int),
    )
    arrived = conversions if (config.conversions or config.clicks).received else conversions[:0]
    lag_bin = np.round(
        limits.LAG_BINS_TO_A_DOUBLING * np.log2((arrived["received"] - arrived["time"]) / times.HOUR + 1)
    )
    arrivals = table("advertiser", arrived["advertiser"], hour=arrived["received"] // times.HOUR, lag_bin=lag_bin)
    unit_name = "advertiser" if config.clicks.advertiser else ""
    return Counts(grid, unit_name, by_click, by_step.drop(columns="bin"), by_step[by_step["bin"] >= 0], arrivals)


def known_clicks(clicks: pd.DataFrame, buckets: np.ndarray, verdict: Verdict, config: Config) -> Block:
    time, advertiser, delay = (clicks[name].to_numpy() for name in ("time", "advertiser", "delay"))
    fields = np.zeros((len(time), len(known.Piece._fields)), np.int64)
    pieces = verdict.pieces(times.span(config.window_days))
    for unit in [None, *(unit for unit in pieces if unit is not None)]:
        own, table = slice(None) if unit is None else advertiser == int(unit[1:]), np.array(pieces[unit], np.int64)
        fields[own] = table[np.searchsorted(table[:, 0], time[own], side="right") - 1]
    _, _, known_for, gap_from, gap_to, _ = fields.T - time
    is_known = (delay < known_for) & ((delay < gap_from) | (delay >= gap_to))
    rows = {KNOWN_FOR: known_for, GAP_FROM: gap_from, GAP_TO: gap_to, DELAY: np.where(is_known, delay, np.nan)}
    rows |= {BUCKETS: buckets[clicks.index], WEIGHT: np.ones(len(time)), TIME: time}
    return select(rows | {"advertiser": advertiser, "campaign": clicks["campaign"].to_numpy()}, fields[:, -1] == 0)


def within(rows: Block, days: float) -> Block:
    return select(rows, rows[KNOWN_FOR] <= times.span(days))


class Known(NamedTuple):
    """What a night has to learn from."""

    config: Config  # with the history that the log affords
    clicks: pd.DataFrame
    counts: Counts
    verdict: Verdict
    rows: Block  # for the fit

    @classmethod
    def of(cls, events: Events, as_of: int) -> "Known":
        config = events.config
        days = history.afforded_days(config, as_of, (events.clicks["time"] // times.DAY).value_counts().to_dict())
        clicks, conversions = events.attributed(as_of, days - config.history_days)
        whole = count(clicks, conversions, config, as_of, days - config.history_days)
        counts = whole.latest(Grid.covering(outcomes.earliest(config, as_of), as_of, config.window_days))
        verdict = known.with_older(known.judge(counts, config), whole, counts.grid.start, config)
        rows = known_clicks(clicks, events.buckets, verdict.for_fitting, config)
        return cls(config.with_training(history_days=days), clicks, counts, verdict, rows)

    def fit(self, starts: Starts, **settings: Any) -> ConversionModel:
        config, as_of = self.config.with_training(**settings), self.verdict.as_of
        rows = within(self.rows, methods.lookup(config.training.method, config).reach_days(config))
        names = {"elapsed_days": KNOWN_FOR, "delay_days": DELAY, "gap_from_days": GAP_FROM, "gap_to_days": GAP_TO}
        examples = {name: rows[column] / times.DAY for name, column in names.items()}
        examples |= {"age_days": (as_of - rows[TIME]) / times.DAY, "buckets": rows[BUCKETS], "weight": rows[WEIGHT]}
        data = LocalDataset(blocks_of(examples))
        return training.fit(data, LabelCounts.of(data, config), config, as_of, starts)


class Night(NamedTuple):
    day: float
    live: ConversionModel | None  # after the night
    verdict: Verdict | None
    alarms: list[str]
    objections: list[str]


@dataclass
class Replay:
    events: Events
    live: ConversionModel | None = None
    starts: Starts = field(default_factory=dict)

    def night(self, day: float) -> Night:
        config, as_of = self.events.config, instant(day)
        verdict, alarms = None, []
        try:
            found = Known.of(self.events, as_of)
            _, clicks, counts, verdict, _ = found
            rows = known_clicks(clicks, self.events.buckets, verdict, config)
            drifts = self._drifts(clicks, as_of)
            alarms = [*verdict.alarms, *monitor_rule.fired_twice(counts, config.monitor), *drifts]
            alarms += self._monitor(rows, counts)
            model = found.fit(self.starts)
        except AdsparkError as error:
            return Night(day, self.live, verdict, alarms, [str(error)])
        objections = [*drifts, *self._gate(model, within(rows, config.history_days), counts.grid.step)]
        self.live = self.live if objections else model
        return Night(day, self.live, verdict, alarms, objections)

    def _monitor(self, rows: Block, counts: Counts) -> list[str]:
        if self.live is None:
            return []
        rows = rows | {"day": (counts.grid.end - 1 - rows[TIME]) // times.DAY}
        rows = select(rows, rows["day"] < monitor_rule.DAYS)
        keys = {name: rows[name] for name in ("advertiser", "campaign", "day")}
        cells = pd.DataFrame(keys | monitoring.terms(rows, self.live)).groupby(list(keys), as_index=False).sum()
        cells = cells.assign(
            advertiser="a" + cells["advertiser"].astype(str), campaign="c" + cells["campaign"].astype(str)
        )
        return monitor_rule.judge(cells, counts, self.events.config)[1]

    def _gate(self, model: ConversionModel, rows: Block, step: int) -> list[str]:
        if self.live is None:
            return []
        by_age = pd.DataFrame(gate.terms(rows, (model, self.live))).groupby((rows[KNOWN_FOR] - 1) // step).sum()
        return gate_rule.judge(by_age, step / times.DAY, self.events.config.gate).objections

    def _drifts(self, clicks: pd.DataFrame, as_of: int) -> list[str]:
        features, clicks = self.events.config.features, clicks[clicks["time"] >= as_of - feature_drift.DAYS * times.DAY]
        day, found = ((as_of - 1 - clicks["time"]) // times.DAY).to_numpy(), []
        for name, column in zip(
            features.categorical + features.numeric, self.events.buckets[clicks.index].T, strict=False
        ):
            cells = np.bincount(
                day * feature_drift.BINS + column % feature_drift.BINS,
                minlength=feature_drift.DAYS * feature_drift.BINS,
            )
            drift = feature_drift.measure(1.0 * cells.reshape(feature_drift.DAYS, -1))
            found += [drift.describe(name)] if drift.alarm and name not in ("advertiser_id", "campaign_id") else []
        return found
