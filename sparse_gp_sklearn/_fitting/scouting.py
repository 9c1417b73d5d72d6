"""Find good hyperparameters cheaply, before any pseudo-point exists.

Exact GPs on small independent blocks estimate a kernel well, and their information matrix is
cheap, so Newton steps converge in a few iterations.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .. import _tree
from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .optimisers import Outcome, Status, trust_region
from .problem import Problem, Search, some_blocks
from .starts import Candidate, data_driven, rescaled, within_bounds

_BLOCK_SIZE = 256
#: Rows for the first look, drawn from everywhere, and for the second, in whole local blocks.
_THIN_ROWS = 2048
_DENSE_ROWS = 8192
#: Rows that the start values are compared on.
_TRIAL_ROWS = 512
#: The overall length scales to try, relative to the typical distance between rows.
_FACTORS = (1.0, 0.3, 0.1, 0.03, 0.01)
#: A stage that another follows stops at this multiple of the tolerance.
_SLACK = 5.0


@dataclass(frozen=True, eq=False)
class Estimate:
    """A kernel, and how the search for its hyperparameters has gone so far."""

    candidate: Candidate
    #: For one row.
    information: HostArray | None = None
    status: Status = Status.CONVERGED
    n_iter: int = 0

    def after(self, outcome: Outcome, size: int) -> Estimate:
        """The estimate that a further stage, on this many rows, ended on."""
        theta = outcome.x[: len(self.candidate.covariance.theta)]
        # A later stage makes up for an earlier failure, but not for a lack of iterations.
        earlier = Status.CONVERGED if self.status is Status.FAILED else self.status
        return Estimate(
            self.candidate.at(theta),
            None if outcome.information is None else outcome.information / size,
            max(earlier, outcome.status),
            max(self.n_iter, outcome.n_iter),
        )


def local_blocks(rows: Rows, metric: HostArray) -> HostArray:
    """The labels of compact blocks in a metric."""
    X = (rows.X - rows.X[rows.size // 2]) / metric
    return _tree.grow(X, -(-rows.size // _BLOCK_SIZE))[0]


def _sample(search: Search, rows: Rows, candidate: Candidate, most_rows: int) -> Problem:
    labels = local_blocks(rows, candidate.covariance.metric())
    return Problem.build(
        search.engine, *some_blocks(rows, labels, most_rows, search.rng), candidate.covariance
    )


def _climb(search: Search, stage: str, problem: Problem, estimate: Estimate) -> Estimate:
    covariance = estimate.candidate.covariance
    problem = replace(problem, covariance=covariance)
    stopping = search.stopping(stage, problem.size, _SLACK)
    return estimate.after(
        trust_region(problem, covariance.theta, problem.bounds, stopping), problem.size
    )


def thin(search: Search, rows: Rows) -> Rows:
    """Rows from everywhere."""
    return some_blocks(rows, np.arange(rows.size), _THIN_ROWS, search.rng)[0]


def best_start(search: Search, rows: Rows, candidate: Candidate) -> Candidate:
    """The best of the kernel's own start values and the data-driven ones."""
    covariance, scales = candidate.covariance, search.scales
    starts = [data_driven(covariance, scales, factor) for factor in _FACTORS]
    starts += [
        within_bounds(covariance, covariance.theta),
        rescaled(covariance, scales, covariance.theta),
    ]
    problem = _sample(search, rows, candidate.at(starts[0]), _TRIAL_ROWS)
    return candidate.at(max(starts, key=problem.value))


def scout(search: Search, rows: Rows, candidate: Candidate) -> Estimate:
    """Estimate a kernel's hyperparameters from its start values."""
    few = thin(search, rows)
    estimate = _climb(
        search, "sample", _sample(search, few, candidate, few.size), Estimate(candidate)
    )
    if few.size < rows.size:
        problem = _sample(search, rows, estimate.candidate, _DENSE_ROWS)
        estimate = _climb(search, "blocks", problem, estimate)
    return estimate


def information(search: Search, rows: Rows, candidate: Candidate) -> HostArray:
    """The information for one row, where no earlier stage has left it."""
    problem = _sample(search, rows, candidate, _TRIAL_ROWS)
    point = problem(candidate.covariance.theta)
    if point is None or point.information is None:
        return np.eye(len(candidate.covariance.theta))
    return point.information / problem.size
