"""The distribution of f at a row, once the fraction a of that row's observation is taken out."""

from functools import partial
from typing import NamedTuple

from .._execution.backend import HostArray
from .._execution.chunks import Chunk, LocalChunks
from .objective import Approximation, Blocks
from .posterior import Posterior

#: Rounding leaves no digits in a smaller share of ``Λ⁻¹``'s diagonal.
_LEAST_KAPPA = 1e-15


class Cavities(NamedTuple):
    """Gaussians for f, on the host. At power 1 each is its row's leave-one-out prediction."""

    #: One column a target.
    mean: HostArray
    variance: HostArray

    @classmethod
    def of(cls, blocks: Blocks, posterior: Posterior | None) -> Cavities:
        """Those of a stack of blocks, which need a posterior only if there are pseudo-points.

        With ``κ = diag(Λ⁻¹ − a P A⁻¹ Pᵀ)``, the variance is ``v = (1/κ − S) / a``. It is found
        as ``diag(D Λ⁻¹ + S P A⁻¹ Pᵀ) / κ``, which keeps its digits for a small a or a large S.
        """
        backend, (V, D, prior_variance, *_) = blocks.backend, blocks.projection
        xp, a = backend.xp, blocks.approximation.power
        Lambda_inv, residual, spread = blocks.inverse(), blocks.rows.y, 0.0
        if posterior is not None and V.shape[-1]:
            residual = residual - backend.matmul(V, posterior.m)
            spread = posterior.spread(backend.matmul(Lambda_inv, V))
        diagonal = backend.diagonal(Lambda_inv)
        kappa = xp.maximum(diagonal - a * spread, _LEAST_KAPPA * diagonal)
        v = (backend.dot(Lambda_inv, backend.mirror(D)) + blocks.S * spread) / kappa
        # A posterior that holds less of a row than is taken out would leave an improper cavity.
        v = xp.clip(xp.minimum(v, prior_variance), 0.0, None)
        beta = backend.matmul(Lambda_inv, residual)
        mean = blocks.rows.y - beta * (blocks.S + a * v)[..., None]
        return cls(backend.to_host(mean), backend.to_host(v))


def _of_chunk(posterior: Posterior, approximation: Approximation, chunk: Chunk) -> Cavities:
    return Cavities.of(Blocks(posterior.prior, approximation, chunk.rows), posterior)


def cavities(posterior: Posterior, approximation: Approximation, data: LocalChunks) -> Cavities:
    """The cavities of Gaussian rows, in row order. They leave out the noise, white or known."""
    return Cavities(*data.in_row_order(partial(_of_chunk, posterior, approximation)))
