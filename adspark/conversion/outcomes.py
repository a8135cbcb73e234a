"""From events to outcomes: each click with its conversion, its window, and how much of that window is known."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import attribution, counting, refunds, screening, windows
from adspark.conversion.checks import clocks, known, units
from adspark.conversion.checks.counts import Counts, Grid
from adspark.conversion.checks.known import Piece, Verdict
from adspark.conversion.counting import Statuses
from adspark.conversion.logs import Logs, Read
from adspark.conversion.money import Accounts
from adspark.conversion.refunds import Known as KnownRefunds
from adspark.engine.blocks import on_disk
from adspark.engine.columns import (
    CONTENT,
    DELAY,
    GAP_FROM,
    GAP_TO,
    ID,
    IS_LEFT_OUT,
    KNOWN_FOR,
    PREFIX,
    STATUS,
    TIME,
    USER,
    WINDOW,
)
from adspark.ingest.partitions import Period
from adspark.serving.features import Features

log = logging.getLogger(__name__)

_LEAST_MARGIN_DAYS = 28  # four weeks show a weekly rhythm, and outvote a sale
_INCIDENTS_SHOWN = 20
_NO_REFUNDS = KnownRefunds()
_UNIT = f"{PREFIX}unit"


def margin_days(config: Config) -> float:
    """What is read beyond the history: the clicks that its conversions may belong to, and the room for a bid to hold
    while conversions are not known."""
    return max(config.window_days, _LEAST_MARGIN_DAYS)


def earliest(config: Config, as_of: int) -> int:
    """How far back every job judges the logs, so that all reach one verdict."""
    return max(as_of - times.span(config.history_days + margin_days(config)), 0)


@dataclass(frozen=True)
class Outcomes:
    config: Config
    read: Read
    events: DataFrame  # each with its STATUS
    statuses: Statuses
    filtered: dict[str, int]  # the rows that `where` left out of the files that were read, by side
    counts: Counts
    verdict: Verdict
    busiest: list[str] | None
    further_days: float  # of history, beyond the config's
    refunds: DataFrame | None = None  # each with its STATUS
    refunds_known: KnownRefunds = _NO_REFUNDS
    accounts: Accounts | None = None  # if the config has values, repeats or refunds
    values: pd.DataFrame | None = None  # the orders by advertiser, step of the counts' grid, and size

    @property
    def features(self) -> Features:
        return self.read.features

    @property
    def for_fitting(self) -> "Outcomes":
        """With all the history that was read, and without the stretches that are in doubt."""
        config = self.config.with_training(history_days=self.config.history_days + self.further_days)
        return replace(self, config=config, verdict=self.verdict.for_fitting, further_days=0.0)

    def kept_clicks(self, start: int = 0, end: int = times.LATEST) -> DataFrame:
        return self.events.where((F.col(STATUS) == "kept") & (F.col(TIME) >= start) & (F.col(TIME) < end))

    def all_clicks(self, start: int = 0, end: int = times.LATEST) -> DataFrame:
        """The kept clicks with their DELAY as it was seen, KNOWN_FOR, GAP_FROM, GAP_TO and IS_LEFT_OUT."""
        clicks = self.kept_clicks(start, min(end, self.verdict.as_of))
        pieces = self.verdict.pieces(times.span(self.config.window_days))
        fields = {name: f"{PREFIX}piece_{name}" for name in Piece._fields}
        rows = [(unit, *piece) for unit, own in pieces.items() for piece in own if piece.start < self.verdict.as_of]
        if len(rows) == 1:
            clicks = clicks.withColumns(
                {name: F.lit(value) for name, value in zip(fields.values(), rows[0][1:], strict=True)}
            )
        else:
            clicks = self._with_pieces(clicks, rows, list(fields.values()))

        def since_click(name: str) -> Column:
            return F.greatest(F.col(fields[name]) - F.col(TIME), F.lit(0))

        outcome = {
            KNOWN_FOR: since_click("known_until"),
            GAP_FROM: since_click("gap_start"),
            GAP_TO: since_click("gap_end"),
            IS_LEFT_OUT: F.col(fields["is_left_out"]),
        }
        return clicks.withColumns(outcome).drop(*fields.values())

    def _with_pieces(self, clicks: DataFrame, rows: list[tuple[Any, ...]], names: list[str]) -> DataFrame:
        types = ["long"] * (len(names) - 1) + ["boolean"]
        schema = ", ".join([f"{_UNIT} string", *(f"{name} {kind}" for name, kind in zip(names, types, strict=True))])
        table = clicks.sparkSession.createDataFrame(pd.DataFrame(rows), schema)
        unit = counting.grouped(counting.unit_column(self.config), self.busiest)
        own = F.when(unit.isin([row[0] for row in rows if row[0] is not None]), unit)
        is_its_piece = own.eqNullSafe(F.col(_UNIT)) & (F.col(TIME) >= F.col(names[0])) & (F.col(TIME) < F.col(names[1]))
        return clicks.join(F.broadcast(table), is_its_piece, "inner").drop(_UNIT)

    def known_clicks(self, days: float) -> DataFrame:
        """What a model may learn from: each advertiser's last `days` of known time, with what is known of them."""
        clicks = self.all_clicks().where(~F.col(IS_LEFT_OUT) & (F.col(KNOWN_FOR) <= times.span(days)))
        return clicks.withColumn(DELAY, known_delay())

    def matured_clicks(self, start: int, end: int) -> DataFrame:
        """What a model may be judged on: the clicks whose whole window is known."""
        return self.all_clicks(start, end).where(is_whole_window_known(self))

    def to_json(self) -> dict[str, Any]:
        return {
            **self.statuses,
            "filtered": self.filtered,
            **(self.accounts.to_json() if self.accounts else {}),
            "incidents": self.verdict.to_json(),
        }


