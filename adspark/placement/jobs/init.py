"""The `init` job for a log of impressions: a config drafted from its values, and tried on it before it is printed."""

from contextlib import ExitStack

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from adspark.config import base
from adspark.config.placement import Config
from adspark.engine.columns import CLICKED
from adspark.errors import InputError
from adspark.ingest.draft import features, naming, toml
from adspark.ingest.draft.errors import cannot_tell
from adspark.ingest.draft.profile import Profile
from adspark.ingest.draft.sections import Section
from adspark.ingest.draft.toml import Keys
from adspark.placement import candidates
from adspark.placement.logs import Log
from adspark.serving.rows import plain_name
from adspark.serving.values import category_text

_MOSTLY = 0.9
_MOST_SLOTS = 50
_MOST_CROSSES = 20
_FEW_VALUES = 50  # of a column that is crossed
_MOST_OF_ONE_NAME = 20  # columns such as affinity_0, affinity_1…: more of them are one for each item
_LEAST_REPEATS = 5  # of each item in the sample, to see that a column is the item's


def run(spark: SparkSession, stated: dict[str, Keys]) -> str:
    if not {"path", "table"} & set(stated.get("input", ())) or {"clicks", "conversions"} & set(stated):
        raise InputError("For placement, give --impressions and perhaps --catalogue, and no --clicks or --conversions.")
    with ExitStack() as cleanup:
        shown = Section.read(spark, "input", stated["input"], cleanup)
        listed = Section.read(spark, "catalogue", stated["catalogue"], cleanup) if "catalogue" in stated else None
        _guess_keys(shown, listed)
        chosen, left_out = _features(shown, listed)
        logs = [section for section in (shown, listed) if section]
        others = {name: keys for name, keys in stated.items() if name not in ("input", "catalogue")}
        config = base.build(Config, others | {each.side: each.keys for each in logs} | {"features": chosen}, "init")
        account = _tried(spark, config)
    lines = ["# Drafted by `adspark init` from the logs' values. Check each line marked `guess`.", account]
    for each in logs:
        lines += ["", *toml.section(each.side, each.stated, each.guessed)]
    for name, keys in others.items():
        lines += ["", *toml.section(name, keys)]
    lines += ["", "# Keep only what is known before the item is chosen. The item and the slot are always features."]
    lines += toml.section("features", {}, chosen)
    return "\n".join([*lines, *(f"# Left out {toml.spelt(name)}: {why}." for name, why in left_out.items()), ""])


def _guess_keys(shown: Section, listed: Section | None) -> None:
    profile, sample = shown.profile, shown.profile.sample
    flags = [name for name in sample if _texts(sample[name]).str.lower().isin(candidates.TRUTHS).mean() > _MOSTLY]
    _guess(shown, "clicked", flags, naming.CLICKED, "says whether it was clicked")
    chances = [name for name in profile.numbers if name != shown.keys["clicked"] and name not in profile.times]
    _guess(shown, "propensity", chances, naming.PROPENSITY, "is the propensity")
    if profile.times or "time" in shown.stated:
        shown.find_time()
    _guess_item(shown, listed)
    few = [name for name in sample if 1 < profile.distinct(name) <= _MOST_SLOTS and name not in shown.keys.values()]
    shown.guessed["slot"] = naming.best(few, naming.SLOT)


def _guess(section: Section, key: str, possible: list[str], pattern: str, meaning: str) -> None:
    named = [name for name in possible if naming.fits(name, pattern)]
    if key not in section.stated and len(named) != 1:
        raise cannot_tell(f"It is unclear which column of the {section.side} {meaning}.", f"{section.side}.{key}")
    section.guessed[key] = named[0] if named else None


