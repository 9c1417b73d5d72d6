"""A prior that has projected the training rows once, for all the passes that follow."""

from dataclasses import dataclass

import numpy as np

from .._covariance.frozen import no_pullback
from .._execution.backend import Array, HostArray
from .._execution.chunks import Rows, spans
from .._execution.numpy_backend import NUMPY
from .._execution.threads import Workers
from .prior import Prior, Projection

#: The most numbers in projections that outlast a pass: 256 MB.
MOST_ELEMENTS = 2**25
#: Chunks in a piece of the rows that one thread projects.
_PIECE_CHUNKS = 3


def pieces(prior: Prior, n: int) -> list[slice]:
    """The threads' shares of n rows to project."""
    width = len(prior.Z) + prior.covariance.width
    return spans(n, _PIECE_CHUNKS * prior.backend.chunk_elements // width)


@dataclass(frozen=True, eq=False, kw_only=True)
class Projected(Prior):
    """Its blocks name their rows by number, and have no derivatives."""

    #: The same prior for packed rows, and those rows with their V.
    packing: Prior
    X: HostArray
    V: HostArray

    @classmethod
    def of(cls, prior: Prior, X: HostArray, workers: Workers) -> Projected | None:
        """For a default kernel on the host, if its rows fit."""
        if prior.backend is not NUMPY or (packing := prior.frozen(X)) is prior:
            return None
        kernel, n = packing.covariance, len(X)
        if n * (kernel.width + len(prior.Z)) > MOST_ELEMENTS:
            return None
        packed, V = np.empty((n, kernel.width)), np.empty((n, len(prior.Z)))

        def fill(span: slice) -> None:
            packed[span] = kernel.pack(X[span])
            V[span] = packing.whiten(packing.cross(packed[span])[0])

        list(workers.map(fill, pieces(packing, n)))
        return cls(prior.covariance, prior.Z, prior.Luu_inv, packing=packing, X=packed, V=V)

    def named(self, rows: Rows, numbers: HostArray) -> Rows:
        return rows._replace(X=numbers[:, None])

    def project(self, X: Array, keep_Kfu: bool = False, error: float = 0.0) -> Projection:
        packed, V = (field.take(X[..., 0], axis=0) for field in (self.X, self.V))
        D, variance = self.packing.residual(packed, V), self.packing.covariance.variance(packed)[0]
        return Projection(V, D, variance, None, no_pullback, no_pullback)
