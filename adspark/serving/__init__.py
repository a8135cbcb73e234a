"""What a bidder needs. Imports no Spark and needs no Java."""

import os
from pathlib import Path
from typing import Any

from adspark.errors import InputError
from adspark.serving.artifact import Artifact
from adspark.serving.conversion import ConversionModel
from adspark.serving.placement import PlacementModel

__all__ = ["ConversionModel", "PlacementModel", "load"]


def load(path: str | os.PathLike[str]) -> Any:
    """The `ConversionModel` or `PlacementModel` in a local folder, or the current one of a registry."""
    name = os.fspath(path).removeprefix("file://")
    if "://" in name:
        raise InputError(f"Without Spark, only local folders can be read. Copy {name} to this machine.")
    model = from_artifact(Artifact.read(Path(name)))
    model.prepare()
    return model


def from_artifact(artifact: Artifact) -> ConversionModel | PlacementModel:
    if artifact.kind == PlacementModel.KIND:
        return PlacementModel.from_artifact(artifact)
    return ConversionModel.from_artifact(artifact)
