"""What a click on each candidate is worth. `adspark.serving.bids` is the same without Spark."""

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from adspark.engine import columns
from adspark.engine.columns import ADVERTISER, BUCKETS, PREFIX
from adspark.engine.scoring import with_scores
from adspark.ingest import model_inputs, values
from adspark.ingest.hashing import with_buckets
from adspark.maths.dataset import Block
from adspark.serving import bids
from adspark.serving.conversion import ConversionModel

CLICK_VALUE, _OWN_BUCKETS = f"{PREFIX}click_value", f"{PREFIX}own_buckets"


@dataclass(frozen=True)
class Pricing:
    model: ConversionModel
    cpa: bids.Cpa
    paid_for: str

    @classmethod
    def of(cls, model: ConversionModel | None, cpa: bids.Cpa) -> "Pricing | None":
        bids.require_model(model, cpa)
        return cls(model, cpa, bids.output_paid_for(model, cpa is None)) if model else None

    @property
    def numbers(self) -> list[str]:
        return [*self.model.features.numeric, *([self.cpa] if isinstance(self.cpa, str) else [])]

    @property
    def columns(self) -> list[str]:
        advertiser = [str(self.model.advertisers.column)] * self.model.needs_advertiser
        return list(dict.fromkeys([*self.model.features.fields, *advertiser, *self.numbers]))

    def priced(self, rows: DataFrame, decimal: str | None) -> DataFrame:
        """Adds CLICK_VALUE to candidates, which keep their BUCKETS."""
        decimal = decimal or self.model.features.decimal
        rows = with_buckets(rows.withColumnRenamed(BUCKETS, _OWN_BUCKETS), self.model.features, decimal)
        rows, inputs = model_inputs.with_advertiser(rows, self.model), model_inputs.names(self.model)
        price = (
            values.number(rows, self.cpa, decimal)
            if isinstance(self.cpa, str)
            else F.lit(1.0 if self.cpa is None else self.cpa)
        )
        is_price = F.coalesce(price.between(0, bids.MOST_CPA), F.lit(False))
        rows = with_scores(
            columns.flag(rows, [(~is_price, f"'{self.cpa}' is not a price")]), inputs, _worth, [CLICK_VALUE], self
        )
        return rows.withColumn(CLICK_VALUE, F.col(CLICK_VALUE) * price).withColumnRenamed(_OWN_BUCKETS, BUCKETS)


def _worth(rows: Block, pricing: Pricing) -> Block:
    return {CLICK_VALUE: pricing.model.estimates(rows[BUCKETS], rows.get(ADVERTISER))[pricing.paid_for]}
