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
from .starts import Candidate, relengthened

#: Enough rows to estimate hyperparameters alone.
_ROWS = 12288
#: Beside large blocks this many pseudo-points show the long-range structure, at half the cost.
_FEW_POINTS = 96
#: Fewer points only approximate the objective, so the tolerance is this much looser.
_SLACK = 2.0
#: Rows for each moving pseudo-point, in a first stage and in a second.
_ROWS_EACH = (16, 64)
_FEWEST_ROWS = 2048
#: A pseudo-point's unit of movement is this many length scales, times √M.
_POINT_STEP = 0.25
#: The stages before the last stop at these multiples of the tolerance.
_EARLY_SLACK, _MIDDLE_SLACK = 30.0, 3.0
#: Factors on a scouted kernel's length scales, to try as starts with few pseudo-points.
_FACTORS = (3.0, 1.0, 0.3, 0.1)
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
    Z_steps = (
        np.tile(metric, len(problem.Z) * problem.moves) * np.sqrt(len(problem.Z)) * _POINT_STEP
    )
    return np.concatenate([np.ones(len(theta)), Z_steps])


def _by_lbfgs(
    search: Search, problem: Problem, estimate: Estimate, slack: float = 1.0
) -> tuple[Estimate, HostArray]:
    covariance = estimate.candidate.covariance
    problem, stopping = (
        replace(problem, covariance=covariance),
        search.stopping("objective", problem.size, slack),
    )
    start, steps = problem.pack(covariance.theta), step_sizes(problem, covariance.theta)
    outcome = lbfgs(problem, start, problem.bounds, stopping, steps, problem.size)
    return estimate.after(outcome, problem.size), problem.unpack(outcome.x)[1]


def _settle(search: Search, task: Task, estimates: list[Estimate]) -> Estimate:
    """The best of some kernels, each adapted to what these pseudo-points can represent.

    A kernel fitted to exact blocks may have detail that is out of their reach. The objective is
    then so steep that a joint search would scatter the points.
    """
    problem = replace(task, moves=False).problem(search, estimates[0].candidate, _first_rows(task))
    settled = []
    for estimate in estimates:
        candidate = estimate.candidate
        covariance = candidate.covariance
        if len(covariance.theta):
            starts = [
                covariance.theta,
                *(relengthened(covariance, search.scales, f) for f in _FACTORS),
            ]
            start = candidate.at(max(starts, key=replace(problem, covariance=covariance).value))
            estimate = _by_lbfgs(search, problem, replace(estimate, candidate=start), _EARLY_SLACK)[
                0
            ]
        settled.append(estimate)
    return max(settled, key=lambda estimate: estimate.value)


def _first_rows(task: Task) -> int:
    return max(_ROWS_EACH[0] * len(task.Z), _FEWEST_ROWS)


def polish(
    search: Search, task: Task, estimate: Estimate, rivals: list[Estimate]
) -> tuple[Estimate, HostArray]:
    """The best hyperparameters and pseudo-points near an estimate.

    Rivals are other kernels, which are tried where the pseudo-points limit the model.
    """
    large_blocks = task.rows.size >= _LARGE_BLOCK * (task.labels.max() + 1)
    if not len(task.Z) or (task.approximation.power == 1 and large_blocks and not task.moves):
        return _by_newton(search, task, estimate), task.Z
    if estimate.sample is not None:  # it has seen only exact blocks so far
        estimate = _settle(search, task, [estimate, *rivals])
    last = max(_ROWS_EACH[1] * len(task.Z), _ROWS) if task.moves else _ROWS
    if task.moves and task.rows.size > 2 * _first_rows(task):
        problem = task.problem(search, estimate.candidate, _first_rows(task))
        estimate, Z = _by_lbfgs(search, problem, estimate, _MIDDLE_SLACK)
        task = replace(task, Z=Z)
    return _by_lbfgs(search, task.problem(search, estimate.candidate, last), estimate)


def _by_newton(search: Search, task: Task, estimate: Estimate) -> Estimate:
    if estimate.tied:
        return estimate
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
