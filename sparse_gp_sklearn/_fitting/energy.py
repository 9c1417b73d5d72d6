"""The classifier's objective on some rows, as a function of one vector."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._covariance import Covariance, Role
from .._execution.backend import HostArray
from .._inference.posterior import Posterior
from .._inference.propagation import evaluate_energy, propagate
from .optimisers import Point
from .problem import Problem

#: The standard deviation of the columns' log length scales about their common level. Half of it
#: hides a few relevant columns among many, and twice it starts to overfit.
_TIE = 0.7
#: Those of that level and of the log amplitudes, which only have to rule out extremes.
_LEVEL, _AMPLITUDE = 2.0, 3.0


class Hyperprior(NamedTuple):
    """A weak prior on the default kernel's theta, centred on its start values.

    Labels carry little information, so a few hundred cannot settle a length scale for each of
    dozens of columns. The prior ties the columns together until the rows tell them apart, and
    keeps the amplitude finite when the classes are separable.
    """

    centre: HostArray
    #: Masks on theta. The length scales of constant columns are in neither.
    lengths: HostArray
    amplitudes: HostArray

    @classmethod
    def around(cls, covariance: Covariance, varying: HostArray) -> Hyperprior:
        """The prior for a kernel with one length scale a column."""
        lengths = covariance.roles == Role.LENGTH
        lengths[lengths] = varying
        return cls(covariance.theta, lengths, covariance.roles == Role.AMPLITUDE)

    def __call__(self, theta: HostArray) -> tuple[float, HostArray]:
        """The log density, up to a constant, and its gradient."""
        offset = theta - self.centre
        gradient = -offset * self.amplitudes / _AMPLITUDE**2
        if count := self.lengths.sum():
            level = offset[self.lengths].mean()
            apart = offset[self.lengths] - level
            gradient[self.lengths] = -apart / _TIE**2 - level / (count * _LEVEL**2)
        return float(0.5 * gradient @ offset), gradient


@dataclass(frozen=True, eq=False)
class EnergyProblem(Problem):
    """The Power EP energy. Each evaluation starts from the last one's sites."""

    #: How far from settled the sites may be, in nats.
    tolerance: float = 0.0
    hyperprior: Hyperprior | None = None

    def posterior(self, x: HostArray) -> Posterior:
        """The posterior at x, with the energy."""
        return propagate(self.prior(x), self.approximation.power, self.data, self.tolerance)[0]

    def point(self, x: HostArray) -> Point:
        """The energy plus the log hyperprior, and its gradient."""
        value, theta_bar, Z_bar, _ = evaluate_energy(
            self.prior(x), self.approximation.power, self.data, self.tolerance
        )
        if self.hyperprior is not None:
            density, slope = self.hyperprior(self.unpack(x)[0])
            value, theta_bar = value + density, theta_bar + slope
        return Point(value, np.append(theta_bar, Z_bar))
