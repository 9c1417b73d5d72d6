"""Each likelihood through every method of the regressor, in both regimes."""

from copy import deepcopy
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from sparse_gp_sklearn import SparseGPRegressor, predict_quantiles
from sparse_gp_sklearn.likelihoods import NegativeBinomial, StudentT

from .oracle import finite_differences
from .support import Gamma, surface, truth

#: The parameter, and a draw with a given mean. The default likelihood has to learn a warp.
KINDS = {
    "warped": ("auto", lambda rng, mean: mean * rng.lognormal(-0.08, 0.4, len(mean))),
    "student_t": ("student_t", lambda rng, mean: mean + 0.5 * rng.standard_t(3, len(mean))),
    "poisson": ("poisson", lambda rng, mean: rng.poisson(mean)),
    "negative_binomial": ("negative_binomial", lambda rng, m: rng.poisson(rng.gamma(4, m / 4))),
    "own": (Gamma(), lambda rng, mean: rng.gamma(5, mean / 5)),
}
REGIMES = {
    "exact": {},
    "neighbors": {"block_size": 60, "n_inducing": 12, "n_neighbors": 40},
    "compact": {"block_size": 1, "n_inducing": 20, "optimize_inducing": False},
}
each_kind = pytest.mark.parametrize("kind", KINDS)
each_regime = pytest.mark.parametrize("regime", ["neighbors", "compact"])
QUERIES = 0.9 * surface(6, seed=2)[0]


def true_mean(X):
    return np.exp(1.3 + 0.8 * truth(X * [0.6, 1.0]))


def data(kind, n=180, seed=0):
    X = surface(n, seed)[0]
    return X, KINDS[kind][1](np.random.default_rng(seed + 100), true_mean(X))


@cache
def fitted(kind, regime):
    model = SparseGPRegressor(likelihood=KINDS[kind][0], tol=1e-3, random_state=0)
    return model.set_params(**REGIMES[regime]).fit(*data(kind))


def check_new_rows(model, kind):
    X, y = data(kind, 400, seed=1)
    assert np.std(model.predict(X) - true_mean(X)) < 0.4 * true_mean(X).std()
    low, high = predict_quantiles(model, X, [0.05, 0.95]).T
    assert np.mean((low <= y) & (y <= high)) > 0.83
    assert np.mean((low < y) & (y < high)) < 0.96


@each_kind
@each_regime
def test_new_rows_are_predicted_and_covered(kind, regime):
    check_new_rows(fitted(kind, regime), kind)


def test_the_likelihoods_parameters_are_learned_on_a_copy():
    assert fitted("warped", "neighbors").likelihood_.warp.power < 0.4
    assert 3.5 < fitted("own", "neighbors").likelihood_.shape < 7
    assert KINDS["own"][0].shape is None


@each_kind
@each_regime
def test_covariances_draws_and_functions_agree_with_the_moments(kind, regime):
    model, queries = fitted(kind, regime), np.vstack([QUERIES, QUERIES[:1] + 0.2])
    for include_noise in (True, False):
        mean, std = model.predict(queries, True, include_noise=include_noise)
        same, cov = model.predict(queries, return_cov=True, include_noise=include_noise)
        assert_allclose([same, np.diag(cov)], [mean, std**2], rtol=1e-6)
        draws = [model.sample_y(queries, 2000, include_noise=include_noise)]
        if not include_noise:
            draws.append(model.sample_functions(1000, 0, n_frequencies=1024)(queries))
        for values in draws:
            assert_allclose((values.mean(axis=1) - mean) / std, 0, atol=0.12)
            if not (include_noise and kind == "student_t"):  # its squares have no variance
                assert_allclose((np.cov(values) - cov) / np.outer(std, std), 0, atol=0.25)


@each_kind
@each_regime
@pytest.mark.parametrize("include_noise", [True, False])
def test_slopes_match_differences_of_predict(kind, regime, include_noise):
    model = fitted(kind, regime)

    def moments(shift):
        return np.array(model.predict(QUERIES + shift, True, include_noise=include_noise))

    expected = finite_differences(moments, np.zeros(2))
    found = model.predict_gradient(QUERIES, True, include_noise)
    assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
    assert_allclose(model.predict_gradient(QUERIES), found[0])


