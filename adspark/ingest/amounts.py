"""A column of money. One that can't be used is never a zero: its row says why it has none."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark.engine.columns import NO_VALUE, VALUE
from adspark.ingest import values

REASONS = ("blank", "negative", "unreadable")
_LARGEST = 1e18


def with_value(
    frame: DataFrame, name: str, decimal: str | None, missing: Sequence[str], is_refund: bool = False
) -> DataFrame:
    """Adds VALUE and NO_VALUE. A refund may be written with either sign."""
    is_blank = values.is_blank(frame, name) | (values.text(frame, name).isin(*missing) if missing else F.lit(False))
    number = values.number(frame, name, decimal)
    frame = frame.withColumn(VALUE, F.abs(number) if is_refund else number)
    is_unreadable = ~F.coalesce(F.abs(VALUE) <= _LARGEST, F.lit(False))
    reason = F.when(is_blank, "blank").when(is_unreadable, "unreadable").when(F.col(VALUE) < 0, "negative")
    return frame.withColumn(NO_VALUE, reason).withColumn(VALUE, F.when(F.col(NO_VALUE).isNull(), F.col(VALUE)))
