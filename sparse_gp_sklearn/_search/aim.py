"""The last stage's objective where intervals are calibrated afterwards: mostly the errors.

A real table never follows the model, and then the likeliest kernel is not the one that predicts
best. Where a table does follow it, both are the same.
"""

from dataclasses import dataclass, fields

import numpy as np

from .._data.training import Training
from .._execution.backend import HostArray
from .._execution.chunks import LocalChunks
from .._inference.cavities import cavities
from .._inference.errors import evaluate_with_errors
from .._inference.objective import EXACT, Evaluated
from .._inference.posterior import Posterior
from .._inference.prior import Prior
from .._likelihood.gaussian import Gaussian
from .problem import Problem
from .samples import Sample

#: The likelihood's weight, beside one for the errors. It sets the scale and the long range.
LIKELIHOOD_WEIGHT = 0.3
#: Fewer rows than this would fit their own errors by chance.
FEWEST_ROWS = 256
#: However uneven the errors, the rows count for this share of their number.
LEAST_SHARE = 0.15


@dataclass(frozen=True, eq=False, kw_only=True)
class _Aimed(Problem):
    #: On each row's squared error, beside the likelihood, and the weight of both beside the prior.
    price: HostArray
    weight: float

    def evaluate(self, prior: Prior) -> Evaluated:
        value, theta_bar, Z_bar, H = evaluate_with_errors(prior, self.data, self.price)
        weight = self.weight
        return Evaluated(weight * value, weight * theta_bar, Z_bar, H if H is None else weight * H)

    def value(self, x: HostArray) -> float:
        return point.value if (point := self(x)) else -np.inf


def aimed(problem: Problem, training: Training, sample: Sample) -> Problem:
    """A sample's problem, with the errors of the rows in its blocks of near rows."""
    rows, likelihood = training.rows.take(sample.rows), training.reading.likelihood
    if rows.size < FEWEST_ROWS:
        return problem
    assert isinstance(likelihood, Gaussian)
    assert isinstance(problem.data, LocalChunks)
    empty = Posterior.empty(problem.prior(problem.covariance.theta))
    mean = cavities(empty, EXACT, problem.data).mean
    near = sample.labels >= sample.scattered
    price = near * rows.weight * likelihood.noise_factor(rows.X)
    # This is halfway to the user's units. All the way, the largest targets alone would decide.
    price /= likelihood.slope(likelihood.to_user(mean))[:, 0]
    price /= price.mean()
    losses = (price * (rows.y - mean)[:, 0] ** 2)[near] + 1e-100
    # Where a few rows hold most of the error, all the rows tell as much as fewer normal ones would.
    share = float(np.clip(3.0 / np.mean((losses / losses.mean()) ** 2), LEAST_SHARE, 1.0))
    price /= LIKELIHOOD_WEIGHT * losses.mean()
    return _Aimed(
        **{f.name: getattr(problem, f.name) for f in fields(problem)},
        price=price,
        weight=LIKELIHOOD_WEIGHT * share,
    )
