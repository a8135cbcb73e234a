"""Negative log-likelihoods as functions of a row's margins. A loss never sees the features.

Every kernel has the signature `(constants, shape, margins, label, time, weight, gaps, losses, d_margins, d_shape)`:

    constants  float64[]      fixed numbers, such as bucket edges
    shape      float64[S]     learned parameters that all rows share
    margins    float32[n, 4]  column 0 is the logit of p, the probability of converting
    label      float32[n]     1 if converted, 0 if pending; or a soft label, or an amount, where a kernel says so
    time       float32[n]     in days: the delay if converted, else the time elapsed since the click
    weight     float32[n]
    gaps       float32[n, 2]  in days: from when to when a conversion would have gone unseen. It may have no rows.

It writes each row's weighted loss and margin derivatives, and adds to `d_shape`. With f the delay's density and
S its survival function, a converted click has likelihood p·f(d), and a pending one 1 − p + p·S(e).
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adspark.maths.compiled import compiled

LANES = 4  # a row's margins fill one SIMD register
VALUE_CAP = 5.0  # times its mean, which under 2% of orders exceed if their logarithm has a deviation of 1
VALUE_FAR = 25.0  # and one in 10,000 this
_LIMIT = 30.0  # delay margins are clamped here, far beyond any fit, so that exp stays finite

_compiled = compiled(fastmath={"reassoc", "contract", "arcp", "nsz"})


@_compiled
def _softplus_and_sigmoid(x: float) -> tuple[float, float]:
    small = math.exp(-abs(x))
    return max(x, 0.0) + math.log(1.0 + small), (1.0 if x > 0.0 else small) / (1.0 + small)


@_compiled
def _bucket_of(time: float, edges: np.ndarray) -> int:
    """Buckets are [low, high), and the last takes all that is later."""
    bucket = 0
    for k in range(1, len(edges) - 1):
        bucket += time >= edges[k]
    return bucket


A = np.ndarray


@_compiled
def _logistic(
    edges: A, shape: A, margins: A, label: A, time: A, weight: A, gaps: A, losses: A, d_margins: A, d_shape: A
) -> None:
    """Logistic regression, also on soft labels. Given edges, each bucket of `time` has a bias of its own."""
    for i in range(len(label)):
        logit, k = np.float64(margins[i, 0]), _bucket_of(time[i], edges)
        if len(shape):
            logit += shape[k]
        softplus, p = _softplus_and_sigmoid(logit)
        losses[i] = weight[i] * (softplus - label[i] * logit)
        d_margins[i, 0] = weight[i] * (p - label[i])
        if len(shape):
            d_shape[k] += weight[i] * (p - label[i])


@_compiled
def _exponential(
    _: A, shape: A, margins: A, label: A, time: A, weight: A, gaps: A, losses: A, d_margins: A, d_shape: A
) -> None:
    """Chapelle's equations 15–17: margin 1 is log λ.

    1 − p + p·S = (1 + exp(logit − λe)) / (1 + exp(logit)), and the posterior p·S / (1 − p + p·S) that a pending
    click will convert is sigmoid(logit − λe).
    """
    for i in range(len(label)):
        logit, log_rate = np.float64(margins[i, 0]), min(max(np.float64(margins[i, 1]), -_LIMIT), _LIMIT)
        exposure = math.exp(log_rate) * time[i]
        softplus, p = _softplus_and_sigmoid(logit)
        if label[i] > 0:
            loss, posterior = softplus - logit - log_rate + exposure, 1.0
        else:
            softplus_left, posterior = _softplus_and_sigmoid(logit - exposure)
            loss = softplus - softplus_left
        losses[i] = weight[i] * loss
        d_margins[i, 0] = weight[i] * (p - posterior)
        d_margins[i, 1] = weight[i] * (posterior * exposure - label[i]) * (abs(log_rate) < _LIMIT)


@_compiled
def _expected(
    _: A, shape: A, margins: A, label: A, time: A, weight: A, gaps: A, losses: A, d_margins: A, d_shape: A
) -> None:
    """EM's expected loss for the exponential model (equation 13). Margins 2 and 3 are the previous step's 0 and 1.

    They give the posterior, with the normaliser that equation 10 lacks, and get no derivative.
    """
    for i in range(len(label)):
        posterior = 1.0
        if label[i] == 0:
            before = math.exp(min(np.float64(margins[i, 3]), _LIMIT)) * time[i]
            posterior = _softplus_and_sigmoid(margins[i, 2] - before)[1]
        logit, log_rate = np.float64(margins[i, 0]), min(max(np.float64(margins[i, 1]), -_LIMIT), _LIMIT)
        exposure = posterior * math.exp(log_rate) * time[i]
        softplus, p = _softplus_and_sigmoid(logit)
        losses[i] = weight[i] * (softplus - posterior * logit - label[i] * log_rate + exposure)
        d_margins[i, 0] = weight[i] * (p - posterior)
        d_margins[i, 1] = weight[i] * (exposure - label[i]) * (abs(log_rate) < _LIMIT)


@_compiled
def _bucketed(
    edges: A, shape: A, margins: A, label: A, time: A, weight: A, gaps: A, losses: A, d_margins: A, d_shape: A
) -> None:
    """A delay that ends at the window: a softmax π over buckets, uniform inside each.

    Bucket 0 ("at once") has logit shape[0] + margin 1. Bucket k > 0 has shape[k] + margin 2 · slope[k], with slopes
    evenly spaced from −1 to 1, so that their exponentials are a geometric series and cost one exp.

    With r the distribution over buckets given what was seen (the delay's own bucket, or π beyond the elapsed time
    and inside the gap) and q the posterior of converting, the derivatives are p − q for the logit and
    q·(π − r) for the buckets' logits.
    """
    count = len(shape)
    slope = np.linspace(-1.0, 1.0, count - 1)
    bias = np.maximum(shape - shape.max(), -10 * _LIMIT)
    base, log_width = np.exp(bias), np.log(edges[1:] - edges[:-1])
    mass, unseen = np.empty(count), np.empty(count)
    for i in range(len(label)):
        logit, t = np.float64(margins[i, 0]), time[i]
        small = math.exp(-abs(logit))
        yes, no = (1.0, small) if logit > 0.0 else (small, 1.0)  # in the ratio p : 1 − p
        p = yes / (yes + no)
        has_gap = len(gaps) > 0 and label[i] == 0 and gaps[i, 1] > gaps[i, 0]
        if label[i] == 0 and t >= edges[count] and not has_gap:
            losses[i] = weight[i] * (max(logit, 0.0) + math.log(1.0 + small))
            d_margins[i, 0], d_margins[i, 1], d_margins[i, 2] = weight[i] * p, 0.0, 0.0
            continue
        at_once = min(max(np.float64(margins[i, 1]), -_LIMIT), _LIMIT)
        tilt = min(max(np.float64(margins[i, 2]), -_LIMIT), _LIMIT)
        own = _bucket_of(t, edges)
        step, power = math.exp(tilt * 2.0 / (count - 2)), 1.0  # all masses carry a common factor exp(tilt)
        mass[0] = total = base[0] * math.exp(at_once + tilt)
        for k in range(1, count):
            mass[k] = base[k] * power
            power *= step
            total += mass[k]
        for k in range(count):  # the mass of the delays that agree with what was seen
            unseen[k] = mass[k] if k > own and label[i] == 0 else 0.0
        if label[i] > 0:
            unseen[own] = left = mass[own]
            loss, posterior = max(-logit, 0.0) + math.log((1.0 + small) * total / left) + log_width[own], 1.0
        else:
            unseen[own] = mass[own] * max(edges[own + 1] - t, 0.0) / (edges[own + 1] - edges[own])
            for k in range(count if has_gap else 0):
                overlap = min(gaps[i, 1], edges[k + 1], t) - max(gaps[i, 0], edges[k])
                unseen[k] += mass[k] * max(overlap, 0.0) / (edges[k + 1] - edges[k])
            left = max(unseen.sum(), 1e-300)
            survival = left / total
            loss = math.log((yes + no) / (no + yes * survival))
            posterior = yes * survival / (no + yes * survival)
        scale, share, r_share, d_tilt = weight[i] * posterior, 1.0 / total, 1.0 / left, 0.0
        d_at_once = scale * (mass[0] * share - unseen[0] * r_share)
        d_shape[0] += d_at_once
        for k in range(1, count):
            d = scale * (mass[k] * share - unseen[k] * r_share)
            d_shape[k] += d
            d_tilt += d * slope[k - 1]
        losses[i] = weight[i] * loss
        d_margins[i, 0] = weight[i] * (p - posterior)
        d_margins[i, 1] = d_at_once * (abs(at_once) < _LIMIT)
        d_margins[i, 2] = d_tilt * (abs(tilt) < _LIMIT)


@_compiled
def _gamma(
    edges: A, shape: A, margins: A, label: A, time: A, weight: A, gaps: A, losses: A, d_margins: A, d_shape: A
) -> None:
    """The mean μ of a value, which is the label, given its order's delay.

    log μ is margin 0, plus the bias of the delay's bucket, plus margin 1 · slope, with slopes evenly spaced from −1 to
    1. A repeat order has the window added to its time, and the last shape parameter to log μ.

    The loss is r + log μ, with r = value / μ, and so an order pulls on log μ with r − 1. From VALUE_CAP on, r is taken
    to be that. From VALUE_FAR on, the pull fades as 1/r: such an order says nothing of its features.
    """
    count = len(shape) - 1
    for i in range(len(label)):
        is_repeat = time[i] > edges[count]
        k = _bucket_of(time[i] - is_repeat * edges[count], edges)
        slope = 2.0 * k / (count - 1) - 1.0
        log_mean = np.float64(margins[i, 0]) + margins[i, 1] * slope + shape[k] + is_repeat * shape[count]
        log_ratio = math.log(max(label[i], 1e-30)) - log_mean
        pull = loss = math.exp(min(log_ratio, math.log(VALUE_CAP)))
        if log_ratio > math.log(VALUE_CAP):
            beyond = max(log_ratio - math.log(VALUE_FAR), 0.0)
            pull = 1.0 + (VALUE_CAP - 1.0) * math.exp(-beyond)
            loss += VALUE_CAP * (log_ratio - beyond - math.log(VALUE_CAP)) + beyond + VALUE_CAP - pull
        losses[i] = weight[i] * (loss + log_mean)
        d = weight[i] * (1.0 - pull)
        d_margins[i, 0], d_margins[i, 1] = d, d * slope
        d_shape[k] += d
        d_shape[count] += d * is_repeat


@_compiled
def _poisson(
    _: A, shape: A, margins: A, label: A, time: A, weight: A, gaps: A, losses: A, d_margins: A, d_shape: A
) -> None:
    """An amount, which is the label, with the mean time · exp(margin 0). It need not be a count."""
    for i in range(len(label)):
        log_factor = min(np.float64(margins[i, 0]), _LIMIT)
        mean = time[i] * math.exp(log_factor)
        losses[i] = weight[i] * (mean - label[i] * log_factor)
        d_margins[i, 0] = weight[i] * (mean - label[i])


class Family(NamedTuple):
    kernel: Any
    margins: int
    models_delay: bool = False
    rare_margins: int = 1  # how many of the margins a rare bucket has weights for
    shapes: int = 0  # shape parameters beside those of its time buckets
    is_of_amounts: bool = False  # margin 0 is then the logarithm of a mean, and not a logit


FAMILIES = {
    "logistic": Family(_logistic, 1),
    "exponential": Family(_exponential, 2, models_delay=True, rare_margins=2),
    "expected": Family(_expected, 4, rare_margins=4),
    "bucketed": Family(_bucketed, 3, models_delay=True),
    "gamma": Family(_gamma, 2, shapes=1, is_of_amounts=True),
    "poisson": Family(_poisson, 1, is_of_amounts=True),
}


class Evaluation(NamedTuple):
    losses: np.ndarray
    d_margins: np.ndarray
    d_shape: np.ndarray


@dataclass(frozen=True)
class Loss:
    """A family, and the edges in days of its time buckets if it has any: one shape parameter for each bucket."""

    name: str
    edges: tuple[float, ...] = ()

    @property
    def family(self) -> Family:
        return FAMILIES[self.name]

    @property
    def shapes(self) -> int:
        return max(len(self.edges) - 1, 0) + self.family.shapes

    def __call__(self, margins: A, shape: A, label: A, time: A, weight: A, gaps: A | None = None) -> Evaluation:
        if margins.shape[1] < LANES:
            margins = np.pad(margins, ((0, 0), (0, LANES - margins.shape[1])))
        result = Evaluation(np.empty(len(margins)), np.zeros(margins.shape, np.float32), np.zeros(self.shapes))
        # One array type whatever the caller holds, because each further type would be compiled again.
        given = margins, label, time, weight, np.zeros((0, 2)) if gaps is None else gaps
        columns = (np.require(column, np.float32, ["C", "W"]) for column in given)
        self.family.kernel(np.array(self.edges, float), np.array(shape, float), *columns, *result)
        return result

    def converted_by(self, margins: A, shape: A, days: A | float, gaps: A | None = None) -> A:
        """The probability of seeing a conversion within `days`: one minus the likelihood of still being pending."""
        ones = np.ones(len(margins))
        return -np.expm1(-self(margins, shape, 0 * ones, days * ones, ones, gaps).losses)


def delay_edges(window_days: float) -> tuple[float, ...]:
    """Buckets that widen with the delay and end at the window. Short windows get the 30-day ladder, shrunk."""
    ladder = np.array([1 / 24, 0.25, 1, 2, 4, 7, 10, 14, 21, 30, 45, 60, 90, 135, 200, 300]) * min(window_days / 7, 1)
    return (0.0, *(float(edge) for edge in ladder if edge < 0.85 * window_days), float(window_days))
