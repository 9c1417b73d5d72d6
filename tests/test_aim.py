"""The objective that prices the errors of rows left out, and what the default model gains by it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel
from sklearn.gaussian_process.kernels import ConstantKernel as C

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn._covariance import compile_kernel
from sparse_gp_sklearn._execution.chunks import Engine, Rows
from sparse_gp_sklearn._execution.numpy_backend import NUMPY
from sparse_gp_sklearn._execution.threads import Workers
from sparse_gp_sklearn._inference.errors import evaluate_with_errors
from sparse_gp_sklearn._inference.prior import Prior

from .test_table_kernel import differences

KERNEL = C(1.3) * Matern([0.8, 1.7], nu=1.5) + C(0.2) * RBF(3.0) + WhiteKernel(0.1)


def by_refitting(kernel, X, y, weight, price):
    """One block's objective, with each row predicted from a solve on the others."""
    K = kernel.k1(X) + np.diag(kernel.k2.noise_level / weight)
    value = multivariate_normal(cov=K).logpdf(y)
    for i, rest in enumerate(~np.eye(len(y), dtype=bool)):
        mean = K[i, rest] @ np.linalg.solve(K[np.ix_(rest, rest)], y[rest])
        value -= 0.5 * price[i] * (y[i] - mean) ** 2
    return value


@pytest.mark.parametrize("sizes", [(5, 5, 7), (30, 30)])
@pytest.mark.parametrize("seed", range(2))
def test_the_value_and_gradient_match_refits(sizes, seed):
    rng, n = np.random.default_rng(seed), sum(sizes)
    X, y, labels = rng.normal(size=(n, 2)), rng.normal(size=n), np.repeat(range(len(sizes)), sizes)
    weight, price, zeros = rng.uniform(0.5, 2, n), rng.uniform(0, 3, n), np.zeros(n)
    rng.shuffle(labels)

    def oracle(theta):
        kernel, blocks = KERNEL.clone_with_theta(theta), [labels == b for b in range(len(sizes))]
        return sum(by_refitting(kernel, X[b], y[b], weight[b], price[b]) for b in blocks)

    rows = Rows(X, y[:, None], weight, zeros, zeros, zeros)
    data = Engine(NUMPY, Workers()).chunks(rows, labels, 0)
    found = evaluate_with_errors(
        Prior.build(compile_kernel(KERNEL, np.ones(2)), X[:0]), data, price
    )
    assert_allclose(found.value, oracle(KERNEL.theta))
    assert_allclose(found.theta_bar, differences(oracle, KERNEL.theta), rtol=1e-5, atol=1e-6)
    assert np.linalg.eigvalsh(found.information).min() > 0


def test_rows_that_follow_the_model_keep_their_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (600, 2))
    y = np.linalg.cholesky(RBF(1.0)(X) + 0.2**2 * np.eye(600)) @ rng.normal(size=600)
    assert_allclose(SparseGPRegressor(random_state=0).fit(X, y).noise_variance_, 0.04, rtol=0.2)


def test_a_forecast_carries_on_a_cycle_that_grows():
    rng, day = np.random.default_rng(0), np.arange(1100)
    f = (1 + day / 300) * (day % 7 > 4) + day / 500
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=len(day))})
    model = SparseGPRegressor(random_state=0).fit(table[:800], f[:800] + rng.normal(0, 0.2, 800))
    assert np.sqrt(np.mean((model.predict(table[800:]) - f[800:]) ** 2)) < 0.1


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("shape", [np.sin, np.abs])
def test_noise_that_varies_leaves_no_spikes_in_the_mean(shape, d):
    rng = np.random.default_rng(d)
    X, queries = rng.uniform(-2, 2, (2, 1500, d))
    y = shape(X[:, 0]) + rng.normal(0, np.where(X[:, 0] > 0, 0.4, 0.02))
    errors = SparseGPRegressor(random_state=0).fit(X, y).predict(queries) - shape(queries[:, 0])
    assert np.abs(errors).max() < 0.2
