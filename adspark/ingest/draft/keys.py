"""Which columns are the user, the advertiser and the row's id."""

import math
from typing import NamedTuple

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark.engine.columns import TIME
from adspark.engine.scoring import collected
from adspark.ingest import identifiers
from adspark.ingest.draft import naming
from adspark.ingest.draft.errors import cannot_tell
from adspark.ingest.draft.profile import Profile
from adspark.serving.rows import plain_name

_VALUES_TRIED = 2000  # of each column of the conversions
_FEWEST_VALUES = 10
_AMOUNT_LENGTH = 12  # a longer number with a dot is an id, as Google Analytics writes them
_LEAST_DISTINCT = 0.25  # for each row, of an id: files may repeat a row four times
_LEAST_SPREAD = 0.4  # of the matched clicks over time, against that of all clicks or of the conversions
_SIGMAS = 2.5
_NAMED_IS_GOOD_ENOUGH = 0.8  # of the best pair's reach
_LEAST_FILLED = 0.8  # in the clicks, of the share in the conversions
_BOTH = "clicks.user=COLUMN --set conversions.user"


class Pair(NamedTuple):
    """Of a column of the clicks and one of the conversions."""

    clicks: str
    conversions: str
    reach: float  # about the share of conversions that it ties to an earlier click, times the share of clicks with it


def user(clicks: Profile, conversions: Profile, timed: dict[str, DataFrame]) -> Pair:
    """Under the true id a conversion's nearest click comes before it. Under a column that merely shares values, such as
    the product, it comes after as often. `timed` has each log's rows with their TIME."""
    pairs = []
    for (ours, theirs), (before, after, tried) in _nearest_clicks(clicks, conversions, timed).items():
        lead = before - after
        if lead >= min(_SIGMAS * math.sqrt(before + after), before + after) and lead > 0:
            reach = lead / tried * clicks.filled(ours) * conversions.filled(theirs)
            is_counter = _is_counter(conversions.sample[theirs]) and not naming.fits(theirs, naming.USER)
            pairs += [] if is_counter else [Pair(ours, theirs, reach)]
    if not pairs:
        raise cannot_tell("No pair of columns ties conversions to earlier clicks, so the user id is unclear.", _BOTH)
    best = max(pair.reach for pair in pairs)

    def preference(pair: Pair) -> tuple[bool, bool, float, int]:
        is_named = naming.fits(pair.clicks, naming.USER) and naming.fits(pair.conversions, naming.USER)
        is_alike = plain_name(pair.clicks) == plain_name(pair.conversions)
        is_close = pair.reach >= _NAMED_IS_GOOD_ENOUGH * best
        return is_close and is_named, is_close and is_alike, pair.reach, clicks.distinct(pair.clicks)

    chosen = max(pairs, key=preference)
    filled = clicks.filled(chosen.clicks), conversions.filled(chosen.conversions)
    if min(filled) < _LEAST_FILLED * max(filled):
        raise cannot_tell(
            f"The best user id, '{chosen.clicks}', is filled in {filled[0]:.0%} of the clicks and {filled[1]:.0%} "
            "of the conversions, so a model would learn a wrong rate. Export an id that both have, if there is one.",
            _BOTH,
        )
    return chosen


def _id_like(profile: Profile) -> list[str]:
    least = min(_FEWEST_VALUES, len(profile.sample) / 2)
    amounts = [name for name in profile.fractions if profile.sample[name].str.len().median() < _AMOUNT_LENGTH]
    others = {*profile.times, *amounts}
    return [name for name in profile.sample if name not in others and profile.distinct(name) >= least]


def _values(rows: DataFrame, names: list[str], label: str) -> DataFrame:
    each = [F.struct(F.lit(name).alias(label), identifiers.of_someone(rows, name).alias("value")) for name in names]
    return rows.select(F.col(TIME).alias(f"{label}_time"), F.inline(F.array(*each))).dropna()


