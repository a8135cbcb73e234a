"""The command line: arguments, progress and exit status. Commands import their jobs late, so help is instant."""

import io
import logging
import os
import sys

from adspark.cli import conversion, operations, placement, start
from adspark.cli.common import Progress, app
from adspark.errors import AdsparkError

__all__ = ["conversion", "main", "operations", "placement", "start"]  # importing a module registers its commands


def main(*command: str) -> None:
    """Runs `command` with this process's arguments, and exits with its status."""
    # Idle BLAS threads spin, and in local mode they would take the cores from the executors.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale: `init` prints TOML
    log = logging.getLogger("adspark")
    log.handlers, log.propagate = [Progress()], False
    log.setLevel(logging.INFO)
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):  # they print Java's stack for a bad filter
        logging.getLogger(name).disabled = True
    try:
        app([*command, *sys.argv[1:]], prog_name="adspark")
    except Exception as error:
        known = error if isinstance(error, AdsparkError) else _from_spark(error)
        if known is None:
            raise
        log.error("adspark: %s", known)
        sys.exit(known.exit_status)


def _from_spark(error: Exception) -> AdsparkError | None:
    from adspark.ingest.failures import explain

    return explain(error)
