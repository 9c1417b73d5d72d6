"""Slopes of the predictive mean and variance in the query.

Both depend on the query through K*u, K*R, K** and the noise E that fades its rows, so each slope is
a pullback. In the symbols of :mod:`.conditional`, with ``h = A⁻¹ g`` and
``t = (D_RR + S_R + E)⁻¹ (V_R h + E w)``, the mean has ``E_bar = −w alpha``, and the variance::

    K*R_bar = −2 (w + t)        K*u_bar = 2 (h − g + V_Rᵀ t) Luu⁻¹        K**_bar = 1
    E_bar = 2 w t
"""

from functools import cached_property

import numpy as np

from .._covariance import Covariance
from .._execution.backend import Array, HostArray
from .._execution.chunks import spans
from .._execution.threads import Workers
from .conditional import Conditional, Fade, Spread
from .fading import extra_noise_slope, presence_slopes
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

    @cached_property
    def spread(self) -> Spread:
        """The variance, with its vectors."""
        return self.given.spread(self.X, *self.given.kernels(self.X), vectors=True)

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
        """The latent variance's slopes with E held, and its ``E_bar``."""
        given, X = self.given, self.X
        posterior, V = given.posterior, given.observed.V
        prior = posterior.prior
        backend = prior.backend
        variance, g, w = self.spread
        assert g is not None
        assert w is not None
        half = backend.times_lower(g + 0.0, posterior.LA_inv, transpose=True)
        h = backend.times_lower(half, posterior.LA_inv)
        t = h @ V.mT
        if given.fade:
            t += given.fade.E[:, None] * w
        if given.members.size and (len(prior.Z) or given.fade):
            t = backend.solve_lower(given.L, backend.solve_lower(given.L, t.mT), transpose=True).mT
        Kxu_bar = backend.times_lower(2.0 * (h - g + t @ V), prior.Luu_inv)
        own = prior.covariance.variance(X, inputs=True)[1](backend.xp.ones_like(variance))
        return self._pull(Kxu_bar, -2.0 * (w + t)) + own[..., -X.shape[-1] :], 2.0 * w * t


def number_spread(covariance: Covariance) -> HostArray:
    """The scale of a step in each column. A table's ignores gaps, and stays inside a level."""
    return covariance.table.basis.spread if covariance.table else covariance.spread


def _through_embedding(rule: Rule, X: HostArray, points_bar: HostArray) -> HostArray:
    """Pull cotangents (B, c, e) back to the queries, as (B, c, d), by central differences."""
    prior, (n, d) = rule.posterior.prior, X.shape
    spread = number_spread(prior.covariance)
    # This step balances the curvature against the rounding of a column with a large offset.
    step = np.cbrt(np.finfo(float).eps * (spread + np.abs(X))) * np.cbrt(spread) ** 2
    out = np.empty((*points_bar.shape[:2], d))
    for span in spans(d, prior.backend.chunk_elements // (n * max(d, points_bar.shape[-1]))):
        moves = step[:, None] * np.eye(span.stop - span.start, d, span.start)
        ends = rule.embed(np.stack([X[:, None] + moves, X[:, None] - moves]).reshape(-1, d))
        ahead, behind = ends.reshape(2, *moves.shape[:2], -1)
        out[..., span] = points_bar @ (ahead - behind).mT / (2.0 * step[:, None, span])
    return out


def _through_fade(
    rule: Rule, X: HostArray, given: Conditional, fade: Fade, E_bar: Array
) -> HostArray:
    """Pull cotangents (B, c, k) of E back to the queries, as (B, c, d)."""
    to_host, index = rule.posterior.prior.backend.to_host, rule.index
    points = rule.embed(X)[:, None]
    steps = index.points[given.members] - points, index.points[fade.edge[:, None]] - points
    slope = extra_noise_slope(fade.presence, given.observed.S, given.observed.unexplained)
    points_bar = presence_slopes(*steps, to_host(E_bar * slope[:, None]))
    return _through_embedding(rule, X, points_bar)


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
        if with_std:
            held, E_bar = stack.variance_slopes()
            variance, slopes = map(backend.to_host, (stack.spread.variance, held))
        if given.fade:  # each set then serves one query
            own, bars = queries[:, 0], -given.alpha.mT * stack.spread.w
            bars = backend.xp.concat([bars, E_bar], axis=1) if with_std else bars
            faded = _through_fade(rule, X[own], given, given.fade, bars)
            of_mean[own] += faded.mT[..., : of_mean.shape[-1]]
        if not with_std:
            return
        if given.fade:
            slopes += faded[:, -1:]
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
