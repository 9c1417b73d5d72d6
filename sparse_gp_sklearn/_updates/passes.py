"""Passes over rows under a fitted model's kernel, with no search."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils import check_random_state

from .._data.matching import find_rows
from .._data.rows import Observations, renumber
from .._data.shards import Source
from .._data.training import Reading, Training
from .._execution.backend import HostArray
from .._execution.chunks import Engine, Rows
from .._inference import objective
from .._inference.posterior import Posterior, Sums
from .._model.model import Model
from .._prediction.placement import posterior_on
from .._search.conditioning import condition
from .._search.layout import Setup
from .._search.problem import Problem, chunked
from .._search.residuals import Residuals
from .._search.samples import compact_blocks
from .._search.settings import Settings, check_block_size
from .._search.starts import Candidate

#: A block is cut when it has grown to this many times its due size, as it does under drift.
_OVERFULL = 2
#: In nats: how far sites are settled outside a fit.
_SETTLED = 1e-6


def sums_of(model: Model, rows: Rows, labels: HostArray, engine: Engine) -> Sums:
    """What some whole blocks add to a model's sums."""
    prior, approximation = posterior_on(engine.backend, model.posterior).prior, model.approximation
    data = chunked(engine, rows, labels, prior.covariance, approximation, len(prior.Z))
    with np.errstate(all="ignore"):
        found = objective.condition(prior, approximation, data)
    if not np.isfinite(found.value):
        raise ValueError("The objective is not finite on these rows. Check their scale.")
    return Sums(*map(engine.backend.to_host, found.sums))


def with_sums(model: Model, sums: Sums) -> Model:
    """The model with the posterior of other sums."""
    return replace(model, posterior=Posterior.build(model.posterior.prior, sums))


def training_of(model: Model, data: Observations | None = None) -> Training:
    """Observations as a model reads and trusts them. By default, those that it has kept."""
    history, data = model.history, model.history.data if data is None else data
    assert data is not None
    training = model.reading.of(data.merged().renumbered())
    if history.judged is None:
        return training
    trust = np.append(history.trust, 1.0)[places(history.judged, training.data)]
    return replace(training, trust=trust)


def places(table: Observations, asked: Observations) -> HostArray:
    """Where each observation stands in a table, or -1."""
    return find_rows(*([*part.X.T, part.noise, *part.y.T] for part in (table, asked)))


def problem_of(
    model: Model, engine: Engine, training: Training | None = None
) -> tuple[Problem, HostArray]:
    """The objective on a model's rows, and their blocks. Sites need observations: its, or these."""
    prior, sites = model.posterior.prior, model.reading.sites
    rows, labels, approximation = model.rows, model.labels, model.approximation
    if sites is not None:
        training = training or training_of(model)
        rows = training.rows
        if not np.array_equal(rows.X, model.rows.X):
            labels = own_blocks(model, training, model.block_size)
    data = chunked(engine, rows, labels, prior.covariance, approximation, len(prior.Z))
    problem = Problem(prior.covariance, data, rows.size, prior.Z, approximation)
    return replace(problem, likelihood=sites, tolerance=_SETTLED), labels


def cut_overfull(model: Model, X: HostArray, labels: HostArray, due: int) -> HostArray:
    """The labels, with each block that has outgrown the due size cut into blocks of that size."""
    labels, sizes = labels.copy(), np.bincount(labels)
    for block in np.flatnonzero(sizes > _OVERFULL * due):
        members = np.flatnonzero(labels == block)
        parts = compact_blocks(model.posterior.prior.covariance, X[members], due)
        labels[members] = np.where(parts, labels.max() + parts, block)
    return labels


def check_blocks(model: Model, batch: Observations) -> None:
    """Refuse to mix the user's blocks with the partitioner's."""
    if (model.block_names is None) != (batch.labels is None):
        how = "with" if batch.labels is None else "without"
        raise ValueError(f"The model was fitted {how} blocks, so call this method {how} them too.")


def own_blocks(model: Model, batch: Training, due: int) -> HostArray:
    """The blocks of rows that are summed by themselves."""
    if (labels := batch.labels) is not None:
        check_block_size(int(np.bincount(labels).max()))
        return labels
    X, alone = batch.rows.X, np.arange(batch.rows.size)
    if model.rows.size and not model.labels.any():  # the exact GP stays one block
        return 0 * alone
    if model.partition is None:
        return alone if due == 1 else compact_blocks(model.posterior.prior.covariance, X, due)
    found = model.partition.locate(X)
    return cut_overfull(model, X, renumber(np.where(found < 0, ~alone, found))[0], due)


def misfit(model: Model, training: Training, engine: Engine) -> HostArray:
    """The mean square of each target's standardised residuals, among a model's own rows."""
    labels = model.labels if model.rows.size else own_blocks(model, training, model.block_size)
    posterior = posterior_on(engine.backend, model.posterior)
    return Residuals.of_model(engine, training, labels, posterior, model.approximation).misfit


@dataclass(frozen=True, eq=False)
class Conditioner:
    """Lays out and conditions rows under a model's kernel, as a fit does after its search."""

    settings: Settings
    engine: Engine
    #: Whether the pseudo-points stay, even if they were only selected from other rows.
    keeps_points: bool = False

    def on_rows(
        self,
        model: Model,
        reading: Reading,
        rows: Rows,
        arrival: HostArray,
        labels: HostArray | None,
        source: Source | None = None,
    ) -> Model:
        """The model of these rows alone. They are read as given, and its own reading stays."""
        seed = int(check_random_state(self.settings.random_state).randint(2**31 - 2))
        plan = self.settings.resolve(rows.size, labels is not None)
        setup = Setup(
            self.settings, plan, self.engine, reading, rows, arrival, labels, seed, source
        )
        kernel, covariance = model.kernel, model.posterior.prior.covariance
        selection = model.selection
        if not (self.keeps_points or (model.moves and len(selection.Z) >= plan.n_inducing)):
            selection = setup.select(kernel, covariance)
        layout = setup.partition(kernel, covariance, selection)
        new = condition(setup, layout, Candidate(kernel, covariance), model.fixed_noise)[0]
        held = ("reading", "moves", "noise_variance", "n_iter")
        new = replace(new, **{name: getattr(model, name) for name in held})
        history = model.history._replace(settled=None)
        return replace(new, history=history).with_names(model.block_names)

    def on(self, model: Model, training: Training, source: Source | None = None) -> Model:
        """The model of these observations alone, which it reads as they do."""
        reading, rows = training.reading, training.rows
        model = replace(model, reading=reading, block_names=training.data.block_names)
        return self.on_rows(model, reading, rows, training.arrival, training.labels, source)
