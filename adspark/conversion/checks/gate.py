"""Whether the conversions support a new model's shift from the current one."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adspark.config.checks import Gate

SUMS = ("weight", "seen", "new", "current", "shift", "new_loss", "current_loss", "gain_squared")
_LEAST_CONVERSIONS = 200  # the recent clicks reach back until they have these, which tell a shift of a fifth
SUPPORT = 2.0  # in log-likelihood: about seven to one
_CLEARLY = 3.0  # standard deviations


class Judgement(NamedTuple):
    figures: dict[str, Any]
    objections: list[str]

    def describe(self) -> str:
        f = self.figures
        favoured = "the new one" if f["recent_evidence"] >= 0 else "the current one"
        return (
            f"Against the current model: mean prediction {f['mean_shift']:+.1%}, a click's by {f['click_shift']:.1%} "
            f"on average, log loss {f['loss_increase']:+.2%}. The last {f['recent_days']:g} days' "
            f"{f['conversions']:,.0f} conversions favour {favoured}, by {abs(f['recent_evidence']):.1f} in "
            "log-likelihood."
        )


def judge(by_age: pd.DataFrame, step_days: float, limits: Gate) -> Judgement:
    """`by_age` has the SUMS of the clicks in each step of age. The losses are of "has converted by now".

    A shift within the limits needs no support, nor does one that the counts' own noise would give. A larger one must
    explain the conversions better than the current model does, so a real change can't be refused for long.
    """
    so_far = by_age.sort_index().cumsum()
    whole = so_far.iloc[-1]
    is_enough = ((so_far.index + 1) * step_days >= limits.recent_days * 0.999) & (so_far["seen"] >= _LEAST_CONVERSIONS)
    last = so_far.index[is_enough][0] if is_enough.any() else so_far.index[-1]
    recent = so_far.loc[last]

    mean_shift, click_shift = recent["new"] / recent["current"] - 1, recent["shift"] / recent["current"]
    gain, whole_gain = (sums["current_loss"] - sums["new_loss"] for sums in (recent, whole))
    noise = _CLEARLY / np.sqrt(max(whole["seen"], 1))
    is_supported, is_contradicted = max(gain, whole_gain) > SUPPORT, max(gain, whole_gain) < -SUPPORT

    def is_refused(shift: float, limit: float) -> bool:
        return shift > limit + (noise / 2 if is_contradicted else noise) and not is_supported

    objections = []
    unsupported = "and the conversions don't support that"
    if is_refused(abs(mean_shift), limits.max_mean_shift):
        objections.append(
            f"Its mean prediction is {mean_shift:+.1%} off the current model's, {unsupported} (gate.max_mean_shift)."
        )
    if is_refused(click_shift, limits.max_click_shift):
        objections.append(
            f"It moves a click's prediction by {click_shift:.1%} on average, {unsupported} (gate.max_click_shift)."
        )
    increase = -gain / recent["current_loss"]
    if increase > limits.max_loss_increase and -gain > _CLEARLY * np.sqrt(recent["gain_squared"]) and whole_gain < 0:
        objections.append(
            f"Its log loss on the conversions seen so far is {increase:.1%} above the current model's "
            "(gate.max_loss_increase)."
        )
    figures = {
        "recent_days": (last + 1) * step_days,
        "conversions": recent["seen"],
        "mean_shift": mean_shift,
        "click_shift": click_shift,
        "loss_increase": increase,
        "recent_evidence": gain,
        "history_evidence": whole_gain,
    }
    return Judgement({name: float(value) for name, value in figures.items()}, objections)
