"""One scan of the events' keys. It tells whether the costly searches for shared users and repeated ids are needed."""

import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from adspark.conversion.checks import shared_ids
from adspark.engine.blocks import cache_columns
from adspark.engine.columns import SIDE
from adspark.maths.dataset import Block

_BINS = 4096  # of users. The busiest user has at most the clicks of the busiest bin.
_NOT_COUNTED, _GROUPS = 0, 3


class Suspicions(NamedTuple):
    shared_users: bool = False
    repeated_ids: bool = False
    repeated_click_ids: bool = False


def scan(events: DataFrame, user: Column, is_recent: Column, key: Column) -> Suspicions:
    """`user` is null unless the event is a click that counts, and `key` is a hash, or null for an event with no id."""
    group = F.when(user.isNull(), _NOT_COUNTED).when(is_recent, 2).otherwise(1)
    cell = (group * _BINS + F.pmod(F.hash(user), F.lit(_BINS))).cast("short")
    named = {"cell": cell, "key": F.coalesce(key, F.lit(0)), "is_click": F.col(SIDE) == "clicks"}
    with cache_columns(events.select(*(value.alias(name) for name, value in named.items()))) as blocks:
        clicks = blocks.aggregate(_count, operator.add).reshape(_GROUPS, _BINS)[1:]
        in_any_log = blocks.has_repeats(_keys)
        in_clicks = in_any_log and blocks.has_repeats(_keys_of_clicks)
    return Suspicions(any(bins.max() >= shared_ids.least_clicks(bins.sum()) for bins in clicks), in_any_log, in_clicks)


def _keys(block: Block) -> np.ndarray:
    return block["key"][block["key"] != 0]


def _keys_of_clicks(block: Block) -> np.ndarray:
    return block["key"][(block["key"] != 0) & block["is_click"]]


def _count(blocks: Iterable[Block], _: None) -> np.ndarray:
    size = _GROUPS * _BINS
    return sum((np.bincount(block["cell"], minlength=size) for block in blocks), np.zeros(size, int))
