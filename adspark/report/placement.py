"""The report of `placement evaluate`, and the sentences that open it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from adspark.maths.off_policy import unsound
from adspark.report.page import image, new_plot, render

ESTIMATORS = {"ips": "IPS", "snips": "SNIPS", "clipped_ips": "Clipped IPS", "doubly_robust": "Doubly robust"}
_FEW_CLICKS = 30
_SAME = 1e-4  # of a click rate: rounding in the logged propensities makes smaller differences
_HEADROOM = 4  # times the highest estimate: an interval that goes further runs off the plot, and is in the table


def evaluation(measured: dict[str, Any], remarks: Sequence[str] = ()) -> str:
    axes = new_plot("", "Click rate", "Estimates, with 99% intervals", (7.5, 3.3))
    for k, (name, cell) in enumerate(measured["policies"].items()):
        value, low, high = (
            np.array([cell[f"{key}{end}"] for key in ESTIMATORS], float) for end in ("", "_low", "_high")
        )
        places, errors = np.arange(len(ESTIMATORS)) + 0.15 * (k - 1), np.abs([value - low, high - value])
        axes.errorbar(places, value, errors, fmt="o", capsize=3, label=name)
    axes.set_xticks(range(len(ESTIMATORS)), ESTIMATORS.values())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    highest = max(cell[key] or 0 for cell in measured["policies"].values() for key in ESTIMATORS)
    axes.set_ylim(0, min(axes.get_ylim()[1], _HEADROOM * highest) if highest > 0 else None)
    return render(
        "placement.html",
        m=measured,
        verdict=[*measured["verdict"], *remarks],
        estimators=ESTIMATORS,
        estimates=image(axes, loc="upper left", bbox_to_anchor=(1, 1)),
    )


def verdict(measured: dict[str, Any]) -> list[str]:
    """What keeps the log from judging comes first, and then no comparison is made."""
    policies, own = measured["policies"], measured["policies"]["policy"]
    lines = [measured["caveat"]] if measured.get("caveat") else []
    if reason := unsound(policies):
        return [f"This log can't judge any policy. {reason}", *lines]
    if not own["is_supported"]:
        return [
            f"This log can't judge the policy: at least {own['unsupported']:.0%} of its choices are ones that the log "
            f"hardly ever makes (its mean weight is {own['mean_weight']:.2f}, not 1). Either the logging policy did "
            "not explore, or the propensities are too large.",
            *lines,
        ]
    logs_uniformly = math.isclose(policies["logging"]["ips"], policies["uniform"]["ips"], rel_tol=_SAME)
    for name in ["logging"] if logs_uniformly else ["logging", "uniform"]:
        other = policies[name]
        lead, low, high = (100 * other[f"lead{end}"] for end in ("", "_low", "_high"))
        rates = (
            f"a click rate of {own['ips']:.3%} against {other['ips']:.3%} by IPS "
            f"({lead:+.3f} points, from {low:+.3f} to {high:+.3f})"
        )
        if max(abs(other["lead_low"]), abs(other["lead_high"])) < _SAME * own["ips"]:
            lines.append(
                f"The policy chooses as the {name} policy does, so both have a click rate of {own['ips']:.3%}."
            )
        elif not other["lead_is_clear"]:
            lines.append(f"This log is too small to tell which is better, the policy or the {name} policy: {rates}.")
        else:
            lines.append(f"The policy is {'better' if other['lead'] > 0 else 'worse'} than the {name} policy: {rates}.")
    if logs_uniformly:
        lines.append("The logging policy has the same click rate as a uniform choice.")
    if own["effective_clicks"] < _FEW_CLICKS and own["largest_share"] is not None:
        lines.append(f"One click carries {own['largest_share']:.0%} of its estimate. The intervals allow for that.")
    if measured.get("has_slots"):
        lines.append("Each slot is judged by itself, as if an item could be shown in several at once.")
    if measured.get("surplus_scores"):
        lines.append(
            f"{measured['surplus_scores']:,} sets have one score more than they have candidates, as in the "
            "organisers' own file. It counts in the softmax, as it does for their grader."
        )
    return lines
