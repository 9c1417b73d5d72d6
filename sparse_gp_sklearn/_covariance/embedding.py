"""Rows of a table as points that are near where they share what pseudo-points cannot carry."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._execution.backend import HostArray
from .basis import Basis

#: Levels of a large category are embedded as random signs in this many coordinates.
_SIGNS = 8
#: A coordinate with under this share of the largest weight, and of one, doesn't decide who is near.
_NEGLIGIBLE = 1e-3
#: Log weights are rounded to this. Blocks and clusters change wholly on a tiny change of their
#: points, so the search's own rounding would otherwise decide them.
_GRID = 0.125


def level_signs(codes: HostArray, count: int, salt: int) -> HostArray:
    """Points for integer codes, of which two that differ lie about one apart."""
    distinct, index = np.unique(codes, return_inverse=True)
    phase = distinct[:, None] * 12.9898 + np.arange(1, count + 1) * 78.233 + salt
    signs = np.where(np.sin(phase) * 43758.5453 % 1.0 < 0.5, -1.0, 1.0)
    return np.asarray((signs / (2 * count) ** 0.5)[index])


class Embedding(NamedTuple):
    """A function from rows to points."""

    basis: Basis
    #: Takes the kernel's coordinates to those of the points.
    scaling: sparse.csr_array
    #: The codes that count, each with its scale.
    codes: list[tuple[int, float]]

    @classmethod
    def of(cls, basis: Basis, weights: HostArray) -> Embedding:
        """For these weights of the terms."""
        weights = np.exp(_GRID * np.rint(np.log(weights) / _GRID))
        terms, _, codes = basis.sides
        own, of_codes = weights[terms], weights[basis.apart] + 2.0 * weights[codes]
        of_codes *= ~basis.is_number[basis.source[codes]]  # a site has coordinates already
        least = _NEGLIGIBLE * min(np.append(own, of_codes).max(initial=0.0), 1.0)
        # A column's pieces share one coordinate, which keeps the distances between near rows.
        kept = np.flatnonzero(own > least)
        keys = np.where(basis.is_piece[terms[kept]], -1 - basis.source[terms[kept]], kept)
        distinct, places = np.unique(keys, return_inverse=True)
        shape = len(distinct) if least else 1, len(own)
        counted = np.flatnonzero(of_codes > least).tolist()
        scaling = sparse.csr_array((np.sqrt(own[kept]), (places, kept)), shape)
        return cls(basis, scaling, [(i, float(np.sqrt(of_codes[i]))) for i in counted])

    @property
    def width(self) -> int:
        """The coordinates of a point."""
        return int(self.scaling.shape[0]) + _SIGNS * len(self.codes)

    def __call__(self, X: HostArray) -> HostArray:
        """The points."""
        coordinates, _, codes, _ = self.basis.expand(X, only_distance=True)
        signs = (level_signs(codes.values[:, i], _SIGNS, i) * scale for i, scale in self.codes)
        return np.concatenate([(self.scaling @ coordinates.values.T).T, *signs], axis=1)
