"""Attribution with a bot, and the Spark-free scorers."""

import json
import subprocess
import sys
import tempfile
import timeit
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from adspark import api, times
from adspark.conversion import outcomes
from adspark.conversion.logs import Logs
from adspark.engine import session
from adspark.serving import load
from adspark.serving.features import Features
from benchmarks.harness import DATA, measure, show, timed


def serving() -> None:
    """Needs `paper-size` to have run. The 20-token row is scored with that model's weights."""
    code = "import time; t = time.time(); from adspark.serving import load; "
    code += f"load({str(DATA / 'model')!r}); print(time.time() - t)"
    loading = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3)]
    model = load(DATA / "model")
    model = replace(
        model, features=Features(model.features.categorical, model.features.numeric, model.features.crosses[:3])
    )
    random = np.random.default_rng(0)
    rows = [
        {
            name: int(value) if name in model.features.numeric else f"c{value}"
            for name, value in zip(model.features.fields, values, strict=True)
        }
        for values in random.integers(300, size=(20_000, len(model.features.fields)))
    ]
    single = min(timeit.repeat(lambda: [model.predict(row) for row in rows], number=1, repeat=3)) / len(rows)
    batch = min(timeit.repeat(lambda: model.predict_many(rows), number=1, repeat=3)) / len(rows)
    figures = {"tokens": len(model.features.tokens), "row_us": single * 1e6, "row_in_a_batch_us": batch * 1e6}
    show("serving", {"import_and_load_s": float(np.median(loading))} | figures)


def bot() -> None:
    measure(with_and_without_bot)


def with_and_without_bot() -> dict[str, Any]:
    spark = session.start()
    seconds = [[_attribute(spark, 1_000_000, has_bot) for has_bot in (False, True)] for _ in range(4)]
    plain, botted = np.median(seconds[1:], axis=0)
    return {"no_bot_s": plain, "bot_s": botted, "ratio": botted / plain}


def _attribute(spark: SparkSession, clicks: int, has_bot: bool) -> float:
    """A conversion for every ten clicks, and no features. The bot has 100,000 clicks and 10,000 conversions."""

    def log(step: int) -> DataFrame:
        user = F.when(F.lit(has_bot) & (F.col("id") < 100_000), -1).otherwise(F.col("id") + 1)
        at = F.timestamp_seconds(F.pmod(F.xxhash64("id"), F.lit(45 * 86400)) + step)
        return spark.range(0, clicks, step, max(2, clicks // 3_000_000)).select(user.alias("user"), at.alias("at"))

    keys, seconds = {"time": "at", "user": "user"}, []
    config = api.config(clicks=keys, conversions=keys)
    with timed(seconds), outcomes.as_of(Logs.of_frames(log(1), log(10), config), 45 * times.DAY, 0) as found:
        assert found.statuses["clicks"]["read"] == clicks
    return seconds[0]


def java() -> None:
    """The Java scorer against Python's `estimate`, on the stored model with values, refunds and windows."""
    folder, random = Path("tests/serving/stored/format-3"), np.random.default_rng(0)
    model = load(folder)
    numbers = [dict.fromkeys(model.features.fields, int(value)) for value in random.integers(9, size=20_000)]
    rows = [row | {"advertiser_id": f"a{k % 12}", "campaign_id": f"c{k % 40}"} for k, row in enumerate(numbers)]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "rows").write_text("".join(json.dumps(row) + "\n" for row in rows))
        subprocess.run(["javac", "-d", scratch, "bidder/ConversionModel.java", "tests/serving/Score.java"], check=True)
        own = float(
            subprocess.check_output(["java", "-cp", scratch, "Score", folder, f"{scratch}/rows", "30"]).split()[0]
        )
    python = 1e6 * min(timeit.repeat(lambda: [model.estimate(row) for row in rows], number=1, repeat=3)) / len(rows)
    show("a row", {"tokens": len(model.features.tokens), "java_us": own, "python_us": python, "ratio": own / python})
