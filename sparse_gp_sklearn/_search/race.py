"""One race among start values, on samples that grow and are cut again in the leader's metric."""

from dataclasses import dataclass, replace

import numpy as np

from .._covariance import Role
from .._data.training import Training
from .._execution.backend import HostArray
from .._execution.chunks import strided
from .._inference.objective import MOST_CURVED
from .._neighbors import NeighborIndex
from .optimisers import Outcome, Status, lbfgs, trust_region
from .problem import Problem, Search
from .samples import Sample
from .starts import (
    NOISE_SHARE,
    Candidate,
    clustered,
    inner_bounds,
    lengthened,
    periodic,
    proportioned,
    screened,
    typical,
)

#: Larger blocks tell more for each row, but not for each second.
BLOCK_SIZE = 192
#: The rows in each stage. The last has larger blocks where it has fewer rows, at the same cost.
STAGES = (1024, 3072, 8192)
LAST_BLOCK_SIZE = 240
#: More rows than this make two blocks at least, which is half the work, and on two threads.
_ONE_BLOCK = 512
#: A stage that another follows stops at this multiple of the tolerance.
SLACK = 10.0
#: In nats: a later entrant must lead by this much, or the earlier and simpler one stays.
CLEAR_GAIN = 3.0
#: Two searches that end within this many nats found the same thing.
SAME_OPTIMUM = 0.5
#: Each further start has length scales of this share of the last one's.
_SHORTER = 0.3
#: A look for finer structure starts with length scales of this many gaps between rows.
GAPS = 5.0
_PROBES = 64


@dataclass(frozen=True, eq=False)
class Estimate:
    """A kernel, and how the search for its hyperparameters has gone so far."""

    candidate: Candidate
    #: The objective in the last stage, and its information for one row.
    value: float = -np.inf
    information: HostArray | None = None
    status: Status = Status.CONVERGED
    n_iter: int = 0

    def after(self, outcome: Outcome, size: int) -> Estimate:
        """The estimate that a further stage, on this many rows, ended on."""
        # A later stage makes up for an earlier failure, but not for a lack of iterations.
        earlier = Status.CONVERGED if self.status is Status.FAILED else self.status
        return Estimate(
            self.candidate.at(outcome.x[: len(self.candidate.theta)]),
            outcome.value,
            None if outcome.information is None else outcome.information / size,
            max(earlier, outcome.status),
            max(self.n_iter, outcome.n_iter),
        )


def stages(n_rows: int, refined: bool) -> list[tuple[int, int]]:
    """The rows and the block size of each stage. One that is ``refined`` needs no large blocks."""
    last = min(n_rows, STAGES[-1])
    block_size = BLOCK_SIZE if refined else int(LAST_BLOCK_SIZE * np.sqrt(STAGES[-1] / last))
    if last > _ONE_BLOCK:
        block_size = min(block_size, -(-last // 2))
    early = sorted({min(size, n_rows) for size in STAGES[:-1]})
    return [*((size, BLOCK_SIZE) for size in early), (last, block_size)]


def _gap(candidate: Candidate, X: HostArray) -> float:
    """The median distance from a row to the nearest other, in length scales."""
    points = candidate.covariance.embed(X)
    squares = NeighborIndex(points).search(points[strided(len(X), _PROBES)], min(2, len(X)))[0]
    return max(float(np.median(squares[:, -1])) ** 0.5, 1e-6)


def starts(search: Search, training: Training, sample: Sample, first: Candidate) -> list[Estimate]:
    """The best of the start values that the data suggest, and the user's own.

    A kernel of several parts has optima that differ in which part explains what, and its own
    values say what the user meant. So they enter the race even if they start behind.
    """
    covariance, scales, rows = first.covariance, search.scales, training.rows.take(sample.rows)
    broad = typical(first, scales)
    shapes = [broad, *clustered(first, scales, rows), *periodic(covariance, broad, rows)]
    shapes += screened(first, broad, rows)
    # Length scales below the gaps between rows would only imitate noise.
    factor, gap = 1.0, _gap(replace(first, covariance=covariance.at(broad)), rows.X)
    while (factor := factor * _SHORTER) > gap:
        shapes.append(lengthened(covariance, broad, factor))
    ours = [proportioned(covariance, scales, shape, NOISE_SHARE) for shape in shapes]
    if Role.NOISE in covariance.roles:
        ours.insert(1, proportioned(covariance, scales, broad, 1.0 - NOISE_SHARE))
    own, several = [], len(covariance.leaves) > 1
    if not first.hyperprior:
        own_lengths = np.where(covariance.roles == Role.LENGTH, first.theta, broad)
        own = [first.theta, proportioned(covariance, scales, first.theta, None)]
        own.append(proportioned(covariance, scales, own_lengths, NOISE_SHARE**2))
    problem = sample.some(2 * BLOCK_SIZE, search.rng).problem(search, training, first)

    def best(thetas: list[HostArray]) -> Estimate:
        candidates = list(map(first.at, thetas))
        values = np.array([problem.value(c.theta) for c in candidates] if thetas[1:] else [0.0])
        return Estimate(candidates[np.argmax(values >= values.max() - CLEAR_GAIN)])

    return [best(own), best(ours)] if several else [best(ours + own)]


def finer(search: Search, training: Training, sample: Sample, leader: Estimate) -> list[Estimate]:
    """A start in which what the leader calls noise is structure, if rows lie dense enough."""
    candidate, covariance = leader.candidate, leader.candidate.covariance
    factor = GAPS * _gap(candidate, training.rows.X[sample.rows])
    shorter = lengthened(covariance, candidate.theta, factor)
    if factor > _SHORTER or len(covariance.leaves) > 1 or np.array_equal(shorter, candidate.theta):
        return []
    start = candidate.at(proportioned(covariance, search.scales, shorter, NOISE_SHARE**2))
    return [replace(leader, candidate=start)]


def climb(
    search: Search,
    stage: str,
    problem: Problem,
    start: Estimate,
    slack: float,
    rival: float = -np.inf,
) -> Estimate:
    """Take Newton steps, or quasi-Newton ones among very many hyperparameters."""
    stopping = search.stopping(stage, problem.size, slack, rival)
    stopping = replace(stopping, unchecked=search.unchecked)
    theta, bounds = start.candidate.theta, inner_bounds(start.candidate.covariance)
    if len(theta) > MOST_CURVED:
        outcome = lbfgs(problem, theta, bounds, stopping, np.ones(len(theta)), problem.size)
    else:
        H = None if start.information is None else start.information * problem.size
        outcome = trust_region(problem, theta, bounds, stopping, H)
    return start.after(outcome, problem.size)


def heat(
    search: Search, stage: str, problem: Problem, entrants: list[Estimate], slack: float
) -> list[Estimate]:
    """Let each entrant climb while it has hope. Returns the leader, then any near rival."""
    leader, *others = entrants
    finished = [leader := climb(search, stage, problem, leader, slack)]
    for entrant in others:
        finished.append(entrant := climb(search, stage, problem, entrant, slack, leader.value))
        if entrant.value > leader.value + CLEAR_GAIN:
            leader = entrant
    # Among a kernel's parts, what blocks cannot tell apart may differ in the model's own objective.
    several = len(problem.covariance.leaves) > 1
    reach = 0.1 * problem.size * several
    return [leader, *(e for e in finished if SAME_OPTIMUM < abs(leader.value - e.value) < reach)][
        :2
    ]
