"""Neighbours that fade: against the dense oracle, refits and finite differences."""

import gc
import pickle
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from sparse_gp_sklearn._covariance import Covariance, compile_kernel
from sparse_gp_sklearn._execution.chunks import Engine, Rows
from sparse_gp_sklearn._execution.numpy_backend import NUMPY
from sparse_gp_sklearn._execution.threads import Workers, open_workers
from sparse_gp_sklearn._inference.objective import Approximation
from sparse_gp_sklearn._inference.posterior import Posterior, Sums
from sparse_gp_sklearn._inference.prior import Prior
from sparse_gp_sklearn._prediction import projections
from sparse_gp_sklearn._prediction.joint import predict_covariance
from sparse_gp_sklearn._prediction.leave_one_out import LeaveOneOut
from sparse_gp_sklearn._prediction.moments import predict_mean, predict_moments
from sparse_gp_sklearn._prediction.paths import Paths
from sparse_gp_sklearn._prediction.placement import rule_on
from sparse_gp_sklearn._prediction.rules import NeighborRule
from sparse_gp_sklearn._prediction.slopes import predict_slopes

from .oracle import Dense, fading, finite_differences
from .support import KERNELS, surface

X, y = surface(70)
TARGETS = np.column_stack([y, X[:, 0] * y])
Z, QUERIES = surface(6, seed=1)[0], surface(33, seed=2)[0]
GRID = np.mgrid[-2:2:9j, -2:2:9j].reshape(2, -1).T
SERIAL = Workers()


def fitc(k, X=X, y=TARGETS, kernel=KERNELS["ard"], Z=Z, weight=None, fades=True):
    """The rule for single rows at power one."""
    prior, none = Prior.build(compile_kernel(kernel, np.ones(X.shape[1]), 0.0), Z), np.zeros(len(X))
    rows = Rows(X, y, none + 1 if weight is None else weight, none, none, none)
    V = prior.whiten(prior.cross(X)[0])
    P = V.T / (prior.covariance.variance(X)[0] - (V * V).sum(1) + prior.row_noise(rows))
    return NeighborRule(Posterior.build(prior, Sums(P @ V, P @ y, 0.0)), rows, k, fades)


def moments(rule, queries):
    mean, variance = predict_moments(rule, queries, SERIAL, False)
    return np.column_stack([mean, np.sqrt(variance)])


def bend_the_embedding(monkeypatch):
    monkeypatch.setattr(Covariance, "embed", lambda _, X: 50 + np.hstack([X, np.sin(X[:, :1])]))


@pytest.mark.parametrize("k", [1, 9, 30, 69, 70, 100])
@pytest.mark.parametrize("elements", [50, 2**17])
@pytest.mark.parametrize("kernel", ["ard", "white-inside"])
def test_faded_predictions_match_the_oracle(monkeypatch, kernel, elements, k):
    monkeypatch.setattr(NUMPY, "chunk_elements", elements)
    bend_the_embedding(monkeypatch)
    rule = fitc(k, kernel=KERNELS[kernel])
    sets = fading(rule.embed(X), rule.embed(QUERIES), k) if k < 70 else [[np.arange(70)] * 33]
    mean, cov = Dense(KERNELS[kernel], X, TARGETS, Z, np.arange(70), 1).predict(QUERIES, *sets)
    assert_allclose(predict_mean(rule, QUERIES, SERIAL), mean, atol=1e-8)
    assert_allclose(moments(rule, QUERIES), np.c_[mean, np.diag(cov) ** 0.5], atol=1e-8)
    assert_allclose(predict_covariance(rule, QUERIES, SERIAL, False)[1], cov, atol=1e-8)


@pytest.mark.parametrize("noise", [1e-8, 0.1])
@pytest.mark.parametrize("rows", [X, GRID], ids=["scattered", "grid"])
@pytest.mark.parametrize("ends", [[(-1, 0.25), (0.5, 0.25)], [(0, 0), (1, 1)], [(-2, 4), (2, 4)]])
def test_steps_shrink_with_their_length(rows, ends, noise):
    values = np.random.default_rng(0).normal(size=(len(rows), 1))
    rule = fitc(8, rows, values, Matern(1.0, nu=1.5) + WhiteKernel(noise))

    def largest_steps(rule, n):
        line = np.linspace(*ends, n)
        draws = Paths.draw(rule, 1, 16, np.random.RandomState(0), SERIAL)
        found = np.c_[moments(rule, line), draws(line, Engine(NUMPY, SERIAL))]
        return np.abs(np.diff(found, axis=0)).max(axis=0)

    assert np.all(largest_steps(rule, 4001) < 0.3 * largest_steps(rule, 401))


def test_draws_have_the_faded_moments():
    rule = fitc(5, y=y[:, None])
    paths = Paths.draw(rule, 4000, 2000, np.random.RandomState(0), SERIAL)
    draws, (mean, std) = paths(QUERIES, Engine(NUMPY, SERIAL)), moments(rule, QUERIES).T
    assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.07)
    assert_allclose(draws.std(axis=1), std, rtol=0.07)


@pytest.mark.parametrize("m", [0, 6])
@pytest.mark.parametrize("k", [3, 30])
@pytest.mark.parametrize("kernel", ["ard", "matern-0.5", "white-inside"])
def test_slopes_include_the_fading(monkeypatch, kernel, k, m):
    bend_the_embedding(monkeypatch)
    rule = fitc(k, kernel=KERNELS[kernel], Z=Z[:m])
    expected = finite_differences(lambda shift: moments(rule, QUERIES + shift), np.zeros(2), 1e-6)
    of_mean, of_std = predict_slopes(rule, QUERIES, SERIAL, True, False)
    assert_allclose(np.dstack([of_mean, of_std]).mT, expected, rtol=1e-5, atol=1e-6)
    assert_allclose(predict_slopes(rule, QUERIES, SERIAL, False, False)[0], of_mean)


