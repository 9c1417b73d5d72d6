"""Power EP for the probit likelihood: parallel sweeps, the energy and its gradient.

Each observation has a site ``exp(ν g − τ g² / 2)`` in ``g = vᵀu``, which is a pseudo-observation
``ν / τ`` with noise ``1 / τ``. A row of weight w holds w equal sites, and its y is ±1. The data
comes in blocks of one row. The classification page derives the formulas in these symbols.
"""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._execution.backend import Array, Backend, HostArray
from .._execution.chunks import Chunk, Chunked, Rows
from .damping import MEMORY, Damping
from .objective import Derivatives, Evaluated
from .posterior import Posterior, Sums
from .prior import Gradient, Prior, Projection
from .probit import tilt

#: Sweeps settle in under ten on most data, and in a few dozen on separable classes.
_MOST_SWEEPS = 300
#: In nats: sweeps that change less have settled, even if rounding bars a lower tolerance.
_SETTLED = 1e-6


class _Projected(NamedTuple):
    """One chunk's rows under one prior."""

    prior: Prior
    V: Array
    #: The residual variances, with the kernel's white noise. On the host.
    D: HostArray
    #: Only for a gradient, since it holds several matrices of V's size.
    projection: Projection | None


class Sites:
    """One chunk's sites, on the host."""

    def __init__(self, rows: Rows, backend: Backend, power: float, may_keep: bool) -> None:
        self.X, self.backend, self.may_keep = rows.X, backend, may_keep
        self.sign, self.weight = self._host(rows.y), self._host(rows.weight)
        #: A cavity cannot take out more of a site than the row put in.
        self.power = np.minimum(power, self.weight)
        self.tau, self.nu = np.zeros((2, rows.size))
        #: The results of the last few sweeps.
        self._past: deque[HostArray] = deque(maxlen=MEMORY)
        self._kept: _Projected | None = None

    @classmethod
    def of(cls, chunk: Chunk, prior: Prior, power: float) -> Sites:
        """They stay with the chunk, so that each prior starts from the last one's sites."""
        if not isinstance(chunk.kept, cls):
            chunk.kept = cls(chunk.rows, prior.backend, power, chunk.may_keep)
        return chunk.kept

    def _host(self, values: Array) -> HostArray:
        return self.backend.to_host(values).ravel()

    def _column(self, values: HostArray) -> Array:
        return self.backend.asarray(values[:, None])

    def project(self, prior: Prior, for_gradient: bool) -> _Projected:
        """V and D, which the sweeps under one prior share while memory allows."""
        if self._kept is not None and self._kept.prior is prior:
            return self._kept
        self._kept = None
        projection = prior.project(self.X)
        D = self._host(projection.D).clip(0.0) + self._host(prior.covariance.noise(self.X)[0])
        projected = _Projected(prior, projection.V[:, 0], D, projection if for_gradient else None)
        self._kept = projected if self.may_keep else None
        return projected

    def update(self, posterior: Posterior, projected: _Projected, step: float) -> float:
        """Move every site towards its moment match. Returns the energy's terms before the move."""
        a, tau, nu = self.power, self.tau, self.nu
        mu = self._host(self.backend.matmul(projected.V, posterior.m))
        s = self._host(posterior.spread(projected.V + 0.0))
        left = 1.0 - a * tau * s
        s_cavity, mu_cavity = s / left, (mu - a * nu * s) / left
        value, slope, curvature = tilt(self.sign * mu_cavity, s_cavity + projected.D, a)
        value += (0.5 * (tau * mu**2 + a * nu**2 * s) - nu * mu) / left
        value += 0.5 * tau * s * _log_ratio(a * tau * s)

        shrink = 1.0 - a * curvature * s_cavity
        new_tau, new_nu = curvature / shrink, (self.sign * slope + curvature * mu_cavity) / shrink
        if not np.isfinite(new_tau + new_nu).all():
            # Raised before the sites change, so that a search can go on from them.
            raise np.linalg.LinAlgError(
                "The sites are not finite with this kernel on this data. Check the kernel's "
                "values, or bring X to a moderate scale."
            )
        self._past.append(np.stack([tau + step * (new_tau - tau), nu + step * (new_nu - nu)]))
        self.tau, self.nu = self._past[-1]
        return float(self.weight @ value)

    def mix(self, shares: HostArray) -> None:
        """Combine the last sweeps' results, for each site that this leaves proper."""
        mixed = np.tensordot(shares, list(self._past)[-len(shares) :], 1)
        self.tau, self.nu = np.where(mixed[0] >= 0, mixed, self._past[-1])

    def sums(self, V: Array, value: float) -> Sums:
        """``Σ w τ v vᵀ`` and ``Σ w ν v``."""
        precision = self.backend.gram(V * self._column(np.sqrt(self.weight * self.tau)))
        return Sums(
            precision, V.mT @ self._column(self.weight * self.nu), self.backend.zeros() + value
        )

    def derivatives(self, posterior: Posterior, A_inv: Array) -> Derivatives:
        """The gradient's share of these rows, with the sites held at their fixed point."""
        backend, prior = self.backend, posterior.prior
        a, w, tau = self.power, self.weight, self.tau
        _, V, _, projection = self.project(prior, True)
        assert projection is not None
        V_bar = backend.matmul(V, A_inv)
        s = self._host(backend.dot(V_bar, V))
        beta = self.nu - tau * self._host(backend.matmul(V, posterior.m))
        D_bar = self._column(0.5 * w * (a * beta**2 - tau * (1.0 - a * tau * s)))

        V_bar *= self._column(-w * tau)
        V_bar = backend.add_product(V_bar, self._column(w * beta), posterior.m.mT)
        V_bar, local = backend.add_and_gram(V_bar[:, None], -2.0 * D_bar[:, None], projection.V)
        Kfu_bar = backend.times_lower(V_bar, prior.Luu_inv)
        theta_bar, Z_bar = projection.gradient(Kfu_bar, D_bar[:, None])
        theta_bar += prior.covariance.noise(self.X)[1](D_bar).sum((0, 1))
        return Derivatives(Gradient(theta_bar, Z_bar), local)


