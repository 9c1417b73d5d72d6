"""The table kernel as a node: a function of one distance, plus an effect for each column.

With a weight w for each term of :mod:`.basis`::

    s = Σ w (coordinate − coordinate')² + Σ w (1 − match)
    k = profile(s) + Σ w effect · effect' + Σ w match

The profile mixes Matérn 1/2 and 3/2, which share one exponential, with the RBF.
"""

import math
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from .._execution.backend import Array, HostArray, backend_of
from .basis import Basis, Side, Sides
from .nodes import Arguments, Evaluation, Leaf, Parameter
from .radial import MOST_DECAY, Distances

#: The Matérn profiles are functions of ``r = √(STRETCH s)``.
STRETCH = 3.0
#: Each profile, as a sum of ``exp(−r)``, ``r exp(−r)`` and ``exp(−s/2)``.
PROFILES = np.array([[1.0, 0.0, 0.0], [1.0, 1.0, 0.0], [0.0, 0.0, 1.0]])
#: Likewise ``−2 d/ds`` of each, but for the ``exp(−r) / r`` of Matérn 1/2.
_SLOPES = np.array([[0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0 / STRETCH]])
#: In float32: the rounding error, and the decay beyond which products would be subnormal.
EPSILON, _MOST_SINGLE = float(np.finfo(np.float32).eps), 30.0
#: Equal rows can get features that differ by rounding, and a slope of 1 / r would magnify that.
_COINCIDENT = 1e-8


def exponentials(s: Array, bound: float, r: Array, decayed: Array, smooth: Array) -> None:
    """Fill r and the two exponentials from stretched squares below a bound, which it may cap.

    ``smooth`` may be ``s`` itself.
    """
    xp = backend_of(s).xp
    most = _MOST_SINGLE if s.dtype == xp.float32 else MOST_DECAY
    if bound > most**2:
        xp.clip(s, None, most**2, out=s)
    xp.sqrt(s, out=r)
    xp.exp(xp.negative(r, out=decayed), out=decayed)
    xp.multiply(s, -0.5 / STRETCH, out=smooth)
    if bound > 2.0 * STRETCH * most:
        xp.clip(smooth, -most, None, out=smooth)
    xp.exp(smooth, out=smooth)


@lru_cache(maxsize=64)
def _adder(keys: bytes, size: int, dtype: Any) -> sparse.csr_array:
    index = np.frombuffer(keys, dtype=int) % size
    return sparse.csr_array(
        (np.ones(len(index), dtype), (index, np.arange(len(index)))), (size, len(index))
    )


def _summed(values: list[HostArray], keys: list[HostArray], size: int) -> HostArray:
    """The sums, along the last axis, of the values that have each key."""
    index, batch = np.concatenate(keys).astype(int), values[0].shape[:-1]
    stack = np.empty((len(index), *batch), np.result_type(*values))
    np.concatenate([np.moveaxis(part, -1, 0) for part in values], out=stack)
    sums = _adder(index.tobytes(), size, stack.dtype) @ stack.reshape(len(index), math.prod(batch))
    return np.asarray(sums).T.reshape(*batch, size)


