"""How old campaigns are, and how much traffic the new ones bring."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark import times
from adspark.engine.columns import CAMPAIGN, TIME

AGES = {"first day": 1, "1–3 days": 4, "4–7 days": 8, "8–14 days": 15}  # each up to this many days after launch
OLDEST = "older"
_TRAINING_DAYS, _TEST_DAYS, _NEW_SHARE_DAYS = 21, 7, 28


def describe(clicks: DataFrame, start: int, days: int) -> DataFrame:
    """Each campaign's `launch`, in days from `start`, and whether it is `recent`.

    For Chapelle, a recent campaign has more clicks in the test week than in the three weeks before. A test of another
    length is scaled to a week. A campaign that runs on the log's first day has no known launch.
    """
    day = day_from(start)
    campaigns = clicks.groupBy(CAMPAIGN).agg(
        F.min(day).alias("launch"),
        (F.count_if(day >= 0) * _TEST_DAYS / days > F.count_if(day.between(-_TRAINING_DAYS, -1))).alias("recent"),
    )
    first = clicks.agg(F.min(day)).collect()[0][0]
    return campaigns.withColumn("launch", F.when(F.col("launch") > first, F.col("launch")))


def day_from(start: int) -> Column:
    return F.floor((F.col(TIME) - start) / times.DAY)


def age(start: int) -> Column:
    days = day_from(start) - F.col("launch")
    return F.coalesce(*(F.when(days < limit, name) for name, limit in AGES.items()), F.lit(OLDEST))


def new_share(clicks: DataFrame, campaigns: DataFrame, start: int, days: int) -> list[dict[str, object]]:
    """For each of the last four weeks' days, the share of clicks from campaigns launched within those weeks."""
    first = days - _NEW_SHARE_DAYS
    is_new = F.coalesce(F.col("launch") >= first, F.lit(False)).cast("double")
    daily = clicks.join(campaigns, CAMPAIGN, "inner").groupBy(day_from(start).alias("day")).agg(F.avg(is_new))
    rows = daily.where(F.col("day") >= first).orderBy("day").collect()
    return [{"day": times.show(start + day * times.DAY), "share": share} for day, share in rows]
