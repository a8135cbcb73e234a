from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.sql import SparkSession

from adspark import api, session
from adspark.serving import load
from tests.helpers import ROOT, shop

THEIRS = {
    "spark.sql.session.timeZone": "Asia/Tokyo",
    "spark.sql.shuffle.partitions": "3",
    "spark.sql.ansi.enabled": "false",
    "spark.sql.caseSensitive": "true",
}


@pytest.fixture
def theirs(spark):
    before = {key: spark.conf.get(key) for key in THEIRS}
    for key, value in THEIRS.items():
        spark.conf.set(key, value)
    yield spark
    for key, value in before.items():
        spark.conf.set(key, value)


def test_the_callers_session_is_left_as_it_was_from_any_thread(theirs, tmp_path):
    clicks, orders = (theirs.createDataFrame(log.astype(str)) for log in shop())
    keys, before = {"time": "at", "user": "user"}, theirs.conf.getAll

    def work():
        assert session.start() is theirs
        api.save(api.load(str(ROOT / "tests/serving/stored/stc")), str(tmp_path / "m"))
        return api.attribute(clicks, orders, api.config(clicks=keys, conversions=keys), "2025-02-03T03:00")

    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(work).result()
    scored = api.predict(clicks.selectExpr("ad as device", "1 as segment", "2 as visits"), load(tmp_path / "m"))
    assert theirs.conf.getAll == before and found.sparkSession is scored.sparkSession is theirs
    assert SparkSession.active()._jsparkSession.equals(theirs._jsparkSession)
    # The text has no offset, so it is in the config's zone, UTC, and not in the session's.
    assert sorted(row.converted for row in found.collect()) == [False, False, True]
    assert scored.first().p_conversion == pytest.approx(
        load(tmp_path / "m").predict({"device": "c0", "segment": 1, "visits": 2})
    )
