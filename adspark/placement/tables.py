"""Reads a table of candidates, or of impressions, as typed rows."""

import logging

import numpy as np
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from adspark.config import placement
from adspark.engine import columns
from adspark.engine.columns import IMPRESSION, ITEM, SET, TIME, col
from adspark.ingest import identifiers, values, where
from adspark.ingest.listing import Listing
from adspark.ingest.partitions import Period
from adspark.ingest.source import Source, Wanted
from adspark.placement import candidates
from adspark.placement.catalogue import Catalogue, Used
from adspark.placement.pricing import Pricing
from adspark.serving.encoding import Encoding
from adspark.serving.rows import plain_name

log = logging.getLogger(__name__)

_MOST_UNDECIDED = 0.01


def read(
    reader: Source,
    listing: Listing,
    listed: placement.Catalogue | None,
    encoding: Encoding,
    labelled: bool,
    period: Period,
    pricing: Pricing | None,
) -> tuple[DataFrame, Encoding, Catalogue | None]:
    """Unlabelled impressions are only contexts, which need no item if there is a catalogue."""
    source, nfc = reader.table, encoding.columns.nfc
    assert isinstance(source, placement.Input)
    wanted = [*filter(None, [encoding.tokens]), *encoding.columns.fields, *(pricing.columns if pricing else ())]
    numbers = [name for name in (pricing.numbers if pricing else ()) if name not in encoding.columns.fields]
    used = Used(list(dict.fromkeys(wanted)), [*encoding.columns.numeric, *numbers])
    catalogue = None
    if listed and source.item:
        catalogue = Catalogue.read(Source(reader.spark, "catalogue", listed), source.item, used, nfc)

    keys = [source.set if source.has_set_ids else None, source.item if labelled or not catalogue else None]
    if labelled:
        outcome = [None if source.item else source.displayed, source.clicked, source.propensity, source.weight]
        keys = [source.time, *keys, *outcome]  # a row of totals is known by having nothing in the first
    optional = ["weight"] if labelled and not source.weight else []
    needed = [*filter(None, keys), *(catalogue.context if catalogue else used.columns)]
    rows = _rows(reader, listing, Wanted(needed, optional, nfc))
    if source.time and labelled:
        rows = candidates.with_time(rows, source)
    if source.has_set_ids:
        rows = candidates.with_set(rows, source)
    else:
        rows = _with_ids(
            rows, [name for name in needed if name in rows.columns], is_recognised=labelled and not source.time
        )
    if source.item and (labelled or not catalogue):
        rows = rows.withColumn(
            ITEM, identifiers.text(values.without_missing(rows, [source.item], source.missing), source.item)
        )
        catalogue = catalogue or Catalogue.of_log(_before(rows, period.end), source.item, used)
    if catalogue and source.item and labelled:
        rows = columns.flag(
            catalogue.joined_to(rows, source.item), [(F.col(ITEM).isNull(), f"'{source.item}' is empty")]
        )
    elif catalogue:
        rows = catalogue.with_first_item(rows)

    rows, encoding = candidates.from_table(rows, source, encoding, labelled, used.numbers)
    if source.time and labelled:
        rows = candidates.with_time_of_set(rows, source)
    return rows, encoding, catalogue


def _rows(reader: Source, listing: Listing, wanted: Wanted) -> DataFrame:
    rows = reader.read(listing, wanted)
    if rows is None:
        raise reader.is_empty()
    if reader.table.where:
        filtered, undecided = np.sum([(0, 0), *rows.left_out.values()], axis=0).tolist()
        log.info("  input.where left out %s rows", f"{filtered + undecided:,}")
        where.require_decided("input", rows.frame.count() if undecided else 0, undecided, _MOST_UNDECIDED)
    return rows.frame


def _before(rows: DataFrame, end: int) -> DataFrame:
    return rows.where(F.col(TIME) < end) if TIME in rows.columns else rows


def _with_ids(rows: DataFrame, used: list[str], is_recognised: bool) -> DataFrame:
    """A model that is to recognise the log needs a SET that stays the same if columns which it doesn't use come and
    go. The gate joins two models' sets by IMPRESSION."""
    rows = rows.withColumn(IMPRESSION, _id_by_content(columns.own(rows)))
    return rows.withColumn(SET, _id_by_content(used, IMPRESSION) if is_recognised else F.col(IMPRESSION))


def _id_by_content(names: list[str], order: str | None = None) -> Column:
    """A hash of these columns, and the row's number among those that are just like it. So it doesn't change when the
    log grows, or its files are put in another order, or 7 is saved as 7.0."""
    cells = [col(name).cast("string") for name in sorted(set(names), key=plain_name)]
    content = F.xxhash64(F.regexp_replace(F.lower(F.concat_ws("|", *cells)), r"([.,]0+)?(\|+|\z)", "|"))
    return F.concat_ws("-", F.hex(content), F.row_number().over(Window.partitionBy(content).orderBy(order or content)))
