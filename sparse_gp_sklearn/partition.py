"""Transformers that divide rows into blocks.

``fit`` sets ``labels_``, and ``transform`` gives the block of any row, as one column.
"""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from . import _tree
from ._execution.backend import HostArray
from ._geometry import column_spread, sample_distinct
from ._kmeans import kmeans, nearest_centre
from ._validation import check_integer

__all__ = ["InducingPartitioner", "KMeansPartitioner", "RandomPartitioner", "TreePartitioner"]

_DEFAULT_BLOCK_SIZE = 256
#: Rows that each k-means centre is estimated from, and Lloyd's iterations. Blocks need no more.
_ROWS_A_CENTRE = 64
_KMEANS_ITERATIONS = 10
#: Stripes in one column's spread: fine enough to separate neighbours, and far above rounding.
_STRIPES = 2.0**20


class _Partitioner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    def __init__(self, block_size: int | None = None, *, random_state: Any = None) -> None:
        self.block_size = block_size
        self.random_state = random_state

    @abstractmethod
    def _partition(self, X: HostArray, n_blocks: int) -> HostArray:
        """Store the rule, and label the rows."""

    @abstractmethod
    def _assign(self, X: HostArray) -> HostArray:
        """Apply the stored rule."""

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Divide the rows into blocks.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted partitioner.
        """
        check_integer("block_size", self.block_size, 1, None)
        rows = validate_data(self, X, dtype=np.float64)
        n_blocks = -(-len(rows) // (self.block_size or _DEFAULT_BLOCK_SIZE))
        self.labels_ = self._partition(rows, n_blocks)
        self._n_features_out = 1
        return self

    def transform(self, X: ArrayLike) -> HostArray:
        """Find the block of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        labels : ndarray of shape (n_samples, 1)
            The blocks, as integers.
        """
        check_is_fitted(self)
        return self._assign(validate_data(self, X, dtype=np.float64, reset=False))[:, None]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags


class TreePartitioner(_Partitioner):
    """Compact blocks of equal size, made by cutting each part across its widest direction.

    Parameters
    ----------
    block_size : int, default=None
        The most rows in a block. ``None`` leaves it to the estimator that uses the partitioner,
        or means 256.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The block of each training row. Sizes differ by at most one, so equal rows that lie on a
        cut fall on both sides, while ``transform`` sends them all to the lower one.

    Examples
    --------
    >>> from sparse_gp_sklearn.partition import TreePartitioner
    >>> TreePartitioner(block_size=2).fit([[0.0], [9.0], [1.0], [8.0]]).labels_
    array([0, 1, 0, 1])
    """

    def __init__(self, block_size: int | None = None) -> None:
        self.block_size = block_size

    def _partition(self, X: HostArray, n_blocks: int) -> HostArray:
        self.origin_ = X[len(X) // 2].copy()
        labels, self.directions_, self.thresholds_ = _tree.grow(X - self.origin_, n_blocks)
        return labels

    def _assign(self, X: HostArray) -> HostArray:
        return _tree.descend(X - self.origin_, self.directions_, self.thresholds_)


class KMeansPartitioner(_Partitioner):
    """Blocks that are k-means clusters. They follow gaps in the data, and vary in size.

    Parameters
    ----------
    block_size : int, default=None
        The average rows in a block. ``None`` leaves it to the estimator, or means 256.
    random_state : int, RandomState or None, default=None
        Seeds the sample of rows and the first centres.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The block of each training row.
    cluster_centers_ : ndarray of shape (n_blocks, n_features)
        The centre of each block.

    Examples
    --------
    >>> from sparse_gp_sklearn.partition import KMeansPartitioner
    >>> labels = KMeansPartitioner(2, random_state=0).fit([[0.0], [1.0], [2.0], [50.0]]).labels_
    >>> (labels == labels[0]).tolist()
    [True, True, True, False]
    """

    def _partition(self, X: HostArray, n_blocks: int) -> HostArray:
        rows = sample_distinct(X, _ROWS_A_CENTRE * n_blocks, check_random_state(self.random_state))
        # Random rows follow the density, so blocks come out more even than from spread ones.
        self.cluster_centers_ = kmeans(rows, rows[:n_blocks], _KMEANS_ITERATIONS)
        return self._assign(X)

    def _assign(self, X: HostArray) -> HostArray:
        return nearest_centre(X, self.cluster_centers_)


class InducingPartitioner(_Partitioner):
    """One block for each pseudo-point: the rows that are nearest to it.

    Parameters
    ----------
    block_size : int, default=None
        The average rows in a block, used only without ``inducing_points``. ``None`` means 256.
    inducing_points : array-like of shape (n_inducing, n_features), default=None
        The pseudo-points. ``None`` leaves them to the estimator, or draws rows at random.
    random_state : int, RandomState or None, default=None
        Seeds that draw.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The nearest pseudo-point of each training row.
    inducing_points_ : ndarray of shape (n_inducing, n_features)
        The pseudo-points.

    Examples
    --------
    >>> from sparse_gp_sklearn.partition import InducingPartitioner
    >>> InducingPartitioner(inducing_points=[[0.0], [10.0]]).fit([[1.0], [9.0], [4.0]]).labels_
    array([0, 1, 0])
    """

    def __init__(
        self,
        block_size: int | None = None,
        *,
        inducing_points: ArrayLike | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(block_size, random_state=random_state)
        self.inducing_points = inducing_points

    def _partition(self, X: HostArray, n_blocks: int) -> HostArray:
        if self.inducing_points is None:
            points = sample_distinct(X, n_blocks, check_random_state(self.random_state))
        else:
            points = check_array(self.inducing_points, dtype=np.float64, copy=True)
        if points.shape[1] != X.shape[1]:
            raise ValueError(
                f"inducing_points has {points.shape[1]} columns, but X has {X.shape[1]}."
            )
        self.inducing_points_ = points
        return self._assign(X)

    def _assign(self, X: HostArray) -> HostArray:
        return nearest_centre(X, self.inducing_points_)


class RandomPartitioner(_Partitioner):
    """Blocks of equal size that ignore where rows lie.

    A row's block depends on a seeded hash of its values, so the rule extends to new rows.

    Parameters
    ----------
    block_size : int, default=None
        The most rows in a block. ``None`` leaves it to the estimator, or means 256.
    random_state : int, RandomState or None, default=None
        Seeds the hash.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The block of each training row. Sizes differ by at most one, so equal rows may fall in
        two blocks, while ``transform`` sends them all to one.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_gp_sklearn.partition import RandomPartitioner
    >>> np.bincount(RandomPartitioner(3).fit(np.arange(6.0)[:, None]).labels_)
    array([3, 3])
    """

    def _hash(self, X: HostArray) -> HostArray:
        phase = np.einsum("nd,d->n", X - self.origin_, self.direction_) % 1.0
        # Squaring breaks up the regular pattern that evenly spaced rows would leave.
        return np.asarray((1.0 + 31.0 * phase) ** 2 % 1.0)[:, None]

    def _partition(self, X: HostArray, n_blocks: int) -> HostArray:
        rng = check_random_state(self.random_state)
        self.origin_ = X[len(X) // 2].copy()
        self.direction_ = _STRIPES * rng.uniform(1.0, 2.0, X.shape[1]) / column_spread(X)
        labels, *self.cuts_ = _tree.grow(self._hash(X), n_blocks)
        return labels

    def _assign(self, X: HostArray) -> HostArray:
        return _tree.descend(self._hash(X), *self.cuts_)
