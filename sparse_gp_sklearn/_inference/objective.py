"""The objective and its gradient, as two passes over chunks of blocks.

With ``Λ = a D + S`` the objective is ``log N(y; 0, V Vᵀ + blockdiag Λ)`` less a penalty. The
theory page derives both passes in these symbols.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .._covariance.table import EPSILON
from .._execution.backend import Array, Backend, HostArray
from .._execution.chunks import Chunk, Chunked, Rows
from .posterior import Posterior, Sums
from .prior import NOISE_FLOOR, Gradient, Prior, floored

#: Each target costs the information matrix one pullback, and a few estimate it well enough.
_INFORMATION_TARGETS = 3
#: More hyperparameters than this get no information matrix, whose use costs their cube.
MOST_CURVED = 500


@dataclass(frozen=True)
class Approximation:
    """A power a, and the penalty ``w/(2p) Σ log det(I + p S⁻¹D)``, or its limit at p = 0."""

    power: float
    penalty_weight: float = 0.0
    penalty_power: float = 0.0

    @classmethod
    def named(cls, objective: str, power: float) -> Approximation:
        """One of ``"pep"``, ``"generative"`` and ``"tight"``."""
        penalties = {"pep": (1.0 - power, power), "generative": (0.0, power), "tight": (1.0, 1.0)}
        return cls(power, *penalties[objective])

    @property
    def ignores_blocks(self) -> bool:
        """Whether only the diagonal of D matters, as in VFE and DTC."""
        return self.power == self.penalty_power == 0


#: With no pseudo-points, each block is an exact GP of its own.
EXACT = Approximation.named("pep", 1.0)


class Evaluated(NamedTuple):
    """The objective and its derivatives."""

    value: float
    theta_bar: HostArray
    Z_bar: HostArray
    #: The average information in theta, a positive estimate of minus the Hessian, if asked for.
    information: HostArray | None = None


class Shared(NamedTuple):
    """What the second pass needs from the first.

    ``V_bar = β mᵀ + Λ⁻¹ V B − 2 Kbb_bar V`` with ``B = −A⁻¹``, once for each target. When blocks
    are ignored the last term is a multiple of ``Λ⁻¹ V``. Then B takes in both it and ``Luu⁻¹``,
    and a single product gives Kfu_bar. The products with V take the precision of B.
    """

    m: Array
    B: Array
    #: ``mᵀ Luu⁻¹``.
    mean_weights: Array


class Derivatives(NamedTuple):
    """What the second pass finds in a chunk."""

    gradient: Gradient
    #: ``−2 Σ Vᵀ Kbb_bar V``.
    local: Array


class Independent(NamedTuple):
    """What blocks with no pseudo-points give in one pass."""

    value: Array
    theta_bar: Array
    information: Array

    def evaluated(self, backend: Backend) -> Evaluated:
        """The same on the host."""
        H = backend.to_host(backend.mirror(self.information)) if len(self.information) else None
        return Evaluated(float(self.value), backend.to_host(self.theta_bar), np.zeros((0, 0)), H)


class Blocks:
    """One chunk's matrices, which both passes share."""

    def __init__(self, prior: Prior, approximation: Approximation, rows: Rows) -> None:
        self.prior, self.approximation, self.rows = prior, approximation, rows
        self.backend = prior.backend
        white, self.noise_pullback = prior.covariance.noise(rows.X)
        error = 0.0
        if share := prior.rounding.kernel:
            error = share / float((rows.weight / floored(white + rows.noise, white)).mean())
        self.projection = prior.project(rows.X, approximation.ignores_blocks, error)
        self._take_noise(white)

    def _take_noise(self, white: Array) -> None:
        self._factorise(white + self.rows.noise)

    def _factorise(self, noise: Array) -> None:
        approximation, rows = self.approximation, self.rows
        #: The noise variance of one observation; S is that of a row's mean.
        self.noise = floored(noise, self.projection.variance)
        self.at_floor = self.noise > noise
        self.S = self.noise / rows.weight
        self.L = self.L_penalty = self._factor(approximation.power)
        if approximation.penalty_power != approximation.power:
            self.L_penalty = self._factor(approximation.penalty_power)

    def _factor(self, power: float) -> Array:
        _, D, variance, *_ = self.projection
        return self.backend.shifted_cholesky(D, self.S, variance, power)

    def _penalty(self) -> Array:
        """Each pivot exceeds S by a sum that has full relative precision, however small p is."""
        backend, weight = self.backend, self.approximation.penalty_weight
        xp, p = backend.xp, self.approximation.penalty_power
        d = backend.diagonal(self.projection.D)
        if p == 0:
            return 0.5 * weight * (xp.clip(d, 0.0, None) / self.S).sum()
        below = xp.tril(self.L_penalty, k=-1)
        excess = xp.clip(p * d - backend.dot(below, below), 0.0, None)
        return 0.5 * weight * xp.log1p(excess / self.S).sum() / p

    def sums(self) -> Sums:
        """The first pass."""
        backend, rows = self.backend, self.rows
        xp, n_targets = backend.xp, rows.y.shape[-1]
        W = backend.solve_lower(self.L, self.projection.V)
        e = backend.solve_lower(self.L, rows.y).reshape(rows.size, n_targets)
        # The last two terms and the scatter turn the density of row means into that of the
        # observations behind them.
        log_terms = (
            backend.log_determinant(self.L)
            + math.log(2 * math.pi) * (rows.size + rows.repeats.sum())
            + (rows.repeats * xp.log(self.noise) + xp.log1p(rows.repeats)).sum()
        )
        value = -0.5 * (n_targets * log_terms + (e * e).sum() + (rows.scatter / self.noise).sum())
        if self.approximation.penalty_weight:
            value -= n_targets * self._penalty()
        return Sums(backend.gram(W), W.reshape(rows.size, W.shape[-1]).mT @ e, value)

    def inverse(self) -> Array:
        """The full ``Λ⁻¹``."""
        return self.backend.cholesky_inverse(self.L)

    def beta(self, m: Array) -> Array:
        """``Λ⁻¹ (y − V m)``."""
        backend = self.backend
        half = backend.solve_lower(self.L, self.rows.y - backend.matmul(self.projection.V, m))
        return backend.solve_lower(self.L, half, transpose=True)

    def _Lambda_bar(self, shared: Shared, beta: Array, Lambda_inv: Array) -> tuple[Array, Array]:
        """``½ (β βᵀ − Λ⁻¹ − G Pᵀ)``, and ``G = P B``, where ``P = Λ⁻¹ V``."""
        backend, n_targets = self.backend, beta.shape[-1]
        V, D, variance, Kfu, *_ = self.projection
        Lambda_bar = backend.add_product(Lambda_inv * (-0.5 * n_targets), beta, beta.mT, 0.5)
        P = backend.matmul(backend.like(shared.B, Lambda_inv), backend.like(shared.B, V))
        G = backend.matmul(P, shared.B)
        if not self.approximation.ignores_blocks:
            return backend.add_product(Lambda_bar, G, P.mT, -0.5), G
        # G has passed through Luu⁻¹, which Kfu undoes.
        P_V = Lambda_inv[..., 0] * (variance - D[..., 0])
        explained = n_targets * self.approximation.penalty_weight * P_V
        return Lambda_bar + 0.5 * Lambda_inv * (explained - backend.dot(G, Kfu))[..., None], G

    def _Kfu_bar(
        self, shared: Shared, beta: Array, G: Array, Kbb_bar: Array
    ) -> tuple[Array, Array]:
        """Kfu_bar, in the memory of G, and ``−2 Σ Vᵀ Kbb_bar V``."""
        backend = self.backend
        if self.approximation.ignores_blocks or not len(shared.m):
            return backend.add_product(G, beta, shared.mean_weights), 0.0
        V_bar = backend.add_product(G, beta, shared.m.mT)
        C, V = backend.like(G, -2.0 * Kbb_bar), backend.like(G, self.projection.V)
        V_bar, local = backend.add_and_gram(V_bar, C, V)
        Kfu_bar = backend.times_lower(V_bar, backend.like(G, self.prior.Luu_inv))
        return backend.double(Kfu_bar), backend.double(local)

    def derivatives(self, shared: Shared, beta: Array) -> Derivatives:
        """The second pass."""
        backend, approximation, D = self.backend, self.approximation, self.projection.D
        n_targets = self.rows.y.shape[-1]
        Lambda_inv = self.inverse()
        Lambda_bar, G = self._Lambda_bar(shared, beta, Lambda_inv)
        S_bar = backend.diagonal(Lambda_bar) + 0.0

        Kbb_bar = Lambda_bar
        if approximation.power != 1:
            Kbb_bar *= approximation.power
        if weight := 0.5 * n_targets * approximation.penalty_weight:
            same = self.L_penalty is self.L
            inverse = Lambda_inv if same else backend.cholesky_inverse(self.L_penalty)
            Kbb_bar -= weight * inverse
            S_bar += weight * backend.dot(inverse, backend.mirror(D)) / self.S

        Kfu_bar, local = self._Kfu_bar(shared, beta, G, Kbb_bar)
        white_bar = self._white_bar(S_bar, Kbb_bar)
        theta_bar, Z_bar = self.projection.gradient(Kfu_bar, Kbb_bar)
        theta_bar += self.noise_pullback(white_bar).sum((0, 1))
        return Derivatives(Gradient(theta_bar, Z_bar), local)

    def _white_bar(self, S_bar: Array, Kbb_bar: Array) -> Array:
        """The cotangent of the kernel's noise. That of noise at its floor is added to Kbb_bar."""
        extra = self.rows.scatter / self.noise - self.rows.y.shape[-1] * self.rows.repeats
        noise_bar = S_bar / self.rows.weight + 0.5 * extra / self.noise
        self.backend.diagonal(Kbb_bar)[...] += NOISE_FLOOR * noise_bar * self.at_floor
        return noise_bar * ~self.at_floor

    def information(self, beta: Array) -> Array:
        """``½ βᵀ ∂Λ Λ⁻¹ ∂Λ β`` for every pair of hyperparameters, with no pseudo-points."""
        backend, rows = self.backend, self.rows
        n_targets = beta.shape[-1]
        used = min(n_targets, _INFORMATION_TARGETS)
        out, free = 0.0, ~self.at_floor
        if rows.scatter.any():
            out = 0.5 * backend.gram(
                self.noise_pullback(free * rows.scatter**0.5 / self.noise**1.5)
            )
        for target in range(used):
            column = beta[..., target : target + 1]
            U = self.projection.Kbb_pullback(column)
            U += self.noise_pullback(free * column[..., 0] / rows.weight)
            out += self._curvature(backend.solve_lower(self.L, U)) * (n_targets / used)
        return out

    def _curvature(self, half: Array) -> Array:
        """One target's information, given ``L⁻¹ ∂Λ β``."""
        return 0.5 * self.backend.gram(half)

    def independent(self) -> Independent:
        """Both passes at once, with no pseudo-points."""
        _, m, value = self.sums()
        beta = self.beta(m)
        derivatives = self.derivatives(Shared(m, self.prior.Luu_inv, m.mT), beta)
        theta_bar = derivatives.gradient.theta
        few = len(theta_bar) <= MOST_CURVED
        return Independent(value, theta_bar, self.information(beta) if few else m[:0, :0])