def known_delay() -> Column:
    """A conversion that did come at an unknown time counts as unseen, since its like were lost."""
    delay = F.col(DELAY)
    return F.when((delay < F.col(KNOWN_FOR)) & ((delay < F.col(GAP_FROM)) | (delay >= F.col(GAP_TO))), delay)


def is_whole_window_known(outcomes: Outcomes) -> Column:
    """And the time for its orders' refunds has passed."""
    followed_for = F.col(KNOWN_FOR)
    if any(each.kind == refunds.STOPPED for each in outcomes.verdict.incidents):
        followed_for = F.least(followed_for, outcomes.refunds_known.until - F.col(TIME))
    is_settled = followed_for >= F.col(WINDOW) + times.span(outcomes.config.refund_days)
    return ~F.col(IS_LEFT_OUT) & (F.col(GAP_FROM) >= F.col(WINDOW)) & is_settled


class Needs(NamedTuple):
    """The events that a job reads, and from when on it is about them. Those before are only a margin."""

    read_from: int
    about_from: int
    judged_until: int
    further_days: float = 0.0  # of history, which only a fit has use for

    @property
    def history_from(self) -> int:
        return max(self.read_from - times.span(self.further_days), 0)

    @classmethod
    def of(cls, config: Config, cut_off: int, start: int | None = None, end: int | None = None) -> "Needs":
        """`start` and `end` are for a job about other clicks than those of the history."""
        if start is None:
            start = max(cut_off - times.span(config.history_days), 0)
        if end is None:
            return cls(min(start, earliest(config, cut_off)), start, cut_off)
        windows_closed = end + times.span(config.window_days + config.refund_days) + times.DAY
        return cls(min(start, earliest(config, min(end, cut_off))), start, min(windows_closed, cut_off))


@contextmanager
def as_of(logs: Logs, cut_off: int, start: int | None = None, end: int | None = None) -> Iterator[Outcomes]:
    """The outcomes as they stood at a cut-off, checked."""
    needs = Needs.of(logs.config, cut_off, start, end)
    with ExitStack() as cleanup:
        yield of_events(logs.read(Period(needs.read_from, cut_off), cleanup), logs.config, needs, cut_off, cleanup)


