"""Turn the user's arrays into distinct, ordered and normalised rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .._geometry import group_rows

#: A target that varies by less than this share of its size is constant but for rounding.
_CONSTANT = 4 * np.finfo(float).eps


def per_row(name: str, values: ArrayLike | None, n: int, default: float) -> HostArray:
    """Check a non-negative number for each row, or one for all."""
    values = default if values is None else values
    array = check_array(
        [values] if np.isscalar(values) else values,
        ensure_2d=False,
        dtype=np.float64,
        input_name=name,
    )
    if not np.isscalar(values) and array.shape != (n,):
        raise ValueError(f"{name} has shape {array.shape}. Give one value for each of {n} rows.")
    if array.min() < 0:
        raise ValueError(f"Negative values in {name}. Every value must be zero or more.")
    return np.broadcast_to(array, n)


def block_codes(blocks: ArrayLike, n: int) -> HostArray:
    """Check a label of any type for each row, and turn them into integers."""
    labels = np.asarray(blocks)
    if labels.shape not in ((n,), (n, 1)):
        raise ValueError(f"blocks has shape {labels.shape}. Give one label for each of {n} rows.")
    advice = "blocks must hold labels of one type, with none missing. Fill or drop those rows."
    try:
        distinct, codes = np.unique(labels.ravel(), return_inverse=True)
        if np.any(distinct != distinct):
            raise ValueError(advice)
    except TypeError as error:
        raise ValueError(advice) from error
    return codes


def renumber(labels: HostArray) -> tuple[HostArray, HostArray]:
    """Labels from zero in order of first appearance, and the old label of each new one."""
    distinct, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return np.argsort(order)[codes], distinct[order]


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Distinct rows in lexicographic order, so that the order they came in has no effect."""

    rows: Rows
    #: The user's blocks, if any.
    labels: HostArray | None
    #: Where each row first stood in the user's arrays.
    arrival: HostArray
    #: The user's own label for each of those blocks.
    block_names: HostArray | None = None

    def take(self, index: HostArray) -> TrainingSet:
        """Some of the rows."""
        labels = None if self.labels is None else self.labels[index]
        return TrainingSet(self.rows.take(index), labels, self.arrival[index])

    def renumbered(self) -> TrainingSet:
        """The same rows, with labels from zero in order of first appearance."""
        return self if self.labels is None else replace(self, labels=renumber(self.labels)[0])

    def __sizeof__(self) -> int:
        """Tells a cluster's scheduler that rows cost more to move than a task does."""
        return self.rows.nbytes + self.arrival.nbytes


def check_rows(
    X: HostArray,
    y: HostArray,
    sample_weight: ArrayLike | None = None,
    sample_noise: ArrayLike | None = None,
    blocks: ArrayLike | None = None,
) -> TrainingSet:
    """Check the per-row arguments and drop rows of weight zero. The result awaits :func:`merge`."""
    n = len(X)
    weight = per_row("sample_weight", sample_weight, n, 1.0)
    noise = per_row("sample_noise", sample_noise, n, 0.0)
    codes = None if blocks is None else block_codes(blocks, n)
    y = np.asarray(y, dtype=np.float64).reshape(n, -1)
    data = TrainingSet(
        Rows(X, y, weight, np.broadcast_to(0.0, y.shape), noise, weight - 1.0), codes, np.arange(n)
    )
    return data if weight.all() else data.take(np.flatnonzero(weight))


def merge(data: TrainingSet) -> TrainingSet:
    """Order the rows, and merge those with equal X, known noise and label."""
    (X, y, weight, scatter, noise, _), codes = data.rows, data.labels
    extra = [key for key in (noise if np.ptp(noise) else None, codes) if key is not None]
    order, starts = group_rows(np.column_stack([X, *extra]) if extra else X)
    first = order[starts]

    weight, y = weight[order, None], y[order]
    counts = np.diff(starts, append=len(order))
    total = np.add.reduceat(weight, starts)
    # Measuring from one of the values keeps exact copies exact.
    offset = y - np.repeat(y[starts], counts, axis=0)
    shift = np.add.reduceat(weight * offset, starts) / total
    squares = scatter[order] + weight * (offset - np.repeat(shift, counts, axis=0)) ** 2
    distinct = np.ascontiguousarray(X[first], dtype=np.float64)
    rows = Rows(
        distinct,
        y[starts] + shift,
        total[:, 0],
        np.add.reduceat(squares, starts),
        noise[first],
        total[:, 0] - 1.0,
    )
    return TrainingSet(rows, None if codes is None else codes[first], data.arrival[first])


def merge_rows(
    X: HostArray,
    y: HostArray,
    sample_weight: ArrayLike | None = None,
    sample_noise: ArrayLike | None = None,
    blocks: ArrayLike | None = None,
) -> TrainingSet:
    """Check the per-row arguments, drop rows of weight zero and merge equal ones.

    The result is in the user's units, and its scatter still has one column a target.
    """
    data = check_rows(X, y, sample_weight, sample_noise, blocks)
    if not data.rows.size:
        raise ValueError("Every sample weight is zero. At least one must be non-zero.")
    data = merge(data).renumbered()
    if data.labels is None:
        return data
    first = data.arrival[np.unique(data.labels, return_index=True)[1]]
    return replace(data, block_names=np.asarray(blocks).ravel()[first])


class TargetScale(NamedTuple):
    """The shift and scale of each target."""

    mean: HostArray
    scale: HostArray

    @classmethod
    def fit(cls, rows: Rows, normalize: bool, pooled: bool) -> TargetScale:
        """Measure merged rows. Noise that is given in the units of y needs one pooled scale."""
        n_targets = rows.y.shape[1]
        if not normalize:
            return cls(np.zeros(n_targets), np.ones(n_targets))
        total = rows.weight.sum()
        mean = rows.y[0] + rows.weight @ (rows.y - rows.y[0]) / total
        with np.errstate(over="ignore"):
            variance = (rows.weight @ (rows.y - mean) ** 2 + rows.scatter.sum(axis=0)) / total
        variance[np.sqrt(variance) <= _CONSTANT * np.abs(mean)] = 0.0
        if not np.all(np.isfinite(variance)):
            raise ValueError("The variance of y overflows float64. Divide y by a constant.")
        if pooled:
            variance[:] = variance.mean()
        return cls(mean, np.sqrt(np.where(variance > 0, variance, 1.0)))

    def variance(self, value: float | HostArray) -> float | HostArray:
        """A variance in the units of y squared, on the pooled scale."""
        return value / float(self.scale[0]) ** 2

    def normalise(self, data: TrainingSet) -> TrainingSet:
        """Merged rows on the model's scale."""
        X, y, weight, scatter, noise, repeats = data.rows
        y, scatter = (y - self.mean) / self.scale, scatter @ self.scale**-2.0
        return replace(data, rows=Rows(X, y, weight, scatter, self.variance(noise), repeats))
