"""The report of `placement evaluate`, and the sentences that open it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adspark.report.page import image, new_plot, render

ESTIMATORS = {"ips": "IPS", "snips": "SNIPS", "clipped_ips": "Clipped IPS", "doubly_robust": "Doubly robust"}


def evaluation(measured: dict[str, Any], remarks: Sequence[str] = ()) -> str:
    axes = new_plot("", "Click rate", "Estimates, with 99% intervals", (7.5, 3.3))
    for k, (name, cell) in enumerate(measured["policies"].items()):
        values, errors = (np.array([cell[f"{key}{end}"] for key in ESTIMATORS], float) for end in ("", "_ci99"))
        axes.errorbar(np.arange(len(ESTIMATORS)) + 0.15 * (k - 1), values, errors, fmt="o", capsize=3, label=name)
    axes.set_xticks(range(len(ESTIMATORS)), ESTIMATORS.values())
    axes.set_ylim(bottom=0)
    return render(
        "placement.html",
        m=measured,
        verdict=[*measured["verdict"], *remarks],
        estimators=ESTIMATORS,
        estimates=image(axes),
    )


def verdict(measured: dict[str, Any]) -> list[str]:
    lines, own = [], measured["policies"]["policy"]
    for name in ("logging", "uniform"):
        other = measured["policies"][name]
        rates = (
            f"a click rate of {own['ips']:.3%} against {other['ips']:.3%} by IPS "
            f"({100 * other['lead']:+.3f} ± {100 * other['lead_ci99']:.3f} points)"
        )
        if not other["lead_is_clear"]:
            lines.append(f"This log can't tell the policy from the {name} policy: {rates}.")
        else:
            lines.append(f"The policy is {'better' if other['lead'] > 0 else 'worse'} than the {name} policy: {rates}.")
    if not own["enough_data"]:
        lines.append(
            f"Its effective sample size is only {own['effective_sample_size']:,.0f} sets, so even the intervals may be "
            "too narrow. Use a longer log."
        )
    if own["effective_clicks"] < 30 and own["largest_share"] is not None:
        lines.append(f"One click alone carries {own['largest_share']:.0%} of its estimate.")
    if abs(own["mean_weight"] - 1) > max(own["mean_weight_ci99"], 0.1):
        lines.append(
            f"Its mean weight is {own['mean_weight']:.2f}, and should be 1. Either it chooses candidates that the log "
            "hardly ever shows, or the propensities are wrong: don't rely on IPS."
        )
    if measured.get("surplus_scores"):
        lines.append(
            f"{measured['surplus_scores']:,} sets have one score more than they have candidates, as in the "
            "organisers' own file. It counts in the softmax, as it does for their grader."
        )
    return lines
