"""The reports of `evaluate` and `backtest`, and the sentences that open them."""

import itertools
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from adspark.report.page import COLOURS, image, new_plot, render

Metrics = dict[str, Any]
Colours = dict[str, str]  # by method, so that each keeps one throughout a page
_MOST_ROWS = 25
_HARDLY_ANY_UNSEEN = 0.02  # of the conversions: less than a week of clicks can show
_LEAST_IN_BIN = 5  # expected conversions


def evaluation(measured: Metrics, trace: list[float], remarks: Sequence[str] = ()) -> str:
    method = measured["method"]
    return render(
        "evaluation.html",
        m=measured,
        verdict=[
            calibration_sentence(method, measured),
            *_revenue_sentence(measured),
            *remarks,
            *_left_out_sentence(measured["clicks_not_known"]),
            *_campaign_sentence(measured["campaigns"]),
        ],
        advertisers=_at_stake(measured["advertisers"])[:_MOST_ROWS],
        campaigns=_at_stake(measured["campaigns"])[:_MOST_ROWS],
        reliability=_reliability({method: measured["reliability"]}, {}),
        convergence=_convergence({method: trace}, {}),
    )


def backtest(measured: Metrics) -> str:
    results, delays = measured["methods"], measured["delays"]
    ranked = sorted(results, key=lambda name: results[name]["overall"]["log_loss"] or 0)
    best = next(name for name in ranked if name != "oracle")
    asked = measured["reference"]
    shown = {name: results[name] for name in dict.fromkeys([asked, best, "naive", "oracle"])}
    colours = dict(zip(dict.fromkeys([*shown, *ranked]), itertools.cycle(COLOURS)))
    curves = {"All clicks": delays["overall"]} if delays["overall"] else {}
    curves |= {f"Campaign {name[:40]}": curve for name, curve in delays["campaigns"].items()}
    return render(
        "backtest.html",
        m=measured,
        ranked=ranked,
        best=best,
        feature_verdict=feature_verdict,
        verdict=backtest_verdict(measured),
        campaigns=_at_stake(results[asked]["campaigns"])[:_MOST_ROWS],
        ages=list(results[asked]["campaign_ages"].items()),
        of_sales={
            title: sorted(
                ((name, results[name][key]) for name in results), key=lambda row: row[1]["tweedie_deviance"] or 0
            )
            for key, title in [("revenue", "Revenue"), ("net_conversions", "All conversions")]
            if key in results[best]
        },
        gaps=_gaps({name: results[name]["overall"] for name in ranked if name != "constant"}),
        reliability=_reliability({name: result["reliability"] for name, result in shown.items()}, colours),
        by_age=_by_age({name: result["campaign_ages"] for name, result in shown.items()}, colours),
        delays={title: _delays(title, delays["days"], curve["shares"], colours) for title, curve in curves.items()},
        new_share=_new_share(measured["new_campaign_share"]),
        convergence=_convergence({name: results[name]["first_trace"] for name in ranked}, colours),
    )


