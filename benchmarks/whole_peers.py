"""What others would write to get from raw logs to a model: python -m benchmarks.whole_peers NAME LOGS OUT.

Each says "trained" on standard error, and only then scores the held-out clicks. None checks the logs or models the
delay. Each imports only its own libraries, since that is part of its time.
"""

import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np

AS_OF, A_WINDOW_BEFORE = "2025-02-15", "2025-01-16"
# In DuckDB's SQL. Each conversion goes to the last click of its user and advertiser.
_LABELLED = f"""
with converted as (
    select distinct click.click_id
    from '{{logs}}/conversions/*.parquet' conversion asof join '{{logs}}/clicks/*.parquet' click
        on conversion.user_id = click.user_id and conversion.advertiser_id = click.advertiser_id
        and conversion.time >= click.time
    where conversion.time < '{AS_OF}' and conversion.time - click.time <= interval 30 days
)
select *, click_id in (from converted) as label from '{{logs}}/clicks/*.parquet' where time < '{{until}}'
"""
_HELD_OUT = f"""
select *, coalesce(delay_days <= 30, false) as label
from '{{logs}}/clicks/*.parquet' join '{{logs}}/truth/*.parquet' using (click_id) where time >= '{AS_OF}'
order by click_id
"""


def _query(sql: str):
    import duckdb

    duckdb.sql("set timezone = 'UTC'")
    return duckdb.sql(sql)


def held_out(logs: Path):
    return _query(_HELD_OUT.format(logs=logs)).df()


def _features(logs: Path) -> dict:
    return tomllib.loads((logs / "config.toml").read_text())["features"]


def _tokens(logs: Path, text: str) -> list[str]:
    """adspark's own tokens, as SQL. `text` is the dialect's name for that type."""
    features = _features(logs)
    values = {name: name for name in features["categorical"]}
    values |= {name: f"floor(2 * log2(greatest({name}, 0.5)))" for name in features["numeric"]}
    tokens = [*([name] for name in values), *features["crosses"]]
    return [" || '_' || ".join([f"'t{k}'", *(f"cast({values[n]} as {text})" for n in t)]) for k, t in enumerate(tokens)]


def _trained() -> None:
    print("trained", file=sys.stderr, flush=True)


def lightgbm(logs: Path, until: str = AS_OF) -> np.ndarray:
    """With its default settings."""
    import lightgbm

    features = _features(logs)
    kinds = dict.fromkeys(features["categorical"], "category") | dict.fromkeys(features["numeric"], "float32")
    clicks = _query(_LABELLED.format(logs=logs, until=until)).select(*kinds, "label").df()
    rows = lightgbm.Dataset(clicks[list(kinds)].astype(kinds), clicks["label"])
    model = lightgbm.train({"objective": "binary", "verbose": -1, "seed": 0}, rows)
    _trained()
    return model.predict(held_out(logs)[list(kinds)].astype(kinds))


def lightgbm_matured(logs: Path) -> np.ndarray:
    return lightgbm(logs, A_WINDOW_BEFORE)


def vowpal_wabbit(logs: Path) -> np.ndarray:
    """One online pass, with its default learning rate. In the order of time, it would end on the pending clicks."""
    from vowpalwabbit import Workspace

    line = f"concat_ws(' ', if(label, '1', '-1'), '|', {', '.join(_tokens(logs, 'text'))})"
    with tempfile.TemporaryDirectory() as scratch:
        _query(_LABELLED.format(logs=logs, until=AS_OF)).order("hash(click_id)").select(line).to_csv(
            f"{scratch}/t", header=False
        )
        model = Workspace(f"-d {scratch}/t -b 24 --loss_function logistic --link logistic --quiet")
    _trained()
    return np.array([model.predict(text) for (text,) in _query(_HELD_OUT.format(logs=logs)).select(line).fetchall()])


def mllib(logs: Path, is_hashed: bool = False) -> np.ndarray:
    """With a weight for each token that occurs, or hashed to its default 2^18. The penalty is adspark's `naive`'s."""
    from pyspark.ml import Pipeline
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.feature import CountVectorizer, HashingTF
    from pyspark.ml.functions import vector_to_array
    from pyspark.sql import SparkSession, Window
    from pyspark.sql import functions as F

    options = {"spark.ui.enabled": "false", "spark.driver.memory": "4g", "spark.sql.session.timeZone": "UTC"}
    options |= {"spark.sql.shuffle.partitions": "8", "spark.driver.extraJavaOptions": "-XX:+UseParallelGC"}
    spark = SparkSession.builder.master("local[*]").config(map=options).getOrCreate()
    tokens = F.array(*map(F.expr, _tokens(logs, "string"))).alias("tokens")
    clicks, keys = spark.read.parquet(f"{logs}/clicks"), ["user_id", "advertiser_id", "time"]
    conversions = spark.read.parquet(f"{logs}/conversions").select(*keys)
    events = clicks.select(*keys, tokens).unionByName(conversions, allowMissingColumns=True).where(f"time < '{AS_OF}'")
    is_conversion = F.col("tokens").isNull()
    history = Window.partitionBy(*keys[:2]).orderBy("time", is_conversion)
    converts = F.lead(F.when(is_conversion, F.col("time"))).over(history) <= F.expr("time + interval 30 days")
    rows = events.withColumn("label", F.coalesce(converts.cast("double"), F.lit(0.0))).where(~is_conversion)
    rows = rows.select("tokens", "label").cache()
    vectors = (HashingTF if is_hashed else CountVectorizer)(inputCol="tokens", outputCol="features")
    model = Pipeline(stages=[vectors, LogisticRegression(regParam=30 / rows.count(), standardization=False)]).fit(rows)
    _trained()
    scored = model.transform(clicks.where(f"time >= '{AS_OF}'").select("click_id", tokens))
    return np.array(scored.orderBy("click_id").select(vector_to_array("probability")[1]).collect())[:, 0]


def mllib_hashed(logs: Path) -> np.ndarray:
    return mllib(logs, is_hashed=True)


def judged(logs: Path, p: np.ndarray) -> dict[str, float]:
    label = held_out(logs)["label"].to_numpy(bool)
    return {"log_loss": -np.log(np.where(label, p, 1 - p)).mean(), "calibration": p.sum() / label.sum()}


PEERS = {each.__name__: each for each in (lightgbm, lightgbm_matured, vowpal_wabbit, mllib, mllib_hashed)}

if __name__ == "__main__":
    np.save(sys.argv[3], PEERS[sys.argv[1]](Path(sys.argv[2])))
