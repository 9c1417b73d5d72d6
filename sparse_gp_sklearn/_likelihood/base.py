"""The contract of a likelihood, and all that follows from it by quadrature."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from numbers import Real
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import minimize_scalar
from sklearn.base import BaseEstimator

from .._execution.backend import HostArray
from .marginal import Marginal
from .predictive import Predictive
from .tilting import Tilted, integrate

#: The constant f that fits best is sought within this of zero, which suits a log link or a logit.
_MOST_OFFSET = 30.0


class Likelihood(BaseEstimator, ABC):
    """How an observation y arises from the latent function f.

    A subclass gives ``log_density``, ``mean``, ``variance`` and ``cdf``. They take arrays that
    broadcast against each other. The density should be log-concave in f, and the mean must rise
    with f.

    Attributes
    ----------
    parameters : dict
        For each positive argument of the constructor, its start value and its two bounds. One that
        is ``None`` is learned, and a fitted likelihood holds its value.
    discrete : bool
        Whether y is a whole number.
    merges : bool
        Whether the log density is linear in y, up to a term without f. Rows with equal X are
        then merged to their mean.
    offset, unit : float
        The methods are given ``offset + unit * g``, where g is the Gaussian process.
    latent_variance : float
        A typical variance of g, from which the kernel's amplitude starts.

    Examples
    --------
    Waiting times, with a log link:

    >>> import numpy as np
    >>> from scipy.special import gammainc, gammaln
    >>> from sparse_gp_sklearn.likelihoods import Likelihood
    >>> class Gamma(Likelihood):
    ...     parameters = {"shape": (1.0, 0.01, 1000.0)}
    ...     def __init__(self, shape=None):
    ...         self.shape = shape
    ...     def log_density(self, y, f):
    ...         z = self.shape * y * np.exp(-f)
    ...         return self.shape * np.log(z) - z - np.log(y) - gammaln(self.shape)
    ...     def mean(self, f):
    ...         return np.exp(f)
    ...     def variance(self, f):
    ...         return np.exp(2 * f) / self.shape
    ...     def cdf(self, y, f):
    ...         return gammainc(self.shape, self.shape * y.clip(0) * np.exp(-f))
    >>> Gamma().started(np.array([1.0, 2.0, 6.0]), np.ones(3))
    Gamma(shape=1)
    """

    __module__ = "sparse_gp_sklearn.likelihoods"

    parameters: ClassVar[Mapping[str, tuple[float, float, float]]] = {}
    discrete: ClassVar[bool] = False
    merges: ClassVar[bool] = False
    offset = 0.0
    unit = 1.0
    latent_variance = 1.0
    #: The bounds of each parameter that is being learned.
    learned: Mapping[str, tuple[float, float]] = {}

    @abstractmethod
    def log_density(self, y: HostArray, f: HostArray) -> HostArray:
        """The log density of y given f, or the log probability if y is discrete."""

    @abstractmethod
    def mean(self, f: HostArray) -> HostArray:
        """The mean of y given f."""

    @abstractmethod
    def variance(self, f: HostArray) -> HostArray:
        """The variance of y given f."""

    @abstractmethod
    def cdf(self, y: HostArray, f: HostArray) -> HostArray:
        """The probability of y or less given f, for any real y."""

    def check(self, y: HostArray) -> None:
        """Raise a ``ValueError`` if a target is impossible."""
        with np.errstate(all="ignore"):
            density = self._with_parameters().log_density(y, np.zeros_like(y))
        self._require(np.isfinite(density), y, "targets to which it gives a positive density")

    def _require(self, possible: HostArray, y: HostArray, what: str) -> None:
        if not possible.all():
            raise ValueError(
                f"The {type(self).__name__} likelihood needs {what}, but y holds "
                f"{y[~possible][0]:g}. Correct such rows, or choose another likelihood."
            )

    def _value(self, name: str) -> float:
        if (value := getattr(self, name)) is None:
            raise ValueError(
                f"{self!r} has no {name} yet. Give one, or use a fitted model's likelihood_."
            )
        return float(value)

    def _with_parameters(self, **units: float) -> Self:
        """A copy with a start value for each parameter that has none, in these units if any."""
        started, learned = copy(self), {}
        for name, values in self.parameters.items():
            given = getattr(self, name)
            if given is None:
                start, low, high = (units.get(name, 1.0) * value for value in values)
                learned[name] = (low, high)
                setattr(started, name, start)
            elif not (isinstance(given, Real) and 0 < float(given) < math.inf):
                raise ValueError(
                    f"{type(self).__name__}'s {name} must be a positive number, or None to learn "
                    f"it, got {given!r}."
                )
        started.learned = learned
        return started

    def started(self, y: HostArray, weight: HostArray) -> Self:
        """A copy that is ready to fit these targets, with an offset and start values."""
        y = np.ravel(y).astype(float)
        self.check(y)
        return self._started(y, np.ravel(weight))

    def _started(self, y: HostArray, weight: HostArray) -> Self:
        started = self._with_parameters()
        with np.errstate(all="ignore"):
            best = minimize_scalar(
                lambda f: -weight @ started.log_density(y, np.full_like(y, f)),
                bounds=(-_MOST_OFFSET, _MOST_OFFSET),
            )
        started.offset = float(best.x)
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
        """``(1/a) log E p(y | f)^(a weight)`` at the power a, for each row's Gaussian g.

        Returns its value, its slope in the mean, and the precision of the matching site. ``site``
        holds each row's present precision, and that times its pseudo-observation.
        """

        def log_factor(rows: HostArray, g: HostArray) -> HostArray:
            return np.asarray(weight[rows] * self.log_density(y[rows], self.offset + self.unit * g))

        return integrate(log_factor, mean, variance, power, site)

    def predictive(self, mean: HostArray, variance: HostArray) -> Predictive:
        """The distribution of a new y where g has these moments, each of shape (queries, 1)."""
        return self._marginal(self.offset + self.unit * mean, self.unit * np.sqrt(variance.clip(0)))

    def _marginal(self, centre: HostArray, spread: HostArray) -> Predictive:
        return Marginal(self, centre, spread)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        shown = (
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if value is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"
