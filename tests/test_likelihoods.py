"""Tilted moments and predictive distributions, against fine grids and SciPy's distributions."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import gammaln, logsumexp
from sklearn.base import clone

from sparse_gp_sklearn.likelihoods import NegativeBinomial, Poisson, Probit, StudentT

from .oracle_ep import poisson, probit
from .support import Gamma

#: Each likelihood, and y given f from SciPy.
MODELS = {
    "probit": (Probit(), lambda f: stats.bernoulli(stats.norm.cdf(f))),
    "poisson": (Poisson(), lambda f: stats.poisson(np.exp(f))),
    "negative-binomial": (NegativeBinomial(0.5), lambda f: stats.nbinom(2, 2 / (2 + np.exp(f)))),
    "student": (StudentT(4.5, 0.3), lambda f: stats.t(4.5, f, 0.3)),
    "gamma": (Gamma(3.0), lambda f: stats.gamma(3, scale=np.exp(f) / 3)),
}
GRID = np.linspace(-1, 1, 4001)


def exponents(low, high):
    return st.floats(low, high).map(lambda exponent: 10.0**exponent)


def log_density(frozen, y):
    return frozen.logpmf(y) if hasattr(frozen.dist, "pmf") else frozen.logpdf(y)


def on_fine_grids(log_factor, mean, variance):
    """The log mass, mean and variance, from ever finer grids about the peak."""
    f = mean + (30 + 30 * np.sqrt(variance)) * GRID
    for _ in range(4):
        logs = log_factor(f) + stats.norm.logpdf(f, mean, np.sqrt(variance))
        alive = np.flatnonzero(logs > logs.max() - 40)
        nodes, f = f, np.linspace(*f.take([alive[0] - 1, alive[-1] + 1], mode="clip"), len(f))
    p = np.exp(logs - logsumexp(logs))
    log_mass = logsumexp(logs) + np.log((nodes[-1] - nodes[0]) / (len(f) - 1))
    return log_mass, p @ nodes, p @ (nodes - p @ nodes) ** 2


def tilt_one(likelihood, y, weight, mean, variance, power, site=None):
    rows = np.array([[y], [weight], [mean], [variance]], dtype=float)
    return np.ravel(likelihood.tilt(*rows, power, site))


def check_moments(likelihood, log_factor, y, weight, mean, variance, power, site=None):
    value, slope, precision = tilt_one(likelihood, y, weight, mean, variance, power, site)
    expected = on_fine_grids(lambda f: power * weight * log_factor(y, f), mean, variance)
    assert_allclose(power * value, expected[0], rtol=1e-5, atol=1e-5)
    assert abs(mean + power * variance * slope - expected[1]) < 1e-3 * np.sqrt(expected[2])
    assert_allclose(variance / (1 + power * precision * variance), expected[2], rtol=1e-3)


CAVITIES = (st.floats(-6, 6), exponents(-4, 2), st.floats(0.05, 1) | st.just(1.0))


@settings(max_examples=80)
@given(st.sampled_from([0, 1, 0.3]), exponents(-3, 6) | st.just(1.0), *CAVITIES)
def test_probit_moments_match_fine_grids(y, weight, mean, variance, power):
    check_moments(Probit(), probit, y, weight, mean, variance, power)


@settings(max_examples=80)
@given(st.sampled_from([0, 1, 2.5, 40, 1e6]), exponents(-3, 3), *CAVITIES)
def test_poisson_moments_match_fine_grids(y, weight, mean, variance, power):
    check_moments(Poisson(), poisson, y, weight, mean, variance, power)


@settings(max_examples=40)
@given(st.sampled_from([0, 1, 40, 1e6]), exponents(-3, 1), exponents(-2, 2), *CAVITIES)
def test_negative_binomial_moments_match_fine_grids(y, dispersion, weight, mean, variance, power):
    def log_factor(y, f, r=1 / dispersion):
        constant = gammaln(y + r) - gammaln(r) - gammaln(y + 1)
        return constant + y * f + r * np.log(r) - (y + r) * np.logaddexp(f, np.log(r))

    check_moments(NegativeBinomial(dispersion), log_factor, y, weight, mean, variance, power)


@given(exponents(-6, 9), st.floats(-50, 50))
def test_a_misleading_site_changes_no_moment(precision, centre):
    site = np.array([[precision], [precision * centre]])
    check_moments(Poisson(), poisson, 7, 1, 0.5, 2.0, 1.0, site)


@pytest.mark.parametrize("power", [0, 1e-300, 1e-9])
@pytest.mark.parametrize("name", ["probit", "poisson", "negative-binomial", "gamma"])
def test_power_zero_is_the_expected_log_density(name, power):
    (likelihood, model), x = MODELS[name], 8 * GRID
    logs = 2.5 * log_density(model(0.4 + 1.1 * x), 1) * stats.norm.pdf(x) * (x[1] - x[0])
    expected = [logs.sum(), logs @ x / 1.1, logs @ (1 - x * x) / 1.21]
    assert_allclose(tilt_one(likelihood, 1, 2.5, 0.4, 1.21, power), expected, rtol=1e-6)


@given(st.floats(-20, 20), exponents(-8, 1), st.floats(0, 1))
def test_students_tilt_is_a_bound_that_is_tight_where_f_is_known(y, variance, power):
    likelihood, model = MODELS["student"]
    value, _, precision = tilt_one(likelihood, y, 1, 0, variance, power)
    exact = on_fine_grids(lambda f: model(f).logpdf(y), 0, variance)[0]
    assert precision > 0
    assert exact - 1e-7 - 20 * variance < value < exact + 1e-7


@settings(max_examples=60)
@given(st.sampled_from(list(MODELS)), exponents(-3, 6), st.floats(-100, 100), exponents(-20, 4))
def test_any_cavity_gives_finite_moments(name, weight, mean, variance):
    assert np.isfinite(tilt_one(MODELS[name][0], 1, weight, mean, variance, 0.5)).all()


def predictive(name, mean, variance):
    return MODELS[name][0].predictive(np.reshape(mean, (-1, 1)), np.reshape(variance, (-1, 1)))


@pytest.mark.parametrize("name", MODELS)
@given(st.floats(-3, 6), exponents(-4, 0.5), st.floats(0.001, 0.999))
def test_the_predictive_distribution_matches_a_fine_grid(name, mean, variance, level):
    likelihood, model = MODELS[name]
    found, x = predictive(name, mean, variance), 10 * GRID
    given_f, p = model(mean + np.sqrt(variance) * x), stats.norm.pdf(x) * (x[1] - x[0])
    first = p @ given_f.mean()
    assert_allclose(found.mean, first, rtol=1e-7, atol=1e-12)
    second = p @ (given_f.var() + (given_f.mean() - first) ** 2)
    assert_allclose(found.std**2, second, rtol=1e-6)

    y = found.quantile(np.array(level)).item()
    below, at = p @ given_f.cdf(y - likelihood.discrete), p @ given_f.cdf(y)
    assert below - 5e-5 < level < at + 5e-5
    expected = logsumexp(log_density(given_f, y), b=p)
    assert_allclose(found.log_density(np.array(y)), expected, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_new_rows_have_a_uniform_probability_integral_transform(name):
    (likelihood, model), rng, n = MODELS[name], np.random.default_rng(0), 500
    mean, variance = rng.normal(1, 2, n), 10 ** rng.uniform(-3, 0.3, n)
    found, levels = predictive(name, mean, variance), np.array([0.05, 0.3, 0.5, 0.8, 0.95])
    quantiles = found.quantile(levels[:, None, None])[:, None, :, 0]
    y = model(rng.normal(mean, np.sqrt(variance), (20, n))).rvs(random_state=rng)
    draws = found.observe(*rng.standard_normal((2, 20, n, 1)))[..., 0]
    for values in (y, draws):
        assert np.all((values < quantiles).mean(axis=(1, 2)) < levels + 0.015)
        assert np.all((values <= quantiles).mean(axis=(1, 2)) > levels - 0.015)
    assert not likelihood.discrete or np.all(draws == draws.round())


@pytest.mark.parametrize("name", MODELS)
@given(st.floats(-8, 14), exponents(-8, 1) | st.just(0.0))
@settings(max_examples=8)
def test_quantiles_never_cross(name, mean, variance):
    levels = np.sort(np.r_[0, 1e-9, np.linspace(0.01, 0.99, 21), 0.500001, 1 - 1e-9, 1])
    quantiles = predictive(name, mean, variance).quantile(levels[:, None, None]).ravel()
    assert np.isfinite(quantiles).all()
    assert np.all(np.diff(quantiles) >= 0)
    assert name == "student" or quantiles[0] >= 0
    assert not MODELS[name][0].discrete or np.all(quantiles == quantiles.round())


@pytest.mark.parametrize("name", MODELS)
def test_the_function_averages_to_the_mean(name):
    found, x = predictive(name, [0.3, -1], [0.5, 0.1]), 9 * GRID
    values = found.function(x[:, None, None])
    assert np.all(np.diff(values, axis=0) >= 0)
    assert_allclose(np.average(values, axis=0, weights=stats.norm.pdf(x)), found.mean)


def test_a_gross_error_has_students_density():
    found = predictive("student", 0.0, 1.0).log_density(np.array(-9999.0))
    assert_allclose(found, stats.t(4.5, 0, 0.3).logpdf(-9999), rtol=1e-5)


@given(exponents(-9, 9), st.floats(-100, 100))
def test_rescaling_y_only_rescales_students_results(factor, shift):
    y, weight = np.append(np.random.default_rng(0).standard_t(3, 20), -9999), np.ones(21)
    plain, scaled = StudentT().started(y, weight), StudentT().started(factor * (y + shift), weight)
    cavities = (weight, np.linspace(-1, 1, 21), 0.1 * weight, 0.5)
    expected, found = plain.tilt(y, *cavities), scaled.tilt(factor * (y + shift), *cavities)
    assert_allclose([found.value + np.log(factor), *found[1:]], expected, rtol=1e-7, atol=1e-9)
    one, other = (given.predictive(np.ones((1, 1)), np.ones((1, 1))) for given in (plain, scaled))
    level = np.array(0.9)
    assert_allclose(other.quantile(level) / factor - shift, one.quantile(level))
    assert_allclose(other.std / factor, one.std)
    assert plain.unit < 2


@pytest.mark.parametrize(
    "likelihood", [Probit(), Poisson(), NegativeBinomial(), StudentT(), Gamma()]
)
def test_a_likelihood_starts_at_the_targets_and_behaves_as_a_value(likelihood):
    y, weight, before = np.resize([0.1, 0.3, 0.5], 300), np.ones(300), clone(likelihood)
    started = likelihood.started(y, weight)
    assert_allclose(started.mean(np.array(started.offset)), 0.3, rtol=0.01)
    assert started.latent_variance > 0
    assert likelihood == before != started
    assert pickle.loads(pickle.dumps(started)) == started
    assert b"._" not in pickle.dumps(started)
    assert set(started.learned) == set(likelihood.get_params())


@pytest.mark.parametrize("likelihood", [Probit(), Poisson(), NegativeBinomial(), StudentT()])
def test_targets_that_are_all_zero_have_a_start(likelihood):
    started = likelihood.started(np.zeros(5), np.ones(5))
    assert np.isfinite(started.tilt(np.zeros(5), np.ones(5), np.zeros(5), np.ones(5), 1.0)).all()


def test_parameters_that_are_given_stay_fixed_and_are_shown():
    started = StudentT().set_params(df=5).started(np.array([0.0, 10.0, 20.0]), np.ones(3))
    assert repr(started) == "StudentT(df=5, scale=4.448)"
    assert_array_equal(list(started.learned), ["scale"])
    assert repr(NegativeBinomial()) == "NegativeBinomial()"
    with pytest.raises(ValueError, match="no dispersion yet"):
        NegativeBinomial().variance(np.zeros(1))


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        (Poisson(), -1, "Poisson likelihood needs counts.*holds -1"),
        (NegativeBinomial(), -0.5, "NegativeBinomial likelihood needs counts"),
        (Probit(), 2, "Probit likelihood needs targets from 0 to 1"),
        (StudentT(), np.inf, "StudentT likelihood needs finite"),
        (Gamma(), -3, "Gamma likelihood.*holds -3"),
        (StudentT(df=2), 1, "df must be above 2"),
        (StudentT(scale=0), 1, "scale must be a positive number"),
        (NegativeBinomial("large"), 1, "dispersion must be a positive number"),
    ],
)
def test_impossible_targets_and_parameters_are_named(likelihood, y, message):
    with pytest.raises(ValueError, match=message):
        likelihood.started(np.array([1.0, y]), np.ones(2))


@pytest.mark.parametrize("name", MODELS)
def test_no_queries_give_no_results(name):
    found, half = predictive(name, [], []), np.array(0.5)
    results = (found.std, found.quantile(half), found.log_density(half), found.observe(half, half))
    assert {result.shape for result in results} == {(0, 1)}
