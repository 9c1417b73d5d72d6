"""Packed rows and float32 give what plain rows and float64 do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from sparse_gp_sklearn import SparseGPClassifier, SparseGPRegressor
from sparse_gp_sklearn._covariance import compile_kernel
from sparse_gp_sklearn._covariance.frozen import Frozen
from sparse_gp_sklearn._execution.numpy_backend import NUMPY
from sparse_gp_sklearn._prediction import rules
from sparse_gp_sklearn._search import fit

from .support import raw_table, surface
from .test_table_kernel import TABLES, compiled, draw, kernel_of, tables


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(1,), (64,), (101,), (3, 131), (2, 300)])
def test_inverses_by_halves_ignore_the_upper_triangle(shape, dtype):
    A = np.random.default_rng(0).normal(size=(*shape, shape[-1]))
    A = A @ A.mT / shape[-1] + np.eye(shape[-1])
    L = (np.linalg.cholesky(A) + np.triu(A, 1)).astype(dtype)
    inverse = NUMPY.cholesky_inverse(L)
    assert inverse.dtype == dtype
    assert_allclose(inverse, np.linalg.inv(A), atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(1,), (4, 30), (100,), (101,), (3, 160)])
def test_a_function_of_a_lower_triangle_reads_nothing_above_it(shape, dtype):
    A = np.random.default_rng(0).normal(size=(*shape, shape[-1])).astype(dtype)
    found = NUMPY.on_lower(np.square, np.where(np.tri(shape[-1], dtype=bool), A, np.nan))
    assert found.dtype == dtype
    assert_allclose(np.tril(found), np.tril(A**2), rtol=0)


@pytest.mark.parametrize("seed", range(5))
def test_squares_summed_in_float32_stay_positive_definite(seed):
    rng = np.random.default_rng(seed)
    V = rng.normal(size=(4, 500, 3)) @ rng.lognormal(0, 3, (3, 40))  # of rank three
    gram, exact = NUMPY.gram(V.astype(np.float32)), NUMPY.gram(V)
    scale = np.sqrt(np.outer(*[exact.diagonal()] * 2))
    assert_allclose(np.tril(gram / scale), np.tril(exact / scale), atol=2e-5)
    assert np.linalg.eigvalsh(gram / scale)[0] > 0


@tables
@pytest.mark.parametrize(
    ("error", "dtype", "tolerance"), [(0, float, 1e-12), (1, np.float32, 1e-4)]
)
def test_packed_rows_give_the_same_values_and_slopes(columns, error, dtype, tolerance):
    covariance, X = compiled(kernel_of(columns), len(columns)), draw(columns, (2, 30), 0)
    X[:, 1] = X[:, 0]
    packing = covariance.packing(X)
    assert packing.packed
    (K, pullback), (found, other) = covariance.within(X), packing.within(packing.pack(X), error)
    assert found.dtype == dtype
    assert_allclose(found, K, atol=tolerance)
    for width in (1, 30):
        K_bar = np.random.default_rng(0).normal(size=(2, 30, width))
        expected = pullback(K_bar) if width == 1 else pullback(K_bar).sum(1, keepdims=True)
        assert other(K_bar).shape == expected.shape
        assert_allclose(other(K_bar), expected, atol=10 * tolerance)
    assert_allclose(packing.variance(packing.pack(X))[0], covariance.variance(X)[0])


@tables
@pytest.mark.parametrize(("dtype", "tolerance"), [(float, 1e-12), (np.float32, 1e-4)])
def test_a_frozen_kernel_gives_the_same_values(columns, dtype, tolerance):
    kernel, X = 1.7 * kernel_of(columns) + WhiteKernel(0.3), draw(columns, (2, 30), 0)
    X[:, 1] = X[:, 0]
    frozen = Frozen.of(covariance := compile_kernel(kernel, np.ones(len(columns))), X)
    packed = frozen.pack(X).astype(dtype)
    lower = frozen.lower(packed, error=1.0)
    assert lower.dtype == dtype
    assert_allclose(np.tril(lower), np.tril([kernel.k1(rows) for rows in X]), atol=tolerance)
    assert_allclose(frozen.cross(*packed)[0], kernel.k1(*X), atol=tolerance)
    assert_allclose(frozen.variance(packed)[0], covariance.variance(X)[0], atol=tolerance)
    assert_allclose(frozen.noise(packed)[0], 0.3)


def test_a_frozen_kernel_leaves_float32_for_rows_far_apart():
    columns = TABLES["plain"]
    kernel, X = 1.7 * kernel_of(columns) + WhiteKernel(0.3), draw(columns, (1, 30), 0)
    X[0, :3] *= 1e30
    frozen = Frozen.of(compile_kernel(kernel, np.ones(len(columns))), X)
    lower = frozen.lower(frozen.pack(X).astype(np.float32), error=1e-4)
    assert_allclose(np.tril(lower[0]), np.tril(kernel.k1(X[0])), atol=1e-4)


def test_only_an_amplitude_times_a_table_with_constant_noise_is_frozen():
    table, X = kernel_of(columns := TABLES["plain"]), draw(TABLES["plain"], 5, 0)
    for kernel in (2.0 * table + 1.0, 2.0 * table**2, table * (WhiteKernel() + 2.0)):
        assert Frozen.of(compile_kernel(kernel, np.ones(len(columns))), X) is None


def test_float32_is_refused_where_it_would_round_too_much():
    columns = TABLES["plain"]
    covariance, X = compiled(kernel_of(columns), 1), draw(columns, (1, 30), 0)
    assert covariance.within(X, 1e-4)[0].dtype == np.float32
    assert covariance.within(X + 1e9, 1e-4)[0].dtype == np.float32
    assert covariance.within(X, 1e-7)[0].dtype == np.float64
    assert covariance.within(1e4 * X, 1e-4)[0].dtype == np.float64


def test_rows_with_a_first_gap_are_not_packed():
    for name, packs in [("plain", False), ("gapped", True)]:
        covariance = compiled(kernel_of(TABLES[name]), 1)
        assert covariance.packing(draw(TABLES[name], 20, 0, gaps=True)).packed == packs


@pytest.mark.parametrize("classify", [False, True])
def test_the_search_finds_the_same_model_in_either_precision(monkeypatch, classify):
    (table, _, y), queries = raw_table(1100), raw_table(200, seed=1)[0]

    def predictions():
        if classify:
            return SparseGPClassifier(random_state=0).fit(table, y > 0).predict_proba(queries)
        return SparseGPRegressor(random_state=0).fit(table, y).predict(queries)

    single = predictions()
    monkeypatch.setattr(fit, "ROUNDING", 0.0)
    assert 0 < np.abs(single - predictions()).max() < 0.01


@pytest.mark.parametrize(("length", "rounds"), [(0.5, True), (20.0, False)])
@pytest.mark.parametrize(("power", "block_size"), [(1.0, 1), (0.5, 1), (1.0, 50)])
def test_gradients_are_rounded_only_where_the_pseudo_points_allow(
    length, rounds, power, block_size
):
    X, y = surface(1100)
    found = []

    def optimizer(objective, x, bounds):
        found.append(objective(x))
        return x, found[-1][0]

    settings = {"power": power, "block_size": block_size, "optimize_inducing": True}
    kernel = 1.0 * RBF([length] * 2) + WhiteKernel(0.1)
    model = SparseGPRegressor(kernel, selector=X[:20], optimizer=optimizer, random_state=0)
    for tol in (1e-4, 1e-14):
        model.set_params(tol=tol, **settings).fit(X, y)
    (value, gradient), (exact_value, exact) = found
    assert value == exact_value
    assert np.any(gradient != exact) == rounds
    assert np.linalg.norm(gradient - exact) < 1e-5 * np.linalg.norm(exact)


@pytest.mark.parametrize(("noise", "rounds"), [(0.3, True), (1e-4, False)])
def test_a_large_call_rounds_only_what_the_noise_hides(monkeypatch, noise, rounds):
    rng = np.random.default_rng(0)
    X, queries = np.split(rng.uniform(-1, 1, (2540, 5)), [2500])
    y = np.sin(X.sum(axis=1)) + noise * rng.normal(size=len(X))
    model = SparseGPRegressor(random_state=0, n_neighbors=40).fit(X, y)
    exact = np.array(model.predict(queries, return_std=True))
    monkeypatch.setattr(rules, "_MUCH_WORK", 0)
    found = np.array(model.predict(queries, return_std=True))
    if rounds:
        assert 0 < np.abs((found - exact) / exact[1]).max() < 1e-3
    else:
        assert_allclose(found, exact, rtol=0, atol=1e-10)
