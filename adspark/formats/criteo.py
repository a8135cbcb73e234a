"""The Criteo Conversion Logs' data.txt: 19 tab-separated fields and no header."""

from collections.abc import Sequence

from adspark.config.base import Table
from adspark.config.conversion import CRITEO_CATEGORICAL, CRITEO_NUMERIC
from adspark.formats import csv, text
from adspark.formats.names import Part
from adspark.storage import Location

_COLUMNS = ("click_time", "conversion_time", *CRITEO_NUMERIC, *CRITEO_CATEGORICAL)


def read(found: list[Location], table: Table, needed: Sequence[str]) -> list[Part]:
    text.head(found[0], table.encoding)  # refuses what isn't text
    return [Part(csv.delimited(found, _COLUMNS, "\t", table.encoding), found, is_composed=True)]
