"""The `backtest` job: each method, trained every morning on what was known then, and judged on that day's clicks."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import reduce
from typing import Any, NoReturn

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import (
    backtest_dates,
    campaigns,
    delays,
    feature_study,
    fields,
    history,
    methods,
    metrics,
    models,
    orders,
    outcomes,
    rivals,
    sales_metrics,
    training,
)
from adspark.conversion.backtest_dates import History
from adspark.conversion.checks.labels import NEARLY, LabelCounts
from adspark.conversion.feature_study import Study
from adspark.conversion.jobs.evaluate import require_known
from adspark.conversion.logs import Logs
from adspark.conversion.methods.fitter import Starts
from adspark.conversion.outcomes import Needs, Outcomes
from adspark.conversion.rivals import Rival
from adspark.engine.blocks import cache_columns, on_disk
from adspark.engine.columns import (
    ADVERTISER,
    BUCKETS,
    CAMPAIGN,
    CLICK,
    DELAY,
    GAP_FROM,
    GAP_TO,
    KNOWN_FOR,
    TIME,
    WEIGHT,
    WINDOW,
)
from adspark.engine.output import staged
from adspark.engine.scoring import with_scores
from adspark.errors import InputError, nearest
from adspark.ingest import model_inputs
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
    others: Mapping[str, Config] | None = None,
    studies_features: bool = True,
) -> dict[str, Any]:
    """The first method is the one that the other methods, and the `others`, are compared with."""
    if protocol not in ("default", "paper"):
        raise InputError(f"Unknown protocol '{protocol}'. {nearest(protocol, ['default', 'paper'])}")
    if protocol == "paper":
        config, names, studies_features = as_in_the_paper(config), names or PAPER_METHODS, False
        others = {path: as_in_the_paper(other) for path, other in (others or {}).items()}
    names = _methods(config, names or [config.training.method] * bool(others), protocol)
    with staged(spark, out, "backtest", config.paths) as result:
        test = _Backtest(config, names, rivals.of(config, others or {}), start, days, studies_features)
        measured = {"protocol": protocol} | test.measure(Logs.of(spark, config, as_of), as_of)
        result.json("metrics.json", measured)
        result.text("report.html", report.backtest(measured))
    return measured


def as_in_the_paper(config: Config) -> Config:
    """A penalty that is stated is not learned, so Chapelle's is stated."""
    return config.with_training(**PAPER_TRAINING, l2=config.with_training(l2=None).l2)


def _methods(config: Config, names: Sequence[str], protocol: str) -> list[str]:
    """`naive` and `oracle` always run, and so does `constant` if another method needs as long a history."""
    able = [name for name, method in methods.METHODS.items() if method.takes_windows or not config.windows]
    names = [*(names or [config.training.method, *(name for name in able if name != "dfm-em")]), "naive", "oracle"]
    chosen = [methods.lookup(name, config) for name in names]
    if protocol == "default" and any(method.needs_whole_window for method in chosen):
        names.append("constant")
    return list(dict.fromkeys(names))


