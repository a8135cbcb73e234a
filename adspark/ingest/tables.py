"""A table in Spark's catalog. Its connector knows its files, so it is read in place."""

from urllib.parse import unquote

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark.engine.columns import FILE, col
from adspark.errors import InputError
from adspark.ingest import partitions
from adspark.ingest.listing import Listing
from adspark.ingest.partitions import Period

_NULL = "__HIVE_DEFAULT_PARTITION__"


def find(spark: SparkSession, name: str, period: Period | None) -> Listing:
    listing = Listing(is_table=True)
    dated = partitions.coverage({f"{name}/{path}": path for path in _partitions(spark, name)})
    for partition, days in dated.items():
        is_needed = not period or partitions.is_needed(days, period)
        (listing.days if is_needed else listing.passed_over)[partition] = days
    return listing


def read(spark: SparkSession, name: str, listing: Listing) -> DataFrame:
    """FILE is the table's name, and the row's partition if those have dates."""
    frame = _open(spark, name)
    if not (dated := [*listing.days, *listing.passed_over]):
        return frame.withColumn(FILE, F.lit(name))
    keys = [folder.partition("=")[0] for folder in dated[0].removeprefix(f"{name}/").split("/")]
    folders = (F.concat(F.lit(f"{key}="), F.coalesce(col(key).cast("string"), F.lit(_NULL))) for key in keys)
    frame = frame.withColumn(FILE, F.concat_ws("/", F.lit(name), *folders))
    return frame.where(~F.col(FILE).isin(list(listing.passed_over))) if listing.passed_over else frame


def _open(spark: SparkSession, name: str) -> DataFrame:
    try:
        spark.catalog.refreshTable(name)
        return spark.table(name)
    except (AnalysisException, ParseException) as error:
        raise InputError(
            f"Can't open the table '{name}': {str(error).strip().splitlines()[0]} Check its name, and that Spark is "
            "set up with its catalog (for Hive, spark.sql.catalogImplementation=hive)."
        ) from None


def _partitions(spark: SparkSession, name: str) -> list[str]:
    _open(spark, name)
    try:
        rows = spark.sql("SHOW PARTITIONS IDENTIFIER(:name)", args={"name": name}).collect()
    except AnalysisException:  # a view, or a table whose connector keeps its partitions to itself
        return []
    return [unquote(row[0]) for row in rows]
