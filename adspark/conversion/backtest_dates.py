"""The days on which a log allows a backtest."""

from contextlib import ExitStack
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import methods, outcomes
from adspark.conversion.checks.labels import NEARLY, opening_click
from adspark.conversion.logs import Logs
from adspark.engine.blocks import on_disk
from adspark.engine.columns import DELAY, STATUS, TIME
from adspark.errors import InputError
from adspark.ingest.partitions import Period


class History(NamedTuple):
    """What the contenders need before the first test day."""

    least_days: float
    reach_days: float  # the most that any can use
    neediest: str

    @classmethod
    def of(cls, configs: dict[str, Config]) -> "History":
        chosen = {name: methods.lookup(config.training.method, config) for name, config in configs.items()}
        least = {name: method.least_days(configs[name]) for name, method in chosen.items()}
        reach_days = max(method.reach_days(configs[name]) for name, method in chosen.items())
        return cls(max(least.values()), reach_days, max(least, key=least.__getitem__))


def opening_and_last(clicks: DataFrame) -> Any:
    """The times of the opening click, as training counts it, and of the last. Both are None if there are no clicks."""
    count = max(clicks.count(), 1)
    return clicks.agg(F.percentile_approx(TIME, opening_click(count) / count, 100_000), F.max(TIME)).collect()[0]


def unsupported(reason: str, logs: Logs, needs: History, days: int, as_of: int) -> InputError:
    """Names the first test days that would work."""
    config = logs.config
    with ExitStack() as stack:
        events = outcomes.attributed(logs.read(Period(0, as_of), stack).events, config, 0, as_of, 0)
        clicks = stack.enter_context(on_disk(events.where(F.col(STATUS) == "kept").select(TIME, DELAY)))
        first, last = opening_and_last(clicks)
        first_conversion = clicks.agg(F.min(F.col(TIME) + F.col(DELAY))).collect()[0][0]
    if first is None:
        return InputError(f"There are no clicks before {times.show(as_of)}. Check --as-of and the clicks' times.")
    earliest = first + max(times.span(NEARLY * needs.least_days), 1)
    if first_conversion and first_conversion > first + times.span(config.window_days):  # its log starts later
        earliest = first_conversion + times.span(needs.reach_days)
    earliest += -earliest % times.DAY
    latest = min(as_of - times.span(config.window_days + config.refund_days), last + times.DAY) - days * times.DAY
    latest -= latest % times.DAY
    if earliest <= latest:
        cure = f"With --days {days}, --from can be {times.show(earliest)} to {times.show(latest)}."
        cure += " A later --as-of allows later days." if latest + days * times.DAY < last else ""
    else:
        ready = times.show(earliest + days * times.DAY + times.span(config.window_days + config.refund_days))
        cure = (
            f"No dates work yet: these methods can start on {times.show(earliest)}, which needs logs and an --as-of "
            f"up to {ready}. Use fewer --days, other --methods or a shorter attribution.window_days."
        )
    return InputError(f"{reason} {cure}")
