"""Training rows in partitions: one sample for the search, and the objective on all of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.utils import check_X_y

from .._covariance import Covariance
from .._execution.backend import HostArray
from .._execution.chunks import Chunked, Engine, Rows
from .._execution.partitions import PartitionedChunks, Partitions
from .._inference.objective import Approximation
from .data import TargetScale, TrainingSet, check_rows, merge
from .parts import Parts
from .polishing import Task
from .problem import Problem
from .settings import check_block_size

#: Labels the rows of one partition with their blocks.
Cut: TypeAlias = Callable[[TrainingSet], HostArray]

#: Sets each partition's row numbers and labels apart from those of the others.
_STRIDE = 2**32
#: Odd, with evenly spread bits, so that multiplying by it scrambles and loses nothing.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def read_partition(piece: tuple[int, dict[str, Any]]) -> TrainingSet | None:
    """Check and merge a numbered partition of the arguments of ``fit``."""
    number, given = piece
    if not len(given["X"]):
        return None
    X, y = check_X_y(given["X"], given["y"], dtype=np.float64, multi_output=True, y_numeric=True)
    data = check_rows(**given | {"X": X, "y": y})
    if not data.rows.size:
        return None
    data, offset = merge(data).renumbered(), number * _STRIDE
    labels = None if data.labels is None else data.labels + offset
    return TrainingSet(data.rows, labels, data.arrival + offset)


def _priorities(seed: int, data: TrainingSet) -> HostArray:
    """A hash of each row. The least make a sample on which order and partitions have no effect."""
    # Adding zero turns −0 into 0, which has other bits.
    keys = [*data.rows.X.T, data.rows.noise, *([] if data.labels is None else [data.labels])]
    hashes = np.full(data.rows.size, seed, dtype=np.uint64)
    for key in keys:
        hashes ^= (key + 0.0).view(np.uint64)
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= _SCRAMBLE
    return hashes


def _join(left: TrainingSet, right: TrainingSet) -> TrainingSet:
    rows = Rows(*map(np.concatenate, zip(left.rows, right.rows, strict=True)))
    labels = None if left.labels is None else np.hstack([left.labels, np.asarray(right.labels)])
    return merge(TrainingSet(rows, labels, np.hstack([left.arrival, right.arrival])))


class _Census(NamedTuple):
    """What a first pass learns without moving any row."""

    size: int
    #: All the targets, merged as if they were observations of one row.
    targets: TrainingSet
    #: The least distinct priorities, in order.
    least: HostArray


def _least(most: int, priorities: HostArray) -> HostArray:
    ordered = np.sort(priorities)
    return ordered.compress(np.append(True, ordered[1:] != ordered[:-1]))[:most]


def _count(seed: int, most: int, data: TrainingSet) -> _Census:
    zeros = np.zeros(data.rows.size)
    alike = TrainingSet(data.rows._replace(X=zeros[:, None], noise=zeros), None, data.arrival)
    return _Census(data.rows.size, merge(alike), _least(most, _priorities(seed, data)))


def _add_counts(most: int, left: _Census, right: _Census) -> _Census:
    least = _least(most, np.concatenate([left.least, right.least]))
    return _Census(left.size + right.size, _join(left.targets, right.targets), least)


def _draw(seed: int, limit: np.uint64, data: TrainingSet) -> TrainingSet | None:
    index = np.flatnonzero(_priorities(seed, data) <= limit)
    return data.take(index) if len(index) else None


class Survey(NamedTuple):
    """What the fit knows of partitioned rows, in the user's units."""

    #: Distinct rows, each with all its observations.
    sample: TrainingSet
    #: Merged rows whose targets have the mean and variance of all.
    targets: Rows
    #: The number of rows, of which equal ones count once in each partition.
    size: int


def survey(partitions: Partitions, most: int, seed: int) -> Survey:
    """Draw up to ``most`` distinct rows from merged partitions, in two passes."""
    census = partitions.map(partial(_count, seed, most)).reduce(partial(_add_counts, most))
    if census is None:
        raise ValueError("X is empty, or every sample weight is zero. Give at least one row.")
    sample = partitions.map(partial(_draw, seed, census.least[-1])).reduce(_join)
    # A sample that is all the data gives a fit in memory's scale to the last bit.
    measured = sample if sample.rows.size < most else census.targets
    # A model that keeps no rows keeps no block's name, only that there were some.
    names = None if sample.labels is None else np.empty(0, dtype=object)
    return Survey(replace(sample.renumbered(), block_names=names), measured.rows, census.size)


def _partitioner_labels(parts: Parts, arguments: tuple[Any, ...], data: TrainingSet) -> HostArray:
    return replace(parts, data=data).partition(*arguments)[0]


def cut_by(parts: Parts, partitioner: Any, block_size: int, Z: HostArray) -> Cut:
    """Fit a partitioner anew in each partition, with what the sample's parts were offered."""
    no_rows = replace(parts, data=parts.data.take(np.arange(0)))
    return partial(_partitioner_labels, no_rows, (partitioner, block_size, Z))


def _labels(cut: Cut | None, data: TrainingSet) -> HostArray:
    if data.labels is not None:
        return data.labels % _STRIDE
    return np.arange(data.rows.size) if cut is None else cut(data)


def _largest_block(cut: Cut | None, data: TrainingSet) -> int:
    return int(np.bincount(_labels(cut, data)).max())


def _chunks(
    engine: Engine,
    target: TargetScale,
    cut: Cut | None,
    model: tuple[Covariance, Approximation, HostArray],
    data: TrainingSet,
) -> Chunked:
    labels = _labels(cut, data)
    check_block_size(np.bincount(labels).max())
    return Problem.build(engine, target.normalise(data).rows, labels, *model).data


@dataclass(frozen=True, eq=False)
class AllRows:
    """The rows that a sample stands for. Blocks are cut within their partitions."""

    #: Merged, in the user's units.
    partitions: Partitions
    target: TargetScale
    size: int

    def problem(self, task: Task, covariance: Covariance, cut: Cut | None, keep: bool) -> Problem:
        """A task's objective on all rows. ``keep`` suits one that is evaluated many times."""
        model = (covariance, task.approximation, task.Z)
        chunks = self.partitions.map(
            partial(_chunks, self.partitions.engine, self.target, cut, model)
        )
        data = PartitionedChunks(chunks.keep() if keep else chunks)
        return Problem(*model, task.moves, data, self.size)

    def largest_block(self, cut: Cut | None) -> int:
        """The size of the largest block. It takes a pass."""
        return int(self.partitions.map(partial(_largest_block, cut)).reduce(max))
