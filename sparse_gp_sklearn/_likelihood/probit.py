"""Labels of 0 and 1, or the share of ones among a row's observations."""

import math
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from .._execution.backend import HostArray
from .base import Likelihood
from .marginal import Marginal
from .predictive import Predictive
from .tilting import Tilted


class Probit(Likelihood):
    """A label that is 1 with probability ``Φ(f)``, and otherwise 0.

    A target between the two is the share of ones among as many labels as the row's weight.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_gp_sklearn.likelihoods import Probit
    >>> Probit().mean(np.array([0.0, 1.0])).round(2).tolist()
    [0.5, 0.84]
    """

    __module__ = "sparse_gp_sklearn.likelihoods"

    discrete = merges = True
    _centred = True

    def without_offset(self) -> Self:
        """A copy under which f has a prior mean of zero, and not that of the labels' base rate."""
        plain = self._with_parameters()
        plain._centred = False
        return plain

    def log_density(self, y: HostArray, f: HostArray) -> HostArray:
        """``y log Φ(f) + (1 − y) log Φ(−f)``."""
        if np.all((y == 0) | (y == 1)):
            return np.asarray(log_ndtr((2.0 * y - 1.0) * f))
        return np.asarray(y * log_ndtr(f) + (1.0 - y) * log_ndtr(-f))

    def mean(self, f: HostArray) -> HostArray:
        """``Φ(f)``."""
        return np.asarray(ndtr(f))

    def variance(self, f: HostArray) -> HostArray:
        """``Φ(f) Φ(−f)``."""
        return np.asarray(ndtr(f) * ndtr(-f))

    def cdf(self, y: HostArray, f: HostArray) -> HostArray:
        """The probability of y or less given f."""
        return np.asarray(np.where(y < 0, 0.0, np.where(y < 1, ndtr(-f), 1.0)))

    def check(self, y: HostArray) -> None:
        """Raise a ``ValueError`` unless every target is from 0 to 1."""
        self._require((y >= 0) & (y <= 1), y, "targets from 0 to 1")

    def _started(self, y: HostArray, weight: HostArray) -> Self:
        started = self._with_parameters()
        if not self._centred:
            return started
        # Half a row of each label keeps the offset finite if there is only one.
        half = 0.5 * min(weight.mean(), 1.0)
        started.offset = float(ndtri((weight @ y + half) / (weight.sum() + 2.0 * half)))
        return started

    def tilt(
        self,
        y: HostArray,
        weight: HostArray,
        mean: HostArray,
        variance: HostArray,
        power: float,
        site: HostArray | None = None,
    ) -> Tilted:
        """One whole label has a closed form: ``E Φ(f) = Φ(mean / √(1 + variance))``."""
        if not power:
            return super().tilt(y, weight, mean, variance, power, site)
        scale = (2.0 * y - 1.0) / np.sqrt(1.0 + variance)
        z = scale * (mean + self.offset)
        value = log_ndtr(z)
        ratio = np.exp(-0.5 * z * z - value - 0.5 * math.log(2 * math.pi))
        bend = np.clip(ratio * (ratio + z), 0.0, 1.0)
        out = np.stack([value, scale * ratio, bend / (1.0 + variance * (1.0 - bend))]) / power
        if (rest := (power * weight != 1) | (y * (1.0 - y) != 0)).any():
            rows = (y[rest], weight[rest], mean[rest], variance[rest])
            out[:, rest] = super().tilt(*rows, power, None if site is None else site[:, rest])
        return Tilted(*out)

    def _marginal(self, centre: HostArray, spread: HostArray) -> Predictive:
        return _Label(self, centre, spread)


class _Label(Marginal[Probit]):
    """A label again, whose f is the mean shrunk by the uncertainty."""

    @cached_property
    def _shrunk(self) -> HostArray:
        return np.asarray(self.centre / np.hypot(1.0, self.spread))

    @cached_property
    def mean(self) -> HostArray:
        return self.likelihood.mean(self._shrunk)

    @cached_property
    def std(self) -> HostArray:
        return np.sqrt(self.likelihood.variance(self._shrunk))

    def quantile(self, level: HostArray) -> HostArray:
        return np.asarray(level > ndtr(-self._shrunk), dtype=float)

    def log_density(self, y: HostArray) -> HostArray:
        return self.likelihood.log_density(y, self._shrunk)

    def observe(self, score: HostArray, noise_score: HostArray) -> HostArray:
        return np.asarray(self.centre + self.spread * score + noise_score > 0, dtype=float)
