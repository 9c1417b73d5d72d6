"""Sets of neighbours whose outer rows fade, so that a row has no effect as it enters or leaves.

The edge is the nearest row outside the set. With s for squared distances, a row has::

    gap = s_edge − s        t = min(gap / (β mean(gap) + ε s_edge), 1)        φ = t² (3 − 2t)

The weights are computed as if its noise were ``S + E = S (1 + D/S)^((1−φ)²) / φ``, where D is its
residual variance. The power spreads the fade over the whole band, however small S is beside D.
"""

from typing import Any, NamedTuple

import numpy as np

from .._execution.backend import Array, HostArray, backend_of
from .._geometry import group_rows

#: β for sets up to this size: the band holds a seventh of the rows in two dimensions, and a quarter
#: in very many. Larger sets need no wider a band, so β falls with the root of their size.
_BAND, _FEW = 0.3, 32
#: ε: gaps under this share of the distance count as ties, so the band never closes.
_TIE = 1e-6
#: A presence that leaves no trace in float64, and keeps E finite.
_ABSENT = 1e-20
_TINY = 1e-300
#: Surplus rows go this many of the points' extents away, where no query that matters finds them.
_OUTSIDE = 10.0


class Sets(NamedTuple):
    """A stack of sets of rows, on the host."""

    #: The rows' numbers in the training data, of shape (B, k).
    members: HostArray
    #: φ, of the same shape, and the number of each set's edge. Only if the rows fade.
    presence: HostArray | None = None
    edge: HostArray | None = None

    def take(self, index: Any) -> Sets:
        """Some of the sets."""
        return Sets._make(None if field is None else field[index] for field in self)

    @classmethod
    def join(cls, stacks: list[Sets]) -> Sets:
        """One stack from several."""
        fields = zip(*stacks, strict=True)
        return cls._make(None if parts[0] is None else np.concatenate(parts) for parts in fields)


def thinned(points: HostArray, k: int) -> HostArray:
    """The points, with all but k of any that coincide moved far outside the others.

    More than k would all tie with their edge wherever the query is, and so all be absent.
    """
    # Only equal points have equal sums under weights that are in no simple ratio.
    weights = np.random.RandomState(0).uniform(1.0, 2.0, points.shape[1])
    order, starts = group_rows([np.vecdot(points, weights)])
    rank = np.arange(len(order)) - starts.repeat(np.diff(starts, append=len(order)))
    if rank.max() < k:
        return points
    moved, surplus = points.copy(), order[rank >= k]
    # They spread along a line, since a tree cannot divide equal points.
    extents = _OUTSIDE + np.linspace(0.0, 1.0, len(surplus))[:, None]
    moved[surplus] = points.max(axis=0) + extents * (np.ptp(points, axis=0) + 1.0)
    return moved


def _band(k: int) -> float:
    return float(_BAND * (_FEW / max(k, _FEW)) ** 0.5)


def _depth(squares: HostArray, edge: HostArray, counted: HostArray) -> tuple[HostArray, HostArray]:
    """t and its denominator, given a column of the edge's squared distance."""
    gap = np.maximum(edge - counted.mean(axis=1, keepdims=True), 0.0)
    width = _band(counted.shape[1]) * gap + _TIE * edge + _TINY
    return np.clip((edge - squares) / width, 0.0, 1.0), width


def presence(squares: HostArray, edge: HostArray, counted: HostArray) -> HostArray:
    """φ for rows at these squared distances, in sets whose band follows from those ``counted``."""
    t, _ = _depth(squares, edge[:, None], counted)
    return np.asarray(np.maximum(t * t * (3.0 - 2.0 * t), _ABSENT))


def presence_slopes(to_rows: HostArray, to_edge: HostArray, presence_bar: HostArray) -> HostArray:
    """Pull cotangents (B, c, k) back to the embedded query, as (B, c, e).

    The steps from the query to its rows have shape (B, k, e), and that to its edge (B, 1, e).
    """
    squares, edge = np.vecdot(to_rows, to_rows), np.vecdot(to_edge, to_edge)
    t, width = _depth(squares, edge, squares)
    gap_bar = presence_bar * (6.0 * t * (1.0 - t) / width)[:, None]
    width_bar = -gap_bar @ t[..., None]
    gap_bar += _band(t.shape[1]) / t.shape[1] * width_bar
    return np.asarray(2.0 * (gap_bar @ (to_rows - to_edge) - _TIE * width_bar * to_edge))


def _log_ratio(S: Array, D: Array) -> Array:
    xp = backend_of(S).xp
    return xp.log(1.0 + xp.clip(D, 0.0, None) / S)


def extra_noise(presence: Array, S: Array, D: Array) -> Array:
    """E."""
    return S * (backend_of(S).xp.exp((1.0 - presence) ** 2 * _log_ratio(S, D)) / presence - 1.0)


def extra_noise_slope(presence: Array, S: Array, D: Array) -> Array:
    """The slope of E in φ."""
    rate = 2.0 * (1.0 - presence) * _log_ratio(S, D) + 1.0 / presence
    return -rate * (S + extra_noise(presence, S, D))
