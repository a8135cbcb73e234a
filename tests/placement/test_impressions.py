"""Logs with a row for each impression."""

import numpy as np
import pandas as pd
import pytest

from adspark import api, times
from adspark.config import base
from adspark.config.placement import Config
from adspark.errors import InputError
from adspark.ingest.partitions import Period
from adspark.placement.jobs import train
from adspark.placement.logs import Log
from adspark.serving import load
from adspark.simulate import ad_world, placements
from tests.helpers import ROOT, in_browser, read_json, write_files


@pytest.fixture(scope="module")
def world(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("impressions")
    placements.of_impressions(spark, ad_world.World(impressions_per_day=4000, ads=8, base_rate=0.08), 4, str(folder))
    with (folder / "config.toml").open("a") as config:
        config.write("[training]\npasses = 2\n")
    config = base.load(Config, str(folder / "config.toml"))
    train.run(spark, config, None, str(folder / "model"), as_of=times.parse("2025-01-04"))
    return folder


def by_pandas(model, log, catalogue, context, item, clicked, propensity):
    """IPS and SNIPS, with the bidder's chances."""
    chance = []
    for values, rows in log.groupby(context):
        ranked = model.rank(catalogue.assign(**dict(zip(context, values, strict=True))))
        chance.append(rows[item].map(dict(zip(catalogue[item], (each.probability for each in ranked), strict=True))))
    weight = pd.concat(chance).fillna(0) / log[propensity]
    return {"ips": (weight * log[clicked]).mean(), "snips": (weight * log[clicked]).sum() / weight.sum()}


def test_a_policy_is_judged_on_the_later_impressions_as_pandas_would(cli, world, tmp_path):
    cli("placement", "evaluate", "--config", world / "config.toml", "--model", world / "model", "--out", tmp_path / "e")
    model, log, measured = load(world / "model"), pd.read_parquet(world / "log"), read_json(tmp_path / "e/metrics.json")
    later = log[log["time"] >= times.show(model.learning.until)]
    expected = by_pandas(
        model, later, pd.read_csv(world / "catalogue.csv"), ["segment", "slot"], "ad", "clicked", "propensity"
    )
    assert measured["sets"] == len(later) == len(log) - model.fit.sets
    assert {key: measured[key] for key in expected} == pytest.approx(expected)
    assert "better than the logging policy" in measured["verdict"][0] and "drawn: 1" in in_browser(
        tmp_path / "e/report.html"
    )


@pytest.mark.slow
def test_a_night_learns_the_new_rows_once_even_if_it_is_retried(cli, world, tmp_path):
    config, registry = ["--config", world / "config.toml"], ["--registry", tmp_path / "registry"]
    cli("publish", *config, "--model", world / "model", *registry)
    for _ in range(2):
        cli("placement", "train", *config, *registry, "--as-of", "2025-01-05", "--out", tmp_path / "m")
        cli("publish", *config, "--model", tmp_path / "m", *registry)
    first, second = load(world / "model"), load(tmp_path / "registry")
    assert len(list((tmp_path / "registry/models").iterdir())) == 2
    assert first.fit.sets + second.fit.sets == 12_000 and times.show(second.learning.until) == "2025-01-04"
    cli("placement", "train", *config, "--resume", tmp_path / "m", "--as-of", "2025-01-05", "--out", tmp_path / "again")
    np.testing.assert_array_equal(load(tmp_path / "again").training_state["state"], second.training_state["state"])

    log = pd.read_parquet(world / "log")
    log.assign(propensity=log.propensity / 100).to_parquet(tmp_path / "wrong.parquet")
    wrong = [*config, "--input", tmp_path / "wrong.parquet", "--model", tmp_path / "m"]
    assert "propensities are too small" in cli("publish", *wrong, "--registry", tmp_path / "other", status=3).err
    assert cli("placement", "evaluate", *wrong, "--out", tmp_path / "e").out.startswith("This log can't judge any")


@pytest.mark.slow
def test_a_log_without_times_is_recognised_and_its_best_ads_may_end(cli, world, tmp_path):
    log, ads = pd.read_parquet(world / "log").drop(columns="time"), pd.read_csv(world / "catalogue.csv")
    config = (world / "config.toml").read_text().replace('time = "time"', "").replace('"log"', '"log.csv"')
    write_files(tmp_path, {"log.csv": log.to_csv(index=False), "catalogue.csv": ads.to_csv(), "c.toml": config})
    model = ["--config", tmp_path / "c.toml", "--model", tmp_path / "m"]
    cli("placement", "train", *model[:2], "--out", tmp_path / "m")
    worst = log.groupby("ad").clicked.mean()[ads.ad].nsmallest(2).index
    write_files(tmp_path, {"log.csv": log[::-1].to_csv(), "catalogue.csv": ads[ads.ad.isin(worst)].to_csv()})
    cli("placement", "evaluate", *model, "--out", tmp_path / "e")
    assert read_json(tmp_path / "e/metrics.json")["sets"] == len(log) - load(tmp_path / "m").fit.sets
    cli("publish", *model, "--registry", tmp_path / "r")


def test_rows_without_a_time_count_against_the_whole_log(spark, tmp_path):
    rows = "".join(f"2025-01-{day:02},1,0,0.5\n" for day in range(1, 21))
    write_files(tmp_path, {"log.csv": f"at,ad,clicked,propensity\n{rows}soon,1,0,0.5\n"})
    keys = {"path": "log.csv", "item": "ad", "time": "at", "max_invalid_share": 0.1}
    config = base.build(Config, {"input": keys}, folder=str(tmp_path))
    source = Log.read(spark, config, None, period=Period(times.parse("2025-01-19"))).narrow()
    with source.checked(source.hashed()) as checked:
        assert (checked.sets.count(), checked.left_out) == (2, 1)


@pytest.mark.slow
def test_ranking_by_money_agrees_with_the_bidder(cli, spark, world, tmp_path):
    conversions, model = load(ROOT / "tests/serving/stored/format-3"), load(world / "model")
    catalogue = pd.read_csv(world / "catalogue.csv").assign(cpa=np.arange(8) + 1.5)
    of_ads = dict.fromkeys(["campaign_id", conversions.advertisers.column], catalogue.ad)
    catalogue = catalogue.assign(**{name: name[0] + ids.astype(str) for name, ids in of_ads.items()})
    requests = pd.DataFrame({"request": [1, 2, 3], "segment": [0, 4, 4], "slot": 0})
    requests = requests.assign(
        **{name: 1 for name in conversions.features.fields if name not in [*catalogue, *requests]}
    )
    files = {
        "requests.csv": requests.to_csv(index=False),
        "ads.csv": catalogue.to_csv(index=False, sep=";", decimal=","),
    }
    write_files(tmp_path, files | {"c.toml": '[input]\npath = "requests.csv"\n[catalogue]\npath = "ads.csv"\n'})
    both = ["--model", world / "model", "--conversion-model", ROOT / "tests/serving/stored/format-3"]
    cli("placement", "rank", "--config", tmp_path / "c.toml", *both, "--top", 3, "--out", tmp_path / "r")
    scores = pd.read_parquet(tmp_path / "r/scores").sort_values(["request", "rank"])
    candidates = requests.merge(catalogue, "cross")
    for request, own in candidates.groupby("request"):
        expected = pd.DataFrame(model.rank(own, conversions)).nlargest(3, "ecpm")
        np.testing.assert_allclose(scores[scores.request == str(request)][expected.columns], expected, rtol=1e-5)
        values = [conversions.estimate(row)["expected_value"] for row in own.to_dict("records")]
        assert expected.ecpm.max() == pytest.approx(
            max(1000 * r.p_click * v for r, v in zip(model.rank(own), values, strict=True))
        )

    own = candidates[candidates.request == 1].assign(set_id=1)
    found = api.rank(spark.createDataFrame(own), model, conversions, cpa="cpa").toPandas().sort_values("ad")
    expected = pd.DataFrame(model.rank(own, conversions, "cpa"))
    np.testing.assert_allclose(found[expected.columns], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("catalogue", "message"),
    [
        ("ad,size\n1,2\n1,3\n", "lists the item 1 twice"),
        ("ad,size\n1,large\n", "item 1: 'size' is not a number"),
        ("ad,size\nx1,2\n", "Check input.item and catalogue.item"),
    ],
)
def test_a_faulty_catalogue_is_named(spark, tmp_path, catalogue, message):
    write_files(tmp_path, {"log.csv": "ad,clicked,propensity\n1,0,0.5\n", "ads.csv": catalogue})
    sections = {"input": {"path": "log.csv", "item": "ad"}, "catalogue": {"path": "ads.csv"}}
    config = base.build(Config, sections | {"features": {"numeric": ["size"]}}, folder=str(tmp_path))
    with pytest.raises(InputError, match=message):
        source = Log.read(spark, config, None).narrow()
        source.checked(source.hashed()).__enter__()


@pytest.mark.slow
def test_open_bandit_works_as_it_is_published(cli, open_bandit, tmp_path):
    files = ["--impressions", open_bandit / "all.csv", "--catalogue", open_bandit / "item_context.csv"]
    (tmp_path / "c.toml").write_text(cli("init", *files).out)
    cli("placement", "train", "--config", tmp_path / "c.toml", "--out", tmp_path / "m")
    cli("placement", "evaluate", "--config", tmp_path / "c.toml", "--model", tmp_path / "m", "--out", tmp_path / "e")
    model, log, measured = load(tmp_path / "m"), pd.read_csv(files[1]), read_json(tmp_path / "e/metrics.json")
    log = log[
        pd.to_datetime(log.timestamp, format="ISO8601") >= pd.Timestamp(model.learning.until, unit="us", tz="UTC")
    ]
    context = ["position", *(f"user_feature_{k}" for k in range(4))]
    expected = by_pandas(model, log, pd.read_csv(files[3]), context, "item_id", "click", "propensity_score")
    assert {key: measured[key] for key in expected} == pytest.approx(expected)
    assert measured["policies"]["uniform"]["ips"] == pytest.approx((log.click / 80 / log.propensity_score).mean())
