"""A weight of k is k copies, and only the weights' ratios matter unless they are counts."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, BaggingRegressor
from sklearn.metrics import log_loss, recall_score

from sparse_gp_sklearn import SparseGPClassifier, SparseGPRegressor, predict_interval
from sparse_gp_sklearn._data.counting import Counting
from sparse_gp_sklearn._data.rows import Observations

from .engine_support import shrink_limits
from .oracle import Dense
from .support import KERNELS, labelled, surface, truth

QUERIES, NEW_TARGETS = surface(1000, seed=1, noise=0.3)
COMPACT = {"block_size": 1, "n_inducing": 8, "optimize_inducing": False}
#: The parameters of each regime, and the engines that the compact one runs on.
ROUTES = {
    "exact": {},
    "neighbors": {"block_size": 12, "n_inducing": 5, "n_neighbors": 10},
    "block": {"block_size": 12, "n_inducing": 5, "prediction": "block"},
    **dict.fromkeys(["compact", "mapped", "dask"], COMPACT),
    "torch": COMPACT | {"device": "cpu", "optimizer": None},
}
SHARDED = ("mapped", "dask")
kinds = pytest.mark.parametrize("kind", [SparseGPRegressor, SparseGPClassifier])
routes = pytest.mark.parametrize("route", ROUTES)


def outputs(kind, route, folder, X, y, weight=None):
    if route == "torch":
        pytest.importorskip("array_api_compat.torch")
    if route == "dask":
        X = pytest.importorskip("dask.array").from_array(X)
    if route == "mapped":
        np.save(path := folder.mktemp("rows") / "X.npy", X)
        X = np.load(path, mmap_mode="r")
    with pytest.MonkeyPatch.context() as patch:
        if route in SHARDED:
            shrink_limits(patch, 30, 1000)
        model = kind(tol=1e-2, random_state=0, **ROUTES[route])
        model.fit(X, y if kind is SparseGPRegressor else y > 0, weight)
    if kind is SparseGPRegressor:
        return model.predict(QUERIES[:10], return_std=True)
    return model.latent_mean_and_variance(QUERIES[:10])


@kinds
@routes
@settings(max_examples=2, phases=[Phase.generate])
@given(
    seed=st.integers(0, 999), scale=st.sampled_from([1e-3, 7.0, 1e-30, 1e12]), whole=st.booleans()
)
def test_scaling_the_weights_of_distinct_rows_changes_nothing(
    kind, route, tmp_path_factory, seed, scale, whole
):
    X, y = surface(40, seed, noise=0.3)
    weight = np.random.default_rng(seed).uniform(1, 5, 40)
    weight = weight.round() if whole else weight
    one, other = (outputs(kind, route, tmp_path_factory, X, y, weight * s) for s in (1, scale))
    # Rounding in the weights can end a search one step sooner, within its tolerance.
    assert_allclose(one, other, atol=5e-3 if route in SHARDED else 1e-5)


@kinds
@routes
@settings(max_examples=2, phases=[Phase.generate])
@given(seed=st.integers(0, 999), on_grid=st.booleans())
def test_a_weight_of_k_is_k_copies_in_any_order(kind, route, tmp_path_factory, seed, on_grid):
    (X, y), rng = surface(60, seed, noise=0.6), np.random.default_rng(seed)
    X, y = (X.round(), y.round()) if on_grid else (X, y)
    counts = rng.integers(4, size=60)
    copies = rng.permutation(np.repeat(np.arange(60), counts))
    assert_array_equal(
        outputs(kind, route, tmp_path_factory, X, y, counts),
        outputs(kind, route, tmp_path_factory, X[copies], y[copies]),
    )


def test_a_rows_noise_is_inverse_to_its_share_of_the_mean_weight():
    (X, y), kernel = surface(30), KERNELS["ard"]
    weight = np.random.default_rng(0).uniform(100, 900, 30)
    model = SparseGPRegressor(kernel, optimizer=None, normalize_y=False).fit(X, y, weight)
    K = kernel.k1(X) + np.diag(kernel.k2.noise_level * weight.mean() / weight)
    assert_allclose(
        model.predict(QUERIES), kernel.k1(QUERIES, X) @ np.linalg.solve(K, y), atol=1e-8
    )


@pytest.mark.parametrize("scale", [1.0, 1 / 120, 1000.0])
def test_tied_replicates_are_the_exact_gp_on_all_rows(scale):
    X, kernel = np.repeat(surface(15)[0], 8, axis=0), KERNELS["ard"]
    y = np.round(truth(X) + np.random.default_rng(0).normal(0, 0.7, 120))
    model = SparseGPRegressor(kernel, optimizer=None, normalize_y=False)
    model.fit(X, y, np.full(120, scale))
    dense = Dense(kernel, X, y, X[:1], np.zeros(120, dtype=int), 1)
    assert_allclose(model.log_marginal_likelihood_value_, dense.value())


@pytest.mark.parametrize("kind", ["rounded", "rates of all sizes", "mostly zeros", "ratings"])
@pytest.mark.parametrize("replicates", [5, 40])
def test_ties_that_chance_explains_are_counts(kind, replicates):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 60).repeat(replicates)
    y = {
        "rounded": rng.normal(x, 0.3).round(1),
        "rates of all sizes": rng.poisson(100**x),
        "mostly zeros": rng.poisson(20 + 10 * x) * (rng.random(len(x)) < 0.3),
        "ratings": rng.normal(2 + 2 * x).round().clip(1, 5),
    }[kind]
    data = Observations.checked(x[:, None], 1.0 * y[:, None]).merged()
    assert Counting.of(data, discrete=True, gaussian=True).counts


def error(model):
    return np.sqrt(np.mean((model.predict(QUERIES) - truth(QUERIES)) ** 2))


def uneven(how, n):
    rng = np.random.default_rng(0)
    return {
        "survey": rng.uniform(500, 5000, n),
        "whole survey": rng.integers(500, 5000, n),
        "bootstrap": rng.multinomial(n, np.full(n, 1 / n)),
        "join": rng.integers(1, 8, n),
    }[how]


hows = pytest.mark.parametrize("how", ["survey", "whole survey", "bootstrap", "join"])


@hows
@pytest.mark.parametrize("decimals", [9, 1], ids=["distinct", "repeated"])
def test_uneven_weights_leave_the_noise_and_the_intervals_right(how, decimals):
    X = (surface(300)[0] / 3).round(decimals) * 3
    y = np.round(truth(X) + np.random.default_rng(5).normal(0, 0.3, 300), decimals)
    model = SparseGPRegressor(random_state=0).fit(X, y, uneven(how, 300))
    low, high = predict_interval(model, QUERIES, coverage=0.9)
    assert 0.83 < np.mean((low <= NEW_TARGETS) & (high >= NEW_TARGETS)) < 0.96
    assert error(model) < 0.2  # the noise is 0.3, which a memorised row would pass on


@hows
@pytest.mark.parametrize("decimals", [9, 1], ids=["distinct", "repeated"])
def test_uneven_weights_do_not_make_a_classifier_overconfident(how, decimals):
    (X, y, _), (queries, labels, p) = labelled(300), labelled(2000, seed=1)
    model = SparseGPClassifier(random_state=0)
    model.fit((X / 4).round(decimals) * 4, y, uneven(how, 300))
    assert log_loss(labels, model.predict_proba(queries)) < log_loss(labels, p) + 0.1


def test_relative_weights_move_the_mean():
    X, y = surface(1500, noise=0.3)
    light = np.arange(1500) % 2
    model = SparseGPRegressor(tol=1e-3, random_state=0).fit(X, y + 0.8 * light, 3.0 - 2 * light)
    assert_allclose(np.mean(model.predict(QUERIES) - truth(QUERIES)), 0.2, atol=0.04)


def test_rounded_replicates_give_their_means():
    rng = np.random.default_rng(1)
    X, levels = np.repeat(np.arange(12.0), 500)[:, None], rng.uniform(2, 4, 12)
    y = np.round(levels.repeat(500) + rng.normal(size=6000))
    model = SparseGPRegressor(random_state=0).fit(X, y)
    mean, std = model.predict(X[::500], return_std=True, include_noise=False)
    assert np.sqrt(np.mean((mean - y.reshape(12, 500).mean(axis=1)) ** 2)) < 0.04
    assert std.max() < 0.09


@pytest.mark.parametrize("weights", ["none", "sum to one", "survey"])
def test_replicated_labels_give_their_frequencies_under_any_weights(weights):
    rng = np.random.default_rng(0)
    shares, cell = np.array([0.05, 0.9, 0.2, 0.6, 0.97]), rng.integers(5, size=5000)
    weight = {"sum to one": np.full(5000, 2e-4), "survey": rng.uniform(10, 50, 5000)}.get(weights)
    model = SparseGPClassifier(random_state=0)
    model.fit(cell[:, None], rng.random(5000) < shares[cell], weight)
    assert_allclose(model.predict_proba(np.arange(5)[:, None])[:, 1], shares, atol=0.04)
    assert 5e-4 < np.median(model.latent_mean_and_variance(np.arange(5)[:, None])[1]) < 5e-3


@pytest.mark.parametrize("deaths", [[100, 700], [0, 200, 500, 800, 1000], [3, 410, 35, 990]])
def test_counts_of_successes_and_failures_give_their_frequencies(deaths):
    doses, deaths = np.arange(len(deaths))[:, None], np.array(deaths)
    counts = np.column_stack([1000 - deaths, deaths]).ravel()
    model = SparseGPClassifier(random_state=0)
    model.fit(doses.repeat(2, axis=0), np.tile([0, 1], len(doses)), counts)
    assert_allclose(model.predict_proba(doses)[:, 1], deaths / 1000, atol=0.01)


def test_labels_that_follow_a_rule_on_a_grid_are_believed():
    X = np.random.default_rng(0).integers(2, size=(1000, 2))
    model = SparseGPClassifier(random_state=0).fit(X, X[:, 0] ^ X[:, 1])
    assert_allclose(model.predict_proba(X)[:, 1], X[:, 0] ^ X[:, 1], atol=0.002)


@pytest.mark.parametrize("exposure", [0.0013, 1 / 1024, 1.37, 300.0])
def test_a_poisson_rate_with_its_exposure_is_the_model_of_the_counts(exposure):
    rng, kernel = np.random.default_rng(0), KERNELS["ard"].k1
    X = surface(60)[0]
    counts = rng.poisson(20 * np.exp(truth(X)))
    model = SparseGPRegressor(kernel, likelihood="poisson", optimizer=None, tol=1e-10)
    expected = model.fit(X, counts).predict(QUERIES, return_std=True, include_noise=False)
    model.fit(X, counts / exposure, np.full(60, exposure))
    found = model.predict(QUERIES, return_std=True, include_noise=False)
    assert_allclose(np.multiply(found, exposure), expected, rtol=1e-3)


def test_ensembles_that_reweight_rows_are_as_good_as_one_model():
    X, y = surface(200, noise=0.3)
    one = SparseGPRegressor(tol=1e-3, random_state=0)
    assert error(BaggingRegressor(one, 5, random_state=0).fit(X, y)) < 1.4 * error(one.fit(X, y))
    (X, y, _), (queries, labels, _) = labelled(150), labelled(2000, seed=1)
    one = SparseGPClassifier(tol=1e-3, random_state=0).fit(X, y)
    for kind in (BaggingClassifier, AdaBoostClassifier):
        ensemble = kind(one, n_estimators=4, random_state=0).fit(X, y)
        assert ensemble.score(queries, labels) > one.score(queries, labels) - 0.05


def test_balanced_classes_find_a_rare_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5500, 3))
    y = rng.random(5500) < ndtr(X[:, 0] + 0.7 * X[:, 1] - 2.8)
    model = SparseGPClassifier(class_weight="balanced", random_state=0).fit(X[:500], y[:500])
    assert recall_score(y[500:], model.predict(X[500:]), average=None).min() > 0.7
