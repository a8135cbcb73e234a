"""The `backtest` job: each method, trained every morning on what was known then, and judged on that day's clicks."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import (
    campaigns,
    delays,
    fields,
    history,
    methods,
    metrics,
    models,
    orders,
    outcomes,
    sales_metrics,
    training,
)
from adspark.conversion.checks.labels import NEARLY, LabelCounts, opening_click
from adspark.conversion.jobs.evaluate import require_known
from adspark.conversion.logs import Logs
from adspark.conversion.methods.fitter import Starts
from adspark.conversion.outcomes import Needs, Outcomes
from adspark.engine.blocks import on_disk
from adspark.engine.columns import (
    ADVERTISER,
    BUCKETS,
    CAMPAIGN,
    CLICK,
    DELAY,
    GAP_FROM,
    GAP_TO,
    KNOWN_FOR,
    STATUS,
    TIME,
    WEIGHT,
    WINDOW,
)
from adspark.engine.output import staged
from adspark.engine.scoring import with_scores
from adspark.errors import InputError, nearest
from adspark.ingest.partitions import Period
from adspark.maths.dataset import Block
from adspark.report import conversion as report
from adspark.serving.conversion import ConversionModel, FitRecord

log = logging.getLogger(__name__)

PAPER_METHODS = ("dfm-exponential", "shifted", "naive", "rescale", "stc", "oracle")
PAPER_TRAINING = {"history_days": 21.0, "half_life_days": math.inf, "delay_l2": None, "keep_pending": 1.0}
Models = dict[str, ConversionModel]


def run(
    spark: SparkSession,
    config: Config,
    start: int,
    days: int,
    as_of: int,
    out: str,
    names: Sequence[str] = (),
    protocol: str = "default",
) -> dict[str, Any]:
    """The first method is the one that the others are compared with. `naive` and `oracle` always run, and
    with `dfm` so does `constant`."""
    if protocol not in ("default", "paper"):
        raise InputError(f"Unknown protocol '{protocol}'. {nearest(protocol, ['default', 'paper'])}")
    if protocol == "paper":
        config, names = as_in_the_paper(config), names or PAPER_METHODS
    names = names or [
        config.training.method,
        *(
            name
            for name in methods.METHODS
            if name != "dfm-em" and (methods.METHODS[name].takes_windows or not config.windows)
        ),
    ]
    chosen = {name: methods.lookup(name, config) for name in [*names, "naive", "oracle"]}
    if protocol == "default" and any(method.needs_whole_window for method in chosen.values()):  # as `constant` does
        chosen["constant"] = methods.lookup("constant", config)
    with staged(spark, out, "backtest", config.paths) as result:
        measured = {"protocol": protocol} | _measure(Logs.of(spark, config, as_of), chosen, start, days, as_of)
        result.json("metrics.json", measured)
        result.text("report.html", report.backtest(measured))
    return measured


def as_in_the_paper(config: Config) -> Config:
    """A penalty that is stated is not learned, so Chapelle's is stated."""
    return config.with_training(**PAPER_TRAINING, l2=config.with_training(l2=None).l2)


