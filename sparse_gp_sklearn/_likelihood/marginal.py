"""The distribution of a new observation under any likelihood, with f integrated out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Protocol

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr

from .._execution.backend import HostArray
from .predictive import Predictive
from .tilting import integrate

#: Enough for the moments of ``exp(f)`` up to a variance of 10.
_MOMENT_NODES = 40
#: Steps that double reach any quantile in this many, and halving finds it in as many again.
_MOST_STEPS = 200
#: A continuous quantile is found to this share of its size, or of the first step.
_PRECISION = 1e-9
#: Levels stay this far from 0 and 1, which a computed probability may never reach.
_EDGE = 1e-12


class Conditional(Protocol):
    """The distribution of y given f."""

    @property
    def discrete(self) -> bool: ...
    def log_density(self, y: HostArray, f: HostArray) -> HostArray: ...
    def mean(self, f: HostArray) -> HostArray: ...
    def variance(self, f: HostArray) -> HostArray: ...
    def cdf(self, y: HostArray, f: HostArray) -> HostArray: ...


@cache
def hermite(count: int) -> tuple[HostArray, HostArray]:
    """Gauss-Hermite nodes and weights for the standard normal."""
    x, weights = hermegauss(count)
    return x, weights / weights.sum()


def rowwise(function: Callable[..., HostArray], *arrays: HostArray) -> HostArray:
    """Apply a function of equally long vectors to arrays that broadcast against each other."""
    broadcast = np.broadcast_arrays(*arrays)
    flat = (np.ravel(array).astype(float) for array in broadcast)
    return function(*flat).reshape(broadcast[0].shape)


def invert(
    cdf: Callable[[HostArray, HostArray], HostArray],
    level: HostArray,
    start: HostArray,
    step: HostArray,
    discrete: bool,
) -> HostArray:
    """The least y with ``cdf(rows, y) >= level``, by steps that double and then by halving.

    Two levels try the same points until one point parts them, so quantiles cannot cross.
    """
    if discrete:
        start, step = np.floor(start), np.maximum(np.floor(step), 1.0)
    level, rows = level.clip(_EDGE, 1.0 - _EDGE), np.arange(len(level))
    low, high, y = np.full(len(rows), -np.inf), np.full(len(rows), np.inf), start
    for count in range(_MOST_STEPS):
        enough = cdf(rows, y) >= level[rows]
        high[rows[enough]], low[rows[~enough]] = y[enough], y[~enough]
        finest = np.maximum(_PRECISION * np.abs(y), 1.0 if discrete else _PRECISION**2 * step[rows])
        rows = rows[high[rows] - low[rows] > finest]
        if not len(rows):
            break
        below, above, stride = low[rows], high[rows], step[rows] * 2.0**count
        y = np.where(np.isinf(below), above - stride, below + stride)
        y = np.where(np.isfinite(above - below), 0.5 * (below + above), y)
        y = np.floor(y) if discrete else y
    return high


@dataclass(frozen=True, eq=False)
class Marginal[Given: Conditional](Predictive):
    """A likelihood averaged over a Gaussian f."""

    likelihood: Given
    #: The mean and the standard deviation of f.
    centre: HostArray
    spread: HostArray

    def _average(self, function: Callable[[HostArray], HostArray]) -> HostArray:
        nodes = zip(*hermite(_MOMENT_NODES), strict=True)
        return np.asarray(sum(w * function(self.centre + self.spread * x) for x, w in nodes))

    @cached_property
    def mean(self) -> HostArray:
        return self._average(self.likelihood.mean)

    @cached_property
    def std(self) -> HostArray:
        given = self.likelihood
        return np.sqrt(
            self._average(lambda f: given.variance(f) + (given.mean(f) - self.mean) ** 2)
        )

    def _log_density(self, y: HostArray, centre: HostArray, spread: HostArray) -> HostArray:
        given = self.likelihood
        return integrate(lambda rows, f: given.log_density(y[rows], f), centre, spread**2, 1).value

    def _cdf(self, y: HostArray, centre: HostArray, spread: HostArray) -> HostArray:
        def log_factor(rows: HostArray, f: HostArray) -> HostArray:
            # The floor keeps the integral finite for an impossible y.
            return np.asarray(np.log(np.maximum(self.likelihood.cdf(y[rows], f), _EDGE**2)))

        return np.exp(integrate(log_factor, centre, spread**2, 1).value)

    def _quantile(self, level: HostArray, centre: HostArray, spread: HostArray) -> HostArray:
        given = self.likelihood
        middle = given.mean(centre)
        step = np.hypot(np.sqrt(given.variance(centre)), middle - given.mean(centre - spread))
        return invert(
            lambda rows, y: self._cdf(y, centre[rows], spread[rows]),
            *(level, middle, step, given.discrete),
        )

    def _observe(self, noise_score: HostArray, f: HostArray) -> HostArray:
        given = self.likelihood
        return invert(
            lambda rows, y: given.cdf(y, f[rows]),
            *(ndtr(noise_score), given.mean(f), np.sqrt(given.variance(f)), given.discrete),
        )

    @property
    def discrete(self) -> bool:
        return self.likelihood.discrete

    def cdf(self, y: HostArray) -> HostArray:
        return rowwise(self._cdf, y, self.centre, self.spread)

    def quantile(self, level: HostArray) -> HostArray:
        return rowwise(self._quantile, level, self.centre, self.spread)

    def log_density(self, y: HostArray) -> HostArray:
        return rowwise(self._log_density, y, self.centre, self.spread)

    def function(self, score: HostArray) -> HostArray:
        return self.likelihood.mean(self.centre + self.spread * score)

    def observe(self, score: HostArray, noise_score: HostArray) -> HostArray:
        return rowwise(self._observe, noise_score, self.centre + self.spread * score)
