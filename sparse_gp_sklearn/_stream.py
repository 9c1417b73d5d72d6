"""The outline of ``partial_fit``: each model absorbs the batch, or is searched for again."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ._data.columns import Kind, Schema
from ._data.rows import Observations
from ._data.shards import Source, merged
from ._execution.backend import HostArray
from ._fitter import Fitter
from ._model.model import Model, check_noise
from ._search.fit import Fitted
from ._search.settings import Settings
from ._targets import Group, Result, by_gaps, fit_groups, of_targets
from ._updates import growing


def widened(schema: Schema, table: Any, models: list[Model], settings: Settings) -> Schema:
    """The schema with a batch's new levels, and the kinds of columns that had held only gaps."""
    schema = schema.extended(table)
    if not (schema.empty and all(_can_search(model, settings) for model in models)):
        return schema
    found = Schema.learn(table, settings.categorical_features)
    kinds, levels = list(schema.kinds), list(schema.levels)
    for c in set(schema.empty).difference(found.empty):
        kinds[c] = found.kinds[c]
        if kinds[c] is Kind.CATEGORY:  # the earlier rows' gaps become level 0
            levels[c] = tuple(dict.fromkeys((None, *found.levels[c])))
    empty = tuple(c for c in schema.empty if c in found.empty)
    return replace(schema, kinds=tuple(kinds), levels=tuple(levels), empty=empty)


def _can_search(model: Model, settings: Settings) -> bool:
    return model.history.data is not None and settings.optimizer is not None


def _recoded(model: Model, categories: HostArray) -> Model:
    """The model with its observations at level 0 in some columns."""
    data = model.history.data
    assert data is not None
    return model.with_history(data=replace(data, X=np.where(categories, 0.0, data.X)))


def _source(data: Observations) -> Source:
    return Source(merged(data))


def update(
    fitter: Fitter, schema: Schema, fitted: Iterable[tuple[HostArray, Model]], given: Observations
) -> list[Result]:
    """The groups of targets and their models after a batch. ``schema`` is the one before it."""
    settings, kinds = fitter.settings, zip(schema.kinds, fitter.schema.kinds, strict=True)
    categories = np.array([old is not new and new is Kind.CATEGORY for old, new in kinds])
    # Targets that share a model part when their gaps differ.
    parts = [
        (targets[some], _recoded(model, categories) if categories.any() else model, some)
        for targets, model in fitted
        for some in by_gaps(given.y[:, targets])
    ]
    done, due, spent = [], [], np.zeros(given.y.shape[1], dtype=int)
    for targets, whole, some in parts:
        model, batch = whole.of_targets(some), of_targets(targets, given)
        data, needed = model.history.data, bool(categories.any())
        if batch is not None:
            data = growing.all_observations(model, batch)
            needed |= bool(batch.noise.any()) and not model.takes_noise
            if data is not None and growing.is_surprised(model, data, batch):
                model = model.with_history(surprised=True)
        if data and _can_search(model, settings) and (needed or growing.is_due(model, len(data))):
            due.append(Group(targets, partial(_source, data), model))
            spent[targets] = model.history.spent + model.history.n_searched
            continue
        model = growing.with_levels(model, fitter.schema)
        if batch is not None:
            check_noise(model, batch.noise)
            model = growing.absorbed(model, batch, data, settings, fitter.engine)
        done.append(Result(targets, Fitted(model)))
    for targets, fit in fit_groups(fitter, due):
        model = fit.model.with_history(spent=int(spent[targets[0]]))
        done.append(Result(targets, fit._replace(model=model)))
    return sorted(done, key=lambda result: result.targets[0])
