"""What a policy must show, on sets that neither it nor the current one has seen. It needs no Spark.

IPS judges a policy only where the log made its choices, and only roughly where it seldom did. So the click model that
the policy follows is judged as well, on the displayed candidates, which every log has.
"""

import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from adspark.maths import off_policy
from adspark.maths.dataset import Block, Dataset

NEW, CURRENT, LOGGING, UNIFORM = "new", "current", "logging", "uniform"
# Relative. A large log makes even a trifle clear, such as exploring a little differently.
_MOST_LOSS_INCREASE, _MOST_IPS_DECREASE = 0.01, 0.05
_LEAST_OWN_ESTIMATE = 0.9  # of a rival's: below what a policy gives up to explore


class Judgement(NamedTuple):
    objections: list[str]
    findings: list[str]


class _Sums(NamedTuple):
    """Over the sets, by their weights unless they are counts. `p` is the new model's, and `q` the current one's."""

    click_count: float
    weight: float
    clicks: float
    p: float
    q: float
    log_p: float
    log_p_squared: float
    log_p_of_clicks: float
    loss_of_q: float
    extra_loss: float
    extra_loss_squared: float
    direct: float
    logging_direct: float


def judge(sets: Dataset, has_current: bool, max_mean_shift: float, more_exploring: float = 0.0) -> Judgement:
    """A block is as for `off_policy.measure`, with the new model's `p_click`, and perhaps `current_p_click`.

    `more_exploring` is the share of its choices that the user has newly given up to exploration.
    """
    rivals = [*[CURRENT] * has_current, LOGGING]
    sums = _Sums(*sets.aggregate(_summed, operator.add))
    results = off_policy.measure(sets, [NEW, *rivals, UNIFORM]) if sums.weight else {}
    if results and (reason := off_policy.unsound(results)):
        return Judgement([f"It can't be judged. {reason}"], [])
    if sums.click_count < off_policy.LEAST_CLICKS:
        reason = f"It can't be judged: the sets that it has not seen hold only {sums.click_count:.0f} clicks."
        return Judgement([reason], []) if has_current else Judgement([], [reason])

    objections, findings = _of_click_model(sums, has_current, max_mean_shift), []
    if sums.direct < (_LEAST_OWN_ESTIMATE - more_exploring) * sums.logging_direct:
        fewer = 1 - sums.direct / sums.logging_direct
        objections.append(f"By its own click model, it gets {fewer:.0%} fewer clicks than the log.")
    for name in rivals:
        rival = results[name]
        lead = f"{rival['lead']:+.5f} ({rival['lead_low']:+.5f} to {rival['lead_high']:+.5f})"
        if rival["lead_is_clear"] and rival["lead"] < -(_MOST_IPS_DECREASE + more_exploring) * rival["ips"]:
            objections.append(f"Its IPS is below the {name} policy's: its lead is {lead}.")
        elif results[NEW]["is_supported"] and rival["is_supported"]:
            findings.append(f"Its lead in IPS over the {name} policy is {lead}.")
        else:
            findings.append(
                f"IPS can't judge it against the {name} policy, because the log hardly ever makes the choices of one "
                "of them. Only its click model was judged."
            )
    return Judgement(objections, findings)


def _of_click_model(sums: _Sums, has_current: bool, max_mean_shift: float) -> list[str]:
    objections = []
    mean = sums.log_p / sums.weight
    variance = max(sums.log_p_squared / sums.weight - mean**2, 1e-12)
    if sums.log_p_of_clicks / sums.clicks - mean < -off_policy.Z99 * np.sqrt(variance / sums.click_count):
        objections.append("Its click model runs against the clicks: what it rates higher is clicked less.")
    if not has_current:
        return objections
    if sums.extra_loss > max(_MOST_LOSS_INCREASE * sums.loss_of_q, off_policy.Z99 * np.sqrt(sums.extra_loss_squared)):
        objections.append(f"Its log loss is {sums.extra_loss / sums.loss_of_q:.1%} above the current model's.")
    # A shift is supported unless the clicks are likelier at the current level, by Poisson's likelihood.
    shift = sums.p / sums.q - 1
    support = sums.clicks * np.log(sums.p / sums.q) - (sums.p - sums.q)
    if abs(shift) > max_mean_shift and support < 0:
        objections.append(
            f"Its mean p_click is {shift:+.1%} off the current model's, which is nearer the clicks "
            "(gate.max_mean_shift)."
        )
    return objections


def _summed(blocks: Iterable[Block], _: None) -> np.ndarray:
    return sum((np.array([term.sum() for term in _terms(block)]) for block in blocks), np.zeros(len(_Sums._fields)))


def _terms(sets: Block) -> list[np.ndarray]:
    y, s = sets["clicked"].astype(bool), sets["weight"]
    p, q = (np.clip(sets.get(name, sets["p_click"]), 1e-15, 1 - 1e-15) for name in ("p_click", "current_p_click"))
    loss_of_p, loss_of_q = (-s * np.log(np.where(y, each, 1 - each)) for each in (p, q))
    extra, log_p = loss_of_p - loss_of_q, np.log(p)
    of_clicks = [y, s, s * y, s * p, s * q, s * log_p, s * log_p**2, s * y * log_p]
    return [*of_clicks, loss_of_q, extra, extra**2, s * sets[f"{NEW}_direct"], s * sets[f"{LOGGING}_direct"]]
