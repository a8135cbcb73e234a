import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from adspark.engine import turns
from adspark.engine.location import Location
from adspark.errors import AdsparkError


def test_writers_take_turns(spark, tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")

    def add_one(_):
        with turns.turn_in(Location(spark, str(tmp_path))):
            before = int(counter.read_text())
            time.sleep(0.02)
            counter.write_text(str(before + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(12)))
    assert counter.read_text() == "12" and list(tmp_path.iterdir()) == [counter]


def test_a_dead_writers_mark_expires(spark, tmp_path):
    (tmp_path / "_turn-dead").touch()
    os.utime(tmp_path / "_turn-dead", (0, time.time() - turns.LEASE_SECONDS - 2))
    with turns.turn_in(Location(spark, str(tmp_path))):
        assert not (tmp_path / "_turn-dead").exists()


def test_a_writer_that_stalled_changes_nothing_more(spark, tmp_path):
    with turns.turn_in(Location(spark, str(tmp_path))) as turn:
        turn.confirm()
        turn._renewed -= turns.LEASE_SECONDS
        with pytest.raises(AdsparkError, match="lost its turn"):
            turn.confirm()
