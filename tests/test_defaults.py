"""With no arguments, on data as users hold it: accurate, calibrated and free of warnings."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import kernels as sk

from sparse_gp_sklearn import SparseGPRegressor

from .support import surface, truth

N, N_TEST = 250, 500
REGIMES = {"local": {}, "compact": {"block_size": 1, "n_inducing": 40, "tol": 1e-3}}


def check_fit(X, f, limit, noise=0.1, n=N, **params):
    """Fit the first rows; on the others, recover f and cover new observations."""
    y = f + noise * np.random.default_rng(5).standard_normal(len(f))
    model = SparseGPRegressor(random_state=0, **params).fit(X[:n], y[:n])
    mean, std = model.predict(X[n:], return_std=True)
    assert np.sqrt(np.mean((mean - f[n:]) ** 2)) < limit
    assert np.all(np.isfinite(std) & (std > 0))
    if noise:
        assert 0.88 < np.mean(np.abs(mean - y[n:]) < 1.96 * std) < 0.995
    return model


X0 = surface(N + N_TEST)[0]
F0 = truth(X0)
ROW = np.arange(len(X0))
EXTRA = np.random.default_rng(1).standard_normal((len(X0), 15))
LEVEL = np.minimum(ROW % 11, 3)
#: Inputs, the true function, and about twice the error of a good fit.
CASES = {
    "time stamps": (np.c_[1.8e9 + 4e4 * X0[:, 0], X0[:, 1]], F0, 0.08),
    "mixed units": (X0 * [1e-6, 1e7], F0, 0.08),
    "large target": (X0, F0 + 1e10, 0.08),
    "constant column": (np.c_[X0, np.full(len(X0), 0.1)], F0, 0.08),
    "collinear columns": (np.c_[X0, 3 - X0[:, 0], X0.sum(axis=1)], F0, 0.08),
    "irrelevant columns": (np.c_[EXTRA, X0], F0, 0.1),
    "categories": (np.c_[X0[:, 0], np.eye(4)[LEVEL]], np.sin(X0[:, 0]) + LEVEL % 2, 0.07),
    "outlier": (np.where(ROW[:, None] == 9, -9999999.0, X0), F0, 0.08),
    "long tail": (np.exp(1.3 * EXTRA[:, :1]), np.tanh(np.exp(1.3 * EXTRA[:, 0]) / 2), 0.08),
    "far clusters": (X0 + 1e4 * (ROW % 2)[:, None], F0, 0.12),
    "one split column": (X0 + [1e4, 0] * (ROW % 2)[:, None], F0, 0.12),
    "replicates": (X0[ROW % 30], F0[ROW % 30], 0.07),
    "three values": (ROW[:, None] % 3, (ROW % 3 - 1.0) ** 2, 0.03),
    "fast waves": (X0[:, :1], np.sin(25 * X0[:, 0]), 0.12),
    "straight line": (X0, X0 @ [2.0, -1.0], 0.03),
    "no signal": (X0, 0 * F0, 0.03),
}


@pytest.mark.parametrize("case", CASES)
def test_hard_but_ordinary_tables(case):
    check_fit(*CASES[case])


@pytest.mark.parametrize("case", CASES)
def test_hard_but_ordinary_tables_in_the_compact_regime(case):
    X, f, limit = CASES[case]
    check_fit(X, f, 1.5 * limit, block_size=1, n_inducing=60, tol=1e-3)


@pytest.mark.parametrize("case", ["time stamps", "outlier", "far clusters", "replicates"])
def test_hard_but_ordinary_tables_with_blocks_and_neighbors(case):
    check_fit(*CASES[case], block_size=80, n_inducing=20, n_neighbors=60)


@pytest.mark.parametrize(
    "params",
    [{}, {"noise_variance": 0}, {"block_size": 80}, {"block_size": 1, "power": 0, "tol": 1e-2}],
)
def test_noise_free_targets_are_interpolated(params):
    check_fit(X0, F0, 2e-3, noise=0, **params)


def test_copied_rows_are_not_mistaken_for_a_wild_function():
    X, y = surface(100)
    model = SparseGPRegressor(random_state=0).fit(np.tile(X, (3, 1)), np.tile(y, 3))
    assert np.std(model.predict(X0) - F0) < 0.2


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize(
    ("X", "y"),
    [
        (X0[:1], [4.2]),
        (X0[:30], np.full(30, 4.2)),
        (np.ones((30, 2)), 4.2 + np.tile([-1.0, 1.0], 15)),
    ],
)
def test_data_with_nothing_to_learn_gives_the_mean(X, y, regime):
    model = SparseGPRegressor(**REGIMES[regime]).fit(X, y)
    mean, std = model.predict(X0[:5], return_std=True)
    assert_allclose(mean, 4.2)
    assert np.all(np.isfinite(std) & (std > 0))
    assert np.isfinite(model.sample_y(X0[[0, 0, 1]], include_noise=False)).all()


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize("kernel", [sk.RBF(), sk.Matern(nu=2.5) * 1.0, sk.RationalQuadratic()])
def test_a_bare_kernel_copes_with_noisy_unscaled_data(kernel, regime):
    check_fit(3000 * X0, 500 * F0 + 1e4, 60, noise=50, kernel=kernel, **REGIMES[regime])


def test_a_composite_kernel_separates_trend_and_season():
    t = 1990 + np.arange(300) / 12
    f = 350 + 1.5 * (t - 1990) + 0.01 * (t - 1990) ** 2 + 3 * np.sin(2 * np.pi * t)
    season = 2.0**2 * sk.RBF(100.0) * sk.ExpSineSquared(1.0, 1.0, periodicity_bounds="fixed")
    kernel = (
        50.0**2 * sk.RBF(50.0) + season + 0.5**2 * sk.RationalQuadratic() + sk.WhiteKernel(0.01)
    )
    check_fit(t[:, None], f, 0.3, noise=0.3, kernel=kernel)


def test_an_interaction_among_many_irrelevant_columns_is_found():
    X = np.random.default_rng(0).uniform(-2, 2, (8500, 40))
    model = check_fit(X, X[:, 5] * X[:, 11] * X[:, 32] / 1.5, 0.1, noise=0.3, n=8000)
    assert set(np.argsort(model.kernel_.k1.k2.length_scale)[:3]) == {5, 11, 32}


def test_a_wide_table_shares_one_length_scale_unless_few_columns_matter():
    X = np.random.default_rng(0).standard_normal((900, 60))
    dense = check_fit(X, X.sum(axis=1) / 60**0.5, 0.35, noise=0.5, n=300).kernel_.k1.k2
    assert np.ptp(np.log(dense.length_scale)) < 1
    sparse = check_fit(X, np.sin(2 * X[:, 7]), 0.1, n=300).kernel_.k1.k2
    assert np.argmin(sparse.length_scale) == 7


def test_detail_that_a_thin_sample_cannot_see_is_found():
    x = np.random.default_rng(0).uniform(0, 3000, (30_500, 1))
    check_fit(x, np.sin(6 * x[:, 0]), 0.15, n=30_000)


def test_smoothness_follows_the_data():
    """Between two known steps of a random walk, the best guess is their mean."""
    x, walks = np.arange(401.0)[:, None], np.random.default_rng(0).normal(size=(4, 401)).cumsum(1)
    models = [SparseGPRegressor(random_state=0).fit(x[::2], walk[::2]) for walk in walks]
    mean, std = np.swapaxes([model.predict(x[1::2], return_std=True) for model in models], 0, 1)
    best = np.std(0.5 * (walks[:, :-1:2] + walks[:, 2::2]) - walks[:, 1::2])
    assert np.std(mean - walks[:, 1::2]) < 1.1 * best
    assert 0.7 * best < std.mean() < 1.5 * best
    check_fit(X0, F0, 2e-3, noise=0, n=200)


def test_a_simple_function_gets_few_pseudo_points_and_neighbors():
    x = surface(3500)[0][:, :1]
    assert check_fit(x, np.sin(2 * x[:, 0]), 0.02, n=3000).n_neighbors_ < 60
    assert check_fit(x, np.sin(2 * x[:, 0]), 0.02, n=3000, kernel=1.0 * sk.RBF()).n_inducing_ < 60


SMALL = surface(70, seed=3)
MODES = st.sampled_from([{}, {"block_size": 25, "n_inducing": 8, "n_neighbors": 20}])
SCALES = st.floats(-6, 6).map(lambda power: 10.0**power)
SHIFTS = st.floats(-1e4, 1e4)


def predictions(X, y, queries, mode, **arguments):
    model = SparseGPRegressor(random_state=0, **mode).fit(X, y, **arguments)
    return np.array(model.predict(queries, return_std=True))


@settings(max_examples=8)
@given(scale=SCALES, shift=SHIFTS, column=st.integers(0, 1), mode=MODES)
def test_the_units_of_a_column_change_nothing(scale, shift, column, mode):
    X, queries = SMALL[0].copy(), X0[:20].copy()
    for rows in (X, queries):
        rows[:, column] = scale * (rows[:, column] + shift)
    expected = predictions(*SMALL, X0[:20], mode)
    assert_allclose(predictions(X, SMALL[1], queries, mode), expected, atol=1e-5)


@settings(max_examples=8)
@given(scale=SCALES, shift=SHIFTS, sign=st.sampled_from([-1, 1]), mode=MODES)
def test_predictions_follow_the_units_of_the_target(scale, shift, sign, mode):
    mean, std = predictions(SMALL[0], sign * scale * (SMALL[1] + shift), X0[:20], mode)
    expected = predictions(*SMALL, X0[:20], mode)
    assert_allclose([sign * mean / scale - shift, std / scale], expected, atol=1e-5)


@settings(max_examples=8)
@given(seed=st.integers(0, 99), mode=MODES | st.just(REGIMES["compact"] | {"n_inducing": 8}))
def test_weights_equal_repetition_in_any_order(seed, mode):
    (X, y), rng = SMALL, np.random.default_rng(seed)
    weight = rng.integers(0, 4, len(X))
    index = rng.permutation(np.repeat(np.arange(len(X)), weight))
    expected = predictions(X[index], y[index], X0[:20], mode)
    assert_allclose(predictions(X, y, X0[:20], mode, sample_weight=weight), expected, atol=1e-8)


@pytest.mark.parametrize(
    "convert", [np.int32, np.float32, np.asfortranarray, pd.DataFrame, np.ndarray.tolist]
)
def test_any_container_and_dtype_gives_the_same_model(convert):
    X, y = (np.round(100 * array) for array in SMALL)
    expected = predictions(X, y, X[:9] + 1, {})
    assert_array_equal(predictions(convert(X), convert(y), convert(X[:9] + 1), {}), expected)


@pytest.mark.parametrize("seed", range(5))
def test_a_plane_is_fitted_almost_as_well_as_by_least_squares(seed):
    X = np.random.default_rng(seed).uniform(-2, 2, (1300, 3))
    check_fit(X, X @ [0.5, 0.6, -0.3], 0.015, n=800)  # least squares errs by about 0.007
