"""Scales and distances of raw columns, shared by the parts and the fitting."""

from collections.abc import Sequence

import numpy as np

from ._execution.backend import HostArray

#: Stands for a missing number in X. It is finite, so that rows with gaps still sort and compare.
GAP = -(2.0**1000)
#: The code of a level that the model was not fitted on. Known levels count from zero.
UNSEEN = -1.0
#: The central range of a normal distribution between these quantiles is two standard deviations.
_QUANTILES = (0.16, 0.84)
#: A column is cut into slices of equal count. It is clustered if their typical width suggests less
#: than this share of its spread.
_SLICES = 24
_CLUSTERED = 0.1


def column_spread(X: HostArray) -> HostArray:
    """A robust standard deviation for each column: one outlier cannot move it.

    A column that is mostly one value gets half its typical distance from that value, and a
    constant one gets 1.
    """
    spread = np.ones(X.shape[1])
    ranks = [int(q * (len(X) - 1) + 0.5) for q in _QUANTILES]
    for c, column in enumerate(X.T):
        low, high = np.partition(column, ranks)[ranks]
        if high > low:
            spread[c] = 0.5 * (high - low)
        elif len(others := column[column != low]):
            spread[c] = 0.5 * np.median(np.abs(others - low))
    return spread


def local_spread(X: HostArray) -> HostArray:
    """Like :func:`column_spread`, but blind to a few wide gaps, as between far clusters."""
    steps = np.diff(np.quantile(X, np.linspace(0.0, 1.0, _SLICES + 1), axis=0), axis=0)
    spread, local = column_spread(X), 0.3 * _SLICES * np.median(steps, axis=0)
    return np.where((local > 0) & (local < _CLUSTERED * spread), local, spread)


def group_rows(columns: Sequence[HostArray]) -> tuple[HostArray, HostArray]:
    """The stable lexicographic order of the rows, and where each run of equal rows starts in it."""
    order = np.argsort(columns[0], kind="stable")
    new = np.ones(len(order), dtype=bool)
    new[1:] = np.diff(columns[0][order]) != 0
    for column in columns[1:]:
        # Only rows that are still tied need the next column.
        tied = np.flatnonzero(~(new & np.append(new[1:], True)))
        if not len(tied):
            break
        values = column[order[tied]]
        within = np.lexsort((values, np.cumsum(new[tied])))
        order[tied] = order[tied[within]]
        new[tied[1:]] |= np.diff(values[within]) != 0
    return order, np.flatnonzero(new)


def sample_distinct(X: HostArray, most: int, rng: np.random.RandomState) -> HostArray:
    """Up to ``most`` distinct rows, drawn at random and in random order."""
    shuffled = rng.permutation(len(X))
    size = most
    while True:
        candidates = shuffled[:size]
        order, starts = group_rows(list(X[candidates].T))
        if len(starts) >= most or size >= len(X):
            return np.asarray(X[candidates[np.sort(order[starts])[:most]]])
        size *= 4