def of_events(read: Read, config: Config, needs: Needs, cut_off: int, cleanup: ExitStack) -> Outcomes:
    """A job that reads the whole log judges the usual span of it, and any other all that it reads."""
    log.info("Attributing conversions as of %s", times.show(cut_off))
    usual_start = earliest(config, needs.judged_until)
    events = cleanup.enter_context(on_disk(attributed(read.events, config, needs.history_from, cut_off, usual_start)))

    statuses, undated = counting.statuses(events, needs.about_from)
    for side, by_status in statuses.items():
        own, limit = read.files.get(side, {}), config.checks.max_invalid_share
        counting.require_valid(events, side, by_status, undated[side], own, Period(needs.about_from, cut_off), limit)

    busiest = counting.busiest_units(events, config)
    grid = Grid.covering(needs.read_from or usual_start, needs.judged_until, config.window_days)
    whole = counting.take(events, grid.longer_by(needs.further_days), config, busiest)
    counts = whole.latest(grid)
    for each in (counts, whole):
        clocks.require_times_of_day(each, config)
    clocks.require_order(statuses["conversions"], config)
    filtered = {side: sum(file.left_out for file in own.values()) for side, own in read.files.items()}
    verdict = known.with_older(known.judge(counts, config), whole, grid.start, config)
    outcomes = Outcomes(config, read, events, statuses, filtered, counts, verdict, busiest, needs.further_days)
    if config.windows and busiest is None:
        windows.require_known_names(config, whole.clicks["unit"])
    if config.has_sales:
        outcomes = _with_sales(outcomes, whole.grid, needs, cut_off, cleanup)
    _report(outcomes, needs.about_from)
    return outcomes


def _with_sales(outcomes: Outcomes, grid: Grid, needs: Needs, cut_off: int, cleanup: ExitStack) -> Outcomes:
    """`grid` is of all that was read: one unit of money must hold for the whole history."""
    config, events, matched, found = outcomes.config, outcomes.events, outcomes.read.refunds, []
    if matched is not None:
        matched = cleanup.enter_context(on_disk(refunds.matched(matched, events, config, needs.history_from, cut_off)))
        outcomes = replace(outcomes, refunds=matched, refunds_known=KnownRefunds.of(matched))
        found += outcomes.refunds_known.incidents(grid.end)
    outcomes = replace(outcomes, accounts=Accounts(events, matched, config, Period(needs.about_from, cut_off)))
    if config.has_values:
        values = counting.values(events, grid, outcomes.busiest)
        found += units.incidents(values, grid, config)
        outcomes = replace(
            outcomes, values=values.assign(step=values["step"] - grid.steps + outcomes.counts.grid.steps)
        )
    return replace(outcomes, verdict=replace(outcomes.verdict, incidents=(*outcomes.verdict.incidents, *found)))


def attributed(events: DataFrame, config: Config, start: int, cut_off: int, recent_from: int) -> DataFrame:
    events = screening.screened(events, config, cut_off, start, recent_from)
    events = attribution.attribute(events.withColumn(WINDOW, windows.column(config)), config.counts_every)
    identity = [TIME, ID, USER] if config.conversions else [TIME, ID]  # a joined log's users are made up
    return events.withColumn(CONTENT, F.xxhash64(CONTENT, *identity)).drop(USER, ID)


def _report(outcomes: Outcomes, since: int) -> None:
    clicks, conversions = outcomes.statuses["clicks"], outcomes.statuses["conversions"]
    log.info(
        "  %s: %s clicks kept and %s anonymous; %s conversions attributed and %s unmatched",
        f"Since {times.show(since)}" if since else "In all",
        *(f"{n:,}" for n in (clicks["kept"], clicks["anonymous"], conversions["attributed"], conversions["unmatched"])),
    )
    for side, counts in outcomes.statuses.items():
        if counts["duplicate"]:
            log.info("  Left out %s duplicate %s", f"{counts['duplicate']:,}", side)
        if outcomes.filtered.get(side):
            log.info("  %s.where left out %s rows", side, f"{outcomes.filtered[side]:,}")
    incidents = outcomes.verdict.including_older.reported
    for incident in incidents[:_INCIDENTS_SHOWN]:
        consequence = " Those days are left out of training." * incident.hides_conversions
        consequence += " Those values are left out." * incident.hides_values
        log.warning("%s%s%s", "Alarm: " * incident.is_alarm, outcomes.verdict.describe(incident), consequence)
    if len(incidents) > _INCIDENTS_SHOWN:
        log.warning("There are %s more incidents, which `attribute` lists.", f"{len(incidents) - _INCIDENTS_SHOWN:,}")