def _guess_item(shown: Section, listed: Section | None) -> None:
    """Small whole numbers fit any catalogue, so of the columns whose values it lists, the name decides."""
    sample = shown.profile.sample
    possible = [name for name in sample if name not in shown.keys.values()]
    if listed:
        items = listed.profile.sample.drop_duplicates()
        ids = [name for name in items if items[name].notna().all() and items[name].is_unique and not _is_unnamed(name)]
        named = [name for name in ids if naming.fits(name, naming.ITEM)] or [name for name in ids if name in sample]
        _guess(listed, "item", named or ids, "", "is the item's id")
        known = set(_texts(items[listed.keys["item"]]))
        possible = [name for name in possible if _texts(sample[name]).isin(known).any()]
        if same := [name for name in possible if plain_name(name) == plain_name(listed.keys["item"])]:
            _guess(shown, "item", same, "", "is the item shown")
            return
    _guess(shown, "item", possible, naming.ITEM, "is the item shown")


def _texts(cells: pd.Series) -> pd.Series:
    return cells.dropna().map(category_text).astype(str)


def _is_unnamed(name: str) -> bool:
    """As the index that pandas writes."""
    return naming.fits(name, r"^(column_\d+|unnamed:?_\d+)$")


def _features(shown: Section, listed: Section | None) -> tuple[Keys, dict[str, str]]:
    """What the context tells is the same for every candidate, so only a cross lets it change the choice."""
    sample, item = shown.profile.sample, shown.keys["item"]
    of_item = _usable(listed.profile, [listed.keys["item"], "weight"], {}) if listed else {}
    is_clicked = sample[shown.keys["clicked"]].map(category_text).str.lower().isin(candidates.YES)
    unfit = features.unfit(shown.profile, shown.profile.times, sample[is_clicked], sample[~is_clicked])
    stems = pd.Series({name: name.rstrip("0123456789") for name in sample})
    is_in_a_row = stems.map(stems.value_counts()) > _MOST_OF_ONE_NAME
    for name in sample:
        if name not in unfit and _follows_from(sample, name, item):
            unfit[name] = "it belongs to the item, so it must come from the catalogue"
        if is_in_a_row[name]:
            unfit[name] = "it is one of a long row of such columns, which may be one for each item"
    keys = [*filter(lambda key: isinstance(key, str), shown.keys.values()), "weight", *of_item]
    of_context = _usable(shown.profile, keys, unfit)

    def few(profile: Profile, usable: dict[str, bool]) -> list[str]:
        return [
            name for name, is_quantity in usable.items() if not is_quantity and profile.distinct(name) <= _FEW_VALUES
        ]

    kinds_of_item = (few(listed.profile, of_item) if listed else []) or [listed.keys["item"] if listed else item]
    crosses = [[context, kind] for context in few(shown.profile, of_context) for kind in kinds_of_item]
    usable = of_context | of_item
    chosen = {
        "categorical": [name for name, is_quantity in usable.items() if not is_quantity],
        "numeric": [name for name, is_quantity in usable.items() if is_quantity],
        "crosses": crosses[:_MOST_CROSSES],
    }
    left_out = {
        f"{stems[name]}…" if is_in_a_row[name] else name: why for name, why in unfit.items() if name not in keys
    }
    return chosen, left_out


def _usable(profile: Profile, keys: list[str], unfit: dict[str, str]) -> dict[str, bool]:
    """The columns, and whether each is a quantity."""
    names = (name for name in profile.sample if name not in (*keys, *unfit, *profile.times) and not _is_unnamed(name))
    return {name: features.is_quantity(profile, name) for name in names if profile.distinct(name) > 1}


def _follows_from(sample: pd.DataFrame, name: str, item: str) -> bool:
    is_repeated = len(sample) >= _LEAST_REPEATS * sample[item].nunique()
    return name != item and is_repeated and bool(sample.groupby(item)[name].nunique().max() <= 1)


def _tried(spark: SparkSession, config: Config) -> str:
    source = Log.read(spark, config, None).narrow()
    assert source.catalogue is not None
    with source.checked(source.hashed(wanted=F.lit(False))) as checked:
        count, clicks = checked.sets.agg(F.count("*"), F.count_if(CLICKED)).collect()[0]
    return f"# Tried on the log: {count:,} impressions with {clicks:,} clicks, and {source.catalogue.size:,} items."
