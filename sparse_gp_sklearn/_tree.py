"""A balanced binary tree of hyperplanes, grown one whole level at a time."""

import numpy as np

from ._execution.backend import HostArray
from ._execution.chunks import spans

#: A node's widest direction is estimated from this many of its rows, in this many power steps.
_SAMPLE = 256
_POWER_STEPS = 4
#: Keeps a cut off the axes, along which rows of a grid would tie.
_TILT = 1e-3
#: Coordinates gathered at once, so that no second copy of all the rows is held.
_GATHERED = 2**19


def _widest_directions(points: HostArray) -> HostArray:
    """Roughly the first principal axis of each of a stack of point sets."""
    points = points - points.mean(axis=1, keepdims=True)
    points /= np.abs(points).max(axis=(1, 2), keepdims=True) + 1e-300
    generic = np.cos(np.arange(1.0, points.shape[2] + 1.0))
    direction = np.einsum("bnd,bnd->bd", points, points) * (1.0 + 0.1 * generic)
    for _ in range(_POWER_STEPS):
        direction = (points.mT @ (points @ direction[..., None]))[..., 0]
        direction /= np.linalg.norm(direction, axis=1, keepdims=True) + 1e-300
    return np.asarray(direction + _TILT * generic)


def grow(X: HostArray, n_leaves: int) -> tuple[HostArray, HostArray, HostArray]:
    """Each row's leaf, and the directions and thresholds of the cuts.

    Leaves differ in size by at most one. A node covers a range of leaves, and its cut is stored
    under the first leaf of its upper half.
    """
    n, d = X.shape
    edges = np.arange(n_leaves + 1) * n // n_leaves
    directions, thresholds = np.zeros((n_leaves, d)), np.zeros(n_leaves)
    order = np.arange(n)
    low, high = np.array([0]), np.array([n_leaves])
    while (divisible := high - low > 1).any():
        low, high = low[divisible], high[divisible]
        middle, nodes = (low + high) // 2, np.arange(len(low))
        start, size = edges[low, None], (edges[high] - edges[low])[:, None]
        count = min(_SAMPLE, size.min())
        sample = order[start + np.arange(count) * size // count]
        for span in spans(len(low), _GATHERED // (int(count) * d)):
            directions[middle[span]] = _widest_directions(X[sample[span]])

        offsets = np.arange(size.max())
        real = offsets < size
        members = order[start + np.minimum(offsets, size - 1)]
        heights = np.empty(members.shape)
        for span in spans(len(offsets), _GATHERED // (len(low) * d)):
            points = X.take(members[:, span], axis=0)
            heights[:, span] = np.einsum("bnd,bd->bn", points, directions[middle])
        heights[~real] = np.inf
        lower = edges[middle] - edges[low]
        ranks = np.argsort(heights, axis=1)
        order[(start + offsets)[real]] = np.take_along_axis(members, ranks, axis=1)[real]
        sides = [heights[nodes, ranks[nodes, rank]] for rank in (lower - 1, lower)]
        thresholds[middle] = 0.5 * (sides[0] + sides[1])
        low, high = np.concatenate([low, middle]), np.concatenate([middle, high])
    labels = np.empty(n, dtype=np.intp)
    labels[order] = np.repeat(np.arange(n_leaves), np.diff(edges))
    return labels, directions, thresholds


def descend(X: HostArray, directions: HostArray, thresholds: HostArray) -> HostArray:
    """The leaf that each row falls in."""
    low, high = np.zeros(len(X), dtype=np.intp), np.full(len(X), len(thresholds))
    while (high - low > 1).any():
        middle = (low + high) // 2
        above = (np.einsum("nd,nd->n", X, directions[middle]) > thresholds[middle]) | (
            middle == low
        )
        low, high = np.where(above, middle, low), np.where(above, high, middle)
    return low