def _measure(logs: Logs, chosen: dict[str, methods.Method], start: int, days: int, as_of: int) -> dict[str, Any]:
    config, end = logs.config, start + days * times.DAY
    reach = times.span(max(method.reach_days(config) for method in chosen.values()))
    if end + times.span(config.window_days + config.refund_days) > as_of:
        raise _unsupported(
            f"Some test clicks may still convert{' or be refunded' * bool(config.refunds)}.", logs, chosen, days, as_of
        )
    with ExitStack() as stack:
        whole = Period(min(outcomes.earliest(config, start), max(start - reach, 0)), as_of)
        final = history.longest(logs, Needs.of(config, as_of, whole.start, end), start, as_of, stack)
        read = final.read._replace(events=stack.enter_context(on_disk(final.read.events)))
        if final.kept_clicks(start, end).isEmpty():
            raise _unsupported("There are no clicks on the test days.", logs, chosen, days, as_of)
        first = _period(final.kept_clicks(start - reach, start))[0]
        neediest = max(chosen, key=lambda name: chosen[name].least_days(config))
        if first is None or start - first < times.span(NEARLY * chosen[neediest].least_days(config)):
            raise _unsupported(f"{neediest} has too little history.", logs, chosen, days, as_of)
        require_known(final, start, end)

        starts: dict[str, Starts] = {name: {} for name in chosen}
        fits: dict[str, list[FitRecord]] = {name: [] for name in chosen}
        scored = []
        for morning in range(start, end, times.DAY):
            log.info("Test day %s", times.show(morning))
            with ExitStack() as day:
                needed = Needs.of(config, morning, max(morning - reach, 0))._replace(further_days=final.further_days)
                found = outcomes.of_events(read, config, needed, morning, day).for_fitting
                known = found.known_clicks(reach / times.DAY + final.further_days)
                trained = _train(known, found, chosen, False, morning, starts)
                hindsight = final.for_fitting
                trained |= _train(_with_hindsight(hindsight, morning), hindsight, chosen, True, morning, starts)
            for name, model in trained.items():
                fits[name].append(model.fit)
            with_delay = [name for name, model in trained.items() if _has_own_delays(model)]
            clicks = final.matured_clicks(morning, morning + times.DAY)
            clicks = clicks.select(
                BUCKETS, ADVERTISER, CAMPAIGN, TIME, DELAY, WEIGHT, WINDOW, *[CLICK] * config.has_sales
            )
            reference = next(iter(trained.values()))
            of_sales = reference.sales.outputs if reference.sales else []
            outputs = [
                *chosen,
                *delays.columns(with_delay),
                *(f"{name} {each}" for name in chosen for each in of_sales),
            ]
            inputs = [*models.inputs(*trained.values()), WINDOW]
            scored.append(stack.enter_context(on_disk(with_scores(clicks, inputs, _scores, outputs, trained))))
            scored[-1].count()  # while the workers hold only this day's models

        log.info("Judging the methods")
        every_day = reduce(DataFrame.union, scored)
        judged = _judge(every_day, final.kept_clicks(0, end), config, fits, start, days, with_delay)
        if of_sales:
            with on_disk(orders.summed(every_day, orders.attributed(final))) as summed:
                for name, measured in sales_metrics.measure(
                    summed, {name: f"{name} " for name in chosen}, of_sales
                ).items():
                    judged["methods"][name] |= measured
    period = {"from": times.show(start), "to": times.show(end), "as_of": times.show(as_of), "days": days}
    settings = {"window_days": config.window_days, "settings": asdict(reference.settings)}
    return period | settings | {"conversions_read": final.statuses["conversions"]} | judged


def _with_hindsight(final: Outcomes, morning: int) -> DataFrame:
    """The history's clicks with their final labels, each as old as it was that morning."""
    clicks = final.matured_clicks(morning - times.span(final.config.history_days), morning)
    return clicks.withColumns(dict.fromkeys((KNOWN_FOR, GAP_FROM, GAP_TO), morning - F.col(TIME)))


def _train(
    clicks: DataFrame,
    found: Outcomes,
    chosen: dict[str, methods.Method],
    sees_future: bool,
    morning: int,
    starts: dict[str, Starts],
) -> Models:
    """The chosen methods that do, or that don't, see the future."""
    config, trained = found.config, {}
    with ExitStack() as stack:
        rows = stack.enter_context(training.blocks_of(clicks, config, morning))
        sold = stack.enter_context(orders.blocks_of(clicks, found, morning)) if config.has_sales else None
        labels, families = LabelCounts.of(rows, config), fields.families(clicks, config)
        for name in (name for name, method in chosen.items() if method.sees_future == sees_future):
            model = training.fit(rows, labels, config.with_training(method=name), morning, starts[name], families)
            trained[name] = training.with_sales(model, sold, config, starts[name], families) if sold else model
    return trained


def _has_own_delays(model: ConversionModel) -> bool:
    return models.loss_of(model).family.models_delay and model.method != "constant"


