"""Preconditioned L-BFGS on float32 vectors.

SciPy's takes no preconditioner, which here saves most of the passes, and needs twice the memory.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import saxpy

Vector = np.ndarray
MEMORY = 10
_ARMIJO, _WOLFE = 1e-4, 0.9
_TRIALS = 12


class Stop(NamedTuple):
    """Stop once the gain of the last `steps` and the next one's promise are together under `tolerance`."""

    tolerance: float
    max_passes: int
    steps: int = 3
    least_steps: int = 0


class Minimum(NamedTuple):
    point: Vector
    objective: float
    trace: list[float]  # the objective of the best point after each pass
    stop_reason: str  # converged, max_passes, stalled (no step helps) or not_finite
    gap: float  # an estimate of objective − optimum


class Memory:
    """The latest steps, each with the change in the gradient that it made."""

    def __init__(self) -> None:
        self.pairs: deque[tuple[Vector, Vector, float]] = deque(maxlen=MEMORY)

    def add(self, moved: Vector, turned: Vector) -> None:
        curvature = float(moved @ turned)
        if curvature > 0:  # the likelihood is not convex everywhere
            self.pairs.append((moved, turned, curvature))

    def add_to_diagonal(self, change: Vector) -> None:
        """When only the penalty changes, all that was learned of the data's curvature still holds."""
        for _ in range(len(self.pairs)):
            moved, turned, _ = self.pairs.popleft()
            self.add(moved, turned + change * moved)

    def direction(self, gradient: Vector, precondition: Callable[[Vector], Vector]) -> Vector:
        """The two-loop recursion. The initial inverse Hessian is the preconditioner, scaled to the last step."""
        direction, factors = -gradient, []
        for moved, turned, curvature in reversed(self.pairs):
            factors.append(float(moved @ direction) / curvature)
            direction = saxpy(turned, direction, a=-factors[-1])
        direction = precondition(direction)
        if self.pairs:
            _, turned, curvature = self.pairs[-1]
            direction *= curvature / float(turned @ precondition(turned))
        for (moved, turned, curvature), factor in zip(self.pairs, reversed(factors), strict=True):
            direction = saxpy(moved, direction, a=factor - float(turned @ direction) / curvature)
        return direction


def minimise(
    function: Callable[[Vector], tuple[float, Vector]],
    point: Vector,
    precondition: Callable[[Vector], Vector],
    stop: Stop,
    on_pass: Callable[[int, float], None] = lambda *_: None,
    memory: Memory | None = None,
) -> Minimum:
    value, gradient = function(point)
    trace, accepted, memory = [value], [value], memory or Memory()
    on_pass(1, value)
    if not (math.isfinite(value) and np.isfinite(gradient).all()):
        return Minimum(point, value, trace, "not_finite", math.inf)
    while True:
        direction = memory.direction(gradient, precondition)
        slope = float(gradient @ direction)
        gap = abs(slope) / 2 + accepted[-min(stop.steps + 1, len(accepted))] - value
        if gap <= stop.tolerance and (len(accepted) > stop.least_steps or not slope):
            return Minimum(point, value, trace, "converged", gap)

        step, low, high, best = 1.0, 0.0, math.inf, None
        for _ in range(min(_TRIALS, stop.max_passes - len(trace))):
            trial = saxpy(direction, point.copy(), a=step)
            trial_value, trial_gradient = function(trial)
            if trial_value <= value + _ARMIJO * step * slope:
                best, low = (trial, trial_value, trial_gradient), step
            else:
                high = step
            trace.append(best[1] if best else value)
            on_pass(len(trace), trace[-1])
            if best and (high < math.inf or trial_gradient @ direction >= _WOLFE * slope):
                break
            if best is None and -slope * step < stop.tolerance / 100:  # what is left to gain is rounding error
                break
            step = 4 * step if low else _shorter(step, slope, trial_value - value)
        if best is None:
            reason = "max_passes" if len(trace) >= stop.max_passes else "stalled"
            if reason == "stalled" and abs(slope) / 2 <= stop.tolerance:
                reason, gap = "converged", abs(slope) / 2
            return Minimum(point, value, trace, reason, gap)

        memory.add(best[0] - point, best[2] - gradient)
        point, value, gradient = best
        accepted.append(value)


def _shorter(step: float, slope: float, rise: float) -> float:
    """The minimum of the parabola through a failed step, kept within a hundredth and a half of it."""
    guess = -slope * step**2 / (2 * (rise - slope * step)) if math.isfinite(rise) else 0.0
    return min(max(guess, step / 100), step / 2)
