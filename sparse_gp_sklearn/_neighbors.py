"""Nearest training rows in the metric."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from ._execution.backend import HostArray

#: Large leaves suit searches for a hundred neighbours in more than a few dimensions.
_LEAF_SIZE = 64
#: The order among so few queries makes no difference.
_ORDER_LEAF_SIZE = 8


class NeighborIndex:
    """An exact search among fixed rows. It releases the GIL."""

    def __init__(self, X: HostArray, metric: HostArray) -> None:
        self._centre, self._metric = X[len(X) // 2], metric
        self._tree = KDTree(self._scaled(X), leafsize=_LEAF_SIZE, balanced_tree=False)

    def _scaled(self, X: HostArray) -> HostArray:
        return np.asarray((X - self._centre) / self._metric)

    def nearest(self, X: HostArray, k: int, threads: int = 1) -> HostArray:
        """The numbers of each query's k nearest rows, nearest first."""
        return np.reshape(self._tree.query(self._scaled(X), k, workers=threads)[1], (len(X), k))

    def order(self, X: HostArray) -> HostArray:
        """An order of the queries in which those that are near each other stay together."""
        if len(X) <= _ORDER_LEAF_SIZE:
            return np.arange(len(X))
        return np.asarray(KDTree(self._scaled(X), leafsize=_ORDER_LEAF_SIZE).indices)
