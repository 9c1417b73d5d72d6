"""Condition a kernel on all rows, in a layout."""

from dataclasses import replace

import numpy as np

from .._covariance import compile_kernel
from .._execution.chunks import strided
from .._inference.posterior import Posterior
from .._inference.prior import Prior
from .._inference.projected import Projected
from .._model.model import Model
from .._prediction.placement import posterior_on_host
from .._prediction.prepared import prepare
from .._validation import is_auto
from .layout import Layout, Setup
from .sizes import enough_neighbors
from .starts import Candidate

#: Rows over which the noise is averaged.
_ROWS = 4096
#: The most rounds in which a likelihood's parameters are learned, where no search has done so.
_ROUNDS = 8


def _prior(setup: Setup, layout: Layout, candidate: Candidate, prediction: str) -> Prior:
    """Where neighbours predict, it projects each row once for both the fit and its predictions."""
    engine = setup.engine
    prior = Prior.build(candidate.covariance, engine.backend.asarray(setup.points(layout)))
    if prediction != "neighbors" or setup.plan.approximation.ignores_blocks or setup.in_shards:
        return prior
    return Projected.of(prior, setup.rows.X, engine.workers) or prior


def condition(
    setup: Setup, layout: Layout, candidate: Candidate, fixed_noise: float, learns: bool = False
) -> tuple[Model, Posterior, bool]:
    """The model, its posterior on the engine's backend, and whether any sites settled."""
    settings, rows, reading, kernel = setup.settings, setup.rows, setup.reading, candidate.kernel()
    # The model is what its stored kernel gives, to the last bit.
    covariance = compile_kernel(kernel, candidate.covariance.spread, fixed_noise)
    candidate = Candidate(kernel, covariance)
    prediction = settings.resolve_prediction(int(layout.labels.max()) + 1)
    with np.errstate(all="ignore"):
        prior = _prior(setup, layout, candidate, prediction)
        named = replace(setup, rows=prior.named(rows, np.arange(rows.size)))
        problem = named.problem(layout, candidate)
        posterior = problem.given(prior)
        if sites := problem.sites:
            for _ in range(_ROUNDS * (learns and bool(sites.likelihood.learned))):
                gain, posterior = sites.learn(), problem.given(prior)
                if gain < problem.tolerance:
                    break
            reading = reading._replace(likelihood=sites.likelihood)
            rows = rows if prediction == "inducing" else sites.pseudo_rows()._replace(X=rows.X)
    if not np.isfinite(posterior.value):
        raise ValueError(
            "The objective is not finite with this kernel on this data. Check the kernel's "
            "values, or bring X and y to a moderate scale."
        )
    on_host, n_neighbors = posterior_on_host(posterior), setup.plan.n_neighbors
    kept = np.arange(0) if prediction == "inducing" else slice(None)
    held = rows.take(kept)
    prepared = prepare(on_host, held, prior) if isinstance(prior, Projected) else None
    if prediction == "neighbors" and is_auto(settings.n_neighbors):
        n_neighbors = enough_neighbors(setup.engine, posterior, rows, n_neighbors, prepared)
    some = setup.rows.take(strided(rows.size, _ROWS))
    model = Model(
        kernel=kernel,
        fixed_noise=fixed_noise,
        reading=reading,
        approximation=setup.plan.approximation,
        posterior=on_host,
        selection=layout.selection,
        moves=setup.plan.optimize_inducing,
        prediction=prediction,
        n_neighbors=n_neighbors,
        fades=settings.kernel is None or is_auto(settings.n_neighbors),
        rows=held,
        labels=layout.labels[kept],
        partition=layout.partition,
        block_size=setup.largest_block(layout),
        noise_variance=reading.noise_variance(some, covariance.noise(some.X)[0]),
    )
    return model, posterior, not sites or sites.settled
