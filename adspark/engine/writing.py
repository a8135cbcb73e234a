"""Spark's writer, checked. Executors that write to a disk of their own report success, and so may a committer that
lost a file, so the rows are counted on their way out and again where they should be."""

from collections.abc import Callable

from pyspark.sql import DataFrame, DataFrameWriter, Observation
from pyspark.sql import functions as F

from adspark.engine.location import Location
from adspark.errors import AdsparkError, InputError

_QUICK_GZIP = {"zlib.compress.level": "BEST_SPEED"}


def parquet(frame: DataFrame, place: Location) -> None:
    written = counted(frame, lambda writer: writer.parquet(place.uri))
    require_all(written, frame.sparkSession.read.schema("nothing int").parquet(place.uri).count(), place)


def lines(frame: DataFrame, place: Location, compression: str | None = None) -> None:
    written = counted(frame, lambda writer: writer.options(**_QUICK_GZIP).text(place.uri, compression=compression))
    require_all(written, frame.sparkSession.read.text(place.uri).count(), place)


def counted(frame: DataFrame, write: Callable[[DataFrameWriter], None]) -> int:
    """Writes the frame, and returns the number of rows that were handed to the writer."""
    written = Observation()
    write(frame.observe(written, F.count(F.lit(1)).alias("rows")).write)
    return written.get["rows"]


def require_all(written: int, found: int, place: Location) -> None:
    if found == written:
        return
    loss = f"Of {written:,} rows written to {place}, {found:,} are there."
    if place.is_local:
        raise InputError(f"{loss} Give a folder on storage that the driver and all the executors share.")
    raise AdsparkError(f"{loss} Run the job again.")
