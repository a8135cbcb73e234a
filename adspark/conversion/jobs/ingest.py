"""The `ingest` job."""

from contextlib import ExitStack
from typing import Any

from pyspark.sql import SparkSession

from adspark import times
from adspark.config.conversion import Config
from adspark.conversion.logs import Logs
from adspark.errors import InputError
from adspark.ingest.partitions import Period
from adspark.ingest.store import Store


def run(spark: SparkSession, config: Config, as_of: int) -> dict[str, dict[str, Any]]:
    if config.store is None:
        raise InputError(
            'The config has no store to bring up to date. Add [store] with path = "store", or give --store.'
        )
    logs = Logs.of(spark, config, as_of)
    assert logs.store is not None and logs.store.kept_from is not None
    period = Period(logs.store.kept_from * times.DAY, as_of)
    with ExitStack() as cleanup:
        for side in (side for side, source in logs.sources.items() if source.has_files):
            logs.reader(side).events(period, cleanup)
    return summary(logs.store)


def summary(store: Store) -> dict[str, dict[str, Any]]:
    """What this job found in each log that the store mirrors."""
    logs = store.state()[1].logs
    return {
        side: {
            "new_files": len(changes.new) + len(changes.restored),
            "rewritten_files": len(changes.rewritten),
            "removed_files": len(changes.removed),
            "files": len(logs[side].files),
            "rows": sum(file.rows_kept for file in logs[side].files.values()),
            "filtered": sum(file.counts.left_out for file in logs[side].files.values()),
        }
        for side, changes in sorted(store.changes.items())
    }
