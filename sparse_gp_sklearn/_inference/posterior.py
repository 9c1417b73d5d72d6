"""The whitened posterior over the pseudo-points' values, ``N(m, A⁻¹)``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .._execution.backend import Array
from .prior import Prior


class Sums(NamedTuple):
    """All that the posterior and the objective need from the rows. Blocks' sums add up."""

    #: The lower triangle of ``Σ Vᵀ Λ⁻¹ V``, which is ``A − I``.
    precision: Array
    #: ``Σ Vᵀ Λ⁻¹ y``, one column a target.
    r: Array
    #: The terms of the objective that each block decides alone.
    value: Array


@dataclass(frozen=True, eq=False)
class Posterior:
    """A prior conditioned on the rows."""

    prior: Prior
    sums: Sums
    #: The inverse of the Cholesky factor of A.
    LA_inv: Array
    m: Array
    #: The objective.
    value: float

    @classmethod
    def build(cls, prior: Prior, sums: Sums) -> Posterior:
        """Solve for the posterior, and add ``½ rᵀm − ½ log det A`` to the objective."""
        backend = prior.backend
        if not len(prior.Z):
            return cls(prior, sums, sums.precision, sums.r, float(sums.value))
        LA = backend.shifted_cholesky(sums.precision, 1.0, backend.diagonal(sums.precision))
        log_det = backend.log_determinant(LA)
        half = backend.solve_lower(LA, sums.r)
        value = sums.value + 0.5 * ((half * half).sum() - sums.r.shape[1] * log_det)
        m = backend.solve_lower(LA, half, transpose=True)
        return cls(prior, sums, backend.invert_lower(LA), m, float(value))

    def A_inv(self) -> Array:
        """The full posterior covariance."""
        return self.prior.backend.times_lower(self.LA_inv.mT + 0.0, self.LA_inv)

    def spread(self, out: Array) -> Array:
        """``gᵀ A⁻¹ g`` for each row g of ``out``, which is consumed."""
        backend = self.prior.backend
        half = backend.times_lower(out, self.LA_inv, transpose=True)
        return backend.dot(half, half)
