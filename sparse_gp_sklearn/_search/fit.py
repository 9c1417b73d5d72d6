"""The outline of a fit, for every likelihood: start, race, lay out, refine, condition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._covariance import compile_kernel
from .._data.columns import Kind
from .._data.shards import Source
from .._data.training import Training
from .._execution.backend import HostArray
from .._execution.chunks import Engine
from .._likelihood.base import Likelihood
from .._likelihood.gaussian import Gaussian
from .._model.model import History, Model
from .adapt import adapts, calibrated, optimism
from .bounds import binding_bounds
from .conditioning import condition
from .design import default_kernel, describe
from .hyperprior import Hyperprior
from .layout import Layout, Setup
from .optimisers import Status
from .problem import Report, Search
from .race import STAGES, Estimate
from .refine import refine, refining_samples
from .residuals import Residuals
from .samples import Sample
from .schedule import race
from .settings import Plan, Settings, check_block_size
from .starts import NOISE_SHARE, Candidate, Scales, proportioned, random_start, typical


class Fitted(NamedTuple):
    """A model, and what its search has to say."""

    model: Model
    status: Status = Status.CONVERGED
    settled: bool = True
    #: The hyperparameters that a bound holds back.
    bound: Sequence[str] = ()
    #: The mean square of each target's standardised residuals, if there are several.
    misfit: HostArray | None = None


def fit_model(
    settings: Settings,
    kinds: Sequence[Kind],
    source: Source,
    likelihood: Gaussian | Likelihood,
    engine: Engine,
    report: Report,
    seed: int,
    earlier: Model | None = None,
) -> Fitted:
    """Fit one kernel to some targets. An ``earlier`` model's kernel enters the race."""
    training = Training.start(source.data.renumbered(), likelihood)
    rows, labels, sites = training.rows, training.labels, training.reading.sites
    plan = settings.resolve(rows.size, labels is not None)
    if labels is not None:
        check_block_size(np.bincount(labels).max())
    scales = Scales.of(rows, sites and sites.latent_variance)
    search = Search(
        engine, scales, settings.max_iter, settings.tol, report, np.random.RandomState(seed)
    )
    fixed_noise = _fixed_noise(settings, training)
    first = _first_candidate(settings, kinds, training, scales, fixed_noise)

    warm = earlier and first.carried_over(earlier.posterior.prior.covariance)
    rng = np.random.RandomState(seed + 1)  # the samples are the same with and without restarts
    count = settings.n_restarts_optimizer * (settings.optimizer is not None)
    restarts = [random_start(first, scales, rng) for _ in range(count)]
    refined = _is_refined(settings, plan)
    finalists, sample = [Estimate(start) for start in (warm or first, *restarts)], None
    if settings.staged and len(first.theta):
        searched_on = training.for_search() if settings.kernel is None else training
        training, finalists, sample = race(search, searched_on, first, warm, restarts, refined)
        training = training.weighted()

    setup = Setup(
        settings,
        plan,
        engine,
        training.reading,
        training.rows,
        training.arrival,
        labels,
        seed,
        source,
    )
    best = finalists[0]
    kernel, covariance = best.candidate.kernel(), best.candidate.covariance
    layout = setup.partition(kernel, covariance, setup.select(kernel, covariance))
    if refined and (len(first.theta) or plan.optimize_inducing):
        best, layout = _refine_all(search, setup, layout, finalists, earlier)

    model, posterior, settled = condition(
        setup, layout, best.candidate, fixed_noise or 0.0, sample is None
    )
    misfit, reading = None, model.reading
    if isinstance(reading.likelihood, Gaussian) and sample is not None:
        gaussian, few = (
            reading.likelihood,
            Sample(np.arange(rows.size), layout.labels).some(STAGES[-1], rng),
        )
        if adapts(training):
            gaussian = calibrated(
                training, Residuals.of(engine, training, few, posterior, plan.approximation), best
            )
        elif rows.y.shape[1] > 1 and settings.kernel is None:
            misfit = np.mean(
                Residuals.of(engine, training, few, posterior, plan.approximation).z ** 2, axis=0
            )
        inflation = gaussian.inflation * optimism(finalists[0], rows.take(sample.index))
        reading = reading._replace(likelihood=replace(gaussian, inflation=inflation))
    bound = []
    if settings.kernel is not None and sample is not None:
        bound = binding_bounds(search, training, sample, best, settings.kernel)
    converged = best.n_iter and best.status is Status.CONVERGED
    searched = (n := len(source.data), model.posterior.value / n if converged else np.nan)
    history = History(
        source.data, training.data if np.ndim(training.trust) else None, training.trust, *searched
    )
    model = replace(model, reading=reading, n_iter=best.n_iter, history=history)
    return Fitted(model.with_names(training.data.block_names), best.status, settled, bound, misfit)


def _fixed_noise(settings: Settings, training: Training) -> float | None:
    likelihood, noise = training.reading.likelihood, settings.noise_variance
    return (
        likelihood.variance(noise)
        if isinstance(likelihood, Gaussian) and noise is not None
        else None
    )


def _first_candidate(
    settings: Settings,
    kinds: Sequence[Kind],
    training: Training,
    scales: Scales,
    fixed_noise: float | None,
) -> Candidate:
    """The user's kernel as given, or the default one at its typical start."""
    kernel, rows = settings.kernel, training.rows
    if kernel is None:
        kernel = default_kernel(describe(rows, kinds, settings.compact), scales.variance)
    if training.reading.sites:
        first = Candidate(kernel, compile_kernel(kernel, scales.spread))
    else:
        first = Candidate.build(kernel, scales, fixed_noise)
    if settings.kernel is not None:
        return first
    first = replace(first, hyperprior=Hyperprior.of(first.covariance, rows.size))
    return first.at(proportioned(first.covariance, scales, typical(first, scales), NOISE_SHARE))


def _is_refined(settings: Settings, plan: Plan) -> bool:
    """Whether the model's own objective is optimised.

    The default kernel of a local model is what the race found, since the race's scattered blocks
    stand in for the pseudo-points, at a fraction of their cost.
    """
    local = plan.approximation.power == 1 and not (plan.optimize_inducing or settings.compact)
    return settings.optimizer is not None and not (
        settings.staged and settings.kernel is None and local
    )


def _refine_all(
    search: Search, setup: Setup, layout: Layout, finalists: list[Estimate], earlier: Model | None
) -> tuple[Estimate, Layout]:
    """Refine each finalist, and keep the best on all rows."""
    samples, selection = refining_samples(search, setup, layout), layout.selection
    entrants = [(finalist, selection.Z) for finalist in finalists]
    if earlier and setup.plan.optimize_inducing and earlier.selection.Z.shape == selection.Z.shape:
        warm = finalists[0].candidate.carried_over(earlier.posterior.prior.covariance)
        entrants += [(replace(finalists[0], candidate=warm), earlier.selection.Z)] if warm else []

    def moved(Z: HostArray) -> Layout:
        return layout._replace(selection=selection._replace(Z=Z))

    def value(result: tuple[Estimate, HostArray]) -> float:
        candidate = result[0].candidate
        return replace(setup.problem(moved(result[1]), candidate), moves=False).value(
            candidate.theta
        )

    results = [refine(search, setup, moved(Z), samples, entrant) for entrant, Z in entrants]
    best, Z = max(results, key=value) if results[1:] else results[0]
    if (
        Z is not selection.Z
        and layout.partition
        and "inducing_points" in layout.partition.partitioner.get_params()
    ):
        return best, setup.partition(
            best.candidate.kernel(), best.candidate.covariance, moved(Z).selection
        )
    return best, moved(Z)
