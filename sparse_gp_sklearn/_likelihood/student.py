"""Noise with heavy tails: a Gaussian whose precision is scaled by a gamma variable λ."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.special import betaln, gammaln, ndtr, ndtri, stdtr, stdtrit

from .._execution.backend import HostArray
from .base import Likelihood
from .marginal import Marginal
from .predictive import Predictive
from .tilting import Tilted, gaussian_tilt

#: The standard deviation of a Gaussian over its median absolute deviation.
_MAD = 1.4826
#: Updates of a row's λ for each cavity. Sweeps carry on from where these end.
_UPDATES = 8
#: Nodes of the trapezoid rule in log λ, for six digits.
_NODES = 48
#: In nats under its peak: where the density of log λ is cut off.
_DROP = 20.0
#: Newton's method on a concave function needs under ten steps to this relative precision.
_MOST_STEPS, _PRECISION = 50, 1e-10
#: Levels stay this far from 0 and 1, where the quantiles are infinite.
_EDGE = 1e-15


def _median(values: HostArray, weight: HostArray) -> float:
    return float(np.quantile(values, 0.5, weights=weight, method="inverted_cdf"))


class StudentT(Likelihood):
    """``y = f + scale t`` for a Student-t variable t, so that gross errors count for little.

    The fit maximises a lower bound, in which each row is Gaussian with a precision of its own.

    Parameters
    ----------
    df : float, default=None
        The degrees of freedom, above 2. Fewer give heavier tails. ``None`` learns them.
    scale : float, default=None
        The size of the noise, in the units of y. ``None`` learns it.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_gp_sklearn.likelihoods import StudentT
    >>> StudentT(df=4, scale=1).variance(np.zeros(1)).tolist()
    [2.0]
    """

    __module__ = "sparse_gp_sklearn.likelihoods"

    #: The scale's are relative to the spread of y.
    parameters: ClassVar[Mapping[str, tuple[float, float, float]]] = {
        "df": (4.0, 2.1, 100.0),
        "scale": (0.3, 1e-4, 100.0),
    }

    def __init__(self, df: float | None = None, scale: float | None = None) -> None:
        self.df = df
        self.scale = scale

    @property
    def _values(self) -> tuple[float, float]:
        return self._value("df"), self._value("scale")

    @property
    def _log_peak(self) -> float:
        df, scale = self._values
        return float(-betaln(0.5 * df, 0.5) - 0.5 * math.log(df) - math.log(scale))

    def log_density(self, y: HostArray, f: HostArray) -> HostArray:
        """The log density of y given f."""
        df, scale = self._values
        return np.asarray(self._log_peak - 0.5 * (df + 1.0) * np.log1p(((y - f) / scale) ** 2 / df))

    def mean(self, f: HostArray) -> HostArray:
        """f itself."""
        return f

    def variance(self, f: HostArray) -> HostArray:
        """``scale² df / (df − 2)``."""
        df, scale = self._values
        return np.full(np.shape(f), scale**2 * df / (df - 2.0))

    def cdf(self, y: HostArray, f: HostArray) -> HostArray:
        """The probability of y or less given f."""
        df, scale = self._values
        return np.asarray(stdtr(df, (y - f) / scale))

    def check(self, y: HostArray) -> None:
        """Raise a ``ValueError`` unless every target is finite."""
        self._require(np.isfinite(y), y, "finite targets")

    def _started(self, y: HostArray, weight: HostArray) -> Self:
        centre = _median(y, weight)
        distance = np.abs(y - centre)
        # Leaving out the ties keeps the unit positive when most targets are equal.
        off = distance > 0
        unit = _MAD * _median(distance[off], weight[off]) if off.any() else abs(centre) or 1.0
        started = self._with_parameters(scale=unit)
        started.offset, started.unit = centre, unit
        if started._values[0] <= 2:
            raise ValueError(
                f"StudentT's df must be above 2, so that y has a variance, got {self.df!r}."
            )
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
        """The bound at each row's best λ, whose site is Gaussian with a positive precision.

        A row can fit as an outlier and as an ordinary row. It keeps to its present site's view.
        """
        df, scale = self._values
        precision, offset = (self.unit / scale) ** 2, (y - self.offset) / self.unit - mean
        lam = np.ones_like(mean) if site is None else site[0] / (weight * precision)
        for _ in range(_UPDATES):
            left = 1.0 / (1.0 + power * weight * precision * lam * variance)
            lam = (df + 1.0) / (df + precision * ((left * offset) ** 2 + left * variance))
        value, slope, tau = gaussian_tilt(offset, weight * precision * lam, variance, power)
        prior = 0.5 * ((df + 1.0) * (np.log(lam * df / (df + 1.0)) + 1.0) - df * lam)
        return Tilted(value + weight * (self._log_peak + prior), slope, tau)

    def _marginal(self, centre: HostArray, spread: HostArray) -> Predictive:
        return _Mixture(self, centre, spread)


class _Mixture(Marginal[StudentT]):
    """A Gaussian plus a Student-t variable, as a mixture of Gaussians over λ."""

    @cached_property
    def mean(self) -> HostArray:
        return self.centre

    @cached_property
    def std(self) -> HostArray:
        return np.asarray(np.sqrt(self.likelihood.variance(self.centre) + self.spread**2))

    def _components(self, distance: HostArray, ratio: HostArray) -> list[tuple[HostArray, ...]]:
        """Log weights and standard deviations that serve out to a distance, in scales."""
        half = 0.5 * self.likelihood._values[0]
        # The density of log λ falls as a Gaussian at first, then as a line below and faster above.
        reach = math.sqrt(2.0 * _DROP / half)
        high = math.log1p(reach + _DROP / half)
        low = -np.log1p(0.5 * distance**2 / half) - math.hypot(reach, _DROP / half)
        spacing = (high - low) / _NODES
        constant = half * math.log(half) - gammaln(half) + np.log(spacing)
        logs = (low + spacing * node for node in range(_NODES))
        return [(constant + half * (u - np.exp(u)), np.sqrt(ratio**2 + np.exp(-u))) for u in logs]

    def _log_density(self, y: HostArray, centre: HostArray, spread: HostArray) -> HostArray:
        scale = self.likelihood._values[1]
        z = (y - centre) / scale
        total = np.full(len(y), -np.inf)
        for log_weight, std in self._components(z, spread / scale):
            total = np.logaddexp(total, log_weight - 0.5 * (z / std) ** 2 - np.log(std))
        return np.asarray(total - math.log(scale * math.sqrt(2 * math.pi)))

    def _cdf(self, y: HostArray, centre: HostArray, spread: HostArray) -> HostArray:
        scale = self.likelihood._values[1]
        z = (y - centre) / scale
        parts = self._components(z, spread / scale)
        tail = sum(np.exp(log_weight) * ndtr(-np.abs(z) / std) for log_weight, std in parts)
        return np.asarray(np.where(z < 0, tail, 1.0 - tail))

    def _quantile(self, level: HostArray, centre: HostArray, spread: HostArray) -> HostArray:
        df, scale = self.likelihood._values
        tail, ratio = np.minimum(level, 1.0 - level).clip(_EDGE), spread / scale
        tails, which = np.unique(tail, return_inverse=True)
        own = -stdtrit(df, tails)[which]
        components = [(np.exp(log), std) for log, std in self._components(own, ratio)]
        mass = sum(weight for weight, _ in components)
        # The sum is wider than either part, and from there Newton's steps never overshoot.
        z = np.maximum(own, -ratio * ndtri(tail))
        for _ in range(_MOST_STEPS):
            beyond = sum(weight * ndtr(-z / std) for weight, std in components)
            density = sum(
                weight / std * np.exp(-0.5 * (z / std) ** 2) for weight, std in components
            )
            step = (beyond - tail * mass) * math.sqrt(2 * math.pi) / density
            z += step
            if np.all(step**2 <= _PRECISION * (1.0 + z**2)):
                break
        return np.asarray(centre + scale * z * np.sign(level - 0.5))

    def observe(self, score: HostArray, noise_score: HostArray) -> HostArray:
        df, scale = self.likelihood._values
        noise = -np.sign(noise_score) * stdtrit(df, ndtr(-np.abs(noise_score)))
        return np.asarray(self.function(score) + scale * noise)