@pytest.mark.parametrize("m", [0, 6])
@pytest.mark.parametrize("k", [2, 9, 68, 69, 70])
def test_leaving_out_any_weight_equals_a_refit(k, m):
    weight, index = np.linspace(0.3, 4, 70), np.arange(0, 70, 9)
    count = weight[index] * np.resize([1, 0.3], len(index))
    rule = fitc(k, Z=Z[:m], weight=weight)
    terms = LeaveOneOut(rule, Approximation(1.0), rule.rows)
    mean, variance = terms.predict(np.arange(70), index, TARGETS[index], count, SERIAL, False)
    for found, i, c in zip(np.c_[mean, variance**0.5], index, count, strict=True):
        left = weight - c * (np.arange(70) == i)
        refit = fitc(k, X[left > 0], TARGETS[left > 0], Z=Z[:m], weight=left[left > 0])
        assert_allclose(found, moments(refit, X[i : i + 1])[0], atol=1e-8)


def test_ties_and_far_queries_have_finite_answers():
    rule, queries = fitc(3, GRID, GRID), np.array([[0.25, 0.25], [0, 0], [1e9, 0], [0, -1e100]])
    assert_allclose(moments(rule, queries)[2:], [[0, 0, 1.3**0.5]] * 2, atol=1e-12)
    assert all(
        np.isfinite(part).all() for part in predict_slopes(rule, queries, SERIAL, True, True)
    )


def test_more_coinciding_rows_than_neighbours_still_count(monkeypatch):
    monkeypatch.setattr(Covariance, "embed", lambda _, X: np.round(X[:, :1]))
    sites = np.round(X[:, 0])
    rule, queries = fitc(4), np.array([[-1.0, 0.0], [0.0, 1.0], [1.0, 0.5]])
    sets = [np.flatnonzero(sites == site)[:4] for site in queries[:, 0]]
    mean, _ = Dense(KERNELS["ard"], X, TARGETS, Z, np.arange(70), 1).predict(queries, sets)
    assert_allclose(predict_mean(rule, queries, SERIAL), mean, atol=1e-8)


@pytest.mark.parametrize("fades", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_prediction_ignores_the_other_queries_and_the_threads(monkeypatch, seed, fades):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(NUMPY, "chunk_elements", int(rng.choice([2**11, 2**13])))
    rows, values = surface(600, seed)
    rule = fitc(int(rng.integers(12, 40)), rows, values[:, None], fades=fades)
    crowds = rng.uniform(-2, 2, (3, 1, 2)) + rng.normal(0, 0.1, (3, 200, 2))
    queries = np.vstack([*crowds, surface(60 * seed, 9)[0]])
    alone = [moments(replace(rule), query[None])[0] for query in queries[::20]]
    with open_workers(1):  # BLAS is held to one thread, as in any call
        together = moments(rule, queries)
    assert_allclose(together[::20], alone, atol=1e-10)
    with open_workers(2) as workers:
        assert_array_equal(
            predict_mean(replace(rule), queries, workers)[:, 0], together[:, 0], strict=True
        )


def test_projections_are_kept_within_a_budget_and_never_pickled(monkeypatch):
    monkeypatch.setattr(projections, "_KEPT", WeakKeyDictionary())
    monkeypatch.setattr(projections, "_KEPT_ELEMENTS", 1000)
    first, second = fitc(9), fitc(9)
    moments(first, QUERIES[:1])
    assert first._projections.kept is None
    assert_allclose(moments(first, QUERIES), moments(second, QUERIES), atol=1e-12)
    assert first._projections.kept is None  # the newer rule has taken its room
    assert second._projections.kept is not None
    assert pickle.loads(pickle.dumps(second))._projections.kept is None
    del second
    gc.collect()
    assert not projections._KEPT
    moments(first, QUERIES)
    assert first._projections.kept is not None
    monkeypatch.setattr(projections, "_KEPT_ELEMENTS", 10)
    moments(third := fitc(9), QUERIES)
    assert third._projections.kept is None
    assert first._projections.kept is not None


def test_a_set_that_rounding_makes_indefinite_is_still_solved():
    A, b = np.ones((2, 30, 30)) - 1e-15 * np.eye(30), np.ones((2, 30))
    assert_allclose(NUMPY.shifted_solve(A, 0 * b, b, b).sum(axis=1), 1)


def test_fading_costs_no_accuracy():
    rows, values = surface(2000, noise=0.3)
    queries, truth = surface(1000, seed=1, noise=0.0)
    rule = fitc(32, rows, values[:, None], Matern(1.0, nu=1.5) + WhiteKernel(0.09))
    faded, sharp = (
        np.std(predict_mean(each, queries, SERIAL)[:, 0] - truth)
        for each in (rule, replace(rule, fades=False))
    )
    assert faded < 1.02 * sharp


def test_a_device_fades_alike():
    pytest.importorskip("torch")
    from sparse_gp_sklearn._execution.torch_backend import torch_backend

    from .device_guard import DeviceGuard

    def answers(rule):
        terms, index = LeaveOneOut(rule, Approximation(1.0), rule.rows), np.arange(70)
        left_out = terms.predict(index, index, TARGETS, np.ones(70), SERIAL)
        slopes = predict_slopes(rule, QUERIES, SERIAL, True, True)
        crowd = moments(rule, 0.1 * surface(4000)[0])
        return np.hstack([a.ravel() for a in (moments(rule, QUERIES), crowd, *left_out, *slopes)])

    rule = fitc(40)
    with DeviceGuard():
        found = answers(rule_on(torch_backend("cpu"), rule))
    assert_allclose(found, answers(rule), atol=1e-9)
