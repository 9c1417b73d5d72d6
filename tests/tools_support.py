"""Small fitted models for the tests of the posterior tools."""

import numpy as np

from sparse_gp_sklearn import SparseGPRegressor

from .support import KERNELS, surface

Z = surface(7, seed=1)[0]
#: The parameters of each way to predict.
REGIMES = {
    "exact": {},
    "compact": {"block_size": 1, "selector": Z},
    "compact-blocks": {"prediction": "inducing", "block_size": 12, "selector": Z},
    "block": {"prediction": "block", "block_size": 30, "selector": Z},
    "small-blocks": {"prediction": "block", "block_size": 8, "selector": Z, "power": 0.5},
    "neighbors": {"prediction": "neighbors", "block_size": 12, "n_neighbors": 9, "selector": Z},
}


def frozen(regime, kernel=KERNELS["ard"], **params):
    """A regressor that keeps its kernel as given."""
    return SparseGPRegressor(kernel, optimizer=None, random_state=0, **REGIMES[regime] | params)


def two_targets(X, y):
    return np.column_stack([100 + 30 * y, 0.1 * X[:, 1] - 0.01 * y])
