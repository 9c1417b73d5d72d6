"""Every tool under a likelihood that has learned a bound, or effects of single values."""

import pickle
from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparse_gp_sklearn import SparseGPRegressor, predict_interval

from .engine_support import shrink_limits

CAP = 0.5


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def capped(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, n)
    return pd.DataFrame({"x": x}), np.minimum(np.sin(x) + rng.normal(0, 0.2, n), CAP)


def customers(n, seed=0):
    rng, own = np.random.default_rng(seed), np.random.default_rng(9).normal(0, 0.5, 400)
    x, customer = rng.uniform(-2, 2, n), rng.integers(400, size=n)
    y = np.sin(2 * x) + own[customer] + rng.normal(0, 0.2, n)
    return pd.DataFrame({"x": x, "customer": pd.Categorical(customer, range(400))}), y


TABLES = {"ends": (capped, 1200), "effects": (customers, 2400)}
kinds = pytest.mark.parametrize("kind", TABLES)


def rows(kind):
    return TABLES[kind][0](TABLES[kind][1])


def new_rows(kind, n):
    return TABLES[kind][0](n, seed=1)


@cache
def fitted(kind):
    model = SparseGPRegressor(random_state=0).fit(*rows(kind))
    assert kind in repr(model.likelihood_)
    return model


def test_nothing_crosses_a_bound():
    model, (queries, _) = fitted("ends"), new_rows("ends", 200)
    assert predict_interval(model, queries, coverage=0.99)[1].max() == CAP
    assert model.sample_y(queries, 20).max() == CAP
    assert model.sample_functions(20, random_state=0)(queries).max() <= CAP + 1e-12


@pytest.mark.parametrize("optimizer", ["fmin_l_bfgs_b", None])
def test_an_update_lifts_a_bound_only_if_it_crosses_it(optimizer):
    model = deepcopy(fitted("ends")).set_params(optimizer=optimizer)
    assert model.partial_fit(*new_rows("ends", 20)).likelihood_.ends[1] == CAP
    later = pd.DataFrame({"x": np.linspace(2.5, 4, 40)})
    y = later["x"] - 2 + np.random.default_rng(0).normal(0, 0.1, 40)
    assert model.partial_fit(later, y).likelihood_.ends[1] > CAP
    assert_allclose(model.predict(later[20:]), later["x"][20:] - 2, atol=0.3)


@kinds
def test_rows_left_out_are_predicted_like_new_ones(kind):
    model, (X, y), (queries, y_new) = fitted(kind), rows(kind), new_rows(kind, 2000)
    mean, std = model.leave_one_out(X, y)
    new_mean, new_std = model.predict(queries, return_std=True)
    # A row's share in its effect is overstated where the kernel has part of that effect too.
    assert 0.96 < np.std(y - mean) / np.std(y_new - new_mean) < 1.15
    assert_allclose(std.mean(), new_std.mean(), rtol=0.08)


@kinds
def test_slopes_match_differences_of_predict(kind):
    model, (queries, _), h = fitted(kind), new_rows(kind, 12), 1e-5
    up, down = (model.predict(queries.assign(x=queries["x"] + d), True) for d in (h, -h))
    slopes = np.array(model.predict_gradient(queries, return_std=True))
    assert_allclose(slopes[..., 0], np.subtract(up, down) / (2 * h), atol=2e-3)
    assert not slopes[..., 1:].any()


@kinds
def test_functions_have_the_moments_of_the_prediction(kind):
    model, (queries, _) = fitted(kind), new_rows(kind, 12)
    mean, std = model.predict(queries, return_std=True, include_noise=False)
    values = model.sample_functions(200, random_state=0, n_frequencies=512)(queries)
    assert np.all(np.abs(values.mean(axis=1) - mean) < 0.3 * std + 1e-3)
    assert_allclose(values.std(axis=1), std, rtol=0.3, atol=1e-3)


@kinds
def test_a_pickle_predicts_the_same(kind):
    # A model that has answered many queries keeps its projections, which round differently.
    model, (queries, _) = fitted.__wrapped__(kind), new_rows(kind, 50)
    loaded = pickle.loads(stored := pickle.dumps(model))
    assert_array_equal(loaded.predict(queries, True), model.predict(queries, True))
    assert b"._likelihood" not in stored


