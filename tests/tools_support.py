"""Small fitted models for the tests of the posterior tools."""

from functools import cache

import numpy as np
import pandas as pd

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


#: The same for the default kernel, which chooses its own pseudo-points.
TABLE_REGIMES = {
    "exact": {},
    "compact": {"block_size": 1, "n_inducing": 16, "optimize_inducing": False},
    "neighbors": {"block_size": 40, "n_inducing": 16, "n_neighbors": 20},
}


def table(n, seed=0):
    """Numbers, gaps, whole numbers, and a small and a large category, all of which matter."""
    rng = np.random.default_rng(seed)
    (x, gappy), floor = rng.uniform(-2, 2, (2, n)), rng.integers(12, size=n)
    kind, shop = rng.integers(3, size=n), rng.integers(20, size=n)
    y = np.sin(2 * x) * (1 + 0.3 * kind) + 0.5 * gappy + 0.4 * np.sin(floor**2) + np.cos(shop**2)
    columns = {"x": x, "gappy": np.where(rng.uniform(size=n) < 0.25, np.nan, gappy)}
    columns |= {"floor": 1.0 * floor, "kind": np.array(list("abc"))[kind]}
    columns["shop"] = [f"shop {number}" for number in shop]
    return pd.DataFrame(columns), y + 0.1 * rng.standard_normal(n)


def table_queries():
    """With new levels, a gap where there was none, and a value between whole numbers."""
    queries = table(12, seed=1)[0]
    queries.loc[0, "kind"], queries.loc[1, "shop"] = "new", "new"
    queries.loc[2, "x"], queries.loc[3, "floor"], queries.loc[4, "floor"] = np.nan, np.nan, 2.4
    return queries


@cache
def table_model(regime):
    """Fitted once, so a test that changes it takes a copy."""
    return SparseGPRegressor(random_state=0, **TABLE_REGIMES[regime]).fit(*table(160))
