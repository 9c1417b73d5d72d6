"""Cavities, sweeps, the energy and its gradient, against dense algebra."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.gaussian_process.kernels import ConstantKernel as C

from sparse_gp_sklearn._covariance import compile_kernel
from sparse_gp_sklearn._execution.chunks import Engine, LocalChunks, Rows
from sparse_gp_sklearn._execution.numpy_backend import NUMPY, NumpyBackend
from sparse_gp_sklearn._execution.threads import Workers
from sparse_gp_sklearn._inference import mixing
from sparse_gp_sklearn._inference.cavities import cavities
from sparse_gp_sklearn._inference.objective import EXACT, Approximation, condition
from sparse_gp_sklearn._inference.posterior import Posterior
from sparse_gp_sklearn._inference.prior import Prior
from sparse_gp_sklearn._inference.sites import Propagation
from sparse_gp_sklearn.likelihoods import NegativeBinomial, Poisson, Probit, StudentT

from .oracle import Dense, finite_differences
from .oracle_ep import GRID, LOG_WEIGHTS, BlockEP, DenseEP, poisson, probit
from .support import KERNELS, block_labels, surface, truth

X, LATENT = surface(30, noise=0.6)
Z = surface(6, seed=1)[0]
KERNEL = C(2.0) * Matern([0.9, 1.6], nu=2.5)
LABELS = (LATENT > 0) * 1.0
COUNTS = np.random.default_rng(0).poisson(np.exp(LATENT + 0.5)) * 1.0
CASES = {
    "probit": (Probit(), LABELS),
    "poisson": (Poisson(), COUNTS),
    "negative-binomial": (NegativeBinomial(0.4), COUNTS),
    "student": (StudentT(3.0, 0.5), np.append(-9999, LATENT[1:])),
}
#: Blocks, the power and the number of pseudo-points.
LAYOUTS = [
    ("rows", 0.0, 6),
    ("rows", 0.5, 6),
    ("ragged", 0.5, 6),
    ("ragged", 1, 6),
    ("balanced", 1, 0),
]


def prior_of(kernel, Z=Z, backend=NUMPY):
    return Prior.build(compile_kernel(kernel, np.ones(2)), backend.asarray(Z), moves=len(Z) > 0)


def chunked(y, blocks, weight=1.0, X=X, backend=NUMPY):
    n = len(X)
    rows = Rows(X, np.reshape(y, (n, -1)), weight * np.ones(n), *np.zeros((3, n)))
    return Engine(backend, Workers()).chunks(rows, block_labels(blocks, n), len(Z), held=3)


@pytest.mark.parametrize("blocks", ["rows", "ragged", "one"])
@pytest.mark.parametrize("points", [0, len(Z)])
def test_gaussian_cavities_are_leave_one_out_predictions(points, blocks):
    kernel, y, labels = KERNELS["ard"], np.c_[LATENT, X[:, 0]], block_labels(blocks, len(X))
    data = chunked(y, blocks)
    mean, variance = cavities(condition(prior_of(kernel, Z[:points]), EXACT, data), EXACT, data)
    C = Dense(kernel, X, y, Z, labels, 1.0).C
    inverse = np.linalg.inv(C if points else kernel(X) * np.equal.outer(labels, labels))
    assert_allclose(mean, y - inverse @ y / np.diag(inverse)[:, None], atol=1e-9)
    assert_allclose(variance + 0.2, 1 / np.diag(inverse))


@dataclass
class Afresh:
    """Like a cluster, it pickles each function, and no chunk outlives a pass."""

    local: LocalChunks

    @property
    def backend(self):
        return self.local.backend

    def sum(self, function):
        chunks = pickle.loads(pickle.dumps(self.local.chunks))
        return LocalChunks(chunks, self.backend, Workers()).sum(
            pickle.loads(pickle.dumps(function))
        )


class Unkept(Afresh):
    """The same chunks, which are not known to stay."""

    def sum(self, function):
        return self.local.sum(function)


def propagation(case, blocks, power, weight=1.0, backend=NUMPY, wrap=lambda data: data):
    likelihood, y = CASES[case]
    data = wrap(chunked(y, blocks, weight, backend=backend))
    return Propagation(likelihood, Approximation(power), data, 1e-13)


@pytest.mark.parametrize("power", [0.1, 0.5, 1.0])
@pytest.mark.parametrize("kernel", [KERNEL, KERNELS["white-inside"]], ids=["plain", "white"])
def test_single_rows_give_the_power_ep_of_the_paper(kernel, power):
    posterior = propagation("probit", "rows", power).settle(prior_of(kernel))
    dense = DenseEP(kernel, X, 2 * LABELS - 1, power, Z)
    assert_allclose(posterior.value, dense.energy, rtol=1e-6)
    V = posterior.prior.whiten(posterior.prior.cross(X)[0])
    assert_allclose(V @ posterior.m[:, 0], dense.latent(X)[0], atol=1e-5)
    assert_allclose(Posterior.build(posterior.prior, posterior.sums).value, posterior.value)


@pytest.mark.parametrize("power", [0, 1e-9])
def test_power_zero_is_the_variational_bound(power):
    posterior = propagation("probit", "rows", power).settle(prior_of(KERNEL))
    m, S = posterior.m[:, 0], posterior.A_inv()
    V = np.linalg.solve(np.linalg.cholesky(KERNEL(Z)), KERNEL(Z, X)).T
    variance = KERNEL.diag(X) + np.einsum("ij,jk,ik->i", V, S - np.eye(len(Z)), V)
    f = (V @ m)[:, None] + np.sqrt(variance)[:, None] * GRID
    divergence = 0.5 * (np.trace(S) + m @ m - len(Z) - np.linalg.slogdet(S)[1])
    expected = (probit(LABELS[:, None], f) @ np.exp(LOG_WEIGHTS)).sum() - divergence
    assert_allclose(posterior.value, expected, rtol=1e-6)


@pytest.mark.parametrize(("case", "log_density"), [("probit", probit), ("poisson", poisson)])
@pytest.mark.parametrize(
    ("blocks", "power", "points"),
    [("one", 1, 0), ("one", 1, 6), ("ragged", 1, 6), ("ragged", 0.4, 6)],
)
def test_blocks_match_dense_ep(case, log_density, blocks, power, points):
    weight, labels = np.resize([1.0, 0.3, 2.5], len(X)), block_labels(blocks, len(X))
    sites = propagation(case, blocks, power, weight)
    energy = sites.settle(prior_of(KERNEL, Z[:points])).value
    sparse = None if blocks == "one" else Z
    dense = BlockEP(KERNEL, X, CASES[case][1], log_density, labels, sparse, power, weight)
    assert_allclose(energy, dense.energy, rtol=1e-6)
    rows, (mean, variance) = sites.pseudo_rows(), sites.cavities()
    assert_array_equal(rows.X, X)
    found = [rows.y[:, 0], rows.noise, mean[:, 0], variance]
    assert_allclose(found, [dense.y, dense.S, dense.mean, dense.variance], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("blocks", "power", "points"), LAYOUTS)
def test_gradient_matches_differences_of_the_energy(case, blocks, power, points):
    kernel, sites = KERNELS["ard"], propagation(case, blocks, power, np.geomspace(0.05, 9, len(X)))
    p = len(kernel.theta)
    x = np.append(kernel.theta, Z[:points])
    directions = np.random.default_rng(0).standard_normal((2, len(x)))

    def prior(t):
        moved = x + t @ directions
        return prior_of(kernel.clone_with_theta(moved[:p]), moved[p:].reshape(-1, 2))

    value, theta_bar, Z_bar, information = sites.evaluate(prior(np.zeros(2)))
    assert_allclose(value, sites.settle(prior(np.zeros(2))).value)
    expected = finite_differences(lambda t: sites.settle(prior(t)).value, np.zeros(2), 1e-3)
    assert_allclose(directions @ np.append(theta_bar, Z_bar), expected, rtol=1e-3, atol=1e-3)
    assert points or np.linalg.eigvalsh(information).min() > 0


def assert_same(found, expected, tolerance):
    for one, other in zip(found[:3], expected[:3], strict=True):
        assert_allclose(one, other, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("case", ["probit", "poisson"])
@pytest.mark.parametrize(("blocks", "power", "points"), LAYOUTS)
def test_data_that_keeps_no_sites_has_the_same_fixed_point(case, blocks, power, points):
    kept, afresh = propagation(case, blocks, power), propagation(case, blocks, power, wrap=Afresh)
    prior, afresh.tolerance = prior_of(KERNEL, Z[:points]), 1e-9
    assert_same(afresh.evaluate(prior), kept.evaluate(prior), 1e-3)


def test_small_chunks_that_keep_no_matrices_give_the_same_result():
    frugal = NumpyBackend()
    frugal.chunk_elements, frugal.keep_bytes = 20, 0
    pieces, prior = propagation("poisson", "pairs", 0.5, backend=frugal), prior_of(KERNEL)
    assert len(pieces.data.chunks) > 1
    assert_same(pieces.evaluate(prior), propagation("poisson", "pairs", 0.5).evaluate(prior), 1e-5)


@pytest.mark.parametrize("wrap", [lambda data: data, Unkept], ids=["kept", "unkept"])
@pytest.mark.parametrize(("blocks", "power", "points"), LAYOUTS[::2])
def test_a_device_gives_the_same_result(blocks, power, points, wrap):
    pytest.importorskip("array_api_compat")
    pytest.importorskip("torch")
    from sparse_gp_sklearn._execution.torch_backend import torch_backend

    from .device_guard import DeviceGuard

    host, device = propagation("negative-binomial", blocks, power), torch_backend("cpu")
    expected = host.evaluate(prior_of(KERNEL, Z[:points]))
    with DeviceGuard():
        sites = propagation("negative-binomial", blocks, power, backend=device, wrap=wrap)
        sites.tolerance = 1e-9
        assert_same(sites.evaluate(prior_of(KERNEL, Z[:points], device)), expected, 1e-3)
        if wrap is not Unkept:
            assert_allclose(sites.pseudo_rows().y, host.pseudo_rows().y, rtol=1e-4)


def test_the_fixed_point_does_not_depend_on_the_first_sites():
    plain, guessed, seeded = (propagation("poisson", "ragged", 0.5) for _ in range(3))
    guessed.guess = plain.settle(prior_of(C(50.0) * RBF(0.3), Z[:4]))
    seeded.settle(prior_of(C(0.1) * RBF(5.0)))
    prior = prior_of(KERNEL)
    for other in (guessed, seeded):
        assert_allclose(other.settle(prior).m, plain.settle(prior).m, atol=1e-5)


def test_settled_sites_need_no_sweep(monkeypatch):
    sites = propagation("poisson", "ragged", 0.5)
    energy = sites.settle(prior_of(KERNEL)).value
    monkeypatch.setattr(mixing, "_MOST_SWEEPS", 0)
    assert_allclose(sites.evaluate(prior_of(KERNEL)).value, energy)


@pytest.mark.parametrize("points", [0, 6])
def test_sites_that_have_not_settled_give_no_gradient_and_stay_as_they_were(monkeypatch, points):
    sites = propagation("probit", "ragged", 1.0)
    sites.settle(prior_of(KERNEL, Z[:points]))
    before = sites.pseudo_rows()
    monkeypatch.setattr(mixing, "_MOST_SWEEPS", 1)
    with pytest.raises(np.linalg.LinAlgError, match="did not settle"):
        sites.evaluate(prior_of(C(300.0) * RBF(2.0), Z[:points]))
    assert not sites.settled
    assert_array_equal(sites.pseudo_rows().y, before.y)


MANY, POINTS = surface(200)[0], surface(20, seed=1)[0]
F, RNG = truth(MANY), np.random.default_rng(0)
#: A likelihood, its targets and their weights, and the kernel's amplitude.
HARD = {
    "separable": (Probit(), F > 0, 1.0, 1000),
    "rare": (Probit(), np.sort(F)[-3] < F, 1.0, 30),
    "heavy": (Probit(), F + RNG.normal(0, 0.3, 200) > 0, 10 ** RNG.uniform(-3, 6, 200), 10),
    "millions": (Poisson(), RNG.poisson(1e6 * np.exp(F)), 1.0, 1),
    "steep": (Poisson(), RNG.poisson(np.exp(7 * F)), 1.0, 50),
    "spike": (NegativeBinomial(), np.append(1e6, RNG.poisson(0.2, 199)), 1.0, 5),
    "outliers": (StudentT(2.5, 0.02), F + 0.1 * RNG.standard_t(2, 200), 1.0, 1),
}


def on_many_rows(likelihood, y, blocks, power, weight=1.0, wrap=lambda data: data):
    started, data = (
        likelihood.started(y, weight * np.ones(200)),
        chunked(y * 1.0, blocks, weight, MANY),
    )
    return Propagation(started, Approximation(power), wrap(data), 1e-3)


@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize(("blocks", "power", "points"), LAYOUTS)
def test_sweeps_settle_on_hard_data(case, blocks, power, points):
    likelihood, y, weight, amplitude = HARD[case]
    sites = on_many_rows(likelihood, y, blocks, power, weight)
    sites.settle(prior_of(C(amplitude) * Matern(1.5, nu=2.5), POINTS if points else POINTS[:0]))
    assert sites.settled


def test_a_prior_that_overflows_leaves_the_sites_usable():
    sites, none = propagation("poisson", "one", 1.0), Z[:0]
    expected = sites.evaluate(prior_of(KERNEL, none)).value
    with np.errstate(all="ignore"), pytest.raises(np.linalg.LinAlgError):
        sites.evaluate(prior_of(C(1e200) * C(1e200) * RBF(), none))
    assert_allclose(sites.evaluate(prior_of(KERNEL, none)).value, expected)


@pytest.mark.parametrize("wrap", [lambda data: data, Afresh], ids=["kept", "afresh"])
@pytest.mark.parametrize(
    ("likelihood", "y", "name", "value"),
    [
        (NegativeBinomial(), RNG.negative_binomial(1, 1 / (1 + np.exp(F + 2))), "dispersion", 1.0),
        (StudentT(), np.append(-9999, 50 * F[1:] + 10 * RNG.standard_t(3, 199)), "scale", 10.0),
    ],
    ids=["negative-binomial", "student"],
)
def test_learning_raises_the_energy_and_finds_the_parameters(likelihood, y, name, value, wrap):
    sites, prior = on_many_rows(likelihood, y, "one", 1.0, wrap=wrap), prior_of(RBF(1.0), Z[:0])
    energies, gains = [], []
    for _ in range(4):
        energies.append(sites.settle(prior).value)
        gains.append(sites.learn())
    assert energies[-1] > energies[0] + 0.5 * gains[0] > energies[0]
    assert gains[-1] < 0.01
    assert_allclose(getattr(sites.likelihood, name), value, rtol=0.3)
    local = Propagation(sites.likelihood, EXACT, chunked(y * 1.0, "one", X=MANY), 1e-3)
    local.settle(prior)
    assert np.corrcoef(local.cavities().mean[:, 0], F)[0, 1] > 0.9


def test_a_parameter_that_has_run_to_its_bound_comes_back():
    sites = on_many_rows(StudentT(), F + np.random.default_rng(0).normal(0, 0.2, 200), "one", 1.0)
    sites.likelihood.scale = sites.likelihood.learned["scale"][0]
    for _ in range(6):
        sites.settle(prior_of(Matern(1.5, nu=2.5), Z[:0]))
        sites.learn()
    assert_allclose(sites.likelihood.scale, 0.2, rtol=0.3)