@kinds
def test_shards_predict_as_well_as_their_sample_in_memory(kind, monkeypatch, tmp_path):
    (X, y), (queries, y_new) = rows(kind), new_rows(kind, 1000)
    X, queries, n = X.to_numpy(dtype=float), queries.to_numpy(dtype=float), 3 * len(X) // 4
    np.save(tmp_path / "X.npy", X)
    params = {"block_size": 1, "n_inducing": 12, "optimize_inducing": False, "tol": 1e-2}
    model = SparseGPRegressor(categorical_features=np.arange(1, X.shape[1]), **params)
    limit = 1.1 * np.std(
        model.set_params(random_state=0).fit(X[:n], y[:n]).predict(queries) - y_new
    )
    shrink_limits(monkeypatch, n, n // 3)
    model.fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    assert kind in repr(model.likelihood_)
    assert np.std(model.predict(queries) - y_new) < limit


@pytest.mark.parametrize("seed", range(4))
def test_a_flat_region_does_not_widen_the_rest(seed):
    queries, y_new = capped(2000, seed=7)
    mean, std = SparseGPRegressor(random_state=0).fit(*capped(300, seed)).predict(queries, True)
    assert np.std(y_new - mean) < 0.17
    assert std.mean() < 0.2


@pytest.mark.parametrize("seed", [0, 3])
def test_exact_common_levels_leave_a_new_level_its_width(seed):
    rng, chance = np.random.default_rng(seed), np.arange(1, 401) ** -1.6
    kind = rng.choice(400, 1000, p=chance / chance.sum())
    X = pd.DataFrame({"x": rng.normal(size=1000), "kind": [f"kind {k}" for k in kind]})
    model = SparseGPRegressor(random_state=0).fit(X, rng.normal(size=400)[kind])
    std = model.predict(pd.DataFrame({"x": 0.0, "kind": ["kind 0", "new"]}), return_std=True)[1]
    assert std[0] < 0.01
    assert 0.6 < std[1] < 1.6


def test_new_levels_are_covered_where_the_means_of_known_ones_are_features():
    covered = []
    for rng in map(np.random.default_rng, range(3)):
        kind, x = np.r_[rng.integers(40, size=1000), 40:540], rng.uniform(-2, 2, 1500)
        X = pd.DataFrame({"x": x, "kind": [f"kind {k}" for k in kind]})
        y = np.sin(2 * x) + rng.normal(size=540)[kind] + rng.normal(0, 0.3, 1500)
        model = SparseGPRegressor(random_state=0).fit(X[:1000], y[:1000])
        assert (1, "mean", True) in model.kernel_.k1.k2.terms
        low, high = predict_interval(model, X[1000:], coverage=0.9)
        covered.append((low <= y[1000:]) & (y[1000:] <= high))
    assert 0.8 < np.mean(covered) < 0.96


def coverage(X, y, n, chosen):
    """That of the 90% intervals at the chosen rows, after a fit to the first n."""
    model, chosen = SparseGPRegressor(random_state=0).fit(X[:n], y[:n]), chosen[n:]
    low, high = predict_interval(model, X[n:][chosen], coverage=0.9)
    return np.mean((low <= y[n:][chosen]) & (y[n:][chosen] <= high))


def test_a_gap_is_covered_in_a_column_that_had_only_three(rng):
    X = rng.uniform(-2, 2, (1000, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.2, 1000)
    X[497:, 0] = np.nan
    assert 0.85 < coverage(X, y, 500, np.isnan(X[:, 0])) < 0.99


def test_the_noisy_levels_of_a_large_category_are_covered(rng):
    kind, x = rng.integers(20, size=5000), rng.uniform(-2, 2, 5000)
    y = np.sin(2 * x) + rng.normal(0, np.where(kind < 2, 1.2, 0.3))
    X = pd.DataFrame({"x": x, "kind": pd.Categorical(kind)})
    assert 0.82 < coverage(X, y, 1500, kind < 2) < 0.96


def test_a_new_level_is_not_widened_for_what_other_columns_tell(rng):
    size = rng.normal(size=60)[kind := np.r_[rng.integers(40, size=1000), 40:60]]
    X = pd.DataFrame({"size": size + rng.normal(0, 0.2, 1020), "kind": [f"k{k}" for k in kind]})
    y = X["size"] + rng.normal(0, 0.1, 1020)
    model = SparseGPRegressor(random_state=0).fit(X[:1000], y[:1000])
    assert np.median(model.predict(X[1000:], return_std=True)[1]) < 0.2
