"""The parts of the default likelihood, each against a small oracle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sparse_gp_sklearn._geometry import GAP
from sparse_gp_sklearn._likelihood.effects import Effects, Lattice, lattices_of, learn_effects
from sparse_gp_sklearn._likelihood.gaussian import Gaussian
from sparse_gp_sklearn._likelihood.shape import Curves, Shape
from sparse_gp_sklearn._likelihood.spread import Spread
from sparse_gp_sklearn._likelihood.warp import Warp
from sparse_gp_sklearn._search.design import number

seeds, powers = st.integers(0, 999), st.sampled_from([0.0, 0.125, 0.5, 1.0, 2.0])


@given(seed=seeds, power=powers)
def test_a_warp_is_box_cox_among_the_targets(seed, power):
    y = np.random.default_rng(seed).lognormal(3, 1, 30)
    assert_allclose(Warp.over(y, power).forward(y), stats.boxcox(y / y.max(), power), atol=1e-12)


@given(seed=seeds, power=powers, zeros=st.booleans())
def test_a_warp_rises_and_has_an_inverse_and_a_slope_everywhere(seed, power, zeros):
    y = np.random.default_rng(seed).lognormal(0, 1, 30) * (np.arange(30) >= 5 * zeros)
    warp, anywhere, h = Warp.over(y, power), np.sort(np.r_[y[5:], -50, -0.01, 0, 1e3]), 1e-7
    z = warp.forward(anywhere)
    assert np.all(np.diff(z) > 0)
    assert_allclose(warp.inverse(z), anywhere, rtol=1e-7, atol=1e-8)
    differences = (warp.forward(anywhere + h) - warp.forward(anywhere - h)) / (2 * h)
    assert_allclose(warp.slope(anywhere), differences, rtol=1e-3, atol=1e-7)


@given(seed=seeds)
def test_a_curves_density_integrates_to_the_normal_level(seed):
    steps = np.random.default_rng(seed).uniform(0.2, 2, (1, 7))
    curves = Curves(np.linspace(-2, 2, 7), steps.cumsum(axis=1))
    scores = np.linspace(-6, 6, 4001)
    z = curves.at(scores[None])[0]
    density = np.exp(curves.log_density(0.5 * (z[1:] + z[:-1])[None])[0])
    assert_allclose(np.cumsum(density * np.diff(z)), stats.norm.cdf(scores[1:]), atol=1e-3)


def test_normal_residuals_seldom_get_a_shape_or_a_spread():
    false_alarms = np.zeros(2)
    for seed in range(60):
        X, z = np.split(np.random.default_rng(seed).normal(size=(600, 3)), [2], axis=1)
        spread = Spread.learn([number(column) for column in X.T], X, z[:, 0])
        false_alarms += [Shape.learn(z[:, 0], X[:, 0]) is not None, spread is not None]
    assert false_alarms.max() <= 1


def test_a_shape_has_each_bands_quantiles():
    rng, levels = np.random.default_rng(0), np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    mean, skewed = rng.uniform(-1, 1, 8000), stats.gamma(2, -(2**0.5), 0.5**0.5)
    z = np.sign(mean) * skewed.rvs(8000, random_state=rng)
    found = Shape.learn(z, mean).curves(np.array([0.8, -0.8])).at(stats.norm.ppf(levels)[None])
    assert_allclose(found, [skewed.ppf(levels), -skewed.ppf(1 - levels)], atol=0.12)


def test_a_spread_finds_the_size_of_the_residuals_and_stays_within_it():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 2))
    size = np.exp(X[:, 0] - X[:, 0].mean())
    spread = Spread.learn([number(c) for c in X.T], X, 5 * size * rng.normal(size=3000))
    assert np.std(np.log(spread(X) / size)) < 0.06
    assert_allclose(np.log(spread(X)).mean(), 0, atol=1e-9)
    assert_allclose(*(np.quantile(spread(rows), [0, 1]) for rows in (100 * X, X)))


def grouped(seed, effect=1.0):
    """Codes of 40 levels, centred residuals, weights, and the effects found."""
    rng = np.random.default_rng(seed)
    codes, weight = rng.permutation(np.arange(400) % 40), rng.uniform(0.5, 1.5, 400)
    residual = effect * rng.normal(size=40)[codes] + rng.normal(size=400) / weight**0.5
    X, residual = 1.0 * codes[:, None], residual - np.average(residual, weights=weight)
    found = learn_effects(lattices_of([{"levels": 40}], X), X, residual, weight, 0.004)
    return X, residual, weight, found


def ridge(X, residual, weight, penalty):
    H = 1.0 * (np.arange(40) == X)
    return np.linalg.solve(H.T * weight @ H + penalty * np.eye(40), H.T @ (weight * residual))


@given(seed=seeds)
def test_effects_of_levels_are_a_ridge_regression(seed):
    X, residual, weight, found = grouped(seed)
    at = Effects.at(found, np.r_[0:40, 99.0][:, None])
    assert_allclose(at.mean, [*ridge(X, residual, weight, found[0].ridge), 0], atol=1e-12)
    assert at.variance[-1] > at.variance[:-1].max()


@given(seed=seeds, row=st.integers(0, 399))
def test_a_row_left_out_of_the_effects_equals_a_refit(seed, row):
    X, residual, weight, found = grouped(seed)
    likelihood = Gaussian(effects=found)
    target = likelihood.latent_targets(X, residual[:, None])
    mean = likelihood.left_out(X, target, weight, 0 * target)[:, 0] + Effects.at(found, X).mean
    refit = ridge(X, residual, weight * (np.arange(400) != row), found[0].ridge)
    assert_allclose(mean[row], refit[int(X[row, 0])], atol=1e-12)


@given(seed=seeds)
def test_noise_gets_no_effects(seed):
    assert grouped(seed, effect=0.0)[-1] == ()


@given(x=st.floats(10, 19))
def test_a_lattice_interpolates_and_sends_a_gap_to_its_edge(x):
    knots, shares = Lattice(0, 10.0, 0.5, 22).place(np.array([[x], [GAP], [1e9]]))
    assert_allclose(shares.sum(axis=0), 1)
    assert_allclose(np.sum(knots * shares, axis=0), [1 + (x - 10) / 0.5, 0, 21])


@pytest.mark.parametrize(
    ("way", "dates"),
    [
        (1, ["1968-12-25", "2021-12-25", "2021-12-24"]),
        (2, ["2019-07-04", "2023-07-04", "2021-07-04"]),
        (3, ["2018-11-22", "2019-11-28", "2019-11-21"]),
    ],
    ids=["fixed date", "not on a weekend", "fourth Thursday"],
)
def test_a_holiday_recurs_at_one_knot(way, dates):
    days = np.array(dates, dtype="datetime64[D]").astype(float)[:, None]
    knots = Lattice(0, 0.0, 0.0, 842, way).place(days)[0][0]
    assert_array_equal(knots == knots[0], [True, True, False])