def _nearest_clicks(
    clicks: Profile, conversions: Profile, timed: dict[str, DataFrame]
) -> dict[tuple[str, str], tuple[int, int, int]]:
    """For each pair of columns: the values whose nearest click is before their conversion, and after, and all tried."""
    if not (_id_like(clicks) and _id_like(conversions)):
        return {}
    ours, theirs = (
        _values(timed["clicks"], _id_like(clicks), "ours"),
        _values(timed["conversions"], _id_like(conversions), "theirs"),
    )
    some_time = F.min_by("theirs_time", F.xxhash64("theirs_time")).alias("theirs_time")
    distinct = theirs.groupBy("theirs", "value").agg(some_time).orderBy(F.xxhash64("value"))
    tried = collected(distinct.limit(_VALUES_TRIED * len(_id_like(conversions))))
    if not len(tried):
        return {}
    table = ours.sparkSession.createDataFrame(tried)
    delay = F.col("theirs_time") - F.col("ours_time")
    extent = F.min("ours_time"), F.max("ours_time"), F.stddev_pop("ours_time")
    first_click, last_click, spread = ours.agg(*extent).collect()[0]
    matches = ours.join(F.broadcast(table), "value", "inner").groupBy("ours", "theirs", "value")
    nearest = matches.agg(
        F.min_by(delay, F.abs(delay)).alias("delay"), F.count("*").alias("clicks"), F.min("theirs_time").alias("at")
    )
    # Once the clicks have ended, every click is earlier, and on one date every common value has a click.
    is_within = F.col("at").between(first_click, last_click) & (F.col("delay") != 0)
    telling = nearest.where((F.col("clicks") <= _FEWEST_VALUES) | is_within).groupBy("ours", "theirs")
    # A row's number matches any small number, and always in the first rows of the log.
    their_spread = F.least(F.stddev_pop("at"), F.lit(spread))
    is_spread = F.stddev_pop(F.col("at") - F.col("delay")) >= _LEAST_SPREAD * their_spread
    sums = telling.agg(F.count_if(F.col("delay") >= 0), F.count_if(F.col("delay") < 0), is_spread.alias("is_spread"))
    sums = sums.where("is_spread")
    sizes = tried["theirs"].value_counts()
    return {(row[0], row[1]): (row[2], row[3], sizes[row[1]]) for row in sums.collect()}


def _is_counter(cells: pd.Series) -> bool:
    """1, 2, 3…: two logs that each number their rows match in every one."""
    numbers = pd.to_numeric(cells, errors="coerce").dropna().sort_values()
    return len(numbers) >= _FEWEST_VALUES and bool((numbers.diff() == 1).mean() > 0.9)


def advertiser(clicks: Profile, conversions: Profile) -> tuple[str, str] | None:
    """Only if every row of both logs has one, and they are written alike."""
    ours, theirs = (naming.best(profile.sample, naming.ADVERTISER) for profile in (clicks, conversions))
    if not (ours and theirs) or min(clicks.filled(ours), conversions.filled(theirs)) < 0.99:
        return None
    return (ours, theirs) if conversions.sample[theirs].isin(clicks.sample[ours]).mean() > 0.5 else None


def row_id(profile: Profile, timed: DataFrame, user_name: str | None, advertiser_name: str | None) -> str | None:
    """A column whose value stands for one event, however often files repeat that event.

    If it is named like an id, its copies need only agree in the user, since an order may be sent again later. Any
    other column is taken only where rows do repeat, and their copies agree in the time too.
    """
    least = _LEAST_DISTINCT * len(profile.sample)
    names = [name for name in _id_like(profile) if profile.distinct(name) >= least and name != advertiser_name]
    if not names:
        return None

    def text(name: str | None) -> Column:
        return identifiers.of_someone(timed, name) if name else F.lit("")

    owner = text(user_name) if user_name else F.col(TIME)
    each = [F.struct(F.lit(name).alias("name"), text(name).alias("value")) for name in names]
    cells = timed.select(
        text(advertiser_name).alias("advertiser"), owner.alias("owner"), TIME, F.inline(F.array(*each))
    )
    groups = cells.dropna(subset="value").groupBy("name", "advertiser", "value")
    same_owner, same_time = (F.min(name).eqNullSafe(F.max(name)) for name in ("owner", TIME))
    by_value = groups.agg(F.count("*").alias("rows"), same_owner.alias("same_owner"), same_time.alias("same_time"))
    is_one_event = F.col("same_owner") & F.col("same_time")
    shares = (F.avg(test.cast("int")) for test in (F.col("same_owner"), is_one_event, F.col("rows") > 1))
    found = {name: rest for name, *rest in by_value.groupBy("name").agg(*shares).collect()}
    named = [name for name, (one_owner, one_event, _) in found.items() if one_owner >= 0.95 and one_event >= 0.5]
    repeating = [name for name, (_, one_event, repeated) in found.items() if one_event >= 0.999 and repeated >= 0.01]
    return naming.best(set(named) - {user_name}, naming.ROW_ID) or max(
        sorted(repeating), key=profile.distinct, default=None
    )
