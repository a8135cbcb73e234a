"""The `publish` and `rollback` jobs, for both kinds of model."""

import logging

from pyspark.sql import SparkSession

from adspark import times
from adspark.config import base, conversion, placement
from adspark.conversion import gate as conversion_gate
from adspark.errors import InputError, QualityError
from adspark.placement import gate as placement_gate
from adspark.release.registry import Registry
from adspark.serving.artifact import Artifact
from adspark.serving.conversion import ConversionModel
from adspark.serving.placement import PlacementModel
from adspark.storage import Location

log = logging.getLogger(__name__)


def publish(
    spark: SparkSession,
    config: str | None,
    model: str,
    registry: str,
    path: str | None = None,
    force: bool = False,
    if_newer: bool = False,
) -> str:
    """Returns the name of the model that is now current. Whoever loses a race is judged against the winner."""
    artifact, store = Artifact.read(Location(spark, model)), Registry(Location(spark, registry))
    name = store.name_of(artifact)  # refuses weights that are not finite, even with `force`
    while True:
        state = store.state()
        if state.models[-1:] == [name]:
            return name
        current = store.read(state.models[-1], artifact.kind) if state.models else None
        stale = _stale(artifact, current) or (["It was rolled back."] if name in state.rolled_back else [])
        if stale and if_newer and not force:
            log.info("%s was not published. %s", model, stale[0])
            return state.models[-1]
        if found := [] if force else stale or _objections(spark, config, path, artifact, current):
            staying = f"{state.models[-1]} stays current" if state.models else "the registry stays empty"
            lines = [f"{model} was not published, and {staying}.", *found, "If this is intended, add --force."]
            raise QualityError("\n".join(lines))
        store.store(name, artifact)
        if store.advance(state, [*state.models, name], [other for other in state.rolled_back if other != name]):
            return name


def rollback(spark: SparkSession, registry: str) -> str:
    store = Registry(Location(spark, registry))
    state = store.state()
    if len(state.models) < 2:
        raise InputError(f"{store.folder} has no earlier model to go back to.")
    store.read(state.models[-2])
    if not store.advance(state, state.models[:-1], [*state.rolled_back, state.models[-1]]):
        raise QualityError(f"{store.folder} changed during the rollback, which did nothing. Check it and try again.")
    return state.models[-2]


def _stale(artifact: Artifact, current: Artifact | None) -> list[str]:
    own, other = artifact.description["as_of"], current.description["as_of"] if current else None
    if other and (own is None or times.parse(own) < times.parse(other)):
        return [f"Its cut-off ({own or 'none given'}) is before the current model's ({other})."]
    return []


def _objections(
    spark: SparkSession, config: str | None, path: str | None, artifact: Artifact, current: Artifact | None
) -> list[str]:
    if artifact.kind == PlacementModel.KIND:
        settings = base.load(placement.Config, config) if config else None
        policy = PlacementModel.from_artifact(current) if current else None
        return placement_gate.objections(spark, settings, path, PlacementModel.from_artifact(artifact), policy)
    if config is None or path is not None:
        raise InputError("A conversion model is checked on its config's logs. Give --config, and no --input.")
    model = ConversionModel.from_artifact(current) if current else None
    return conversion_gate.objections(
        spark, base.load(conversion.Config, config), ConversionModel.from_artifact(artifact), model
    )