class _Backtest:
    """A contender is a method or a rival config, and has a config of its own."""

    def __init__(
        self, config: Config, names: list[str], others: dict[str, Rival], start: int, days: int, studies_features: bool
    ) -> None:
        self._config, self._methods, self._rivals = config, names, others
        self._start, self._days, self._end = start, days, start + days * times.DAY
        self._configs = {name: config.with_training(method=name) for name in names}
        self._configs |= {name: rival.config for name, rival in others.items()}
        self._history = History.of(self._configs)
        self._starts: dict[str, Starts] = {name: {} for name in self._configs}
        self._fits: dict[str, list[FitRecord]] = {name: [] for name in self._configs}
        self._studies_features = studies_features and not methods.METHODS[names[0]].sees_future

    def measure(self, logs: Logs, as_of: int) -> dict[str, Any]:
        scored, features = [], None
        with ExitStack() as stack:
            final = self._final_outcomes(logs, as_of, stack)
            read = final.read._replace(events=stack.enter_context(on_disk(final.read.events)))
            for morning in range(self._start, self._end, times.DAY):
                log.info("Test day %s", times.show(morning))
                needed = Needs.of(self._config, morning, max(morning - times.span(self._history.reach_days), 0))
                needed = needed._replace(further_days=final.further_days)
                with ExitStack() as day:
                    found = outcomes.of_events(read, self._config, needed, morning, day)
                    trained = self._trained(found, final, morning)
                    if self._studies_features and morning == self._start:
                        features = self._feature_study(found, final, trained)
                scored.append(stack.enter_context(on_disk(self._scored(final, morning, trained))))
                scored[-1].count()  # while the workers hold only this day's models
            log.info("Judging the methods")
            judged = self._judged(reduce(DataFrame.union, scored), final, trained)
        period = {"from": times.show(self._start), "to": times.show(self._end), "as_of": times.show(as_of)}
        settings = {"window_days": self._config.window_days, "settings": asdict(trained[self._methods[0]].settings)}
        rest: dict[str, Any] = {"conversions_read": final.statuses["conversions"], "features": features}
        rest["incidents"] = final.verdict.including_older.to_json()
        return period | {"days": self._days} | settings | rest | judged

    def _final_outcomes(self, logs: Logs, as_of: int, stack: ExitStack) -> Outcomes:
        config, start, end = self._config, self._start, self._end

        def refuse(reason: str) -> NoReturn:
            raise backtest_dates.unsupported(reason, logs, self._history, self._days, as_of)

        if end + times.span(config.window_days + config.refund_days) > as_of:
            refuse(f"Some test clicks may still convert{' or be refunded' * bool(config.refunds)}.")
        oldest = max(start - times.span(self._history.reach_days), 0)
        longest = next(filter(history.is_open_ended, self._configs.values()), config)
        logs = replace(logs, config=longest, rivals=[rival.config.model_features for rival in self._rivals.values()])
        final = history.longest(logs, Needs.of(config, as_of, oldest, end), start, as_of, stack)
        if final.kept_clicks(start, end).isEmpty():
            refuse("There are no clicks on the test days.")
        first = backtest_dates.opening_and_last(final.kept_clicks(oldest, start))[0]
        if first is None or start - first < times.span(NEARLY * self._history.least_days):
            refuse(f"{self._history.neediest} has too little history.")
        require_known(final, start, end)
        return final

    def _for_fitting(self, found: Outcomes, name: str) -> Outcomes:
        config = self._configs[name]
        further_days = found.further_days if history.is_open_ended(config) else 0.0
        return replace(found, config=config, further_days=further_days).for_fitting

    def _known_clicks(self, found: Outcomes) -> DataFrame:
        return found.for_fitting.known_clicks(self._history.reach_days + found.further_days)

    def _with_hindsight(self, final: Outcomes, morning: int) -> DataFrame:
        """The history's clicks with their final labels, each as old as it was that morning."""
        final = self._for_fitting(final, "oracle")
        clicks = final.matured_clicks(morning - times.span(final.config.history_days), morning)
        return clicks.withColumns(dict.fromkeys((KNOWN_FOR, GAP_FROM, GAP_TO), morning - F.col(TIME)))

    def _trained(self, found: Outcomes, final: Outcomes, morning: int) -> Models:
        known = self._known_clicks(found)
        trained = self._fit([name for name in self._methods if name != "oracle"], known, found, morning)
        for name, rival in self._rivals.items():
            trained |= self._fit([name], known.withColumn(BUCKETS, rival.buckets), found, morning)
        return trained | self._fit(["oracle"], self._with_hindsight(final, morning), final, morning)

    def _fit(self, names: list[str], clicks: DataFrame, found: Outcomes, morning: int) -> Models:
        """Contenders that differ only in their method."""
        found, trained = self._for_fitting(found, names[0]), {}
        config = found.config
        with ExitStack() as stack:
            rows = stack.enter_context(training.blocks_of(clicks, config, morning))
            sold = stack.enter_context(orders.blocks_of(clicks, found, morning)) if config.has_sales else None
            labels, families = LabelCounts.of(rows, config), fields.families(clicks, config)
            for name in names:
                own, starts = config.with_training(method=self._configs[name].training.method), self._starts[name]
                model = training.fit(rows, labels, own, morning, starts, families)
                trained[name] = training.with_sales(model, sold, config, starts, families) if sold else model
                self._fits[name].append(model.fit)
        return trained

    def _feature_study(self, found: Outcomes, final: Outcomes, trained: Models) -> dict[str, Any]:
        """It fits on the first morning alone, and judges on all the test days."""
        name, known = self._methods[0], self._known_clicks(found)
        config = self._for_fitting(found, name).config
        with training.blocks_of(self._with_hindsight(final, self._start), config, self._start) as matured:
            promising = feature_study.promising_crosses(matured, trained["oracle"])
        selected = {"buckets": BUCKETS, "advertiser": ADVERTISER, "weight": WEIGHT}
        clicks = final.matured_clicks(self._start, self._end).select(
            *(F.col(column).alias(key) for key, column in selected.items()), F.col(DELAY).isNotNull().alias("converted")
        )
        with training.blocks_of(known, config, self._start) as rows, cache_columns(clicks) as tests:
            return Study(trained[name], config, rows, fields.families(known, config), tests).run(promising)

    def _with_own_delays(self, trained: Models) -> list[str]:
        names = (name for name in self._methods if name != "constant")
        return [name for name in names if models.loss_of(trained[name]).family.models_delay]

    def _scored(self, final: Outcomes, morning: int, trained: Models) -> DataFrame:
        own_buckets = {_buckets_of(name): rival.buckets for name, rival in self._rivals.items()}
        kept = [BUCKETS, *own_buckets, ADVERTISER, CAMPAIGN, TIME, DELAY, WEIGHT, WINDOW]
        clicks = final.matured_clicks(morning, morning + times.DAY).withColumns(own_buckets)
        clicks = clicks.select(*kept, *[CLICK] * self._config.has_sales)
        with_delays = self._with_own_delays(trained)
        outputs = [*trained, *delays.columns(with_delays)]
        outputs += [f"{name} {each}" for name, model in trained.items() for each in _of_sales(model)]
        inputs = [*model_inputs.names(*trained.values()), *own_buckets, WINDOW]
        return with_scores(clicks, inputs, _scores, outputs, (trained, with_delays))

    def _judged(self, scored: DataFrame, final: Outcomes, trained: Models) -> dict[str, Any]:
        start, days, so_far = self._start, self._days, final.kept_clicks(0, self._end)
        by_campaign = bool(self._config.clicks.campaign)
        with on_disk(campaigns.describe(so_far, start, days)) as described:
            slices = {"day": campaigns.day_from(start)}
            if by_campaign:
                slices |= {
                    "recent": F.when(F.col("recent"), ""),
                    "age": campaigns.age(start),
                    "campaign": F.col(CAMPAIGN),
                }
            measured = metrics.measure(scored.join(described, CAMPAIGN, "inner"), list(self._configs), slices)
            new_share = campaigns.new_share(so_far, described, start, days) if by_campaign else []
        results = {name: self._result(name, cells) for name, cells in measured.items()}
        if of_sales := _of_sales(trained["naive"]):
            with on_disk(orders.summed(scored, orders.attributed(final))) as summed:
                for name, sold in sales_metrics.measure(
                    summed, {name: f"{name} " for name in results}, of_sales
                ).items():
                    results[name] |= sold
        return {
            "reference": self._methods[0],
            "methods": results,
            "delays": delays.curves(scored, self._with_own_delays(trained), self._config.window_days, by_campaign),
            "share_unseen": delays.share_unseen(scored, self._config.half_life_days),
            "new_campaign_share": new_share,
        }

    def _result(self, name: str, cells: dict[str, Any]) -> dict[str, Any]:
        ages, method = cells.get("age", {}), self._configs[name].training.method
        rival = self._rivals.get(name)
        return {
            "description": f"is {method} as {rival.file} sets it up" if rival else methods.METHODS[name].description,
            "overall": cells["overall"][""],
            "recent": cells.get("recent", {}).get("", dict.fromkeys(cells["overall"][""]) | {"clicks": 0}),
            "days": {
                times.show(self._start + int(k) * times.DAY): cells["day"][k] for k in sorted(cells["day"], key=int)
            },
            "campaign_ages": {age: ages[age] for age in [*campaigns.AGES, campaigns.OLDEST] if age in ages},
            "campaigns": cells.get("campaign", {}),
            "reliability": metrics.reliability(cells["reliability"]),
            "passes": [fit.passes for fit in self._fits[name]],
            "first_trace": self._fits[name][0].trace,
        }


def _buckets_of(rival: str) -> str:
    return f"{BUCKETS} of {rival}"


def _of_sales(model: ConversionModel) -> list[str]:
    return model.sales.outputs if model.sales else []


def _scores(clicks: Block, shared: tuple[Models, list[str]]) -> Block:
    trained, with_delays = shared
    scores: Block = {}
    for name, model in trained.items():
        own = clicks | {BUCKETS: clicks.get(_buckets_of(name), clicks[BUCKETS])}
        scores |= models.estimates(own, {f"{name} ": model})
        scores[name] = scores[f"{name} p_conversion"]
    for name in with_delays:
        scores |= delays.fitted_terms(clicks, trained[name])
    return scores
