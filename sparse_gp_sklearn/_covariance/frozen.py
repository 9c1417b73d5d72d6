"""The default kernel at fixed hyperparameters and with no derivatives, as predictions need it.

A packed row holds its features times the roots of their weights, so that an evaluation is two
matrix products and the profile. It has the precision of the rows that it is given.
"""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import NoReturn

import numpy as np

from .._execution.backend import Array, HostArray, backend_of
from .basis import Basis
from .covariance import Covariance
from .nodes import Evaluation, One, Scaled
from .radial import Distances
from .table import EPSILON, PROFILES, STRETCH, exponentials

#: In length scales. Farther points are as good as infinite, and their squares fit in float32.
_FAR = 1e15


def no_pullback(K_bar: Array) -> NoReturn:
    """Stands in for a pullback."""
    raise TypeError("A frozen kernel has no derivatives.")


@dataclass(frozen=True, eq=False, kw_only=True)
class Frozen(Covariance):
    """An amplitude times a table kernel, plus a constant noise."""

    basis: Basis
    #: The factor on each feature of a packed row.
    roots: HostArray
    #: The weights of ``exp(−r)``, ``r exp(−r)`` and ``exp(−s/2)``.
    heights: list[float]
    #: For each code, what a difference adds to the squared distance, and a match to the kernel.
    codes: list[tuple[float, float]]
    noise_variance: float

    @classmethod
    def of(cls, covariance: Covariance, *rows: HostArray) -> Frozen | None:
        """A kernel's frozen form, if it has one that can pack these rows."""
        signal, white, table = covariance.signal, covariance.white, covariance.table
        if not (table and isinstance(signal, Scaled) and signal.node is table):
            return None
        if not (isinstance(white, Scaled) and isinstance(white.node, One)):
            return None
        basis, theta = table.basis, covariance.theta
        if not all(map(basis.expects, rows)):
            return None
        amplitude, weights = signal.amplitude.scalar(theta), table.weights(theta)
        weights = weights * np.where(basis.additive, amplitude, STRETCH)
        coordinates, effects, codes = (weights[terms] for terms in basis.sides)
        packing = replace(covariance, packed=True)
        return cls(
            **{f.name: getattr(packing, f.name) for f in fields(Covariance)},
            basis=basis,
            roots=np.sqrt(np.concatenate([coordinates, effects, np.ones(len(codes))])),
            heights=(amplitude * table.mixture(theta) @ PROFILES).tolist(),
            codes=list(zip(weights[basis.apart].tolist(), codes.tolist(), strict=True)),
            noise_variance=white.amplitude.scalar(theta),
        )

    def pack(self, X: Array) -> Array:
        backend = backend_of(X)
        packed = self.basis.pack(backend.to_host(X))
        packed *= self.roots
        return backend.asarray(packed.clip(-_FAR, _FAR, out=packed))

    def rounding(self, X: Array) -> float:
        """About how far float32 moves the values at packed rows, through the rows themselves."""
        x, backend = self.basis.unpack(X)[0].values, backend_of(X)
        return EPSILON * self._height * float(backend.dot(x, x).mean() ** 0.5)

    @property
    def _height(self) -> float:
        return self.heights[0] + self.heights[2]

    def _profile(self, s: Array, bound: float) -> Array:
        """The function of the distance, in the memory of the stretched squares."""
        decayed, r = backend_of(s).empty(s, 2, *s.shape)
        exponentials(s, bound, r, decayed, s)
        s *= self.heights[2]
        r *= self.heights[1]
        r += self.heights[0]
        r *= decayed
        s += r
        return s

    def _without_effects(self, X: Array, Z: Array | None, error: float = 0.0) -> Array:
        """With no Z, only the lower triangles of X's own matrices."""
        backend, a, lower = backend_of(X), len(self.basis.sides[0]), Z is None
        x = X[..., :a]
        distances = Distances(backend, x, x if Z is None else Z[..., :a])
        if error and EPSILON * self._height * distances.typical() > error:
            return self._without_effects(backend.double(X), None)
        K, bound, matches = distances.squared(lower=lower), distances.bound(), []
        other = X if Z is None else Z
        for i, (apart, matched) in enumerate(self.codes, -len(self.codes)):
            left, right = (A[..., i] + 0.0 for A in (X, other))
            differs = backend.like(K, left[..., :, None] != right[..., None, :])
            K += apart * differs
            bound += apart
            differs *= -matched
            differs += matched
            matches.append(differs)
        profile = partial(self._profile, bound=bound)
        K = backend.on_lower(profile, K) if lower else profile(K)
        for part in matches:
            K += part
        return K

    def _effects(self, X: Array) -> Array:
        return self.basis.unpack(X)[1].values

    def cross(self, X: Array, Z: Array, inputs: bool = False) -> Evaluation:
        backend = backend_of(X)
        if 0 in (shape := (*X.shape[:-1], Z.shape[-2])):
            return backend.zeros(*shape), no_pullback
        X, Z = backend.double(X), backend.double(Z)
        K = self._without_effects(X, Z)
        return backend.add_product(K, self._effects(X), self._effects(Z).mT), no_pullback

    def variance(self, X: Array, inputs: bool = False) -> Evaluation:
        effects, matched = self._effects(X), sum(matched for _, matched in self.codes)
        return backend_of(X).dot(effects, effects) + (self._height + matched), no_pullback

    def noise(self, X: Array, inputs: bool = False) -> Evaluation:
        return backend_of(X).zeros(*X.shape[:-1]) + self.noise_variance, no_pullback

    def lower(self, X: Array, error: float = 0.0) -> Array:
        return backend_of(X).add_outer(self._without_effects(X, None, error), self._effects(X))
