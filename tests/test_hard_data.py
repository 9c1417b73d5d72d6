"""Kinds of data on which a plain search, or a plain Gaussian noise, goes wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, DotProduct, ExpSineSquared
from sklearn.linear_model import LassoCV
from sklearn.metrics import log_loss
from sklearn.metrics import root_mean_squared_error as rmse

from sparse_gp_sklearn import SparseGPClassifier, SparseGPRegressor, predict_interval

from .support import surface, truth

QUERIES, NEW_TARGETS = surface(600, seed=1, noise=0.3)


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def fit(X, y, kernel=None, **params):
    return SparseGPRegressor(kernel, random_state=0, **params).fit(X, y)


def covered(model, X, y):
    low, high = predict_interval(model, X, coverage=0.95)
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize(("n", "d", "noise"), [(90, 40, 1.0), (120, 200, 0.3)])
def test_a_few_columns_of_a_wide_table_are_found_nearly_as_by_the_lasso(rng, n, d, noise):
    X = rng.normal(size=(n + 400, d))
    f = X[:, [4, 17, 31]] @ [1.0, -1.2, 0.9]
    y = f + rng.normal(0, noise, len(X))
    model, lasso = fit(X[:n], y[:n]), LassoCV(cv=3, tol=1e-2).fit(X[:n], y[:n])
    assert rmse(model.predict(X[n:]), f[n:]) < 2 * rmse(lasso.predict(X[n:]), f[n:])
    assert covered(model, X[n:], y[n:]) > 0.85


@pytest.mark.parametrize("params", [{"warm_start": True}, {"n_restarts_optimizer": 1}])
def test_more_search_does_not_overfit(rng, params):
    X = rng.normal(size=(500, 20))
    f = X @ rng.normal(0, 0.2, 20)
    y = f[:100] + rng.normal(0, 0.3, 100)
    model = fit(X[:100], y)
    first = rmse(model.predict(X[100:]), f[100:])
    model.set_params(**params).fit(X[:100], y)
    assert rmse(model.predict(X[100:]), f[100:]) < 1.15 * first


def test_few_even_rows_do_not_pass_for_free_of_noise(rng):
    x, between = np.linspace(0, 16, 20)[:, None], rng.uniform(0, 16, (300, 1))

    def noisy(x):
        return np.cos(x[:, 0]) + rng.normal(0, 0.1, len(x))

    cover = [covered(fit(x, noisy(x)), between, noisy(between)) for _ in range(12)]
    assert np.mean(cover) > 0.88
    assert min(cover) > 0.55


def test_a_burst_in_a_long_series_is_found(rng):
    def f(t):
        return np.cos(t / 40) + 2 * (abs(t - 170) < 1.5) * np.sin(4 * np.pi * t)

    t, burst = rng.uniform(0, 400, 20_000), rng.uniform(168.5, 171.5, 300)
    model = fit(t[:, None], f(t) + rng.normal(0, 0.1, len(t)))
    assert rmse(model.predict(burst[:, None]), f(burst)) < 0.3
    assert covered(model, burst[:, None], f(burst) + rng.normal(0, 0.1, 300)) > 0.8


def test_a_code_in_much_of_a_column_does_not_spoil_its_real_values(rng):
    X, y = surface(500, noise=0.3)
    X[rng.random(500) < 0.4, 0] = -999
    model = fit(X, y)
    assert rmse(model.predict(QUERIES), truth(QUERIES)) < 0.2
    assert covered(model, QUERIES, NEW_TARGETS) > 0.9


def test_a_linear_kernel_extrapolates_from_calendar_years(rng):
    years = np.linspace(1960, 2045, 170)[:, None]
    f = 0.6 * (years[:, 0] - 1960) + 2 * np.cos(years[:, 0] / 2)
    y = f + rng.normal(size=170)
    model = fit(years[:120], y[:120], 1.0 * DotProduct() + 1.0 * RBF(3.0))
    assert rmse(model.predict(years[120:]), f[120:]) < 3
    assert covered(model, years[120:], y[120:]) > 0.7


@pytest.mark.parametrize("period", [2.7, 9.4])
def test_an_unknown_period_is_found(rng, period):
    t, later = rng.uniform(0, 50, (120, 1)), np.linspace(50, 70, 100)[:, None]
    y = np.cos(2 * np.pi * t[:, 0] / period) + rng.normal(0, 0.2, 120)
    model = fit(t, y, 1.0 * ExpSineSquared())
    assert rmse(model.predict(later), np.cos(2 * np.pi * later[:, 0] / period)) < 0.2


def test_new_stations_get_the_field_and_honest_intervals(rng):
    """Each station has an offset of its own, which is no detail of the map."""
    X = np.c_[rng.uniform(-2, 2, (90, 2)).repeat(20, axis=0), np.tile(np.arange(20), 90)]
    field = truth(X / 2) + np.sin(X[:, 2] / 3)
    y = field + rng.normal(0, 0.3, 90).repeat(20) + rng.normal(0, 0.2, len(X))
    model = fit(X[:900], y[:900])
    assert rmse(model.predict(X[900:]), field[900:]) < 0.3
    assert covered(model, X[900:], y[900:]) > 0.88


def test_classes_in_small_patches_are_found(rng):
    X = rng.random((3000, 2))
    y = np.sin(24 * X[:, 0] + 2 * X[:, 1]) + np.cos(22 * X[:, 1]) > rng.normal(0, 0.2, len(X))
    model = SparseGPClassifier(random_state=0).fit(X[:2500], y[:2500])
    assert log_loss(y[2500:], model.predict_proba(X[2500:])) < 0.3


def test_intervals_follow_noise_that_varies(rng):
    x = rng.uniform(0, 1, (4600, 1))
    y = np.cos(5 * x[:, 0]) + (0.03 + x[:, 0] ** 2) * rng.normal(size=len(x))
    model = fit(x[:600], y[:600])
    for band in np.array_split(600 + np.argsort(x[600:, 0]), 4):
        assert 0.88 < covered(model, x[band], y[band]) < 0.995


@pytest.mark.parametrize("kind", ["one code", "many typos"])
def test_gross_errors_in_the_target_do_little_harm(rng, kind):
    X, y = surface(400, noise=0.3)
    y[:1] += -9999 * (kind == "one code")
    y[:12] += rng.normal(0, 30, 12) * (kind == "many typos")
    model = fit(X, y)
    assert rmse(model.predict(QUERIES), truth(QUERIES)) < 0.13  # clean targets give 0.05 to 0.09
    assert covered(model, QUERIES, NEW_TARGETS) > 0.9


def test_a_forecast_from_dates_has_the_week_the_year_and_the_holidays(rng):
    when = pd.date_range("2015-01-01", "2021-12-31")
    days = when.to_numpy().astype("datetime64[D]")
    holiday = np.isin(100 * when.month + when.day, [101, 501, 1225])
    f = 10 + 2.0 * np.is_busday(days) + np.sin(2 * np.pi * days.astype(int) / 365.25) - 4 * holiday
    X, past = pd.DataFrame({"when": when}), when.year < 2021
    y = f + rng.normal(0, 0.3, len(f))
    model = fit(X[past], y[past])
    error = model.predict(X[~past]) - f[~past]
    assert np.sqrt(np.mean(error**2)) < 0.25
    assert np.abs(error[holiday[~past]]).max() < 1.5
    assert covered(model, X[~past], y[~past]) > 0.88


def test_a_simulator_is_emulated_to_many_digits_with_honest_doubt(rng):
    X = rng.random((700, 4))
    f = np.exp(X[:, 0] * X[:, 1]) * np.cos(2 * X[:, 2]) + X[:, 3] ** 2
    model = fit(X[:200], f[:200])
    assert rmse(model.predict(X[200:]), f[200:]) < 2e-3 * f.std()
    assert_allclose(model.predict(X[:200]), f[:200], atol=1e-3 * f.std())
    assert covered(model, X[200:], f[200:]) > 0.8


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_differences_of_predictions_are_smooth_on_nearly_polynomial_data(rng, noise):
    """Such data draws the amplitude and the length scales up, until rounding shows."""
    X, queries, h = rng.uniform(-1, 1, (150, 2)), rng.uniform(-0.8, 0.8, (50, 2)), 1e-5
    model = fit(X, X[:, 0] ** 2 - X[:, 0] * X[:, 1] + rng.normal(0, noise, 150))
    up, down = (model.predict(queries + np.array([step, 0])) for step in (h, -h))
    assert_allclose((up - down) / (2 * h), model.predict_gradient(queries)[:, 0], atol=2e-3)
    assert_allclose((up - down) / (2 * h), queries @ [2, -1], atol=0.02)
