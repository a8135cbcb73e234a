"""[features], which conversion and placement configs share."""

from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, model_validator

from adspark.config.base import Section, Table
from adspark.serving.features import Features
from adspark.serving.rows import plain_name
from adspark.serving.values import NULL_CATEGORIES

MAX_BITS = 28
MAX_TOKENS = 1000


class FeatureSection(Section):
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    crosses: tuple[Annotated[tuple[str, ...], Field(min_length=2)], ...] = ()
    bits: Annotated[int, Field(ge=1, le=MAX_BITS)] = 24

    @property
    def definition(self) -> Features:
        return Features(self.categorical, self.numeric, self.crosses, self.bits)

    def in_dialect(self, table: Table) -> Features:
        return replace(self.definition, missing=(*NULL_CATEGORIES, *table.missing), decimal=table.decimal)

    @model_validator(mode="after")
    def _tokens_are_distinct(self) -> Self:
        tokens, seen = self.definition.tokens, set()
        if len(tokens) > MAX_TOKENS:
            raise ValueError(f"{len(tokens):,} tokens a row is over the limit of {MAX_TOKENS:,}. Use fewer crosses.")
        for token in tokens:
            if (key := frozenset(map(plain_name, token))) in seen:
                raise ValueError(f"'{' × '.join(token)}' is listed twice. Keep one.")
            seen.add(key)
        return self
