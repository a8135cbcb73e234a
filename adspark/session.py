"""A Spark session for `adspark.api`."""

from adspark.engine.session import start

__all__ = ["start"]
