"""How many days of clicks a model learns from, unless the config says.

Weights that drift lose nothing by a long history, and those that don't gain by it. So the bound is on cost.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import outcomes, training
from adspark.conversion.checks.counts import Grid
from adspark.conversion.logs import Logs
from adspark.conversion.outcomes import Needs, Outcomes
from adspark.errors import InputError
from adspark.ingest.failures import explained
from adspark.ingest.inventory import Events
from adspark.ingest.partitions import Period

log = logging.getLogger(__name__)

MOST_CLICKS = 1_000_000  # a log that has more in its usual history gets no longer one
MOST_STEPS = 270  # of the checks' grid, which are days unless the window is short
_ROUNDING = 2**0.25  # so that the history doesn't move with every night's traffic


def is_open_ended(config: Config) -> bool:
    return not (config.training.history_days or config.training.half_life_days)


def afforded_days(config: Config, as_of: int, clicks_by_day: Mapping[int, int], is_whole_log: bool = True) -> float:
    """`clicks_by_day` has at least the usual history's days, which count from 1970."""
    usual, today = config.history_days, (as_of - 1) // times.DAY
    busy = [count for day, count in clicks_by_day.items() if today - usual <= day <= today]
    if not (is_open_ended(config) and busy):
        return usual
    affordable = MOST_CLICKS * len(busy) / sum(busy)
    limits = [
        math.floor(_ROUNDING ** math.floor(math.log(affordable, _ROUNDING))),
        MOST_STEPS // Grid.covering(0, 1, config.window_days).steps_a_day,
    ]
    if is_whole_log:
        limits.append(today + 1 - min(clicks_by_day))
    if config.store:
        remembered = max(section.duplicate_days if section.id else 0 for section in config.logs.values())
        limits.append(math.floor(config.store.retention_days - outcomes.margin_days(config) - remembered))
    return max(min(limits), usual)


@contextmanager
def for_training(logs: Logs, as_of: int) -> Iterator[Outcomes]:
    needs = Needs.of(logs.config, as_of, training.first_click(logs.config, as_of))
    with ExitStack() as cleanup:
        yield longest(logs, needs, as_of, as_of, cleanup)


def longest(logs: Logs, needs: Needs, trained_at: int, cut_off: int, cleanup: ExitStack) -> Outcomes:
    """The outcomes with as long a history as the log affords. Old days that can't be used never stop a job."""
    config = logs.config
    read = logs.read(Period(needs.read_from, cut_off), cleanup)
    clicks = read.sides["clicks"]
    days, fault = afforded_days(config, trained_at, _by_day(clicks), not clicks.has_unlisted_days), None
    if days > config.history_days:
        longer = needs._replace(further_days=days - config.history_days)
        try:
            with explained(), ExitStack() as attempt:
                further = logs.read(Period(longer.history_from, cut_off), attempt, read)
                found = outcomes.of_events(further, config, longer, cut_off, attempt)
                cleanup.push(attempt.pop_all())
                return found
        except InputError as error:
            fault = error
    found = outcomes.of_events(read, config, needs, cut_off, cleanup)
    if fault:
        log.warning("The history is only %g days, because the older days can't be used. %s", config.history_days, fault)
    return found


def _by_day(clicks: Events) -> Counter[int]:
    by_day: Counter[int] = Counter()
    for file in clicks.files.values():
        by_day.update(file.dated)
    return by_day
