"""The stages of the race, between which the likelihood learns."""

from dataclasses import replace

import numpy as np

from .._data.training import Training
from .._likelihood.effects import Lattice, lattices_of
from .._likelihood.probit import Probit
from .adapt import adapts, rewarped, reweighted, trusted, with_effects, without_effects
from .entrants import Entrants
from .problem import Problem, Search
from .race import (
    BLOCK_SIZE,
    CLEAR_GAIN,
    SAME_OPTIMUM,
    SLACK,
    STAGES,
    Estimate,
    climb,
    finer,
    heat,
    stages,
)
from .residuals import left_out
from .samples import Sample, compact_blocks
from .stage import Stage

#: A block is badly explained above this mean square of residuals, none counting for over 5 sd.
BADLY_EXPLAINED = 6.0
#: The least share of a sample that the rarer of two classes gets, if it has the rows.
_RARE = 0.2
#: The most rounds in which the kernel and the likelihood take turns.
_TURNS = 4
#: The rows in a block of a look at all rows.
SCAN = 128
#: The last stage only estimates the objective, so it stops at this multiple of the tolerance.
LAST_SLACK = 3.0
#: Beyond this many rows the search is a smaller part of a fit, and that slack falls as far as this.
HASTY_ROWS, _LEAST_SLACK = 2 * STAGES[-1], 0.5


def race(
    search: Search, training: Training, entrants: Entrants, refined: bool
) -> tuple[Training, list[Estimate], Sample]:
    """The training as the likelihood now reads it, the finalists, and the last sample.

    A warm start and restarts join only at the end. All before is then as it would be without them,
    so that they cannot make the result worse.
    """
    whole, training = training, _balanced(search, training)
    X, plan = training.rows.X, stages(training.rows.size, refined)
    field = [Estimate(entrants.first())]

    def stage_of(number: int, slack: float) -> Stage:
        sample = Sample.cut(field[0].candidate.covariance, X, *plan[number - 1], search.rng)
        return Stage(search, training, entrants, sample, f"stage {number}", slack)

    for number in range(1, len(plan)):
        stage = stage_of(number, SLACK)
        if number == 1:
            field = stage.first(field[0])
        else:
            field = stage.checked(stage.grown(field, denser=True), field[0])[1]
        if training.reading.sites:
            training, field = _with_parameters(stage, field)
        elif adapts(training) and not search.interrupted:
            training, field[0] = _with_warp(search, training, stage.sample, field[0])
            if number == len(plan) - 1:
                training, field[0] = _with_noise(search, training, stage.sample, field[0])
            else:
                training = _with_holidays(search, training, field[0])

    slack = float(np.clip(LAST_SLACK * (HASTY_ROWS / len(X)) ** 2, _LEAST_SLACK, LAST_SLACK))
    stage = stage_of(len(plan), SLACK if refined else slack)
    before = field[0]
    field = stage.slimmed(field) if len(plan) > 2 else stage.grown(field, denser=False)
    stage, field = _with_local_events(stage, field)
    training, sample = stage.training, stage.sample
    problem, field = replace(stage, aims=adapts(training) and not refined).checked(field, before)
    if training.reading.sites:
        training, field = _with_parameters(stage, field)
        problem = sample.problem(search, training, field[0].candidate)
    field = _with_latecomers(search, problem, field, entrants, stage.slack, refined)
    return training if len(X) == whole.rows.size else whole, field, sample


def _with_local_events(stage: Stage, field: list[Estimate]) -> tuple[Stage, list[Estimate]]:
    """The last stage with any blocks that the leader explains badly, and a kernel that does."""
    search, training = stage.search, stage.training
    if (bad := _badly_explained(search, training, stage.sample, field[0])) is None:
        return stage, field
    if np.ndim(training.trust):
        pardoned = np.isin(np.arange(len(training.data)), training.members(bad.rows)[0])
        training = replace(training, trust=np.where(pardoned, 1.0, training.trust))
    few = stage.sample.some(STAGES[0], search.rng).joined(bad)
    stage = replace(stage, training=training, sample=stage.sample.joined(bad))
    if not (rivals := finer(search, training, few, field[0])):
        return stage, field
    # Every entrant starts far from the new optimum, where a first step says little of its hope.
    rough = replace(stage, name="all rows", sample=few, slack=3 * SLACK)
    return stage, rough.run([rough.run([each])[0] for each in field + rivals])