def backtest_verdict(measured: Metrics) -> list[str]:
    """Every difference that it calls clear is outside a paired 95% interval."""
    overall = {name: result["overall"] for name, result in measured["methods"].items() if name != "oracle"}
    reference, best = measured["reference"], min(overall, key=lambda name: overall[name]["log_loss"] or 0)
    if not overall[best]["conversions"]:
        return ["No test click converted, so these days can't compare methods. Use more days."]
    unclear = [
        name
        for name, cell in overall.items()
        if name != reference and abs(cell["excess_log_loss"]) <= cell["excess_log_loss_ci95"]
    ]
    if best == reference and not unclear:
        lines = [
            f"Use {best}: its log loss is clearly the lowest" + (", bar the oracle's." if len(overall) > 1 else ".")
        ]
    elif best == reference:
        lines = [f"{best} has the lowest log loss, but these days can't tell it from {', '.join(unclear)}."]
    elif best in unclear or reference == "oracle":
        lines = [f"{best} has the lowest log loss, but these days can't tell it from {reference}. Use more days."]
    else:
        lines = [f"Prefer {best} to {reference}: its log loss is clearly lower, and the lowest of all."]
    cell, recent = overall[best], measured["methods"][best]["recent"]
    if best != "naive" and cell["gap_closed"] is not None and cell["gap_closed_ci95"] < 0.5:
        sure = recent["gap_closed"] is not None and recent["gap_closed_ci95"] < 0.5
        lines.append(
            f"It closes {cell['gap_closed']:.0%} (± {cell['gap_closed_ci95']:.0%}) of the gap between naive and the "
            "oracle" + (f", and {recent['gap_closed']:.0%} on recent campaigns." if sure else ".")
        )
    lines.append(
        " ".join(
            calibration_sentence(name, overall[name])
            for name in dict.fromkeys([reference if reference in overall else best, best, "naive"])
        )
    )
    if (unseen := measured["share_unseen"]) is not None and unseen < _HARDLY_ANY_UNSEEN:
        lines.append(
            f"Delay hardly matters in this log: conversions come so soon that ignoring it lowers bids by about "
            f"{unseen:.1%}. Any difference between the methods is mostly in how they follow change."
        )
    lines += _feature_sentences(measured["features"]) if measured["features"] else []
    late, attributed = (measured["conversions_read"][status] for status in ("too_late", "attributed"))
    if late > max(attributed / 10, 10):
        lines.append(
            f"Of the conversions matched to the clicks read, {late / (late + attributed):.0%} came after the "
            f"{measured['window_days']:g}-day window and count as none. If they matter, raise attribution.window_days."
        )
    return lines


def _feature_sentences(study: Metrics) -> list[str]:
    lines = []
    if paying := [each["fields"] for each in study["new_crosses"] if each["gain"] > each["gain_ci95"]]:
        lines.append(
            f"A further cross would pay. Add to features.crosses: {json.dumps(paying, ensure_ascii=False)[1:-1]}."
        )
    if harmful := [" × ".join(each["fields"]) for each in study["in_use"] if each["gain"] < -each["gain_ci95"]]:
        lines.append(f"The model is clearly better without any one of these: {', '.join(harmful)}.")
    return lines


def feature_verdict(entry: Metrics) -> str:
    return "unclear" if abs(entry["gain"]) <= entry["gain_ci95"] else "helps" if entry["gain"] > 0 else "harms"


def calibration_sentence(method: str, cell: Metrics) -> str:
    is_chance = (cell["calibration_low"] or 0) <= 1 <= (cell["calibration_high"] or math.inf)
    chance = ", which is within chance" if is_chance else ""
    if cell["calibration"] is None:
        predicted = f"{method} predicts {cell['predicted_conversions']:,.1f}"
        return f"None of the {cell['clicks']:,} clicks converted, where {predicted}{chance}."
    error = cell["calibration"] - 1
    return f"{method} predicts {abs(error):.1%} too {'many' if error > 0 else 'few'} conversions{chance}."


def _revenue_sentence(measured: Metrics) -> list[str]:
    cell = measured.get("revenue")
    if not cell or cell["calibration"] is None:
        return []
    error = cell["calibration"] - 1
    chance = ", which is within chance" if abs(error) <= cell["calibration_ci95"] else ""
    return [f"It predicts {abs(error):.1%} too {'much' if error > 0 else 'little'} revenue{chance}."]


def _left_out_sentence(clicks: int) -> list[str]:
    return [f"{clicks:,} clicks were not judged, because part of their window is open or not known."] * bool(clicks)


def _campaign_sentence(campaigns: Metrics) -> list[str]:
    if len(campaigns) < 2:
        return []
    name, cell = _at_stake(campaigns)[0]
    return [
        f"Most is at stake in campaign {name[:80] or '(none)'}: {cell['predicted_conversions']:,.0f} conversions "
        f"predicted, {cell['conversions']:,.0f} actual."
    ]


