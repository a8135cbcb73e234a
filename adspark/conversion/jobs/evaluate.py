"""The `evaluate` job: one model on matured clicks that it has not seen."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import metrics, models, orders, outcomes, refunds, sales_metrics
from adspark.conversion.logs import Logs
from adspark.conversion.outcomes import Outcomes
from adspark.engine.blocks import on_disk
from adspark.engine.columns import ADVERTISER, BUCKETS, CAMPAIGN, CLICK, DELAY, WEIGHT
from adspark.engine.output import Output, staged
from adspark.errors import InputError, QualityError
from adspark.report import conversion as report
from adspark.serving.conversion import ConversionModel

log = logging.getLogger(__name__)


def run(
    spark: SparkSession,
    config: Config,
    model: ConversionModel,
    start: int,
    end: int,
    as_of: int,
    out: str,
) -> dict[str, Any]:
    with staged(spark, out, "evaluation", config.paths) as result:
        measured = from_logs(Logs.of(spark, config, as_of, model.features), model, start, end, as_of)
        write(result, measured, model)
    return measured


def write(result: Output, measured: dict[str, Any], model: ConversionModel, remarks: Sequence[str] = ()) -> None:
    result.json("metrics.json", measured)
    result.text("report.html", report.evaluation(measured, model.fit.trace, remarks))


def from_logs(logs: Logs, model: ConversionModel, start: int, end: int, as_of: int) -> dict[str, Any]:
    _check_range(logs.config, model, start, end, as_of)
    with outcomes.as_of(logs, as_of, start, end) as found:
        return of_outcomes(found, model, start, end, as_of)


def of_outcomes(found: Outcomes, model: ConversionModel, start: int, end: int, as_of: int) -> dict[str, Any]:
    left_out = require_known(found, start, end)
    has_sales = model.sales is not None and found.config.has_sales
    clicks = found.matured_clicks(start, end).select(BUCKETS, ADVERTISER, CAMPAIGN, WEIGHT, DELAY, *[CLICK] * has_sales)
    scored = models.with_estimates(
        orders.summed(clicks, orders.attributed(found)) if has_sales else clicks, {"": model}
    )
    slices = {"campaign": F.col(CAMPAIGN)} if found.config.clicks.campaign else {}
    slices |= {"advertiser": F.col(ADVERTISER)} if found.config.clicks.advertiser else {}
    with on_disk(scored) if has_sales else nullcontext(scored) as scored:
        measured = metrics.measure(scored, ["p_conversion"], slices)["p_conversion"]
        of_sales = sales_metrics.measure(scored, {"": ""}, model.sales.outputs)[""] if model.sales and has_sales else {}
    if not measured["overall"]:
        raise InputError(f"There are no clicks from {times.show(start)} to {times.show(end)}. Check the range.")
    return {
        "method": model.method,
        "trained_as_of": times.show(model.as_of),
        "from": times.show(start),
        "to": times.show(end),
        "as_of": times.show(as_of),
        **measured["overall"][""],
        **of_sales,
        "clicks_not_known": left_out,
        "incidents": found.verdict.to_json(),
        "reliability": metrics.reliability(measured["reliability"]),
        "advertisers": measured.get("advertiser", {}),
        "campaigns": measured.get("campaign", {}),
    }


def require_known(found: Outcomes, start: int, end: int) -> int:
    """Returns the number of clicks that can't be judged, because part of their window is open or not known."""
    reasons = [each for each in found.verdict.incidents if each.hides_conversions or each.kind == refunds.STOPPED]
    if not (found.config.windows or reasons):
        return 0
    is_known = outcomes.is_whole_window_known(found)
    known, unknown = found.all_clicks(start, end).agg(F.count_if(is_known), F.count_if(~is_known)).collect()[0]
    if unknown and not known:
        causes = [found.verdict.describe(each) for each in reasons[:5]]
        cure = "Restore the conversions, give a later --as-of or, if it was really quiet, say so in checks.quiet."
        raise QualityError(
            "\n".join(["None of those clicks can be judged: part of each window is not known.", *causes, cure])
        )
    if unknown:
        log.warning("Left out %s clicks, because part of their window is open or not known.", f"{unknown:,}")
    return unknown


def _check_range(config: Config, model: ConversionModel, start: int, end: int, as_of: int) -> None:
    """With several windows, it is enough that the shortest has closed: the clicks of the others are left out."""
    models.require_window(model, config, of_each=True)
    if model.sales and config.has_sales and not models.has_sales_of(model, config):
        raise InputError(
            "The model counts values, repeats or refunds otherwise than the config. Use its config, or retrain."
        )
    shortest = min([config.attribution.window_days, *config.windows.values()])
    window, first = times.span(shortest + config.refund_days), model.as_of
    if start >= end:
        raise InputError("--from must be before --to.")
    if start >= first and end + window <= as_of:
        return
    fault = (
        "were known when the model was trained"
        if start < first
        else "may still convert" + " or be refunded" * bool(config.refunds)
    )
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
