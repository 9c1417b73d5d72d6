"""The distribution of f at a row, once the fraction a of that row's observation is taken out."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from .._execution.backend import HostArray
from .._execution.chunks import Chunk, LocalChunks
from .objective import Approximation, Blocks
from .posterior import Posterior

#: Rounding leaves no digits in a smaller share of ``Λ⁻¹``'s diagonal.
_LEAST_KAPPA = 1e-15


class Cavities(NamedTuple):
    """Gaussians for f. At power 1 each is its row's leave-one-out prediction."""

    #: One column a target.
    mean: HostArray
    variance: HostArray


class Leverage(NamedTuple):
    """How a stack of blocks pulls on the posterior, on the host."""

    #: ``Λ⁻¹ (y − V m)``.
    beta: HostArray
    #: The diagonal of ``Λ⁻¹ − a P A⁻¹ Pᵀ``, which is ``1 / (S + a v)`` for a cavity's variance v.
    kappa: HostArray
    #: ``κ v = diag(D Λ⁻¹) + S diag(P A⁻¹ Pᵀ)``, which keeps its digits for a small a or a large S.
    share: HostArray

    @classmethod
    def of(cls, blocks: Blocks, posterior: Posterior | None) -> Leverage:
        """Only blocks with pseudo-points need a posterior."""
        backend, (V, D, *_) = blocks.backend, blocks.projection
        Lambda_inv, residual, spread = blocks.inverse(), blocks.rows.y, 0.0
        if posterior is not None and V.shape[-1]:
            residual = residual - backend.matmul(V, posterior.m)
            spread = posterior.spread(backend.matmul(Lambda_inv, V))
        diagonal = backend.diagonal(Lambda_inv)
        kappa = diagonal - blocks.approximation.power * spread
        kappa = backend.xp.maximum(kappa, _LEAST_KAPPA * diagonal)
        share = backend.dot(Lambda_inv, backend.mirror(D)) + blocks.S * spread
        return cls(*map(backend.to_host, (backend.matmul(Lambda_inv, residual), kappa, share)))

    def cavities(self, y: HostArray) -> Cavities:
        """The cavities of rows with these targets."""
        return Cavities(y - self.beta / self.kappa[..., None], self.share.clip(0.0) / self.kappa)


def _of_chunk(posterior: Posterior, approximation: Approximation, chunk: Chunk) -> Cavities:
    blocks = Blocks(posterior.prior, approximation, chunk.rows)
    return Leverage.of(blocks, posterior).cavities(blocks.backend.to_host(chunk.rows.y))


def cavities(posterior: Posterior, approximation: Approximation, data: LocalChunks) -> Cavities:
    """The cavities of Gaussian rows, in row order. They leave out the noise, white or known."""
    return Cavities(*data.in_row_order(partial(_of_chunk, posterior, approximation)))
