"""How right the conversion methods are on simulated worlds. Losses are expected ones, from the true probabilities."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from adspark.conversion import forecasting as forecast
from adspark.conversion.jobs.backtest import PAPER_METHODS, PAPER_TRAINING
from adspark.simulate.conversion_world import World
from benchmarks.harness import show
from benchmarks.lab import Lab, as_scored, log_loss

WORLDS = {
    "paper": {},
    "short delays": {"delay_scale": 0.2},
    "long delays": {"delay_scale": 3.0},
    "low rate": {"rate": 0.02},
    "fast drift": {"drift": 3.0},
    "small": {"clicks_per_day": 2000},
}


def compare(lab: Lab, days: range, variants: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """Each variant of the training settings, trained every morning and judged on that day."""
    week, before = (
        np.bincount(lab.between(*span)["campaign_id"], minlength=10**4)
        for span in [(days[0], days[0] + 7), (days[0] - 21, days[0])]
    )
    tests, found = [lab.between(day, day + 1) for day in days], {}
    truth, recent = (
        np.concatenate(parts)
        for parts in zip(*((t["p_true"], (week > before)[t["campaign_id"]]) for t in tests), strict=True)
    )
    for name, training in variants.items():
        starts: dict[str, Any] = {}
        p = np.concatenate(
            [lab.train(day, starts, **training).score(t["buckets"]) for day, t in zip(days, tests, strict=True)]
        )
        found[name] = {
            "loss": log_loss(p, truth),
            "recent": log_loss(p[recent], truth[recent]),
            "calibration": p.sum() / truth.sum(),
        }
    return pd.DataFrame(found).T


def with_gaps(table: pd.DataFrame, suffix: str = "") -> pd.DataFrame:
    naive, oracle = table.loc[f"naive{suffix}"], table.loc[f"oracle{suffix}"]
    return table.assign(
        **{f"{key} gap{suffix}": (naive[key] - table[key]) / (naive[key] - oracle[key]) for key in ("loss", "recent")}
    )


def methods() -> None:
    variants: dict[str, dict[str, Any]] = {
        name: {"method": name} for name in ("dfm", "dfm-exponential", "naive", "oracle")
    }
    variants |= {
        f"{name} τ={tau}": {"method": name, "tau_days": tau} for name in ("ulc", "fsiw") for tau in (14, 21, 28)
    }
    variants |= {f"{name}, 21 days": PAPER_TRAINING | {"method": name} for name in ("naive", "oracle")}
    tables = [compare(Lab(World(seed, days=82)), range(75, 76), variants) for seed in range(3)]
    gaps = [with_gaps(with_gaps(table), ", 21 days") for table in tables]
    print(
        (sum(gaps) / 3).round(4).to_string(),
        "\ndfm by seed:\n",
        pd.DataFrame([g.loc["dfm"] for g in gaps]).round(4).to_string(),
    )
    print("Of the mean losses:\n", with_gaps(sum(tables) / 3).round(4).to_string())


def paper() -> None:
    variants = {name: PAPER_TRAINING | {"method": name} for name in PAPER_METHODS}
    print(with_gaps(compare(Lab(World(days=60)), range(53, 60), variants)).round(4).to_string())


def tuning() -> None:
    """Gap closed against the default's own naive and oracle, on one test day of each world."""
    variants: dict[str, dict[str, Any]] = {"default": {}, "naive": {"method": "naive"}, "oracle": {"method": "oracle"}}
    variants |= {f"half-life {days}": {"half_life_days": days} for days in (7, 14, 28)} | {
        "delay_l2 × 10": {"delay_l2": 110.0}
    }
    labs = ((name, Lab(World(days=53, **changes))) for name, changes in WORLDS.items())
    print(
        pd.DataFrame({name: with_gaps(compare(lab, range(46, 47), variants))["loss gap"] for name, lab in labs})
        .round(3)
        .to_string()
    )


def convergence() -> None:
    """Passes to a relative gap of 1e-4 at the paper's size, cold and from yesterday's model."""
    lab, starts = Lab(World(days=46, clicks_per_day=133_334, wide=True)), {}
    for name, day in [("cold", 45), ("warm", 46)]:
        trace = np.array(lab.train(day, starts).fit.trace)
        show(name, {"to 1e-4": int(np.argmax(trace - trace[-1] <= 1e-4 * trace[-1])) + 1, "to converge": len(trace)})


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
