"""The `predict` job."""

from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import formats, times
from adspark.cluster.blocks import on_disk
from adspark.config.conversion import Config
from adspark.conversion import accounting, models
from adspark.errors import InputError
from adspark.frames import attribution, columns, events, values
from adspark.frames.columns import BUCKETS, PREFIX, PROBLEM, ROW, STATUS, TIME, UNPARSED
from adspark.serving.conversion import ConversionModel
from adspark.staging import staged

P = f"{PREFIX}p"
_CLICK_VALUE = f"{PREFIX}click_value"


def run(
    spark: SparkSession, config: Config, model: ConversionModel, start: int, end: int, out: str, path: str | None = None
) -> dict[str, Any]:
    """Scores every valid click of the range, anonymous ones too: they are bid on like any other."""
    if start >= end:
        raise InputError("--from must be before --to.")
    with staged(spark, out, "predictions") as result:
        raw, clicks = _clicks(spark, config, model, start, end, path)
        with on_disk(clicks):
            found = {row[0]: row[1] for row in clicks.groupBy(STATUS).count().collect()}
            counts = {status: found.get(status, 0) for status in ("kept", "duplicate", "invalid", "after_as_of")}
            counts["read"] = sum(counts.values())
            accounting.check_invalid(clicks, "clicks", counts, raw, config.checks.max_invalid_share)
            if not counts["kept"]:
                raise InputError(f"There are no clicks from {times.show(start)} to {times.show(end)}. Check the range.")
            kept = clicks.where(F.col(STATUS) == "kept")
            kept = kept.select(*map(columns.col, columns.own(kept)), BUCKETS, _CLICK_VALUE)
            scored = models.with_probability(kept, model, P)
            ecpm = {"ecpm": 1000 * F.col(_CLICK_VALUE) * F.col(P)} if config.bidding else {}
            result.table("predictions", columns.own_beside(scored, p_conversion=F.col(P), **ecpm))
            result.table("rejected", accounting.rejected(clicks))
        summary = {"clicks": counts["kept"], "duplicate": counts["duplicate"], "invalid": counts["invalid"]}
        result.json("summary.json", summary)
    return summary


def _clicks(
    spark: SparkSession, config: Config, model: ConversionModel, start: int, end: int, path: str | None
) -> tuple[DataFrame, DataFrame]:
    """The raw log, and the range's clicks with their STATUS."""
    unused = dict.fromkeys(("user", "received", "campaign", "conversion_time", "weight"))
    section = config.clicks.model_copy(update=unused)
    if path:  # another file has its own format, unless only the config can say which
        own_format = "criteo" if section.format == "criteo" else formats.named_format(spark, path) or section.format
        section = section.model_copy(update={"path": path, "format": own_format})
    bidding = config.bidding.model_dump() if config.bidding else {}
    priced = [name for name in bidding.values() if isinstance(name, str)]
    keys = [name for name in (section.id, section.advertiser) if name]
    raw = formats.read(
        spark, section, "clicks", [section.time, *model.features.fields, *priced], keys, model.features.nfc
    )
    if not (section.id and set(keys) <= set(raw.columns)):
        section = section.model_copy(update={"id": None, "advertiser": None})
    section = events.settled(raw, section, "clicks", [*model.features.numeric, *priced])
    frame = events.clicks(raw, section, model.features, since=start)

    click_value: Column = F.lit(1.0)
    for key, given in bidding.items():
        value = values.number(frame, given, section.decimal) if isinstance(given, str) else F.lit(given)
        limit, wanted = (1.0, "a probability") if key == "p_click" else (1e15, "a price")
        frame = columns.flag(
            frame, [(~F.coalesce(value.between(0, limit), F.lit(False)), f"'{given}' is not {wanted}")]
        )
        click_value *= value
    status = F.when(F.col(PROBLEM).isNotNull(), "invalid")
    row = F.coalesce(UNPARSED, F.to_json(F.struct(*map(columns.col, columns.own(frame)))))
    frame = columns.filter_here(frame, F.coalesce(F.col(TIME) < end, F.lit(True)))
    frame = frame.withColumns({_CLICK_VALUE: click_value, STATUS: status, ROW: row})
    frame = attribution.mark_duplicates(frame) if section.id else frame
    return raw, frame.withColumn(STATUS, F.coalesce(STATUS, F.lit("kept")))
