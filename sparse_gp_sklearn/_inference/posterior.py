"""The whitened posterior over the pseudo-points' values, ``N(m, A⁻¹)``."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from numpy.linalg import LinAlgError

from .._execution.backend import Array
from .prior import Prior

#: Under this trace of A, no variance is below a billionth of the prior's.
_MOST_PRECISION = 1e9
#: Keeps ``I − A⁻¹`` positive in directions that no row informs.
_ROUNDING = 1e-13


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

    @classmethod
    def empty(cls, prior: Prior) -> Posterior:
        """That of no pseudo-points, under which blocks are independent."""
        zeros = prior.backend.zeros
        return cls.build(prior, Sums(zeros(0, 0), zeros(0, 1), zeros()))

    def plus(self, term: float) -> Posterior:
        """The same posterior, with a term added to the objective."""
        sums = self.sums._replace(value=self.sums.value + term)
        return replace(self, sums=sums, value=self.value + term)

    def A_inv(self) -> Array:
        """The full posterior covariance."""
        return self.prior.backend.times_lower(self.LA_inv.mT + 0.0, self.LA_inv)

    def spread(self, out: Array) -> Array:
        """``gᵀ A⁻¹ g`` for each row g of ``out``, which is consumed."""
        backend = self.prior.backend
        half = backend.times_lower(out, self.LA_inv, transpose=True)
        return backend.dot(half, half)

    @cached_property
    def explaining(self) -> Array | None:
        """The lower triangular F for which ``|F Ku*|² = vᵀ (I − A⁻¹) v``.

        It halves the work of a variance. There is none if rounding has made ``I − A⁻¹``
        indefinite, or if A is so large that the variance would be lost in the difference.
        """
        backend = self.prior.backend
        if not len(self.m) or backend.diagonal(self.sums.precision).sum() > _MOST_PRECISION:
            return None
        # Reversing both axes turns a factorisation L Lᵀ into one of the form Lᵀ L.
        reverse = backend.xp.flip
        difference = -reverse(self.A_inv())
        backend.diagonal(difference)[...] += 1.0 + _ROUNDING
        try:
            L = backend.xp.tril(backend.cholesky(difference))
        except LinAlgError:
            return None
        return backend.times_lower(reverse(L).mT + 0.0, self.prior.Luu_inv)
