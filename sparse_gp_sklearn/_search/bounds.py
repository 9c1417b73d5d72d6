"""Find the bounds of a user's kernel that hold its likelihood back."""

from dataclasses import replace

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._data.training import Training
from .optimisers import Status
from .problem import Search
from .race import CLEAR_GAIN, SLACK, STAGES, Estimate, heat, starts
from .samples import Sample
from .starts import inner_bounds

#: In nats a row: a loss that shows in the predictions.
_MATERIAL = 0.05
#: Lifted bounds lie this much further out, in the logarithm.
_LIFT = 40.0


def binding_bounds(
    search: Search, training: Training, sample: Sample, estimate: Estimate, kernel: Kernel
) -> list[str]:
    """The names of hyperparameters whose bounds cost much. An irrelevant column's cost nothing."""
    candidate, own = estimate.candidate, len(kernel.theta)
    bounds = inner_bounds(candidate.covariance)
    lifted = bounds + np.outer(np.arange(len(bounds)) < own, [-_LIFT, _LIFT])
    free = replace(candidate, covariance=replace(candidate.covariance, bounds=lifted))
    if estimate.status is not Status.CONVERGED or not own:
        return []
    quiet, sample = replace(search, report=lambda *_: None), sample.some(STAGES[0], search.rng)
    # A bound far from the data's scale leaves a plateau, on which the search may end anywhere.
    beyond = [
        start
        for start in starts(quiet, training, sample, free)
        if not np.allclose(start.candidate.theta, candidate.at(start.candidate.theta).theta)
    ]
    if not (beyond or np.isclose(candidate.theta[:own, None], bounds[:own], atol=0.1).any()):
        return []
    problem = sample.problem(quiet, training, free)
    best = heat(quiet, "bounds", problem, [Estimate(free), *beyond], SLACK)[0]
    held = sample.problem(quiet, training, candidate)
    loss = best.value - heat(quiet, "bounds", held, [Estimate(candidate)], SLACK)[0].value
    if loss < _MATERIAL * problem.size + 2 * CLEAR_GAIN:
        return []
    names = np.array(
        [h.name for h in kernel.hyperparameters if not h.fixed for _ in range(h.n_elements)]
    )
    theta, inside = best.candidate.theta, candidate.at(best.candidate.theta).theta
    outside = np.unique(names[(theta != inside)[:own]]).tolist()

    def cost(name: str) -> float:
        clipped = np.append(np.where(names == name, inside[:own], theta[:own]), theta[own:])
        return best.value - problem.value(clipped)

    return [name for name in outside if cost(name) > loss / (2 * len(outside))]