def _scores(clicks: Block, trained: Models) -> Block:
    scores = models.estimates(clicks, {f"{name} ": model for name, model in trained.items()})
    scores |= {name: scores[f"{name} p_conversion"] for name in trained}
    for model in trained.values():
        if _has_own_delays(model):
            scores |= delays.fitted_terms(clicks, model)
    return scores


def _judge(
    scored: DataFrame,
    so_far: DataFrame,
    config: Config,
    fits: dict[str, list[FitRecord]],
    start: int,
    days: int,
    with_delay: list[str],
) -> dict[str, Any]:
    by_campaign = bool(config.clicks.campaign)
    with on_disk(campaigns.describe(so_far, start, days)) as described:
        slices = {"day": campaigns.day_from(start)}
        if by_campaign:
            slices |= {"recent": F.when(F.col("recent"), ""), "age": campaigns.age(start), "campaign": F.col(CAMPAIGN)}
        measured = metrics.measure(scored.join(described, CAMPAIGN, "inner"), list(fits), slices)
        new_share = campaigns.new_share(so_far, described, start, days) if by_campaign else []
    results = {}
    for name, cells in measured.items():
        ages = cells.get("age", {})
        results[name] = {
            "description": methods.METHODS[name].description,
            "overall": cells["overall"][""],
            "recent": cells.get("recent", {}).get("", dict.fromkeys(cells["overall"][""]) | {"clicks": 0}),
            "days": {times.show(start + int(k) * times.DAY): cells["day"][k] for k in sorted(cells["day"], key=int)},
            "campaign_ages": {age: ages[age] for age in [*campaigns.AGES, campaigns.OLDEST] if age in ages},
            "campaigns": cells.get("campaign", {}),
            "reliability": metrics.reliability(cells["reliability"]),
            "passes": [fit.passes for fit in fits[name]],
            "first_trace": fits[name][0].trace,
        }
    curves = delays.curves(scored, with_delay, config.window_days, by_campaign)
    return {"reference": next(iter(fits)), "methods": results, "delays": curves, "new_campaign_share": new_share}


def _period(clicks: DataFrame) -> Any:
    """The times of the opening click, as training counts it, and of the last. Both are None if there are no clicks."""
    count = max(clicks.count(), 1)
    return clicks.agg(F.percentile_approx(TIME, opening_click(count) / count, 100_000), F.max(TIME)).collect()[0]


def _unsupported(reason: str, logs: Logs, chosen: dict[str, methods.Method], days: int, as_of: int) -> InputError:
    """Names the first test days that would work."""
    config = logs.config
    with ExitStack() as stack:
        events = outcomes.attributed(logs.read(Period(0, as_of), stack).events, config, 0, as_of, 0)
        clicks = stack.enter_context(on_disk(events.where(F.col(STATUS) == "kept").select(TIME, DELAY)))
        first, last = _period(clicks)
        first_conversion = clicks.agg(F.min(F.col(TIME) + F.col(DELAY))).collect()[0][0]
    if first is None:
        return InputError(f"There are no clicks before {times.show(as_of)}. Check --as-of and the clicks' times.")
    earliest = first + max(times.span(NEARLY * max(method.least_days(config) for method in chosen.values())), 1)
    if first_conversion and first_conversion > first + times.span(config.window_days):  # its log starts later
        earliest = first_conversion + times.span(max(method.reach_days(config) for method in chosen.values()))
    earliest += -earliest % times.DAY
    latest = min(as_of - times.span(config.window_days + config.refund_days), last + times.DAY) - days * times.DAY
    latest -= latest % times.DAY
    if earliest <= latest:
        cure = f"With --days {days}, --from can be {times.show(earliest)} to {times.show(latest)}."
        cure += " A later --as-of allows later days." if latest + days * times.DAY < last else ""
    else:
        ready = times.show(earliest + days * times.DAY + times.span(config.window_days + config.refund_days))
        cure = (
            f"No dates work yet: these methods can start on {times.show(earliest)}, which needs logs and an --as-of "
            f"up to {ready}. Use fewer --days, other --methods or a shorter attribution.window_days."
        )
    return InputError(f"{reason} {cure}")
