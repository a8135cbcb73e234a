import pandas as pd
import pytest

from adspark import times
from adspark.ingest import partitions
from adspark.ingest.partitions import Days, Period
from tests.helpers import config_of, counted, labels, shop, write_files


def day(text):
    return times.parse(text) // times.DAY


@pytest.mark.parametrize(
    "folder",
    ["/dt=2025-03-01", "/eu/date=20250301/hour=06", "/year=2025/month=3/day=1", "/2025/03/01", "/2025-03-01-06"],
)
def test_the_usual_names_of_a_dated_folder(folder):
    assert partitions.date_in(folder)[1] == day("2025-03-01")


@pytest.mark.parametrize("folder", ["/advertiser=12345678", "/2025", "/year=2025/month=03", "/v2025-03-01", ""])
def test_other_folders_have_no_date(folder):
    assert partitions.date_in(folder) is None


def test_a_folder_may_hold_everything_up_to_the_next():
    found = partitions.coverage({name: name for name in ("a/w=2025-01-06", "a/w=2025-01-13", "b/w=2025-01-06")})
    week = Period(times.parse("2025-01-14"), times.parse("2025-01-21"))
    later = Period(times.parse("2025-02-01"), times.parse("2025-02-02"))
    assert all(partitions.is_needed(days, week) for days in found.values())
    assert [name for name, days in found.items() if not partitions.is_needed(days, later)] == ["a/w=2025-01-06"]


def test_folders_are_trusted_only_as_far_as_their_rows_bear_them_out():
    period, folder = Period(100 * times.DAY, 200 * times.DAY), Days(150, 150)
    assert partitions.borne_out(period, [(folder, {149: 10, 150: 1000, 40_000: 1})]) == period
    assert partitions.borne_out(period, [(folder, {150: 10, 160: 10})]) == Period(0, period.end)
    assert partitions.borne_out(period, [(folder, {140: 1, 150: 1000})]) == Period(period.start)
    assert partitions.borne_out(period, []) == Period()


def test_a_job_opens_only_the_folders_that_it_needs_unless_their_dates_mislead(spark, tmp_path):
    clicks, orders = shop(50)
    files = {f"clicks/dt={date}/a.parquet": rows.to_parquet() for date, rows in clicks.groupby(clicks["at"].dt.date)}
    files |= {f"clicks/dt={date}/a.parquet": "never opened" for date in ("2023-01-01", "2023-01-02", "2025-06-01")}
    files["clicks/dt=2023-01-03/a.parquet"] = clicks[:1].assign(at=pd.Timestamp("2023-01-03")).to_parquet()
    # The orders lie under the day on which their buyer signed up.
    files |= {f"orders/since=2022-0{k + 1}-01/a.parquet": orders[k::3].to_parquet() for k in range(2)}
    files["orders/since=2025-01-01/a.parquet"] = orders[2::3].to_parquet()
    files["orders/since=2025-01-02/a.parquet"] = orders[:0].to_parquet()
    write_files(tmp_path, files)
    assert counted(labels(spark, config_of(tmp_path), "2025-03-01")) == (50, 10)
