"""Choose the pseudo-points and the blocks, and state the objective that they give."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._covariance import Covariance
from .._data.rows import Observations
from .._data.shards import STRIDE, Source
from .._data.training import Reading, Training
from .._execution.backend import HostArray
from .._execution.chunks import Chunked, Engine, Rows
from .._execution.partitions import PartitionedChunks
from .._inference.objective import Approximation
from .._inference.prior import Rounding
from .._model.parts import Partition, Parts, Selection
from .._validation import is_auto
from .problem import Problem, chunked
from .samples import Sample
from .settings import Plan, Settings, check_block_size
from .sizes import select_automatically
from .starts import Candidate

#: Labels the rows of one shard with their blocks.
type Cut = Callable[[Training], HostArray]


class Layout(NamedTuple):
    """The pseudo-points and the blocks."""

    selection: Selection
    labels: HostArray
    partition: Partition | None = None
    #: The same partitioner, for rows beyond the sample.
    cut: Cut | None = None


def _cut(parts: Parts, arguments: tuple[Any, ...], shard: Training) -> HostArray:
    return replace(parts, X=shard.rows.X, arrival=shard.arrival).partition(*arguments)[0]


def _labels(cut: Cut | None, shard: Training) -> HostArray:
    if (labels := shard.labels) is not None:
        return np.asarray(labels % STRIDE)
    return np.arange(shard.rows.size) if cut is None else cut(shard)


def _read(reading: Reading, data: Observations) -> Training | None:
    return training if len((training := reading.of(data)).data) else None


def _largest_block(cut: Cut | None, shard: Training) -> int:
    return int(np.bincount(_labels(cut, shard)).max())


def _chunks(
    engine: Engine, cut: Cut | None, model: tuple[Covariance, Approximation, int], shard: Training
) -> Chunked:
    labels = _labels(cut, shard)
    check_block_size(int(np.bincount(labels).max()))
    return chunked(engine, shard.rows, labels, *model)


@dataclass(frozen=True, eq=False)
class Setup:
    """Rows, and the settings under which they are laid out."""

    settings: Settings
    plan: Plan
    engine: Engine
    reading: Reading
    rows: Rows
    arrival: HostArray
    #: The user's blocks, if any.
    labels: HostArray | None
    #: For the parts, which must not disturb the search's own draws.
    seed: int
    #: If the rows are only a sample, its shards hold them all. Blocks are cut within each.
    source: Source | None = None
    #: In nats a row: how far a gradient through pseudo-points may be rounded.
    rounding: float = 0.0

    def _parts(self, kernel: Kernel, covariance: Covariance) -> Parts:
        return Parts(self.rows.X, self.arrival, kernel, covariance, self.seed)

    @property
    def in_shards(self) -> bool:
        """Whether the rows are only a sample."""
        return bool(self.source and self.source.shards)

    @property
    def _one_block_is_exact(self) -> bool:
        return self.settings.resolve_prediction(1) == "block" and self.plan.approximation.power == 1

    @property
    def is_exact(self) -> bool:
        """Whether the model will be the exact GP, whatever the pseudo-points."""
        one_block = self.plan.block_size == self.rows.size and self.labels is None
        return one_block and self._one_block_is_exact

    def select(self, kernel: Kernel, covariance: Covariance) -> Selection:
        """The pseudo-points, in a kernel's metric."""
        parts, most, settings = self._parts(kernel, covariance), self.plan.n_inducing, self.settings
        if not is_auto(settings.selector):
            return parts.select(settings.selector, most)
        if self.is_exact:
            return parts.select("random", most)
        free = is_auto(settings.n_inducing)
        # A forecast has no near rows, so it rests on the pseudo-points.
        dated = covariance.table and any("cycles" in c for c in covariance.table.basis.columns)
        may_halve = free and settings.kernel is None and not (settings.compact or dated)
        return select_automatically(parts, self.rows, most, free, settings.has_sites, may_halve)

    def partition(self, kernel: Kernel, covariance: Covariance, selection: Selection) -> Layout:
        """The blocks, in a kernel's metric."""
        if self.labels is not None:
            return Layout(selection, self.labels)
        if self.settings.asked_block_size == 1 or (
            self.plan.block_size == 1 and self.settings.cuts_by_tree
        ):
            return Layout(selection, np.arange(self.rows.size))
        parts = self._parts(kernel, covariance)
        arguments = (self.settings.partitioner, self.plan.block_size, selection.Z)
        labels, partition = parts.partition(*arguments)
        check_block_size(int(np.bincount(labels).max()))
        no_rows = replace(parts, X=parts.X[:0].copy(), arrival=parts.arrival[:0].copy())
        return Layout(selection, labels, partition, partial(_cut, no_rows, arguments))

    def largest_block(self, layout: Layout) -> int:
        """The size of the largest block among all rows. In shards, it takes a pass."""
        if not (self.source and self.source.shards) or (self.labels is None and layout.cut is None):
            return int(np.bincount(layout.labels).max())
        shards = self.source.shards.map(partial(_read, self.reading))
        return int(shards.map(partial(_largest_block, layout.cut)).reduce(max))

    def points(self, layout: Layout) -> HostArray:
        """The pseudo-points, unless they have no effect."""
        one_block = not (self.in_shards or layout.labels.any())
        return layout.selection.Z[: 0 if one_block and self._one_block_is_exact else None]

    def problem(
        self, layout: Layout, candidate: Candidate, sample: Sample | None = None, keep: bool = False
    ) -> Problem:
        """The model's objective, on all rows or on some whole blocks.

        ``keep`` suits one that is evaluated often.
        """
        approximation, Z = self.plan.approximation, self.points(layout)
        covariance, shards = candidate.covariance, self.source and self.source.shards
        model = (covariance, approximation, len(Z))
        data: Chunked
        if sample is None and self.source and shards:
            chunks = shards.map(partial(_read, self.reading))
            chunks = chunks.map(partial(_chunks, shards.engine, layout.cut, model))
            data, size = PartitionedChunks(chunks.keep() if keep else chunks), self.source.size
        else:
            rows = self.rows if sample is None else self.rows.take(sample.rows)
            labels = layout.labels if sample is None else sample.labels
            data, size = chunked(self.engine, rows, labels, *model), rows.size
        moves, tolerance = (
            self.plan.optimize_inducing and len(Z) > 0,
            0.1 * self.settings.tol * size,
        )
        return Problem(
            covariance,
            data,
            size,
            Z,
            approximation,
            moves,
            candidate.hyperprior,
            self.reading.sites,
            tolerance,
            Rounding(gradient=self.rounding * size),
        )
