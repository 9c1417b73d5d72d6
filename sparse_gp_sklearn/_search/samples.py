"""Samples of small independent blocks.

Exact GPs on such blocks estimate a kernel well, and their information matrix is cheap, so Newton
steps converge in a few iterations.
"""

from typing import NamedTuple

import numpy as np

from .. import _tree
from .._covariance import Covariance
from .._data.training import Training
from .._execution.backend import HostArray
from .problem import Problem, Search, packed
from .starts import Candidate

#: The share of a sample whose blocks hold rows from everywhere, and so see the long range.
SCATTERED = 1 / 3
#: Of so few rows, a sample can spare none.
_FEW_ROWS = 1024


def compact_blocks(covariance: Covariance, X: HostArray, block_size: int) -> HostArray:
    """Labels of blocks of near rows."""
    if len(X) <= block_size:
        return np.zeros(len(X), dtype=int)
    points = covariance.embed(X)
    points -= points[len(X) // 2].copy()
    return _tree.grow(points, -(-len(X) // block_size))[0]


class Sample(NamedTuple):
    """Some of the training rows, and the block of each."""

    rows: HostArray
    labels: HostArray
    #: The blocks with a lower label than this hold rows from everywhere.
    scattered: int = 0

    @classmethod
    def cut(
        cls,
        covariance: Covariance,
        X: HostArray,
        size: int,
        block_size: int,
        rng: np.random.RandomState,
    ) -> Sample:
        """About ``size`` rows, cut in a kernel's metric."""
        size, order = min(size, len(X)), rng.permutation(len(X))
        count = -(-size // block_size)
        count += count % 2 * (size > _FEW_ROWS)  # an odd one out would leave a thread idle
        scattered = int(SCATTERED * count + 0.1)
        far, rest = np.split(order, [scattered * size // count])
        rest = np.sort(rest)
        near = Sample(rest, compact_blocks(covariance, X[rest], -(-size // count)))
        near = near.some(size - len(far) - block_size // 2, rng) if size < len(X) else near
        labels = np.append(np.arange(len(far)) % max(scattered, 1), scattered + near.labels)
        whole = cls(np.append(far, near.rows), labels, scattered)
        return whole.evened() if len(X) > _FEW_ROWS else whole

    def take(self, index: HostArray) -> Sample:
        """Some of the rows."""
        return Sample(self.rows[index], self.labels[index], self.scattered)

    def evened(self) -> Sample:
        """With every block cut to the size of the smallest, so that all stack in a few chunks."""
        sizes, order = np.bincount(self.labels), np.argsort(self.labels, kind="stable")
        starts = (np.cumsum(sizes) - sizes)[sizes > 0]
        index = order[starts[:, None] + np.arange(sizes[sizes > 0].min())].ravel()
        return self.take(index)

    def joined(self, other: Sample) -> Sample:
        """With further blocks, to which their rows move."""
        staying = ~np.isin(self.rows, other.rows)
        labels = np.append(self.labels[staying], self.labels.max() + 1 + other.labels)
        return Sample(np.append(self.rows[staying], other.rows), labels, self.scattered)

    def some(self, most_rows: float, rng: np.random.RandomState) -> Sample:
        """Whole blocks, drawn at random until they hold ``most_rows``."""
        if len(self.rows) <= most_rows:
            return self
        sizes = np.bincount(self.labels)
        order = rng.permutation(len(sizes))
        chosen = np.zeros(len(sizes), dtype=bool)
        chosen[order[: 1 + np.searchsorted(np.cumsum(sizes[order]), most_rows)]] = True
        return self.take(chosen[self.labels])

    def problem(self, search: Search, training: Training, candidate: Candidate) -> Problem:
        """The objective of a kernel on these blocks."""
        rows = training.rows.take(self.rows)
        return Problem(
            *packed(search.engine, rows, self.labels, candidate.covariance),
            rows.size,
            rows.X[:0],
            hyperprior=candidate.hyperprior,
            likelihood=training.reading.sites,
            tolerance=search.tol * rows.size,
            rounding=search.rounding,
        )
