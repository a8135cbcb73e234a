"""From `init`'s command line to keys, and from keys to the lines of a config."""

import json
import tomllib
from collections.abc import Sequence
from typing import Any

from pyspark.sql import SparkSession

from adspark.engine.location import Location
from adspark.errors import InputError

Keys = dict[str, Any]
_ORDER = ("path", "table", "format", "encoding", "columns", "where", "time", "time_format", "conversion_time", "user")


def stated_keys(
    spark: SparkSession, paths: dict[str, str | None], reading: dict[str, str | None], settings: Sequence[str]
) -> dict[str, Keys]:
    """The command line as sections of a config."""
    stated: dict[str, Keys] = {side: {"path": str(Location(spark, path))} for side, path in paths.items() if path}
    for setting in settings:
        name, equals, text = setting.partition("=")
        owner, dot, key = name.strip().partition(".")
        if not (equals and dot) or owner == "features":
            raise InputError(f"--set {setting} is not like clicks.user=visitor_id. Edit [features] in the draft.")
        stated.setdefault(owner, {})[key] = _value(text)
    for side in (side for side in paths if {"path", "table"} & set(stated.get(side, ()))):
        stated[side] = {key: value for key, value in reading.items() if value} | stated[side]
    return stated


def _value(text: str) -> Any:
    """As TOML if it is that, so that a list or a number can be given. Else it is text, which needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def section(name: str, stated: Keys, guessed: Keys | None = None) -> list[str]:
    guesses = {key: value for key, value in (guessed or {}).items() if value and key not in stated}
    keys = sorted([*stated, *guesses], key=lambda key: _ORDER.index(key) if key in _ORDER else len(_ORDER))
    return [
        f"[{name}]",
        *(f"{key} = {spelt((stated | guesses)[key])}" + "  # guess" * (key in guesses) for key in keys),
    ]


def spelt(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{spelt(key)} = {spelt(each)}" for key, each in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
