"""What the weights mean: numbers of independent observations, or only their relative precision."""

from typing import NamedTuple

import numpy as np

from .._execution.backend import HostArray
from .rows import Observations, are_whole, typical_weight

#: Ties are chance if at least this share of the repeats is at an X with different targets.
_REPLICATED = 1 / 3
#: Fewer counts than this may all be round or large by accident.
_SMALL_TABLE = 20
#: Where over this share of the X have one target, true counts also come as small as this.
_UNANIMOUS, _SMALL_COUNT = 0.1, 10
#: More than this many times the ties that chance would give are copies.
_MOST_TIES = 2.0
#: Columns with at most this many values each make a grid, on which rows repeat by chance.
_FEW_VALUES = 12


def _fills_a_grid(X: HostArray) -> bool:
    """Whether distinct rows hold at least half of all combinations of a few values."""
    cells = 1
    for column in X.T:
        size = len(np.unique(column))
        if size > _FEW_VALUES or (cells := cells * size) > 2 * len(X):
            return False
    return True


def _step(data: Observations) -> float:
    """The weight of one observation, if weights are counts."""
    counts = data.weight / data.grain
    if len(data) < _SMALL_TABLE or not are_whole(counts):
        return data.grain
    return data.grain * int(np.gcd.reduce(np.rint(counts).astype(np.int64)))


def _ties_are_chance(counts: HostArray, starts: HostArray, mixed: HostArray) -> bool:
    """Whether equal observations are independent, as opposed to copies or a survey's weights."""
    repeats = np.maximum(np.add.reduceat(counts, starts) - 1.0, 0.0)
    if not mixed.any() or repeats[mixed].sum() < _REPLICATED * repeats.sum():
        return False
    all_large = len(counts) >= _SMALL_TABLE and counts.min() > _SMALL_COUNT
    return not (all_large and np.mean(~mixed) > _UNANIMOUS)


def _ties_are_too_many(y: HostArray, counts: HostArray, starts: HostArray) -> bool:
    """Whether rounded replicates tie more often than their scatter allows, as after a join.

    Two normal draws round alike with probability ``step / (2 σ √π)``. The commonest value is left
    out, since it may be a zero or a bound.
    """
    sizes, totals = np.diff(starts, append=len(y)), np.add.reduceat(counts, starts)
    centred = y - np.repeat(np.add.reduceat(counts * y, starts) / totals, sizes)
    variance = np.median((np.add.reduceat(counts * centred**2, starts) / totals)[sizes > 1])
    values, which = np.unique(y, return_inverse=True)
    if len(values) == 1:
        return False
    ties = (counts * (counts - 1.0))[which != np.bincount(which, counts).argmax()].sum()
    chance = totals @ (totals - 1.0) * np.median(np.diff(values))
    return bool(ties * 2.0 * np.sqrt(np.pi * variance) > _MOST_TIES * chance)


def are_exposures(data: Observations) -> bool:
    """Whether targets that should be counts are rates, which their weights turn into counts."""
    y, weight = data.y[:, 0], data.weight
    return not are_whole(y) or (not are_whole(weight) and are_whole(y * weight))


class Counting(NamedTuple):
    """It is read from merged observations, so that a weight of k means the same as k copies."""

    #: The weight of one ordinary observation.
    unit: float = 1.0
    #: Whether a weight is a number of independent observations. If not, it is their precision.
    counts: bool = True

    @classmethod
    def of(cls, data: Observations, discrete: bool, gaussian: bool) -> Counting:
        """Weights are counts where one X commonly has different targets, so that ties are chance.

        Otherwise only their ratios matter. A Gaussian's noise is learned, so a mean weight of one
        serves. Other likelihoods get Kish's effective size, so that no heavy row is memorised.
        """
        weight, starts, step = data.weight, data.starts, _step(data)
        mixed = np.diff(starts, append=len(data)) > 1
        # Counted copies pull a learned noise down, and uncounted ties merely waste some rows.
        may_tie = not gaussian or (discrete and mixed.mean() >= 0.5)
        if gaussian and may_tie:
            may_tie = not _ties_are_too_many(data.y[:, 0], weight / step, starts)
        if may_tie and _ties_are_chance(weight / step, starts, mixed):
            return cls(step, True)
        if gaussian:
            return cls(float(weight.max() * np.mean(weight / weight.max())), False)
        if discrete and not mixed.any() and _fills_a_grid(data.X):  # labels that follow a rule
            return cls(step, True)
        return cls(typical_weight(weight if mixed.all() else weight[starts[~mixed]]), False)
