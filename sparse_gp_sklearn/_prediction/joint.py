"""The joint predictive distribution under any rule, and draws from it. Host arrays in and out."""

import numpy as np
from scipy import sparse

from .._execution.backend import HostArray
from .._execution.chunks import spans
from .._execution.numpy_backend import NUMPY
from .._execution.threads import Workers
from .conditional import Conditional
from .moments import noise_at
from .rules import Rule

#: Above this share of non-zeros a dense product beats a sparse one.
_DENSE = 0.04
#: The side of the kernel tiles that make up a covariance, and how many rows are summed at once.
_TILE = 512
_STRIP = 2048


def predict_covariance(
    rule: Rule, X: HostArray, workers: Workers, include_noise: bool
) -> tuple[HostArray, HostArray]:
    """The mean, and the joint covariance of queries whose sets of rows may differ.

    Each prediction errs by ``f* − wᵀ y_R``, apart from what u explains. With c the coefficients
    of these errors on the queries and on all rows used, the covariance is
    ``c (K + S) cᵀ − g gᵀ + g A⁻¹ gᵀ``.
    """
    posterior, n = rule.posterior, len(X)
    backend = posterior.prior.backend
    mean, variance = np.empty((n, posterior.m.shape[1])), np.empty(n)
    g, S = np.empty((n, len(posterior.m))), np.zeros(rule.rows.size)

    def fill(queries: HostArray, given: Conditional) -> list[HostArray]:
        points = backend.asarray(X[queries])
        kernels = given.kernels(points)
        mean[queries] = backend.to_host(given.mean(*kernels))
        spread = given.spread(points, *kernels, vectors=True)
        variance[queries], g[queries], w = map(backend.to_host, spread)
        S[given.members] = backend.to_host(given.observed.S)
        return [
            a.ravel() for a in np.broadcast_arrays(w, queries[..., None], given.members[:, None])
        ]

    w, queries, rows = map(np.concatenate, zip(*rule.map(fill, X, workers), strict=True))
    used = np.flatnonzero(S)
    W = sparse.coo_array((w, (queries, (np.cumsum(S > 0) - 1)[rows])), shape=(n, len(used)))
    cov = _error_covariance(rule, X, rule.rows.X[used], W, S[used], workers)
    h = g @ backend.to_host(posterior.LA_inv).T
    cov = NUMPY.add_product(cov, np.hstack([h, g]), np.hstack([h, -g]).T)
    # The variance is the same diagonal, computed with less cancellation.
    NUMPY.diagonal(cov)[...] = variance + (noise_at(rule, X) if include_noise else 0.0)
    return mean, NUMPY.mirror(cov)


def _error_covariance(
    rule: Rule, X: HostArray, R: HostArray, W: sparse.coo_array, S: HostArray, workers: Workers
) -> HostArray:
    """``K** − W K_R* − K*R Wᵀ + W (K_RR + S) Wᵀ``, without ever holding K_RR."""
    prior, n = rule.posterior.prior, len(X)
    backend = prior.backend
    weights = W.toarray() if W.nnz > _DENSE * n * len(R) else W.tocsc()
    tiles = spans(len(R), _TILE)
    by_tile = [weights[:, tile] for tile in tiles]

    def K(A: HostArray, B: HostArray) -> HostArray:
        return backend.to_host(prior.covariance.cross(backend.asarray(A), backend.asarray(B))[0])

    def half_term(i: int) -> HostArray:
        """Columns of ``W T − K*R``, where ``T + Tᵀ = K_RR + S`` and T is block triangular."""
        own = K(R[tiles[i]], R[tiles[i]])
        NUMPY.diagonal(own)[...] += S[tiles[i]]
        out = by_tile[i] @ (0.5 * own) - K(X, R[tiles[i]])
        for j in range(i):
            out += by_tile[j] @ K(R[tiles[j]], R[tiles[i]])
        return np.ascontiguousarray(out.T)

    half = np.empty((n, n))
    strips = spans(n, _TILE)
    for strip, values in zip(strips, workers.map(lambda s: K(X[s], X), strips), strict=True):
        half[strip] = 0.5 * values
    for part, term in zip(by_tile, workers.map(half_term, range(len(tiles))), strict=True):
        for strip in spans(n, _STRIP):
            half[strip] += part[strip] @ term
    for strip in strips:
        half[strip, : strip.stop] += half[: strip.stop, strip].T
    return half


def sample(cov: HostArray, normals: HostArray) -> HostArray:
    """Turn columns of standard normals into draws with a covariance that may be singular."""
    scale = np.diagonal(cov).max()
    try:
        root = np.tril(NUMPY.cholesky(cov + np.diag(np.full(len(cov), 1e-12 * scale))))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(cov)
        root = vectors * np.sqrt(np.maximum(values, 0.0))
    return np.asarray(root @ normals)
