"""The stages of the race, between which the likelihood learns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._data.training import Training
from .._likelihood.probit import Probit
from .adapt import adapts, rewarped, reweighted, trusted
from .problem import Problem, Search
from .race import (
    BLOCK_SIZE,
    CLEAR_GAIN,
    SLACK,
    STAGES,
    Estimate,
    climb,
    finer,
    heat,
    stages,
    starts,
)
from .residuals import Residuals, independent
from .samples import Sample, compact_blocks
from .starts import Candidate

#: A block is badly explained above this mean square of residuals, none counting for over 5 sd.
BADLY_EXPLAINED = 6.0
#: The least share of a sample that the rarer of two classes gets, if it has the rows.
_RARE = 0.2
#: The most rounds in which the kernel and the likelihood take turns.
_TURNS = 4


def race(
    search: Search,
    training: Training,
    first: Candidate,
    warm: Candidate | None,
    restarts: list[Candidate],
    refined: bool,
) -> tuple[Training, list[Estimate], Sample]:
    """The training as the likelihood now reads it, the finalists, and the last sample.

    A warm start and restarts join only in the last stage. All before is then as it would be without
    them, so that they cannot make the result worse.
    """
    whole, training = training, _balanced(search, training)
    X, plan = training.rows.X, stages(training.rows.size, refined)
    entrants, covariance = [], first.covariance
    for number, (size, block_size) in enumerate(plan, 1):
        last, name = number == len(plan), f"stage {number}"
        sample = Sample.cut(covariance, X, size, block_size, search.rng)
        if number == 1:
            entrants = starts(search, training, sample, first)
        elif last and not training.reading.sites and len(X) > plan[-2][0]:
            training, joined = _with_all_rows(search, training, sample, entrants[0])
            if joined is not sample:
                entrants += finer(search, training, sample := joined, entrants[0])
        elif size > plan[number - 2][0]:
            entrants += finer(search, training, sample, entrants[0])
        problem = sample.problem(search, training, first)
        slack = 1.0 if last and not refined else SLACK
        entrants = heat(search, name, problem, entrants, slack)
        if training.reading.sites:
            training, entrants = _with_parameters(search, training, problem, entrants, slack)
        elif adapts(training) and not search.interrupted and (number == 1 or not last):
            training, leader = _adapted(
                search, training, sample, entrants[0], number >= len(plan) - 1
            )
            entrants, problem = [leader], sample.problem(search, training, first)
            entrants = heat(search, name, problem, entrants, slack) if last else entrants
        covariance = entrants[0].candidate.covariance

    others = [climb(search, "restart", problem, Estimate(start), slack) for start in restarts]
    if warm is not None:
        others.insert(
            0, climb(search, "warm start", problem, Estimate(warm), slack, entrants[0].value)
        )
        if (
            abs(others[0].value - entrants[0].value) < 0.5
        ):  # the same optimum, so the model stays put
            entrants[0] = others.pop(0)
    if not refined:
        best = max(others, key=lambda estimate: estimate.value, default=entrants[0])
        entrants, others = (
            [best if best.value > entrants[0].value + CLEAR_GAIN else entrants[0]],
            [],
        )
    return training if len(X) == whole.rows.size else whole, entrants + others, sample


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


def _with_parameters(
    search: Search, training: Training, problem: Problem, entrants: list[Estimate], slack: float
) -> tuple[Training, list[Estimate]]:
    """Learn a likelihood's own parameters, in turns with the kernel."""
    assert problem.sites is not None
    for _ in range(_TURNS * bool(problem.sites.likelihood.learned)):
        if not np.isfinite(problem.value(entrants[0].candidate.theta)):
            break
        gain = problem.sites.learn()
        entrants = heat(search, "likelihood", problem, entrants, slack)
        if gain < slack * search.tol * problem.size:
            break
    return training.under(problem.sites.likelihood), entrants


def _adapted(
    search: Search, training: Training, sample: Sample, leader: Estimate, with_noise: bool
) -> tuple[Training, Estimate]:
    """The warp comes first, since noise and outliers mean little without it."""
    for _ in range(_TURNS):
        if (warped := rewarped(search, training, sample, leader)) is training:
            break
        training = warped
        leader = climb(
            search, "warp", sample.problem(search, training, leader.candidate), leader, SLACK
        )
    return reweighted(search, training, sample, leader) if with_noise else (training, leader)


def _with_all_rows(
    search: Search, training: Training, sample: Sample, leader: Estimate
) -> tuple[Training, Sample]:
    """Look at every row: discount its outliers, and let badly explained blocks join the sample."""
    X, discounts = training.rows.X, np.ndim(training.trust)
    if len(sample.index) == len(X) and not discounts:
        return training, sample
    every = Sample(
        np.arange(len(X)), compact_blocks(leader.candidate.covariance, X, BLOCK_SIZE // 2)
    )
    posterior = independent(search.engine, leader.candidate)
    for _ in range(
        1 + discounts
    ):  # an outlier spoils its neighbours' residuals until it is discounted
        found = Residuals.of(search.engine, training, every, posterior)
        training = trusted(training, found) if discounts else training
    blocks = every.labels[training.members(every.index)[1]]
    misfit = np.bincount(blocks, np.minimum(found.z**2, 25.0).mean(axis=1)) / np.bincount(blocks)
    worst = np.argsort(-misfit)[: len(sample.index) // (4 * BLOCK_SIZE)]
    worst = worst[misfit[worst] > BADLY_EXPLAINED]
    if not len(worst) or len(sample.index) == len(X):
        return training, sample
    if discounts:
        training = replace(training, trust=np.where(np.isin(blocks, worst), 1.0, training.trust))
    joining = np.flatnonzero(np.isin(every.labels, worst))
    staying = ~np.isin(sample.index, joining)
    labels = np.append(sample.labels[staying], sample.labels.max() + 1 + every.labels[joining])
    return training, Sample(np.append(sample.index[staying], joining), labels)
