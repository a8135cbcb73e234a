"""How far each field's weights lie from zero, and how fast they move. `adspark.maths.evidence` learns them."""

from dataclasses import dataclass

import numpy as np

from adspark.maths.design import Design
from adspark.maths.linear import History
from adspark.maths.tally import SHARED_L2

# Defaults, which a log with little data keeps. All are standard deviations in log-odds.
_DAILY_DRIFT = 0.01  # a tenth in a quarter of a year
_OWNERS_DAILY_DRIFT = 0.02  # an advertiser changes its prices and pages
_SHARED_DAILY_DRIFT = 0.015
_DELAY_DAILY_DRIFT = 0.004  # young clicks can hardly tell a slower delay from a lower rate, so this one is cautious
_SHOCK = 0.05
# The last day may be a sale, or its conversions may be late, and nothing after it can show that yet.
_SHOCK_OF_LAST_DAY = 0.5
_PINNED = 1e-8  # the variance of what is not to be fitted


@dataclass(frozen=True)
class Priors:
    """Variances."""

    of_means: np.ndarray  # [field, margin]
    of_steps: np.ndarray  # [field]: of a day's drift in the rate
    of_delay_steps: np.ndarray  # [margin after the first]
    of_own_steps: np.ndarray  # [drifting position]: beside its field's
    noise: float = 1.0  # see `Information`. The penalties grow with it.

    @classmethod
    def default(cls, design: Design, l2: np.ndarray) -> "Priors":
        """`l2` has each margin's penalty."""
        of_means, of_steps = np.tile(1 / l2, (design.field_count, 1)), np.full(design.field_count, _DAILY_DRIFT**2)
        of_steps[design.owner_fields] = _OWNERS_DAILY_DRIFT**2
        if design.structure.drifts:
            of_means[design.constant_field], of_steps[design.constant_field] = _PINNED, _SHARED_DAILY_DRIFT**2
            of_means[design.shock_field], of_steps[design.shock_field] = _SHOCK**2, _PINNED
        return cls(of_means, of_steps, np.full(len(l2) - 1, _DELAY_DAILY_DRIFT**2), np.zeros(design.drifting))

    def carried(self, design: Design, past: History | None, is_learned: np.ndarray) -> "Priors | None":
        """These priors as an earlier model left them, if it had the same fields. `is_learned` is by margin."""
        if past is None or past.of_means.shape != self.of_means.shape:
            return None
        of_means = np.where(is_learned | design.is_of_time[:, None], past.of_means, self.of_means)
        of_own_steps = np.append(0.0, past.of_own_steps)[past.rows_of(design.buckets[: design.drifting])]
        return Priors(of_means, past.of_steps, past.of_delay_steps, of_own_steps)

    def penalty(self, design: Design) -> np.ndarray:
        vector, common = design.zeros(), design.cells.common
        point, precision = design.split(vector), (self.noise / self.of_means).astype(np.float32)
        point.means.common[:] = precision[design.fields[:common]]
        point.means.rare[:] = precision[design.fields[common:], : point.means.rare.shape[1]]
        point.means.intercepts[:] = point.means.shape[:] = SHARED_L2
        if design.has_last_day:
            point.means.common[design.shocks.start, 0] = self.noise / (
                self.of_means[design.shock_field, 0] + _SHOCK_OF_LAST_DAY**2
            )
        point.walks[:] = self.noise / self.steps_by_position(design)[:, None]
        point.delay_walks[:] = self.noise / self.of_delay_steps[:, None]
        return vector

    def steps_by_position(self, design: Design) -> np.ndarray:
        return self.of_steps[design.fields[: design.drifting]] + self.of_own_steps
