"""Find good hyperparameters cheaply, before any pseudo-point exists.

Exact GPs on small independent blocks estimate a kernel well, and their information matrix is
cheap, so Newton steps converge in a few iterations.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .. import _tree
from .._execution.backend import HostArray
from .._execution.chunks import Rows
from .optimisers import Outcome, Status, along, trust_region
from .problem import Problem, Search, some_blocks
from .starts import Candidate, data_driven, rescaled, within_bounds

_BLOCK_SIZE = 256
#: Rows for the first look, drawn from everywhere, and for the second, in whole local blocks.
_THIN_ROWS = 2048
_DENSE_ROWS = (3072, 8192)
#: Rows that the start values are compared on.
_TRIAL_ROWS = 512
#: The starts, in order of preference: an overall length scale, relative to the typical distance
#: between rows, and the share of noise. A later one must be likelier by a clear gain, in nats.
_STARTS = ((0.7, 0.1), (0.7, 0.9), (0.2, 0.2), (0.06, 0.2), (0.02, 0.2), (0.005, 0.2))
_CLEAR_GAIN = 3.0
#: A stage that another follows stops at this multiple of the tolerance.
_SLACK = 5.0
#: Two searches found one optimum if they end within this many nats, and one of them has no
#: chance if they differ by this many for each row.
_SAME_OPTIMUM = 0.5
_FAR_BEHIND = 0.1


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
        )


class Sample(NamedTuple):
    """Rows in compact blocks, each of which is treated as an exact GP of its own."""

    rows: Rows
    labels: HostArray

    @classmethod
    def cut(cls, rows: Rows, candidate: Candidate) -> Sample:
        """All the rows, cut in a kernel's metric."""
        X = (rows.X - rows.X[rows.size // 2]) / candidate.covariance.metric()
        return cls(rows, _tree.grow(X, -(-rows.size // _BLOCK_SIZE))[0])

    def some(self, search: Search, most_rows: int) -> Sample:
        """Some of the blocks."""
        return Sample(*some_blocks(self.rows, self.labels, most_rows, search.rng))

    def problem(self, search: Search, candidate: Candidate) -> Problem:
        """The objective of a kernel on these blocks."""
        return Problem.build(search.engine, self.rows, self.labels, candidate.covariance)


def climb(
    search: Search,
    stage: str,
    sample: Sample,
    estimate: Estimate,
    directions: HostArray | None = None,
    slack: float = _SLACK,
) -> Estimate:
    """Take Newton steps on a sample: in all hyperparameters, or along some directions."""
    problem, theta = sample.problem(search, estimate.candidate), estimate.candidate.covariance.theta
    stopping = search.stopping(stage, problem.size, slack)
    if directions is None:
        outcome = trust_region(problem, theta, problem.bounds, stopping)
    else:
        outcome = along(directions, problem, theta, problem.bounds, stopping)
    return estimate.after(outcome, problem.size)


def thin(search: Search, rows: Rows) -> Rows:
    """Rows from everywhere."""
    return some_blocks(rows, np.arange(rows.size), _THIN_ROWS, search.rng)[0]


def best_starts(search: Search, rows: Rows, candidate: Candidate) -> list[Candidate]:
    """The best of the data-driven start values and the kernel's own.

    A kernel of several parts has optima that differ in which part explains what, and its own
    values say what the user meant. It gets the best start of each kind.
    """
    covariance, scales = candidate.covariance, search.scales
    ours = [data_driven(covariance, scales, *choice) for choice in _STARTS]
    own = [
        within_bounds(covariance, covariance.theta),
        rescaled(covariance, scales, covariance.theta),
    ]
    sample = Sample.cut(thin(search, rows), candidate.at(ours[0])).some(search, _TRIAL_ROWS)
    value = sample.problem(search, candidate).value

    def best(starts: list[HostArray]) -> Candidate:
        # Very short length scales imitate noise, and leave the search no slope to follow.
        values = np.array([value(theta) for theta in starts])
        return candidate.at(starts[np.argmax(values >= values.max() - _CLEAR_GAIN)])

    return [best(own), best(ours)] if len(covariance.leaves) > 1 else [best(ours + own)]


def scout(search: Search, rows: Rows, candidate: Candidate) -> Estimate:
    """Estimate a kernel's hyperparameters from its start values.

    Rows from everywhere show which columns matter. Each further stage cuts its blocks in the
    metric learned so far, and so sees finer structure.
    """
    sample = Sample.cut(thin(search, rows), candidate)
    estimate = climb(search, "sample", sample, Estimate(candidate))
    for size in sorted({min(size, rows.size) for size in _DENSE_ROWS if rows.size > _BLOCK_SIZE}):
        sample = Sample.cut(rows, estimate.candidate).some(search, size)
        estimate = climb(search, "blocks", sample, estimate)
    return replace(estimate, sample=sample)


def ranked(search: Search, estimates: list[Estimate]) -> list[Estimate]:
    """Scouted estimates of one kernel, best first, without any far behind or the same."""
    sample = estimates[0].sample
    if len(estimates) == 1 or sample is None:
        return estimates
    value = sample.problem(search, estimates[0].candidate).value
    values = np.array([value(estimate.candidate.covariance.theta) for estimate in estimates])
    best, *others = np.argsort(-values, kind="stable")
    same, far = _SAME_OPTIMUM, _FAR_BEHIND * sample.rows.y.size
    return [
        estimates[i] for i in (best, *(i for i in others if same < values[best] - values[i] < far))
    ]


def information(search: Search, rows: Rows, candidate: Candidate) -> HostArray:
    """The information for one row, where no earlier stage has left it."""
    problem = Sample.cut(rows, candidate).some(search, _THIN_ROWS).problem(search, candidate)
    point = problem(candidate.covariance.theta)
    if point is None or point.information is None:
        return np.eye(len(candidate.covariance.theta))
    return point.information / problem.size
