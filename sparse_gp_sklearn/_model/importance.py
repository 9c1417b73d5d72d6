"""How much a model's predictions depend on each column."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._execution.backend import HostArray
from .model import Model

#: Predictions in all, and the fewest and the most rows that each column is shuffled on.
_QUERIES, _ROWS = 20_000, (64, 1000)


def importances(model: Model, predict: Callable[[HostArray], HostArray]) -> HostArray:
    """Each column's share of the mean squared change that shuffling it makes.

    For a model that is right, that change is the rise in its squared error on new rows. One that
    keeps no rows is probed at its pseudo-points.
    """
    rng, X = np.random.default_rng(0), model.rows.X if model.rows.size else model.selection.Z
    d = X.shape[1]
    order = np.resize(rng.permutation(len(X)), np.clip(_QUERIES // d, *_ROWS))
    rows, donors = X[order], X[rng.permutation(order)]
    before = predict(rows)
    changes = np.array(
        [
            np.mean((predict(np.where(np.arange(d) == c, donors, rows)) - before) ** 2)
            for c in range(d)
        ]
    )
    return np.asarray(changes / changes.sum()) if changes.any() else np.full(d, 1.0 / d)
