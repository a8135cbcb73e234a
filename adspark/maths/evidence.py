"""Learns the priors from the data (empirical Bayes).

Near a fit, the data's word on a parameter is like one measurement z of it, with precision h. If the field's parameters
have variance v, then z is normal with variance v + 1/h. That gives a likelihood for v, which is combined with a wide
prior around its default. So a field with much data gets its own variance, and one with little keeps the default.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from adspark.maths import drift
from adspark.maths.design import Design
from adspark.maths.priors import Priors

_DOUBT = 2.0  # the standard deviation of a variance's logarithm around its default
_SHARED_DOUBT = 1.5  # the same for the drift that all rows share, which a few epochs must tell from a holiday
_LOG_FACTORS = np.linspace(-9, 7, 65)  # on the default, that are tried
_LARGEST_RISE = 2.0  # of a variance's logarithm in one round: nested fields would each claim all that they share
_LARGEST_FALL = 3.0
# Every change costs passes. So a variance stays unless the new one is this much more likely, or this far off, in logs.
_WORTH_A_CHANGE, _LARGE_CHANGE = 1.0, 1.0
_PRECISION_BINS = 4  # to a unit of its logarithm
_TINY = 1e-9
_LEAST_OF_A_DAY = 0.01  # of a usual day's clicks. So few may be one bot's, or those of the log's first second.
# One bucket may move much more than its field does: a price is cut, or a page breaks. These are the further standard
# deviations of a day's step that it may have, and the chance of each.
_JUMPS, _CHANCES_OF_JUMPS = np.array([0.0, 0.05, 0.15, 0.45]), np.array([0.99, 0.005, 0.003, 0.002])


class Measured(NamedTuple):
    """Of some parameters."""

    scores: np.ndarray  # z·h
    precisions: np.ndarray  # h

    def log_likelihood(self, variances: np.ndarray) -> np.ndarray:
        """Of each row's measurements, for each of that row's variances, against a variance of zero."""
        spread = 1 + self.precisions[:, :, None] * variances[:, None, :]
        return (self.scores[:, :, None] ** 2 * variances[:, None, :] / spread - np.log(spread)).sum(axis=1) / 2


class Update:
    """One round. Each step replaces some of `priors`, and adds what that gains in log marginal likelihood to `gain`."""

    def __init__(
        self, design: Design, priors: Priors, default: Priors, optimum: np.ndarray, curvature: np.ndarray
    ) -> None:
        """`optimum` is under these priors, and `curvature` is the data's."""
        self.design, self.priors, self.default, self.gain = design, priors, default, 0.0
        self._optimum, noise = design.split(optimum), np.float32(priors.noise)
        penalty = priors.penalty(design)
        self._scores = design.split(optimum * (curvature + penalty) / noise)
        self._precisions = design.split(curvature / noise)

    def learn_means(self, is_learned: np.ndarray) -> None:
        """`is_learned` is by margin."""
        of_means = self.priors.of_means.copy()
        for k in np.flatnonzero(is_learned):
            parts = self._scores.means, self._precisions.means
            measured = Measured(*(np.append(each.common[:, k], each.rare[:, k : k + 1]) for each in parts))
            fields = self.design.fields[: len(measured.scores)]
            of_means[:, k] = self._by_field(fields, measured, of_means[:, k], self.default.of_means[:, k])
        self.priors = replace(self.priors, of_means=of_means)

    def learn_drift(self, of_shocks: np.ndarray, pulls: np.ndarray) -> None:
        """`of_shocks` has the data's curvature in each shock, and `pulls` minus its gradient, by margin."""
        self._learn_steps(Measured(self._scores.walks.astype(float), self._precisions.walks.astype(float)))
        for margin, curvature in enumerate(of_shocks.T):
            precisions = np.maximum(curvature / self.priors.noise, _TINY)
            self._learn_shared(margin, precisions, pulls[:, margin] / self.priors.noise)

    def _learn_steps(self, walks: Measured) -> None:
        """Most buckets keep their field's drift. One that has clearly jumped is allowed to."""
        design, priors = self.design, self.priors
        fields, before = design.fields[: design.drifting], priors.steps_by_position(design)
        factor = (before / priors.of_steps[fields])[:, None]  # so that a bucket that jumped doesn't speak for its field
        scaled = Measured((walks.scores * np.sqrt(factor)).ravel(), (walks.precisions * factor).ravel())
        of_steps = self._by_field(
            np.repeat(fields, walks.scores.shape[1]), scaled, priors.of_steps, self.default.of_steps
        )

        usual = of_steps[fields]
        possible = usual[:, None] + _JUMPS**2
        chances = softmax(walks.log_likelihood(possible) + np.log(_CHANCES_OF_JUMPS), axis=1)
        own = np.where(design.is_of_time[fields], 0, np.exp((chances * np.log(possible)).sum(axis=1)) - usual)
        both = np.column_stack([usual + priors.of_own_steps, usual + own])
        self.gain += float(np.abs(np.diff(walks.log_likelihood(both))).max())
        self.priors = replace(priors, of_steps=of_steps, of_own_steps=np.maximum(own, 0))

    def _by_field(self, fields: np.ndarray, measured: Measured, current: np.ndarray, default: np.ndarray) -> np.ndarray:
        """For each field, the posterior mean of its variance's logarithm. Alike precisions are pooled."""
        used = (measured.precisions > _TINY) & ~self.design.is_of_time[fields]
        precision, score = measured.precisions[used], measured.scores[used].astype(float)
        size = np.round(_PRECISION_BINS * np.log(precision)).astype(np.int64)
        size -= size.min(initial=0)
        sizes = int(size.max(initial=0)) + 1
        pool = fields[used].astype(np.int64) * sizes + size
        counts, precisions, squares = (
            np.bincount(pool, values, len(current) * sizes).reshape(len(current), sizes, 1)
            for values in (None, precision, score**2)
        )

        def log_posterior(log_factors: np.ndarray) -> np.ndarray:
            variance = (default[:, None] * np.exp(log_factors))[:, None, :]
            spread = 1 + precisions / np.maximum(counts, 1) * variance
            deviance = (counts * np.log(spread) - squares * variance / spread).sum(axis=1)
            return -(deviance + (log_factors / _DOUBT) ** 2) / 2

        before = np.log(current / default)
        step = softmax(log_posterior(_LOG_FACTORS[None, :]), axis=1) @ _LOG_FACTORS - before
        after = before + np.clip(step, -_LARGEST_FALL, _LARGEST_RISE) * (counts.sum(axis=(1, 2)) > 0)
        gains = np.diff(log_posterior(np.column_stack([before, after])))[:, 0]
        moves = (gains > _WORTH_A_CHANGE) | (np.abs(after - before) > _LARGE_CHANGE) | (current == default)
        self.gain += float(np.abs(gains[moves]).sum())
        return np.where(moves, default * np.exp(after), current)

    def _learn_shared(self, margin: int, precisions: np.ndarray, pulls: np.ndarray) -> None:
        """The shocks and the drift that all rows share compete to explain each day, so they are learned together.

        A day's level is one Newton step from the fit's, by the data's own pull. The prior's would balance that only at
        the optimum, and in a day of few clicks a rough fit's error would pass for a huge shock.
        """
        design, optimum = self.design, self._optimum
        current, default = (_shared_variances(each, design, margin) for each in (self.priors, self.default))
        modes = design.walk.modes[drift.epoch_of(drift.first_day_of(design.shock_numbers), design.walk.starts)]
        shocks, walk = optimum.means.common[design.shocks, margin], [optimum.walks[0], *optimum.delay_walks][margin]
        levels = design.shock_basis @ shocks + modes @ walk + np.linalg.solve(design.shock_basis.T, pulls) / precisions
        usual = _usual_days(design)
        deviance = _deviance_of_days(levels[usual], precisions[usual], design.shock_basis[usual], modes[usual])

        def log_posterior(of_shocks: np.ndarray, of_steps: np.ndarray) -> np.ndarray:
            doubts = (of_shocks[:, None] / _DOUBT) ** 2 + (of_steps / _SHARED_DOUBT) ** 2
            return -(deviance(default[0] * np.exp(of_shocks), default[1] * np.exp(of_steps)) + doubts) / 2

        grid = _LOG_FACTORS[::2]
        chances = softmax(log_posterior(grid, grid))
        after = np.array([chances.sum(axis=1) @ grid, chances.sum(axis=0) @ grid])
        self.gain += abs(
            float(np.diff(np.diag(log_posterior(*np.column_stack([np.log(current / default), after]))))[0])
        )

        of_means, of_steps = self.priors.of_means.copy(), self.priors.of_steps.copy()
        steps = np.append(of_steps[design.constant_field], self.priors.of_delay_steps)
        of_means[design.shock_field, margin], steps[margin] = default * np.exp(after)
        of_steps[design.constant_field] = steps[0]
        self.priors = replace(self.priors, of_means=of_means, of_steps=of_steps, of_delay_steps=steps[1:])


