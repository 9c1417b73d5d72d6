"""Newton steps on a sample of small independent blocks.

Exact GPs on such blocks estimate a kernel well, and their information matrix is cheap, so a
search converges in a few iterations.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import _tree
from .._covariance import Role
from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .optimisers import Outcome, Status, along, trust_region
from .problem import Problem, Search, some_blocks
from .starts import Candidate

#: Larger blocks tell more for each row, but not for each second.
BLOCK_SIZE = 256
#: A stage that another follows stops at this multiple of the tolerance.
_SLACK = 5.0


@dataclass(frozen=True, eq=False)
class Estimate:
    """A kernel, and how the search for its hyperparameters has gone so far."""

    candidate: Candidate
    #: The objective and the information of the last stage, both for one row.
    value: float = -np.inf
    information: HostArray | None = None
    status: Status = Status.CONVERGED
    n_iter: int = 0
    #: The last sample of independent blocks that it was fitted on.
    sample: Sample | None = None
    #: Whether its length scales must keep their ratios, for lack of rows to learn them from.
    tied: bool = False

    def after(self, outcome: Outcome, size: int) -> Estimate:
        """The estimate that a further stage, on this many rows, ended on."""
        theta = outcome.x[: len(self.candidate.covariance.theta)]
        # A later stage makes up for an earlier failure, but not for a lack of iterations.
        earlier = Status.CONVERGED if self.status is Status.FAILED else self.status
        return Estimate(
            self.candidate.at(theta),
            outcome.value / size,
            None if outcome.information is None else outcome.information / size,
            max(earlier, outcome.status),
            max(self.n_iter, outcome.n_iter),
            self.sample,
            self.tied,
        )


class Sample(NamedTuple):
    """Rows in compact blocks, each of which is treated as an exact GP of its own."""

    rows: Rows
    labels: HostArray

    @classmethod
    def cut(cls, rows: Rows, candidate: Candidate, block_size: int = BLOCK_SIZE) -> Sample:
        """All the rows, cut in a kernel's metric."""
        X = (rows.X - rows.X[rows.size // 2]) / candidate.covariance.metric()
        return cls(rows, _tree.grow(X, -(-rows.size // block_size))[0])

    def some(self, search: Search, most_rows: int) -> Sample:
        """Some of the blocks."""
        return Sample(*some_blocks(self.rows, self.labels, most_rows, search.rng))

    def problem(self, search: Search, candidate: Candidate) -> Problem:
        """The objective of a kernel on these blocks."""
        return Problem.build(search.engine, self.rows, self.labels, candidate.covariance)

    def value(self, search: Search, candidate: Candidate) -> float:
        """A kernel's log likelihood on these blocks."""
        return self.problem(search, candidate).value(candidate.covariance.theta)


def climb(
    search: Search,
    stage: str,
    sample: Sample,
    estimate: Estimate,
    overall: bool = False,
    slack: float = _SLACK,
) -> Estimate:
    """Take Newton steps on a sample: in all hyperparameters, or in one overall factor a role."""
    problem, theta = sample.problem(search, estimate.candidate), estimate.candidate.covariance.theta
    stopping = search.stopping(stage, problem.size, slack)
    if overall:
        roles = problem.covariance.roles
        directions = np.equal.outer(roles, [Role.AMPLITUDE, Role.LENGTH, Role.NOISE]) * 1.0
        outcome = along(directions, problem, theta, problem.bounds, stopping)
    else:
        outcome = trust_region(problem, theta, problem.bounds, stopping)
    return estimate.after(outcome, problem.size)
