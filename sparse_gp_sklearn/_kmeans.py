"""k-means on one thread, so that a seed gives the same centres on any number of cores."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ._execution.backend import HostArray
from ._execution.blas_limit import one_blas_thread
from ._execution.chunks import spans

#: Values beyond this count as this, so that no squared distance overflows.
_FARTHEST = 1e140
#: A tree beats products from this many centres, doubled for every two columns.
_TREE_CENTRES = 256
#: Distances in one product: they stay in cache until their least is found.
_ELEMENTS = 2**16
#: Products lose a distance in rounding when its square is below this share of the row's.
_RESOLVED = 1e-11
#: Rows whose median is the origin. Any point amid the data serves.
_ORIGIN_ROWS = 65
#: Each round of seeding adds this share to the seeds: too few to crowd each other.
_GROWTH = 0.125


def _clipped(X: HostArray) -> HostArray:
    return np.asarray(np.clip(X, -_FARTHEST, _FARTHEST))


def nearest_centre(X: HostArray, centres: HostArray) -> HostArray:
    """The number of each row's nearest centre, which depends on no other row."""
    return np.asarray(KDTree(_clipped(centres), balanced_tree=False).query(_clipped(X))[1])


class _Search:
    """Finds the nearest of any centres to fixed rows."""

    def __init__(self, rows: HostArray) -> None:
        self.rows = _clipped(rows)
        self.origin = np.median(self.rows[:: max(len(rows) // _ORIGIN_ROWS, 1)], axis=0)
        # The column of ones adds each centre's squared norm within the product.
        self._points = np.column_stack([self.rows - self.origin, np.ones(len(rows))])
        self._norms = np.einsum("nd,nd->n", self._points[:, :-1], self._points[:, :-1])

    def __call__(self, centres: HostArray) -> tuple[HostArray, HostArray]:
        """Each row's nearest centre, and the squared distance to it."""
        centres, (n, d) = _clipped(centres), self.rows.shape
        if 2 * np.log2(len(centres) / _TREE_CENTRES) >= d:
            distance, labels = KDTree(centres, balanced_tree=False).query(self.rows)
            return labels, distance**2
        shifted = centres - self.origin
        factors = np.vstack([-2.0 * shifted.T, np.einsum("kd,kd->k", shifted, shifted)])
        labels, squares = np.empty(n, dtype=np.intp), self._norms.copy()
        most = max(_ELEMENTS // len(centres), d)
        for span in spans(n, most):
            scores = self._points[span] @ factors
            labels[span] = scores.argmin(axis=1)
            squares[span] += scores[np.arange(len(scores)), labels[span]]
        far = np.flatnonzero(_RESOLVED * self._norms > np.median(squares))
        for span in spans(len(far), most):
            exact = cdist(self.rows[far[span]], centres, "sqeuclidean")
            labels[far[span]], squares[far[span]] = exact.argmin(axis=1), exact.min(axis=1)
        return labels, np.maximum(squares, 0.0)


def spread_rows(rows: HostArray, count: int, rng: np.random.RandomState) -> HostArray:
    """Seeds by k-means++, several at a time: a row's chance is its squared distance to the rest."""
    search, chosen = _Search(rows), [rng.randint(len(rows))]
    new, squares = chosen.copy(), np.full(len(rows), np.inf)
    with one_blas_thread():
        while len(chosen) < count:
            squares = np.minimum(squares, search(rows[new])[1])
            # The winners of this race are a weighted draw without replacement.
            speed = squares / rng.standard_exponential(len(rows))
            speed[chosen] = -1.0
            size = min(1 + int(_GROWTH * len(chosen)), count - len(chosen))
            new = np.sort(np.argpartition(speed, -size)[-size:]).tolist()
            chosen += new
    return rows[chosen]


def kmeans(rows: HostArray, seeds: HostArray, iterations: int) -> HostArray:
    """The centres after Lloyd's iterations from the seeds. One that has no rows stays put."""
    search, centres, n = _Search(rows), seeds.copy(), len(rows)
    offsets, before = rows - search.origin, np.full(n, -1)
    with one_blas_thread():
        for _ in range(iterations):
            labels = search(centres)[0]
            if np.array_equal(labels, before):
                break
            members = sparse.csc_array((np.ones(n), labels, np.arange(n + 1)), (len(centres), n))
            sizes = np.bincount(labels, minlength=len(centres))
            used, before = sizes > 0, labels
            centres[used] = search.origin + (members @ offsets)[used] / sizes[used, None]
    return centres
