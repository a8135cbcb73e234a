"""Other configs in a backtest. They differ only in features and training, so all are judged on the same clicks."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F

from adspark.config.conversion import Config
from adspark.engine.columns import OTHER_BUCKETS
from adspark.errors import InputError

_SHARED_SECTIONS = ("clicks", "conversions", "refunds", "attribution")


class Rival(NamedTuple):
    config: Config
    file: str
    first_token: int  # in OTHER_BUCKETS, which has one rival's buckets after another's

    @property
    def buckets(self) -> Column:
        return F.slice(OTHER_BUCKETS, self.first_token + 1, len(self.config.model_features.tokens))


def of(config: Config, others: Mapping[str, Config]) -> dict[str, Rival]:
    """From the configs by their paths. Each is named after its file, and takes the main config's checks."""
    rivals: dict[str, Rival] = {}
    tokens = 0
    for path, other in others.items():
        for section in (name for name in _SHARED_SECTIONS if getattr(other, name) != getattr(config, name)):
            raise InputError(
                f"{path} has another [{section}] than the main config. Configs are compared on the same clicks and "
                "labels, so they may differ only in [features] and [training]."
            )
        if other.training.method == "oracle":
            raise InputError(f"{path} names the oracle, which runs with the main config alone. Give it another method.")
        name = "config " + re.sub(r"[^\w-]+", "-", PurePath(path).stem.lower())
        if name in rivals:
            raise InputError(f"{path} and {rivals[name].file} would have one name in the report. Rename one.")
        own = config.model_copy(update={"features": other.features, "training": other.training})
        rivals[name], tokens = Rival(own, path, tokens), tokens + len(own.model_features.tokens)
    return rivals
