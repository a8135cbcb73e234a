"""The `nightly` job: one reading of the logs serves the monitor, the fit, the gate and the forecast."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql import SparkSession

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion import forecasting, gate, history, models, monitoring, training
from adspark.conversion.checks.feature_drift import Drift
from adspark.conversion.checks.gate import SUPPORT
from adspark.conversion.jobs import diff, ingest
from adspark.conversion.jobs.monitor import ALARMS_SHOWN
from adspark.conversion.logs import Logs
from adspark.conversion.outcomes import Outcomes
from adspark.engine.location import Location
from adspark.engine.output import Output, staged
from adspark.errors import AdsparkError, QualityError
from adspark.release import jobs as release
from adspark.release.registry import Registry
from adspark.report import night as report
from adspark.serving.artifact import Artifact
from adspark.serving.conversion import ConversionModel

log = logging.getLogger(__name__)


def run(spark: SparkSession, config: Config, as_of: int, registry: str, out: str) -> dict[str, Any]:
    """Writes its findings, and only then raises if no model could be fitted or published, or if there is an alarm."""
    with staged(spark, out, "night", config.paths) as result:
        night = _Night(config, as_of, Registry(Location(spark, registry), config.paths), result)
        live = night.live_model()
        logs = replace(Logs.of(spark, config, as_of), other_features=live.features if live else None)
        with history.for_training(logs, as_of) as found:
            night.run(logs, found, live)
        summary = night.summary
        summary["store"] = ingest.summary(logs.store) if logs.store else None
        result.json("summary.json", summary)
        result.text("report.html", report.night(summary, config.gate.model_dump() | {"support": SUPPORT}))
    if night.failure:
        raise night.failure
    if report.must_act(summary):
        lines = [report.headline(summary), *summary["objections"], *summary["alarms"][:ALARMS_SHOWN]]
        raise QualityError("\n".join([*lines, f"Report: {out}/report.html"]))
    return summary


@dataclass
class _Night:
    config: Config
    as_of: int
    registry: Registry
    result: Output
    summary: dict[str, Any] = field(default_factory=dict)
    failure: AdsparkError | None = None

    def live_model(self) -> ConversionModel | None:
        names = self.registry.state().models
        return ConversionModel.from_artifact(self.registry.read(names[-1], ConversionModel.KIND)) if names else None

    def run(self, logs: Logs, found: Outcomes, live: ConversionModel | None) -> None:
        can_judge_live = live is not None and live.advertisers.window_days == self.config.attribution.window_days
        drifts = monitoring.feature_drifts(found)
        log.info("Monitoring the live model" if live else "There is no live model yet, so the fit starts cold.")
        monitored = monitoring.check(found, live if can_judge_live else None, drifts)
        with self.result.part("monitor", "monitor") as part:
            part.json("metrics.json", monitored)
        self.summary = {"as_of": times.show(self.as_of), "published": False, "objections": [], "gate": {}}
        self.summary |= {"alarms": monitored["alarms"], **found.to_json(), "fit": None, "bids": None, "forecast": None}
        self.summary["counted_from"] = times.show(training.first_click(self.config, self.as_of))
        self.summary["older_incidents"] = [found.verdict.describe(each) for each in found.verdict.older]
        try:
            model = training.train(found, live)
        except AdsparkError as error:  # what the monitor found is then needed most
            self.failure, self.summary["objections"] = error, [str(error)]
        else:
            self._publish(found, model, live, drifts)
            if live and (self.config.clicks.advertiser or not live.needs_advertiser):
                log.info("Comparing the bids")
                self.summary["bids"] = diff.measure(logs, found.read.sides["clicks"], (model, live), self.as_of)
            self._forecast(found, *((live, True) if can_judge_live and self.summary["objections"] else (model, False)))
        self.summary["timelines"] = monitoring.timelines(found, monitored)
        self.summary["current_model"] = next(reversed(self.registry.state().models), None)

    def _publish(
        self, found: Outcomes, model: ConversionModel, live: ConversionModel | None, drifts: dict[str, Drift]
    ) -> None:
        artifact = model.to_artifact()
        with self.result.part("model", model.KIND) as part:
            part.model(artifact)
        fit = model.fit
        self.summary["fit"] = {
            "method": model.method,
            "clicks": fit.clicks,
            "conversions": fit.conversions,
            "passes": fit.passes,
        }

        def objections(stored: Artifact | None) -> list[str]:
            current = ConversionModel.from_artifact(stored) if stored else None
            if current and (live is None or current.features != live.features):
                return ["Another job published a model with other features meanwhile. Run the night again."]
            if early := gate.without_logs(self.config, model, current):
                return early
            judgement = gate.judge(found, model, current, drifts)
            self.summary["gate"] = judgement.figures
            return judgement.objections

        decision = release.decide(self.registry, artifact, objections)
        self.summary |= {"published": decision.is_current, "objections": list(decision.objections)}
        self.summary["passed_over"] = decision.stale

    def _forecast(self, found: Outcomes, model: ConversionModel | None, is_live: bool) -> None:
        has_open_clicks = not found.kept_clicks(self.as_of - times.span(self.config.window_days)).isEmpty()
        fits_config = model and models.loss_of(model).family.models_delay and models.has_windows_of(model, self.config)
        if model and fits_config and model.as_of <= self.as_of and has_open_clicks:
            log.info("Forecasting")
            with self.result.part("forecast", "forecast") as part:
                self.summary["forecast"] = forecasting.write(found, model, part, is_live)
