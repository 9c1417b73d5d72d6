"""The probit moments, the sweeps and the energy, against dense algebra."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import log_ndtr
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.gaussian_process.kernels import ConstantKernel as C

from sparse_gp_sklearn._covariance import compile_kernel
from sparse_gp_sklearn._execution.chunks import Engine, Rows
from sparse_gp_sklearn._execution.numpy_backend import NUMPY, NumpyBackend
from sparse_gp_sklearn._execution.threads import Workers
from sparse_gp_sklearn._fitting.energy import EnergyProblem, Hyperprior
from sparse_gp_sklearn._inference import propagation
from sparse_gp_sklearn._inference.objective import Approximation
from sparse_gp_sklearn._inference.probit import tilt
from sparse_gp_sklearn._inference.propagation import propagate

from .oracle import finite_differences
from .oracle_ep import GRID, LOG_WEIGHTS, DenseEP, tilted_moments
from .support import KERNELS, surface

X, latent = surface(24, noise=0.6)
SIGNS = np.sign(latent)
Z = surface(6, seed=1)[0]
KERNEL = C(3.0) * Matern([0.9, 1.6], nu=2.5)


def problem(kernel=KERNEL, power=0.5, weight=1.0, backend=NUMPY):
    n = len(X)
    rows = Rows(X, SIGNS[:, None], weight * np.ones(n), *np.zeros((3, n)))
    covariance, approximation = compile_kernel(kernel, np.ones(2)), Approximation(power)
    engine = Engine(backend, Workers())
    built = EnergyProblem.build(engine, rows, np.arange(n), covariance, approximation, Z, True)
    return replace(built, tolerance=1e-18), built.pack(covariance.theta)


def tilt_one(mean, variance, power):
    return np.ravel(tilt(*np.array([[mean], [variance], [power]], dtype=float)))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.floats(-3, 4), st.floats(0.01, 200), st.floats(0.05, 1) | st.just(1.0))
def test_moments_match_a_fine_grid(z, variance, power):
    mean = z * np.sqrt(1 + variance)
    value, slope, curvature = tilt_one(mean, variance, power)
    found = (
        power * value,
        mean + power * variance * slope,
        variance - power * variance**2 * curvature,
    )
    assert_allclose(found, tilted_moments(mean, variance, power), rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("power", [0, 1e-300, 1e-9, 1e-7])
def test_power_zero_is_the_expected_log_likelihood(power):
    expected = np.exp(LOG_WEIGHTS) @ log_ndtr(-0.4 + 2 * GRID)
    assert_allclose(tilt_one(-0.4, 4, power)[0], expected, rtol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.floats(-1e4, 1e4), st.floats(0, 1e8), st.floats(0, 1))
def test_any_cavity_gives_a_proper_site(mean, variance, power):
    value, slope, curvature = tilt_one(mean, variance, power)
    assert -np.inf < value < 1e-7
    assert 0 <= slope < np.inf
    assert 0 <= power * curvature * variance < 1


@pytest.mark.parametrize("power", [0.1, 0.5, 1.0])
@pytest.mark.parametrize("kernel", [KERNEL, KERNELS["white-inside"]], ids=["plain", "white"])
def test_energy_matches_dense_power_ep(kernel, power):
    energy, x = problem(kernel, power)
    assert_allclose(energy.value(x), DenseEP(kernel, X, SIGNS, power, Z).energy, rtol=1e-5)


def test_power_zero_is_the_variational_bound():
    energy, x = problem(power=0.0)
    posterior = energy.posterior(x)
    m, S = posterior.m[:, 0], posterior.A_inv()
    V = np.linalg.solve(np.linalg.cholesky(KERNEL(Z)), KERNEL(Z, X)).T
    variance = KERNEL.diag(X) + np.einsum("ij,jk,ik->i", V, S - np.eye(len(Z)), V)
    f = (SIGNS * (V @ m))[:, None] + np.sqrt(variance)[:, None] * GRID
    divergence = 0.5 * (np.trace(S) + m @ m - len(Z) - np.linalg.slogdet(S)[1])
    assert_allclose(posterior.value, (log_ndtr(f) @ np.exp(LOG_WEIGHTS)).sum() - divergence)


@pytest.mark.parametrize(
    ("name", "power", "weight"),
    [
        *[("ard", power, 1.0) for power in (0.0, 0.5, 1.0)],
        *[("ard", power, np.geomspace(0.05, 30, len(X))) for power in (0.0, 0.5, 1.0)],
        *[(name, 0.5, 1.0) for name in ("sum", "dot", "white-inside", "custom")],
    ],
)
def test_gradient_matches_differences_of_the_converged_energy(name, power, weight):
    energy, x = problem(KERNELS[name], power, weight)
    expected = finite_differences(energy.value, x)
    assert_allclose(energy.point(x).gradient, expected, atol=1e-4 * np.abs(expected).max())


def test_hyperprior_gradient_matches_differences():
    covariance = compile_kernel(C() * RBF(np.ones(4)) + C(), np.ones(4))
    hyperprior = Hyperprior.around(covariance, np.array([True, False, True, True]))
    theta = np.random.default_rng(0).normal(0, 2, 6)
    expected = finite_differences(lambda theta: hyperprior(theta)[0], theta)
    assert_allclose(hyperprior(theta)[1], expected, atol=1e-7)
    assert expected[2] == 0


def test_small_chunks_that_keep_nothing_give_the_same_result():
    frugal = NumpyBackend()
    frugal.chunk_elements, frugal.keep_bytes = 40, 0
    (whole, x), (pieces, _) = problem(), problem(backend=frugal)
    assert len(pieces.data.chunks) > 1
    assert_allclose(pieces.point(x).gradient, whole.point(x).gradient, atol=1e-9)


def test_the_fixed_point_does_not_depend_on_the_first_sites():
    energy, x = problem()
    guess = problem(C(50.0) * RBF(0.3))
    found, settled = propagate(
        energy.prior(x), 0.5, energy.data, 1e-18, guess[0].posterior(guess[1])
    )
    assert settled
    assert_allclose(found.m, problem()[0].posterior(x).m, atol=1e-7)


@pytest.mark.parametrize("power", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("weight", [1.0, 1000.0, np.where(SIGNS > 0, 1000, 1e-4)])
def test_sweeps_settle_where_the_labels_are_fitted_with_confidence(power, weight):
    energy, x = problem(C(300.0) * RBF(2.0), power, weight)
    assert propagate(energy.prior(x), power, energy.data, 1e-10)[1]


def test_sites_that_have_not_settled_give_no_gradient(monkeypatch):
    monkeypatch.setattr(propagation, "_MOST_SWEEPS", 2)
    energy, x = problem()
    assert energy(x) is None


def test_a_point_that_overflows_leaves_the_sites_usable():
    energy, x = problem()
    expected = energy.value(x)
    assert energy(x + 800 * (np.arange(len(x)) == 0)) is None
    assert_allclose(energy.value(x), expected)
