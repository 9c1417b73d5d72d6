"""Tie the user's training arrays to a model's rows, and leave each observation out."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._execution.backend import HostArray
from .._execution.chunks import Engine, Rows
from .._prediction.leave_one_out import LeaveOneOut
from .._prediction.moments import predict_moments
from .._prediction.placement import rule_on
from .data import merge_rows, per_row
from .matching import find_blocks, find_rows
from .model import Model
from .updating import check_blocks, own_blocks, sums_of, with_sums

#: Training data gives the model's own numbers back to this precision, even after a float32 copy.
_AGREEMENT = 1e-5
_FOREIGN = (
    "These are not the rows that the model was fitted on. Pass the X, y, sample_weight, "
    "sample_noise and blocks that fit was given. For new rows use predict."
)


class Observations(NamedTuple):
    """The arguments of a fit, of which X and y have been checked."""

    X: HostArray
    y: HostArray
    sample_weight: ArrayLike | None
    sample_noise: ArrayLike | None
    blocks: ArrayLike | None


def _restored(
    model: Model, given: Observations, block_size: int, engine: Engine
) -> tuple[Model, Rows, HostArray]:
    """A compact model conditioned afresh on its rows, with those rows and their blocks."""
    data = model.target.normalise(merge_rows(*given))
    check_blocks(model, data)
    labels = own_blocks(model, data, block_size)
    sums, known = sums_of(model, data.rows, labels, engine), model.posterior.sums
    # Blocks and repeated rows give other sums if they came in several batches.
    if block_size == 1 and data.rows.size == len(given.X):
        pairs = zip(sums[:2], known[:2], strict=True)
        if any(np.linalg.norm(a - b) > _AGREEMENT * np.linalg.norm(b) for a, b in pairs):
            raise ValueError(_FOREIGN)
    return replace(with_sums(model, sums), block_names=data.block_names), data.rows, labels


def leave_one_out(
    model: Model, given: Observations, block_size: int, engine: Engine
) -> tuple[HostArray, HostArray]:
    """The normalised mean and variance of each observation, given all the others."""
    X, n = given.X, len(given.X)
    weight = per_row("sample_weight", given.sample_weight, n, 1.0)
    noise = np.asarray(model.target.variance(per_row("sample_noise", given.sample_noise, n, 0.0)))
    y = (given.y.reshape(n, -1) - model.target.mean) / model.target.scale
    rows, labels = model.rows, model.labels
    if not rows.size:
        model, rows, labels = _restored(model, given, block_size, engine)

    known, asked = list(rows.X.T), list(X.T)
    if given.sample_noise is not None:
        known, asked = [*known, rows.noise], [*asked, noise]
    if given.blocks is not None and model.block_names is not None:
        if np.size(given.blocks) != n:
            raise ValueError(_FOREIGN)
        numbers = find_blocks(model.block_names, np.ravel(given.blocks))[0]
        known, asked = [*known, labels], [*asked, numbers]
    seen = weight > 0
    index = find_rows(known, asked)[seen]
    own = rows.take(index)
    count = np.minimum(np.minimum(weight[seen], own.weight), 1.0)
    # What remains of a row cannot have a negative scatter.
    gap = np.linalg.norm(y[seen] - own.y, axis=1) - _AGREEMENT * np.abs(y).max()
    if np.any((index < 0) | (gap > np.sqrt(own.scatter * (1 / count - 1 / own.weight)))):
        raise ValueError(_FOREIGN)

    mean, variance = np.empty(y.shape), np.empty(n)
    if not seen.all():
        rule = rule_on(engine.backend, model.rule)
        mean[~seen], variance[~seen] = predict_moments(rule, X[~seen], engine.workers, True)
        variance[~seen] += noise[~seen]
    terms = LeaveOneOut(rule_on(engine.backend, model.rule), model.approximation, rows)
    mean[seen], variance[seen] = terms.predict(labels, index, y[seen], count, engine.workers)
    return mean, variance