def _at_stake(cells: Metrics) -> list[tuple[str, Metrics]]:
    return sorted(cells.items(), key=lambda item: -abs(item[1]["predicted_conversions"] - item[1]["conversions"]))


def _pooled(bins: list[Metrics]) -> np.ndarray:
    """Rows of clicks, predicted and actual conversions. Neighbouring bins are joined until each says something."""
    pools: list[np.ndarray] = []
    held = np.zeros(3)
    for cell in bins:
        held = held + cell["clicks"] * np.array([1, cell["predicted_rate"] or 0, cell["rate"] or 0])
        if held[0] >= 30 and held[1] >= _LEAST_IN_BIN:
            pools, held = [*pools, held], np.zeros(3)
    return np.array([*pools[:-1], sum(pools[-1:], held)])


def _reliability(curves: dict[str, list[Metrics]], colours: Colours) -> str:
    axes = new_plot("Predicted rate", "Actual rate", "Reliability")
    for name, bins in curves.items():
        clicks, predicted, actual = _pooled(bins).T
        axes.plot(predicted / clicks, actual / clicks, ".-", label=name, color=colours.get(name))
    top = max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot([0, top], [0, top], color="#8c959f", linestyle=":", zorder=1)
    return image(axes)


def _gaps(cells: Metrics) -> str | None:
    cells = {name: cell for name, cell in reversed(cells.items()) if cell["gap_closed"] is not None}
    if not any(0 < cell["gap_closed_ci95"] < 0.5 for name, cell in cells.items() if name != "oracle"):
        return None  # it would show only noise
    axes = new_plot("From naive (0%) to the oracle (100%)", "", "Gap closed")
    values, errors = ([cell[key] for cell in cells.values()] for key in ("gap_closed", "gap_closed_ci95"))
    labels = [name if -1 <= value <= 2 else f"{name} ({value:.0%})" for name, value in zip(cells, values, strict=True)]
    axes.barh(labels, values, 0.6, xerr=errors, color=COLOURS[0], ecolor="#24292f")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlim(max(axes.get_xlim()[0], -1), max(min(axes.get_xlim()[1], 2), 1))
    return image(axes)


def _by_age(curves: dict[str, Metrics], colours: Colours) -> str | None:
    if not any(curves.values()):
        return None
    axes = new_plot("Campaign's age", "Predicted ÷ actual", "Calibration by campaign age")
    for name, cells in curves.items():
        values = np.array([cell["calibration"] for cell in cells.values()], float)
        axes.plot(list(cells), values, "o-", label=name, color=colours[name])
    axes.axhline(1, color="#8c959f", linestyle=":")
    return image(axes)


def _delays(title: str, days: list[float], shares: dict[str, list[float]], colours: Colours) -> str:
    axes = new_plot("Days since the click", "Share of conversions", title)
    for name, values in shares.items():
        axes.plot(days, values, "." if name == "observed" else "-", label=name, color=colours.get(name, "#24292f"))
    axes.set_ylim(0, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return image(axes)


def _new_share(days: list[Metrics]) -> str | None:
    if not days:
        return None
    axes = new_plot("", "Share of clicks", f"Campaigns launched since {days[0]['day'][:10]}")
    axes.plot([day["day"][5:10] for day in days], [day["share"] for day in days], ".-")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(bottom=0)
    return image(axes)


def _convergence(traces: dict[str, list[float]], colours: Colours) -> str:
    axes = new_plot("Pass over the data", "Objective above its final value", "Convergence")
    for name, trace in traces.items():
        above = np.array(trace) - trace[-1]
        axes.plot(np.flatnonzero(above > 0) + 1, above[above > 0], label=name, color=colours.get(name))
    if any(trace[0] > trace[-1] for trace in traces.values()):
        axes.set_yscale("log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return image(axes)
