"""The regressor's interface: options, fitted attributes and scikit-learn's conventions."""

import pickle
import warnings

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel
from sklearn.gaussian_process.kernels import ConstantKernel as C
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sparse_gp_sklearn import SparseGPRegressor

from .oracle import finite_differences
from .support import KERNELS, surface, truth

X, y = surface(200)
QUERIES = surface(40, seed=1)[0]
SPARSE = {"n_inducing": 12, "random_state": 0}
REGIMES = {
    "exact": SPARSE,
    "neighbors": SPARSE | {"block_size": 70, "n_neighbors": 30},
    "block": SPARSE | {"block_size": 70, "prediction": "block"},
    "compact": SPARSE | {"block_size": 1, "tol": 1e-3},
}


@pytest.mark.parametrize(
    ("params", "n", "expected"),
    [
        ({}, 200, (1, "block", 200, False)),
        ({}, 2560, (1, "neighbors", 256, False)),
        ({"block_size": 50}, 200, (1, "neighbors", 50, False)),
        ({"block_size": 1}, 200, (0.5, "inducing", 1, True)),
        ({"prediction": "inducing"}, 200, (0.5, "inducing", 1, True)),
        ({"prediction": "inducing", "block_size": 50}, 200, (0.5, "inducing", 50, True)),
        ({"prediction": "inducing", "partitioner": "random"}, 512, (0.5, "inducing", 256, True)),
        ({"block_size": 1, "objective": "tight"}, 200, (0, "inducing", 1, True)),
        ({"block_size": 1, "power": 1, "optimize_inducing": False}, 200, (1, "inducing", 1, False)),
    ],
)
def test_auto_values_follow_the_regime(params, n, expected):
    model = SparseGPRegressor(optimizer=lambda f, x0, bounds: (x0, 0.0), **SPARSE, **params)
    model.fit(*surface(n))
    assert (
        model.power_,
        model.prediction_,
        model.block_size_,
        model.optimize_inducing_,
    ) == expected
    assert model.inducing_points_.shape == (12, 2)


@pytest.mark.parametrize("kernel", ["ard", "matern-1.5", "quadratic", "dot", "custom"])
def test_the_exact_optimum_is_as_good_as_scikit_learns(kernel):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        exact = GaussianProcessRegressor(KERNELS[kernel], normalize_y=True).fit(X[:120], y[:120])
    model = SparseGPRegressor(KERNELS[kernel], random_state=0).fit(X[:120], y[:120])
    assert model.log_marginal_likelihood_value_ > exact.log_marginal_likelihood_value_ - 0.2
    at_ours = exact.log_marginal_likelihood(model.kernel_.theta)
    assert_allclose(model.log_marginal_likelihood_value_, at_ours, atol=1e-4)


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_the_search_ends_at_an_optimum_of_the_sparse_objective(power):
    model = SparseGPRegressor(KERNELS["ard"], power=power, **REGIMES["block"]).fit(X, y)
    theta, objective = model.kernel_.theta, model.log_marginal_likelihood
    assert_allclose(objective(theta), model.log_marginal_likelihood_value_)
    # The amplitude can end large, and rounding then swamps the differences at shorter steps.
    slopes = finite_differences(objective, theta + 0.3, step=1e-3)
    assert_allclose(objective(theta + 0.3, eval_gradient=True)[1], slopes, rtol=1e-4, atol=1e-4)
    assert -minimize(lambda t: -objective(t), theta).fun < objective() + 0.3


def test_a_compact_model_keeps_no_rows():
    model = SparseGPRegressor(block_size=1, optimizer=None, **SPARSE)
    small, large = (len(pickle.dumps(model.fit(*surface(n)))) for n in (300, 3000))
    assert large < 1.05 * small
    with pytest.raises(ValueError, match="keeps no rows"):
        model.log_marginal_likelihood(model.kernel_.theta)


def test_moving_the_pseudo_points_raises_the_objective():
    kernel = RBF(1.0, "fixed") + WhiteKernel(0.03, "fixed")
    still, moved = (
        SparseGPRegressor(kernel, optimize_inducing=moves, **REGIMES["compact"]).fit(X, y)
        for moves in (False, True)
    )
    assert moved.log_marginal_likelihood_value_ > still.log_marginal_likelihood_value_ + 5


@pytest.mark.parametrize("regime", REGIMES)
def test_bounds_and_fixed_values_hold_and_the_users_kernel_is_untouched(regime):
    kernel = C(2.0, "fixed") * Matern([9.0, 0.2], (0.1, 0.3)) + WhiteKernel(1.0, (0.5, 2.0))
    with pytest.warns(ConvergenceWarning, match="The bounds on the kernel's"):
        fitted = SparseGPRegressor(kernel, **REGIMES[regime]).fit(X, y).kernel_
    assert fitted.k1.k1.constant_value == 2.0
    assert np.all((fitted.k1.k2.length_scale >= 0.1) & (fitted.k1.k2.length_scale <= 0.3))
    assert 0.5 <= fitted.k2.noise_level <= 2.0
    assert kernel.k1.k2.length_scale == [9.0, 0.2]


