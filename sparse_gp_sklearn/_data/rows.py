"""Observations in a canonical order, what their weights mean, and the distinct rows behind them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .._geometry import group_rows
from .arguments import block_codes, per_row

#: Weights are counts if at least this share of the repeats is at an X with different targets.
_REPLICATED = 1 / 3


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
        data = cls(X, y, weight, per_row("sample_noise", sample_noise, n, 0.0), np.arange(n))
        if blocks is None:
            return data
        codes = block_codes(blocks, n)
        names = np.asarray(blocks).ravel()[np.unique(codes, return_index=True)[1]]
        return replace(data, labels=codes, block_names=names)

    def __len__(self) -> int:
        return len(self.X)

    def __sizeof__(self) -> int:
        """Tells a cluster's scheduler that rows cost more to move than a task does."""
        return self.X.nbytes + self.y.nbytes + 3 * self.arrival.nbytes

    def take(self, index: Any) -> Observations:
        """Some of them."""
        fields = (self.X, self.y, self.weight, self.noise, self.arrival, self.labels)
        return Observations(*(a if a is None else a[index] for a in fields), self.block_names)  # type: ignore[arg-type, call-arg]

    def joined(self, other: Observations) -> Observations:
        """These and others, whose labels mean the same. They await :meth:`merged`."""
        fields = ["X", "y", "weight", "noise", "arrival"] + ["labels"] * (self.labels is not None)
        both: Any = {k: np.concatenate([getattr(self, k), getattr(other, k)]) for k in fields}
        return replace(other, **both)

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
        labels, old = renumber(self.labels)
        names = np.empty(0, dtype=object) if self.block_names is None else self.block_names[old]
        return replace(self, labels=labels, block_names=names)

    @cached_property
    def starts(self) -> HostArray:
        """Where the merged observations of each distinct row begin."""
        same = np.arange(1, len(self))
        for key in self.keys:
            same = same[key[same] == key[same - 1]]
        return np.delete(np.arange(len(self)), same)


class Counting(NamedTuple):
    """What the weights mean. It is read from merged observations, so copies mean the same."""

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
        weight, starts = data.weight, data.starts
        sizes = np.diff(starts, append=len(data))
        mixed, totals = sizes > 1, np.add.reduceat(weight, starts)
        is_table = discrete and mixed.mean() >= 0.5 and not (weight % 1).any()
        least = 1.0 if is_table else float(weight.min())
        repeats = totals / least - 1.0
        whole = np.allclose(weight / least, np.rint(weight / least), rtol=0, atol=1e-6)
        if whole and mixed.any() and repeats[mixed].sum() >= _REPLICATED * repeats.sum():
            return cls(least, True)
        if gaussian:
            return cls(least * float(np.mean(weight / least)), False)
        alone = weight[starts[~mixed]] if mixed.mean() < 0.5 else weight
        return cls(float(np.average(alone, weights=alone / alone.max())), False)
