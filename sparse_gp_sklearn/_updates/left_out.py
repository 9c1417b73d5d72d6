"""Tie the user's training arrays to a model's rows, and leave each observation out."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._data.matching import find_blocks, find_rows
from .._data.rows import Observations
from .._data.training import Training
from .._execution.backend import HostArray
from .._execution.chunks import Engine, Rows
from .._likelihood.base import Likelihood
from .._likelihood.gaussian import Gaussian
from .._likelihood.predictive import Predictive
from .._model.model import Model, check_noise
from .._prediction.leave_one_out import LeaveOneOut
from .._prediction.placement import posterior_on_host, rule_on
from .growing import far_out
from .passes import check_blocks, own_blocks, places, problem_of, sums_of, training_of, with_sums

#: Training data gives the model's own numbers back to this precision, even after a float32 copy.
_AGREEMENT = 1e-5
_FOREIGN = (
    "These are not the rows that the model was fitted on. Pass the X, y, sample_weight, "
    "sample_noise and blocks that fit was given. For new rows use predict."
)

#: The latent mean, one column a target, and the variance.
type _Moments = tuple[HostArray, HostArray]


def _resummed(model: Model, given: Training, engine: Engine) -> tuple[Model, HostArray]:
    """A compact model conditioned afresh on its observations, and their rows' blocks."""
    check_blocks(model, given.data)
    rows, labels = given.rows, own_blocks(model, given, model.block_size)
    sums, likelihood = sums_of(model, rows, labels, engine), model.reading.likelihood
    # Blocks and repeated rows give other sums if they came in several batches.
    plain = isinstance(likelihood, Gaussian) and not likelihood.adapts
    if plain and model.block_size == 1 and rows.size == len(given.data):
        pairs = zip(sums[:2], model.posterior.sums[:2], strict=True)
        if any(np.linalg.norm(a - b) > _AGREEMENT * np.linalg.norm(b) for a, b in pairs):
            raise ValueError(_FOREIGN)
    return replace(with_sums(model, sums), block_names=given.data.block_names), labels


def _without(
    model: Model, rows: Rows, labels: HostArray, index: HostArray, taken: Rows, engine: Engine
) -> _Moments:
    """The latent moments at some rows, each without the value and the weight that are taken."""
    left_out = LeaveOneOut(rule_on(engine.backend, model.rule), model.approximation, rows)
    return left_out.predict(labels, index, taken.y, taken.weight, engine.workers, False)


def _gaussian(model: Model, given: Training, engine: Engine) -> _Moments:
    """Each observation must be part of one of the model's rows."""
    rows, labels, each, data = model.rows, model.labels, given.each, given.data
    if not rows.size:
        (model, labels), rows = _resummed(model, given, engine), given.rows
    known, asked = list(rows.X.T), list(each.X.T)
    if each.noise.any():
        known, asked = [*known, rows.noise], [*asked, each.noise]
    if data.block_names is not None and model.block_names is not None:
        numbers = find_blocks(model.block_names, data.block_names)[0]
        known, asked = [*known, labels], [*asked, numbers[data.labels]]
    own = rows.take(index := find_rows(known, asked))
    single = np.minimum(each.weight / (each.repeats + 1.0), own.weight)
    taken = np.where(own.repeats > 0, single, own.weight)
    # What remains of a row cannot have a negative scatter.
    gap = np.linalg.norm(each.y - own.y, axis=1) - _AGREEMENT * np.abs(each.y).max()
    foreign = gap > np.sqrt(own.scatter * (1 / taken - 1 / own.weight))
    if foreign.any() and model.history.data is not None:  # targets that parted only share theirs
        foreign &= places(model.history.data, data) < 0
    if np.any(foreign | (index < 0)):
        raise ValueError(_FOREIGN)
    mean, variance = _without(model, rows, labels, index, each._replace(weight=taken), engine)
    likelihood: Gaussian = model.reading.likelihood
    return likelihood.left_out(each.X, each.y, taken, mean), variance


def _with_sites(model: Model, sites: Likelihood, given: Training, engine: Engine) -> _Moments:
    """Sites are settled afresh. A row leaves whole, and its other observations are put back."""
    whole = given if model.history.data is None else training_of(model)
    each = given.each
    if ((found := places(whole.data, given.data)) < 0).any():
        raise ValueError(_FOREIGN)
    problem, labels = problem_of(model, engine, whole)
    assert problem.sites is not None
    model = replace(model, posterior=posterior_on_host(problem.posterior(problem.covariance.theta)))
    rows, index = problem.sites.pseudo_rows(), np.searchsorted(whole.starts, found, "right") - 1
    if model.rows.size:
        partition = model.partition if np.array_equal(labels, model.labels) else None
        model = replace(model, rows=rows, labels=labels, partition=partition)
    mean, variance = _without(model, rows, labels, index, rows.take(index), engine)

    row, taken = whole.rows.take(index), whole.each.weight[found]
    taken = np.minimum(taken, 1.0) if model.reading.counting.counts else taken
    if (some := row.weight > taken * (1 + _AGREEMENT)).any():
        rest, latent = (row.weight - taken)[some], variance[some]
        y = (row.weight * row.y[:, 0] - taken * each.y[:, 0])[some] / rest
        seen = latent + model.white(row.X[some])
        _, slope, precision = sites.tilt(y, rest, mean[some, 0], seen, 1.0)
        mean[some, 0] += latent * slope
        variance[some] -= latent**2 * precision / (1.0 + seen * precision)
    return mean, variance


def _counted(model: Model, given: Observations) -> HostArray:
    """Which observations have a weight, a value, and one that no update has set aside."""
    counted = (given.weight > 0) & ~np.isnan(given.y).any(axis=1)
    if (far := counted & far_out(model, given.y)).any():
        counted[far] = find_rows(list(model.rows.X.T), list(given.X[far].T)) >= 0
    return np.asarray(counted)


def leave_one_out(model: Model, given: Observations, engine: Engine) -> Predictive:
    """The distribution of each observation, given all the others."""
    check_noise(model, given.noise)
    counted = given.take(used := _counted(model, given))
    training = training_of(model, counted) if len(counted) else None
    mean, variance = np.empty(given.y.shape), np.empty(len(given))
    found = np.full(len(given), -1)
    if training and len(training.data):
        sites = model.reading.sites
        predict = partial(_with_sites, model, sites) if sites else partial(_gaussian, model)
        moments = predict(training, engine)
        found[used] = places(training.data, counted)
        mean, variance = (part[found] for part in moments)
    if (unseen := found < 0).any():  # the model has never held these
        mean[unseen], variance[unseen] = model.latent(given.X[unseen], engine)
    likelihood = model.reading.likelihood
    known = likelihood.variance(given.noise) if isinstance(likelihood, Gaussian) else 0.0
    return model.predictive(given.X, mean, variance, known)
