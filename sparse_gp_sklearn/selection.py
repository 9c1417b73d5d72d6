"""Transformers that choose pseudo-points.

``fit`` sets ``inducing_points_``, and ``transform`` gives the distances to them.
"""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.gaussian_process.kernels import RBF, Kernel
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ._covariance import compile_kernel
from ._execution.backend import HostArray
from ._geometry import column_spread, sample_distinct
from ._greedy import greedy_rows
from ._kmeans import kmeans, spread_rows
from ._validation import MAX_INDUCING, check_integer, check_limit, check_number

__all__ = ["GreedyVarianceSelector", "KMeansSelector", "RandomSelector"]

_DEFAULT_INDUCING = 100
#: Candidate rows for each pseudo-point, and in all. More change the choice little.
_CANDIDATES_EACH = 16
_FEWEST_CANDIDATES = 2048
#: Centres hardly move after this many of Lloyd's iterations.
_KMEANS_ITERATIONS = 10


class _Selector(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    def __init__(self, n_inducing: int | None = None, *, random_state: Any = None) -> None:
        self.n_inducing = n_inducing
        self.random_state = random_state

    @abstractmethod
    def _select(self, candidates: HostArray, count: int, rng: np.random.RandomState) -> HostArray:
        """Choose points, given at least ``count`` distinct rows in random order."""

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Choose the pseudo-points, at most one for each distinct row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to choose from.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted selector.
        """
        check_integer("n_inducing", self.n_inducing, 1, None)
        rows = validate_data(self, X, dtype=np.float64)
        count = min(self.n_inducing or _DEFAULT_INDUCING, len(rows))
        check_limit("The number of pseudo-points", count, MAX_INDUCING, "Lower n_inducing.")
        rng = check_random_state(self.random_state)
        candidates = sample_distinct(rows, max(_CANDIDATES_EACH * count, _FEWEST_CANDIDATES), rng)
        self.inducing_points_ = self._select(candidates, min(count, len(candidates)), rng)
        self._n_features_out = len(self.inducing_points_)
        return self

    def transform(self, X: ArrayLike) -> HostArray:
        """Measure the Euclidean distance from each row to each pseudo-point.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_inducing)
            The distances.
        """
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return np.asarray(cdist(rows, self.inducing_points_))


class RandomSelector(_Selector):
    """Pseudo-points drawn at random from the distinct rows.

    Parameters
    ----------
    n_inducing : int, default=None
        How many. ``None`` leaves it to the estimator that uses the selector, or means 100.
    random_state : int, RandomState or None, default=None
        Seeds the draw.

    Attributes
    ----------
    inducing_points_ : ndarray of shape (n_inducing, n_features)
        The pseudo-points.

    Examples
    --------
    >>> from sparse_gp_sklearn.selection import RandomSelector
    >>> RandomSelector(2, random_state=0).fit_transform([[0.0], [1.0], [2.0]]).shape
    (3, 2)
    """

    def _select(self, candidates: HostArray, count: int, rng: np.random.RandomState) -> HostArray:
        return candidates[:count].copy()


class KMeansSelector(_Selector):
    """Pseudo-points at the k-means centres of a sample of the distinct rows.

    Parameters
    ----------
    n_inducing : int, default=None
        How many. ``None`` leaves it to the estimator that uses the selector, or means 100.
    random_state : int, RandomState or None, default=None
        Seeds the sample and the first centres.

    Attributes
    ----------
    inducing_points_ : ndarray of shape (n_inducing, n_features)
        The pseudo-points.

    Examples
    --------
    >>> from sparse_gp_sklearn.selection import KMeansSelector
    >>> selector = KMeansSelector(2, random_state=0).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> sorted(selector.inducing_points_.ravel().tolist())
    [0.5, 10.5]
    """

    def _select(self, candidates: HostArray, count: int, rng: np.random.RandomState) -> HostArray:
        if count == len(candidates):
            return candidates
        return kmeans(candidates, spread_rows(candidates, count, rng), _KMEANS_ITERATIONS)


class GreedyVarianceSelector(_Selector):
    """Each pseudo-point is the row that the earlier ones explain least.

    This is a pivoted Cholesky factorisation of the kernel matrix of a sample of the distinct rows.

    Parameters
    ----------
    n_inducing : int, default=None
        How many. ``None`` leaves it to the estimator that uses the selector, or means 100.
    kernel : Kernel, default=None
        The kernel, whose noise is ignored. ``None`` leaves it to the estimator, or means an RBF
        with length scales that follow the spread of the columns.
    tol : float, default=0.0
        Stop early once no row has more than this share of the largest prior variance left.
    random_state : int, RandomState or None, default=None
        Seeds the sample and breaks ties.

    Attributes
    ----------
    inducing_points_ : ndarray of shape (n_inducing, n_features)
        The pseudo-points, in the order chosen.

    Examples
    --------
    >>> from sparse_gp_sklearn.selection import GreedyVarianceSelector
    >>> X = [[0.0], [0.01], [0.02], [5.0]]
    >>> GreedyVarianceSelector(2, random_state=0).fit(X).inducing_points_.max()
    np.float64(5.0)
    """

    def __init__(
        self,
        n_inducing: int | None = None,
        *,
        kernel: Kernel | None = None,
        tol: float = 0.0,
        random_state: Any = None,
    ) -> None:
        super().__init__(n_inducing, random_state=random_state)
        self.kernel = kernel
        self.tol = tol

    def _select(self, candidates: HostArray, count: int, rng: np.random.RandomState) -> HostArray:
        check_number("tol", self.tol)
        n, d = candidates.shape
        if count == n and not self.tol:
            return candidates
        spread = column_spread(candidates)
        kernel = RBF(spread * np.sqrt(d)) if self.kernel is None else self.kernel
        return candidates[greedy_rows(compile_kernel(kernel, spread), candidates, count, self.tol)]
