"""The classifier as users call it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.stats import norm
from sklearn.base import BaseEstimator, clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF, CompoundKernel, WhiteKernel
from sklearn.gaussian_process.kernels import ConstantKernel as C
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

from sparse_gp_sklearn import SparseGPClassifier
from sparse_gp_sklearn._inference import mixing
from sparse_gp_sklearn.selection import GreedyVarianceSelector

from .oracle_ep import BlockEP, DenseEP, probit
from .support import labelled, surface

KERNEL = C(4.0) * RBF([0.9, 1.5])


X, y, _ = labelled(50)
QUERIES = surface(15, seed=1)[0]
BLOBS = make_blobs(60, centers=[[0, 0], [4, 0], [0, 4]], random_state=0)


def fixed(**params):
    return SparseGPClassifier(KERNEL, optimizer=None, tol=1e-14, random_state=0, **params)


def default(**params):
    return SparseGPClassifier(random_state=0, **params)


def excess_loss(model, **kind):
    """How much more log loss the model has than the true probabilities, on new rows."""
    X, y, p = labelled(4000, seed=9, **kind)
    return log_loss(y, model.predict_proba(X)) - log_loss(y, p)


@parametrize_with_checks([SparseGPClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", [KERNEL, KERNEL + WhiteKernel(0.5)])
def test_all_rows_as_pseudo_points_at_power_one_is_dense_ep(kernel):
    model = fixed(selector=X, power=1).set_params(kernel=kernel).fit(X, y)
    dense = DenseEP(kernel, X, 2 * y - 1)
    assert_allclose(model.log_marginal_likelihood_value_, dense.energy, rtol=1e-7)
    assert_allclose(model.latent_mean_and_variance(QUERIES), dense.latent(QUERIES), atol=1e-5)
    assert_allclose(model.predict_proba(QUERIES)[:, 1], dense.probability(QUERIES), atol=1e-6)


@pytest.mark.parametrize("power", [0.1, 0.5, 1])
def test_single_rows_are_dense_power_ep(power):
    model = fixed(selector=X[:7], power=power, block_size=1).fit(X, y)
    dense = DenseEP(KERNEL, X, 2 * y - 1, power, X[:7])
    assert_allclose(model.log_marginal_likelihood_value_, dense.energy, rtol=1e-5)
    assert_allclose(model.latent_mean_and_variance(QUERIES), dense.latent(QUERIES), atol=1e-4)


@pytest.mark.parametrize(
    "params", [{"n_inducing": 5}, {"selector": X[:5]}, {"optimize_inducing": True}]
)
def test_asking_for_pseudo_points_alone_gives_the_compact_model(params):
    model, compact = (fixed(**params, **more).fit(X, y) for more in ({}, {"block_size": 1}))
    assert (model.prediction_, model.power_) == ("inducing", 0.5)
    assert_array_equal(model.predict_proba(QUERIES), compact.predict_proba(QUERIES))


@pytest.mark.parametrize("params", [{}, {"n_inducing": 3, "prediction": "block"}])
def test_small_data_is_dense_ep(params):
    model, dense = fixed(**params).fit(X, y), DenseEP(KERNEL, X, 2 * y - 1)
    assert (model.block_size_, model.power_) == (50, 1)
    assert_allclose(model.log_marginal_likelihood_value_, dense.energy, rtol=1e-7)
    assert_allclose(model.latent_mean_and_variance(QUERIES), dense.latent(QUERIES), atol=1e-5)


@pytest.mark.parametrize("power", [0.5, 1])
def test_blocks_are_dense_power_ep(power):
    class Sign(BaseEstimator):
        def fit(self, X, y=None):
            self.labels_ = (X > 0) @ [1, 2]
            return self

    model = fixed(selector=X[:5], partitioner=Sign(), power=power).fit(X, y)
    dense = BlockEP(KERNEL, X, y, probit, (X > 0) @ [1, 2], X[:5], power)
    assert_allclose(model.log_marginal_likelihood_value_, dense.energy, rtol=1e-5)


def test_neighbours_find_patches_that_pseudo_points_cannot():
    rng = np.random.default_rng(0)
    X = rng.random((2500, 2))
    y = np.sin(25 * X[:, 0]) + np.cos(25 * X[:, 1]) > rng.normal(0, 0.2, len(X))
    model = fixed(n_inducing=16).set_params(kernel=C(25.0) * RBF(0.07), tol=1e-4)
    local = clone(model).set_params(block_size=256).fit(X[:2000], y[:2000])
    compact = model.set_params(prediction="inducing").fit(X[:2000], y[:2000])
    assert local.prediction_ == "neighbors"
    losses = [log_loss(y[2000:], each.predict_proba(X[2000:])) for each in (local, compact)]
    assert losses[0] < 0.25 < 0.6 < losses[1]


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 1000), st.floats(0, 1), st.floats(-3, 4))
def test_order_has_no_effect_and_swapping_labels_mirrors(seed, power, log_weight):
    rng = np.random.default_rng(seed)
    weight, order = rng.random(len(X)) * 10**log_weight, rng.permutation(len(X))
    model = fixed(n_inducing=8, power=power).set_params(tol=1e-8)
    one = clone(model).fit(X, y, weight).decision_function(QUERIES)
    other = model.fit(X[order], 1 - y[order], weight[order]).decision_function(QUERIES)
    assert_allclose(one, -other, atol=1e-6)


def test_classes_are_fitted_one_against_the_rest():
    X, names = BLOBS[0], np.array(["c", "a", "b"])[BLOBS[1]]
    model = fixed(selector=X[:9], n_jobs=2).fit(X, names)
    alone = [fixed(selector=X[:9]).fit(X, names == name) for name in "abc"]
    p = np.column_stack([each.predict_proba(QUERIES)[:, 1] for each in alone])
    assert_allclose(model.predict_proba(QUERIES), p / p.sum(axis=1, keepdims=True), atol=1e-7)
    assert_array_equal(model.predict(QUERIES), np.array(["a", "b", "c"])[p.argmax(axis=1)])
    assert [each.shape for each in model.latent_mean_and_variance(QUERIES)] == [(15, 3)] * 2
    assert model.n_inducing_ == [9, 9, 9]
    assert len(model.kernel_.kernels) == 3


def test_several_kernels_are_readable_before_and_after_a_pickle():
    model = fixed().fit(*BLOBS)
    loaded = pickle.loads(stored := pickle.dumps(model))
    assert repr(model.kernel_) == repr(loaded.kernel_) == f"CompoundKernel({[KERNEL] * 3})"
    assert model.kernel_ == loaded.kernel_ == CompoundKernel([KERNEL] * 3)
    assert b"_model.stored" not in stored


def test_threads_change_nothing():
    one, four = (default(n_jobs=n).fit(*BLOBS).predict_proba(QUERIES) for n in (1, 4))
    assert_array_equal(one, four)
    with parallel_config(prefer="processes"):
        assert_array_equal(default(n_jobs=2).fit(*BLOBS).predict_proba(QUERIES), one)


@pytest.mark.parametrize("labels", [y > 0, np.where(y, "yes", "no"), pd.Categorical(5 * y - 7)])
def test_any_label_type(labels):
    expected = np.unique(labels)[fixed().fit(X, y).predict(QUERIES)]
    assert_array_equal(fixed().fit(X, labels).predict(QUERIES), expected, strict=True)


@pytest.mark.parametrize("data", [(X, y), BLOBS], ids=["two", "three"])
def test_class_weights_reweight_the_probabilities(data):
    weight = 1.0 + np.arange(len(data[1])) % 2 + data[1]
    totals, plain = np.bincount(data[1], weight), fixed().fit(*data, weight).predict_proba(QUERIES)
    for class_weight, factors in [({1: 0.2}, [1, 0.2, 1][: len(totals)]), ("balanced", 1 / totals)]:
        model = fixed(class_weight=class_weight).fit(*data, weight)
        p = plain * factors / (plain @ factors)[:, None]
        assert_allclose(model.predict_proba(QUERIES), p)
        assert_array_equal(model.predict(QUERIES), p.argmax(axis=1))
        assert_allclose(
            norm.cdf(model.decision_function(QUERIES)), p if len(totals) > 2 else p[:, 1]
        )


def test_a_class_without_weight_is_dropped():
    assert fixed().fit(*BLOBS, sample_weight=BLOBS[1] != 1).classes_.tolist() == [0, 2]


def test_raw_units_and_constant_columns_give_the_same_model():
    def raw(X):
        return pd.DataFrame({"time": 1.7e9 + 1e5 * X[:, 0], "mass": 1e-6 * X[:, 1], "one": 1})

    expected = default().fit(X, y).predict_proba(QUERIES)
    assert_allclose(default().fit(raw(X), y).predict_proba(raw(QUERIES)), expected, atol=1e-3)


def test_irrelevant_columns_are_switched_off():
    model = default().fit(*labelled(250, n_features=20)[:2])
    lengths = model.kernel_.k2.length_scale
    assert lengths[0] < lengths[2:].min() / 3
    assert excess_loss(model, n_features=20) < 0.15  # the base rate alone has 0.38


def test_labels_that_are_noise_give_probabilities_near_a_half():
    rng = np.random.default_rng(0)
    model = default().fit(rng.normal(size=(100, 60)), rng.integers(2, size=100))
    assert np.abs(model.predict_proba(rng.normal(size=(300, 60))) - 0.5).mean() < 0.08


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_separable_classes_are_confident_but_finite(power):
    model = default(power=power).fit(X, X[:, 0] > 0)
    log_p = model.predict_log_proba([[-1.5, 0], [1.5, 0], [0, 1e9], [1e9, 1e9]])
    assert np.isfinite(log_p).all()
    assert np.all(np.diag(log_p) > np.log(0.99))
    assert log_p[2].min() > np.log(0.05)


def test_a_rare_class_keeps_its_rate_though_the_search_oversamples_it():
    X, y, p = labelled(9000, offset=-4.0)
    model = default(n_inducing=16, tol=3e-3, block_size=1, optimize_inducing=False).fit(X, y)
    assert y.mean() < 0.012
    assert_allclose(model.predict_proba(X)[:, 1].mean(), y.mean(), rtol=0.1)
    assert np.abs(model.predict_proba(X)[:, 1] - p).mean() < 0.005


def test_conflicting_labels_give_their_frequencies():
    shares = np.array([0.1, 0.5, 0.8])
    X, y = np.repeat([[0.0], [1.0], [2.0]], 1000, axis=0), np.arange(1000) < 1000 * shares[:, None]
    model = default().fit(X, y.ravel())
    assert model.n_inducing_ == 3
    assert_allclose(model.predict_proba([[0], [1], [2]])[:, 1], shares, atol=0.01)


def test_identical_rows_give_the_base_rate():
    model = default().fit(np.ones((200, 2)), np.arange(200) < 40)
    assert_allclose(model.predict_proba([[1, 1]]), [[0.8, 0.2]], atol=0.01)


def test_moving_few_pseudo_points_helps():
    X, y, _ = labelled(500)
    model = default(selector=X[:5] / 2, block_size=1)
    moved, still = (clone(model).set_params(optimize_inducing=m).fit(X, y) for m in ("auto", False))
    assert (moved.optimize_inducing_, still.optimize_inducing_) == (True, False)
    assert excess_loss(moved) < excess_loss(still) - 0.01


def test_a_kernel_with_nothing_free_still_moves_its_pseudo_points():
    kernel = C(4.0, "fixed") * RBF(1.0, "fixed")
    model = default(kernel=kernel, n_inducing=4, block_size=1)
    moved, still = (clone(model).set_params(optimize_inducing=m).fit(X, y) for m in ("auto", False))
    assert moved.kernel_ == kernel
    assert moved.log_marginal_likelihood_value_ > still.log_marginal_likelihood_value_


def test_small_data_takes_only_the_pseudo_points_that_it_needs():
    X, y, _ = labelled(200)
    model = fixed(block_size=1).set_params(tol=1e-6)
    trimmed, full = (clone(model).set_params(n_inducing=m).fit(X, y) for m in ("auto", 200))
    assert trimmed.n_inducing_ < 0.7 * full.n_inducing_
    assert_allclose(trimmed.predict_proba(QUERIES), full.predict_proba(QUERIES), atol=0.01)


def test_a_users_kernel_and_selector_are_respected_and_left_alone():
    kernel, selector = C(1.0, "fixed") * RBF(0.2, (0.1, 0.3)), GreedyVarianceSelector(6)
    model = default(kernel=kernel, selector=selector).fit(X, y)
    assert 0.299 < model.kernel_.k2.length_scale <= 0.3
    assert kernel.k2.length_scale == 0.2
    assert model.n_inducing_ == 6
    assert not hasattr(selector, "inducing_points_")


def test_a_callable_optimizer_runs_once_for_each_start():
    results = []

    def optimizer(f, x0, bounds):
        results.append(minimize(f, x0, jac=True, bounds=bounds, options={"maxiter": 10}))
        return results[-1].x, results[-1].fun

    model = default(kernel=KERNEL, optimizer=optimizer, n_restarts_optimizer=2).fit(X, y)
    assert len(results) == 3
    best = min(results, key=lambda result: result.fun)
    assert_allclose(model.kernel_.theta, best.x)
    assert_allclose(model.log_marginal_likelihood_value_, -best.fun, atol=0.01)


def test_a_warm_start_joins_the_search_unless_the_classes_change(capsys):
    model = default(warm_start=True, verbose=1).fit(X, y)
    expected = model.predict_proba(QUERIES)
    assert "warm start" not in capsys.readouterr().out
    model.set_params(max_iter=500)  # with nothing changed, there would be no search
    assert_allclose(model.fit(X, y).predict_proba(QUERIES), expected, atol=0.01)
    assert "warm start" in capsys.readouterr().out
    model.fit(X, y + 1)
    assert "warm start" not in capsys.readouterr().out


def test_a_warm_start_keeps_each_classs_kernel_and_outgrows_a_poor_one():
    model = default(kernel=KERNEL, warm_start=True).fit(*BLOBS)
    theta = model.kernel_.theta
    assert_array_equal(model.set_params(optimizer=None).fit(*BLOBS).kernel_.theta, theta)
    X, y, _ = labelled(200)
    warm = default(warm_start=True).fit(X[:40], np.arange(40) % 2).fit(X, y)
    assert excess_loss(warm) < excess_loss(default().fit(X, y)) + 0.005


@pytest.mark.parametrize("params", [{}, {"block_size": 10, "n_inducing": 6}, {"power": 0.5}])
def test_a_pickle_predicts_the_same(params):
    model = default(tol=1e-2, class_weight="balanced", **params).fit(*BLOBS)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(QUERIES), model.predict_proba(QUERIES))


def test_a_compact_pickle_is_plain_and_keeps_no_rows():
    small, large = (fixed(selector=X[:5], block_size=1).fit(*labelled(n)[:2]) for n in (300, 2000))
    stored = pickle.dumps(large)
    assert len(stored) == len(pickle.dumps(small))
    assert b"._" not in stored.replace(b"numpy._", b"").replace(
        b"sparse_gp_sklearn._classifier", b""
    )
    assert_array_equal(pickle.loads(stored).predict_proba(X), large.predict_proba(X))


def test_ending_early_warns(monkeypatch):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        default(max_iter=1).fit(X, y)
    monkeypatch.setattr(mixing, "_MOST_SWEEPS", 2)
    with pytest.warns(ConvergenceWarning, match="did not settle"):
        fixed().fit(X, y)


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({}, {"y": ["a"] * 50}, "only one class.*'a'"),
        ({}, {"sample_weight": y}, "only one class"),
        ({}, {"y": X[:, 0]}, "Unknown label type"),
        ({}, {"sample_weight": -y}, "Negative values in sample_weight"),
        ({"class_weight": "even"}, {}, "class_weight must be a dict or 'balanced'"),
        ({"class_weight": {0: -1}}, {}, "Negative values in class_weight"),
        ({"class_weight": {7: 2}}, {}, "not in class_weight"),
        ({"power": 1.5}, {}, "power must be a number from 0 to 1"),
        ({"selector": np.ones((3, 5))}, {}, "5 columns"),
        ({"selector": np.ones((10_001, 2))}, {}, "over the limit"),
        ({"kernel": C(1e300) * RBF() * C(1e300)}, {}, "kernel"),
    ],
)
def test_bad_input_is_refused_and_leaves_a_fitted_model_alone(params, arguments, message):
    model = fixed().fit(*BLOBS)
    expected = model.predict(QUERIES)
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).fit(**{"X": X, "y": y} | arguments)
    assert_array_equal(model.predict(QUERIES), expected)


def test_pytorch_gives_the_same_result_and_mixes_no_arrays():
    pytest.importorskip("torch")
    pytest.importorskip("array_api_compat")
    from .device_guard import DeviceGuard

    model = default(n_inducing=6, tol=1e-2)
    with DeviceGuard() as guard:
        found = clone(model).set_params(device="cpu").fit(X, y).predict_proba(QUERIES)
    assert guard.calls
    assert_allclose(found, model.fit(X, y).predict_proba(QUERIES), atol=1e-5)


def test_many_classes_lose_little_by_sharing_a_kernel(monkeypatch):
    rng, y = np.random.default_rng(1), np.arange(1000) % 16
    X = 1.5 * rng.normal(size=(16, 6))[y] + rng.normal(size=(1000, 6))

    def loss():
        probabilities = default().fit(X[:320], y[:320]).predict_proba(X[320:])
        return -np.log(probabilities[np.arange(680), y[320:]]).mean()

    shared = loss()
    monkeypatch.setattr("sparse_gp_sklearn._classifier._FEW_CLASSES", 16)
    assert shared < 1.1 * loss()
