"""The `publish`, `rollback` and `prune` jobs, for both kinds of model."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pyspark.sql import SparkSession

from adspark import times
from adspark.config import base, conversion, placement
from adspark.conversion import gate as conversion_gate
from adspark.conversion import monitoring, outcomes, windows
from adspark.conversion.logs import Logs
from adspark.engine.location import Location
from adspark.errors import InputError, QualityError
from adspark.placement import gate as placement_gate
from adspark.release.registry import Registry, State, day_of
from adspark.serving.artifact import Artifact
from adspark.serving.conversion import ConversionModel
from adspark.serving.placement import PlacementModel

log = logging.getLogger(__name__)

Gate = Callable[[Artifact | None], list[str]]  # from the current model to the objections against the new one


class Decision(NamedTuple):
    current: str | None  # the name of the model that is current now
    is_current: bool  # whether that is the new one
    stale: str | None = None  # why it is outdated
    objections: Sequence[str] = ()


def publish(
    spark: SparkSession,
    config: str | None,
    model: str,
    registry: str,
    path: str | None = None,
    force: bool = False,
    if_newer: bool = False,
) -> str:
    """Returns the name of the model that is now current."""
    artifact = Artifact.read(Location(spark, model))
    settings: conversion.Config | placement.Config | None = None
    if config:
        is_policy = artifact.kind == PlacementModel.KIND
        settings = base.load(placement.Config, config) if is_policy else base.load(conversion.Config, config)
    store = Registry(Location(spark, registry), settings.paths if settings else [])
    decision = decide(store, artifact, None if force else partial(_objections, spark, settings, path, artifact))
    if decision.stale and if_newer:
        log.info("%s was not published. %s", model, decision.stale)
    elif not decision.is_current:
        staying = f"{decision.current} stays current" if decision.current else "the registry stays empty"
        reasons = decision.objections or [str(decision.stale)]
        lines = [f"{model} was not published, and {staying}.", *reasons, "If this is intended, add --force."]
        raise QualityError("\n".join(lines))
    return str(decision.current)


def decide(registry: Registry, artifact: Artifact, gate: Gate | None) -> Decision:
    """Makes a model current unless it is outdated or the gate objects. Without a gate, neither stops it.

    Whoever loses a race is judged against the winner.
    """
    name = registry.name_of(artifact)  # refuses weights that are not finite, even without a gate
    while True:
        state = registry.state()
        current_name = state.models[-1] if state.models else None
        if current_name == name:
            return Decision(name, True)
        current = registry.read(current_name, artifact.kind) if current_name else None
        if gate and (stale := _stale(artifact, name, current, state, registry)):
            return Decision(current_name, False, stale)
        if gate and (objections := gate(current)):
            return Decision(current_name, False, None, objections)
        if registry.publish(state, artifact):
            return Decision(name, True)


def rollback(spark: SparkSession, registry: str) -> str:
    store = Registry(Location(spark, registry))
    state = store.state()
    if len(state.models) < 2:
        raise InputError(f"{store.folder} has no earlier model to go back to.")
    store.read(state.models[-2])
    if not store.roll_back(state):
        raise QualityError(f"{store.folder} changed during the rollback, which did nothing. Check it and try again.")
    return state.models[-2]


def prune(spark: SparkSession, registry: str, keep: int) -> list[str]:
    """Returns the names of the models that were deleted."""
    store = Registry(Location(spark, registry))
    if not store.state().models:
        raise InputError(f"{store.folder} has no published model. Give a registry.")
    return store.prune(keep)


def _stale(artifact: Artifact, name: str, current: Artifact | None, state: State, registry: Registry) -> str | None:
    own, other = artifact.description["as_of"], current.description["as_of"] if current else None
    if other and (own is None or times.parse(own) < times.parse(other)):
        return f"Its cut-off ({own or 'none given'}) is before the current model's ({other})."
    same_day = [other for other in state.rolled_back if day_of(other) == day_of(name)]
    if name in same_day or any(_is_refit(artifact, registry.read(other)) for other in same_day):
        return "It was rolled back."
    return None


def _is_refit(one: Artifact, other: Artifact) -> bool:
    """A night that is run again fits the same rows from another start, so its model differs in the last digits."""

    def basis(artifact: Artifact) -> list[object]:
        stored, fit = artifact.description, artifact.description["fit"]
        keys = ("as_of", "features", "settings", "policy", "explore")
        return [
            json.dumps([stored.get(key) for key in keys], sort_keys=True),
            *map(fit.get, ("clicks", "conversions", "sets")),
        ]

    return one.kind == other.kind and one.description["as_of"] is not None and basis(one) == basis(other)


def _objections(
    spark: SparkSession,
    config: conversion.Config | placement.Config | None,
    path: str | None,
    artifact: Artifact,
    current: Artifact | None,
) -> list[str]:
    if artifact.kind == PlacementModel.KIND:
        assert not isinstance(config, conversion.Config)
        policy = PlacementModel.from_artifact(current) if current else None
        return placement_gate.objections(spark, config, path, PlacementModel.from_artifact(artifact), policy)
    if not isinstance(config, conversion.Config) or path is not None:
        raise InputError("A conversion model is checked on its config's logs. Give --config, and no --input.")
    config, model = windows.with_table_read(spark, config), ConversionModel.from_artifact(artifact)
    live = ConversionModel.from_artifact(current) if current else None
    if found := conversion_gate.without_logs(config, model, live):
        return found
    logs = replace(Logs.of(spark, config, model.as_of, model.features), other_features=live.features if live else None)
    with outcomes.as_of(logs, model.as_of) as known:
        return conversion_gate.judge(known, model, live, monitoring.feature_drifts(known)).objections
