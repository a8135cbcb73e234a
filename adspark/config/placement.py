"""The sections of a placement config. For challenge text, the defaults are the winner's recipe."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from adspark.config.base import Positive, Section, Share, Table
from adspark.config.features import FeatureSection
from adspark.config.logs import known_zone
from adspark.serving.bids import MOST_CPA
from adspark.serving.rows import plain_name

NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Input(Table):
    """`format` may also be "challenge", whose lines need none of the column names."""

    set: str = "set_id"
    displayed: str = "displayed"
    clicked: str = "clicked"
    propensity: str = "propensity"
    weight: str | None = None  # default: `weight`, if there is such a column
    tokens: str | None = None  # default: `features`, unless [features] names columns
    item: str | None = None  # in a log with a row for each impression, which needs no `set` or `displayed`
    slot: str | None = None
    time: str | None = None
    time_format: str | None = None
    time_zone: Annotated[str, AfterValidator(known_zone)] = "UTC"
    non_click_weight: Annotated[float, Field(ge=1, le=1e9)] = 10  # the challenge kept a tenth of the non-clicks
    max_invalid_share: Share = 0.0

    @property
    def has_set_ids(self) -> bool:
        """Impressions have them only if the config names their column."""
        return not self.item or "set" in self.model_fields_set

    @property
    def remembered(self) -> dict[str, Any]:
        """The keys that a model keeps, and supplies to a later config that leaves them out."""
        keys = {"displayed", "clicked", "propensity", "weight", "non_click_weight"}
        keys |= {"set"} if self.has_set_ids else set()
        keys |= {"item", "slot"} if self.item or self.slot else set()
        return self.model_dump(include=keys | ({"time", "time_format", "time_zone"} if self.time else set()))


class Catalogue(Table):
    item: str | None = None  # default: as in [input]


class Features(FeatureSection):
    encoding: Literal["binary", "hashed"] | None = None  # default: binary for the challenge, hashed for a table
    drop: tuple[str | int, ...] | None = None  # default: 0 and 1 for the challenge


class Training(Section):
    alpha: Positive = 0.1
    beta: Positive = 1.0
    l1: NotNegative = 75.0
    l2: NotNegative = 25.0
    members: Annotated[int, Field(ge=1, le=100)] = 10
    passes: Annotated[int, Field(ge=1, le=10_000)] = 22
    shards: Annotated[int, Field(ge=1, le=10_000)] = 8
    rounds: Annotated[int, Field(ge=1, le=1000)] = 8
    seed: Annotated[int, Field(ge=0)] = 0
    hold_out: bool = True
    hold_out_days: Annotated[float, Field(gt=0, le=366)] | None = None


class Policy(Section):
    scale: Annotated[float, Field(ge=0, le=1e12)] = 850_100.0
    shift: Annotated[float, Field(ge=-30, le=30)] = 1.1875
    bonus: Annotated[float, Field(ge=0, le=1e12)] = 15.0
    explore: Annotated[float, Field(ge=0, le=0.5)] = 0.05  # for challenge text, 0


class Bidding(Section):
    cpa: Annotated[float, Field(ge=0, le=MOST_CPA, strict=True)] | str | None = None


class Evaluation(Section):
    clip: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 100.0


class Gate(Section):
    max_mean_shift: Positive = 0.25


class Config(Section):
    input: Input = Input()
    catalogue: Catalogue | None = None
    features: Features = Features()
    training: Training = Training()
    policy: Policy = Policy()
    bidding: Bidding = Bidding()
    evaluation: Evaluation = Evaluation()
    gate: Gate = Gate()

    @property
    def paths(self) -> list[str]:
        return [table.path for table in (self.input, self.catalogue) if table and table.path]

    @model_validator(mode="after")
    def _outcomes_are_not_features(self) -> Self:
        source = self.input
        leaks = map(plain_name, (source.displayed, source.clicked, source.propensity, source.weight or "weight"))
        for name in {*leaks} & {*map(plain_name, [*self.features.definition.fields, source.tokens or ""])}:
            raise ValueError(f"'{name}' is a leak: it is not known when a set is ranked. Take it out of [features].")
        return self
