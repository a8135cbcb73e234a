"""Incidents and healthy nights, replayed one night after another. Every world is simulated."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from adspark import times
from adspark.simulate.conversion_world import World
from adspark.simulate.incidents import Incident
from benchmarks.harness import show
from benchmarks.lab import instant
from benchmarks.nights import Events, Night, Replay

DAY = 62  # on which the incidents begin
NIGHTS = 12
LEAST_A_DAY = 5  # conversions
BYSTANDERS = "(the other advertisers)"
FROZEN = "(no incident, and the model of the first night kept)"  # what a perfect hold would give


class Case(NamedTuple):
    kind: str
    first_day: float = DAY
    end_day: float = 10_000
    is_outage: bool = True  # it must be named


OF_ONE = {
    "dead tag": Case("dead-tag"),
    "dead tag, dead for 3 weeks before": Case("dead-tag", DAY - 21),
    "dead tag that leaks 5%": Case("leaky-dead-tag"),
    "hole of 4 days": Case("dead-tag", DAY, DAY + 4),
    "tag dead 3 days in 8": Case("flapping-tag"),
    "tag fires half of the time": Case("half-tag"),
    "tag fires twice": Case("double-tag"),
    "conversions start late": Case("dead-tag", 0, DAY - 20, False),
    "conversions' ids change": Case("conversion-ids"),
    "clicks' ids change": Case("click-ids"),
    "another time zone": Case("time-zone"),
    "clicks exported twice": Case("copied-clicks"),
    "clicks lost for 3 days": Case("lost-clicks", DAY, DAY + 3, False),
    "daily uploads": Case("daily-upload", 0, is_outage=False),
    "weekly uploads": Case("weekly-upload", 0, is_outage=False),
    "monthly uploads": Case("monthly-upload", 0, is_outage=False),
    "5 days' lag": Case("steady-lag", 0, is_outage=False),
    "random lag of 2 days": Case("random-lag", 0, is_outage=False),
    "outage, backfilled after 6 days": Case("backfill", DAY, DAY + 6),
}
OF_ALL = {
    "whole log: hole of a day": Case("dead-tag", DAY, DAY + 1),
    "whole log: ids change": Case("conversion-ids"),
    "whole log: half is lost": Case("half-tag"),
    "whole log: weekly files, no `received`": Case("weekly-upload", 0, is_outage=False),
}
WORLDS = [  # and their windows
    (World(seed=11, days=DAY + NIGHTS + 1, clicks_per_day=4000), 30),
    (World(seed=12, days=DAY + NIGHTS + 1, clicks_per_day=9000, rate=0.08, delay_scale=2), 30),
    (World(seed=13, days=DAY + NIGHTS + 1, clicks_per_day=12_000, rate=0.1, delay_scale=0.3), 7),
]


def conversions_a_day(events: Events) -> pd.Series:
    clicks, _ = events.attributed(instant(DAY))
    days = (clicks["time"].max() - clicks["time"].min()) / times.DAY
    return clicks.groupby("advertiser")["delay"].count().sort_values(ascending=False) / days


def bids(events: Events, night: Night, campaigns: pd.Series | None = None) -> pd.Series:
    """The live model's mean prediction on each advertiser's clicks of the next day, in these campaigns or in all."""
    clicks = events.clicks[events.clicks["time"].between(instant(night.day), instant(night.day + 1))]
    clicks = clicks if campaigns is None else clicks[clicks["campaign"].isin(campaigns)]
    assert night.live is not None, night.objections
    return pd.Series(night.live.score(events.buckets[clicks.index])).groupby(clicks["advertiser"].to_numpy()).mean()


def replayed(events: Events, nights: int = NIGHTS) -> list[Night]:
    replay = Replay(events)
    return [replay.night(day) for day in range(DAY, DAY + nights + 1)]


def nights_to_name(nights: list[Night], advertiser: int | None) -> float:
    subjects = ("The whole log", "Overall") if advertiser is None else (f"Advertiser 'a{advertiser}'",)
    return next((k for k, night in enumerate(nights) if any(a.startswith(subjects) for a in night.alarms)), np.inf)


class Result(NamedTuple):
    conversions_a_day: float
    worst: float  # how far the bid was, on the worst night, from that without the incident
    worst_in_old_campaigns: float  # those that ran before it. Nothing can be learned of a new one during an outage.
    nights_to_name: float
    refused: int


def faults() -> None:
    """In each world, many advertisers have an incident at once. The whole log's are replayed one by one."""
    found: dict[str, list[Result]] = {name: [] for name in (*OF_ONE, *OF_ALL, BYSTANDERS, FROZEN)}
    for world, window in WORLDS:
        for name, result in _replay_world(world, {"window_days": window}):
            found[name].append(result)
    print(pd.DataFrame({name: _summary(results) for name, results in found.items()}).T.to_string())


