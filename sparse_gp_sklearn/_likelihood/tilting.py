"""``ℓ = (1/a) log E exp(a L(f))`` for a Gaussian f, and its derivatives in the mean.

At a = 0 it is the limit ``E L(f)``. The quadrature is the trapezoid rule, which converges
exponentially on a smooth integrand that has died away at both ends, and needs no derivatives.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._execution.backend import HostArray

#: L at nodes of shape (nodes, rows), given which rows they are for.
type Integrand = Callable[[HostArray, HostArray], HostArray]

#: A grid starts with enough nodes to check a Gaussian against every other one, and may double.
_NODES, _MOST_NODES = 33, 4097
#: It spans this many standard deviations on each side.
_REACH = 9.0
#: In nats under its peak: an integrand has died away.
_DROP = 18.0
#: A grid on which fewer nodes are alive closes in on them.
_LEAST_ALIVE = 12
#: Each try narrows a grid by up to 16 times or widens it by up to 5, so these span any scale.
_MOST_TRIES = 60
#: A rule that half its nodes match this well is itself right to about the square of this.
_AGREEMENT = 2e-4
#: Nodes that are evaluated at once.
_BATCH = 2**17
#: Keeps the nodes apart where f is known exactly.
_LEAST_VARIANCE = 1e-14
#: Below this power, the little that ``a L`` changes the Gaussian by is integrated on its own.
_LOW_POWER = 1e-3


class Tilted(NamedTuple):
    """ℓ, its slope in the mean, and the precision of the Gaussian site with its curvature.

    With ``c = −ℓ''`` that precision is ``c / (1 − a c v)``, whose digits c alone would lose.
    """

    value: HostArray
    slope: HostArray
    precision: HostArray


def _log1p_over(a: float, x: HostArray) -> HostArray:
    """``log(1 + a x) / a``, and its limit at a = 0."""
    return np.log1p(a * x) / a if a else x


def gaussian_tilt(offset: HostArray, tau: HostArray, variance: HostArray, a: float) -> Tilted:
    """The closed form for ``L = −τ (f − mean − offset)² / 2``."""
    slope = tau * offset / (1.0 + a * tau * variance)
    return Tilted(-0.5 * (slope * offset + _log1p_over(a, tau * variance)), slope, tau)


def _moments(x: HostArray, L: HostArray, a: float) -> HostArray:
    """ℓ, slope and precision in the units of x, from the tilted distribution's moments."""
    h = a * L - 0.5 * x * x
    top = h.max(axis=0)
    p = np.exp(h - top)
    mass = p.sum(axis=0)
    mean = np.einsum("ij,ij->j", p, x) / mass
    variance = np.einsum("ij,ij->j", p, (x - mean) ** 2) / mass
    value = top + np.log(mass * (x[1] - x[0]) / np.sqrt(2 * np.pi))
    return np.asarray(np.stack([value, mean, 1.0 / variance - 1.0]) / a)


