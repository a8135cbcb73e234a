"""Each advertiser's own window."""

import logging
from collections.abc import Iterable

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.base import Table
from adspark.config.conversion import Config, checked_windows
from adspark.engine.columns import ADVERTISER, PROBLEM, col
from adspark.errors import InputError
from adspark.ingest import dialect, identifiers, values
from adspark.ingest.source import Source, Wanted

log = logging.getLogger(__name__)

MOST_ADVERTISERS = 100_000  # in a table of windows
_NAME, _DAYS = "advertiser", "window_days"


def with_table_read(spark: SparkSession, config: Config) -> Config:
    """The config with days by advertiser in the place of a table's path."""
    path = config.attribution.windows
    if not isinstance(path, str):
        return config
    rows = Source(spark, "attribution.windows", Table(path=path)).read_all(Wanted([_NAME, _DAYS])).frame
    days = values.number(rows, _DAYS, dialect.detect(rows, "windows", [], [_DAYS]).decimal)
    found = rows.select(identifiers.text(rows, _NAME), days, col(_DAYS), PROBLEM).head(MOST_ADVERTISERS + 1)
    subject = f"The windows at {path.removeprefix('file:')}"
    if len(found) > MOST_ADVERTISERS:
        raise InputError(
            f"{subject} have over {MOST_ADVERTISERS:,} rows. List only those that differ from window_days."
        )
    for name, _, _, problem in found:
        if problem or name is None:
            raise InputError(f"{subject} have a row that can't be used: {problem or 'its advertiser is empty'}.")
    try:
        windows = checked_windows((name, text if number is None else number) for name, number, text, _ in found)
    except ValueError as error:
        raise InputError(f"{subject}: {error}") from None
    return config.model_copy(update={"attribution": config.attribution.model_copy(update={"windows": windows})})


def column(config: Config) -> Column:
    """Each event's window. Few windows are distinct, and Spark looks a long list of names up in a set."""
    by_days: dict[float, list[str]] = {}
    for name, days in config.windows.items():
        by_days.setdefault(days, []).append(name)
    own = (F.when(F.col(ADVERTISER).isin(names), times.span(days)) for days, names in by_days.items())
    return F.coalesce(*own, F.lit(times.span(config.attribution.window_days))).cast("long")


def require_known_names(config: Config, advertisers: Iterable[str]) -> None:
    """A name that is misspelt would leave its advertiser with the usual window."""
    present = set(advertisers)
    given = config.attribution.windows
    by_case = {name.casefold(): name for name in present if name not in given}
    absent = [name for name in config.windows if name not in present]
    misspelt = [name for name in absent if name.casefold() in by_case]
    if misspelt:
        name = misspelt[0]
        raise InputError(
            f"attribution.windows has {name!r}, and the logs write {by_case[name.casefold()]!r}. Spell it as they do."
        )
    if absent:
        log.warning(
            "These clicks have none of %s, which attribution.windows names.",
            ", ".join(map(repr, absent[:10])) + " and others" * (len(absent) > 10),
        )
