"""The `evaluate` job: one model on matured clicks that it has not seen."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import models
from adspark.conversion.logs import Logs
from adspark.errors import InputError
from adspark.frames import metrics
from adspark.frames.columns import BUCKETS, CAMPAIGN, DELAY, WEIGHT
from adspark.report import conversion as report
from adspark.serving.conversion import ConversionModel
from adspark.staging import staged


def run(
    spark: SparkSession,
    config: Config,
    model: ConversionModel,
    start: int,
    end: int,
    as_of: int,
    out: str,
    remarks: Sequence[str] = (),
) -> dict[str, Any]:
    with staged(spark, out, "evaluation") as result:
        measured = from_logs(Logs.read(spark, config, model.features), model, start, end, as_of)
        result.json("metrics.json", measured)
        result.text("report.html", report.evaluation(measured, model.details["fit"]["trace"], remarks))
    return measured


def from_logs(logs: Logs, model: ConversionModel, start: int, end: int, as_of: int) -> dict[str, Any]:
    _check_range(logs.config, model, start, end, as_of)
    with logs.attributed(as_of, start, end) as attributed:
        clicks = attributed.clicks(start, end).select(BUCKETS, CAMPAIGN, WEIGHT, DELAY)
        slices = {"campaign": F.col(CAMPAIGN)} if logs.config.clicks.campaign else {}
        measured = metrics.measure(models.with_probability(clicks, model, "model"), ["model"], slices)["model"]
    if not measured["overall"]:
        raise InputError(f"There are no clicks from {times.show(start)} to {times.show(end)}. Check the range.")
    return {
        "method": model.details["method"],
        "trained_as_of": model.details["as_of"],
        "from": times.show(start),
        "to": times.show(end),
        "as_of": times.show(as_of),
        **measured["overall"][""],
        "reliability": metrics.reliability(measured["reliability"]),
        "campaigns": measured.get("campaign", {}),
    }


def _check_range(config: Config, model: ConversionModel, start: int, end: int, as_of: int) -> None:
    models.require_window(model, config)
    window, first = times.span(config.window_days), models.cut_off(model)
    if start >= end:
        raise InputError("--from must be before --to.")
    if start >= first and end + window <= as_of:
        return
    fault = "were known when the model was trained" if start < first else "may still convert"
    if first < as_of - window:
        cure = (
            f"As of {times.show(as_of)}, clicks from {times.show(first)} to {times.show(as_of - window)} can be judged."
        )
    else:
        ready = times.show(max(end, first + times.DAY) + window)
        cure = (
            f"No range can be judged yet: it starts at {times.show(first)}, and needs an --as-of of {ready} or later."
        )
    raise InputError(f"Some of those clicks {fault}. {cure}")
