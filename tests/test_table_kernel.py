"""The default kernel and its prior, against their definitions and finite differences."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel
from sklearn.gaussian_process.kernels import ConstantKernel as C

from sparse_gp_sklearn._covariance import compile_kernel
from sparse_gp_sklearn._covariance.basis import Basis
from sparse_gp_sklearn._execution.devices import backend_for
from sparse_gp_sklearn._geometry import GAP, UNSEEN
from sparse_gp_sklearn._search.hyperprior import Hyperprior
from sparse_gp_sklearn.kernels import Columns, TableKernel

LINE = (-1.5, 2.0, 0.8)
COLUMNS = {
    "plain": {"unit": (0.3, 1.5)},
    "curved": {"unit": (0.0, 0.9), "line": LINE, "knots": (-1.2, -0.1, 0.3, 1.4), "rank": True},
    "gapped": {"unit": (0.1, 1.1), "line": LINE, "knots": (-1.0, 0.2, 0.9), "gaps": True},
    "pieced": {"unit": (0.2, 0.8), "knots": (-0.9, 0.1, 0.6, 1.2), "pieces": True},
    "lined": {"unit": (-0.2, 2.0), "line": LINE},
    "date": {
        "unit": (11000.0, 400.0),
        "line": LINE,
        "cycles": ((7.0, 3), (365.2425, 2)),
    },
    "few": {"levels": 3, "means": (0.5, -1.0, 0.2)},
    "many": {"levels": 40, "means": tuple(np.sin(np.arange(40.0)))},
    "more": {"levels": 500},
    "ignored": {},
}
TABLES = {name: [column] for name, column in COLUMNS.items()} | {"all": list(COLUMNS.values())}
tables = pytest.mark.parametrize("columns", TABLES.values(), ids=TABLES)
gaps = pytest.mark.parametrize("gaps", [False, True], ids=["whole", "gaps"])


def draw(columns, shape, seed, gaps=False):
    """Rows in which values recur. With gaps come levels that were never seen."""
    rng, out = np.random.default_rng(seed), []
    for column in columns:
        if "levels" in column:
            values = rng.choice([0.0, 1.0, column["levels"] - 1.0], shape)
        elif "cycles" in column:  # 1 March in a leap year and in others, and the days around it
            values = rng.choice([10651, 11016, 11017, 11382], shape) + rng.uniform(0.1, 0.9, shape)
        else:
            values = rng.normal(0, 1.5, shape)
        missing = gaps & (rng.random(shape) < 0.3)
        out.append(np.where(missing, UNSEEN if "levels" in column else GAP, values))
    return np.stack(out, axis=-1)


def kernel_of(columns, seed=0):
    rng, count = np.random.default_rng(seed), len(Basis(columns).terms)
    scales = [column.get("unit", (0, 1))[1] * rng.uniform(0.7, 1.5) for column in columns]
    share = rng.uniform(0.2, 1, count) / len(columns) ** 1.5
    return TableKernel(columns, scales, share, rng.uniform(0.3, 3, 2))


def compiled(kernel, width):
    return compile_kernel(C(1.7) * kernel, np.ones(width))


def features(column, term, x):
    """What a term reads from one value, unless it only compares two."""
    missing, (centre, spread) = x == GAP, column.get("unit", (0.0, 1.0))
    z, knots = 0.0 if missing else (x - centre) / spread, column.get("knots", ())
    pieces = len(knots) - 1
    if term.kind == "value":
        own = [z]
    elif term.kind == "gap":
        own = [missing]
    elif term.kind == "mean":
        own = [0.0 if x == UNSEEN else column["means"][int(x)], term.additive and x == UNSEEN]
    elif term.kind == "line":
        own = [np.clip(z, *column["line"][:2]) * column["line"][2]]
    elif term.kind == "rank":
        own = [math.sqrt(12) * np.interp(z, knots, np.linspace(0, 1, len(knots)))]
    elif term.kind == "piece":
        j = int(term.period)
        inside = np.clip(z, knots[j] if j else None, knots[j + 1] if j < pieces - 1 else np.inf)
        own = [math.sqrt(6 / pieces) * inside / (knots[j + 1] - knots[j])]
    elif term.kind == "curve":
        risen = [np.interp(z, knots[j : j + 2], [0, 1]) for j in range(pieces)]
        own = math.sqrt(6 / pieces) * (risen - (np.arange(pieces)[::-1] + 0.5) / pieces)
    else:
        k = np.arange(1, 1 + (dict(column["cycles"])[term.period] if term.additive else 1))
        angle = 0.0 if missing else 2 * np.pi * k * x / term.period
        own = np.append(np.sin(angle) / k, np.cos(angle) / k) * (not missing)
        if term.kind == "growth":
            own *= np.clip(z, *column["line"][:2]) * column["line"][2]
    return np.append(own, missing and not column.get("gaps")).astype(float)


def term_value(column, term, a, b):
    """A term's covariance if it is an effect, and otherwise its squared distance."""
    if term.kind == "level":
        return (a == b) == term.additive
    u, v = features(column, term, a), features(column, term, b)
    return u @ v if term.additive else np.sum((u - v) ** 2)


