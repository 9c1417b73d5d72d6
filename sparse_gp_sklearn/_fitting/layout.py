"""Choose the regressor's pseudo-points and blocks, and state the objective that they give."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._execution.backend import HostArray
from .._validation import is_auto
from .data import TrainingSet
from .partitioned import AllRows, Cut, cut_by
from .parts import Partition, Parts, Selection
from .polishing import Task
from .problem import Problem, Search
from .settings import Plan, Settings, check_block_size
from .sizes import locally_needed, select_automatically
from .starts import Candidate


class Layout(NamedTuple):
    """The pseudo-points and the blocks."""

    selection: Selection
    labels: HostArray
    partition: Partition | None = None
    #: The same partitioner, for rows beyond the sample.
    cut: Cut | None = None


@dataclass(frozen=True, eq=False)
class Setup:
    """What is settled before the search begins."""

    settings: Settings
    plan: Plan
    data: TrainingSet
    #: If the data is only a sample.
    all_rows: AllRows | None
    #: For the parts, which must not disturb the search's own draws.
    seed: int

    @property
    def is_exact(self) -> bool:
        """Whether the model will be the exact GP, whatever the pseudo-points."""
        one_block = self.plan.block_size == self.data.rows.size and self.data.labels is None
        local = self.settings.resolve_prediction(1) == "block"
        return one_block and local and self.plan.approximation.power == 1

    def select(self, candidate: Candidate) -> Selection:
        """The pseudo-points, in a kernel's metric."""
        parts, most = Parts(self.data, candidate, self.seed), self.plan.n_inducing
        if not is_auto(self.settings.selector):
            return parts.select(self.settings.selector, most)
        if self.is_exact:
            return parts.select("random", most)
        fewer = is_auto(self.settings.n_inducing)
        if fewer and self.settings.resolve_prediction(2) == "neighbors":
            most = locally_needed(candidate.covariance, most)
        return select_automatically(parts, most, fewer)

    def partition(self, candidate: Candidate, selection: Selection) -> Layout:
        """The blocks, in a kernel's metric."""
        if self.data.labels is not None:
            return Layout(selection, self.data.labels)
        if self.settings.asked_block_size == 1 or (
            self.plan.block_size == 1 and self.settings.partitioner == "tree"
        ):
            return Layout(selection, np.arange(self.data.rows.size))
        parts = Parts(self.data, candidate, self.seed)
        arguments = (self.settings.partitioner, self.plan.block_size, selection.Z)
        labels, partition = parts.partition(*arguments)
        check_block_size(np.bincount(labels).max())
        return Layout(selection, labels, partition, cut_by(parts, *arguments))

    def largest_block(self, layout: Layout) -> int:
        """The size of the largest block among all rows."""
        if self.all_rows is None or (self.data.labels is None and layout.cut is None):
            return int(np.bincount(layout.labels).max())
        return self.all_rows.largest_block(layout.cut)

    def task(self, layout: Layout, needs_points: bool = False) -> Task:
        """The model to optimise. It drops pseudo-points that have no effect on the objective."""
        approximation, Z = self.plan.approximation, layout.selection.Z
        one_block = self.all_rows is None and not layout.labels.any()
        if approximation.power == 1 and one_block and not needs_points:
            Z = Z[:0]
        moves = self.plan.optimize_inducing and len(Z) > 0
        automatic = is_auto(self.settings.selector) and is_auto(self.settings.n_inducing)
        return Task(self.data.rows, layout.labels, approximation, Z, moves, automatic)

    def whole(
        self, search: Search, task: Task, layout: Layout, candidate: Candidate, keep: bool = False
    ) -> Problem:
        """The objective on all rows. ``keep`` suits one that is evaluated many times."""
        if self.all_rows is None:
            return task.problem(search, candidate)
        return self.all_rows.problem(task, candidate.covariance, layout.cut, keep)
