"""The outline of a fit, for every likelihood: start, race, lay out, refine, condition."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._data.columns import Kind
from .._data.shards import Source
from .._data.training import Training
from .._execution.backend import HostArray
from .._execution.chunks import Engine
from .._inference.prior import Rounding
from .._likelihood.base import Likelihood
from .._likelihood.gaussian import Gaussian
from .._model.model import History, Model
from .._progress import Report
from .adapt import adapts, calibrated, optimism
from .bounds import binding_bounds
from .conditioning import condition
from .entrants import Entrants
from .layout import Layout, Setup
from .optimisers import Status
from .problem import Search
from .race import STAGES, Estimate
from .refine import refine, refining_samples
from .residuals import Residuals
from .schedule import HASTY_ROWS, race
from .settings import Plan, Settings, check_block_size
from .starts import Scales

#: On many rows, the race may round the default kernel by this multiple of the tolerance, as a share
#: of the noise, and the model's own objective each row's gradient. Errors of either sign largely
#: cancel.
ROUNDING = 10.0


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
        check_block_size(int(np.bincount(labels).max()))
    scales = Scales.of(rows, sites and sites.latent_variance)
    rng, before = (
        np.random.RandomState(seed),
        earlier.posterior.prior.covariance if earlier else None,
    )
    many, default = rows.size > STAGES[0], settings.kernel is None
    rounding = ROUNDING * settings.tol * many
    # With sites, the information is too rough a curvature to take a step on trust.
    hasty = many and default and rows.size <= HASTY_ROWS and not sites
    of_race = Rounding(kernel=rounding * default)
    search = Search(engine, scales, settings.max_iter, settings.tol, report, rng, of_race, hasty)
    entrants = Entrants(settings, kinds, training, scales, seed, before)
    first, refined = entrants.first(), _is_refined(settings, plan)

    sample = None
    if settings.staged and len(first.theta):
        searched_on = training.for_search() if settings.kernel is None else training
        training, finalists, sample = race(search, searched_on, entrants, refined)
        training = training.weighted()
    else:
        first = entrants.whole()
        finalists = list(map(Estimate, [entrants.warm(first) or first, *entrants.restarts(first)]))

    rows, reading = training.rows, training.reading
    setup = Setup(
        settings, plan, engine, reading, rows, training.arrival, labels, seed, source, rounding
    )
    best = finalists[0]
    kernel, covariance = best.candidate.kernel(), best.candidate.covariance
    layout = setup.partition(kernel, covariance, setup.select(kernel, covariance))
    if refined and (len(first.theta) or plan.optimize_inducing):
        best, layout = _refine_all(search, setup, layout, finalists, earlier)

    noise = entrants.fixed_noise or 0.0
    model, posterior, settled = condition(setup, layout, best.candidate, noise, sample is None)
    misfit, reading = None, model.reading
    if isinstance(gaussian := reading.likelihood, Gaussian) and sample is not None:
        if adapts(training) or (rows.y.shape[1] > 1 and settings.kernel is None):
            found = Residuals.of_model(
                engine, training, layout.labels, posterior, plan.approximation
            )
            misfit = found.misfit if rows.y.shape[1] > 1 else None
            gaussian = calibrated(training, found, best) if adapts(training) else gaussian
        inflation = gaussian.inflation * optimism(finalists[0], rows.take(sample.rows))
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
