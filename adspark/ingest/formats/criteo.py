"""The Criteo Conversion Logs' data.txt: 19 tab-separated fields and no header."""

from collections.abc import Sequence

from adspark.config.base import Table
from adspark.config.conversion import CRITEO_CATEGORICAL, CRITEO_NUMERIC
from adspark.engine.location import Location
from adspark.ingest.formats import csv, text
from adspark.ingest.formats.part import Layout, Part

_COLUMNS = ("click_time", "conversion_time", *CRITEO_NUMERIC, *CRITEO_CATEGORICAL)


def read(found: list[Location], table: Table, needed: Sequence[str]) -> list[Part]:
    text.head(found[0], table.encoding)  # refuses what isn't text
    layout = Layout("criteo", has_header=False, separator="\t", escape='"')
    return [Part(csv.delimited(found, _COLUMNS, layout, table.encoding), found, layout, is_composed=True)]
