"""Exact nearest neighbours among fixed points, by a tree or by a matrix product."""

import numpy as np
from scipy.spatial import KDTree

from ._execution.backend import HostArray
from ._execution.chunks import spans, strided

#: Large leaves suit searches for a hundred neighbours in more than a few dimensions.
_LEAF_SIZE = 64
#: The order among so few queries makes no difference.
_ORDER_LEAF_SIZE = 8
#: Coordinates are held within these, so that their squares add up in float64 and in float32.
_FARTHEST, _FARTHEST_SINGLE = 1e150, 1e15
#: Squared distances under this share of the points' extent are lost to underflow in float32.
_UNDERFLOW = 1e-30
#: With no more columns or points than these, the tree always wins.
_FEW_COLUMNS, _FEW_POINTS = 3, 4 * _LEAF_SIZE
#: Points that stand in for queries when the search is chosen.
_PROBES = 16
#: A tree visits the points within about twice the distance of a leaf's worth of neighbours.
_REACH = 2.0
#: In columns of a score: the rest of its cost, and that of a candidate of the product.
_SCORE_COST, _CANDIDATE_COST = 30, 3000
#: Likewise the cost of a tree's visit to a point, and of each of its columns.
_VISIT_COST, _COLUMN_COST = 300, 9
#: Up to this many coordinates, a tree gets a copy with each leaf in one piece: a third faster.
_MOST_COPIED = 2**23
#: Scores held at once, for at least as many queries as repay reading all the points.
_SCORES, _FEWEST_QUERIES = 2**21, 8
#: Groups for each neighbour wanted. With this many, few neighbours share a group.
_GROUPS_EACH = 8
#: Coordinates gathered at once, so that they stay in cache.
_GATHERED = 2**16


def bounded(points: HostArray) -> HostArray:
    """Points between which no distance overflows."""
    if max(-points.min(initial=0.0), points.max(initial=0.0)) > _FARTHEST:
        points = np.clip(points, -_FARTHEST, _FARTHEST)
    return np.ascontiguousarray(points, dtype=float)


def _tree(points: HostArray) -> KDTree:
    return KDTree(points, leafsize=_LEAF_SIZE, balanced_tree=False)


