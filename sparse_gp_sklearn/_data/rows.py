"""Observations in a canonical order, and the distinct rows behind them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .._geometry import group_rows
from .arguments import block_codes, per_row

#: The fields that hold one entry for each observation.
_ARRAYS = ("X", "y", "weight", "noise", "arrival", "labels")
#: Beyond this, a ratio of weights has too few digits left to tell whether it is whole.
_LARGEST_COUNT = 1e9


def are_whole(counts: HostArray) -> bool:
    """Whether positive numbers are counts, but for rounding."""
    nearest = np.rint(counts)
    return bool(nearest.max() <= _LARGEST_COUNT and np.allclose(counts, nearest, 1e-7, 0.0))


def typical_weight(weight: HostArray) -> float:
    """The total over Kish's effective number of rows."""
    return float(weight.max() * np.average(share := weight / weight.max(), weights=share))


def _grain(weight: HostArray) -> float:
    """The weight that stands for one row: 1 among whole numbers, as it is among copies."""
    weight = weight[weight > 0]
    if not len(weight) or are_whole(weight):
        return 1.0
    least = max(float(weight.min()), float(weight.max()) / _LARGEST_COUNT)
    return least if are_whole(weight / least) else typical_weight(weight)


def renumber(labels: HostArray) -> tuple[HostArray, HostArray]:
    """Labels from zero in order of first appearance, and the old label of each new one."""
    distinct, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return np.argsort(order)[codes], distinct[order]


def pool(rows: Rows, starts: HostArray) -> Rows:
    """Merge each run of rows into its weighted mean. Every further row is one more repeat."""
    if len(starts) == rows.size:
        return rows
    X, y, weight, scatter, noise, repeats = rows
    sizes, total = np.diff(starts, append=rows.size), np.add.reduceat(weight, starts)
    # Measuring from one of the values keeps equal values exact.
    offset = y - np.repeat(y[starts], sizes, axis=0)
    shift = np.add.reduceat(weight[:, None] * offset, starts) / total[:, None]
    squares = scatter + weight * np.sum((offset - np.repeat(shift, sizes, axis=0)) ** 2, axis=1)
    pooled = (
        np.add.reduceat(squares, starts),
        noise[starts],
        np.add.reduceat(repeats + 1, starts) - 1,
    )
    return Rows(X[starts], y[starts] + shift, total, *pooled)


@dataclass(frozen=True, eq=False)
class Observations:
    """Encoded X, and targets in the user's units.

    Once :meth:`merged`, they are sorted and an exact copy has become weight. Neither the order
    that they came in, nor whether a repeat came as a copy or as a weight, then has any effect.
    """

    X: HostArray
    y: HostArray
    weight: HostArray
    #: The known part of the noise variance.
    noise: HostArray
    #: Where each first stood in the user's arrays.
    arrival: HostArray
    #: The user's blocks, if any.
    labels: HostArray | None = None
    #: The user's own name for each of those blocks.
    block_names: HostArray | None = None
    #: The weight of one of the user's rows, which merging would otherwise hide.
    grain: float = 1.0

    @classmethod
    def checked(
        cls,
        X: HostArray,
        y: HostArray,
        sample_weight: ArrayLike | None = None,
        sample_noise: ArrayLike | None = None,
        blocks: ArrayLike | None = None,
    ) -> Observations:
        """Check the per-row arguments, beside X and y that have been read."""
        n = len(X)
        weight = per_row("sample_weight", sample_weight, n, 1.0)
        noise = per_row("sample_noise", sample_noise, n, 0.0)
        data = cls(X, y, weight, noise, np.arange(n), grain=_grain(weight))
        if blocks is None:
            return data
        codes = block_codes(blocks, n)
        names = np.asarray(blocks).ravel()[np.unique(codes, return_index=True)[1]]
        return replace(data, labels=codes, block_names=names)

    def __len__(self) -> int:
        return len(self.X)

    def __sizeof__(self) -> int:
        """Tells a cluster's scheduler that rows cost more to move than a task does."""
        return sum(array.nbytes for array in self._arrays().values())

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name in _ARRAYS if (array := getattr(self, name)) is not None}

    def take(self, index: Any) -> Observations:
        """Some of them."""
        return replace(self, **{name: array[index] for name, array in self._arrays().items()})

    def joined(self, other: Observations) -> Observations:
        """These and others, whose labels mean the same. They await :meth:`merged`."""
        both = {k: np.concatenate([a, getattr(other, k)]) for k, a in self._arrays().items()}
        return replace(other, **both, grain=min(self.grain, other.grain))

    @property
    def keys(self) -> list[HostArray]:
        """The columns in which observations of one row agree."""
        return [*self.X.T, self.noise, *([] if self.labels is None else [self.labels])]

    def merged(self) -> Observations:
        """Sorted, with no copies and no weight of zero. It shares no memory with these."""
        data = self if self.weight.all() else self.take(self.weight > 0)
        if not len(data):
            return data
        order, starts = group_rows([*data.keys, *data.y.T])
        return replace(data.take(order[starts]), weight=np.add.reduceat(data.weight[order], starts))

    def renumbered(self) -> Observations:
        """The same, with labels from zero in order of first appearance."""
        if self.labels is None:
            return self
        (labels, old), names = renumber(self.labels), self.block_names
        # Blocks in shards have no names.
        named = names[old] if names is not None and len(names) else np.empty(0, dtype=object)
        return replace(self, labels=labels, block_names=named)

    @cached_property
    def starts(self) -> HostArray:
        """Where the merged observations of each distinct row begin."""
        same = np.arange(1, len(self))
        for key in self.keys:
            same = same[key[same] == key[same - 1]]
        return np.delete(np.arange(len(self)), same)
