"""Faults of the logs, and real changes, applied to a simulated world's chunks. NumPy only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adspark import times
from adspark.errors import InputError, nearest
from adspark.maths.dataset import Block
from adspark.simulate.conversion_world import START, Chunk

_STRANGER = 2**40  # added to an id, it gives one that nobody has
_UPLOAD_HOUR = 2 * times.HOUR


@dataclass(frozen=True)
class Incident:
    kind: str
    advertiser: int | None = None  # None is all
    first_day: float = 0
    end_day: float = 10_000

    @classmethod
    def parse(cls, text: str) -> "Incident":
        """From KIND[:ADVERTISER[:FIRST[:END]]], such as dead-tag:a3:46."""
        kind, advertiser, *days = text.split(":") if ":" in text else (text, "all")
        if kind not in KINDS:
            raise InputError(f"Unknown incident '{kind}'. {nearest(kind, KINDS)}")
        try:
            return cls(kind, None if advertiser == "all" else int(advertiser.removeprefix("a")), *map(float, days))
        except (ValueError, TypeError):
            raise InputError(
                f"'{text}' is not KIND:ADVERTISER:FIRST:END, such as dead-tag:a3:46 or dead-tag:all:40:42."
            ) from None

    @property
    def end(self) -> int:
        return START + times.span(self.end_day)

    def strikes(self, log: Block, time: str = "time") -> np.ndarray:
        is_theirs = True if self.advertiser is None else log["advertiser_id"] == self.advertiser
        return is_theirs & (log[time] >= START + times.span(self.first_day)) & (log[time] < self.end)


Change = Callable[[Chunk, Incident, np.random.Generator], Chunk]


def applied(chunk: Chunk, incidents: Sequence[Incident], seed: int, index: int) -> Chunk:
    """Conversions gain `received`, which is their own time unless an incident delays them."""
    chunk = chunk._replace(conversions=chunk.conversions | {"received": chunk.conversions["time"]})
    for number, incident in enumerate(incidents):
        chunk = KINDS[incident.kind].change(chunk, incident, np.random.default_rng([seed, 3, index, number]))
    return chunk


def _rows(log: Block, wanted: np.ndarray) -> Block:
    return {name: column[wanted] for name, column in log.items()}


def _with_more(log: Block, more: Block) -> Block:
    return {name: np.concatenate([column, more[name]]) for name, column in log.items()}


def _lose(share: float) -> Change:
    def change(chunk: Chunk, incident: Incident, random: np.random.Generator) -> Chunk:
        lost = incident.strikes(chunk.conversions) & (random.random(len(chunk.conversions["time"])) < share)
        return chunk._replace(conversions=_rows(chunk.conversions, ~lost))

    return change


def _flap(chunk: Chunk, incident: Incident, _: np.random.Generator) -> Chunk:
    """Dead for three days in every eight."""
    day = (chunk.conversions["time"] - START) / times.DAY - incident.first_day
    return chunk._replace(conversions=_rows(chunk.conversions, ~(incident.strikes(chunk.conversions) & (day % 8 < 3))))


def _fire_twice(chunk: Chunk, incident: Incident, _: np.random.Generator) -> Chunk:
    again = _rows(chunk.conversions, incident.strikes(chunk.conversions))
    again |= {name: again[name] + times.SECOND for name in ("time", "received")}
    return chunk._replace(
        conversions=_with_more(chunk.conversions, again | {"conversion_id": again["conversion_id"] + _STRANGER})
    )


def _shift(side: str, names: tuple[str, ...], by: int) -> Change:
    def change(chunk: Chunk, incident: Incident, _: np.random.Generator) -> Chunk:
        log = getattr(chunk, side)
        return chunk._replace(**{side: log | {name: log[name] + by * incident.strikes(log) for name in names}})

    return change


def _arrive(when: Callable[[np.ndarray, Incident, np.random.Generator], np.ndarray | int]) -> Change:
    def change(chunk: Chunk, incident: Incident, random: np.random.Generator) -> Chunk:
        log = chunk.conversions
        late = np.maximum(when(log["time"], incident, random), log["received"])
        return chunk._replace(conversions=log | {"received": np.where(incident.strikes(log), late, log["received"])})

    return change


def _upload_every(days: int) -> Change:
    period = days * times.DAY
    return _arrive(lambda time, *_: time + (START - time) % period + _UPLOAD_HOUR)


def _in_cents(chunk: Chunk, incident: Incident, _: np.random.Generator) -> Chunk:
    log, factor = chunk.conversions, np.where(incident.strikes(chunk.conversions), 100, 1)
    return chunk._replace(
        conversions=log | {name: np.round(log[name] * factor, 2) for name in ("value", "refund_value")}
    )


def _copy_clicks(chunk: Chunk, incident: Incident, _: np.random.Generator) -> Chunk:
    return chunk._replace(clicks=_with_more(chunk.clicks, _rows(chunk.clicks, incident.strikes(chunk.clicks))))


def _lose_clicks(chunk: Chunk, incident: Incident, _: np.random.Generator) -> Chunk:
    return chunk._replace(clicks=_rows(chunk.clicks, ~incident.strikes(chunk.clicks)))


def _pause(is_paused: Callable[[np.ndarray], np.ndarray | bool]) -> Change:
    """No clicks, and so none of their conversions."""

    def change(chunk: Chunk, incident: Incident, _: np.random.Generator) -> Chunk:
        def running(log: Block, time: str) -> Block:
            return _rows(log, ~(incident.strikes(log, time) & is_paused(log[time])))

        return Chunk(running(chunk.clicks, "time"), running(chunk.conversions, "click_time"))

    return change


def _is_weekend(time: np.ndarray) -> np.ndarray:
    return (time // times.DAY + 3) % 7 >= 5  # 1970 began on a Thursday


def _close_at_weekends(chunk: Chunk, incident: Incident, _: np.random.Generator) -> Chunk:
    """Orders wait until Monday."""
    log = chunk.conversions
    wait = incident.strikes(log) * _is_weekend(log["time"]) * (-(log["time"] // times.DAY + 3) % 7) * times.DAY
    return chunk._replace(conversions=log | {"time": log["time"] + wait, "received": log["received"] + wait})


def _scale_rate(factor: float) -> Change:
    def change(chunk: Chunk, incident: Incident, random: np.random.Generator) -> Chunk:
        clicks, conversions = chunk
        users = np.unique(clicks["user_id"])
        fickle = users[random.random(len(users)) >= factor]
        struck = incident.strikes(clicks)
        truth = {
            **{
                name: np.where(struck, factor * clicks[name], clicks[name]) for name in clicks if name.endswith("_true")
            },
            "delay_days": np.where(struck & np.isin(clicks["user_id"], fickle), np.nan, clicks["delay_days"]),
        }
        lost = incident.strikes(conversions, "click_time") & np.isin(conversions["user_id"], fickle)
        return Chunk(clicks | truth, _rows(conversions, ~lost))

    return change


def _sale(chunk: Chunk, incident: Incident, random: np.random.Generator) -> Chunk:
    """Each conversion during it is joined by one at the same time, from a click of the same day that had none."""
    clicks, extra = chunk.clicks, _rows(chunk.conversions, incident.strikes(chunk.conversions))
    users = np.zeros(len(extra["time"]), clicks["user_id"].dtype)
    for advertiser in np.unique(extra["advertiser_id"]):
        idle = (clicks["advertiser_id"] == advertiser) & np.isnan(clicks["delay_days"])
        own = extra["advertiser_id"] == advertiser
        by_time = np.argsort(clicks["time"][idle])
        if len(by_time):
            earlier = np.searchsorted(clicks["time"][idle][by_time], extra["click_time"][own], side="right") - 1
            users[own] = clicks["user_id"][idle][by_time][np.maximum(earlier, 0)]
    extra |= {"user_id": users, "conversion_id": extra["conversion_id"] + 2 * _STRANGER}
    return chunk._replace(conversions=_with_more(chunk.conversions, extra))


class Kind(NamedTuple):
    change: Change
    is_late: bool = False  # the config then needs `received`


KINDS = {
    # Faults
    "dead-tag": Kind(_lose(1.0)),
    "leaky-dead-tag": Kind(_lose(0.95)),
    "half-tag": Kind(_lose(0.5)),
    "flapping-tag": Kind(_flap),
    "double-tag": Kind(_fire_twice),
    "conversion-ids": Kind(_shift("conversions", ("user_id",), _STRANGER)),
    "click-ids": Kind(_shift("clicks", ("user_id",), 2 * _STRANGER)),
    "time-zone": Kind(_shift("conversions", ("time", "received"), -5 * times.HOUR)),
    "cents": Kind(_in_cents),
    "copied-clicks": Kind(_copy_clicks),
    "lost-clicks": Kind(_lose_clicks),
    "daily-upload": Kind(_upload_every(1), True),
    "weekly-upload": Kind(_upload_every(7), True),
    "monthly-upload": Kind(_upload_every(30), True),
    "steady-lag": Kind(_arrive(lambda time, *_: time + 5 * times.DAY), True),
    "random-lag": Kind(
        _arrive(lambda time, _, random: time + random.exponential(2 * times.DAY, len(time)).astype(int)), True
    ),
    "backfill": Kind(_arrive(lambda _, incident, __: incident.end), True),
    # Real changes
    "pause": Kind(_pause(lambda _: True)),
    "weekdays-only": Kind(_pause(_is_weekend)),
    "closed-at-weekends": Kind(_close_at_weekends),
    "half-rate": Kind(_scale_rate(1 / 2)),
    "third-rate": Kind(_scale_rate(1 / 3)),
    "sale": Kind(_sale),
}
