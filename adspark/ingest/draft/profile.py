"""A sample of a log, and what its columns hold."""

from dataclasses import dataclass

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark import times
from adspark.engine.columns import PROBLEM, col, own
from adspark.engine.scoring import collected
from adspark.ingest import names, timestamps, values
from adspark.ingest.draft import naming

SAMPLE_ROWS = 20_000
_VALUES_TRIED = 200
_MOST_KEYS = 50  # of a column of keys and values
_SCALAR = T.StringType | T.NumericType | T.BooleanType | T.DateType | T.TimestampType | T.TimestampNTZType
_YEAR_2000 = 30 * 365 * times.DAY
_MOSTLY, _ALL_BUT_TYPOS = 0.9, 0.98
_EPOCH_DIGITS = 10


@dataclass(frozen=True)
class Profile:
    rows: DataFrame
    sample: pd.DataFrame  # as text, with None for no value
    times: list[str]  # the columns that hold them
    numbers: list[str]
    fractions: list[str]

    def filled(self, name: str) -> float:
        return float(self.sample[name].notna().mean())

    def distinct(self, name: str) -> int:
        return int(self.sample[name].nunique())


def with_keys_as_columns(rows: DataFrame) -> DataFrame:
    """The commonest keys of each column of keys and values, as `column.key`."""
    wanted = []
    for name in (name for name in own(rows) if names.holds_pairs(values.type_of(rows, name))):
        keys = rows.limit(SAMPLE_ROWS).select(F.explode(names.pairs(rows, name)["key"]).alias("key")).dropna()
        common = keys.groupBy(F.lower(F.col("key").cast("string")).alias("key")).count().orderBy(F.desc("count"), "key")
        wanted += [f"{name}.{row.key}" for row in common.head(_MOST_KEYS)]
    return names.spelt(rows, "The log", wanted)


def texts(rows: DataFrame, columns: list[str], size: int = SAMPLE_ROWS) -> pd.DataFrame:
    """Rows from all over the log, chosen by their content."""
    cells = rows.select(*(F.when(~values.is_blank(rows, name), col(name).cast("string")) for name in columns))
    cells = cells.toDF(*(f"c{k}" for k in range(len(columns))))
    return pd.DataFrame(cells.orderBy(F.xxhash64(*cells.columns)).head(size), columns=columns, dtype=object)


def of(rows: DataFrame) -> Profile:
    columns = [name for name in own(rows) if isinstance(values.type_of(rows, name), _SCALAR)]
    sound = rows.where(F.col(PROBLEM).isNull())
    sample = texts(sound, columns)
    if len(sample) == SAMPLE_ROWS:  # a rare column, such as the conversion time, is looked for in the rest
        empty = [name for name in columns if sample[name].isna().all()]
        sample = pd.concat([sample, *(texts(sound.where(~values.is_blank(rows, name)), columns, 20) for name in empty)])
    sample = sample.reset_index(drop=True)
    tried = [(name, text) for name in columns for text in sample[name].dropna().unique()[:_VALUES_TRIED]]
    frame = rows.sparkSession.createDataFrame(pd.DataFrame(tried, columns=["name", "text"]), "name string, text string")
    orders = (timestamps.DAY_FIRST, timestamps.MONTH_FIRST)
    instant = F.coalesce(*(timestamps.instant(frame, "text", order, "UTC") for order in orders))
    number = F.coalesce(*(values.number(frame, "text", mark) for mark in ".,"))
    read = collected(frame.select("name", "text", instant.cast("double").alias("instant"), number.alias("number")))
    by_column = dict(iter(read.groupby("name")))
    numbers = [name for name, own in by_column.items() if own["number"].notna().mean() > _ALL_BUT_TYPOS]
    return Profile(
        rows,
        sample,
        [name for name in columns if name in by_column and _holds_times(name, by_column[name], name in numbers)],
        numbers,
        [name for name in numbers if (by_column[name]["number"].dropna() % 1 != 0).any()],
    )


def _holds_times(name: str, read: pd.DataFrame, is_number: bool) -> bool:
    """One of its distinct values may be a word for "none". A ten-digit id reads as epoch seconds too, but ids lie
    within minutes of each other, or over decades."""
    instants = read["instant"][read["instant"].between(_YEAR_2000, times.LATEST)]
    if not len(instants) or len(instants) + 1 < _MOSTLY * len(read):
        return False
    if not is_number or naming.fits(name, naming.TIME):
        return True
    is_long = read["text"].str.len().median() >= _EPOCH_DIGITS
    spread = instants.max() - instants.min()
    return is_long and times.HOUR < spread < 3 * 365 * times.DAY and not naming.fits(name, naming.ANY_ID)
