import tomllib

import numpy as np
import pandas as pd
import pytest

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.errors import InputError
from adspark.ingest.draft import clock, kinds
from adspark.ingest.draft.profile import Profile
from tests.helpers import shop

CLICKS, ORDERS = shop()
AT = pd.Series(times.parse("2025-02-03") + np.arange(200) * 4321.0 * times.SECOND)
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("click_time", (AT // times.DAY + 1) * times.DAY + 2 * times.HOUR),  # a nightly load
        ("click_time", AT + RANDOM.exponential(times.HOUR, 200)),  # a stream
        ("click_time", AT * 0 + AT.max() + times.DAY),  # the export
        ("click_date", AT // times.DAY * times.DAY),
        ("click_time", AT.where(RANDOM.random(200) < 0.5)),
        ("first_seen", AT - RANDOM.exponential(40 * times.DAY, 200)),
    ],
)
def test_the_events_own_time_is_found_whatever_the_other_is_called(name, other):
    assert clock.event_time(pd.DataFrame({name: other, "b": AT}), "clicks") == "b"


def test_two_times_that_nothing_tells_apart_are_not_guessed():
    with pytest.raises(InputError, match=r"'a', 'b'.*--set clicks\.time=COLUMN"):
        clock.event_time(pd.DataFrame({"a": AT, "b": AT - RANDOM.exponential(40 * times.DAY, 200)}), "clicks")


def profile_of(**columns):
    return Profile(None, pd.DataFrame(columns, dtype=object), [], [], [])


def test_one_table_of_events_gets_its_two_filters():
    named = profile_of(event=["page_view", "ad_click", "add_to_cart", "purchase", "refund_order"])
    assert kinds.of_one_table(named) == {"clicks": "event <=> 'ad_click'", "conversions": "event <=> 'purchase'"}
    coded = profile_of(**{"the kind": ["a", "a", "it's"], "amount": [None, None, "5"]})
    assert kinds.of_one_table(coded) == {"clicks": "`the kind` <=> 'a'", "conversions": "`the kind` <=> 'it\\'s'"}
    with pytest.raises(InputError, match=r"unclear which is which.*--set clicks\.where"):
        kinds.of_one_table(profile_of(event=["view", "lead", "purchase"]))


def drafted(cli, folder, *flags, status=0, **logs):
    for side, frame in logs.items():
        frame.to_parquet(folder / f"{side}.parquet", index=False)
    result = cli(
        "init", *(word for side in logs for word in (f"--{side}", folder / f"{side}.parquet")), *flags, status=status
    )
    return result.err if status else (base.build(Config, tomllib.loads(result.out)), result.out)


@pytest.mark.slow
def test_ids_are_chosen_by_their_values(cli, tmp_path):
    def dressed(frame, names, has_login):
        number = frame.user.str[1:].astype(int)
        columns = {"id": np.arange(len(frame)) + 1, "user_id": ("login" + frame.user).where(has_login(number))}
        return frame.assign(**columns, item=(number * 7 + len(frame)) % 23).rename(columns=names)

    clicks = dressed(CLICKS, {"user": "x"}, lambda number: (number % 5 == 0) | (number % 7 == 0))
    orders = dressed(ORDERS, {"user": "y"}, lambda number: number >= 0)
    config, text = drafted(cli, tmp_path, clicks=pd.concat([clicks, clicks[:150]]), conversions=orders)
    assert (config.clicks.user, config.conversions.user, config.clicks.id) == ("x", "y", "id")
    assert "clicks: 200 kept, 150 duplicate" in text and "conversions: 40 attributed" in text, text
    assert "user_id" not in config.features.definition.fields


@pytest.mark.slow
def test_a_login_that_mostly_buyers_have_is_not_taken_for_the_user(cli, tmp_path):
    clicks = CLICKS.assign(user=CLICKS.user.where(np.arange(200) % 5 < 2))
    message = drafted(cli, tmp_path, clicks=clicks, conversions=ORDERS, status=2)
    assert "filled in 40% of the clicks" in message and "--set clicks.user" in message
    config, _ = drafted(cli, tmp_path, "--set", "clicks.user=user", clicks=clicks, conversions=ORDERS)
    assert config.conversions.user == "user"


@pytest.mark.slow
def test_one_file_of_events_and_a_file_without_a_header(cli, tmp_path):
    events = pd.concat([CLICKS.assign(event="view"), ORDERS.assign(event="transaction")])
    events.to_csv(tmp_path / "events.dat", index=False, header=False)
    text = cli("init", "--clicks", tmp_path / "events.dat").out
    assert "clicks: 200 kept, 40 left out" in text and "conversions: 40 attributed, 200 left out" in text


@pytest.mark.slow
def test_two_logs_get_the_simulators_own_keys(cli, logs):
    text = cli("init", "--clicks", logs / "clicks", "--conversions", logs / "conversions").out
    found, known = base.build(Config, tomllib.loads(text)), base.load(Config, str(logs / "config.toml"))
    for side in ("clicks", "conversions"):
        assert getattr(found, side).model_dump(exclude={"path"}) == getattr(known, side).model_dump(exclude={"path"})
    assert (found.features.categorical, found.features.numeric) == (known.features.categorical, known.features.numeric)
    assert 'user = "user_id"  # guess' in text


@pytest.mark.slow
def test_a_joined_export_trains_as_drafted_without_what_only_converters_have(cli, tmp_path):
    random = np.random.default_rng(0)
    at, bought = pd.Series(pd.date_range("2025-01-01", periods=3000, freq="5min")), random.random(3000) < 0.1
    export = {
        "Clicked At": at,
        "Paid At": (at + pd.Timedelta(minutes=3)).astype(str).where(bought, "pending"),
        'Ad "name"': random.choice(["a", "b"], 3000),
        "Bid": random.random(3000).round(2),
        "Basket": np.where(bought, random.integers(1, 9, 3000), 0),
        "Coupon": np.where(bought & (random.random(3000) < 0.2), "SPRING", None),
    }
    pd.DataFrame(export).to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    (tmp_path / "config.toml").write_text(cli("init", "--clicks", tmp_path / "log.csv").out)
    config = base.load(Config, str(tmp_path / "config.toml"))
    assert (config.features.categorical, config.features.numeric) == (('Ad "name"',), ("Bid",))
    assert config.clicks.missing == ("pending",)
    command = ["train", "--config", tmp_path / "config.toml", "--as-of", "2025-01-11", "--out", tmp_path / "m"]
    assert "Saved dfm" in cli(*command).out
