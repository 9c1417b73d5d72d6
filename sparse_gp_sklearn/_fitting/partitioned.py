"""Training rows in partitions: how one is read, and the objective on all of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_X_y

from .._covariance import Covariance
from .._execution.backend import HostArray
from .._execution.chunks import Chunked, Engine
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
