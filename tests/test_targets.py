"""Several targets: each has its own noise, any may be missing, and many share the work."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from sparse_gp_sklearn import SparseGPRegressor, predict_quantiles

from .oracle import finite_differences
from .support import KERNELS, surface, truth
from .tools_support import frozen, two_targets

X, y = surface(80)
QUERIES = surface(30, seed=1)[0]


def waves(rows, count):
    """Targets that are alike in size and smoothness."""
    angles = np.linspace(0, np.pi, count, endpoint=False)
    return np.sin(rows @ [np.cos(angles), np.sin(angles)] + np.arange(count))


def noisy(values, noise):
    return values + noise * np.random.default_rng(0).standard_normal(values.shape)


def with_gaps(targets, share):
    return np.where(np.random.default_rng(1).uniform(size=targets.shape) < share, np.nan, targets)


def test_a_few_targets_are_fitted_as_if_alone_in_every_method():
    targets = with_gaps(noisy(np.column_stack([truth(X), 50 * truth(X)]), [0.02, 50.0]), 0.15)
    model = SparseGPRegressor(random_state=0).fit(X, targets)
    assert_allclose(np.sqrt(model.noise_variance_), [0.02, 50], rtol=0.4)
    calls = [
        lambda m: np.array(m.predict(QUERIES, True)),
        lambda m: m.predict(QUERIES, return_cov=True)[1],
        lambda m: np.array(m.predict_gradient(QUERIES, True)),
        lambda m: predict_quantiles(m, QUERIES, [0.1, 0.7]),
    ]
    left_out = np.array(model.leave_one_out(X, targets))
    for target, own in enumerate(targets.T):
        known = ~np.isnan(own)
        alone = clone(model).fit(X[known], own[known])
        for call in calls:
            assert_allclose(call(model)[..., target], call(alone), rtol=1e-6, atol=1e-9)
        assert_allclose(left_out[:, known, target], alone.leave_one_out(X[known], own[known]))
        assert_allclose(left_out[:, ~known, target], alone.predict(X[~known], True))
    mean, std = model.predict(QUERIES, True)
    for draws in (model.sample_y(QUERIES, 50), model.sample_functions(50, 0)(QUERIES)):
        assert np.all(np.abs(draws.mean(axis=-1) - mean) < std)


def test_the_objective_of_several_kernels_takes_their_thetas_end_to_end():
    model = SparseGPRegressor(random_state=0).fit(X[:30], noisy(waves(X[:30], 2), 0.2))
    theta, objective = model.kernel_.theta, model.log_marginal_likelihood
    assert_allclose(objective(theta), objective())
    assert_allclose(objective(theta, True)[1], finite_differences(objective, theta), atol=1e-4)


@pytest.mark.parametrize("params", [{}, {"block_size": 1, "n_inducing": 20, "tol": 0.01}])
@pytest.mark.parametrize("share", [0, 0.1])
def test_many_similar_targets_share_one_search(searches, share, params):
    model = SparseGPRegressor(random_state=0, **params)
    mean, std = model.fit(X, with_gaps(noisy(waves(X, 30), 0.1), share)).predict(QUERIES, True)
    assert len(searches) <= (4 if share else 1)
    assert np.std(mean - waves(QUERIES, 30)) < 0.1
    assert 0.85 < np.mean(np.abs(noisy(waves(QUERIES, 30), 0.1) - mean) < 1.96 * std) < 0.99


@pytest.mark.parametrize("share", [0, 0.1])
def test_many_targets_part_by_their_noise(searches, share):
    noise = np.resize([0.03, 1.0], 40)
    model = SparseGPRegressor(random_state=0).fit(X, with_gaps(noisy(waves(X, 40), noise), share))
    assert_allclose(np.log(model.noise_variance_ / noise**2) / 2, 0, atol=0.6)
    assert len(searches) <= 10


def test_a_warm_start_keeps_the_parts_of_many_targets(searches):
    targets = noisy(waves(X, 20), np.resize([0.03, 1.0], 20))
    model = SparseGPRegressor(warm_start=True, random_state=0).fit(X, targets)
    count, before = len(searches), model.predict(QUERIES)
    assert_allclose(model.fit(X, targets).predict(QUERIES), before)
    assert len(searches) == count > 1


@pytest.mark.parametrize("count", [3, 20])
@pytest.mark.parametrize("regime", ["exact", "compact"])
def test_gaps_under_a_fixed_kernel_equal_separate_fits(regime, count):
    targets = with_gaps(noisy(waves(X, count), 0.1), 0.1)
    found = np.array(frozen(regime).fit(X, targets).predict(QUERIES, True))
    for target, own in enumerate(targets.T):
        alone = frozen(regime).fit(X[~np.isnan(own)], own[~np.isnan(own)])
        assert_allclose(found[..., target], alone.predict(QUERIES, True), atol=1e-9)


@pytest.mark.parametrize("regime", ["exact", "compact"])
def test_targets_that_share_a_model_may_be_missing_in_a_later_batch(regime):
    rows, targets = X[np.r_[:50, :10, 50:70]], two_targets(X, y) / 50
    targets[60:70, 0] = targets[70:, 1] = np.nan
    whole = frozen(regime, KERNELS["ard"], normalize_y=False).fit(rows, targets)
    model = clone(whole).partial_fit(rows[:60], targets[:60])
    model.partial_fit(rows[60:70], targets[60:70]).partial_fit(rows[70:], targets[70:])
    assert_allclose(model.predict(QUERIES, True), whole.predict(QUERIES, True), atol=1e-8)
    assert_allclose(model.log_marginal_likelihood(), whole.log_marginal_likelihood())
    assert_allclose(*(m.leave_one_out(rows, targets) for m in (model, whole)), atol=1e-8)


def test_a_target_with_no_value_is_refused():
    targets, weight = two_targets(X, y), np.arange(80) < 70
    targets[:70, 1] = np.nan
    with pytest.raises(ValueError, match="column 1 contains NaN"):
        frozen("exact").fit(X[:70], targets[:70])
    with pytest.raises(ValueError, match="no value in any row that has a weight"):
        frozen("exact").fit(X, targets, sample_weight=weight)
