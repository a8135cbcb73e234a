"""Fits one linear model to one loss, on any dataset of examples, and learns its priors on the way.

An example block has `buckets` (int32, rows × tokens), `age` in days, and the `label`, `time` and `weight` that a loss
takes. It may have the loss's `gaps`, and `exposure`: the `time` that a converted row would have had, had it not.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from adspark.errors import QualityError
from adspark.maths import folding, information, lbfgs, spread
from adspark.maths.dataset import Dataset
from adspark.maths.evidence import Update
from adspark.maths.information import Information
from adspark.maths.linear import Linear
from adspark.maths.losses import Loss
from adspark.maths.priors import Priors
from adspark.maths.problem import Problem, set_up
from adspark.maths.structure import Structure

log = logging.getLogger(__name__)

FAR_FROM_CONVERGED = 1e-4  # as a relative gap
_MOST_ROUNDS, _MOST_WARM_ROUNDS = 7, 3  # of learning the priors, each after a rough fit
_ROUGH_GAP = 1.5e-5  # relative
_ROUGH_PASSES = 20
_SETTLED = 4e-6  # relative: a round that gains less in log marginal likelihood is the last
_LEAST_NOISE = 0.01  # for a row of weight 1. Where all orders have one price, the data would seem exact.
_SETTLED_AT_LEAST = 1.0  # and so is one that gains less than this, which chance would give


@dataclass(frozen=True)
class Settings:
    bits: int
    l2: float
    delay_l2: float
    tolerance: float = 1e-6
    max_passes: int = 400
    learns_l2: bool = False  # then `l2` is only where learning starts, and what a field with little data keeps
    learns_delay_l2: bool = False
    structure: Structure = field(default_factory=Structure)


class Fit(NamedTuple):
    linear: Linear
    loss: Loss
    passes: int
    objective: float
    stop_reason: str
    relative_gap: float
    trace: list[float]  # of the passes under the final priors
    shared_hessian: np.ndarray  # of the intercepts and shape, in a model without features


OnPass = Callable[[int, float], None]
Solver = Callable[[Problem, np.ndarray, lbfgs.Stop, OnPass], lbfgs.Minimum]


def direct(problem: Problem, start: np.ndarray, stop: lbfgs.Stop, on_pass: OnPass) -> lbfgs.Minimum:
    return lbfgs.minimise(problem.objective, start, problem.precondition, stop, on_pass, problem.memory)


def fit(
    examples: Dataset,
    loss: Loss,
    settings: Settings,
    start: Linear | None = None,
    name: str = "",
    solve: Solver = direct,
) -> Fit:
    with set_up(examples, loss, settings.structure, settings.bits) as problem:

        def on_pass(_: int, value: float) -> None:
            mean = value / problem.weight_sum
            log.info("  %s pass %d: loss %.6f", name, problem.passes, mean, extra={"transient": True})

        learner = Learner(problem, settings, start)
        learner.learn(on_pass)
        passes_left = max(settings.max_passes - max(problem.passes - 1, 0), 1)
        found = solve(problem, learner.point, lbfgs.Stop(settings.tolerance * problem.scale, passes_left), on_pass)
        gap = found.gap / problem.scale
        _require_near(found.stop_reason, gap, problem.passes, name)
        linear = learner.model_at(found.point)
    size = f"{len(problem.design.buckets):,}"
    log.info("  %s: %s after %d passes on %s buckets", name, found.stop_reason, problem.passes, size)
    return Fit(
        linear, loss, problem.passes, found.objective, found.stop_reason, gap, found.trace, problem.shared_hessian
    )


def _require_near(stop_reason: str, gap: float, passes: int, name: str) -> None:
    if stop_reason == "not_finite":
        raise QualityError(f"The fit of {name} is not finite, so no model was saved. Check the row weights.")
    if stop_reason != "converged" and gap > FAR_FROM_CONVERGED:
        raise QualityError(
            f"The fit of {name} is far from converged after {passes} passes ({stop_reason}, relative gap "
            f"{gap:.1e}), so no model was saved. Raise training.max_passes or training.l2."
        )


class Learner:
    """Holds a fit's priors and the point that it has reached, and gives the problem its penalty and preconditioner."""

    def __init__(self, problem: Problem, settings: Settings, start: Linear | None) -> None:
        design, delays = problem.design, problem.design.loss.family.margins - 1
        self._problem, self._settings = problem, settings
        self._is_learned = np.array([settings.learns_l2] + [settings.learns_delay_l2] * delays)
        self._default = Priors.default(design, np.array([settings.l2] + [settings.delay_l2] * delays))
        carried = self._default.carried(design, start.history if start else None, self._is_learned)
        self._priors, self._rounds = (carried, _MOST_WARM_ROUNDS) if carried else (self._default, _MOST_ROUNDS)
        self.point = problem.start(start)
        self._measure()
        self._is_measured_near = start is not None  # near the optimum, that is
        problem.use(self._priors, self._known)

    def learn(self, on_pass: OnPass) -> None:
        """Rough fits, each followed by the priors that it suggests, until those settle or half the passes are used."""
        problem, design = self._problem, self._problem.design
        settled = max(_SETTLED * problem.scale, _SETTLED_AT_LEAST)
        # The weights must have followed the last round's priors before they can speak of the next.
        rough = lbfgs.Stop(_ROUGH_GAP * problem.scale, _ROUGH_PASSES, steps=1, least_steps=2)
        for _ in range(self._rounds if design.drifting or self._is_learned.any() else 0):
            if problem.passes + _ROUGH_PASSES > self._settings.max_passes / 2:
                return
            found = direct(problem, self.point, rough, on_pass)
            self.point = found.point
            if found.stop_reason == "not_finite":
                return
            if not self._is_measured_near:
                self._measure()
                problem.use(self._priors, self._known)
                self._is_measured_near = found.stop_reason == "converged"
            if self._update_priors(found.stop_reason == "converged") < settled and found.stop_reason == "converged":
                return

    def _update_priors(self, is_near: bool) -> float:
        """Returns the gain. The point follows the penalties that rose, by one Newton step."""
        problem, design, penalty = self._problem, self._problem.design, self._problem.penalty
        gradient = problem.objective(self.point)[1]
        optimum, curvature = problem.precondition.measured(self.point, gradient)
        update = Update(design, self._priors, self._default, optimum, curvature)
        update.learn_means(self._is_learned)
        if design.drifting and is_near:  # what a fit has left undone would pass for drift
            pulls = design.split(penalty * self.point - gradient).means.common
            update.learn_drift(self._known.common[design.shocks], pulls[design.shocks])
        self._priors = update.priors
        problem.use(self._priors, self._known)
        self.point = self.point - problem.precondition(np.maximum(problem.penalty - penalty, 0) * self.point)
        return update.gain

    def model_at(self, point: np.ndarray) -> Linear:
        problem, design = self._problem, self._problem.design
        self.point = point
        if design.loss.family.is_of_amounts:
            return folding.to_linear(design, point, self._priors, None)
        if not self._is_measured_near:
            self._measure()
        left = information.share_left(problem.blocks, design, point, self._priors)
        return folding.to_linear(
            design, point, self._priors, spread.by_position(design, self._priors, self._known, left)
        )

    def _measure(self) -> None:
        self._known = Information.at(self._problem.blocks, self._problem.design, self.point)
        if self._is_learned[0]:  # a penalty that the user has set is on the summed loss, whatever the weights
            self._priors = replace(
                self._priors,
                noise=max(self._known.noise, _LEAST_NOISE * self._problem.weight_sum / self._problem.design.rows),
            )