def _first_pass(prior: Prior, approximation: Approximation, keep: bool, chunk: Chunk) -> Sums:
    # Replacing the last evaluation's matrices chunk by chunk reuses their memory.
    chunk.kept = None
    blocks = Blocks(prior, approximation, chunk.rows)
    if keep and chunk.may_keep:
        chunk.kept = blocks
    return blocks.sums()


def _second_pass(
    prior: Prior, approximation: Approximation, shared: Shared, chunk: Chunk
) -> Derivatives:
    blocks = chunk.kept or Blocks(prior, approximation, chunk.rows)
    return blocks.derivatives(shared, blocks.beta(shared.m))


def condition(prior: Prior, approximation: Approximation, data: Chunked) -> Posterior:
    """The posterior and the objective's value.

    If the approximation ignores blocks, the data must come in blocks of one row.
    """
    return Posterior.build(prior, data.sum(partial(_first_pass, prior, approximation, False)))


def evaluate(prior: Prior, approximation: Approximation, data: Chunked) -> Evaluated:
    """The objective and its gradient, for data as in :func:`condition`."""
    posterior = Posterior.build(prior, data.sum(partial(_first_pass, prior, approximation, True)))
    return differentiate(
        posterior,
        approximation,
        lambda shared: data.sum(partial(_second_pass, prior, approximation, shared)),
    )


