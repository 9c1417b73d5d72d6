"""The three prediction rules, against the dense oracle and scikit-learn's exact GP."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn._execution.numpy_backend import NUMPY
from sparse_gp_sklearn._prediction import joint as joint_module

from .oracle import Dense, nearest
from .support import KERNELS, block_labels, surface

X, y = surface(70)
Z, QUERIES = surface(6, seed=1)[0], surface(33, seed=2)[0]
RULES = ["inducing", "block", "neighbors"]


def fixed(kernel, **params):
    return SparseGPRegressor(kernel, optimizer=None, **{"normalize_y": False} | params)


def check_against_oracle(kernel, metric, rule, power, blocks, k=9, y=y, noise=0.0):
    labels = block_labels(blocks, len(X))
    model = fixed(kernel, selector=Z, power=power, prediction=rule, n_neighbors=k)
    model.fit(X, y, blocks=labels, sample_noise=noise)
    near = nearest(X, QUERIES, k, metric)
    own_blocks = [np.flatnonzero(labels == labels[i]) for i in near[:, 0]]
    dense = Dense(kernel, X, y, Z, labels, power, noise=noise)
    mean, latent = dense.predict(QUERIES, {"block": own_blocks, "neighbors": near}.get(rule))
    assert_allclose(model.predict(QUERIES), mean.squeeze(), atol=1e-8)
    for include_noise in (False, True):
        cov = latent + include_noise * np.diag(dense.white(QUERIES))
        found_mean, std = model.predict(QUERIES, return_std=True, include_noise=include_noise)
        joint_mean, joint = model.predict(QUERIES, return_cov=True, include_noise=include_noise)
        assert_allclose([found_mean, joint_mean], [mean.squeeze()] * 2, atol=1e-8)
        assert_allclose(std.reshape(len(cov), -1)[:, -1] ** 2, np.diag(cov), atol=1e-8)
        assert_allclose(joint.reshape(*cov.shape, -1)[..., -1], cov, atol=1e-8)


@pytest.mark.parametrize("blocks", ["rows", "balanced", "ragged", "one"])
@pytest.mark.parametrize("power", [0, 0.4, 1])
@pytest.mark.parametrize("rule", RULES)
def test_every_rule_matches_the_oracle(rule, power, blocks):
    check_against_oracle(KERNELS["ard"], [0.8, 1.4], rule, power, blocks)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kernel", ["dot", "power", "white-inside", "matern-3.3", "quadratic"])
def test_other_kernels_match_the_oracle(kernel, rule):
    check_against_oracle(KERNELS[kernel], 1.0, rule, 0.5, "ragged")


@pytest.mark.parametrize("k", [1, 30, 70])
@pytest.mark.parametrize("elements", [4, 50, 2000])
@pytest.mark.parametrize("rule", RULES)
def test_chunks_of_queries_change_nothing(monkeypatch, rule, elements, k):
    monkeypatch.setattr(NUMPY, "chunk_elements", elements)
    monkeypatch.setattr(joint_module, "_TILE", 16)
    monkeypatch.setattr("sparse_gp_sklearn._prediction.rules._FEWEST_QUERIES", 4)
    targets, noise = np.column_stack([y, X[:, 1]]), np.linspace(0, 0.3, len(X))
    check_against_oracle(KERNELS["ard"], [0.8, 1.4], rule, 1, "ragged", k, targets, noise)


@pytest.mark.parametrize("rule", ["block", "neighbors"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_one_block_at_power_one_is_the_exact_gp(kernel, rule):
    targets = np.column_stack([5 + 3 * y, 0.1 * X[:, 0]])
    exact = GaussianProcessRegressor(KERNELS[kernel], optimizer=None, normalize_y=True)
    exact.fit(X, targets)
    model = fixed(KERNELS[kernel], n_inducing=4, prediction=rule, normalize_y=True)
    model.fit(X, targets)
    assert_allclose(model.log_marginal_likelihood(), exact.log_marginal_likelihood(), atol=1e-6)
    for request in ({"return_std": True}, {"return_cov": True}):
        pairs = zip(
            model.predict(QUERIES, **request), exact.predict(QUERIES, **request), strict=True
        )
        for found, expected in pairs:
            assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("include_noise", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_draws_have_the_predicted_mean_and_covariance(rule, include_noise):
    model = fixed(KERNELS["ard"], selector=Z, block_size=20, prediction=rule, normalize_y=True)
    model.fit(X, np.column_stack([y, 10 * y + 3]))
    queries = QUERIES[[0, 1, 2, 3, 3]]
    mean, cov = model.predict(queries, return_cov=True, include_noise=include_noise)
    draws = model.sample_y(queries, 40_000, include_noise=include_noise)
    assert draws.shape == (5, 2, 40_000)
    for target in (0, 1):
        scale = cov[..., target].max()
        assert_allclose(draws[:, target].mean(axis=1), mean[:, target], atol=0.03 * scale**0.5)
        assert_allclose(np.cov(draws[:, target]), cov[..., target], atol=0.03 * scale)
    assert abs(np.corrcoef(draws[0])[0, 1]) < 0.03


@pytest.mark.parametrize("noise", [1e-10, 1e-7, 1e-4, 0.1, 1e3])
@pytest.mark.parametrize("n_inducing", [3, 25, 60])
def test_a_compact_variance_is_accurate_however_much_the_rows_explain(n_inducing, noise):
    model = fixed(
        RBF(1.5), selector=X[:n_inducing], block_size=1, power=0, noise_variance=noise
    ).fit(X[:40], y[:40])
    queries = np.vstack([QUERIES, X[:5], X[50:55]])
    _, std = model.predict(queries, return_std=True, include_noise=False)
    _, cov = model.predict(queries, return_cov=True, include_noise=False)
    assert_allclose(std**2, np.diag(cov), rtol=1e-9, atol=1e-11)
