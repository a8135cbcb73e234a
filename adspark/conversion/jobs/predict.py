"""The `predict` job."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import counting, models, screening
from adspark.conversion.logs import Logs, as_json
from adspark.engine import columns
from adspark.engine.blocks import on_disk
from adspark.engine.columns import BUCKETS, PREFIX, PROBLEM, ROW, SIDE, STATUS, TIME
from adspark.engine.output import staged
from adspark.errors import InputError
from adspark.ingest import formats, listing, model_inputs, values
from adspark.ingest.partitions import Period
from adspark.serving.conversion import ConversionModel

_CLICK_VALUE = f"{PREFIX}click_value"
_ONLY_FOR_LABELS = ("user", "received", "campaign", "conversion_time", "conversion_value", "weight")
_LIMITS = {
    "cpa": (0, 1e15, "a price"),
    "target_roas": (1e-9, 1e15, "a return above zero"),
    "p_click": (0, 1, "a probability"),
}


def run(
    spark: SparkSession, config: Config, model: ConversionModel, start: int, end: int, out: str, path: str | None = None
) -> dict[str, Any]:
    """Scores every valid click of the range, anonymous ones too: they are bid on like any other."""
    if start >= end:
        raise InputError("--from must be before --to.")
    if config.bidding and config.bidding.target_roas is not None and "expected_value" not in model.outputs:
        raise InputError("bidding.target_roas needs a model of values. Train one with this config.")
    if path or not config.store:
        config = _for_scoring(spark, config, path)
    period = Period(start, end)
    with staged(spark, out, "predictions", config.paths) as result, ExitStack() as cleanup:
        logs = replace(Logs.of(spark, config, None, model.features), whole_rows=True, needs_ids=False)
        logs = replace(logs, further=[model.advertisers.column or ""] * model.needs_advertiser)
        bidding = config.bidding.model_dump(exclude_none=True) if config.bidding else {}
        typed = logs.typed("clicks", period, cleanup, [name for name in bidding.values() if isinstance(name, str)])
        frame = _priced(logs.hashed(typed)[0], bidding, typed.dialect.decimal)
        clicks = cleanup.enter_context(on_disk(_screened(frame, config, period)))

        statuses, undated = counting.statuses(clicks, start)
        counts, limit = statuses["clicks"], config.checks.max_invalid_share
        counting.require_valid(clicks, "clicks", counts, undated["clicks"], typed.files, period, limit)
        if not counts["kept"]:
            raise InputError(f"There are no clicks from {times.show(start)} to {times.show(end)}. Check the range.")
        kept = clicks.where(F.col(STATUS) == "kept").select(
            *map(columns.col, columns.own(clicks)), BUCKETS, _CLICK_VALUE
        )
        kept, price = model_inputs.with_advertiser(kept, model), F.col(_CLICK_VALUE) if bidding else None
        result.table("predictions", models.predictions(kept, model, price, "target_roas" in bidding))
        result.table("rejected", screening.rejected(clicks))
        filtered = sum(file.left_out for file in typed.files.values())
        summary = {
            "clicks": counts["kept"],
            "duplicate": counts["duplicate"],
            "invalid": counts["invalid"],
            "filtered": filtered,
        }
        result.json("summary.json", summary)
    return summary


def _for_scoring(spark: SparkSession, config: Config, path: str | None) -> Config:
    """Clicks that are only scored need none of the columns that label them."""
    changes: dict[str, Any] = dict.fromkeys(_ONLY_FOR_LABELS)
    if path:  # another file has its own format, unless only the config can say which
        stated = config.clicks.format
        own_format = stated if stated == "criteo" else formats.by_name(listing.find(spark, path).files[0]) or stated
        changes |= {"path": path, "table": None, "format": own_format}
    return config.model_copy(update={"clicks": config.clicks.model_copy(update=changes), "store": None})


def _priced(frame: DataFrame, bidding: dict[str, float | str], decimal: str | None) -> DataFrame:
    click_value: Column = F.lit(1.0)
    for key, given in bidding.items():
        value = values.number(frame, given, decimal) if isinstance(given, str) else F.lit(given)
        lowest, highest, wanted = _LIMITS[key]
        is_unusable = ~F.coalesce(value.between(lowest, highest), F.lit(False))
        frame = columns.flag(frame, [(is_unusable, f"'{given}' is not {wanted}")])
        click_value = F.try_divide(click_value, value) if key == "target_roas" else click_value * value
    return frame.withColumn(_CLICK_VALUE, click_value)


def _screened(frame: DataFrame, config: Config, period: Period) -> DataFrame:
    frame = columns.filter_here(frame, F.coalesce(F.col(TIME) < period.end, F.lit(True)))
    status = F.when(F.col(PROBLEM).isNotNull(), "invalid")
    frame = frame.withColumns({SIDE: F.lit("clicks"), STATUS: status, ROW: as_json(frame, columns.own(frame))})
    frame = screening.with_duplicates(frame, config)
    frame = columns.filter_here(frame, columns.is_undated_or_from(period.start))
    return frame.withColumn(STATUS, F.coalesce(STATUS, F.lit("kept")))
