"""Tie the user's training arrays to a model's rows, and leave each observation out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._data.matching import find_blocks, find_rows
from .._data.rows import Observations
from .._data.training import Training
from .._execution.backend import HostArray
from .._execution.chunks import Engine, Rows
from .._likelihood.gaussian import Gaussian
from .._likelihood.predictive import Predictive
from .._model.model import Model
from .._prediction.leave_one_out import LeaveOneOut
from .._prediction.placement import posterior_on_host, rule_on
from .updating import check_blocks, own_blocks, problem_of, sums_of, training_of, with_sums

#: Training data gives the model's own numbers back to this precision, even after a float32 copy.
_AGREEMENT = 1e-5
_FOREIGN = (
    "These are not the rows that the model was fitted on. Pass the X, y, sample_weight, "
    "sample_noise and blocks that fit was given. For new rows use predict."
)


def _places(table: Observations, asked: Observations) -> HostArray:
    """Where each observation stands in a table, or -1."""
    return find_rows(*([*part.X.T, part.noise, *part.y.T] for part in (table, asked)))


def _gaussian_terms(
    model: Model, given: Training, engine: Engine
) -> tuple[Model, Rows, HostArray, HostArray, Rows]:
    """The model, its rows and blocks, and each observation's row and what it brought to it."""
    rows, labels, each, data = model.rows, model.labels, given.each, given.data
    if not rows.size:  # a compact model is conditioned afresh
        check_blocks(model, data)
        rows, labels = given.rows, own_blocks(model, given, model.block_size)
        sums, known = sums_of(model, rows, labels, engine), model.posterior.sums
        # Blocks and repeated rows give other sums if they came in several batches.
        if model.block_size == 1 and rows.size == len(data) and not model.reading.likelihood.adapts:
            pairs = zip(sums[:2], known[:2], strict=True)
            if any(np.linalg.norm(a - b) > _AGREEMENT * np.linalg.norm(b) for a, b in pairs):
                raise ValueError(_FOREIGN)
        model = replace(with_sums(model, sums), block_names=data.block_names)
    known, asked = list(rows.X.T), list(each.X.T)
    if each.noise.any():
        known, asked = [*known, rows.noise], [*asked, each.noise]
    if data.block_names is not None and model.block_names is not None:
        numbers = find_blocks(model.block_names, data.block_names)[0]
        known, asked = [*known, labels], [*asked, numbers[data.labels]]
    own = rows.take(index := find_rows(known, asked))
    taken = np.where(
        own.repeats > 0, np.minimum(each.weight / (each.repeats + 1.0), own.weight), own.weight
    )
    # What remains of a row cannot have a negative scatter.
    gap = np.linalg.norm(each.y - own.y, axis=1) - _AGREEMENT * np.abs(each.y).max()
    if np.any((index < 0) | (gap > np.sqrt(own.scatter * (1 / taken - 1 / own.weight)))):
        raise ValueError(_FOREIGN)
    return model, rows, labels, index, each._replace(weight=taken)


def _site_terms(
    model: Model, given: Training, engine: Engine
) -> tuple[Model, Rows, HostArray, HostArray, Rows]:
    """The same, from sites that are settled afresh. An observation has its share of its row's."""
    whole = given if model.history.data is None else training_of(model)
    if ((places := _places(whole.data, given.data)) < 0).any():
        raise ValueError(_FOREIGN)
    problem, labels = problem_of(model, engine, whole)
    assert problem.sites is not None
    model = replace(model, posterior=posterior_on_host(problem.posterior(problem.covariance.theta)))
    rows, index = problem.sites.pseudo_rows(), np.searchsorted(whole.starts, places, "right") - 1
    if model.rows.size:
        model = replace(model, rows=rows, labels=labels, partition=None)
    weight = whole.each.weight[places]
    own = np.minimum(weight, 1.0) if model.reading.counting.counts else weight
    return (
        model,
        rows,
        labels,
        index,
        rows.take(index)._replace(weight=own / whole.rows.weight[index]),
    )


def leave_one_out(model: Model, given: Observations, engine: Engine) -> Predictive:
    """The distribution of each observation, given all the others."""
    training, history = model.reading.of(given.merged().renumbered()), model.history
    if history.judged is not None:
        trust = np.append(history.trust, 1.0)[_places(history.judged, training.data)]
        training = replace(training, trust=trust)
    mean, variance = np.empty(given.y.shape), np.empty(len(given))
    places = np.full(len(given), -1)
    if len(training.data):
        terms = _site_terms if model.reading.sites else _gaussian_terms
        model, rows, labels, index, each = terms(model, training, engine)
        left_out = LeaveOneOut(rule_on(engine.backend, model.rule), model.approximation, rows)
        found = left_out.predict(labels, index, each.y, each.weight, engine.workers, False)
        places = np.where(given.weight > 0, _places(training.data, given), -1)
        mean, variance = (part[places] for part in found)
    if (unseen := places < 0).any():  # they had no weight, or were gross errors
        mean[unseen], variance[unseen] = model.latent(given.X[unseen], engine)
    likelihood = model.reading.likelihood
    known = likelihood.variance(given.noise) if isinstance(likelihood, Gaussian) else 0.0
    return model.predictive(given.X, mean, variance, known)
