"""Two scikit-learn kernels of our own, published as :mod:`sparse_gp_sklearn.kernels`."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import (
    Hyperparameter,
    Kernel,
    NormalizedKernelMixin,
    StationaryKernelMixin,
)

from .._execution.backend import HostArray


class Columns(Kernel):
    """A kernel that sees only some columns of X.

    Parameters
    ----------
    kernel : Kernel
        The kernel to apply. Its parameters are nested under ``kernel__``.
    columns : int, str, sequence of either, boolean mask or slice
        The positions of its columns, or their names in the DataFrame that the estimator is given.
        The estimator's ``kernel_`` holds their positions.

    Examples
    --------
    >>> from sklearn.gaussian_process.kernels import RBF, DotProduct
    >>> from sparse_gp_sklearn.kernels import Columns
    >>> kernel = Columns(RBF(), [0, 1]) + Columns(DotProduct(), 2)
    >>> kernel([[0.0, 0.0, 2.0]], [[0.0, 0.0, 3.0]])
    array([[8.]])
    """

    __module__ = "sparse_gp_sklearn.kernels"

    def __init__(self, kernel: Kernel, columns: ArrayLike | slice) -> None:
        self.kernel = kernel
        self.columns = columns

    def positions(self, n_features: int) -> HostArray:
        """The chosen columns, as positions among ``n_features``."""
        index: Any = self.columns if isinstance(self.columns, slice) else np.ravel(self.columns)
        advice = (
            f"Columns needs distinct integer positions among the {n_features} columns that it is "
            f"given, got {self.columns!r}. Names need a DataFrame that has them."
        )
        try:
            positions: HostArray = np.arange(n_features)[index]
        except (IndexError, TypeError) as error:
            raise ValueError(advice) from error
        if not 0 < len(positions) == len(set(positions)):
            raise ValueError(advice)
        return positions

    def _select(self, X: ArrayLike) -> HostArray:
        X = np.atleast_2d(X)
        return X[:, self.positions(X.shape[1])]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, with those of the inner kernel if ``deep``."""
        nested = self.kernel.get_params() if deep else {}
        own = {"kernel": self.kernel, "columns": self.columns}
        return own | {f"kernel__{name}": value for name, value in nested.items()}

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        """The inner kernel's hyperparameters."""
        return [h._replace(name=f"kernel__{h.name}") for h in self.kernel.hyperparameters]

    @property
    def theta(self) -> HostArray:
        """The logarithms of the inner kernel's free hyperparameters."""
        return np.asarray(self.kernel.theta)

    @theta.setter
    def theta(self, theta: HostArray) -> None:
        self.kernel.theta = theta

    @property
    def bounds(self) -> HostArray:
        """The bounds on theta."""
        return np.asarray(self.kernel.bounds)

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Any:
        """The kernel matrix and, on request, its gradient in theta."""
        return self.kernel(self._select(X), None if Y is None else self._select(Y), eval_gradient)

    def diag(self, X: ArrayLike) -> HostArray:
        """The diagonal of ``self(X)``."""
        return np.asarray(self.kernel.diag(self._select(X)))

    def is_stationary(self) -> bool:
        """Whether the inner kernel is stationary."""
        return bool(self.kernel.is_stationary())

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Columns
            and self.kernel == other.kernel
            and np.array_equal(np.asarray(self.columns), np.asarray(other.columns))
        )

    def __repr__(self) -> str:
        return f"Columns({self.kernel!r}, {self.columns!r})"


def with_positions(kernel: Kernel, names: Sequence[str] | None) -> Kernel:
    """A copy in which every ``Columns`` has positions in place of these columns' names."""
    if names is None:
        return kernel
    if not isinstance(kernel, Columns):
        inner = {k: v for k, v in kernel.get_params(deep=False).items() if isinstance(v, Kernel)}
        return copy(kernel).set_params(**{k: with_positions(v, names) for k, v in inner.items()})
    columns: Any = kernel.columns
    asked = np.ravel(np.asarray(columns, dtype=object)).tolist()
    if any(isinstance(column, str) for column in asked):
        if unknown := [column for column in asked if column not in names]:
            raise ValueError(
                f"Columns asks for {unknown[0]!r}, but its columns are {list(names)!r:.300}."
            )
        columns = [names.index(column) for column in asked]
    own = [names[c] for c in Columns(kernel.kernel, columns).positions(len(names))]
    return Columns(with_positions(kernel.kernel, own), columns)


