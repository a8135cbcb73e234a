"""What the trainer is told about a config's fields, and what it learned about them."""

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark.config.conversion import Config
from adspark.conversion.methods import Method
from adspark.engine.columns import ADVERTISER, BUCKETS
from adspark.engine.scoring import collected
from adspark.maths import trainer
from adspark.maths.ladders import Ladder
from adspark.maths.linear import Linear
from adspark.maths.structure import PARENTS, Families, Structure
from adspark.serving.conversion import FieldRecord

ALL_CLICKS = "(all clicks, from day to day)"
_MOST_CAMPAIGNS = 500_000  # with more, the column is some other id


def trainer_settings(config: Config, method: Method, families: Families | None) -> trainer.Settings:
    """A penalty that the user has set is on each weight by itself, so then no weights share anything."""
    features, training, learns_l2 = config.features.definition, config.training, method.learns_l2(config)
    field_of = {token: field for field, token in enumerate(features.tokens)}
    owners = [
        field_of[name,] for name in (config.clicks.advertiser, config.clicks.campaign) if name and (name,) in field_of
    ]
    structure = Structure(method.drifts(config), (), owners)
    if learns_l2:
        ladders = [Ladder(field_of[name,], np.array(features.numeric_bins(name))) for name in features.numeric]
        structure = Structure(structure.drifts, ladders, owners, families)
    return trainer.Settings(
        features.bits,
        config.l2,
        training.delay_l2 or config.l2,
        training.tolerance,
        training.max_passes,
        learns_l2,
        learns_l2 and training.delay_l2 is None,
        structure,
    )


def families(clicks: DataFrame, config: Config) -> Families | None:
    """Where the campaign is a feature and the advertiser is not, a small campaign should still lean on its advertiser.

    The advertiser then gets a weight for the fit alone, which is added to its campaigns'. So the bidder needs none.
    """
    features, section = config.features.definition, config.clicks
    is_hidden = section.advertiser and (section.advertiser,) not in features.tokens
    if not (is_hidden and section.campaign in features.categorical and config.training.l2 is None):
        return None
    field = features.categorical.index(section.campaign)
    parent = F.max(F.pmod(F.xxhash64(ADVERTISER), F.lit(PARENTS))).alias("parent")
    pairs = clicks.groupBy(F.col(BUCKETS)[field].alias("child")).agg(parent)
    found = collected(pairs.limit(_MOST_CAMPAIGNS + 1)).sort_values("child")
    if not 0 < len(found) <= _MOST_CAMPAIGNS:
        return None
    return Families(field, found["child"].to_numpy(np.int32), found["parent"].to_numpy(np.int32))


def learned(linear: Linear, config: Config, settings: trainer.Settings) -> list[FieldRecord]:
    past, structure = linear.history, settings.structure
    if past is None or not (structure.drifts or settings.learns_l2):
        return []
    names = [" × ".join(token) for token in config.features.definition.tokens]
    names += [f"({config.clicks.advertiser})"] if structure.families else []
    spreads, steps = np.sqrt(past.of_means[:, 0]).tolist(), np.sqrt(past.of_steps).tolist()
    records = [
        FieldRecord(name, spread, step if structure.drifts else None)
        for name, spread, step in zip(names, spreads, steps, strict=False)
    ]
    if structure.drifts:  # the last two fields are the constant and the shocks
        records.append(FieldRecord(ALL_CLICKS, spreads[-1], steps[-2]))
    return records