def _gentle_moments(x: HostArray, L: HostArray, a: float) -> HostArray:
    """The same by Stein's lemma, with no division by a, on a grid that spans the Gaussian."""
    p = np.exp(-0.5 * x * x)
    p /= p.sum(axis=0)
    centre = L[len(L) // 2]
    excess = p * (np.expm1(a * (L - centre)) / a if a else L - centre)
    total = excess.sum(axis=0)
    slope = (excess * x).sum(axis=0) / (1.0 + a * total)
    curvature = a * slope**2 - (excess * (x * x - 1.0)).sum(axis=0) / (1.0 + a * total)
    return np.stack([centre + _log1p_over(a, total), slope, curvature / (1.0 - a * curvature)])


def _grid(low: HostArray, high: HostArray, nodes: int) -> HostArray:
    return np.asarray(low + (high - low) * (np.arange(nodes)[:, None] / (nodes - 1)))


def _frame(
    integrand: Integrand, rows: HostArray, x: HostArray, a: float
) -> tuple[HostArray, HostArray]:
    """Move each row's grid until it holds the tilted distribution. Returns it, and L on it."""
    L, todo = integrand(rows, x), np.arange(len(rows))
    nodes, values = x, L
    for _ in range(_MOST_TRIES):
        h = a * values - 0.5 * nodes * nodes
        alive = h >= h.max(axis=0) - _DROP
        first, last = alive.argmax(axis=0), _NODES - 1 - alive[::-1].argmax(axis=0)
        again = alive[0] | alive[-1] | (last - first < _LEAST_ALIVE)
        if not again.any():
            break
        todo, first, last, peak = todo[again], first[again], last[again], h.argmax(axis=0)[again]
        # An open end grows a little for a long tail, and a lot if the peak lies beyond it.
        below = np.where(first > 0, first - 1, np.where(peak > 0, -_NODES // 2, -4 * _NODES))
        end = _NODES - 1
        above = np.where(last < end, last + 1, np.where(peak < end, 3 * end // 2, 5 * end))
        start, spacing = x[0, todo], (x[-1, todo] - x[0, todo]) / end
        x[:, todo] = nodes = _grid(start + below * spacing, start + above * spacing, _NODES)
        L[:, todo] = values = integrand(rows[todo], nodes)
    return x, L


def _refined(
    rule: Callable[[HostArray, HostArray, float], HostArray],
    integrand: Integrand,
    rows: HostArray,
    x: HostArray,
    L: HostArray,
    a: float,
) -> HostArray:
    """Apply a rule, on twice the nodes for as long as half of them disagree with it."""
    fine, coarse = rule(x, L, a), rule(x[::2], L[::2], a)
    # Each error is on the scale on which it would change a site.
    precision = np.abs(fine[2]) + _AGREEMENT
    slope_scale = np.sqrt(precision / (1.0 + a * precision))
    error = np.abs(fine - coarse)
    rough = ~((error[1] <= _AGREEMENT * slope_scale) & (error[2] <= _AGREEMENT * precision))
    if len(x) < _MOST_NODES:
        again, count = np.flatnonzero(rough), _BATCH // len(x)
        for some in (again[start : start + count] for start in range(0, len(again), count)):
            nodes = _grid(x[0, some], x[-1, some], 2 * len(x) - 1)
            values = np.empty_like(nodes)
            values[::2], values[1::2] = L[:, some], integrand(rows[some], nodes[1::2])
            fine[:, some] = _refined(rule, integrand, rows[some], nodes, values, a)
    return fine


def integrate(
    log_factor: Integrand,
    mean: HostArray,
    variance: HostArray,
    a: float,
    site: HostArray | None = None,
) -> Tilted:
    """ℓ by adaptive quadrature. A site (τ, ν) that resembles the factor says where to look."""
    variance = np.maximum(variance, _LEAST_VARIANCE)
    std, n = np.sqrt(variance), len(mean)
    tau, nu = np.zeros((2, n)) if site is None else a * site
    centre, width = (nu - tau * mean) * std / (1.0 + tau * variance), (1.0 + tau * variance) ** -0.5

    def integrand(rows: HostArray, x: HostArray) -> HostArray:
        # A density that overflows into NaN, far from its peak, is zero there.
        return np.asarray(np.fmax(log_factor(rows, mean[rows] + std[rows] * x), -np.inf))

    out, standard = np.empty((3, n)), np.linspace(-_REACH, _REACH, _NODES)[:, None]
    with np.errstate(all="ignore"):  # a factor may vanish or overflow far from its peak
        for start in range(0, n, _BATCH // _NODES):
            rows = np.arange(start, min(start + _BATCH // _NODES, n))
            if a < _LOW_POWER:
                x = np.tile(standard, len(rows))
                L = integrand(rows, x)
                gentle = a * np.ptp(L, axis=0) < 1.0 if a else np.ones(len(rows), dtype=bool)
                some = (rows[gentle], x[:, gentle], L[:, gentle])
                out[:, rows[gentle]] = _refined(_gentle_moments, integrand, *some, a)
                rows = rows[~gentle]
            if len(rows):
                x, L = _frame(integrand, rows, centre[rows] + width[rows] * standard, a)
                out[:, rows] = _refined(_moments, integrand, rows, x, L, a)
    return Tilted(out[0], out[1] / std, out[2] / variance)
