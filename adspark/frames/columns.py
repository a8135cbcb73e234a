"""The names of adspark's working columns, and safe references to the users' own."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

PREFIX = "__adspark_"

FILE = f"{PREFIX}file"
PROBLEM = f"{PREFIX}problem"  # why the row is invalid, or null
UNPARSED = f"{PREFIX}unparsed"  # the text of a line that could not be parsed
SIDE = f"{PREFIX}side"  # "clicks" or "conversions"
TIME = f"{PREFIX}time"  # microseconds since 1970
SEEN = f"{PREFIX}seen"  # when the event reached us
USER = f"{PREFIX}user"
ADVERTISER = f"{PREFIX}advertiser"
ID = f"{PREFIX}id"
CONTENT = f"{PREFIX}content"  # a hash that orders clicks tied in time
ROW = f"{PREFIX}row"  # the input row as JSON
STATUS = f"{PREFIX}status"
EVENT_DELAY = f"{PREFIX}event_delay"  # microseconds from a click to its conversion, or null
DELAY = f"{PREFIX}delay"  # the same until the conversion was SEEN, at most a window: the wait that models learn
CAMPAIGN = f"{PREFIX}campaign"
WEIGHT = f"{PREFIX}weight"
BUCKETS = f"{PREFIX}buckets"

SET = f"{PREFIX}set"
DISPLAYED = f"{PREFIX}displayed"
CLICKED = f"{PREFIX}clicked"
INVERSE_PROPENSITY = f"{PREFIX}inverse_propensity"  # multiplied by the set's WEIGHT
TOKENS = f"{PREFIX}tokens"
PLACE = f"{PREFIX}place"  # ordering by this and then LINE gives the order of the input
LINE = f"{PREFIX}line"


def col(name: str) -> Column:
    """A column by its exact name, which may hold dots or backticks."""
    return F.col("`" + name.replace("`", "``") + "`")


def own(frame: DataFrame) -> list[str]:
    return [name for name in frame.columns if not name.startswith(PREFIX)]


def own_beside(frame: DataFrame, **results: Column) -> DataFrame:
    """The input's columns and then the results. An input column with a result's name gets the prefix `input_`."""
    kept = (col(name).alias(f"input_{name}" if name.lower() in results else name) for name in own(frame))
    return frame.select(*kept, *(value.alias(name) for name, value in results.items()))


def flag(frame: DataFrame, problems: list[tuple[Column, str]]) -> DataFrame:
    """Gives each row that has no problem yet the first of these whose condition holds."""
    earlier = F.col(PROBLEM) if PROBLEM in frame.columns else F.lit(None).cast("string")
    return frame.withColumn(PROBLEM, F.coalesce(earlier, *(F.when(test, F.lit(text)) for test, text in problems)))


def filter_here(frame: DataFrame, condition: Column) -> DataFrame:
    """A filter that Spark won't push down. It would copy the parsing of each column into the filter, several times."""
    return frame.where(F.when(F.spark_partition_id() >= 0, condition))