class Periodic(StationaryKernelMixin, NormalizedKernelMixin, Kernel):
    """A periodic kernel that is valid in any dimension.

    ``k(x, y) = exp(-2 sum_c sin(pi (x_c - y_c) / periodicity_c)**2 / length_scale_c**2)``.
    On one column it equals scikit-learn's ``ExpSineSquared``.

    Parameters
    ----------
    length_scale : float or array of shape (n_features,), default=1.0
        The smoothness within one period. It has no units.
    periodicity : float or array of shape (n_features,), default=1.0
        The period, in the units of X.
    length_scale_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The bounds on ``length_scale``.
    periodicity_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The bounds on ``periodicity``.

    Examples
    --------
    >>> from sparse_gp_sklearn.kernels import Periodic
    >>> Periodic(periodicity=[24.0, 7.0])([[1.0, 2.0]], [[25.0, 16.0]])
    array([[1.]])
    """

    __module__ = "sparse_gp_sklearn.kernels"

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        periodicity: ArrayLike = 1.0,
        length_scale_bounds: tuple[float, float] | str = (1e-5, 1e5),
        periodicity_bounds: tuple[float, float] | str = (1e-5, 1e5),
    ) -> None:
        self.length_scale = length_scale
        self.periodicity = periodicity
        self.length_scale_bounds = length_scale_bounds
        self.periodicity_bounds = periodicity_bounds

    @property
    def hyperparameter_length_scale(self) -> Hyperparameter:
        """The specification of ``length_scale``."""
        size = np.size(self.length_scale)
        return Hyperparameter("length_scale", "numeric", self.length_scale_bounds, size)

    @property
    def hyperparameter_periodicity(self) -> Hyperparameter:
        """The specification of ``periodicity``."""
        size = np.size(self.periodicity)
        return Hyperparameter("periodicity", "numeric", self.periodicity_bounds, size)

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Any:
        """The kernel matrix and, on request, its gradient in theta."""
        if eval_gradient and Y is not None:
            raise ValueError("Gradient can only be evaluated when Y is None.")
        X, Y = (np.atleast_2d(A).astype(float) for A in (X, X if Y is None else Y))
        if X.shape[1] != Y.shape[1]:
            raise ValueError(f"X has {X.shape[1]} columns, but Y has {Y.shape[1]}.")
        lengths, periods = (self._by_column(h.name, X.shape[1]) for h in self.hyperparameters)
        exponent = np.zeros((len(X), len(Y)))
        free = [h for h in self.hyperparameters if eval_gradient and not h.fixed]
        slopes = {h.name: np.zeros((*exponent.shape, h.n_elements)) for h in free}
        for c, (length, period) in enumerate(zip(lengths, periods, strict=True)):
            angle = np.subtract.outer(X[:, c], Y[:, c]) * (np.pi / period)
            term = 2.0 * (np.sin(angle) / length) ** 2
            exponent -= term
            for name, out in slopes.items():
                half = term if name == "length_scale" else angle * np.sin(2.0 * angle) / length**2
                out[..., c % out.shape[-1]] += 2.0 * half
        K = np.exp(exponent)
        if not eval_gradient:
            return K
        return K, K[..., None] * np.dstack([np.empty((*K.shape, 0)), *slopes.values()])

    def _by_column(self, name: str, n_features: int) -> HostArray:
        value = np.ravel(getattr(self, name))
        if len(value) not in (1, n_features):
            raise ValueError(
                f"Periodic's {name} has {len(value)} entries, but X has {n_features} column(s). "
                "Give it one, or one for each."
            )
        return np.broadcast_to(value, n_features)

    def __repr__(self) -> str:
        length, period = (
            np.array2string(np.asarray(value), separator=", ", formatter={"all": "{:.3g}".format})
            for value in (self.length_scale, self.periodicity)
        )
        return f"Periodic(length_scale={length}, periodicity={period})"
