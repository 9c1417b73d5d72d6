"""A likelihood's own parameters, fitted to the cavities of its rows."""

from copy import copy
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from .._execution.backend import HostArray
from .base import Likelihood

#: In the logarithm of a parameter: far above the quadrature's error, and far below its own.
_DIFFERENCE = 1e-4
#: The cavities move once the parameters have, so more digits or steps would be wasted.
_TOLERANCE, _MOST_STEPS = 1e-7, 20
#: The search starts this near the middle of the log bounds: far out, all is too flat to return.
_REACH = 2.5


class Evidence(NamedTuple):
    """The arguments of ``Likelihood.tilt``."""

    y: HostArray
    weight: HostArray
    mean: HostArray
    variance: HostArray
    power: float
    site: HostArray


def learn(likelihood: Likelihood, evidence: Evidence) -> tuple[Likelihood, float]:
    """A copy that maximises ``Σ ℓ``, whose gradient is the energy's, and the gain in nats."""
    names, total = list(likelihood.learned), evidence.weight.sum()

    def at(logs: HostArray) -> Likelihood:
        moved = copy(likelihood)
        for name, log in zip(names, logs, strict=True):
            setattr(moved, name, float(np.exp(log)))
        return moved

    def loss(logs: HostArray) -> float:
        return float(before - at(logs).tilt(*evidence).value.sum() / total)

    before = likelihood.tilt(*evidence).value.sum() / total
    bounds = np.log(list(likelihood.learned.values()))
    middle, present = bounds.mean(axis=1), np.log([getattr(likelihood, name) for name in names])
    found = minimize(
        loss,
        present.clip(middle - _REACH, middle + _REACH),
        method="L-BFGS-B",
        bounds=bounds,
        options={"eps": _DIFFERENCE, "ftol": _TOLERANCE, "maxiter": _MOST_STEPS},
    )
    return (at(found.x), float(-found.fun * total)) if found.fun < 0 else (likelihood, 0.0)
