"""The `demo` job: other jobs, one after another, on simulated logs."""

import logging
from typing import Any

from pyspark.sql import SparkSession

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.conversion.jobs import attribute, evaluate, train
from adspark.engine.output import staged
from adspark.placement.jobs import evaluate as evaluate_policy
from adspark.placement.jobs import train as train_policy
from adspark.placement.jobs import tune
from adspark.report.conversion import calibration_sentence
from adspark.simulate import conversion_world, placement_world, placements
from adspark.simulate import conversions as simulated

log = logging.getLogger(__name__)

_SIMULATED = "These logs are simulated."


def conversions(spark: SparkSession, out: str, clicks_per_day: int) -> list[dict[str, Any]]:
    """Trains on 45 days, and judges the next two once their window has closed."""
    cut_off, end, matured = (conversion_world.START + day * times.DAY for day in (45, 47, 77))
    results: list[dict[str, Any]] = []
    with staged(spark, out, "demo") as result:
        folder = result.staging.uri
        log.info("== Simulating %s clicks", f"{47 * clicks_per_day:,}")
        simulated.run(spark, conversion_world.World(days=47, clicks_per_day=clicks_per_day), f"{folder}/logs")
        config = base.load(Config, f"{folder}/logs/config.toml")
        log.info("== Accounting for every row")
        attribute.run(spark, config, cut_off, f"{folder}/attributed")
        for method, suffix in [("naive", "-naive"), ("dfm", "")]:
            log.info("== Training %s", method)
            model = train.run(spark, config.with_training(method=method), cut_off, f"{folder}/model{suffix}")
            log.info("== Judging %s on the next two days' clicks", method)
            remarks = [*(calibration_sentence("On the same clicks, naive", naive) for naive in results), _SIMULATED]
            report = f"{folder}/evaluation{suffix}"
            results.append(evaluate.run(spark, config, model, cut_off, end, matured, report, remarks))
    return results


def placement(spark: SparkSession, out: str) -> dict[str, Any]:
    """Trains and tunes on one log, and judges on a later one."""
    with staged(spark, out, "demo") as result:
        folder = result.staging.uri
        for name, first_set in [("logs", 0), ("later-logs", 100_000)]:
            log.info("== Simulating 100,000 candidate sets: %s", name)
            placements.run(spark, placement_world.World(sets=100_000, first_set=first_set), f"{folder}/{name}")
        log.info("== Training on the first log")
        model = train_policy.run(spark, None, f"{folder}/logs/log", f"{folder}/untuned-model")
        log.info("== Tuning the policy on the first log")
        model = tune.run(spark, None, f"{folder}/logs/log", model, f"{folder}/model")
        log.info("== Judging the policy on the later log")
        later, report = f"{folder}/later-logs/log", f"{folder}/evaluation"
        return evaluate_policy.run(spark, None, later, report, model, remarks=[_SIMULATED])