def _log_ratio(x: HostArray) -> HostArray:
    """``−log(1 − x) / x``, which is one at zero."""
    return np.asarray(np.divide(-np.log1p(-x), x, out=np.ones_like(x), where=x > 0))


def _sweep(
    prior: Prior,
    power: float,
    for_gradient: bool,
    given: Posterior | None,
    step: float,
    chunk: Chunk,
) -> Sums:
    """Update the sites against a posterior, if one is given, and sum them under the prior."""
    sites = Sites.of(chunk, prior, power)
    projected = sites.project(prior if given is None else given.prior, for_gradient)
    value = 0.0 if given is None else sites.update(given, projected, step)
    if projected.prior is not prior:
        projected = sites.project(prior, for_gradient)
    return sites.sums(projected.V, value)


def _mix(prior: Prior, power: float, for_gradient: bool, shares: HostArray, chunk: Chunk) -> Sums:
    sites = Sites.of(chunk, prior, power)
    sites.mix(shares)
    return sites.sums(sites.project(prior, for_gradient).V, 0.0)


def _derivatives(posterior: Posterior, A_inv: Array, power: float, chunk: Chunk) -> Derivatives:
    return Sites.of(chunk, posterior.prior, power).derivatives(posterior, A_inv)


def propagate(
    prior: Prior,
    power: float,
    data: Chunked,
    tolerance: float,
    guess: Posterior | None = None,
    for_gradient: bool = False,
) -> tuple[Posterior, bool]:
    """Sweep until a full update would move the posterior by under ``tolerance`` nats.

    Returns the posterior, whose value is the energy, and whether it settled. ``guess``, under
    any prior, sets the first sites of data that has none yet.
    """
    sweep = partial(_sweep, prior, power, for_gradient)
    posterior = Posterior.build(prior, data.sum(partial(sweep, guess, 1.0)))
    damping = Damping(len(prior.Z))
    for _ in range(_MOST_SWEEPS):
        old = posterior
        if (shares := damping.shares()) is not None:
            old = Posterior.build(
                prior, data.sum(partial(_mix, prior, power, for_gradient, shares))
            )
        posterior = Posterior.build(prior, data.sum(partial(sweep, old, damping.step)))
        if (change := damping.observe(old, posterior)) <= tolerance:
            break
    # The last sweep's terms belong to the posterior that it was given. The energy is stationary
    # in the sites, so one sweep's lag costs it no more than the tolerance.
    energy = old.value + float(posterior.sums.value - old.sums.value)
    sums = posterior.sums._replace(value=posterior.sums.value + energy - posterior.value)
    return replace(posterior, sums=sums, value=energy), change <= max(tolerance, _SETTLED)


def evaluate_energy(prior: Prior, power: float, data: Chunked, tolerance: float) -> Evaluated:
    """The energy at the sites' fixed point, and its gradient."""
    backend = prior.backend
    posterior, settled = propagate(prior, power, data, tolerance, for_gradient=True)
    if not settled:  # the gradient holds only at a fixed point, so a search must step back
        raise np.linalg.LinAlgError("The Power EP sweeps did not settle.")
    A_inv = posterior.A_inv()
    gradient, local = data.sum(partial(_derivatives, posterior, A_inv, power))
    # As in regression, Σ V_barᵀ V = m mᵀ + A⁻¹ − I − 2 Σ Vᵀ Kbb_bar V.
    V_bar_V = backend.add_product(A_inv + local, posterior.m, posterior.m.mT)
    backend.diagonal(V_bar_V)[...] -= 1.0
    return Evaluated(posterior.value, *prior.finish(gradient, backend.mirror(V_bar_V)))