@dataclass(frozen=True, eq=False)
class Table(Leaf):
    """The features are made on the host, and the matrices on the backend."""

    basis: Basis
    #: A term's weight is its share times its factor.
    share: Parameter
    factor: HostArray
    #: The odds of the two Matérn profiles against the RBF.
    roughness: Parameter

    def weights(self, theta: HostArray) -> HostArray:
        """The weight of each term."""
        return np.asarray(self.share.read(theta) * self.factor)

    def mixture(self, theta: HostArray) -> HostArray:
        """The shares of Matérn 1/2, 3/2 and the RBF."""
        odds = np.append(self.roughness.read(theta), 1.0)
        return np.asarray(odds / odds.sum())

    def length_scales(self, theta: HostArray) -> HostArray:
        """For each column, the one length scale that has about the effect of all its terms."""
        basis = self.basis
        total = np.bincount(basis.source + 1, self.weights(theta), len(basis.spread) + 1)[1:]
        return np.asarray(basis.spread / np.sqrt(np.maximum(total, 1e-14)))

    def _sides(self, at: Arguments, X: Array, Z: Array) -> tuple[Sides, Sides]:
        """The features of both sets of rows, on the backend."""
        basis, backend = self.basis, at.backend
        if at.packed:
            return (sides := basis.unpack(X)), sides if X is Z else basis.unpack(Z)
        both = [basis.expand(backend.to_host(Z), at.inputs)]
        both += [] if X is Z else [basis.expand(backend.to_host(X))]
        if any(rows.gaps.any() for rows in both):
            missing = np.any([a.gaps.reshape(-1, X.shape[-1]).any(axis=0) for a in both], axis=0)
            both = [basis.allowing(rows, missing) for rows in both]
        moved: Any = [
            tuple(side._replace(values=backend.asarray(side.values)) for side in rows[:3])
            for rows in both
        ]
        return moved[-1], moved[0]

    def _result(
        self,
        at: Arguments,
        bars: list[tuple[Side, Array, Array]],
        rough_bar: Array = None,
        pooled: bool = False,
    ) -> Array:
        """A pullback's result, from the derivatives in each feature's log weight and value."""
        backend, source, out = at.backend, self.basis.source, at.blank(pooled)
        share_bar = [backend.to_host(weight_bar) for _, weight_bar, _ in bars]
        terms = [side.terms for side, _, _ in bars]
        self.share.accumulate(out, backend.asarray(_summed(share_bar, terms, len(source))))
        if rough_bar is not None:
            self.roughness.accumulate(out, rough_bar)
        if at.inputs:
            moving = [(side, value_bar) for side, _, value_bar in bars if value_bar is not None]
            slopes = [backend.to_host(value_bar) * side.slopes for side, value_bar in moving]
            Z_bar = _summed(
                slopes, [source[side.terms] for side, _ in moving], len(self.columns) + 1
            )
            self.add_input_slopes(at, out, backend.asarray(Z_bar[..., :-1]))
        return out

    def diagonal(self, at: Arguments, X: Array) -> Evaluation:
        (_, effects, codes), weights = self._sides(at, X, X)[0], self.weights(at.theta)
        own, matched = at.backend.asarray(weights[effects.terms]), weights[codes.terms]

        def pullback(K_bar: Array) -> Array:
            weighted = K_bar[..., None] * effects.values * own
            of_codes = (codes, K_bar[..., None] * at.backend.asarray(matched), None)
            return self._result(
                at, [(effects, weighted * effects.values, 2.0 * weighted), of_codes]
            )

        return effects.values**2 @ own + (1.0 + float(matched.sum())), pullback

    def matrix(self, at: Arguments, X: Array, Z: Array) -> Evaluation:
        backend, xp, weights = at.backend, at.backend.xp, self.weights(at.theta)
        (x, x_effects, x_codes), (z, z_effects, z_codes) = self._sides(at, X, Z)
        mixture, matched = self.mixture(at.theta), weights[z_codes.terms]
        own, apart = weights[z_effects.terms], STRETCH * weights[self.basis.apart]
        inverse = backend.asarray(np.sqrt(STRETCH * weights[z.terms]))
        distances = Distances(backend, x.values, z.values, inverse)
        size = 1.0 + own.sum() + matched.sum()
        single = at.error > 0 and EPSILON * (size + distances.typical()) < at.error
        if single:
            distances.narrow()

        def cast(values: Array) -> Array:
            return backend.single(values) if single else values

        def move(values: HostArray) -> Array:
            return cast(backend.asarray(values))

        def weighted(factors: HostArray, stack: Array) -> Array:
            return (move(factors) @ stack.reshape(len(stack), -1)).reshape(stack.shape[1:])

        s = distances.squared()
        # K is a weighted sum of these, and of the effects.
        parts = backend.empty(s, len(PROFILES) + len(apart), *s.shape)
        (decayed, sloped, smooth), differs = parts[: len(PROFILES)], parts[len(PROFILES) :]
        for i, out in enumerate(differs):
            left, right = (cast(codes.values[..., i] + 0.0) for codes in (x_codes, z_codes))
            out[...] = left[..., :, None] != right[..., None, :]
        if len(apart):
            s += weighted(apart, differs)
        r = backend.empty(s, *s.shape)
        exponentials(s, distances.bound() + apart.sum(), r, decayed, smooth)
        xp.multiply(decayed, r, out=sloped)
        K = weighted(np.append(mixture @ PROFILES, -matched), parts)
        Fx, Fz = cast(x_effects.values), cast(z_effects.values) * move(own)
        K = backend.add_product(K, Fx, Fz.mT)
        if len(apart):
            K += float(matched.sum())

        @cache
        def slope() -> Array:
            """``−2 dK/ds``. A search pulls back twice."""
            # Coincident points drop out, but must not divide by zero.
            out = r + _COINCIDENT
            out = xp.divide(decayed, out, out=out)
            out *= float(mixture[0])
            out += weighted(mixture @ _SLOPES, parts[: len(PROFILES)])
            return out

        def pullback(K_bar: Array) -> Array:
            pooled = at.pools(K_bar)
            if K_bar.ndim < K.ndim or tuple(K_bar.shape[:-1]) != tuple(K.shape[:-1]):
                K_bar = K_bar + backend.zeros(*K.shape)
            K_bar = backend.like(K, K_bar)
            sums = xp.stack([at.contract(K_bar, part, pooled) for part in parts], axis=-1)
            profiles = sums[..., : len(PROFILES)] @ move(PROFILES.T)
            rough_bar = (profiles - (profiles @ move(mixture))[..., None]) * move(mixture)
            G, bars = K_bar * slope(), []
            if len(apart):
                split = xp.stack([at.contract(G, part, pooled) for part in differs], axis=-1)
                whole = K_bar.sum((-2, -1))[..., None] if pooled else K_bar.sum(-2)
                shared = whole[..., None] - sums[..., len(PROFILES) :]
                bars += [
                    (z_codes._replace(terms=self.basis.apart), split * move(-0.5 * apart), None)
                ]
                bars += [(z_codes, shared * move(matched), None)]
            if pooled:
                bars.append((z, -0.5 * distances.total_squares(G), None))
                bars.append((z_effects, backend.column_dots(K_bar @ Fz, Fx), None))
            else:
                first, second = distances.moments(G)
                bars.append((z, -0.5 * second, first * inverse if at.inputs else None))
                through = (Fx.mT @ K_bar).mT
                bars.append((z_effects, through * Fz, through * move(own) if at.inputs else None))
            return self._result(at, bars, rough_bar[..., :-1], pooled)

        return K, pullback