def oracle(kernel, X, Z):
    """The kernel by its definition, one pair and one term at a time."""
    squared, effects = np.zeros((2, len(X), len(Z)))
    for term, share in zip(Basis(kernel.columns).terms, kernel.share, strict=True):
        if term.kind == "constant":
            effects += share
            continue
        c, column = term.column, kernel.columns[term.column]
        weight = share * (column.get("unit", (0, 1))[1] / kernel.length_scale[c]) ** 2
        values = [[term_value(column, term, a, b) for b in Z[:, c]] for a in X[:, c]]
        (effects if term.additive else squared)[:] += weight * np.array(values)
    # The Matérn profiles share one rate of decay, which is that of Matérn 3/2.
    profiles = [Matern(math.sqrt(2 * nu / 3), nu=nu) for nu in (0.5, 1.5)] + [RBF(1.0)]
    values = [profile(np.sqrt(squared).reshape(-1, 1), [[0.0]]) for profile in profiles]
    mixed = np.average(values, axis=0, weights=[*kernel.roughness, 1.0])
    return mixed.reshape(squared.shape) + effects


def differences(function, x, step=1e-6):
    """The derivatives in the last axis of x, along a new last axis."""
    moves = step * np.eye(x.shape[-1])
    return np.stack([(function(x + h) - function(x - h)) / (2 * step) for h in moves], axis=-1)


@tables
@gaps
def test_values_match_the_definition(columns, gaps):
    kernel, X, Z = kernel_of(columns), draw(columns, 8, 0, gaps), draw(columns, 5, 1)
    K, cross = oracle(kernel, X, X), oracle(kernel, X, Z)
    assert_allclose(kernel(X), K, atol=1e-9)
    assert_allclose(kernel.diag(X), np.diag(K), atol=1e-9)
    assert_allclose(kernel(X, Z), cross, atol=1e-9)
    assert_allclose(kernel(Z, X), cross.T, atol=1e-9)


@tables
@gaps
@pytest.mark.parametrize("batch", [(), (2,)], ids=["matrix", "stack"])
def test_pullbacks_match_finite_differences(columns, gaps, batch):
    covariance = compiled(kernel_of(columns), len(columns))
    X, Z = draw(columns, (*batch, 7), 0, gaps), draw(columns, (*batch, 4), 1, gaps)
    K_bar = np.random.default_rng(2).normal(size=(*batch, 7, 7))
    evaluations = {
        "cross": (lambda k, Z: k.cross(X, Z, True), K_bar[..., :4], Z),
        "variance": (lambda k, Z: k.variance(Z, True), K_bar[..., 0], X),
        "within": (lambda k, Z: k.within(Z), K_bar, X),
    }
    for name, (evaluate, bar, points) in evaluations.items():

        def total(theta, points, evaluate=evaluate, bar=bar):
            product = evaluate(covariance.at(theta), points)[0] * bar
            return product.sum(-2) if product.ndim == points.ndim else product

        theta = covariance.theta
        expected = [differences(lambda t, Z=points: total(t, Z), theta)]
        if name != "within":
            expected += [differences(lambda Z, t=theta: total(t, Z), points)]
        found = evaluate(covariance, points)[1](bar)
        assert_allclose(found, np.concatenate(expected, axis=-1), atol=2e-5, err_msg=name)


def test_a_stack_is_its_blocks_and_lower_is_its_triangles():
    columns = TABLES["all"]
    kernel, X = kernel_of(columns), draw(columns, (8, 100), 0, gaps=True)
    X[0] = draw(columns, 100, 1)
    covariance = compiled(kernel, len(columns))
    expected = 1.7 * np.array([kernel(block) for block in X])
    assert_allclose(covariance.within(X)[0], expected, atol=1e-9)
    assert_allclose(np.tril(covariance.lower(X)), np.tril(expected), atol=1e-9)
    assert_allclose(covariance.within(X[:, :1])[0], expected[:, :1, :1], atol=1e-9)


@given(st.integers(0, 1000), st.sampled_from(list(TABLES.values())), st.floats(-8, 4))
def test_it_is_positive_semi_definite(seed, columns, log_share):
    kernel = kernel_of(columns, seed)
    kernel.theta += np.random.default_rng(seed).normal(log_share, 2, len(kernel.theta))
    eigenvalues = np.linalg.eigvalsh(kernel(draw(columns, 60, seed, gaps=True)))
    assert eigenvalues[0] > -1e-11 * eigenvalues[-1]


