"""Kernels of a scaled distance: one distance routine, and a profile for each family."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .._execution.backend import Array, Backend
from .bessel import scaled_bessel
from .nodes import Arguments, Evaluation, Leaf, Parameter

#: A squared distance under this share of the squared norms has lost four digits to cancellation.
_CANCELLED = 1e-4
#: Decay stops at exp(-230) = 1e-100, because subnormal numbers are very slow to multiply.
MOST_DECAY = 230.0


class Distances:
    """Squared distances between scaled points, by one matrix product."""

    def __init__(self, backend: Backend, X: Array, Z: Array, inverse_scale: Array = None) -> None:
        self._backend, self._inverse_scale = backend, inverse_scale
        self._X, self._Z = X, Z
        # One of Z's own points: that removes offsets exactly, and ignores the query batch.
        middle = Z.shape[-2] // 2
        centre = Z[..., middle : middle + 1, :]
        self._x = self._scaled(X - centre)
        self._z = self._x if Z is X else self._scaled(Z - centre)
        self._xx = backend.dot(self._x, self._x)[..., None]
        self._zz = self._xx if Z is X else backend.dot(self._z, self._z)[..., None]
        self._coincident: Array = None

    def _scaled(self, out: Array) -> Array:
        if self._inverse_scale is not None:
            out *= self._inverse_scale
        return out

    def typical(self) -> float:
        """The mean of the squared norms, in proportion to which a squared distance is rounded."""
        return float(self._zz.mean())

    def narrow(self) -> None:
        """Go on in float32. The points are centred already, so offsets cost no digits."""
        single, same = self._backend.single, self._z is self._x
        self._x, self._xx = single(self._x), single(self._xx)
        self._z, self._zz = (self._x, self._xx) if same else (single(self._z), single(self._zz))

    def bound(self) -> float:
        """A number that no squared distance exceeds."""
        return float((float(self._xx.max()) ** 0.5 + float(self._zz.max()) ** 0.5) ** 2)

    def expanded(self, factor: float = 1.0) -> Array:
        """The matrix times a factor, with an absolute error of a few roundings of the bound."""
        xp, xx, zz = self._backend.xp, self._xx, self._zz
        left = xp.concat([self._x, xx, xp.ones_like(xx)], axis=-1)
        right = self._backend.empty(left, *zz.shape[:-2], left.shape[-1], zz.shape[-2])
        xp.multiply(self._z.mT, -2.0 * factor, out=right[..., :-2, :])
        right[..., -2, :], right[..., -1, :] = factor, factor * zz[..., 0]
        return left @ right

    def squared(self, most: float = math.inf, lower: bool = False) -> Array:
        """The matrix, capped. It loses at most four digits, even within far clusters.

        ``lower`` asks for only that triangle, of one set's own distances.
        """
        if lower:
            r2 = self._backend.add_outer(self._xx + self._xx.mT, self._x, -2.0)
        else:
            r2 = self.expanded()
        cancelled = r2 <= _CANCELLED * self._zz.mT
        if self._z is self._x:
            self._backend.diagonal(r2)[...], self._backend.diagonal(cancelled)[...] = 0.0, False
        if len(near := self._backend.flatnonzero(cancelled)):
            self._recompute(r2, near)
        capped = most < math.inf and self.bound() > most
        return self._backend.xp.clip(r2, None, most, out=r2) if capped else r2

    def _recompute(self, r2: Array, near: Array) -> None:
        """Replace some entries by sums of squared differences."""
        backend, (n, m), d = self._backend, r2.shape[-2:], self._x.shape[-1]
        X, Z = (A.reshape(math.prod(A.shape[:-1]), d) for A in (self._X, self._Z))  # d may be 0
        flat = r2.reshape(-1)
        step = max(backend.chunk_elements // max(d, 1), 1)
        for start in range(0, len(near), step):
            part = near[start : start + step]
            difference = self._scaled(X[part // m] - Z[part // (n * m) * m + part % m])
            flat[part] = backend.dot(difference, difference)
        self._coincident = near[flat[near] == 0]

    def _apart(self, out: Array) -> Array:
        """Weights without those of coincident points, which add nothing but would not cancel."""
        if self._z is self._x:
            self._backend.diagonal(out)[...] = 0.0
        flat = out.reshape(-1)
        if self._coincident is not None:
            flat[self._coincident] = 0.0
        return flat.reshape(out.shape)

    def total_squares(self, G: Array) -> Array:
        """``Σ_ij G[i, j] (x_i − x_j)²`` for each column, as one row. It consumes G."""
        backend, G = self._backend, self._apart(G)
        backend.diagonal(G)[...] = -0.5 * (G.sum(-1) + G.sum(-2))
        return -2.0 * backend.column_dots(G @ self._x, self._x)

    def moments(self, G: Array) -> tuple[Array, Array]:
        """``Σ_i G[i, j] (x_i − z_j)`` and ``Σ_i G[i, j] (x_i − z_j)²``, column by column."""
        # With the columns first, each step reads whole contiguous rows.
        powers, z = self._by_column
        sums, d = powers @ self._apart(G), self._x.shape[-1]
        Gx, second, G1 = sums[..., :d, :], sums[..., d:-1, :], sums[..., -1:, :]
        first = -G1 * z
        first += Gx
        Gx += first
        Gx *= z
        second -= Gx
        return first.mT, second.mT

    @cached_property
    def _by_column(self) -> tuple[Array, Array]:
        """The rows x, x² and 1, and the rows z."""
        *batch, n, d = self._x.shape
        powers = self._backend.empty(self._x, *batch, 2 * d + 1, n)
        x = powers[..., :d, :]
        x[...], powers[..., -1, :] = self._x.mT, 1.0
        self._backend.xp.square(x, out=powers[..., d:-1, :])
        return powers, x if self._z is self._x else self._z.mT


class Profile(NamedTuple):
    """A correlation function of the squared distance s, with ``dK/ds = −factor × slope / 2``."""

    K: Array
    slope: Callable[[], Array]
    factor: float = 1.0
    #: A shape parameter, and the derivative of K in its logarithm.
    shape: tuple[Parameter, Callable[[], Array]] | None = None


@dataclass(frozen=True, eq=False)
class Radial(Leaf):
    """A function of ``s = stretch × |(x − z) / length_scale|²``."""

    length_scale: Parameter

    @property
    @abstractmethod
    def stretch(self) -> float:
        """The constant that the profile wants folded into the distances."""

    @abstractmethod
    def profile(self, at: Arguments, distances: Distances) -> Profile:
        """The correlations."""

    def matrix(self, at: Arguments, X: Array, Z: Array) -> Evaluation:
        inverse = at.backend.asarray(math.sqrt(self.stretch) / self.length_scale.read(at.theta))
        distances = Distances(at.backend, X, Z, inverse)
        K, slope, factor, shape = self.profile(at, distances)

        def pullback(K_bar: Array) -> Array:
            out = at.blank()
            first, second = distances.moments(K_bar * slope())
            self.length_scale.accumulate(out, factor * second)
            if shape is not None and shape[0].slot is not None:
                shape[0].accumulate(out, at.contract(K_bar, shape[1]())[..., None])
            if at.inputs:
                self.add_input_slopes(at, out, first * (factor * inverse))
            return out

        return K, pullback


def decay(backend: Backend, x: Array, capped: bool = False) -> Array:
    """``exp(−x)``. Unless ``x`` is capped already, it is capped in place."""
    out = -(x if capped else backend.xp.clip(x, None, MOST_DECAY, out=x))
    return backend.xp.exp(out, out=out)


class SquaredExponential(Radial):
    """``exp(−r² / 2)``."""

    stretch = 0.5

    def profile(self, at: Arguments, distances: Distances) -> Profile:
        if distances.bound() <= MOST_DECAY:  # K is then exact to 1e-13 with no further care
            K = distances.expanded(-1.0)
            at.backend.xp.exp(K, out=K)
        else:
            K = decay(at.backend, distances.squared(MOST_DECAY), capped=True)
        return Profile(K, lambda: K, 2.0)


@dataclass(frozen=True, eq=False)
class Quadratic(Radial):
    """``(1 + r² / 2α)^−α``."""

    alpha: Parameter
    stretch = 0.5

    def profile(self, at: Arguments, distances: Distances) -> Profile:
        alpha, s = self.alpha.scalar(at.theta), distances.squared()
        s /= alpha
        exponent = alpha * at.backend.xp.log1p(s)
        K = decay(at.backend, exponent)
        shape = (self.alpha, lambda: K * (alpha * s / (1.0 + s) - exponent))
        return Profile(K, lambda: K / (1.0 + s), 2.0, shape)


@dataclass(frozen=True, eq=False)
class Matern(Radial):
    """``f_ν(r) = 2^(1−ν) / Γ(ν) r^ν K_ν(r)`` at ``r = √(2ν)`` times the scaled distance.

    Orders above two come from ``f_(ν+1) = f_ν + r² f_(ν−1) / (4ν(ν−1))``, which cannot overflow
    and needs no Bessel function at half-integers. The slope is ``f_(ν−1) / (2(ν−1))``.
    """

    nu: float

    @property
    def stretch(self) -> float:
        return 2.0 * self.nu

    def profile(self, at: Arguments, distances: Distances) -> Profile:
        backend, nu, xp = at.backend, self.nu, at.backend.xp
        s = distances.squared(min(MOST_DECAY + nu, 700.0) ** 2)
        r = xp.sqrt(s) if nu > 2 else xp.sqrt(s, out=s)

        def bessel(nu: float, order: float) -> Array:
            """``2^(1−ν) / Γ(ν) r^order K_order(r)``."""
            values = scaled_bessel(order, backend.to_host(r))
            return backend.asarray(2.0 ** (1.0 - nu) / math.gamma(nu) * values)

        if nu == 0.5:
            K = decay(backend, r, capped=True)
            r += 1e-100  # the pullback drops coincident points, but must not divide by zero
            return Profile(K, lambda: K / r)
        if nu <= 1:
            return Profile(bessel(nu, nu), lambda: bessel(nu, nu - 1.0))

        steps = math.ceil(nu) - 2
        order = nu - steps
        if order == 1.5:
            lower = decay(backend, r, capped=True)
            K = r
            K += 1.0
            K *= lower
        else:
            lower, K = bessel(order - 1.0, order - 1.0), bessel(order, order)
        for _ in range(steps):
            lower *= s
            lower *= 0.25 / (order * (order - 1.0))
            lower += K
            lower, K, order = K, lower, order + 1.0
        return Profile(K, lambda: lower, 0.5 / (nu - 1.0))
