"""The likelihood of independent blocks, less the squared errors of rows left out of them.

With ``G = Λ⁻¹``, ``β = G y`` and g for G's diagonal, a row's error is ``e = β / g``. The term
``−½ Σ c e²`` adds ``G u βᵀ − G diag(u e) G`` to Λ_bar, where ``u = c e / g``.
"""

from functools import partial

from .._execution.backend import Array, HostArray
from .._execution.chunks import Chunk, Chunked, Rows
from .objective import EXACT, Blocks, Evaluated, Independent, Shared
from .prior import Prior


class _ErrorBlocks(Blocks):
    """Blocks with no pseudo-points, one target, and a price c on each row's squared error."""

    def __init__(self, prior: Prior, rows: Rows, price: Array) -> None:
        super().__init__(prior, EXACT, rows)
        self._G, self._price = super().inverse(), price[..., None]
        self._g = self.backend.diagonal(self._G)[..., None] + self.backend.zeros(1)
        self._error = self.backend.matmul(self._G, rows.y) / self._g

    def inverse(self) -> Array:
        return self._G

    def _Lambda_bar(self, shared: Shared, beta: Array, Lambda_inv: Array) -> tuple[Array, Array]:
        backend, G, u = self.backend, self._G, self._price * self._error / self._g
        scaled = G * backend.like(G, -u * self._error)
        backend.diagonal(scaled)[...] -= 0.5
        left = backend.matmul(G, u) + 0.5 * beta
        return backend.add_product(backend.matmul(G, scaled), left, beta.mT), self.projection.V

    def _curvature(self, half: Array) -> Array:
        """Gauss–Newton, with the errors' slopes at a fixed g."""
        slopes = self.backend.solve_lower(self.L, half, transpose=True)
        slopes *= self.backend.like(slopes, self._price**0.5 / self._g)
        return super()._curvature(half) + self.backend.gram(slopes)

    def independent(self) -> Independent:
        found = super().independent()
        return found._replace(value=found.value - 0.5 * (self._price * self._error**2).sum())


def _both_passes(prior: Prior, price: HostArray, chunk: Chunk) -> Independent:
    return _ErrorBlocks(prior, chunk.rows, prior.backend.asarray(price[chunk.index])).independent()


def evaluate_with_errors(prior: Prior, data: Chunked, price: HostArray) -> Evaluated:
    """The objective, gradient and information, given c for each of the rows that were chunked."""
    return data.sum(partial(_both_passes, prior, price)).evaluated(prior.backend)
