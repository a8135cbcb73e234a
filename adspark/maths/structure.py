"""What a fit knows of its tokens beside their buckets, and the tokens that it adds for itself.

Those exist only while fitting: the bidder has none of them. Their buckets lie beyond the hashed ones, and their fields
come after the row's own, in this order: the parent, the constant, and the day's shock.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adspark.maths import drift
from adspark.maths.dataset import Block
from adspark.maths.ladders import Ladder

PARENTS = 2**20  # numbers that a parent may have
OWN_BUCKETS = 1 + drift.SHOCKS + PARENTS


class Families(NamedTuple):
    """The values of one field, in groups that share a weight: campaigns, by advertiser."""

    field: int
    children: np.ndarray  # buckets, ascending
    parents: np.ndarray  # for each, a number below PARENTS


@dataclass(frozen=True)
class Structure:
    drifts: bool = False
    ladders: Sequence[Ladder] = ()
    owners: Sequence[int] = ()  # the fields of the advertiser and the campaign
    families: Families | None = None

    @property
    def own_fields(self) -> int:
        return (self.families is not None) + 2 * self.drifts


def constant_bucket(bits: int) -> int:
    return 2**bits


def parent_buckets(families: Families, bits: int) -> np.ndarray:
    return constant_bucket(bits) + 1 + drift.SHOCKS + families.parents


def with_own_tokens(block: Block, shared: tuple[Structure, int]) -> Block:
    structure, bits = shared
    columns = [block["buckets"]]
    if families := structure.families:
        child = np.searchsorted(families.children, block["buckets"][:, families.field])
        columns.append(parent_buckets(families, bits).take(child, mode="clip"))
    if structure.drifts:
        constant = np.full(len(block["age"]), constant_bucket(bits))
        columns += [constant, constant + 1 + drift.shock_of(block["age"])]
    return block | {"buckets": np.column_stack([column.astype(np.int32, copy=False) for column in columns])}
