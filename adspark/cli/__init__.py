"""The command line: arguments, progress and exit status. Commands import their jobs late, so help is instant."""

import logging
import sys

from adspark.cli import conversion
from adspark.cli.common import Progress, app
from adspark.errors import AdsparkError

__all__ = ["conversion", "main"]  # importing a module registers its commands


def main(*command: str) -> None:
    """Runs `command` with this process's arguments, and exits with its status."""
    log = logging.getLogger("adspark")
    log.handlers, log.propagate = [Progress()], False
    log.setLevel(logging.INFO)
    try:
        app([*command, *sys.argv[1:]], prog_name="adspark")
    except AdsparkError as error:
        log.error("adspark: %s", error)
        sys.exit(error.exit_status)
