"""One writer at a time in a folder, on any storage.

An object store has no atomic rename, and Hadoop offers no portable "create unless it exists". But every store lists a
file as soon as it is written. So a writer leaves a mark and then looks: of two that do so, at least one sees the other.
"""

import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from py4j.protocol import Py4JError

from adspark.engine.location import Location
from adspark.errors import AdsparkError

MARK = "_turn-"
# A mark that has not been renewed for this long is a dead job's. It is long beside a slow request or a pause of the
# JVM, and short beside a scheduler's wait before it tries again.
LEASE_SECONDS = 45.0
_RENEWALS_PER_LEASE = 9
_PATIENCE_SECONDS = 3600  # a turn lasts as long as moving one result takes


class Turn:
    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._mark = folder / f"{MARK}{uuid.uuid4().hex}"
        self._renewed = 0.0

    def confirm(self) -> None:
        """Call it before each change. It refuses well before another writer could take this one for dead."""
        if time.monotonic() - self._renewed > LEASE_SECONDS * 2 / 3:
            raise AdsparkError(f"This job stalled while writing {self._folder}, and lost its turn. Run it again.")

    def _leave_mark(self) -> None:
        began = time.monotonic()
        self._mark.write_bytes(b"")
        self._renewed = began

    def _wait_until_alone(self) -> None:
        began = time.monotonic()
        while time.monotonic() - began < _PATIENCE_SECONDS:
            self._leave_mark()
            if not self._living_rivals():
                return
            self._mark.delete()
            time.sleep(random.uniform(0, min(0.2 + time.monotonic() - began, LEASE_SECONDS / _RENEWALS_PER_LEASE)))
        raise AdsparkError(f"Another job has been writing {self._folder} for an hour. Run this one when it has ended.")

    def _living_rivals(self) -> list[Location]:
        """Ages are told by the storage's own clock, so the machines' clocks need not agree."""
        marks = {mark.name: mark for mark in self._folder.children(f"{MARK}*")}
        own = marks.pop(self._mark.name, None)
        if own is None:  # the folder was deleted meanwhile, so there may be marks that came later
            return [self._mark]
        dead = [mark for mark in marks.values() if own.status.modified - mark.status.modified > 1000 * LEASE_SECONDS]
        for mark in dead:
            mark.delete()
        return [mark for mark in marks.values() if mark not in dead]

    def _renew_until(self, ended: threading.Event) -> None:
        while not ended.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(Py4JError, AdsparkError):  # if it goes on failing, `confirm` says so
                self.confirm()
                self._leave_mark()


@contextmanager
def turn_in(folder: Location) -> Iterator[Turn]:
    """Waits until no other writer has its turn in the folder."""
    turn, ended = Turn(folder), threading.Event()
    renewer = threading.Thread(target=turn._renew_until, args=[ended], daemon=True)
    try:
        turn._wait_until_alone()
        renewer.start()
        yield turn
    finally:
        ended.set()
        if renewer.is_alive():
            renewer.join()
        with suppress(Py4JError, AdsparkError):  # a mark that stays behind expires
            turn._mark.delete()
