"""The table kernel as a node: a function of one distance, plus an effect for each column.

With a weight w for each term of :mod:`.basis`::

    s = Σ w (coordinate − coordinate')² + Σ w (1 − match)
    k = profile(s) + Σ w effect · effect' + Σ w match

The profile mixes Matérn 1/2, 3/2 and 5/2, which share one exponential, with the RBF.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._execution.backend import Array, HostArray
from .basis import Basis, Expanded, Side
from .nodes import Arguments, Evaluation, Leaf, Parameter
from .radial import MOST_DECAY, Distances, decay

#: The Matérn profiles are functions of ``r = √(STRETCH s)``.
STRETCH = 3.0
#: Levels of a large category are embedded as random signs in this many coordinates.
_SIGNS = 8
#: A coordinate whose weight is under this share of the largest doesn't decide who is near.
_NEGLIGIBLE = 1e-3
#: Equal rows can get features that differ by rounding, and a slope of 1 / r would magnify that.
_COINCIDENT = 1e-8


def level_signs(codes: HostArray, count: int, salt: int) -> HostArray:
    """Points for integer codes, of which two that differ lie about one apart."""
    phase = codes[..., None] * 12.9898 + np.arange(1, count + 1) * 78.233 + salt
    return np.asarray(
        np.where(np.sin(phase) * 43758.5453 % 1.0 < 0.5, -1.0, 1.0) / (2 * count) ** 0.5
    )


def _sum_runs(values: HostArray, keys: HostArray, out: HostArray) -> None:
    """Add ``values[..., i]`` to ``out[..., keys[i]]``, for keys in order."""
    if len(keys):
        starts = np.flatnonzero(np.diff(keys, prepend=-2))
        out[..., keys[starts]] += np.add.reduceat(values, starts, axis=-1)


@dataclass(frozen=True, eq=False)
class Table(Leaf):
    """The features are made on the host, and the matrices on the backend."""

    basis: Basis
    #: A term's weight is its share times its factor.
    share: Parameter
    factor: HostArray
    #: The odds of the three Matérn profiles against the RBF.
    roughness: Parameter

    def weights(self, theta: HostArray) -> HostArray:
        """The weight of each term."""
        return np.asarray(self.share.read(theta) * self.factor)

    def mixture(self, theta: HostArray) -> HostArray:
        """The shares of Matérn 1/2, 3/2, 5/2 and the RBF."""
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
        own, count = weights[coordinates.terms], len(basis.apart)
        of_codes = weights[basis.apart] + 2.0 * weights[codes.terms[:count]]
        least = _NEGLIGIBLE * np.append(own, of_codes).max(initial=0.0)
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
        missing = np.logical_or(*(a.gaps.reshape(-1, X.shape[-1]).any(axis=0) for a in (x, z)))
        z = basis.allowing(z, missing)
        return z if X is Z else basis.allowing(x, missing), z

    def _result(
        self, at: Arguments, bars: list[tuple[Side, Array, Array]], rough_bar: Array = None
    ) -> Array:
        """A pullback's result, from the derivatives in each feature's log weight and value."""
        backend, source, out = at.backend, self.basis.source, at.blank()
        share_bar = np.zeros((*out.shape[:-1], len(source)))
        term_slopes = np.zeros(share_bar.shape) if at.inputs else share_bar
        for side, weight_bar, value_bar in bars:
            _sum_runs(backend.to_host(weight_bar), side.terms, share_bar)
            if side.slopes is not None and value_bar is not None:
                _sum_runs(backend.to_host(value_bar) * side.slopes, side.terms, term_slopes)
        self.share.accumulate(out, backend.asarray(share_bar))
        if rough_bar is not None:
            self.roughness.accumulate(out, rough_bar)
        if at.inputs:
            order, Z_bar = np.argsort(source), np.zeros((*out.shape[:-1], len(self.columns) + 1))
            _sum_runs(term_slopes[..., order], source[order], Z_bar)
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
        w0, w1, w2, w3 = mixture = self.mixture(at.theta).tolist()

        def pair(a: Side, b: Side) -> tuple[Array, Array]:
            left = move(a.values)
            return left, left if a is b else move(b.values)

        inverse = move(np.sqrt(STRETCH * weights[x.coordinates.terms]))
        distances = Distances(backend, *pair(x.coordinates, z.coordinates), inverse)
        s = distances.squared(MOST_DECAY**2)
        Cx, Cz = pair(x.codes, z.codes)
        apart, matched = (STRETCH * weights[self.basis.apart]).tolist(), weights[x.codes.terms]

        def match(i: int) -> Array:
            if i < len(apart):
                return Cx[..., :, None, i] == Cz[..., None, :, i]
            step = Cx[..., :, None, i] - Cz[..., None, :, i]
            step = xp.subtract(1.0 + backend.zeros(), xp.abs(step, out=step), out=step)
            return xp.clip(step, 0.0, None, out=step)

        matches = [match(i) for i in range(len(matched))]
        for weight, same in zip(apart, matches, strict=False):
            s += ~same * (backend.zeros() + weight)
        smooth = decay(backend, s * (0.5 / STRETCH))
        r = xp.sqrt(s, out=s)
        rough = decay(backend, r)
        K = r * (w2 / 3.0)
        K += w1 + w2
        K *= r
        K += w0 + w1 + w2
        K *= rough
        K += w3 * smooth
        Fx, Fz = pair(x.effects, z.effects)
        own = move(weights[x.effects.terms])
        K = backend.add_product(K, Fx, (Fz * own).mT)
        for weight, same in zip(matched.tolist(), matches, strict=True):
            K += same * (backend.zeros() + weight)

        def pullback(K_bar: Array) -> Array:
            if K_bar.ndim < K.ndim or tuple(K_bar.shape[:-1]) != tuple(K.shape[:-1]):
                K_bar = K_bar + backend.zeros(*K.shape)
            G = K_bar * rough
            Gr = G * r
            flat, bell = G.sum(-2), K_bar * smooth
            bent = flat + Gr.sum(-2)
            profiles = [flat, bent, bent + at.contract(Gr, r) / 3.0, bell.sum(-2)]
            mean = sum(w * profile for w, profile in zip(mixture, profiles, strict=True))
            rough_bar = [w * (p - mean) for w, p in zip(mixture[:3], profiles, strict=False)]

            # K_bar times −2 dK/ds. Coincident points drop out, but must not divide by zero.
            G *= w0 / (r + _COINCIDENT) + (w1 + w2 / 3.0)
            Gr *= w2 / 3.0
            bell *= w3 / STRETCH
            G += Gr
            G += bell
            bars = []
            if apart:
                split = [
                    (G * ~m).sum(-2) * (-0.5 * w) for w, m in zip(apart, matches, strict=False)
                ]
                bars.append(
                    (Side(z.codes.values, self.basis.apart), xp.stack(split, axis=-1), None)
                )
            first, second = distances.moments(G)
            bars.append((z.coordinates, -0.5 * second, first * inverse))
            through = backend.matmul(K_bar.mT, Fx) * own
            bars.append((z.effects, through * Fz, through))
            if matches:
                same = xp.stack([(K_bar * m).sum(-2) for m in matches], axis=-1)
                steep = [
                    _match_slope(at, K_bar, Cx, Cz, i) for i in range(len(matches) * at.inputs)
                ]
                value_bar = xp.stack(steep, axis=-1) * move(matched) if steep else None
                bars.append((z.codes, same * move(matched), value_bar))
            return self._result(at, bars, xp.stack(rough_bar, axis=-1))

        return K, pullback


def _match_slope(at: Arguments, K_bar: Array, Cx: Array, Cz: Array, i: int) -> Array:
    """On a kink, the average of the slopes on both sides."""
    sign, step = at.backend.xp.sign, Cx[..., :, None, i] - Cz[..., None, :, i]
    return (K_bar * (sign(step) - 0.5 * (sign(step - 1.0) + sign(step + 1.0)))).sum(-2)
