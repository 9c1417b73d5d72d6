"""The default kernel as a scikit-learn kernel, published in :mod:`sparse_gp_sklearn.kernels`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Hyperparameter, Kernel

from .._execution.backend import HostArray
from .._execution.numpy_backend import NUMPY
from .basis import Basis, Column
from .nodes import Arguments, Parameter
from .table import Table

#: Wide enough for any profile to vanish beside any other.
_ROUGHNESS_BOUNDS = (1e-13, 1e13)


class TableKernel(Kernel):
    """The kernel that a fit with ``kernel=None`` builds from the table, as found in ``kernel_``.

    It is a function of one distance between rows, plus an effect for each column. Each column has
    a few *terms*, such as its value in the distance, or a straight line as an effect. It reads
    categories as their codes, and dates as days.

    Parameters
    ----------
    columns : sequence of dict
        What the fit measured of each column, which decides its terms.
    length_scale : array of shape (n_features,)
        How far each column must move to change the function, through all its terms together. It
        is in the column's units. A category has levels that lie one apart.
    share : array of shape (n_terms,)
        Each term's share of its column's effect, in the order of ``terms``.
    roughness : array of shape (2,)
        The odds of Matérn 1/2 and 3/2 against the RBF, in the function of the distance.
    share_bounds : pair of floats or "fixed", default=(1e-40, 1e20)
        The bounds on ``share``.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_gp_sklearn import SparseGPRegressor
    >>> X = np.random.default_rng(0).uniform(-2, 2, (100, 2))
    >>> kernel = SparseGPRegressor(random_state=0).fit(X, np.sin(2 * X[:, 1])).kernel_.k1.k2
    >>> int(kernel.length_scale.argmin())
    1
    """

    __module__ = "sparse_gp_sklearn.kernels"

    def __init__(
        self,
        columns: Sequence[Column],
        length_scale: ArrayLike,
        share: ArrayLike,
        roughness: ArrayLike,
        share_bounds: tuple[float, float] | str = (1e-40, 1e20),
    ) -> None:
        self.columns = columns
        self.length_scale = length_scale
        self.share = share
        self.roughness = roughness
        self.share_bounds = share_bounds

    @property
    def terms(self) -> list[tuple[int, str, bool]]:
        """The column and the kind of each term, and whether it is an effect."""
        return [term[:3] for term in Basis(self.columns).terms]

    @property
    def hyperparameter_roughness(self) -> Hyperparameter:
        """The specification of ``roughness``."""
        return Hyperparameter("roughness", "numeric", _ROUGHNESS_BOUNDS, 2)

    @property
    def hyperparameter_share(self) -> Hyperparameter:
        """The specification of ``share``."""
        return Hyperparameter("share", "numeric", self.share_bounds, np.size(self.share))

    def leaf(self, columns: HostArray, roughness: Parameter, share: Parameter) -> Table:
        """The compiled form, on these columns of X."""
        if len(columns) != len(self.columns):
            raise ValueError(f"TableKernel has {len(self.columns)} columns, and X {len(columns)}.")
        basis = Basis(self.columns)
        factor = np.append((basis.spread / np.asarray(self.length_scale)) ** 2, 1.0)[basis.source]
        return Table(columns, basis, share, factor, roughness)

    def with_levels(self, counts: Sequence[int]) -> TableKernel:
        """The same kernel, with at least this many levels in each category."""
        columns = [
            column | {"levels": max(column["levels"], count)} if "levels" in column else column
            for column, count in zip(self.columns, counts, strict=True)
        ]
        shares = dict(zip(Basis(self.columns).terms, np.ravel(self.share), strict=True))
        share = np.array([shares[term] for term in Basis(columns).terms])
        return TableKernel(columns, self.length_scale, share, self.roughness, self.share_bounds)

    def _evaluate(self, X: ArrayLike, Y: ArrayLike | None) -> Any:
        rows = np.atleast_2d(np.asarray(X, dtype=float))
        others = None if Y is None else np.atleast_2d(np.asarray(Y, dtype=float))
        slot = None if self.hyperparameter_share.fixed else slice(2, None)
        roughness, share = (np.ravel(value) for value in (self.roughness, self.share))
        columns = np.arange(rows.shape[1])
        leaf = self.leaf(columns, Parameter(roughness, slice(2)), Parameter(share, slot))
        return leaf(Arguments(NUMPY, self.theta, rows, others, False))

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Any:
        """The kernel matrix and, on request, its gradient in theta."""
        if eval_gradient and Y is not None:
            raise ValueError("Gradient can only be evaluated when Y is None.")
        K, pullback = self._evaluate(X, X if Y is None else Y)
        if not eval_gradient:
            return K
        return K, np.stack([pullback(row[:, None]) for row in np.eye(len(K))])

    def diag(self, X: ArrayLike) -> HostArray:
        """The diagonal of ``self(X)``."""
        return np.asarray(self._evaluate(X, None)[0])

    def is_stationary(self) -> bool:
        """It is not: effects depend on where a row lies."""
        return False

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is TableKernel
            and list(self.columns) == list(other.columns)
            and all(
                np.array_equal(getattr(self, name), getattr(other, name))
                for name in ("length_scale", "share", "roughness")
            )
        )

    def __repr__(self) -> str:
        scales = ", ".join(map("{:.3g}".format, np.ravel(self.length_scale)))
        return f"TableKernel(length_scale=[{scales}])"
