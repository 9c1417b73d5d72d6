"""The table kernel as a node: a function of one distance, plus an effect for each column.

With a weight w for each term of :mod:`.basis`::

    s = Σ w (coordinate − coordinate')² + Σ w (1 − match)
    k = profile(s) + Σ w effect · effect' + Σ w match

The profile mixes Matérn 1/2 and 3/2, which share one exponential, with the RBF.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from scipy import sparse

from .._execution.backend import Array, HostArray
from .basis import Basis, Expanded, Side
from .nodes import Arguments, Evaluation, Leaf, Parameter
from .radial import MOST_DECAY, Distances, decay

#: The Matérn profiles are functions of ``r = √(STRETCH s)``.
STRETCH = 3.0
#: Each profile, as a sum of ``exp(−r)``, ``r exp(−r)`` and ``exp(−s/2)``.
_PROFILES = np.array([[1.0, 0.0, 0.0], [1.0, 1.0, 0.0], [0.0, 0.0, 1.0]])
#: Levels of a large category are embedded as random signs in this many coordinates.
_SIGNS = 8
#: A coordinate with under this share of the largest weight, and of one, doesn't decide who is near.
_NEGLIGIBLE = 1e-3
#: Equal rows can get features that differ by rounding, and a slope of 1 / r would magnify that.
_COINCIDENT = 1e-8


def level_signs(codes: HostArray, count: int, salt: int) -> HostArray:
    """Points for integer codes, of which two that differ lie about one apart."""
    phase = codes[..., None] * 12.9898 + np.arange(1, count + 1) * 78.233 + salt
    return np.asarray(
        np.where(np.sin(phase) * 43758.5453 % 1.0 < 0.5, -1.0, 1.0) / (2 * count) ** 0.5
    )


@lru_cache(maxsize=64)
def _adder(keys: bytes, size: int) -> sparse.csr_array:
    index = np.frombuffer(keys, dtype=int) % size
    return sparse.csr_array(
        (np.ones(len(index)), (index, np.arange(len(index)))), (size, len(index))
    )


def _summed(values: list[HostArray], keys: list[HostArray], size: int) -> HostArray:
    """The sums, along the last axis, of the values that have each key."""
    batch = values[0].shape[:-1]
    flat = np.concatenate([part.reshape(math.prod(batch), part.shape[-1]).T for part in values])
    return np.asarray(_adder(np.concatenate(keys).astype(int).tobytes(), size) @ flat).T.reshape(
        *batch, size
    )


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

    def embed(self, X: HostArray, theta: HostArray) -> HostArray:
        """Points that are near where rows share what pseudo-points cannot carry."""
        basis, weights = self.basis, self.weights(theta)
        coordinates, _, codes, _ = basis.expand(X, only_distance=True)
        own = weights[coordinates.terms]
        of_codes = weights[basis.apart] + 2.0 * weights[codes.terms]
        of_codes *= ~basis.is_number[basis.source[codes.terms]]  # a site has coordinates already
        least = _NEGLIGIBLE * min(np.append(own, of_codes).max(initial=0.0), 1.0)
        points = [coordinates.values[:, own > least] * np.sqrt(own[own > least])]
        for i in np.flatnonzero(of_codes > least).tolist():
            points.append(level_signs(codes.values[:, i], _SIGNS, i) * np.sqrt(of_codes[i]))
        return np.hstack(points) if least else np.zeros((len(X), 1))

    def _expand(self, at: Arguments, X: Array, Z: Array) -> tuple[Expanded, Expanded]:
        basis, to_host = self.basis, at.backend.to_host
        z = basis.expand(to_host(Z), at.inputs)
        x = z if X is Z else basis.expand(to_host(X))
        if not (x.gaps.any() or z.gaps.any()):
            return x, z
        missing = np.any([a.gaps.reshape(-1, X.shape[-1]).any(axis=0) for a in (x, z)], axis=0)
        z = basis.allowing(z, missing)
        return z if X is Z else basis.allowing(x, missing), z

    def _result(
        self, at: Arguments, bars: list[tuple[Side, Array, Array]], rough_bar: Array = None
    ) -> Array:
        """A pullback's result, from the derivatives in each feature's log weight and value."""
        backend, source, out = at.backend, self.basis.source, at.blank()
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
        (_, effects, codes, _), weights = self._expand(at, X, X)[0], self.weights(at.theta)
        move = at.backend.asarray
        own, matched = weights[effects.terms], weights[codes.terms]
        variance = 1.0 + matched.sum() + np.square(effects.values) @ own

        def pullback(K_bar: Array) -> Array:
            weighted = K_bar[..., None] * move(effects.values * own)
            of_effects = (effects, weighted * move(effects.values), 2.0 * weighted)
            return self._result(at, [of_effects, (codes, K_bar[..., None] * move(matched), None)])

        return move(variance), pullback

    def matrix(self, at: Arguments, X: Array, Z: Array) -> Evaluation:
        backend, xp, move = at.backend, at.backend.xp, at.backend.asarray
        (x, z), weights = self._expand(at, X, Z), self.weights(at.theta)
        mixture = self.mixture(at.theta)
        w0, w1, w2 = (mixture @ _PROFILES).tolist()

        def pair(a: Side, b: Side) -> tuple[Array, Array]:
            left = move(a.values)
            return left, left if a is b else move(b.values)

        inverse = move(np.sqrt(STRETCH * weights[x.coordinates.terms]))
        distances = Distances(backend, *pair(x.coordinates, z.coordinates), inverse)
        s = distances.squared(MOST_DECAY**2)
        Cx, Cz = pair(x.codes, z.codes)
        apart, matched = (STRETCH * weights[self.basis.apart]).tolist(), weights[x.codes.terms]

        matches = [Cx[..., :, None, i] == Cz[..., None, :, i] for i in range(len(apart))]
        for weight, same in zip(apart, matches, strict=True):
            s += ~same * (backend.zeros() + weight)
        smooth = s * (-0.5 / STRETCH)
        xp.exp(xp.clip(smooth, -MOST_DECAY, None, out=smooth), out=smooth)
        r = xp.sqrt(s, out=s)
        decayed = decay(backend, r, capped=not matches)
        K = r * w1
        K += w0
        K *= decayed
        K += w2 * smooth
        Fx, Fz = pair(x.effects, z.effects)
        own = move(weights[x.effects.terms])
        K += Fx @ (Fz * own).mT
        for weight, same in zip(matched.tolist(), matches, strict=True):
            K += same * (backend.zeros() + weight)

        @cache
        def pieces() -> tuple[list[Array], Array]:
            """What the profiles are made of, and ``−2 dK/ds``. A search pulls back twice."""
            # Coincident points drop out, but must not divide by zero.
            slope = float(mixture[0]) / (r + _COINCIDENT)
            slope += w1
            slope *= decayed
            slope += (w2 / STRETCH) * smooth
            return [decayed, decayed * r, smooth], slope

        def pullback(K_bar: Array) -> Array:
            if K_bar.ndim < K.ndim or tuple(K_bar.shape[:-1]) != tuple(K.shape[:-1]):
                K_bar = K_bar + backend.zeros(*K.shape)
            parts, slope = pieces()
            sums = xp.stack([at.contract(K_bar, part) for part in parts], axis=-1)
            profiles = sums @ move(_PROFILES.T)
            rough_bar = (profiles - (profiles @ move(mixture))[..., None]) * move(mixture)
            G = K_bar * slope
            bars = []
            if matches:
                split = xp.stack([(G * ~same).sum(-2) for same in matches], axis=-1)
                shared = xp.stack([(K_bar * same).sum(-2) for same in matches], axis=-1)
                of_distance = z.codes._replace(terms=self.basis.apart)
                bars += [(of_distance, split * move(-0.5 * np.array(apart)), None)]
                bars += [(z.codes, shared * move(matched), None)]
            first, second = distances.moments(G)
            bars.append((z.coordinates, -0.5 * second, first * inverse))
            through = (Fx.mT @ K_bar).mT * own
            bars.append((z.effects, through * Fz, through))
            return self._result(at, bars, rough_bar[..., :-1])

        return K, pullback
