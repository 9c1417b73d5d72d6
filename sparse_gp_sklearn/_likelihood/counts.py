"""Counts whose mean is ``exp(f)``."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.special import betainc, betaincinv, betaln, expit, gammainccinv, gammaln, ndtr, pdtr

from .._execution.backend import HostArray
from .base import Likelihood
from .marginal import Marginal, hermite
from .predictive import Predictive
from .tilting import Tilted

#: Beyond this ``exp`` goes on as a line, so that a density far from its peak stays finite.
_MOST_EXPONENT = 100.0
#: A smaller variance of f would start the kernel where the rows hardly pull on it.
_LEAST_VARIANCE = 0.1
#: For the smoother of the two integrals that give a probability: five digits or more.
_NODES = 16
#: Thresholds are interpolated between counts whose logarithms differ by this, to four digits.
_SPACING = 0.03


def _expm1(x: HostArray) -> HostArray:
    if np.max(x, initial=0.0) <= _MOST_EXPONENT:
        return np.asarray(np.expm1(x))
    bounded = np.minimum(x, _MOST_EXPONENT)
    return np.asarray(np.expm1(bounded) * (1.0 + (x - bounded)))


class _Counts(Likelihood):
    discrete = True

    @property
    @abstractmethod
    def _excess(self) -> float:
        """The variance is the mean, plus this times its square."""

    @abstractmethod
    def _threshold(self, y: HostArray, level: HostArray) -> HostArray:
        """The f at which y or less has this probability."""

    def mean(self, f: HostArray) -> HostArray:
        """``exp(f)``."""
        return np.asarray(np.exp(np.minimum(f, _MOST_EXPONENT)))

    def variance(self, f: HostArray) -> HostArray:
        """The variance of y given f."""
        mean = self.mean(f)
        return mean * (1.0 + self._excess * mean)

    def check(self, y: HostArray) -> None:
        """Raise a ``ValueError`` if a target is negative. Rates and averages are accepted."""
        self._require((y >= 0) & (y < np.inf), y, "counts, which are never negative")

    def _started(self, y: HostArray, weight: HostArray) -> Self:
        started, total = self._with_parameters(), weight.sum()
        # Half a count keeps the offset finite if there are only zeros.
        mean = (weight @ y or 0.5 * weight.mean()) / total
        started.offset = float(np.log(mean))
        # A lognormal rate with this variance of its logarithm would spread the counts as seen.
        excess = max(weight @ (y / mean - 1.0) ** 2 / total - 1.0 / mean, 0.0)
        started.latent_variance = max(float(np.log1p(excess)), _LEAST_VARIANCE)
        return started

    def _marginal(self, centre: HostArray, spread: HostArray) -> Predictive:
        return _Count(self, centre, spread)


class Poisson(_Counts):
    """A count whose mean and variance are both ``exp(f)``.

    For rates, give the count over the exposure as the target, and the exposure as its weight.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_gp_sklearn.likelihoods import Poisson
    >>> Poisson().variance(np.log([2.0])).round(2).tolist()
    [2.0]
    """

    __module__ = "sparse_gp_sklearn.likelihoods"

    merges = True
    _excess = 0.0

    def log_density(self, y: HostArray, f: HostArray) -> HostArray:
        """``y f − exp(f) − log y!``, taken about its peak so that large counts keep its digits."""
        peak = np.maximum(y, 1.0)
        d = f - np.log(peak)
        return np.asarray(y * d - peak * _expm1(d) + (y * np.log(peak) - peak - gammaln(y + 1.0)))

    def cdf(self, y: HostArray, f: HostArray) -> HostArray:
        """The probability of y or less given f."""
        return np.asarray(np.where(y < 0, 0.0, pdtr(np.floor(np.maximum(y, 0.0)), self.mean(f))))

    def _threshold(self, y: HostArray, level: HostArray) -> HostArray:
        return np.asarray(np.log(gammainccinv(y + 1.0, level)))

    def tilt(
        self,
        y: HostArray,
        weight: HostArray,
        mean: HostArray,
        variance: HostArray,
        power: float,
        site: HostArray | None = None,
    ) -> Tilted:
        """Power 0 has a closed form: ``E exp(f) = exp(mean + variance / 2)``."""
        if power:
            return super().tilt(y, weight, mean, variance, power, site)
        f = self.offset + mean + 0.5 * variance
        value = self.log_density(y, f) - 0.5 * y * variance
        return Tilted(weight * value, weight * (y - self.mean(f)), weight * self.mean(f))


class NegativeBinomial(_Counts):
    """A count with the mean ``μ = exp(f)`` and the variance ``μ + dispersion μ²``.

    Parameters
    ----------
    dispersion : float, default=None
        How much more the counts vary than Poisson's would. ``None`` learns it.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_gp_sklearn.likelihoods import NegativeBinomial
    >>> NegativeBinomial(dispersion=0.5).variance(np.log([2.0])).round(2).tolist()
    [4.0]
    """

    __module__ = "sparse_gp_sklearn.likelihoods"

    parameters: ClassVar[Mapping[str, tuple[float, float, float]]] = {
        "dispersion": (0.3, 1e-6, 100.0)
    }

    def __init__(self, dispersion: float | None = None) -> None:
        self.dispersion = dispersion

    @property
    def _excess(self) -> float:
        return self._value("dispersion")

    def log_density(self, y: HostArray, f: HostArray) -> HostArray:
        """The log probability of y given f."""
        r = 1.0 / self._excess
        odds = f - np.log(r)
        constant = -betaln(r, y + 1.0) - np.log(y + r)
        # Each sign of the log odds has its own line, so that no large terms cancel.
        line = np.minimum(y * odds, -r * odds)
        return np.asarray(line - (y + r) * np.log1p(np.exp(-np.abs(odds))) + constant)

    def cdf(self, y: HostArray, f: HostArray) -> HostArray:
        """The probability of y or less given f."""
        r, count = 1.0 / self._excess, np.floor(np.maximum(y, 0.0))
        return np.asarray(np.where(y < 0, 0.0, betainc(r, count + 1.0, expit(np.log(r) - f))))

    def _threshold(self, y: HostArray, level: HostArray) -> HostArray:
        r = 1.0 / self._excess
        odds = np.log(betaincinv(y + 1.0, r, 1.0 - level)) - np.log(betaincinv(r, y + 1.0, level))
        return np.asarray(np.log(r) + odds)


class _Count(Marginal[_Counts]):
    """A count with a lognormal mean."""

    @cached_property
    def mean(self) -> HostArray:
        return self.likelihood.mean(self.centre + 0.5 * self.spread**2)

    @cached_property
    def std(self) -> HostArray:
        excess = self.likelihood._excess
        relative = excess + (1.0 + excess) * _expm1(self.spread**2)
        return np.asarray(np.sqrt(self.mean * (1.0 + self.mean * relative)))

    def _log_density(self, y: HostArray, centre: HostArray, spread: HostArray) -> HostArray:
        return np.where(y < 0, -np.inf, super()._log_density(y.clip(0.0), centre, spread))

    def _cdf(self, y: HostArray, centre: HostArray, spread: HostArray) -> HostArray:
        """A count is y or less when f is under a random threshold. The narrower is integrated."""
        given, (x, weights) = self.likelihood, hermite(_NODES)
        out, log_count = np.zeros(len(y)), np.log1p(y.clip(0.0))
        wide = spread**2 > np.exp(-log_count) + given._excess

        rows = np.flatnonzero(~wide & (y >= 0))
        out[rows] = weights @ given.cdf(y[rows], centre[rows] + spread[rows] * x[:, None])

        rows = np.flatnonzero(wide & (y >= 0))
        distance = self._thresholds(log_count[rows], ndtr(x)[:, None]) - centre[rows]
        out[rows] = weights @ ndtr(distance / spread[rows])
        return out

    def _thresholds(self, log_count: HostArray, level: HostArray) -> HostArray:
        """A row for each level. Small counts lie on the lattice, and are exact."""
        cells, which = np.unique(log_count // _SPACING, return_inverse=True)
        low = np.ceil(np.expm1(cells * _SPACING))
        high = np.maximum(np.ceil(np.expm1((cells + 1.0) * _SPACING)), low + 1.0)
        first, last = (self.likelihood._threshold(count, level) for count in (low, high))
        slope = (last - first) / (np.log1p(high) - np.log1p(low))
        return np.asarray((first - slope * np.log1p(low))[:, which] + slope[:, which] * log_count)
