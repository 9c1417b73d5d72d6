"""The probit likelihood under a Gaussian: ``ℓ = (1/a) log E Φ(f)^a`` and its slopes in the mean.

At a = 0 this is the limit ``E log Φ(f)``. Arrays are on the host, with one entry a row.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import log_ndtr, ndtri_exp

from .._execution.backend import HostArray

#: Gauss-Hermite nodes, and more of them for low powers, whose integrands bend more sharply.
_NODES = 16
_LOW_POWER, _LOW_POWER_NODES = 0.3, 64
#: Below this power ℓ equals its limit to more digits than dividing by the power would keep.
_NO_POWER = 1e-8


class Tilted(NamedTuple):
    """ℓ, its slope in the mean, and minus its second derivative."""

    value: HostArray
    slope: HostArray
    curvature: HostArray


def tilt(mean: HostArray, variance: HostArray, power: HostArray) -> Tilted:
    """ℓ for ``f ~ N(mean, variance)``, where the mean has the sign of the label folded in."""
    exact = power == 1
    # Along this line the two quadratures are equally accurate, to about five digits.
    wide = ~exact & (power * variance > 0.5 * (1.0 + power))
    out = np.empty((3, len(mean)))
    for chosen, rule in ((exact, _closed_form), (wide, _over_step), (~exact & ~wide, _over_f)):
        if chosen.any():
            out[:, chosen] = rule(mean[chosen], variance[chosen], power[chosen])
    # The curvature of log Φ lies in (0, 1). Holding to what follows keeps every site proper.
    return Tilted(out[0], out[1], np.clip(out[2], 0.0, 1.0 / (1.0 + power * variance)))


def _log_probit(z: HostArray) -> Tilted:
    """``log Φ(z)``."""
    value = log_ndtr(z)
    slope = np.exp(-0.5 * z * z - value - 0.5 * math.log(2 * math.pi))
    return Tilted(value, slope, slope * (slope + z))


def _closed_form(mean: HostArray, variance: HostArray, power: HostArray) -> Tilted:
    """``E Φ(f) = Φ(mean / √(1 + variance))``."""
    scale = np.sqrt(1.0 + variance)
    value, slope, curvature = _log_probit(mean / scale)
    return Tilted(value, slope / scale, curvature / scale**2)


def _over_f(mean: HostArray, variance: HostArray, power: HostArray) -> Tilted:
    """Quadrature over f, for a Gaussian that is narrower than the step of ``Φ^a``."""
    x, weights = _hermite(_NODES if power.min() >= _LOW_POWER else _LOW_POWER_NODES)
    return _mix(_log_probit(mean + np.sqrt(variance) * x), weights, power)


def _over_step(mean: HostArray, variance: HostArray, power: HostArray) -> Tilted:
    """Quadrature over the step, which would fall between the nodes of a wide Gaussian.

    ``Φ^a`` is the distribution function of ``t = Φ⁻¹(Φ(x)^(1/a))`` for a standard normal x, so
    ``E Φ(f)^a = P(t < f) = E Φ((mean − t) / √variance)``.
    """
    x, weights = _hermite(_NODES)
    powers, index = np.unique(power, return_inverse=True)
    t, scale = ndtri_exp(log_ndtr(x) / powers)[:, index], np.sqrt(variance)
    value, slope, curvature = _mix(_log_probit((mean - t) / scale), weights, np.ones(1))
    return Tilted(value / power, slope / (power * scale), curvature / (power * variance))


def _mix(at: Tilted, weights: HostArray, power: HostArray) -> Tilted:
    """``(1/a) log Σ weights exp(a value)`` over the nodes, which are on the first axis."""
    top = at.value.max(axis=0)
    below = at.value - top
    mass = np.exp(power * below)
    total = weights @ mass
    value = np.where(power < _NO_POWER, weights @ below, np.log(total) / power.clip(_NO_POWER))
    slope = weights @ (mass * at.slope) / total
    curvature = weights @ (mass * (at.curvature - power * (at.slope - slope) ** 2)) / total
    return Tilted(top + value, slope, curvature)


@cache
def _hermite(count: int) -> tuple[HostArray, HostArray]:
    """A column of nodes, and their weights, for the standard normal."""
    x, weights = hermegauss(count)
    return x[:, None], weights / weights.sum()
