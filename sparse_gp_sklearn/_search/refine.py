"""Optimise the model's own objective, on as many whole blocks as its parameters need."""

from dataclasses import replace

import numpy as np

from .._execution.backend import HostArray
from .._validation import is_auto
from .hyperprior import ROUGHNESS
from .layout import Layout, Setup
from .optimisers import lbfgs, run_callable
from .problem import Problem, Search
from .race import SLACK, STAGES, Estimate, climb
from .samples import Sample
from .starts import NOISE_SHARE, lengthened, proportioned

#: Beside large blocks this many pseudo-points show the long-range structure, at half the cost.
_FEW_POINTS = 96
#: Rows for each moving pseudo-point, in a first stage and in a second.
_ROWS_EACH = (16, 64)
#: A pseudo-point's unit of movement is this many length scales, times √M.
_POINT_STEP = 0.25
#: The log odds of the rough profiles in a start for few pseudo-points, which favour the RBF.
_NEARLY_SMOOTH = (-8.0, -6.0)
#: From this block size, at power 1, the objective curves much as that of independent blocks does.
_LARGE_BLOCK = 64


def _by_lbfgs(
    search: Search, problem: Problem, estimate: Estimate, slack: float
) -> tuple[Estimate, HostArray]:
    """It steps in units in which the objective for one row curves about equally."""
    covariance, m = estimate.candidate.covariance, len(problem.Z)
    spread = covariance.table.basis.spread if covariance.table else covariance.spread
    lengths = np.minimum(covariance.metric(), 3.0 * spread) * np.sqrt(m) * _POINT_STEP
    steps = np.append(
        np.full(len(covariance.theta), 2.0 if covariance.table else 1.0),
        np.tile(lengths, m * problem.moves),
    )
    stopping = search.stopping("objective", problem.size, slack)
    outcome = lbfgs(
        problem, problem.pack(covariance.theta), problem.bounds, stopping, steps, problem.size
    )
    return estimate.after(outcome, problem.size), problem.unpack(outcome.x)[1]


def _within_reach(search: Search, problem: Problem, estimate: Estimate) -> Estimate:
    """The estimate, adapted to what the pseudo-points can represent where they stand.

    A kernel fitted to exact blocks may have detail that is out of their reach. The objective is
    then so steep that a joint search would scatter the points.
    """
    candidate, problem = estimate.candidate, replace(problem, moves=False)
    covariance, thetas = candidate.covariance, [candidate.theta]
    if covariance.table and candidate.hyperprior:
        thetas.append(candidate.theta.copy())
        thetas[1][ROUGHNESS] = _NEARLY_SMOOTH
    for factor in (3.0, 1.0, 0.3, 0.1):
        shape = lengthened(covariance, thetas[candidate.hyperprior is not None], factor)
        thetas.append(proportioned(covariance, search.scales, shape, NOISE_SHARE))
    start = max(map(candidate.at, thetas), key=lambda start: problem.value(start.theta))
    return _by_lbfgs(search, problem, replace(estimate, candidate=start), 3 * SLACK)[0]


def refine(
    search: Search, setup: Setup, layout: Layout, samples: list[Sample], estimate: Estimate
) -> tuple[Estimate, HostArray]:
    """The best hyperparameters and pseudo-points near an estimate."""
    settings, candidate, Z = setup.settings, estimate.candidate, layout.selection.Z
    if callable(settings.optimizer):
        candidate = candidate.at(candidate.theta)
        problem = setup.problem(layout, candidate, keep=True)
        outcome = run_callable(
            settings.optimizer, problem, problem.pack(candidate.theta), problem.bounds
        )
        return estimate.after(outcome, problem.size), problem.unpack(outcome.x)[
            1
        ] if problem.moves else Z

    def problem_on(sample: Sample, Z: HostArray) -> Problem:
        return setup.problem(
            layout._replace(selection=layout.selection._replace(Z=Z)), candidate, sample
        )

    large_blocks = setup.rows.size >= _LARGE_BLOCK * (layout.labels.max() + 1)
    still = setup.plan.approximation.power == 1 and not setup.plan.optimize_inducing
    if setup.is_exact or (still and large_blocks and estimate.information is not None):
        ours = is_auto(settings.selector) and is_auto(settings.n_inducing)
        problem = problem_on(samples[-1], Z[: _FEW_POINTS if ours else None])
        return climb(search, "objective", problem, estimate, 1.0), Z
    if len(candidate.theta):
        estimate = _within_reach(search, problem_on(samples[0], Z), estimate)
    for sample in samples:
        problem = problem_on(sample, Z)
        estimate, found = _by_lbfgs(
            search, problem, estimate, 1.0 if sample is samples[-1] else SLACK / 3
        )
        Z = found if problem.moves else Z
    return estimate, Z


def refining_samples(search: Search, setup: Setup, layout: Layout) -> list[Sample]:
    """Whole blocks of the layout. Moving pseudo-points start on fewer."""
    every, m = Sample(np.arange(setup.rows.size), layout.labels), len(layout.selection.Z)
    first, last = (
        max(each * m, least)
        for each, least in zip(_ROWS_EACH, (2 * STAGES[0], 1.5 * STAGES[-1]), strict=True)
    )
    sizes = (
        [first, last] if setup.plan.optimize_inducing and setup.rows.size > 2 * first else [last]
    )
    return [every.some(size, search.rng) for size in sizes]