def _usual_days(design: Design) -> np.ndarray:
    """The shocks that speak for all. The last day has a prior of its own."""
    days = np.arange(design.has_last_day, len(design.shock_numbers))
    clicks = design.counts[design.shocks][days]
    return days[clicks >= _LEAST_OF_A_DAY * np.median(clicks)]


def _shared_variances(priors: Priors, design: Design, margin: int) -> np.ndarray:
    """Of a shock, and of a day's step."""
    steps = [priors.of_steps[design.constant_field], *priors.of_delay_steps]
    return np.array([priors.of_means[design.shock_field, margin], steps[margin]])


def _deviance_of_days(
    levels: np.ndarray, precisions: np.ndarray, shock_basis: np.ndarray, modes: np.ndarray
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """−2 log-likelihood of the days' measured levels, as a table over variances of the shocks and of the steps.

    A level is a free mean, plus the walk, plus a shock, plus its error. Turned so that the last two are diagonal, the
    first two are a low-rank term, which Woodbury's identity takes care of.
    """
    root = np.sqrt(precisions)
    turn, sizes, _ = np.linalg.svd(root[:, None] * shock_basis)
    y, columns = turn.T @ (root * levels), turn.T @ (root[:, None] * np.column_stack([modes, np.ones(len(levels))]))

    def deviance(of_shocks: np.ndarray, of_steps: np.ndarray) -> np.ndarray:
        weights = 1 / (1 + of_shocks[:, None] * sizes**2)
        gram, pull = columns.T @ (weights[:, :, None] * columns), ((weights * y) @ columns)[:, None]
        variances = np.ones((len(of_steps), columns.shape[1]))
        variances[:, :-1] = of_steps[:, None]
        precision = gram[:, None] + np.eye(columns.shape[1]) / variances[:, None]
        explained = (np.linalg.solve(precision, pull[..., None])[..., 0] * pull).sum(axis=2)
        without_walk = weights @ y**2 - np.log(weights).sum(axis=1)
        return without_walk[:, None] - explained + np.linalg.slogdet(precision)[1] + np.log(variances).sum(axis=1)

    return deviance