@pytest.mark.parametrize("share_bounds", [(1e-9, 1e9), "fixed"])
def test_it_gives_scikit_learn_its_gradient(share_bounds):
    kernel = kernel_of(TABLES["all"]).set_params(share_bounds=share_bounds)
    X = draw(TABLES["all"], 5, 0, gaps=True)
    expected = differences(lambda theta: kernel.clone_with_theta(theta)(X), kernel.theta)
    assert_allclose(kernel(X, eval_gradient=True)[1], expected, atol=1e-6)


def test_it_reads_only_its_own_columns():
    columns, own = TABLES["all"], [5, 1, 7]
    kernel, X = kernel_of([columns[c] for c in own]), draw(columns, 6, 0)
    Z, K_bar = draw(columns, 4, 1), np.ones((6, 4))
    K, pullback = compiled(Columns(kernel, own), len(columns)).cross(X, Z, True)
    expected, inner = compiled(kernel, 3).cross(X[:, own], Z[:, own], True)
    assert_allclose(K, expected)
    assert_allclose(pullback(K_bar)[:, -len(columns) :][:, own], inner(K_bar)[:, -3:])


@pytest.mark.parametrize("count", [5, 100])
def test_more_levels_leave_the_old_ones_as_they_were(count):
    columns = [COLUMNS["few"], COLUMNS["curved"], COLUMNS["many"]]
    kernel, X = kernel_of(columns), draw(columns, 12, 0, gaps=True)
    grown = kernel.with_levels([count, 0, count])
    assert_allclose(grown(X), kernel(X))
    new, unseen = X.copy(), X.copy()
    new[:, 0], unseen[:, 0], X[:, 0] = count - 1, UNSEEN, 0
    assert_allclose(grown(X, new), kernel(X, unseen))


@pytest.mark.parametrize("far", [1e12, 1e20, -1e100, 1e150])
def test_far_values_stay_finite(far):
    columns = TABLES["all"]
    covariance, X = compiled(kernel_of(columns), len(columns)), draw(columns, 6, 0)
    Z = np.where([[True], [False]] & np.array(["unit" in c for c in columns]), far, X[:2])
    K, pullback = covariance.cross(X, Z, True)
    assert np.isfinite(pullback(np.ones((6, 2)))).all()
    assert np.all(np.outer(covariance.variance(X)[0], covariance.variance(Z)[0]) + 1e-9 >= K**2)
    assert_allclose(K[:, 1], covariance.within(X)[0][:, 1], atol=1e-9)


@gaps
def test_pytorch_agrees_and_mixes_no_arrays(gaps):
    pytest.importorskip("torch")
    pytest.importorskip("array_api_compat")
    from .device_guard import DeviceGuard

    columns, backend = TABLES["all"], backend_for("cpu")
    covariance = compiled(kernel_of(columns), len(columns))
    arrays = draw(columns, (2, 6), 0, gaps), draw(columns, (2, 6), 1), np.cos(np.arange(72.0))

    def results(X, Z, bar):
        bar = bar.reshape(2, 6, 6)
        (K, cross), (k, variance) = covariance.cross(X, Z, True), covariance.variance(X, True)
        return K, cross(bar), k, variance(bar[..., 0]), covariance.within(X)[1](bar)

    with DeviceGuard():
        found = list(map(backend.to_host, results(*map(backend.asarray, arrays))))
    for one, expected in zip(found, results(*arrays), strict=True):
        assert_allclose(one, expected, atol=1e-10)


@given(st.integers(0, 1000), st.floats(0, 8), st.sampled_from([5, 10**6]), st.booleans())
def test_the_priors_gradient_matches_finite_differences(seed, size, n_rows, noisy):
    columns = TABLES["all"] * 2
    kernel = C(1.7) * kernel_of(columns)
    kernel = kernel + WhiteKernel() if noisy else kernel
    prior = Hyperprior.of(compile_kernel(kernel, np.ones(len(columns))), n_rows)
    theta = prior.centre + size * np.random.default_rng(seed).normal(size=len(prior.centre))
    _, gradient, curvature = prior(theta, curved=True)
    direction = np.random.default_rng(seed + 1).normal(size=(3, len(theta)))
    expected = differences(lambda t: prior(theta + t @ direction).value, np.zeros(3), 1e-5)
    assert_allclose(direction @ gradient, expected, atol=1e-4)
    assert_allclose(curvature, curvature.T, atol=1e-12)
    assert np.linalg.eigvalsh(curvature)[0] > -1e-10