def _replay_world(world: World, attribution: dict[str, int]) -> Iterator[tuple[str, Result]]:
    healthy = Events.of(world, attribution=attribution)
    usual_nights, sizes = replayed(healthy), conversions_a_day(healthy)
    old_campaigns = healthy.clicks["campaign"][healthy.clicks["time"] < instant(DAY - 3)].drop_duplicates()
    large = sizes.index[sizes >= LEAST_A_DAY]

    def results(nights: list[Night], subjects: dict[int, str]) -> Iterator[tuple[str, Result]]:
        worst = []
        for campaigns in (None, old_campaigns):
            own, usual = (pd.DataFrame([bids(healthy, n, campaigns) for n in run]) for run in (nights, usual_nights))
            worst.append((own / usual - 1).abs().max().reindex(large))
        refused = sum(bool(night.objections) for night in nights)
        for advertiser, name in subjects.items():
            is_outage = name not in (BYSTANDERS, FROZEN) and (OF_ONE | OF_ALL)[name].is_outage
            named = nights_to_name(nights, None if name in OF_ALL else advertiser) if is_outage else np.nan
            yield name, Result(sizes[advertiser], worst[0][advertiser], worst[1][advertiser], named, refused)

    frozen = [night._replace(live=usual_nights[0].live) for night in usual_nights]
    yield from results(frozen, dict.fromkeys(large, FROZEN))
    shuffled = np.random.default_rng(world.seed).permutation(large)
    struck = dict(zip(shuffled, [*OF_ONE, *OF_ONE], strict=False))
    injected = [Incident(OF_ONE[name].kind, advertiser, *OF_ONE[name][1:3]) for advertiser, name in struck.items()]
    nights = replayed(Events.of(world, injected, attribution=attribution))
    yield from results(nights, dict.fromkeys(large, BYSTANDERS) | struck)
    for name, case in OF_ALL.items():
        events = Events.of(world, [Incident(case.kind, None, *case[1:3])], has_received=False, attribution=attribution)
        yield from results(replayed(events, 7), dict.fromkeys(large, name))


def _summary(results: list[Result]) -> dict[str, object]:
    size, worst, in_old, named, refused = np.array(results).T
    in_old = in_old[~np.isnan(in_old)]
    return {
        "cases": len(results),
        "a day": f"{size.min():.0f}–{size.max():.0f}",
        "median": f"{np.median(worst):.0%}",
        "highest": f"{worst.max():.0%}",
        "within 15%": int((worst <= 0.15).sum()),
        "old: highest": f"{in_old.max():.0%}",
        "old: within": f"{(in_old <= 0.15).sum()}/{len(in_old)}",
        "named in 3": "" if np.isnan(named).all() else int((named <= 3).sum()),
        "nights to name": "" if np.isnan(named).all() else " ".join(f"{k:g}" for k in np.unique(named)),
        "refused": int(refused.max()),
    }


