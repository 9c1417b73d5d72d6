"""The regressor's search: which starts there are, how each is optimised, and which one wins."""

from __future__ import annotations

from dataclasses import replace

from .._execution.backend import HostArray
from .default_kernel import FIRST_NU, adjust, fit_default, smoother
from .layout import Layout, Setup
from .optimisers import run_callable
from .polishing import polish
from .problem import Search
from .sampling import BLOCK_SIZE, Estimate
from .scouting import best_starts, ranked, scout
from .starts import default_signal, within_bounds


def first_estimates(setup: Setup, search: Search) -> list[Estimate]:
    """Where to search from. The first one's metric serves to select and to partition."""
    kernel, rows = setup.settings.kernel, setup.data.rows
    first = search.candidate(default_signal(search.scales, FIRST_NU) if kernel is None else kernel)
    if not setup.settings.staged or not len(first.covariance.theta):
        return [Estimate(first)]
    starts = best_starts(search, rows, first)
    if kernel is None:
        return [fit_default(search, rows, starts[0])]
    if setup.is_exact and rows.size <= BLOCK_SIZE:  # a scout would have the very same objective
        return list(map(Estimate, starts))
    return ranked(search, [scout(search, rows, start) for start in starts])


def optimise(
    setup: Setup, search: Search, estimates: list[Estimate], layout: Layout
) -> tuple[Estimate, Layout]:
    """Search from each estimate and restart, and keep the best on all rows."""
    settings, task, first = setup.settings, setup.task(layout), estimates[0].candidate
    if settings.optimizer is None or not (len(first.covariance.theta) or task.moves):
        return estimates[0], layout
    results = [_search_from(setup, search, start, layout) for start in estimates]
    scouted = settings.staged and len(first.covariance.theta)
    for theta in search.restarts(first.covariance, settings.n_restarts_optimizer):
        start = first.at(theta)
        restart = scout(search, task.rows, start) if scouted else Estimate(start)
        results.append(_search_from(setup, search, restart, layout))
    estimate, Z = results[0]
    if len(results) > 1:
        whole = replace(setup.whole(search, task, layout, first, keep=True), moves=False)
        estimate, Z = max(
            results, key=lambda r: replace(whole, Z=r[1]).value(r[0].candidate.covariance.theta)
        )
    if settings.kernel is None and settings.staged and not settings.compact:
        estimate = adjust(search, task.rows, estimate)
    if task.moves:
        layout = layout._replace(selection=layout.selection._replace(Z=Z))
        if layout.partition and "inducing_points" in layout.partition.partitioner.get_params():
            layout = setup.partition(estimate.candidate, layout.selection)
    return estimate, layout


def _search_from(
    setup: Setup, search: Search, estimate: Estimate, layout: Layout
) -> tuple[Estimate, HostArray]:
    settings, task, covariance = setup.settings, setup.task(layout), estimate.candidate.covariance
    candidate = estimate.candidate.at(within_bounds(covariance, covariance.theta))
    if not callable(settings.optimizer):
        estimate = replace(estimate, candidate=candidate)
        rivals = smoother(search, estimate) if settings.kernel is None and settings.compact else []
        return polish(search, task, estimate, rivals)
    problem = setup.whole(search, task, layout, candidate, keep=True)
    start = problem.pack(candidate.covariance.theta)
    outcome = run_callable(settings.optimizer, problem, start, problem.bounds)
    return estimate.after(outcome, problem.size), problem.unpack(outcome.x)[1]
