"""Slopes of the predictive mean and variance in the query, with its set of rows held.

Both depend on the query through K*u, K*R and K** alone, so each slope is a pullback. In the
symbols of :mod:`.conditional`, with ``h = A⁻¹ g`` and ``t = (D_RR + S_R)⁻¹ V_R h``, the variance
has the cotangents::

    K*R_bar = −2 (w + t)        K*u_bar = 2 (h − g + V_Rᵀ t) Luu⁻¹        K**_bar = 1
"""

from __future__ import annotations

import numpy as np

from .._execution.backend import Array, HostArray
from .._execution.threads import Workers
from .conditional import Conditional
from .moments import noise_at
from .rules import Rule


class _Queries:
    """A stack of queries, as the second argument of the kernel, in which it has slopes."""

    def __init__(self, given: Conditional, X: Array) -> None:
        prior = given.posterior.prior
        self.given, self.X = given, X
        _, self._u_pullback = prior.covariance.cross(
            prior.Z, X.reshape(-1, X.shape[-1]), inputs=True
        )
        _, self._R_pullback = prior.covariance.cross(given.observed.X, X, inputs=True)

    def _pull(self, Kxu_bar: Array, KxR_bar: Array) -> Array:
        """The slopes, of shape (B, q, d), for cotangents that broadcast over the queries."""
        xp, (B, q, d) = self.given.posterior.prior.backend.xp, self.X.shape
        m = Kxu_bar.shape[-1]
        through_u = self._u_pullback(xp.broadcast_to(Kxu_bar, (B, q, m)).reshape(B * q, m).mT)
        return through_u[:, -d:].reshape(B, q, d) + self._R_pullback(KxR_bar.mT)[..., -d:]

    def mean_slopes(self, target: int) -> Array:
        """The slopes of one target's mean."""
        given = self.given
        return self._pull(given.u_weights[:, None, :, target], given.alpha[:, None, :, target])

    def variance_slopes(self) -> tuple[Array, Array]:
        """The latent variance and its slopes."""
        given, X = self.given, self.X
        posterior, V = given.posterior, given.observed.V
        prior = posterior.prior
        backend = prior.backend
        variance, g, w = given.spread(X, *given.kernels(X), vectors=True)
        assert g is not None
        half = backend.times_lower(g + 0.0, posterior.LA_inv, transpose=True)
        h = backend.times_lower(half, posterior.LA_inv)
        t = h @ V.mT
        if given.members.size and len(prior.Z):
            t = backend.solve_lower(given.L, backend.solve_lower(given.L, t.mT), transpose=True).mT
        Kxu_bar = backend.times_lower(2.0 * (h - g + t @ V), prior.Luu_inv)
        own = prior.covariance.variance(X, inputs=True)[1](backend.xp.ones_like(variance))
        return variance, self._pull(Kxu_bar, -2.0 * (w + t)) + own[..., -X.shape[-1] :]


def predict_slopes(
    rule: Rule, X: HostArray, workers: Workers, with_std: bool, include_noise: bool
) -> tuple[HostArray, HostArray]:
    """The mean's slopes, of shape (n, d, targets), and the std's, which are zero unless asked."""
    prior, (n, d) = rule.posterior.prior, X.shape
    backend = prior.backend
    of_mean, of_std = np.empty((n, d, rule.posterior.m.shape[1])), np.zeros((n, d))

    def fill(queries: HostArray, given: Conditional) -> None:
        stack = _Queries(given, backend.asarray(X[queries]))
        for target in range(of_mean.shape[-1]):
            of_mean[queries, :, target] = backend.to_host(stack.mean_slopes(target))
        if not with_std:
            return
        variance, slopes = map(backend.to_host, stack.variance_slopes())
        if include_noise:
            noise, pullback = prior.covariance.noise(stack.X, inputs=True)
            variance += noise_at(rule, X[queries])
            slopes += backend.to_host(pullback(backend.xp.ones_like(noise)))[..., -d:]
        # A std of zero is at its minimum.
        of_std[queries] = (
            0.5 * slopes / np.sqrt(np.where(variance > 0, variance, np.inf))[..., None]
        )

    list(rule.map(fill, X, workers))
    return of_mean, of_std
