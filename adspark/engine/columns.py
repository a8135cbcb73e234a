"""The names of adspark's working columns, and safe references to the users' own."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

PREFIX = "__adspark_"

# Of a row that was read
FILE = f"{PREFIX}file"
PROBLEM = f"{PREFIX}problem"  # why the row is invalid, or null
UNPARSED = f"{PREFIX}unparsed"  # the text of a line that could not be parsed
ZONE = f"{PREFIX}zone"  # the time zone that its file declares

# Of an event. Times and delays are in microseconds.
TIME = f"{PREFIX}time"
SEEN = f"{PREFIX}seen"  # when it reached us
USER = f"{PREFIX}user"
ADVERTISER = f"{PREFIX}advertiser"
ID = f"{PREFIX}id"
WEIGHT = f"{PREFIX}weight"
HAS_CONVERSION = f"{PREFIX}has_conversion"  # in a log that is already joined
CONVERSION_TIME = f"{PREFIX}conversion_time"
KEY_PROBLEM = f"{PREFIX}key_problem"  # why it can't be attributed, although it can be scored
SIDE = f"{PREFIX}side"  # "clicks" or "conversions"
CAMPAIGN = f"{PREFIX}campaign"
BUCKETS = f"{PREFIX}buckets"
OTHER_BUCKETS = f"{PREFIX}other_buckets"  # by the features of a second model
CONTENT = f"{PREFIX}content"  # a hash that orders clicks tied in time
ROW = f"{PREFIX}row"  # the input row as JSON
OWN_USER, OWN_ID = f"{PREFIX}own_user", f"{PREFIX}own_id"  # kept for showing, where whole rows are

VALUE = f"{PREFIX}value"  # of an order or a refund; null if it has none that can be used
NO_VALUE = f"{PREFIX}no_value"  # then why: blank, negative or unreadable
ORDER = f"{PREFIX}order"  # a hash of the advertiser and the order's id, which refunds are matched by

# Of an attributed event
CLICK = f"{PREFIX}click"  # a hash that a click shares with its conversions
LAST_CLICK_TIME, LAST_CLICK_ID = f"{PREFIX}last_click_time", f"{PREFIX}last_click_id"  # of a conversion with OWN_ID
IS_FIRST = f"{PREFIX}is_first"  # of its click's conversions
STATUS = f"{PREFIX}status"
DELAY = f"{PREFIX}delay"  # from a click to its conversion, or null
WINDOW = f"{PREFIX}window"  # how long after the click a conversion counts
LEAD = f"{PREFIX}lead"  # from a conversion to its user's next click
IS_COPY = f"{PREFIX}is_copy"  # a click that is alike in time, user and features to the next

# Of a click's outcome: how much of its window is known. Each counts from the click.
KNOWN_FOR = f"{PREFIX}known_for"
GAP_FROM = f"{PREFIX}gap_from"
GAP_TO = f"{PREFIX}gap_to"  # without a gap, both are KNOWN_FOR
IS_LEFT_OUT = f"{PREFIX}is_left_out"  # it came at a time when conversions were not known

# Of an order's refunds, and summed over a click's orders
REFUNDED = f"{PREFIX}refunded"  # money, up to the order's value
TAKEN_BACK = f"{PREFIX}taken_back"  # 1 if all of it was
REFUND_LAG = f"{PREFIX}refund_lag"  # from the order to its last refund
ORDERS = f"{PREFIX}orders"
WITHOUT_VALUE = f"{PREFIX}without_value"  # how many of them

# Of a candidate
SET = f"{PREFIX}set"
DISPLAYED = f"{PREFIX}displayed"
CLICKED = f"{PREFIX}clicked"
INVERSE_PROPENSITY = f"{PREFIX}inverse_propensity"  # multiplied by the set's WEIGHT
ITEM = f"{PREFIX}item"  # of an impression: what was shown, as text
IS_LISTED = f"{PREFIX}is_listed"  # in the catalogue
IMPRESSION = f"{PREFIX}impression"  # an id that is the same whichever model the log is read for
TOKENS = f"{PREFIX}tokens"
PLACE = f"{PREFIX}place"  # ordering by this and then LINE gives the order of the input
LINE = f"{PREFIX}line"
NUMBER = f"{PREFIX}number"  # rows that follow one another in a partition have consecutive ones

# Of a set of candidates
IS_SPOILED = f"{PREFIX}is_spoiled"  # it has a fault, or one of its candidates has
IS_SCATTERED = f"{PREFIX}is_scattered"  # its rows don't follow one another in one partition


def col(name: str) -> Column:
    """A column by its exact name, which may hold dots or backticks."""
    return F.col("`" + name.replace("`", "``") + "`")


def own(frame: DataFrame) -> list[str]:
    return [name for name in frame.columns if not name.startswith(PREFIX)]


def own_beside(frame: DataFrame, **results: Column) -> DataFrame:
    """The input's columns and then the results. An input column with a result's name gets the prefix `input_`."""
    kept = (col(name).alias(f"input_{name}" if name.lower() in results else name) for name in own(frame))
    return frame.select(*kept, *(value.alias(name) for name, value in results.items()))


def flag(frame: DataFrame, problems: list[tuple[Column, str]], name: str = PROBLEM) -> DataFrame:
    """Gives each row that has no problem yet the first of these whose condition holds."""
    earlier = F.col(name) if name in frame.columns else F.lit(None).cast("string")
    return frame.withColumn(name, F.coalesce(earlier, *(F.when(test, F.lit(text)) for test, text in problems)))


def is_undated_or_from(start: int) -> Column:
    """A row whose time can't be read stays in every period, so that it is counted as invalid."""
    return F.coalesce(F.col(TIME) >= start, F.lit(True))


def compile_apart(frame: DataFrame) -> DataFrame:
    """Spark compiles a run of steps into one method. If that is too long, it runs them all one by one, and each copies
    every row. This ends the run, so that a long step after it can't slow those before. The partitions stay as they are.
    """
    return frame.coalesce(2**31 - 1)


def filter_here(frame: DataFrame, condition: Column) -> DataFrame:
    """A filter that Spark won't push down. It would copy the parsing of each column into the filter, several times."""
    return frame.where(F.when(F.spark_partition_id() >= 0, condition))
