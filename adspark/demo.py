"""The `demo` job: other jobs, one after another, on simulated logs."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import SparkSession

from adspark import nightly, times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.conversion import history, outcomes, training
from adspark.conversion.jobs import evaluate
from adspark.conversion.logs import Logs
from adspark.engine.location import Location
from adspark.engine.output import staged
from adspark.errors import QualityError
from adspark.placement.jobs import evaluate as evaluate_policy
from adspark.placement.jobs import train as train_policy
from adspark.placement.jobs import tune
from adspark.release import jobs as release
from adspark.release.registry import Registry
from adspark.simulate import conversion_world, placement_world, placements
from adspark.simulate import conversions as simulated
from adspark.simulate.incidents import Incident

log = logging.getLogger(__name__)

_SIMULATED = "These logs are simulated."
_FIRST_NIGHT, _LAST_NIGHT, _MATURED = 45, 50, 82  # days from the start of the logs


class Shown(NamedTuple):
    evaluations: list[dict[str, Any]]  # of naive and of dfm
    night: dict[str, Any]  # the second one's summary


def conversions(spark: SparkSession, out: str, clicks_per_day: int) -> Shown:
    """A first night, whose model is judged against naive's on the next days. Then a tag dies, and a night finds it."""
    world = conversion_world.World(days=_LAST_NIGHT, clicks_per_day=clicks_per_day)
    busiest = int(np.bincount(world.chunk(0).conversions["advertiser_id"]).argmax())
    first, last, matured = (conversion_world.START + day * times.DAY for day in (_FIRST_NIGHT, _LAST_NIGHT, _MATURED))
    with staged(spark, out, "demo") as result:
        folder = result.staging.uri
        log.info(
            "Simulating %s clicks. On %s, one advertiser's tag dies.",
            f"{world.days * clicks_per_day:,}",
            times.show(first),
        )
        simulated.run(spark, world, f"{folder}/logs", [Incident("dead-tag", busiest, _FIRST_NIGHT, _LAST_NIGHT)])
        config = base.load(Config, f"{folder}/logs/config.toml")

        log.info("Training and publishing a first model, and a naive one beside it")
        with history.for_training(Logs.of(spark, config, first), first) as found:
            model = training.train(found)
            naive = training.train(replace(found, config=config.with_training(method="naive")))
        release.decide(Registry(Location(spark, f"{folder}/registry")), model.to_artifact(), gate=None)

        log.info("Judging both on the next days' clicks, once their conversions are all in")
        evaluations = []
        with outcomes.as_of(Logs.of(spark, config, matured), matured, first, last) as found:
            for suffix, each in [("-naive", naive), ("", model)]:
                with result.part(f"model{suffix}", each.KIND) as part:
                    part.model(each.to_artifact())
                evaluations.append(evaluate.of_outcomes(found, each, first, last, matured))
                with result.part(f"evaluation{suffix}", "evaluation") as part:
                    evaluate.write(part, evaluations[-1], each, [_SIMULATED])

        log.info("Running the night of %s", times.show(last))
        with suppress(QualityError):  # the alarm that the demo is about
            nightly.run(spark, config, last, f"{folder}/registry", f"{folder}/night")
        return Shown(evaluations, json.loads((result.staging / "night/summary.json").read_bytes()))


def placement(spark: SparkSession, out: str) -> dict[str, Any]:
    """Trains and tunes on one log, and judges on a later one."""
    with staged(spark, out, "demo") as result:
        folder = result.staging.uri
        for name, first_set in [("logs", 0), ("later-logs", 100_000)]:
            log.info("Simulating 100,000 candidate sets: %s", name)
            placements.run(spark, placement_world.World(sets=100_000, first_set=first_set), f"{folder}/{name}")
        log.info("Training on the first log")
        model = train_policy.run(spark, None, f"{folder}/logs/log", f"{folder}/untuned-model")
        log.info("Tuning the policy on the first log")
        model = tune.run(spark, None, f"{folder}/logs/log", model, f"{folder}/model")
        log.info("Judging the policy on the later log")
        later, report = f"{folder}/later-logs/log", f"{folder}/evaluation"
        return evaluate_policy.run(spark, None, later, report, model, remarks=[_SIMULATED])
