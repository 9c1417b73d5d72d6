"""The regressor's fit, from normalised rows to a model."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from .._execution.chunks import Engine
from .._validation import is_auto
from .data import TargetScale, TrainingSet
from .layout import Layout, Setup
from .model import Model, WarmStart, posterior_from_state, posterior_state
from .optimisers import Status
from .partitioned import AllRows
from .parts import Selection
from .problem import Report, Search
from .sampling import Estimate
from .searching import first_estimates, optimise
from .settings import Plan, Settings, check_block_size
from .sizes import enough_neighbors
from .starts import Candidate, Scales

#: A warm start has nothing to search for while the rows have grown by at most this share, and
#: the earlier kernel gives them the earlier objective to within this many nats a row.
_FEW_NEW_ROWS = 0.01
_SAME_OBJECTIVE = 0.01


class Trained(NamedTuple):
    """A model, and how it came about."""

    model: Model
    plan: Plan
    selection: Selection
    #: The size of the largest block.
    block_size: int
    #: The model's noise variance, averaged over the rows, on the normalised scale.
    noise: float
    n_iter: int
    status: Status


def train(
    settings: Settings,
    data: TrainingSet,
    target: TargetScale,
    engine: Engine,
    report: Report,
    warm: WarmStart | None = None,
    all_rows: AllRows | None = None,
) -> Trained:
    """Resolve, estimate the kernel, select, partition, optimise and condition.

    With ``all_rows``, the data is a sample of them that serves the built-in search and the parts.
    """
    rows, noise = data.rows, settings.noise_variance
    n_user_blocks = None if data.labels is None else int(data.labels.max()) + 1
    plan = settings.resolve(rows.size, n_user_blocks)
    if data.labels is not None:
        check_block_size(np.bincount(data.labels).max())
    rng = check_random_state(settings.random_state)
    setup = Setup(settings, plan, data, all_rows, int(rng.randint(2**31 - 1)))
    noise = None if noise is None else float(target.variance(noise))
    search = Search(engine, Scales.of(rows), settings.max_iter, settings.tol, report, rng, noise)

    estimates = (
        [Estimate(search.candidate(warm.kernel))] if warm else first_estimates(setup, search)
    )
    estimate = estimates[0]
    if resumed := warm and _resume(setup, search, estimate.candidate, warm, target):
        model, layout = resumed
    else:
        selection = setup.select(estimate.candidate)
        if warm and plan.optimize_inducing and warm.Z.shape == selection.Z.shape:
            selection = selection._replace(Z=warm.Z)
        layout = setup.partition(estimate.candidate, selection)
        estimate, layout = optimise(setup, search, estimates, layout)
        model = _condition(setup, search, estimate.candidate, layout, target)
        if estimate.n_iter and estimate.status is Status.CONVERGED and all_rows is None:
            model = replace(model, searched=(rows.size, model.posterior.value / rows.size))
    return Trained(
        model,
        plan,
        layout.selection,
        setup.largest_block(layout),
        estimate.candidate.covariance.mean_noise(rows.X, rows.weight),
        estimate.n_iter,
        estimate.status,
    )


def _resume(
    setup: Setup, search: Search, candidate: Candidate, warm: WarmStart, target: TargetScale
) -> tuple[Model, Layout] | None:
    """The earlier kernel and pseudo-points on these rows, if a few new ones changed nothing."""
    settings, earlier, n = setup.settings, warm.model, setup.data.rows.size
    if earlier is None or earlier.searched is None or setup.all_rows is not None:
        return None
    size, value = earlier.searched
    same_points = is_auto(settings.selector) and settings.n_inducing in ("auto", len(warm.Z))
    same_search = settings.staged and not settings.n_restarts_optimizer
    if not (same_points and same_search and size < n <= size * (1 + _FEW_NEW_ROWS)):
        return None
    if is_auto(settings.n_neighbors) and earlier.prediction == "neighbors":
        settings = replace(settings, n_neighbors=earlier.n_neighbors)
    plan = replace(setup.plan, n_neighbors=settings.resolve(n, 1).n_neighbors)
    setup = replace(setup, settings=settings, plan=plan)
    layout = setup.partition(candidate, Selection(warm.Z, warm.selector))
    model = _condition(setup, search, candidate, layout, target)
    if abs(model.posterior.value / n - value) > _SAME_OBJECTIVE:
        return None
    return replace(model, searched=earlier.searched), layout


def _condition(
    setup: Setup, search: Search, candidate: Candidate, layout: Layout, target: TargetScale
) -> Model:
    """Condition on all rows."""
    settings, names = setup.settings, setup.data.block_names
    prediction = settings.resolve_prediction(int(layout.labels.max()) + 1)
    task = setup.task(layout, needs_points=prediction != "block")
    problem = setup.whole(search, task, layout, candidate)
    with np.errstate(all="ignore"):
        posterior = problem.posterior(problem.pack(candidate.covariance.theta))
    if not np.isfinite(posterior.value):
        raise ValueError(
            "The objective is not finite with this kernel on this data. Check the kernel's "
            "values, or bring X and y to a moderate scale."
        )
    kernel, fixed_noise = candidate.kernel(), search.fixed_noise or 0.0
    n_neighbors = setup.plan.n_neighbors
    if prediction == "neighbors" and is_auto(settings.n_neighbors):
        n_neighbors = enough_neighbors(search.engine, posterior, task.rows, n_neighbors)
    kept = np.arange(0) if prediction == "inducing" else slice(None)
    return Model(
        kernel,
        fixed_noise,
        target,
        setup.plan.approximation,
        posterior_from_state(posterior_state(posterior), kernel, fixed_noise),
        prediction,
        n_neighbors,
        task.rows.take(kept),
        layout.labels[kept],
        layout.partition,
        None if names is None else names[kept],
    )
