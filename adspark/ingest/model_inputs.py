"""The columns by which a conversion model scores hashed rows."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark.engine.columns import ADVERTISER, BUCKETS
from adspark.ingest import identifiers
from adspark.serving.conversion import ConversionModel


def names(*scorers: ConversionModel) -> list[str]:
    return [BUCKETS, ADVERTISER] if any(model.needs_advertiser for model in scorers) else [BUCKETS]


def with_advertiser(clicks: DataFrame, model: ConversionModel) -> DataFrame:
    """For clicks that are only scored: ADVERTISER from the model's own column."""
    name = model.advertisers.column
    if not (name and model.needs_advertiser):
        return clicks
    return clicks.withColumn(ADVERTISER, F.coalesce(identifiers.text(clicks, name), F.lit("")))
