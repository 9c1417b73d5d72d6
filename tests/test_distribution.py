"""Every public view of a prediction describes one distribution, which fits data from its model."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sparse_gp_sklearn import SparseGPRegressor, predict_interval, predict_quantiles
from sparse_gp_sklearn.metrics import log_density_scorer, neg_crps_scorer
from sparse_gp_sklearn.plotting import CalibrationDisplay

#: The distribution of y given the function and the input.
MODELS = {
    "gaussian": lambda f, x: stats.norm(f, 0.3),
    "lognormal": lambda f, x: stats.lognorm(0.5, scale=np.exp(f)),
    "varying": lambda f, x: stats.norm(f, 0.1 * np.exp(x / 3)),
    "skewed": lambda f, x: stats.gamma(2, f - 1, 0.3),
    "student_t": lambda f, x: stats.t(4, f, 0.2),
    "poisson": lambda f, x: stats.poisson(np.exp(f + 0.5)),
    "negative_binomial": lambda f, x: stats.nbinom(3, 3 / (3 + np.exp(f + 2.5))),
}
COUNTS = ["poisson", "negative_binomial"]
CONTINUOUS = [name for name in MODELS if name not in COUNTS]
#: Midpoints of equal ranges of the normal score, and the probability of each range.
EDGES = np.linspace(-6, 6, 1201)
LEVELS, MASS = stats.norm.cdf(EDGES[1:] - 0.005), np.diff(stats.norm.cdf(EDGES))

few = settings(max_examples=4, deadline=None, derandomize=True, database=None)
each_model = pytest.mark.parametrize("name", MODELS)
#: Inside the data, and a little beyond.
places = st.floats(-1, 7)


def sample(name, n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 6, n)
    return x[:, None], MODELS[name](np.sin(x), x).rvs(random_state=rng)


@cache
def fitted(name, n=150, unit=1.0):
    X, y = sample(name, n, seed=0)
    likelihood = name if name in ("student_t", *COUNTS) else "auto"
    return SparseGPRegressor(likelihood=likelihood, random_state=0).fit(X, unit * y)


def model_for(name):
    """With few rows the function is uncertain, but the noise's form needs more to be learned."""
    return fitted(name, 600) if name in ("varying", "skewed") else fitted(name)


def moments(values):
    mean = MASS @ values
    return mean, np.sqrt(MASS @ (values - mean) ** 2)


@each_model
def test_the_probability_integral_transform_of_new_rows_is_uniform(name):
    model, (X, y) = fitted(name, 600), sample(name, 2000, seed=1)
    levels = np.arange(1, 20) / 20
    # A row takes a random place between two levels, and a count among all that it ties with.
    quantiles = predict_quantiles(model, X, levels)
    less, no_more = (quantiles < y[:, None]).sum(axis=1), (quantiles <= y[:, None]).sum(axis=1)
    ranks = np.random.default_rng(0).uniform(less, no_more + 1) / 20
    # The 1% points of the two-sample Kolmogorov-Smirnov test, as the fit saw a sample too.
    limit = 1.63 * np.sqrt(1 / 600 + 1 / 2000)
    assert stats.kstest(ranks, "uniform").statistic < limit
    for half in (X[:, 0] < 3, X[:, 0] > 3):
        assert stats.kstest(ranks[half], "uniform").statistic < limit * np.sqrt(2)
        assert abs(np.mean(np.abs(ranks[half] - 0.5) < 0.45) - 0.9) < 0.05


@each_model
def test_scores_come_close_to_those_of_the_true_distribution(name):
    X, y = sample(name, 1000, seed=2)
    truth = MODELS[name](np.sin(X[:, 0]), X[:, 0])
    best = np.mean(truth.logpmf(y) if name in COUNTS else truth.logpdf(y))
    assert best - 0.08 < log_density_scorer(fitted(name, 600), X, y) < best + 0.01


@each_model
@pytest.mark.parametrize("include_noise", [True, False])
@few
@given(x=places)
def test_quantiles_rise_and_have_the_predicted_moments(name, include_noise, x):
    model = model_for(name)
    (values,) = predict_quantiles(model, [[x]], LEVELS, include_noise)
    (mean,), (std,) = model.predict([[x]], return_std=True, include_noise=include_noise)
    assert np.all(np.diff(values) >= 0)
    assert_allclose(moments(values), (mean, std), rtol=0, atol=0.01 * std)
    assert_allclose(model.predict([[x]]), mean, rtol=0, atol=1e-8 * std)
    ends = predict_interval(model, [[x]], 0.5, include_noise=include_noise)
    assert_array_equal(
        np.transpose(ends), predict_quantiles(model, [[x]], [0.25, 0.75], include_noise)
    )


@each_model
@pytest.mark.parametrize("include_noise", [True, False])
@few
@given(x=places, step=st.floats(0.05, 1))
def test_draws_have_the_quantiles_and_the_covariance(name, include_noise, x, step):
    model, X, n = model_for(name), [[x], [x + step]], 4000
    draws = model.sample_y(X, n, include_noise=include_noise)
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    quantiles = predict_quantiles(model, X, levels, include_noise)[..., None]
    chance = 4 * np.sqrt(levels * (1 - levels) / n)
    assert np.all(np.mean(draws[:, None] < quantiles, axis=-1) < levels + chance)
    assert np.all(np.mean(draws[:, None] <= quantiles, axis=-1) > levels - chance)

    mean, cov = model.predict(X, return_cov=True, include_noise=include_noise)
    assert_allclose(
        (mean, np.sqrt(np.diag(cov))), model.predict(X, True, False, include_noise), 1e-5
    )
    products = np.prod(draws - mean[:, None], axis=0)
    assert abs(products.mean() - cov[0, 1]) < 4 * stats.sem(products)