class _Product:
    """Scores in float32 rule out most points, and exact distances decide among the others."""

    def __init__(self, points: HostArray) -> None:
        self.points, (n, d) = points, points.shape
        self._centre = np.median(points[strided(n, _FEW_POINTS)], axis=0)
        self._extent = np.abs([points.min(0) - self._centre, points.max(0) - self._centre]).max()
        self._extent += 1 / _FARTHEST
        #: A score errs by at most this share of the two squared norms.
        self._error = (d + 4) * float(np.finfo(np.float32).eps)
        self._columns = np.empty((d + 1, n), dtype=np.float32)
        for span in spans(n, _GATHERED // d):
            scaled = self._scaled(points[span])
            self._columns[:d, span] = -2.0 * scaled.T
            self._columns[d, span] = (1.0 - self._error) * np.vecdot(scaled, scaled)

    def _scaled(self, points: HostArray) -> HostArray:
        scaled = (points - self._centre) / self._extent
        return np.asarray(np.clip(scaled, -_FARTHEST_SINGLE, _FARTHEST_SINGLE))

    def within(
        self,
        queries: HostArray,
        k: int,
        reach: float = 1.0,
        margin: float = 0.0,
        among: HostArray | None = None,
    ) -> HostArray:
        """Mask each point within ``reach`` times the k-th nearest's distance, plus a margin."""
        columns = self._columns if among is None else self._columns.take(among, axis=1)
        scaled, n, error = self._scaled(queries), columns.shape[1], self._error
        norms, left = np.vecdot(scaled, scaled), np.ones((len(queries), len(self._columns)), "f")
        left[:, :-1] = scaled
        scores = left @ columns
        # The k-th smallest of the groups' minima is no less than the k-th smallest score.
        size = max(n // (_GROUPS_EACH * max(k, _LEAF_SIZE)), 1)
        minima = scores[:, : n - n % size].reshape(len(queries), size, -1).min(axis=1)
        minima.partition(k - 1, axis=1)
        radius = (minima[:, k - 1] + (1.0 + 6.0 * error) * norms) / (1.0 - 5.0 * error)
        limit = (
            (reach * np.sqrt(radius.clip(0.0)) + margin) ** 2 - (1.0 - error) * norms + _UNDERFLOW
        )
        return np.asarray(scores <= limit.astype(np.float32)[:, None])

    def _around(self, queries: HostArray, k: int) -> HostArray | None:
        """The points that can be any query's neighbours, if the queries lie close together."""
        if len(queries) < _FEWEST_QUERIES:
            return None
        middle = queries[len(queries) // 2, None]
        steps = self._scaled(queries) - self._scaled(middle)
        margin = 2.0 * (1.0 + self._error) * float(np.vecdot(steps, steps).max()) ** 0.5
        among = np.flatnonzero(self.within(middle, k, margin=margin))
        return among if 2 * len(among) < len(self.points) else None

    def _search(self, queries: HostArray, k: int) -> tuple[HostArray, HostArray]:
        mask = self.within(queries, k, among=(among := self._around(queries, k)))
        query, point = np.divmod(np.flatnonzero(mask), mask.shape[1])
        point = point if among is None else among[point]
        starts = np.searchsorted(query, np.arange(len(queries) + 1))
        place = np.arange(len(query)) - starts[query]
        squares = np.full((len(queries), np.diff(starts).max()), np.inf)
        for span in spans(len(query), _GATHERED // queries.shape[1]):
            steps = self.points.take(point[span], axis=0)
            steps -= queries.take(query[span], axis=0)
            squares[query[span], place[span]] = np.einsum("ij,ij->i", steps, steps)
        best = np.argsort(squares, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(squares, best, axis=1), point[starts[:-1, None] + best]

    def search(self, queries: HostArray, k: int) -> tuple[HostArray, HostArray]:
        """Ties go to the lower number."""
        squares, numbers = np.empty((len(queries), k)), np.empty((len(queries), k), dtype=np.intp)
        for span in spans(len(queries), max(_SCORES // len(self.points), _FEWEST_QUERIES)):
            squares[span], numbers[span] = self._search(queries[span], k)
        return squares, numbers

    def beats_a_tree(self) -> bool:
        """Compare counts of work, which unlike times are the same in every run."""
        n, d = self.points.shape
        probes = self.points[np.linspace(0, n - 1, _PROBES).astype(int)]
        candidates, visits = (
            np.count_nonzero(self.within(probes, _LEAF_SIZE, reach)) / _PROBES
            for reach in (1.0, _REACH)
        )
        own = (_SCORE_COST + d) * n + _CANDIDATE_COST * (candidates - _LEAF_SIZE)
        return bool(own < (_VISIT_COST + _COLUMN_COST * d) * visits)


class NeighborIndex:
    """An exact Euclidean search, whose answer depends on no other query. It releases the GIL."""

    def __init__(self, points: HostArray, tree_only: bool = False) -> None:
        self.points = bounded(points)
        self._product: _Product | None = None
        self._numbers: HostArray | None = None
        if not tree_only and len(points) > _FEW_POINTS and points.shape[1] > _FEW_COLUMNS:
            product = _Product(self.points)
            self._product = product if product.beats_a_tree() else None
        if not self._product:
            self._tree = _tree(self.points)
            if not tree_only and self.points.size <= _MOST_COPIED:
                self._numbers = self._tree.indices
                self._tree = _tree(self.points[self._numbers])

    def search(self, queries: HostArray, k: int, threads: int = 1) -> tuple[HostArray, HostArray]:
        """The squared distances and the numbers of each query's k nearest, nearest first."""
        if self._product:
            return self._product.search(bounded(queries), k)
        distances, numbers = self._tree.query(bounded(queries), k, workers=threads)
        numbers = numbers if self._numbers is None else self._numbers.take(numbers)
        return distances.reshape(-1, k) ** 2, numbers.reshape(-1, k)

    def nearest(self, queries: HostArray, k: int, threads: int = 1) -> HostArray:
        """The numbers alone."""
        return self.search(queries, k, threads)[1]

    def order(self, queries: HostArray) -> HostArray:
        """An order of the queries in which those that are near each other stay together."""
        if len(queries) <= _ORDER_LEAF_SIZE:
            return np.arange(len(queries))
        return np.asarray(KDTree(bounded(queries), leafsize=_ORDER_LEAF_SIZE).indices)
