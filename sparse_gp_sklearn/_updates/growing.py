"""Decide whether new rows are only absorbed, or call for a new search."""

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from .._covariance import compile_kernel
from .._covariance.table_kernel import TableKernel
from .._data.columns import Schema
from .._data.matching import find_blocks, find_rows
from .._data.rows import Observations
from .._data.shards import Source
from .._execution.backend import HostArray
from .._execution.chunks import Engine
from .._geometry import GAP
from .._likelihood.gaussian import Gaussian
from .._model.model import Model
from .._search.race import STAGES
from .._search.settings import Settings
from .passes import Conditioner, check_blocks, training_of
from .updating import Update

#: In standard deviations of y: a new target this far out is a gross error.
_GROSS = 100.0
#: More different values than this are no code for "missing", and may be a change of level.
_FEW_CODES = 3
#: All the searches of a stream together see at most this many times its rows. Doubling takes two.
_BUDGET = 5
#: A warm start has nothing to search for while the rows have grown by at most this share, and
#: the earlier kernel gives them the earlier objective to within this many nats a row.
_FEW_NEW_ROWS, _SAME_OBJECTIVE = 0.01, 0.01
#: With no more rows than before, only the objective of the very same rows will do.
_SAME_ROWS = 1e-6


def all_observations(model: Model, batch: Observations) -> Observations | None:
    """The model's observations and then the batch, if it has kept its own."""
    check_blocks(model, batch)
    if (kept := model.history.data) is None:
        return None
    if kept.block_names is not None and batch.block_names is not None:
        numbers, names = find_blocks(kept.block_names, batch.block_names)
        batch = replace(batch, labels=numbers[batch.labels], block_names=names)
    return kept.joined(replace(batch, arrival=batch.arrival + kept.arrival.max() + 1))


def far_out(model: Model, y: HostArray) -> HostArray:
    """Which targets the default likelihood cannot reconcile with those that it was fitted on."""
    likelihood = model.reading.likelihood
    if not (isinstance(likelihood, Gaussian) and likelihood.adapts):
        return np.zeros(len(y), dtype=bool)
    return np.asarray(np.abs(likelihood.normalise(y)).max(axis=1) >= _GROSS)


def _are_many(values: HostArray) -> bool:
    return len(np.unique(values, axis=0)) > _FEW_CODES


def _gross(model: Model, y: HostArray) -> HostArray:
    """Those far out, unless they are most of the batch."""
    far = far_out(model, y)
    return np.asarray(far & (far.mean() <= 0.5 or not _are_many(y[far])))


def _lifted(model: Model, y: HostArray) -> Gaussian | None:
    """The likelihood without the bounds that these targets cross, if they cross any."""
    likelihood = model.reading.likelihood
    if not isinstance(likelihood, Gaussian):
        return None
    y = y[likelihood.keeps(y) & ~_gross(model, y)]
    least, most, (low, high) = y.min(initial=np.inf), y.max(initial=-np.inf), likelihood.ends
    if likelihood.support[0] <= least and most <= high:
        return None
    ends = -np.inf if least < low else low, np.inf if most > high else high
    return replace(
        likelihood, ends=ends, never_negative=likelihood.never_negative and bool(least >= 0)
    )


def is_surprised(model: Model, data: Observations, batch: Observations) -> bool:
    """Whether a batch, the last of ``data``, holds what the last search could not know of.

    That is a first change in a column or a target, a first gap, or targets beyond the known range.
    """
    if (kept := model.history.data) is None:
        return False
    if table := model.posterior.prior.covariance.table:
        for column, old, new in zip(table.basis.columns, kept.X.T, batch.X.T, strict=True):
            if not column and (new != old[0]).any() and (old == old[0]).all():
                return True
            if column and not column.get("gaps") and (new == GAP).any():
                return True
    if (batch.y != kept.y[0]).any() and (kept.y == kept.y[0]).all():
        return True
    if far_out(model, batch.y).any():  # the last search may have set some aside: wait for as many
        far, n = far_out(model, data.y), model.history.n_searched
        if _are_many(data.y[n:][far[n:]]) and far[n:].sum() >= far[:n].sum():
            return True
    return _lifted(model, batch.y) is not None


def is_due(model: Model, n_rows: int) -> bool:
    """Whether to search again: as the rows double, or after a surprise if the budget allows."""
    history = model.history
    affordable = history.spent + history.n_searched + n_rows <= _BUDGET * n_rows
    return n_rows >= 2 * history.n_searched or (history.surprised and affordable)


def trimmed(model: Model, streaming: bool) -> Model:
    """A compact model keeps no observations, but in a stream until a search has had enough."""
    if model.rows.size or (streaming and model.history.n_searched < STAGES[-1]):
        return model
    return model.with_history(data=None, judged=None, trust=1.0)


def with_levels(model: Model, schema: Schema) -> Model:
    """The model with any new levels in its kernel, which changes nothing among the old ones."""
    prior, counts = model.posterior.prior, list(map(len, schema.levels))
    if schema.plain or not (table := prior.covariance.table):
        return model
    if np.all((table.basis.levels == 0) | (table.basis.levels >= counts)):
        return model
    parts = model.kernel.get_params().items()
    wider = {name: part.with_levels(counts) for name, part in parts if type(part) is TableKernel}
    kernel = clone(model.kernel).set_params(**wider)
    covariance = compile_kernel(kernel, prior.covariance.spread, model.fixed_noise)
    posterior = replace(model.posterior, prior=replace(prior, covariance=covariance))
    return replace(model, kernel=kernel, posterior=posterior)


def absorbed(
    model: Model, batch: Observations, data: Observations | None, settings: Settings, engine: Engine
) -> Model:
    """The model with a merged batch, and with ``data`` as all its observations."""
    model, reading = model.with_history(data=data), model.reading
    if lifted := _lifted(model, batch.y):
        reading = reading._replace(likelihood=lifted)
        model = replace(model, reading=reading)
    training = reading.of(batch.take(~_gross(model, batch.y)).renumbered())
    return Update(model, training, settings, engine).run() if len(training.data) else model


def resumed(model: Model, source: Source, settings: Settings, engine: Engine) -> Model | None:
    """The model of the same rows or a few more, if they leave its objective as it was."""
    data, history = source.data, model.history
    if source.shards or data.labels is not None or model.block_names is not None:
        return None
    growth = len(data) / max(history.n_searched, 1) - 1
    if np.isnan(history.objective) or not 0 <= growth <= _FEW_NEW_ROWS:
        return None
    if data.noise.any() and not model.takes_noise:
        return None
    if (kept := history.data) is None:
        if _lifted(model, data.y):
            return None
        model = Conditioner(settings, engine, keeps_points=True).on(model, training_of(model, data))
    else:
        found = find_rows(*([*part.keys, *part.y.T, part.weight] for part in (kept, data)))
        batch = data.take(found < 0)
        if len(kept) + len(batch) != len(data) or history.surprised:
            return None
        if len(batch):
            if is_surprised(model, data, batch):
                return None
            model = absorbed(model, batch, data, settings, engine)
    change = abs(model.posterior.value / len(data) - history.objective)
    same = change <= (_SAME_OBJECTIVE if growth else _SAME_ROWS)
    return replace(model, n_iter=0) if same else None
