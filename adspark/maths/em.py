"""Chapelle's EM algorithm for the exponential model, as a solver for the shared trainer. It knows no drift."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from adspark.maths import lbfgs
from adspark.maths.losses import Loss
from adspark.maths.objective import data_term
from adspark.maths.problem import Problem

_M_STEP_PASSES = 4  # an M step need only lower the expected loss for the step to lower the objective


def solve(problem: Problem, point: np.ndarray, stop: lbfgs.Stop, on_pass: Callable) -> lbfgs.Minimum:
    """The trace is of the true objective. `max_passes` limits the EM steps, each of which takes several passes."""
    objective, m_step = problem.objective, lbfgs.Stop(0.0, _M_STEP_PASSES)
    values, trace = [objective(point)[0]], []
    trace.append(values[0])
    gap = np.inf
    for _ in range(stop.max_passes):
        step = lbfgs.minimise(partial(_expected, problem, point), point, problem.precondition, m_step)
        point = step.point
        values.append(objective(point)[0])
        trace += [values[-2]] * len(step.trace) + [values[-1]]
        on_pass(len(trace), values[-1])
        if len(values) > 4:
            # EM converges linearly, so the gains still to come are a geometric series.
            earlier, gain = values[-5] - values[-3], max(values[-3] - values[-1], 0.0)
            gap = gain / (1 - min(gain / earlier, 0.99)) if earlier > 0 else gain
            if gap <= stop.tolerance:
                return lbfgs.Minimum(point, values[-1], trace, "converged", gap)
    return lbfgs.Minimum(point, values[-1], trace, "max_passes", gap)


def _expected(problem: Problem, previous: np.ndarray, point: np.ndarray) -> tuple[float, np.ndarray]:
    """Equation 13. The E step happens inside the pass: the previous weights ride along as two more margins."""
    wide = replace(problem.design.layout, loss=Loss("expected"))
    both = np.hstack([point.reshape(-1, 2), previous.reshape(-1, 2)]).ravel()
    loss_sum, gradient = data_term(problem.blocks, wide, both)
    problem.passes += 1
    return problem.penalised(point, loss_sum, gradient.reshape(-1, 4)[:, :2].ravel())
