"""Optimise the model's own objective, on as many whole blocks as its parameters need."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .._inference.objective import Approximation
from .optimisers import lbfgs, trust_region
from .problem import Problem, Search, some_blocks
from .sampling import Estimate
from .scouting import information
from .starts import Candidate

#: Enough rows to estimate hyperparameters alone.
_ROWS = 12288
#: Beside large blocks this many pseudo-points show the long-range structure, at half the cost.
_FEW_POINTS = 96
#: Fewer points only approximate the objective, so the tolerance is this much looser.
_SLACK = 2.0
#: Rows for each moving pseudo-point, in a first stage and in a second.
_ROWS_EACH = (16, 64)
#: From this block size, at power 1, the objective curves much as that of independent blocks does.
_LARGE_BLOCK = 64


@dataclass(frozen=True, eq=False)
class Task:
    """A model whose blocks and first pseudo-points are settled."""

    rows: Rows
    labels: HostArray
    approximation: Approximation
    #: Empty where the model is the exact GP, on which they have no effect.
    Z: HostArray
    moves: bool
    #: Whether the pseudo-points are ours to choose, so that the search may use fewer.
    automatic: bool = False

    def problem(self, search: Search, candidate: Candidate, most_rows: float = np.inf) -> Problem:
        """The objective on all rows, or on some whole blocks."""
        rows, labels = some_blocks(self.rows, self.labels, most_rows, search.rng)
        return Problem.build(
            search.engine,
            rows,
            labels,
            candidate.covariance,
            self.approximation,
            self.Z,
            self.moves,
        )


def step_sizes(problem: Problem, theta: HostArray) -> HostArray:
    """Units of x in which the objective for one row curves about equally."""
    metric = np.minimum(problem.covariance.at(theta).metric(), 3.0 * problem.covariance.spread)
    Z_steps = np.tile(metric, len(problem.Z) * problem.moves) * np.sqrt(len(problem.Z))
    return np.concatenate([np.ones(len(theta)), Z_steps])


def polish(search: Search, task: Task, estimate: Estimate) -> tuple[Estimate, HostArray]:
    """The best hyperparameters and pseudo-points near an estimate."""
    large_blocks = task.rows.size >= _LARGE_BLOCK * (task.labels.max() + 1)
    if not len(task.Z) or (task.approximation.power == 1 and large_blocks and not task.moves):
        return _by_newton(search, task, estimate), task.Z
    sizes = [max(each * len(task.Z), _ROWS // 4) for each in _ROWS_EACH] if task.moves else [_ROWS]
    for size in sorted({min(size, task.rows.size) for size in sizes}):
        problem, theta = (
            task.problem(search, estimate.candidate, size),
            estimate.candidate.covariance.theta,
        )
        stopping = search.stopping("objective", problem.size)
        steps = step_sizes(problem, theta)
        outcome = lbfgs(problem, problem.pack(theta), problem.bounds, stopping, steps, problem.size)
        estimate, task = (
            estimate.after(outcome, size),
            replace(task, Z=problem.unpack(outcome.x)[1]),
        )
    return estimate, task.Z


def _by_newton(search: Search, task: Task, estimate: Estimate) -> Estimate:
    candidate, H = estimate.candidate, estimate.information
    if task.automatic:
        task = replace(task, Z=task.Z[:_FEW_POINTS])
    problem = task.problem(search, candidate, _ROWS)
    if len(task.Z):
        H = problem.size * (information(search, task.rows, candidate) if H is None else H)
    stopping = search.stopping(
        "objective", problem.size, _SLACK if task.automatic and len(task.Z) else 1.0
    )
    outcome = trust_region(problem, candidate.covariance.theta, problem.bounds, stopping, H)
    return estimate.after(outcome, problem.size)
