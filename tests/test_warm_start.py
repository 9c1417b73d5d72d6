"""Warm starts and restarts do something, never harm, and cost little where nothing has changed."""

from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn._search import schedule, stage
from sparse_gp_sklearn._search.race import Estimate

from .support import KERNELS, surface, truth

X, y = surface(220)
QUERIES = surface(100, seed=1)[0]
SMALL = {"n_inducing": 12, "tol": 0.01, "random_state": 0}


def error(model):
    return np.std(model.predict(QUERIES) - truth(QUERIES))


@pytest.mark.parametrize("kernel", [None, KERNELS["ard"]])
@pytest.mark.parametrize("params", [{}, {"block_size": 1}])
def test_only_the_same_rows_or_a_few_ordinary_ones_skip_the_search(kernel, params):
    first = SparseGPRegressor(kernel, **SMALL, **params).fit(X[:200], y[:200])

    def after(model, n, y=y, **changes):
        return deepcopy(model).set_params(warm_start=True, **changes).fit(X[:n], y[:n])

    same, second = after(first, 200, n_jobs=1), after(first, 201)
    assert same.n_iter_ == second.n_iter_ == 0
    assert_allclose(same.predict(QUERIES, True), first.predict(QUERIES, True), atol=1e-9)
    assert_array_equal(second.inducing_points_, first.inducing_points_)
    assert second.kernel_ == first.kernel_
    assert second.log_marginal_likelihood() != first.log_marginal_likelihood()

    assert after(second, 205).n_iter_
    assert after(first, 200, y[::-1]).n_iter_
    assert after(first, 201, y + 3.0 * (np.arange(220) >= 200)).n_iter_
    assert after(first, 201, n_inducing=5).n_inducing_ == 5


def test_a_warm_start_leaves_a_poor_first_fit():
    model = SparseGPRegressor(warm_start=True, random_state=0).fit(X[:30], y[::-1][:30])
    cold = SparseGPRegressor(random_state=0).fit(X[:120], y[:120])
    assert error(model.fit(X[:120], y[:120])) < 1.1 * error(cold)


def test_a_warm_start_carries_the_default_kernel_to_other_rows():
    model = SparseGPRegressor(random_state=0).fit(X[:100], y[:100])
    scales = model.kernel_.k1.k2.length_scale
    model.set_params(warm_start=True, optimizer=None).fit(X[100:], y[100:])
    assert_allclose(model.kernel_.k1.k2.length_scale, scales, rtol=0.3)
    assert error(model) < 0.7 * error(model.set_params(warm_start=False).fit(X[100:], y[100:]))


@pytest.mark.parametrize("params", [{"warm_start": True}, {"n_restarts_optimizer": 2}])
def test_a_warm_start_or_a_restart_wins_where_the_usual_start_is_stuck(monkeypatch, params):
    model = SparseGPRegressor(random_state=0).fit(X[:100], y[:100])

    def stuck(search, name, problem, entrants, slack):
        candidate = entrants[0].candidate.at(np.zeros_like(entrants[0].candidate.theta))
        return [Estimate(candidate, problem.value(candidate.theta))]

    for module in (stage, schedule):
        monkeypatch.setattr(module, "heat", stuck)
    cold = error(deepcopy(model).fit(X[100:], y[100:]))
    assert error(model.set_params(**params).fit(X[100:], y[100:])) < 0.6 * cold


def test_a_warm_start_refuses_what_is_not_a_kernel():
    model = SparseGPRegressor(warm_start=True).fit(X[:20], y[:20])
    with pytest.raises(TypeError, match="kernel must be an instance"):
        model.set_params(kernel="rbf").fit(X[:20], y[:20])


def test_a_binding_bound_is_named():
    with pytest.warns(ConvergenceWarning, match="length_scale") as caught:
        SparseGPRegressor(RBF(1.0, (1e-5, 1e5)), random_state=0).fit(1e7 * X, y)
    assert "noise_level" not in str(caught[0].message)
    with pytest.warns(ConvergenceWarning, match="kernel's k2__noise_level keep"):
        SparseGPRegressor(RBF() + WhiteKernel(1.0, (0.5, 2.0)), random_state=0).fit(X, y)


def test_an_irrelevant_column_at_its_bound_gives_no_warning():
    rows, targets = surface(150, n_features=3)
    model = SparseGPRegressor(1.0 * RBF(np.ones(3), (0.01, 50.0)), random_state=0)
    assert_allclose(model.fit(rows, targets).kernel_.k1.k2.length_scale[2], 50, rtol=0.1)
