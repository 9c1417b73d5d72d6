"""How much a model's predictions depend on each column."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._execution.backend import HostArray
from .model import Model

#: Predictions in each of the two rounds: together they cost less than a fit.
_QUERIES = (3000, 8000)
#: The rows that are drawn, and the fewest of them that a column is shuffled on.
_ROWS, _FEWEST = 4000, 32
#: More neighbours cost many times as much, and hardly move the shares.
_NEIGHBORS = 32


def _quick(model: Model) -> Model:
    """A local model with few neighbours. Any other is quick as it is."""
    is_local = (
        model.labels.any() if model.prediction == "block" else model.n_neighbors < model.rows.size
    )
    if not is_local:
        return model
    count = min(model.n_neighbors, _NEIGHBORS) if model.prediction == "neighbors" else _NEIGHBORS
    return replace(model, prediction="neighbors", n_neighbors=count)


def _population(model: Model) -> tuple[HostArray, HostArray]:
    """Rows like the user's, and how often each occurs."""
    if (data := model.history.data) is not None:
        return data.X, data.weight
    X = model.rows.X if model.rows.size else model.selection.Z
    return X, np.ones(len(X))


def _probes(model: Model) -> tuple[HostArray, HostArray]:
    """Rows in a random order, each as often as its weight says, and the same rows shuffled."""
    rng, (X, weight) = np.random.default_rng(0), _population(model)
    marks = (np.arange(_ROWS) + 0.5) / _ROWS * weight.sum()
    drawn = np.searchsorted(np.cumsum(weight), marks)
    return X[rng.permutation(drawn)], X[rng.permutation(drawn)]


def importances(
    models: list[Model],
    predict: Callable[[list[Model], HostArray], HostArray],
    units: Callable[[HostArray], HostArray | float],
) -> HostArray:
    """Each column's share of the mean squared change that shuffling it makes.

    For a model that is right, that change is the rise in its squared error on new rows. ``units``
    takes predictions to the variance against which each of their columns is measured. All columns
    are tried on a few rows, and then each on more in proportion to its share.
    """
    quick, (rows, donors) = list(map(_quick, models)), _probes(models[0])
    before, d = predict(quick, rows), rows.shape[1]
    unit, sums, done = units(before), np.zeros(d), np.zeros(d, dtype=int)
    # A row that keeps its value has no change to measure, so a rare level gets its share of trials.
    differs = rows != donors
    shares, n_moved = np.full(d, 1.0 / d), differs.sum(axis=0)
    for budget in _QUERIES:
        until = np.clip(done + (budget * shares).astype(int), _FEWEST, n_moved)
        for c in np.flatnonzero(until > done):
            moved = np.flatnonzero(differs[:, c])[done[c] : until[c]]
            queries = np.where(np.arange(d) == c, donors[moved], rows[moved])
            sums[c] += np.sum((predict(quick, queries) - before[moved]) ** 2 / unit)
        done, changes = until, sums * n_moved / np.maximum(until, 1)
        shares = changes / changes.sum() if changes.any() else shares
    return shares
