"""What the tests of memory maps and of Dask share."""

import numpy as np
from numpy.testing import assert_allclose

from sparse_gp_sklearn import SparseGPRegressor

from .support import KERNELS, surface
from .test_objective import objective_at_start

N = 600
X, y = surface(N)
# With one copy, a sample of N - 1 holds every row, and so gives y the same shift and scale.
X[101], y[101] = X[100], y[100]
TARGETS = np.column_stack([5 + 3 * y, X[:, 0] ** 2])
Z, QUERIES = surface(7, seed=1)[0], surface(25, seed=2)[0]
#: Blocks of ten, none of which spans two partitions of a hundred rows.
PER_ROW = {
    "sample_weight": np.where(np.arange(N) < 100, 0, np.arange(N) % 3),
    "sample_noise": np.linspace(0, 0.4, N),
    "blocks": np.char.add("site ", (np.arange(N) // 10).astype(str)),
}
CASES = [("pep", 0), ("pep", 0.5), ("generative", 1), ("tight", 0)]


def fixed(**params):
    settled = {"selector": Z, "optimizer": None, "prediction": "inducing", "random_state": 0}
    return SparseGPRegressor(KERNELS["ard"], **settled | params)


def searched(**params):
    settled = {"n_inducing": 12, "prediction": "inducing", "tol": 1e-2, "random_state": 0}
    return SparseGPRegressor(**settled | params)


def objective(X, y, fit=None, **params):
    """x, the value and the gradient, as a callable optimizer sees them, in one vector."""
    params = {"prediction": "inducing", "normalize_y": True} | params
    return np.hstack(objective_at_start(KERNELS["ard"], X, y, Z, fit, **params))


def summary(model):
    return np.hstack(
        [
            model.log_marginal_likelihood_value_,
            model.noise_variance_,
            model.block_size_,
            np.ravel(model.predict(QUERIES, return_std=True)),
        ]
    )


def assert_same_model(found, expected, tolerance=1e-9):
    assert_allclose(summary(found), summary(expected), rtol=tolerance, atol=tolerance)


def shrink_limits(monkeypatch, sample=N - 1, partition=100):
    """Make small data count as large."""
    monkeypatch.setattr("sparse_gp_sklearn._sources.SAMPLE_ROWS", sample)
    monkeypatch.setattr("sparse_gp_sklearn._sources._SAMPLE_EACH", 1)
    monkeypatch.setattr("sparse_gp_sklearn._inputs.PARTITION_ROWS", partition)
