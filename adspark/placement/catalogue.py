"""The items that an impression chose from. Impressions × items flow through the executors, and are never stored."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark.config import placement
from adspark.engine import columns
from adspark.engine.columns import BUCKETS, IS_LISTED, ITEM, PREFIX, PROBLEM, col
from adspark.errors import InputError
from adspark.ingest import dialect, identifiers, names, values
from adspark.ingest.dialect import Dialect
from adspark.ingest.source import Source, Wanted
from adspark.placement.candidates import MAX_CANDIDATES

log = logging.getLogger(__name__)

_LOGGED = f"{PREFIX}logged"


class Used(NamedTuple):
    """The columns of a candidate that a job uses."""

    columns: Sequence[str]
    numbers: Sequence[str]  # some of them


@dataclass(frozen=True)
class Catalogue:
    items: DataFrame  # ITEM, and the columns that the job uses
    size: int
    first_item: str
    ids: list[str]  # the columns that hold the item's id: the log and the catalogue may each have a name for it
    context: list[str]  # the other columns that the job uses, which are the impression's

    @classmethod
    def read(cls, reader: Source, logged_item: str, used: Used, nfc: bool) -> "Catalogue":
        """A column that both the catalogue and the log have is the catalogue's."""
        section = reader.table
        assert isinstance(section, placement.Catalogue)
        name = section.item or logged_item
        ids = [column for column in used.columns if names.has([name, logged_item], column)] or [name]
        others = [column for column in used.columns if column not in ids]
        rows = reader.read_all(Wanted([name], others, nfc)).frame
        own = [column for column in others if column in rows.columns]
        rows = values.without_missing(rows, [name, *own], section.missing)
        numbers = [column for column in own if column in used.numbers]
        decimal = dialect.detect(rows, "catalogue", [], numbers, Dialect(decimal=section.decimal)).decimal
        read = {column: values.number(rows, column, decimal) for column in numbers}
        problems = [
            *identifiers.problems(rows, name),
            *((read[key].isNull() & ~values.is_blank(rows, key), f"'{key}' is not a number") for key in read),
        ]
        items = columns.flag(rows, problems).select(
            identifiers.text(rows, name).alias(ITEM),
            PROBLEM,
            *(col(name).alias(column) for column in ids),
            *(read.get(column, col(column)).alias(column) for column in own),
        )
        return cls(*_checked(items.distinct(), str(reader)), ids, [column for column in others if column not in own])

    @classmethod
    def of_log(cls, impressions: DataFrame, item: str, used: Used) -> "Catalogue":
        log.info("There is no [catalogue], so the candidates are the items that the log has shown.")
        shown = impressions.where(F.col(ITEM).isNotNull()).groupBy(ITEM).agg(F.min(col(item)).alias(item))
        items = _checked(shown.withColumn(PROBLEM, F.lit(None).cast("string")), "The log")
        return cls(*items, [item], [column for column in used.columns if column != item])

    @property
    def columns(self) -> list[str]:
        """All that the job uses."""
        return [*columns.own(self.items), *self.context]

    def joined_to(self, impressions: DataFrame, item: str) -> DataFrame:
        """With the shown item's columns, and IS_LISTED. An item that has left the catalogue keeps only its id."""
        logged = self.contexts(impressions.withColumn(_LOGGED, values.text(impressions, item)), keeps_item=True)
        joined = logged.join(F.broadcast(self.items.withColumn(IS_LISTED, F.lit(True))), ITEM, "left")
        ids = {name: F.when(F.col(IS_LISTED), values.text(joined, name)).otherwise(F.col(_LOGGED)) for name in self.ids}
        return joined.withColumns(ids | {IS_LISTED: F.col(IS_LISTED).isNotNull()}).drop(_LOGGED)

    def with_first_item(self, requests: DataFrame) -> DataFrame:
        """So that rows which are only to be ranked can be checked as candidates."""
        return self.contexts(requests).crossJoin(F.broadcast(self.items.where(F.col(ITEM) == self.first_item)))

    def contexts(self, impressions: DataFrame, keeps_item: bool = False) -> DataFrame:
        """Without what belongs to an item."""
        of_item = [name for name in columns.own(impressions) if names.has(columns.own(self.items), name)]
        return impressions.drop(*of_item, BUCKETS, *([] if keeps_item else [ITEM]))

    def crossed_with(self, contexts: DataFrame) -> DataFrame:
        """Every item for each row. A broadcast join streams its other side, so one row's items follow one another."""
        spread = contexts.repartition(contexts.sparkSession.sparkContext.defaultParallelism)
        return spread.crossJoin(F.broadcast(self.items))

    @staticmethod
    def check_listed(impressions: DataFrame, is_first_use: bool) -> None:
        """Once a model has been trained, the ids are known to match, and all of the ads may simply have ended."""
        is_unlisted = ~F.col(IS_LISTED)
        counts = impressions.agg(F.count("*"), F.count_if(is_unlisted), F.min(F.when(is_unlisted, F.col(ITEM))))
        total, unlisted, example = counts.collect()[0]
        account = f"{unlisted:,} of {total:,} impressions show an item that is not in the catalogue"
        if unlisted == total > 0 and is_first_use:
            raise InputError(f"{account}, such as {example!r:.80}. Check input.item and catalogue.item.")
        if unlisted:
            log.info(
                "  %s, such as %s. They are learned from, and no policy chooses them.", account, f"{example!r:.80}"
            )


def _checked(items: DataFrame, where: str) -> tuple[DataFrame, int, str]:
    """A catalogue is small, and is used many times. From the driver it is read once, and survives any executor."""
    rows = items.orderBy(ITEM).head(MAX_CANDIDATES + 1)
    if len(rows) > MAX_CANDIDATES or not rows:
        raise InputError(f"{where} must have from 1 to {MAX_CANDIDATES:,} items. Check its path, and `where`.")
    for row, following in zip(rows, [*rows[1:], None], strict=True):
        if row[PROBLEM]:
            raise InputError(f"{where}, item {row[ITEM] or '(no id)':.80}: {row[PROBLEM]}. Mend the catalogue.")
        if following and following[ITEM] == row[ITEM]:
            raise InputError(f"{where} lists the item {row[ITEM]:.80} twice, with different values. Keep one row.")
    table = pd.DataFrame(rows, dtype=object)
    return items.sparkSession.createDataFrame(table, items.schema).drop(PROBLEM), len(rows), rows[0][ITEM]