@each_model
def test_whole_functions_have_the_moments_of_the_prediction_without_noise(name):
    model, X = model_for(name), np.linspace(0.5, 6, 5)[:, None]
    values = model.sample_functions(400, random_state=0)(X)
    mean, std = model.predict(X, return_std=True, include_noise=False)
    assert_allclose((values.mean(axis=1) - mean) / std, 0, atol=0.2)
    assert_allclose(values.std(axis=1), std, rtol=0.25)
    assert np.all(std < model.predict(X, return_std=True)[1])


@each_model
@few
@given(x=places, level=st.floats(0.01, 0.99), shift=st.sampled_from([0.0, 0.4, 30.0]))
def test_the_crps_is_the_pinball_loss_of_the_quantiles(name, x, level, shift):
    model = model_for(name)
    y = predict_quantiles(model, [[x]], [level])[0] + shift
    error = y - predict_quantiles(model, [[x]], LEVELS)[0]
    loss = 2 * MASS @ np.maximum(LEVELS * error, (LEVELS - 1) * error)
    assert_allclose(-neg_crps_scorer(model, [[x]], y), loss, rtol=0.01)


@pytest.mark.parametrize("name", CONTINUOUS)
@few
@given(x=places, level=st.floats(0.1, 0.99))
def test_the_density_and_the_rank_follow_from_the_quantiles(name, x, level):
    model, step = model_for(name), 1e-5
    ((below, y, above),) = predict_quantiles(model, [[x]], [level - step, level, level + step])
    density = np.exp(log_density_scorer(model, [[x]], [y]))
    assert_allclose(density, 2 * step / (above - below), rtol=1e-3)
    display = CalibrationDisplay.from_estimator(model, [[x]], [y])
    clear = np.abs(display.claimed - abs(2 * level - 1)) > 1e-3
    assert_allclose(display.observed[clear], (display.claimed > abs(2 * level - 1))[clear])


@pytest.mark.parametrize("name", COUNTS)
@few
@given(x=places, level=st.floats(0.01, 0.9))
def test_a_counts_quantile_is_where_its_probabilities_add_up(name, x, level):
    model = model_for(name)
    count = predict_quantiles(model, [[x]], [level]).item()
    assert count == int(count)
    total = np.cumsum(
        [0, *(np.exp(log_density_scorer(model, [[x]], [k])) for k in range(int(count) + 1))]
    )
    assert total[-2] - 1e-4 < level <= total[-1] + 1e-4


@pytest.mark.parametrize("name", CONTINUOUS)
@pytest.mark.parametrize("unit", [3e-7, 7e5])
def test_rescaling_y_only_rescales_everything(name, unit):
    X, y = sample(name, 20, seed=3)

    def views(model, unit):
        in_units = [
            *model.predict(X, return_std=True),
            model.predict(X, return_std=True, include_noise=False)[1],
            model.predict(X, return_cov=True)[1].sum(axis=1) / unit,
            *predict_quantiles(model, X, [0.02, 0.7]).T,
            *model.sample_y(X[:3], 2),
            [neg_crps_scorer(model, X, unit * y), np.exp(-log_density_scorer(model, X, unit * y))],
        ]
        return np.concatenate(in_units) / unit

    assert_allclose(views(fitted(name, 150, unit), unit), views(fitted(name), 1.0), 1e-3, 1e-3)


@few
@given(seed=st.integers(0, 99), zeros=st.sampled_from([0.0, 0.3, 0.7]), power=st.floats(0.5, 3))
def test_a_target_that_is_never_negative_gets_no_negative_value(seed, zeros, power):
    X, y = sample("gaussian", 80, seed)
    y = np.maximum(y - np.quantile(y, zeros), 0.0) ** power
    model, far = SparseGPRegressor(random_state=0).fit(X, y), np.linspace(-30, 30, 41)[:, None]
    assert model.predict(far).min() >= 0
    assert model.sample_functions(10)(far).min() >= 0
    for include_noise in (True, False):
        assert predict_quantiles(model, far, [1e-12, 0.01], include_noise).min() >= 0
        assert model.sample_y(far, 20, include_noise=include_noise).min() >= 0
    assert np.isfinite([log_density_scorer(model, X, y), neg_crps_scorer(model, X, y)]).all()


def test_several_targets_each_keep_their_own_distribution():
    names = ["lognormal", "gaussian"]
    X, targets = sample("gaussian", 150, 0)[0], np.transpose([sample(n, 150, 0)[1] for n in names])
    both, alone = SparseGPRegressor(random_state=0).fit(X, targets), list(map(fitted, names))
    for include_noise in (True, False):
        each = [predict_quantiles(model, X, [0.1, 0.5, 0.8], include_noise) for model in alone]
        found = predict_quantiles(both, X, [0.1, 0.5, 0.8], include_noise)
        assert_allclose(found, np.stack(each, axis=-1), atol=1e-6)
    for scorer in (log_density_scorer, neg_crps_scorer):
        each = [scorer(model, X, y) for model, y in zip(alone, targets.T, strict=True)]
        assert_allclose(scorer(both, X, targets), np.mean(each), rtol=1e-4)