def after_a_change(world: World, kind: str, nights: Sequence[int], of_all: bool = False) -> pd.DataFrame:
    """For the advertisers nearest to 50 and to 150 conversions a day when unchanged: bid ÷ truth on some nights."""
    sizes = conversions_a_day(Events.of(world))
    chosen = {int((sizes - size).abs().idxmin()) for size in (50, 150)}
    span = (DAY, 10_000) if kind == "half-rate" else (0, DAY)
    events = Events.of(world, [Incident(kind, who, *span) for who in ([None] if of_all else chosen)])
    replay = Replay(events)
    replayed_nights = {k: replay.night(DAY + k) for k in (0, *nights)}
    clicks = events.clicks[events.clicks["advertiser"].isin(chosen)]
    truth = clicks.groupby([(clicks["time"] - instant(0)) // times.DAY, "advertiser"])["p_true"].mean()
    found = {f"night {k}": (bids(events, replayed_nights[k]) / truth[DAY + k]).dropna() for k in nights}
    held = sum(
        any(each.hides_conversions for each in n.verdict.incidents) for n in replayed_nights.values() if n.verdict
    )
    troubles = {
        kind: sum(bool(getattr(n, kind)) for n in replayed_nights.values()) for kind in ("objections", "alarms")
    }
    return pd.DataFrame({"a day": sizes[list(chosen)].round()} | found).assign(held=held, **troubles)


def changes() -> None:
    """Real changes of some advertisers, or of all: which nights publish, and how far the bid has come."""
    worlds = [World(seed, DAY + 8, 8000, 0.3) for seed in (31, 32, 33)]
    for name, kind, of_all, used in [
        ("rate triples", "third-rate", False, worlds),
        ("rate halves", "half-rate", False, worlds),
        ("launch", "pause", False, worlds[:1]),
        ("every rate triples", "third-rate", True, worlds[:1]),
        ("every rate halves", "half-rate", True, worlds[:1]),
    ]:
        found = pd.concat(after_a_change(world, kind, (1, 2, 3, 4, 5, 7), of_all) for world in used)
        print(name, found.round(2).to_string(), sep="\n", flush=True)


def healthy() -> None:
    """Weekends, launches, pauses, a sale and daylight saving, under windows of 1, 7, 30 and 90 days."""
    total = bad = 0
    for seed, (window, clicks_per_day, rate, first, count) in enumerate(
        [(1, 3000, 0.06, 30, 80), (7, 3000, 0.1, 30, 80), (30, 2000, 0.22, 50, 80), (90, 800, 0.15, 100, 60)], 31
    ):
        world = World(seed, first + count, clicks_per_day, rate)
        by_size = Events.of(replace(world, days=3)).clicks["advertiser"].value_counts().index.tolist()
        injected = [
            Incident("pause", by_size[0], 0, first + 10),
            Incident("pause", by_size[1], first + 20, first + 32),
            Incident("pause", by_size[2], first + 45),
            Incident("weekdays-only", by_size[3]),
            Incident("closed-at-weekends", by_size[4]),
            Incident("sale", by_size[5], first + 5, first + 8),
            Incident("sale", None, first + 35, first + 38),
        ]
        events = Events.of(world, injected, attribution={"window_days": window})
        if window == 7:  # dates alone in New York, across the change to daylight saving on 9 March
            local = pd.to_datetime(events.conversions["time"], unit="us", utc=True).dt.tz_convert("America/New_York")
            days = local.dt.tz_localize(None).dt.normalize() + pd.Timedelta(seconds=86_399)
            stamped = days.dt.tz_localize("America/New_York").astype("datetime64[us, UTC]").astype("int64")
            events.conversions = events.conversions.assign(time=stamped, received=stamped)
            declared = events.config.conversions.model_copy(update={"end_of_day": True})
            events.config = events.config.model_copy(update={"conversions": declared})
        replay = Replay(events)
        nights = [replay.night(day)._replace(live=None) for day in range(first, first + count)]
        troubled = [night for night in nights if night.alarms or night.objections]
        for night in troubled:
            print(f"  day {night.day}:", *night.objections, *night.alarms)
        show(
            f"window {window}",
            {"nights": count, "refused": sum(bool(n.objections) for n in nights), "refused or alarmed": len(troubled)},
        )
        total, bad = total + count, bad + len(troubled)
    show("all", {"nights": total, "refused or alarmed": bad})
