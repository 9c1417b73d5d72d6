"""The PyTorch route gives NumPy's results. It runs on a GPU too, where there is one."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn._execution.devices import backend_for

from .support import KERNELS, block_labels, surface
from .test_objective import FAMILY, objective_at_start

torch = pytest.importorskip("torch")
pytest.importorskip("array_api_compat")

from .device_guard import DeviceGuard  # noqa: E402

X, y = surface(56)
QUERIES = surface(21, seed=2)[0]


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    with DeviceGuard() as guard:
        yield request.param
    assert guard.calls, "nothing ran on PyTorch"


def outputs(model):
    return [
        model.predict(QUERIES),
        *model.predict(QUERIES, return_std=True),
        *model.predict(QUERIES, return_cov=True),
        model.sample_y(QUERIES, 2),
    ]


def assert_same_outputs(found, expected, atol=1e-9):
    for one, other in zip(found, expected, strict=True):
        assert type(one) is np.ndarray
        assert_allclose(one, other, atol=atol, strict=True)


def assert_same_objective(device, kernel, **params):
    found = objective_at_start(kernel, device=device, **params)
    expected = objective_at_start(kernel, **params)
    # The slopes of an unknown kernel are differences, which magnify rounding.
    assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda t: t + np.ones(2),
        lambda t: t[np.arange(2)],
        lambda t: np.exp(t),
        lambda t: np.empty(2).__setitem__(slice(None), t),
        lambda t: torch.ones(2, dtype=torch.float64),
        lambda t: (t > 0) * 0.5,
    ],
)
def test_the_guard_catches_what_a_gpu_would_refuse_or_round(mistake):
    with DeviceGuard(), pytest.raises(AssertionError):
        mistake(backend_for("cpu").zeros(2))


@pytest.mark.parametrize(("power", "blocks"), [(0, "rows"), (0.5, "balanced")])
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_has_the_same_objective(device, kernel, power, blocks):
    fit = {"blocks": block_labels(blocks, len(X))}
    assert_same_objective(device, KERNELS[kernel], power=power, fit=fit)


@pytest.mark.parametrize("blocks", ["rows", "ragged", "one"])
@pytest.mark.parametrize(("objective", "power"), FAMILY)
def test_every_approximation_has_the_same_objective(device, objective, power, blocks):
    fit = {"blocks": block_labels(blocks, len(X)), "sample_noise": np.linspace(0, 0.4, len(X))}
    fit["sample_weight"] = np.arange(len(X)) % 3
    params = {"y": np.column_stack([y, X[:, 0] ** 2]), "objective": objective, "power": power}
    assert_same_objective(device, KERNELS["ard"], fit=fit, **params)


@pytest.mark.parametrize("kernel", ["ard", "white-inside", "custom"])
@pytest.mark.parametrize(
    ("rule", "block_size"),
    [("inducing", 1), ("neighbors", 8), ("block", 1), ("block", 8), ("block", 28), ("block", 56)],
)
def test_every_rule_predicts_the_same(device, monkeypatch, kernel, rule, block_size):
    monkeypatch.setattr(backend_for(device), "chunk_elements", 4000)
    model = SparseGPRegressor(KERNELS[kernel], optimizer=None, n_inducing=5, random_state=0)
    model.set_params(prediction=rule, block_size=block_size, n_neighbors=30)
    expected = outputs(model.fit(X, y))
    assert_same_outputs(outputs(model.set_params(device=device)), expected)
    assert_same_outputs(outputs(model.fit(X, y)), expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("params", [{}, {"block_size": 70}, {"block_size": 1, "max_iter": 8}])
def test_the_search_finds_the_same_model(device, params):
    data = surface(140)
    model = SparseGPRegressor(n_inducing=8, random_state=0, **params)
    expected = outputs(model.fit(*data))
    model.set_params(device=device).fit(*data)
    assert_same_outputs(outputs(model), expected, atol=1e-4)
    if model.prediction_ != "inducing":
        value = model.log_marginal_likelihood(model.kernel_.theta, eval_gradient=True)[0]
        assert_allclose(value, model.log_marginal_likelihood_value_)


@pytest.mark.parametrize("matrix", [[[-1.0]], [[np.nan]], [[1.0, 2.0], [2.0, 1.0]]])
def test_an_indefinite_matrix_raises_numpys_error(device, matrix):
    backend = backend_for(device)
    with pytest.raises(np.linalg.LinAlgError):
        backend.cholesky(backend.asarray([matrix]))


def test_a_model_loads_and_predicts_without_pytorch(device, monkeypatch):
    model = SparseGPRegressor(KERNELS["ard"], optimizer=None, block_size=8, device=device)
    expected, stored = outputs(model.fit(X, y)), pickle.dumps(model)
    assert b"torch" not in stored
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "sparse_gp_sklearn._execution.torch_backend")
    loaded = pickle.loads(stored)
    assert_same_outputs(outputs(loaded), expected)
    with pytest.raises(ImportError, match=r"pip install 'sparse-gp-sklearn\[gpu\]'"):
        loaded.fit(X, y)


def test_only_the_gpu_that_a_model_was_fitted_on_may_be_missing():
    model = SparseGPRegressor(KERNELS["ard"], optimizer=None).fit(X, y)
    expected = outputs(model)
    model.set_params(device="cuda:99")
    for call in (lambda: model.fit(X, y), lambda: model.predict(X)):
        with pytest.raises(RuntimeError, match="Install a CUDA build"):
            call()
    model._fitted_on = "cuda:99"
    assert_same_outputs(outputs(model), expected)


@pytest.mark.parametrize("name", ["gpu", "mps", "cuda:", 0])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(ValueError, match="device must be None, 'cpu', 'cuda'"):
        SparseGPRegressor(device=name).fit(X, y)


def test_a_cards_chunks_follow_its_free_memory(monkeypatch):
    free = [40 * 2**30]
    answers = {"is_available": True, "device_count": 1, "memory_allocated": 2**30}
    for name, answer in (answers | {"memory_reserved": 2 * 2**30}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free[0], 80 * 2**30))
    roomy = backend_for("cuda:0").chunk_elements
    free[0] = 2**30
    tight = backend_for("cuda:0")
    assert tight.chunk_elements == roomy // 16
    assert 0 < tight.keep_bytes < 2**30