def _gradient_error(posterior: Posterior) -> float:
    """A generous bound, in nats, on what float32 in the second pass does to the gradient."""
    prior, backend = posterior.prior, posterior.prior.backend
    if not len(prior.Z):
        return math.inf
    magnification = abs(prior.Luu_inv).max() / prior.Luu_inv[0, 0]
    return EPSILON * float(magnification * backend.diagonal(posterior.sums.precision).sum())


def differentiate(
    posterior: Posterior, approximation: Approximation, second_pass: Callable[[Shared], Derivatives]
) -> Evaluated:
    """The gradient, given the first pass's result and a way to sum the second over all chunks."""
    prior, sums, backend = posterior.prior, posterior.sums, posterior.prior.backend
    m, n_targets = posterior.m, posterior.m.shape[1]

    B = -n_targets * posterior.A_inv()
    # Σ V_barᵀ V = m mᵀ + A⁻¹ − I − 2 Σ Vᵀ Kbb_bar V, so only the last term needs the rows.
    V_bar_V = backend.add_product(-B, m, m.mT)
    backend.diagonal(V_bar_V)[...] -= n_targets
    if approximation.ignores_blocks:
        weight = n_targets * approximation.penalty_weight
        V_bar_V += weight * sums.precision
        backend.diagonal(B)[...] += weight
        B = backend.times_lower(B, prior.Luu_inv)
    elif (nats := prior.rounding.gradient) and _gradient_error(posterior) < nats:
        B = backend.single(B)

    gradient, local = second_pass(Shared(m, B, m.mT @ prior.Luu_inv))
    V_bar_V += local
    return Evaluated(posterior.value, *prior.finish(gradient, backend.mirror(V_bar_V)))


def _both_passes(prior: Prior, chunk: Chunk) -> Independent:
    return Blocks(prior, EXACT, chunk.rows).independent()


def evaluate_independent(prior: Prior, data: Chunked) -> Evaluated:
    """The objective, gradient and information of exact GPs on each block, in one pass.

    The prior must have no pseudo-points, so that no block waits for the others.
    """
    return data.sum(partial(_both_passes, prior)).evaluated(prior.backend)
