"""The objective and its gradient, against the dense oracle and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn._execution.numpy_backend import NUMPY

from .oracle import Dense, finite_differences
from .support import KERNELS, block_labels, surface

X, y = surface(56)
Z = surface(5, seed=1)[0]
FAMILY = [
    *[(name, power) for name in ("pep", "generative") for power in (0, 0.3, 1)],
    ("tight", 0),
]


def objective_at_start(kernel, X=X, y=y, Z=Z, fit=None, **params):
    """x, with the value and gradient there, as a callable optimizer is given them."""
    seen = []

    def optimizer(f, x0, bounds):
        value, gradient = f(x0)
        seen.extend([x0, -value, -gradient])
        return x0, value

    params = {"optimize_inducing": True, "normalize_y": False} | params
    SparseGPRegressor(kernel, selector=Z, optimizer=optimizer, **params).fit(X, y, **(fit or {}))
    return seen


def check_against_oracle(kernel, objective, power, labels, y=y, noise=0.0):
    fit = {"blocks": labels, "sample_noise": noise}
    x, value, gradient = objective_at_start(kernel, y=y, fit=fit, objective=objective, power=power)
    p = len(kernel.theta)

    def dense(x):
        points = x[p:].reshape(-1, 2) if len(x) > p else Z
        moved = kernel.clone_with_theta(x[:p])
        return Dense(moved, X, y, points, labels, power, objective, noise).value()

    assert_allclose(value, dense(x), rtol=1e-9)
    # Three random directions check every entry, for far fewer dense evaluations.
    directions = np.random.default_rng(0).standard_normal((3, len(x)))
    slopes = finite_differences(lambda t: dense(x + t @ directions), np.zeros(3))
    assert_allclose(directions @ gradient, slopes, rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize("blocks", ["rows", "ragged"])
@pytest.mark.parametrize(("objective", "power"), FAMILY)
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_matches_the_oracle(kernel, objective, power, blocks):
    check_against_oracle(KERNELS[kernel], objective, power, block_labels(blocks, len(X)))


@pytest.mark.parametrize("blocks", ["rows", "pairs", "balanced", "ragged", "one"])
@pytest.mark.parametrize(("objective", "power"), FAMILY)
def test_several_targets_and_known_noise_match_the_oracle(objective, power, blocks):
    targets, noise = np.column_stack([y, X[:, 0] ** 2, -y]), np.linspace(0, 0.4, len(X))
    labels = block_labels(blocks, len(X))
    check_against_oracle(KERNELS["ard"], objective, power, labels, targets, noise)


@pytest.mark.parametrize("blocks", ["rows", "balanced"])
@pytest.mark.parametrize("power", [1e-7, 1e-13])
def test_a_tiny_power_approaches_the_variational_limit(power, blocks):
    fit = {"blocks": block_labels(blocks, len(X))}
    limit = objective_at_start(KERNELS["ard"], fit=fit, power=0)
    near = objective_at_start(KERNELS["ard"], fit=fit, power=power)
    assert_allclose(near[1], limit[1], rtol=100 * power)
    assert_allclose(near[2], limit[2], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("objective", "power"), FAMILY)
def test_all_methods_coincide_when_every_row_is_a_pseudo_point(objective, power):
    kernel = KERNELS["matern-1.5"]
    exact = Dense(kernel, X, y, Z, block_labels("one", len(X)), 1).value()
    params = {"objective": objective, "power": power, "block_size": 7}
    assert_allclose(objective_at_start(kernel, Z=X, **params)[1], exact, rtol=1e-7)


@pytest.mark.parametrize(("power", "blocks"), [(0, "rows"), (1, "ragged"), (1, "one")])
def test_merged_replicates_give_the_likelihood_of_all_observations(power, blocks):
    index = np.r_[np.arange(len(X)), np.arange(0, 30, 2), np.arange(5)]
    noisy = y[index] + np.random.default_rng(0).normal(0, 0.3, len(index))
    labels, kernel = block_labels(blocks, len(X))[index], KERNELS["white-inside"]
    x, value, gradient = objective_at_start(
        kernel, X[index], noisy, fit={"blocks": labels}, power=power, optimize_inducing=False
    )

    def dense(theta):
        return Dense(kernel.clone_with_theta(theta), X[index], noisy, Z, labels, power).value()

    assert_allclose(value, dense(x), rtol=1e-9)
    assert_allclose(gradient, finite_differences(dense, x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("block_size", [1, 3, 40])
@pytest.mark.parametrize("power", [0, 0.5])
def test_threads_chunks_and_recomputation_change_only_rounding(monkeypatch, power, block_size):
    data = surface(300)
    params = {"power": power, "block_size": block_size}
    whole = objective_at_start(KERNELS["ard"], *data, n_jobs=1, **params)
    monkeypatch.setattr(NUMPY, "chunk_elements", 200)
    monkeypatch.setattr(NUMPY, "keep_bytes", 20_000)
    serial = objective_at_start(KERNELS["ard"], *data, n_jobs=1, **params)
    threaded = objective_at_start(KERNELS["ard"], *data, n_jobs=3, **params)
    assert_allclose(np.hstack(serial), np.hstack(whole), rtol=1e-10, atol=1e-10)
    assert np.array_equal(np.hstack(serial), np.hstack(threaded))


@pytest.mark.parametrize("nu", ["0.5", "2.5"])
def test_far_clusters_lose_no_accuracy(nu):
    shift = np.where(np.arange(len(X))[:, None] % 2, 2.0**30, 0.0)
    near, kernel = np.round(X * 2**20) / 2**20, KERNELS[f"matern-{nu}"]
    one = block_labels("one", len(X))
    apart = sum(Dense(kernel, near[i::2], y[i::2], Z, one[i::2], 1).value() for i in (0, 1))
    assert_allclose(objective_at_start(kernel, near + shift)[1], apart, rtol=1e-10)


ROWS, HALVES = np.arange(6), np.arange(6) // 3


@pytest.mark.parametrize(
    ("objective", "power", "blocks", "prediction", "expected"),
    [
        ("pep", 0, ROWS, "inducing", (-19.60115, 0.38724, 0.63572)),
        ("pep", 0.5, ROWS, "inducing", (-8.63101, 0.36159, 0.64511)),
        ("pep", 1, ROWS, "inducing", (-6.33767, 0.35563, 0.64717)),
        ("pep", 0.5, HALVES, "inducing", (-8.25763, 0.36102, 0.64350)),
        ("pep", 1, HALVES, "block", (-6.10448, 0.83766, 0.08568)),
        ("generative", 0.5, HALVES, "inducing", (-5.50886, 0.36102, 0.64350)),
        ("tight", 0, HALVES, "inducing", (-10.97505, 0.38724, 0.63572)),
    ],
)
@pytest.mark.parametrize("noise", [{"noise_variance": 0.1}, {"kernel": RBF() + WhiteKernel(0.1)}])
def test_check_values(objective, power, blocks, prediction, expected, noise):
    model = SparseGPRegressor(RBF(), selector=[[1], [4]], normalize_y=False, optimizer=None)
    model.set_params(objective=objective, power=power, prediction=prediction, **noise)
    model.fit(ROWS[:, None], [0, 0.8, 0.9, 0.1, -0.8, -1], blocks=blocks)
    (mean,), (std,) = model.predict([[2]], return_std=True, include_noise=False)
    assert_allclose([model.log_marginal_likelihood(), mean, std**2], expected, atol=6e-6)