@each_kind
@each_regime
def test_rows_left_out_are_predicted_like_new_ones(kind, regime):
    X, y = data(kind, 300)  # on fewer counts, even the exact GP errs by about as much as the limit
    model = clone(fitted(kind, regime)).fit(X, y)
    mean, std = model.leave_one_out(X, y)
    assert np.mean(np.abs(y - mean)) > np.mean(np.abs(y - model.predict(X)))
    assert np.std(mean - true_mean(X)) < 0.4 * true_mean(X).std()
    assert 0.9 < np.mean(np.abs(y - mean) < 2 * std) < 0.995


FIXED = {
    "student_t": StudentT(4.0, 0.5),
    "poisson": "poisson",
    "negative_binomial": NegativeBinomial(4.0),
    "own": Gamma(5.0),
}


def frozen(kind, regime):
    params = REGIMES[regime] | {"selector": surface(20, seed=3)[0], "optimizer": None}
    return SparseGPRegressor(ConstantKernel(1.0) * RBF(1.3), likelihood=FIXED[kind], **params)


@pytest.mark.parametrize("kind", FIXED)
def test_a_row_left_out_is_close_to_a_refit_even_among_replicates(kind):
    X, y = data(kind, 60)
    X[:10] = X[10:20]
    mean, std = frozen(kind, "exact").fit(X, y).leave_one_out(X, y)
    for row in (0, 15, 30):
        refit = frozen(kind, "exact").fit(np.delete(X, row, axis=0), np.delete(y, row))
        expected_mean, expected_std = refit.predict(X[row : row + 1], True)
        assert abs(mean[row] - expected_mean) < 0.15 * expected_std
        assert_allclose(std[row], expected_std, rtol=0.1)


@pytest.mark.parametrize("kind", FIXED)
@pytest.mark.parametrize("regime", REGIMES)
def test_a_stream_under_a_fixed_kernel_is_close_to_one_fit(kind, regime):
    (X, y), model = data(kind), frozen(kind, regime)
    whole = clone(model).fit(X, y)
    for batch in np.split(np.arange(180), [40, 41, 160, 170]):
        model.partial_fit(X[batch], y[batch])
    mean, std = whole.predict(QUERIES, True, include_noise=False)
    assert_allclose((model.predict(QUERIES) - mean) / std, 0, atol=0.6)
    assert_allclose(model.log_marginal_likelihood(), whole.log_marginal_likelihood(), rtol=0.05)
    assert_allclose(*(m.leave_one_out(X, y)[0] for m in (model, whole)), rtol=0.25)


@each_kind
def test_a_stream_from_one_row_learns_the_likelihood(kind):
    (X, y), model = data(kind), clone(fitted(kind, "neighbors"))
    for batch in np.split(np.arange(180), [1, 2, 3, 20, 30, 150]):
        model.partial_fit(X[batch], y[batch])
    check_new_rows(model, kind)


@pytest.mark.parametrize("kind", ["warped", "poisson", "student_t"])
def test_the_objective_can_be_evaluated_again(kind):
    model = fitted(kind, "neighbors")
    theta, objective = model.kernel_.theta, model.log_marginal_likelihood
    value, gradient = objective(theta, eval_gradient=True)
    assert_allclose(value, objective(), atol=0.1)
    step = 0.01 * gradient / np.linalg.norm(gradient)
    assert_allclose(objective(theta + step) - objective(theta - step), 2 * step @ gradient, 0.05)


def test_each_of_several_counts_has_its_own_likelihood():
    (X, wide), narrow = data("negative_binomial", 100), data("poisson", 100)[1]
    model = SparseGPRegressor(likelihood="negative_binomial", tol=1e-2, random_state=0)
    std = model.fit(X, np.column_stack([wide, narrow])).predict(QUERIES, True)[1]
    assert len(model.likelihood_) == 2
    assert std[:, 0].mean() > 1.15 * std[:, 1].mean()


def test_impossible_targets_and_known_noise_are_refused_and_change_nothing():
    (X, y), model = data("poisson"), deepcopy(fitted("poisson", "neighbors"))
    for method in (model.fit, model.partial_fit, model.leave_one_out):
        with pytest.raises(ValueError, match="Poisson likelihood needs"):
            method(X, -y)
        with pytest.raises(ValueError, match=r"sample_noise.* need"):
            method(X, y, sample_noise=0.1)
    assert_allclose(model.predict(QUERIES), fitted("poisson", "neighbors").predict(QUERIES), 0)
