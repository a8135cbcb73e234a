import tomllib

import numpy as np
import pandas as pd

from adspark.config import base
from adspark.config.conversion import Config


def test_two_logs_get_the_simulators_own_keys(cli, logs):
    text = cli("init", "--clicks", logs / "clicks", "--conversions", logs / "conversions").out
    drafted, known = base.build(Config, tomllib.loads(text)), base.load(Config, str(logs / "config.toml"))
    for side in ("clicks", "conversions"):
        assert getattr(drafted, side).model_dump(exclude={"path"}) == getattr(known, side).model_dump(exclude={"path"})
    assert (drafted.features.categorical, drafted.features.numeric) == (
        known.features.categorical,
        known.features.numeric,
    )
    assert 'user = "user_id"  # guess' in text


def test_a_joined_export_trains_as_drafted_without_what_only_converters_have(cli, tmp_path):
    random = np.random.default_rng(0)
    at, bought = pd.Series(pd.date_range("2025-01-01", periods=3000, freq="5min")), random.random(3000) < 0.1
    export = {
        "Clicked At": at,
        "Paid At": (at + pd.Timedelta(minutes=3)).where(bought),
        'Ad "name"': random.choice(["a", "b"], 3000),
        "Bid": random.random(3000).round(2),
        "Basket": np.where(bought, random.integers(1, 9, 3000), 0),
        "Coupon": np.where(bought & (random.random(3000) < 0.2), "SPRING", None),
    }
    pd.DataFrame(export).to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    (tmp_path / "config.toml").write_text(cli("init", "--clicks", tmp_path / "log.csv").out)
    features = base.load(Config, str(tmp_path / "config.toml")).features
    assert (features.categorical, features.numeric) == (('Ad "name"',), ("Bid",))
    assert (
        "Saved dfm"
        in cli("train", "--config", tmp_path / "config.toml", "--as-of", "2025-01-11", "--out", tmp_path / "m").out
    )
