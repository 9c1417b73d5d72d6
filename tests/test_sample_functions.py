"""sample_functions, against the kernel and Monte Carlo estimates of predict."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import eye_array
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, RationalQuadratic, WhiteKernel

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn._covariance import compile_kernel
from sparse_gp_sklearn._covariance.basis import Basis
from sparse_gp_sklearn._covariance.spectral import random_features
from sparse_gp_sklearn._geometry import GAP, UNSEEN
from sparse_gp_sklearn.kernels import Periodic, TableKernel

from .support import KERNELS, surface
from .tools_support import REGIMES, frozen, table_model, table_queries, two_targets

X, y = surface(60)
QUERIES = 1.3 * surface(12, seed=2)[0]
REFUSED = {"power": "Exponentiation by 0.5", "pairwise": "PairwiseKernel", "custom": "Cauchy"}
SUPPORTED = {name: kernel for name, kernel in KERNELS.items() if name not in REFUSED} | {
    "polynomial": DotProduct(0.5) ** 3,
    "sharp": Periodic(0.009, 300.0),
}


def check_moments(model, queries, n_samples=1500):
    mean, std = model.predict(queries, return_std=True, include_noise=False)
    draws = model.sample_functions(n_samples, 0)(queries)
    assert draws.shape == (*mean.shape, n_samples)
    assert np.all(np.abs(draws.mean(axis=-1) - mean) < 0.1 * std)
    assert_allclose(draws.std(axis=-1), std, rtol=0.1)
    return draws


def check_features(kernel, rows):
    covariance = compile_kernel(kernel, np.ones(rows.shape[1]))
    terms = random_features(covariance, rows[0], 20_000, np.random.RandomState(0))
    features = np.hstack([term(rows, eye_array(term.width, format="csr")) for term in terms])
    K = kernel(rows, rows.copy())
    scale = np.sqrt(np.outer(np.diag(K), np.diag(K)))
    assert_allclose(features @ features.T / scale, K / scale, atol=0.03)


@pytest.mark.parametrize("name", SUPPORTED)
def test_features_reproduce_the_kernel(name):
    check_features(SUPPORTED[name], QUERIES)


def test_features_reproduce_each_term_of_the_table_kernel():
    columns = [
        {"unit": (0.0, 1.0), "line": (-3.0, 3.0, 1.0), "knots": (-2.0, 0.0, 2.0), "rank": True},
        {"unit": (0.0, 2.0), "gaps": True},
        {"unit": (0.0, 300.0), "cycles": ((7.0, 2),)},
        {"levels": 3},
        {"levels": 40, "means": tuple(np.linspace(-1, 1, 40))},
    ]
    choices = [[-1, 0.2, 0.3, GAP], [0, 0.4, 1, GAP], [0, 3, 365], [0, 2, UNSEEN], [0, 7, UNSEEN]]
    rng, count = np.random.default_rng(0), len(Basis(columns).terms)
    rows = np.column_stack([rng.choice(values, 30) for values in choices])
    for term in range(count):
        share = np.where(np.arange(count) == term, 1.0, 1e-3)
        roughness = np.where(np.arange(2) == term % 3, 30.0, 0.05)
        check_features(2.0 * TableKernel(columns, [1, 2, 300, 1, 1], share, roughness), rows)


def test_features_need_no_coordinates():
    kernel = TableKernel([{"levels": 40}], [1.0], np.ones(3), np.ones(2))
    check_features(kernel, np.arange(-1.0, 9)[:, None])


@pytest.mark.parametrize("regime", ["exact", "compact", "neighbors"])
def test_draws_on_a_table_have_the_predicted_moments(regime):
    check_moments(table_model(regime), table_queries())


@pytest.mark.parametrize("n_features", [1, 3])
def test_draws_of_the_default_kernel_keep_their_spread_with_little_noise(n_features):
    rows = np.random.default_rng(0).uniform(-2, 2, (70, n_features))
    model = SparseGPRegressor(noise_variance=1e-8, random_state=0)
    model.fit(rows[:60], np.sin(rows[:60]).sum(axis=1))
    check_moments(model, 1.1 * rows[60:])


@pytest.mark.parametrize("regime", REGIMES)
def test_draws_have_the_predicted_moments(regime):
    targets = two_targets(X, y)
    model = frozen(regime).fit(X, targets, sample_weight=1 + np.arange(60) % 3)
    draws = check_moments(model, QUERIES)
    cov = model.predict(QUERIES, return_cov=True, include_noise=False)[1][..., 0]
    std = np.sqrt(np.diag(cov))
    assert_allclose(np.corrcoef(draws[:, 0]), cov / np.outer(std, std), atol=0.1)
    assert abs(np.corrcoef(draws[0])[0, 1]) < 0.1


@pytest.mark.parametrize(
    "signal",
    [RBF(), Matern(nu=0.5), Matern(nu=2.5), RationalQuadratic(), Periodic(1.0, 7.0) * RBF(9)],
)
def test_dense_rows_with_little_noise_leave_the_right_spread(signal):
    rows = np.linspace(0, 5, 150)[:, None]
    model = frozen("exact", signal + WhiteKernel(1e-8)).fit(rows + 1e9, np.sin(rows[:, 0]))
    check_moments(model, 1e9 + np.linspace(0.01, 6, 9)[:, None])


@pytest.mark.parametrize("regime", ["exact", "compact", "small-blocks", "neighbors"])
def test_a_draw_is_one_fixed_function(regime):
    model = frozen(regime).fit(X, y)
    functions = model.sample_functions(3, 0)
    values = functions(QUERIES)
    assert_array_equal(model.sample_functions(3, 0)(QUERIES), values)
    assert not np.allclose(model.sample_functions(3, 1)(QUERIES), values)
    model.partial_fit(X[:5], y[:5] + 9)
    assert_allclose(functions(QUERIES[4:5]), values[4:5], atol=1e-10)
    assert_allclose(pickle.loads(pickle.dumps(functions))(QUERIES[::-1]), values[::-1], atol=1e-10)


@pytest.mark.parametrize(("name", "message"), REFUSED.items())
def test_other_kernels_are_refused_by_name(name, message):
    with pytest.raises(ValueError, match=f"{message}.*sample_y"):
        frozen("exact", KERNELS[name]).fit(X, y).sample_functions()


def test_bad_requests_are_refused():
    with pytest.raises(NotFittedError):
        frozen("exact").sample_functions()
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = frozen("exact").fit(frame, y)
    with pytest.raises(ValueError, match="n_samples must be"):
        model.sample_functions(0)
    with pytest.raises(ValueError, match="fewer draws"):
        model.sample_functions(10**9)
    with pytest.raises(ValueError, match="feature names"):
        model.sample_functions()(frame[["b", "a"]])
