"""Decide whether new rows are only absorbed, or call for a new search."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from .._covariance import compile_kernel
from .._covariance.table_kernel import TableKernel
from .._data.columns import Schema
from .._data.matching import find_blocks, find_rows
from .._data.rows import Observations
from .._execution.chunks import Engine
from .._likelihood.gaussian import Gaussian
from .._model.model import Model
from .._search.race import STAGES
from .._search.settings import Settings
from .updating import Update, check_blocks

#: In standard deviations of y: a new target this far out is a gross error.
_GROSS = 100.0
#: A warm start has nothing to search for while the rows have grown by at most this share, and
#: the earlier kernel gives them the earlier objective to within this many nats a row.
_FEW_NEW_ROWS = 0.01
_SAME_OBJECTIVE = 0.01


def all_observations(model: Model, batch: Observations) -> Observations | None:
    """The model's observations and then the batch, if it has kept its own."""
    check_blocks(model, batch)
    if (kept := model.history.data) is None:
        return None
    if kept.block_names is not None and batch.block_names is not None:
        numbers, names = find_blocks(kept.block_names, batch.block_names)
        batch = replace(batch, labels=numbers[batch.labels], block_names=names)
    return kept.joined(replace(batch, arrival=batch.arrival + kept.arrival.max() + 1))


def is_due(model: Model, data: Observations, batch: Observations) -> bool:
    """Whether to search again. Doing so as the rows double costs a constant for each row."""
    likelihood = model.reading.likelihood
    surprised = isinstance(likelihood, Gaussian) and likelihood.never_negative
    surprised = surprised and bool((batch.y[_plausible(model, batch)] < 0).any())
    return surprised or len(data) >= 2 * model.history.n_searched


def trimmed(model: Model, streaming: bool) -> Model:
    """A compact model keeps no observations, but in a stream until a search has had enough."""
    if model.rows.size or (streaming and model.history.n_searched < STAGES[-1]):
        return model
    return replace(model, history=model.history._replace(data=None, judged=None, trust=1.0))


def _plausible(model: Model, batch: Observations) -> np.typing.NDArray[np.bool_]:
    likelihood = model.reading.likelihood
    if not (isinstance(likelihood, Gaussian) and likelihood.adapts):
        return np.ones(len(batch), dtype=bool)
    return np.asarray(np.abs(likelihood.normalise(batch.y)).max(axis=1) < _GROSS)


def with_levels(model: Model, schema: Schema) -> Model:
    """The model with any new levels in its kernel, which changes nothing among the old ones."""
    if schema.plain:
        return model
    prior, parameters = model.posterior.prior, model.kernel.get_params()
    ((name, table),) = (item for item in parameters.items() if isinstance(item[1], TableKernel))
    counts = list(map(len, schema.levels))
    if all(
        column.get("levels", count) >= count
        for column, count in zip(table.columns, counts, strict=True)
    ):
        return model
    kernel = clone(model.kernel).set_params(**{name: table.with_levels(counts)})
    covariance = compile_kernel(kernel, prior.covariance.spread, model.fixed_noise)
    return replace(
        model,
        kernel=kernel,
        posterior=replace(model.posterior, prior=replace(prior, covariance=covariance)),
    )


def absorbed(
    model: Model, batch: Observations, data: Observations | None, settings: Settings, engine: Engine
) -> Model:
    """The model with a merged batch, and with ``data`` as all its observations."""
    training = model.reading.of(batch.take(_plausible(model, batch)).renumbered())
    if len(training.data):
        model = Update(model, training, settings, engine).run()
    return replace(model, history=model.history._replace(data=data))


def resumed(model: Model, data: Observations, settings: Settings, engine: Engine) -> Model | None:
    """The model with a few more observations, if they leave its objective as it was."""
    kept, size = model.history.data, model.history.n_searched
    if kept is None or data.labels is not None or kept.labels is not None:
        return None
    if not len(kept) < len(data) <= size * (1 + _FEW_NEW_ROWS):
        return None
    found = find_rows(*([*part.keys, *part.y.T, part.weight] for part in (kept, data)))
    if np.count_nonzero(found >= 0) < len(kept) or is_due(
        model, data, batch := data.take(found < 0)
    ):
        return None
    grown = absorbed(model, batch, data, settings, engine)
    same = abs(grown.posterior.value / len(data) - model.history.objective) <= _SAME_OBJECTIVE
    return replace(grown, n_iter=0) if same else None
