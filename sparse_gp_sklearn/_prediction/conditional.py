"""The prediction formula: average over q(u), and condition the residual on a set R of rows.

With ``w = (D_RR + S_R)⁻¹ D_R*`` and ``g = v − V_Rᵀ w``::

    mean = vᵀm + wᵀ (y_R − V_R m)        var = D** − wᵀ D_R* + gᵀ A⁻¹ g

Arrays are stacks: each of B sets of k rows serves q queries. R may be empty. Where rows fade, w is
computed with the noise ``S_R + E``, and the variance of its error is less by ``wᵀ E w``.
"""

from typing import Any, NamedTuple

from .._execution.backend import Array, HostArray
from .._execution.chunks import Rows
from .._inference.posterior import Posterior
from .fading import Sets, extra_noise


class Observed(NamedTuple):
    """What conditioning needs to know of each training row."""

    X: Array
    V: Array
    S: Array
    variance: Array
    #: The diagonal of D.
    unexplained: Array
    #: ``y − V m``.
    residual: Array

    @classmethod
    def build(cls, posterior: Posterior, rows: Rows) -> Observed:
        """Project host rows, on the posterior's backend."""
        prior = posterior.prior
        rows = rows.on(prior.backend)
        rows = rows._replace(X=prior.covariance.pack(rows.X))
        return cls.of(posterior, rows, prior.whiten(prior.cross(rows.X)[0]))

    @classmethod
    def of(cls, posterior: Posterior, rows: Rows, V: Array) -> Observed:
        """From rows as the kernel reads them, and their V."""
        prior = posterior.prior
        variance = prior.covariance.variance(rows.X)[0]
        S = prior.row_noise(rows, variance)
        residual = rows.y - prior.backend.dot(V[..., None, :], posterior.m.mT)
        return cls(rows.X, V, S, variance, variance - prior.backend.dot(V, V), residual)

    def take(self, index: Any) -> Observed:
        """Index every field."""
        return Observed(*(field[index] for field in self))


class Spread(NamedTuple):
    """The latent variance of each query, and the vectors that it is made from."""

    variance: Array
    #: Of shape (B, q, M). Only on request, like w.
    g: Array | None = None
    #: Of shape (B, q, k).
    w: Array | None = None


class Fade(NamedTuple):
    """The noise E that fades the rows of a stack of sets, and what its slopes need."""

    E: Array
    presence: Array
    edge: HostArray


class Conditional(NamedTuple):
    """The process given a stack of sets of rows. Its mean is ``K*u u_weights + K*R alpha``."""

    posterior: Posterior
    #: The rows' numbers in the training data, of shape (B, k).
    members: HostArray
    observed: Observed
    #: The Cholesky factors of ``D_RR + S_R``.
    L: Array
    alpha: Array
    u_weights: Array
    fade: Fade | None

    @classmethod
    def build(
        cls,
        posterior: Posterior,
        sets: Sets | HostArray,
        observed: Observed,
        D: Array | None = None,
    ) -> Conditional:
        """Factorise the sets. ``D`` is their residual covariance, if it is already at hand."""
        prior = posterior.prior
        backend = prior.backend
        members, presence, edge = sets if isinstance(sets, Sets) else Sets(sets)
        S, fade = observed.S, None
        if presence is not None and edge is not None:
            share = backend.asarray(presence)
            fade = Fade(extra_noise(share, S, observed.unexplained), share, edge)
            S = S + fade.E
        L, alpha = backend.zeros(len(members), 0, 0), observed.residual
        if members.size:
            D = prior.residual(observed.X, observed.V) if D is None else D
            L = backend.shifted_cholesky(D, S, observed.variance)
            alpha = backend.solve_lower(L, backend.solve_lower(L, alpha), transpose=True)
        whitened = posterior.m.mT - alpha.mT @ observed.V
        u_weights = backend.times_lower(whitened, prior.Luu_inv).mT
        return cls(posterior, members, observed, L, alpha, u_weights, fade)

    def kernels(self, X: Array) -> tuple[Array, Array]:
        """K*u and K*R, for queries of shape (B, q, d)."""
        prior = self.posterior.prior
        return prior.cross(X)[0], prior.covariance.cross(X, self.observed.X)[0]

    def mean(self, Kxu: Array, KxR: Array) -> Array:
        """The predictive mean, of shape (B, q, targets)."""
        return Kxu @ self.u_weights + KxR @ self.alpha

    def spread(self, X: Array, Kxu: Array, KxR: Array, vectors: bool = False) -> Spread:
        """The latent variance, of shape (B, q). It consumes both kernel matrices."""
        prior, V = self.posterior.prior, self.observed.V
        backend, variance = prior.backend, prior.covariance.variance(X)[0]
        if not (self.members.size or vectors) and (F := self.posterior.explaining) is not None:
            half = backend.times_lower(Kxu, F, transpose=True)
            return Spread(backend.xp.clip(variance - backend.dot(half, half), 0.0, None))
        g, w = prior.whiten(Kxu), KxR
        variance -= backend.dot(g, g)
        if self.members.size:
            half = backend.solve_lower(self.L, backend.add_product(KxR, g, V.mT, -1.0).mT)
            variance -= backend.xp.einsum("bkq,bkq->bq", half, half)
            if vectors or len(prior.Z) or self.fade:
                w = backend.solve_lower(self.L, half, transpose=True).mT
                g = backend.add_product(g, w, V, -1.0)
            if self.fade:
                variance -= backend.dot(w * self.fade.E[:, None], w)
        variance = backend.xp.clip(variance, 0.0, None)
        variance += self.posterior.spread(g + 0.0 if vectors else g)
        return Spread(variance, g, w) if vectors else Spread(variance)