def _with_latecomers(
    search: Search,
    problem: Problem,
    field: list[Estimate],
    entrants: Entrants,
    slack: float,
    refined: bool,
) -> list[Estimate]:
    """The finalists, once a warm start and restarts have run. Without refining, there is one."""
    leader, *others = field
    for start in entrants.restarts(leader.candidate):
        others.append(climb(search, "restart", problem, Estimate(start), slack))
    if warm := entrants.warm(leader.candidate):
        found = climb(search, "warm start", problem, Estimate(warm), slack, leader.value)
        if abs(found.value - leader.value) < SAME_OPTIMUM:  # so that the model stays put
            leader = found
        else:
            others.append(found)
    if refined:
        return [leader, *others]
    best = max(others, key=lambda estimate: estimate.value, default=leader)
    return [best if best.value > leader.value + CLEAR_GAIN else leader]


def _balanced(search: Search, training: Training) -> Training:
    """With fewer rows of a common class. That does little but shift the latent function."""
    data, likelihood = training.data, training.reading.likelihood
    if not isinstance(likelihood, Probit) or len(data) <= STAGES[-1]:
        return training
    rare = data.y[:, 0] == (data.y.mean() < 0.5)
    share = max(rare.sum() * (1 / _RARE - 1), STAGES[-1] - rare.sum()) / np.sum(~rare)
    if share >= 1 or not rare.any():
        return training
    return Training.start(data.take(rare | (search.rng.random(len(data)) < share)), likelihood)


def _with_parameters(stage: Stage, field: list[Estimate]) -> tuple[Training, list[Estimate]]:
    """Learn a likelihood's own parameters, in turns with the kernel."""
    search, training = stage.search, stage.training
    problem = stage.sample.problem(search, training, field[0].candidate)
    assert problem.sites is not None
    for _ in range(_TURNS * bool(problem.sites.likelihood.learned)):
        if not np.isfinite(problem.value(field[0].candidate.theta)):
            break
        gain = problem.sites.learn()
        field = heat(search, "likelihood", problem, field, stage.slack)
        if gain < stage.slack * search.tol * problem.size:
            break
    return training.under(problem.sites.likelihood), field


def _with_warp(
    search: Search, training: Training, sample: Sample, leader: Estimate
) -> tuple[Training, Estimate]:
    """The warp comes first, since effects, noise and outliers mean little without it."""
    for _ in range(_TURNS):
        if (warped := rewarped(search, training, sample, leader)) is training:
            break
        training, problem = warped, sample.problem(search, warped, leader.candidate)
        leader = climb(search, "warp", problem, leader, 3 * SLACK)
    return training, leader


def _all_rows(training: Training, leader: Estimate, block_size: int) -> Sample:
    X = training.rows.X
    return Sample(np.arange(len(X)), compact_blocks(leader.candidate.covariance, X, block_size))


def _lattices(training: Training, leader: Estimate) -> list[Lattice]:
    table = leader.candidate.covariance.table
    return lattices_of(table.basis.columns, training.data.X) if table else []


def _with_holidays(search: Search, training: Training, leader: Estimate) -> Training:
    """Early effects of the calendar, which the kernel would imitate by shrinking to a day."""
    if not (lattices := [lattice for lattice in _lattices(training, leader) if lattice.calendar]):
        return training
    found = left_out(search, training, _all_rows(training, leader, SCAN), leader)
    return with_effects(training, found, lattices)


def _with_noise(
    search: Search, training: Training, sample: Sample, leader: Estimate
) -> tuple[Training, Estimate]:
    """Effects of single values, then varying noise and outliers."""
    every = None
    if lattices := _lattices(training, leader):
        training = without_effects(training)
        found = left_out(search, training, every := _all_rows(training, leader, SCAN), leader)
        if (richer := with_effects(training, found, lattices)) is not training:
            training, problem = richer, sample.problem(search, richer, leader.candidate)
            leader = climb(search, "effects", problem, leader, SLACK)
    training, leader = reweighted(search, training, sample, leader)
    if np.ndim(training.trust) and training.rows.size > len(sample.rows):
        every = every or _all_rows(training, leader, SCAN)
        for _ in range(2):  # an outlier spoils its neighbours' residuals until it is discounted
            training = trusted(training, left_out(search, training, every, leader))
    return training, leader


def _badly_explained(
    search: Search, training: Training, sample: Sample, leader: Estimate
) -> Sample | None:
    """The worst blocks among all rows, which may hold a local event that the sample missed."""
    if training.reading.sites or search.interrupted or training.rows.size <= len(sample.rows):
        return None
    every = _all_rows(training, leader, SCAN // 2)
    squares = np.minimum(left_out(search, training, every, leader).z ** 2, 25.0).mean(axis=1)
    blocks = every.labels[training.members(every.rows)[1]]
    misfit = np.bincount(blocks, squares) / np.bincount(blocks)
    worst = np.argsort(-misfit)[: STAGES[-1] // (4 * SCAN)]
    index = np.flatnonzero(np.isin(every.labels, worst[misfit[worst] > BADLY_EXPLAINED]))
    labels = compact_blocks(leader.candidate.covariance, training.rows.X[index], BLOCK_SIZE)
    return Sample(index, labels) if len(index) else None
