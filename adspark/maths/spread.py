"""How uncertain each weight of the rate is on the day of a bid: a Laplace approximation, one bucket at a time.

Each variance is that which a weight would have were the other buckets' known. Fields that overlap make the true ones
larger, but their errors cancel in a row's sum, and only sums are ever used.
"""

import numpy as np

from adspark.maths import ladders
from adspark.maths.design import Design
from adspark.maths.information import Information
from adspark.maths.linear import Spread
from adspark.maths.priors import Priors

_DAYS_AHEAD = 1.5  # from the middle of the youngest epoch to that of the day on which a model bids


def by_position(design: Design, priors: Priors, known: Information, share_left: np.ndarray) -> Spread:
    """`share_left` is that of `adspark.maths.information`."""
    of_means = priors.of_means[design.fields, 0]
    for rungs in design.rungs:
        of_means[rungs.positions] *= ladders.NEIGHBOURS_VARIANCE
    precisions = np.append(known.common[:, 0] * share_left, known.rare[:, 0]) / priors.noise
    variances = 1 / (precisions + 1 / of_means)

    days_ahead = (design.walk.starts[0] + _DAYS_AHEAD) * design.structure.drifts
    if design.drifting:
        by_epoch = known.by_epoch[:, :, 0] * share_left[: design.drifting, None] / priors.noise
        latest = _of_youngest_epoch(design, by_epoch, of_means[: design.drifting], priors.steps_by_position(design))
        variances[: design.drifting] = latest + days_ahead * priors.of_steps[design.fields[: design.drifting]]

    walked_days = (design.walk.modes[0] ** 2).sum() + days_ahead
    of_unseen = priors.of_means[:, 0] + walked_days * priors.of_steps
    if families := design.structure.families:
        of_unseen[families.field] += of_unseen[design.token_fields]
    base = priors.noise / known.totals[0]
    if design.structure.drifts:
        base += priors.of_means[design.shock_field, 0] + days_ahead * priors.of_steps[design.constant_field]
    return Spread(variances, of_unseen[: design.token_fields], np.array([base]))


def _of_youngest_epoch(design: Design, by_epoch: np.ndarray, of_means: np.ndarray, of_steps: np.ndarray) -> np.ndarray:
    shapes = np.column_stack([np.ones(len(design.walk.starts)), design.walk.modes])  # [epoch, the mean and the modes]
    precision = shapes.T @ (by_epoch[:, :, None] * shapes)
    diagonal = np.einsum("bii->bi", precision)
    diagonal[:, 0] += 1 / of_means
    diagonal[:, 1:] += 1 / of_steps[:, None]
    youngest = np.broadcast_to(shapes[0][:, None], (len(precision), len(shapes), 1))
    return np.linalg.solve(precision, youngest)[:, :, 0] @ shapes[0]
