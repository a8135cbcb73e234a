"""How right the conversion methods are on simulated worlds. Losses are expected ones, from the true probabilities."""

import itertools
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from adspark.conversion import forecasting as forecast
from adspark.conversion.jobs.backtest import PAPER_METHODS, PAPER_TRAINING
from adspark.simulate.conversion_world import World
from benchmarks.harness import show
from benchmarks.lab import Lab, as_scored, log_loss

WORLDS: dict[str, dict[str, Any]] = {
    "paper's": {},
    "2% rate": {"rate": 0.02},
    "fast drift": {"drift": 3.0},
    "long delays": {"delay_scale": 3.0},
    "2,000 a day": {"clicks_per_day": 2000},
}
NEW_DAYS = 7  # a campaign is new for this long
FIXED = {"l2": 11.0, "half_life_days": 21.0, "history_days": 45.0}  # the default of release 0.2.0, for 11 tokens


def compare(lab: Lab, days: range, variants: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """Each variant of the training settings, trained every morning and judged on that day.

    A loss is the excess over that of the true probabilities, times 10,000.
    """
    week, before, earlier = (
        np.bincount(lab.between(*span)["campaign_id"], minlength=10**4)
        for span in [(days[0], days[0] + 7), (days[0] - 21, days[0]), (0, days[0] - NEW_DAYS)]
    )
    tests, found = [lab.between(day, day + 1) for day in days], {}
    truth, campaign = (np.concatenate([test[name] for test in tests]) for name in ("p_true", "campaign_id"))
    recent, new = (week > before)[campaign], (earlier == 0)[campaign]
    for name, training in variants.items():
        starts: dict[str, Any] = {}
        daily = (lab.train(day, starts, **training).estimates(t["buckets"]) for day, t in zip(days, tests, strict=True))
        p, low, high = pd.concat(map(pd.DataFrame, daily))[["p_conversion", "p_low", "p_high"]].to_numpy().T
        is_covered = (low <= truth) & (truth <= high)
        found[name] = {
            "loss": 1e4 * (log_loss(p, truth) - log_loss(truth, truth)),
            "recent": 1e4 * (log_loss(p[recent], truth[recent]) - log_loss(truth[recent], truth[recent])),
            "calibration": p.sum() / truth.sum(),
            "covered": is_covered.mean(),
            "new clicks": new.sum(),
            "new covered": is_covered[new].sum(),
        }
    return pd.DataFrame(found).T


def with_gaps(table: pd.DataFrame) -> pd.DataFrame:
    naive, oracle = table.loc["naive"], table.loc["oracle"]
    return table.assign(
        **{f"{key} gap": (naive[key] - table[key]) / (naive[key] - oracle[key]) for key in ("loss", "recent")}
    )


def worlds() -> None:
    variants: dict[str, dict[str, Any]] = {name: {"method": name} for name in ("dfm", "naive", "oracle")}
    variants |= {f"fixed {name}": FIXED | {"method": name} for name in ("dfm", "oracle")}
    tables = {
        (name, seed): compare(Lab(World(seed, 82, **{"clicks_per_day": 8000} | changes)), range(75, 76), variants)
        for name, changes in WORLDS.items()
        for seed in range(3)
    }
    table = pd.concat(tables, names=["world", "seed", "method"])
    default, naive = (table.xs(name, level="method") for name in ("dfm", "naive"))
    print(table["loss"].groupby(["world", "method"], sort=False).mean().unstack().round(1).to_string())
    print(default.assign(**{"recent, naive": naive["recent"]}).round(3).to_string())
    covered_new = default["new covered"].sum() / default["new clicks"].sum()
    show("held by the 90% interval", {"all": default["covered"].mean(), "in new campaigns": covered_new})


def recent_campaigns() -> None:
    """A recent campaign is one of a test week, and a day holds too few of them. So here each world has seven."""
    variants = {name: {"method": name} for name in ("dfm", "naive")}
    for (name, changes), seed in itertools.product(WORLDS.items(), range(3)):
        found = compare(Lab(World(seed, 82, **{"clicks_per_day": 8000} | changes)), range(75, 82), variants)
        default = found.loc["dfm"]
        show(
            f"{name}, seed {seed}",
            {
                **found["recent"],
                "calibration": default["calibration"],
                "new covered": default["new covered"] / default["new clicks"],
            },
        )


def methods() -> None:
    names = ("dfm", "dfm-exponential", "ulc", "fsiw", "shifted", "rescale", "stc", "constant", "naive", "oracle")
    variants = {name: {"method": name} for name in names}
    tables = [compare(Lab(World(seed, days=82)), range(75, 76), variants) for seed in range(3)]
    print(with_gaps(sum(tables) / 3).round(3).to_string())


def large_logs() -> None:
    """With so many clicks the priors hold little back, and any flaw of the model shows as a bias."""
    for world in (World(1, 52, 133_334, wide=True), World(2, 52, 400_000)):
        found = compare(Lab(world), range(45, 46), {"dfm": {}}).loc["dfm"]
        show(f"{45 * world.clicks_per_day:,} clicks", dict(found[["loss", "calibration", "covered"]]))


def paper() -> None:
    variants = {name: PAPER_TRAINING | {"method": name, "l2": FIXED["l2"]} for name in PAPER_METHODS}
    print(with_gaps(compare(Lab(World(days=60)), range(53, 60), variants)).round(3).to_string())


def forecasts() -> None:
    found = defaultdict(list)
    for seed in range(20):
        lab = Lab(World(seed, days=45, clicks_per_day=5000))
        model, clicks = lab.train(45), lab.between(15, 45, 45)
        terms = pd.DataFrame(forecast.click_terms(as_scored(clicks, 45), model))
        terms["truth"] = np.isfinite(lab.between(15, 45)["delay_days"]) - terms["observed"]
        campaigns = terms.groupby(clicks["campaign_id"]).sum()
        cells = terms.groupby([clicks["campaign_id"], clicks["day"].astype(int)]).sum()
        cells = cells.assign(
            **{name: cells[name].groupby(level=0).transform("sum") for name in cells if "information" in name}
        )
        excess, size = (sum(term) for term in forecast.misfit_terms(campaigns["observed"], campaigns["expected"]))
        own = forecast.Uncertainty.of(model, lab.config(), max(excess / size, 0))
        for name, sums in [("total", terms.sum().to_frame().T), ("campaign", campaigns), ("campaign and day", cells)]:
            sums = sums[sums["pending"] >= 5]  # smaller counts are too coarse to cover at any exact rate
            bounds = forecast.bounds(
                {key: sums[key].to_numpy() for key in sums}, own.of_total() if name == "total" else own
            )
            found[name] += sums["truth"].between(bounds["pending_low"], bounds["pending_high"]).tolist()
        found["error"].append(terms["pending"].sum() / terms["truth"].sum() - 1)
    errors = found.pop("error")
    show("total ÷ truth − 1", {"mean": np.mean(errors), "worst": np.abs(errors).max()})
    show(
        f"covered by the {forecast.LEVEL:.0%} interval",
        {f"{name} (n = {len(hits)})": np.mean(hits) for name, hits in found.items()},
    )