def test_noise_is_in_the_units_of_y():
    learned = SparseGPRegressor(RBF()).fit(X, 1000 * y)
    assert_allclose(learned.noise_variance_, 100**2, rtol=0.3)
    fixed = SparseGPRegressor(noise_variance=123.0**2).fit(X, np.column_stack([1000 * y, y]))
    assert_allclose(fixed.noise_variance_, [123.0**2] * 2)
    noisy, latent = (fixed.predict(QUERIES, True, include_noise=flag)[1] for flag in (True, False))
    assert_allclose(noisy**2 - latent**2, 123.0**2)


def test_known_noise_discounts_bad_rows():
    bad = np.arange(len(X)) % 2
    spoilt = y + 3 * bad * np.random.default_rng(0).standard_normal(len(X))
    model = SparseGPRegressor(random_state=0).fit(X, spoilt, sample_noise=9.0 * bad)
    assert np.std(model.predict(QUERIES) - truth(QUERIES)) < 0.1
    assert_allclose(model.noise_variance_, 0.01, rtol=0.5)


def test_several_targets_are_normalised_one_by_one():
    single = SparseGPRegressor(KERNELS["ard"], tol=1e-8).fit(X, y)
    double = SparseGPRegressor(KERNELS["ard"], tol=1e-8).fit(X, np.column_stack([y, 7 - 100 * y]))
    (mean, std), both = single.predict(QUERIES, True), double.predict(QUERIES, True)
    assert_allclose(both[0], np.column_stack([mean, 7 - 100 * mean]), rtol=1e-3, atol=1e-3)
    assert_allclose(both[1], np.outer(std, [1, 100]), rtol=1e-3)
    assert_allclose(double.noise_variance_, single.noise_variance_ * np.array([1, 1e4]), rtol=1e-3)


def test_a_callable_optimizer_is_called_once_for_each_start_and_the_best_wins():
    starts, values = [], []

    def optimizer(f, x0, bounds):
        assert np.all((bounds[:, 0] <= x0) & (x0 <= bounds[:, 1]))
        starts.append(x0)
        values.append(f(x0)[0])
        return x0, values[-1]

    model = SparseGPRegressor(KERNELS["ard"], optimizer=optimizer, n_restarts_optimizer=3)
    model.set_params(block_size=1, selector=X[:5], random_state=0).fit(X, y)
    assert len(np.unique(starts, axis=0)) == len(starts) == 4
    assert_allclose(starts[0], np.r_[KERNELS["ard"].theta, X[:5].ravel()])
    assert_allclose(model.log_marginal_likelihood_value_, -min(values))


@pytest.mark.parametrize("regime", REGIMES)
def test_restarts_never_lower_the_objective(regime):
    once, thrice = (
        SparseGPRegressor(KERNELS["ard"], n_restarts_optimizer=n, **REGIMES[regime]).fit(X, y)
        for n in (0, 2)
    )
    assert thrice.log_marginal_likelihood_value_ >= once.log_marginal_likelihood_value_


def test_a_warm_start_continues_unless_the_problem_has_changed():
    model = SparseGPRegressor(KERNELS["ard"], warm_start=True).fit(X, y)
    cold = model.n_iter_, model.kernel_.theta
    assert model.fit(X, y).n_iter_ < cold[0]
    assert_allclose(model.kernel_.theta, cold[1], atol=0.05)
    assert type(model.set_params(kernel=Matern()).fit(X, y).kernel_.k1) is Matern
    assert model.set_params(kernel=None).fit(X, y).fit(X[:, :1], y).n_features_in_ == 1


@pytest.mark.parametrize("regime", REGIMES)
def test_running_out_of_iterations_gives_one_warning(regime):
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as caught:
        model = SparseGPRegressor(max_iter=2, **REGIMES[regime]).fit(X, y)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert model.n_iter_ == 2


def test_metadata_is_routed_without_being_requested():
    labels = np.array(["north", "south"])[(X[:, 0] > 0) * 1]
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), SparseGPRegressor(**SPARSE))
        params = {"blocks": labels, "sample_noise": np.full(len(X), 1e-3)}
        fitted = cross_validate(pipeline, X, y, cv=2, params=params, return_estimator=True)
        _, std = fitted["estimator"][0].predict(QUERIES, return_std=True)
    assert (
        fitted["estimator"][0][-1].block_size_
        == np.unique(labels[100:], return_counts=True)[1].max()
    )
    assert np.all(std > 0)


@pytest.mark.parametrize("regime", REGIMES)
def test_a_model_neither_changes_nor_shares_the_users_arrays(regime):
    rows, targets, Z = X.copy(), y.copy(), X[:9].copy()
    model = SparseGPRegressor(selector=Z, **REGIMES[regime]).fit(rows, targets)
    assert_array_equal(np.r_[rows.ravel(), targets, Z.ravel()], np.r_[X.ravel(), y, X[:9].ravel()])
    before = model.predict(QUERIES)
    rows[:], targets[:], Z[:] = 0, 0, 0
    assert_array_equal(model.predict(QUERIES), before)
