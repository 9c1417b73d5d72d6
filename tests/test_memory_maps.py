"""Large arrays, mapped or not, are read in slices and give the results of a plain fit."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sparse_gp_sklearn import SparseGPClassifier
from sparse_gp_sklearn._data.arguments import read_targets
from sparse_gp_sklearn._data.columns import Schema
from sparse_gp_sklearn._data.rows import Observations
from sparse_gp_sklearn._data.shards import read_shard, survey
from sparse_gp_sklearn._execution.chunks import Engine
from sparse_gp_sklearn._execution.numpy_backend import NUMPY
from sparse_gp_sklearn._execution.partitions import Streamed
from sparse_gp_sklearn._execution.threads import Workers
from sparse_gp_sklearn.partition import TreePartitioner

from .engine_support import (
    CASES,
    PER_ROW,
    QUERIES,
    TARGETS,
    N,
    X,
    Z,
    assert_same_model,
    fixed,
    objective,
    searched,
    shrink_limits,
    summary,
    y,
)
from .oracle import Dense
from .support import KERNELS, surface, truth


@pytest.fixture
def mapped(tmp_path):
    def to_map(array):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    return to_map


@pytest.mark.parametrize("on_disk", [True, False])
@pytest.mark.parametrize(
    "fit", [{}, PER_ROW, {"blocks": np.arange(N) // 2 % 23, "sample_noise": 0.1}]
)
@pytest.mark.parametrize(("name", "power"), CASES)
def test_slices_give_the_objective_and_model(monkeypatch, mapped, name, power, fit, on_disk):
    params = {"objective": name, "power": power}
    expected, model = objective(X, TARGETS, fit, **params), fixed(**params).fit(X, TARGETS, **fit)
    shrink_limits(monkeypatch)
    data = (mapped(X), mapped(TARGETS)) if on_disk else (X, TARGETS)
    assert_allclose(objective(*data, fit, **params), expected, rtol=1e-9, atol=1e-9)
    assert_same_model(fixed(**params).fit(*data, **fit), model)


def test_the_objective_holds_the_rows_beyond_the_sample(monkeypatch, mapped):
    expected = objective(X[102:], TARGETS[102:], normalize_y=False)
    shrink_limits(monkeypatch, 50)
    assert_allclose(objective(mapped(X[102:]), TARGETS[102:], normalize_y=False), expected)


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_a_classifier_keeps_its_sites_between_passes(monkeypatch, mapped, power):
    rows, labels = X[102:], np.array(["a", "b", "c"])[np.digitize(y[102:], [-0.5, 0.5])]
    model = SparseGPClassifier(KERNELS["ard"], selector=Z, optimizer=None, tol=1e-12)
    expected = model.set_params(power=power, block_size=1).fit(rows, labels)
    shrink_limits(monkeypatch, 50)
    found = clone(model).set_params(n_jobs=2).fit(mapped(rows), mapped(labels))
    assert_allclose(found.predict_proba(mapped(X)), expected.predict_proba(X), atol=1e-5)
    assert_array_equal(found.predict(mapped(QUERIES)), expected.predict(QUERIES))


def test_gaps_and_levels_beyond_the_first_slice_are_known(monkeypatch, mapped):
    shrink_limits(monkeypatch, 150)
    codes = np.arange(N) // 200
    rows = np.column_stack([X, codes, np.where(codes > 0, codes, np.nan)])
    model = searched(categorical_features=[2], optimize_inducing=False, n_inducing=40)
    found = clone(model).fit(mapped(rows), y + 2 * (codes == 1)).predict(mapped(rows))
    assert_allclose(found, model.fit(rows, y + 2 * (codes == 1)).predict(rows), atol=1e-6)
    assert np.std(found - y - 2 * (codes == 1)) < 0.4


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_other_types_are_computed_in_float64(monkeypatch, mapped, dtype):
    rows = np.asfortranarray((100 * X).astype(dtype))
    model = fixed(selector=100 * Z, power=0).fit(rows.astype(float), y)
    shrink_limits(monkeypatch)
    found = clone(model).fit(mapped(rows), y.tolist())
    assert_same_model(found, model)
    assert_allclose(found.predict(mapped(rows)), model.predict(rows), atol=1e-9)


def test_a_device_reads_slices_too(monkeypatch, mapped):
    pytest.importorskip("array_api_compat.torch")
    from .device_guard import DeviceGuard

    expected = objective(X, y, PER_ROW)
    shrink_limits(monkeypatch)
    with DeviceGuard():
        assert_allclose(objective(mapped(X), y, PER_ROW, device="cpu"), expected, atol=1e-9)


def test_a_partitioner_cuts_blocks_within_slices(monkeypatch, mapped):
    shrink_limits(monkeypatch, 150)
    X, y = surface(N)
    model = fixed(block_size=25, power=1, normalize_y=False).fit(mapped(X), y)
    slices = np.split(X / [0.8, 1.4], 6)
    labels = np.hstack([4 * i + TreePartitioner(25).fit(s).labels_ for i, s in enumerate(slices)])
    dense = Dense(KERNELS["ard"], X, y, Z, labels, 1)
    assert model.block_size_ == 25
    assert_allclose(model.log_marginal_likelihood_value_, dense.value(), rtol=1e-9)


@pytest.mark.parametrize("sample", [150, N])
@pytest.mark.parametrize("params", [{"n_restarts_optimizer": 1}, {"prediction": "neighbors"}])
def test_a_search_finds_the_same_model_on_disk_as_in_memory(monkeypatch, mapped, params, sample):
    shrink_limits(monkeypatch, sample)
    model = searched(block_size=1, optimize_inducing=False, **params)
    on_disk = clone(model).set_params(n_jobs=3).fit(mapped(X), mapped(y))
    assert_same_model(on_disk, model.set_params(n_jobs=1).fit(X, y))


def test_the_sample_covers_sorted_rows(monkeypatch, mapped):
    shrink_limits(monkeypatch, 150)
    order = np.argsort(X[:, 0])
    model = searched(n_inducing=30).fit(mapped(X[order]), y[order])
    assert np.abs(model.predict(QUERIES) - truth(QUERIES)).max() < 0.15


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 99), st.integers(1, 9), st.integers(1, 80))
def test_a_survey_ignores_order_and_partitions(seed, n_partitions, most):
    rng = np.random.default_rng(seed)
    rows, targets = rng.integers(-3, 4, (120, 2)) * rng.choice([-1.0, 1.0], (120, 1)), y[:120] + 1e6

    def surveyed(indices):
        rest = dict.fromkeys(PER_ROW)
        pieces = [(i, {"X": rows[k], "y": targets[k], **rest}) for i, k in enumerate(indices)]
        read = partial(read_shard, Schema.learn(rows), read_targets)
        return survey(Streamed.over(pieces, Engine(NUMPY, Workers())).map(read), most, 7).data

    borders = np.sort(rng.integers(0, 121, n_partitions - 1))
    sample = surveyed(np.split(rng.permutation(120), borders))
    whole = Observations.checked(rows, targets[:, None]).merged()
    assert len(sample.starts) == min(most, len(whole.starts))
    assert_array_equal(sample.X, surveyed([np.arange(120)]).X)
    same = whole.take((whole.X[:, None] == sample.X).all(axis=2).any(axis=1))
    assert_array_equal(*(np.column_stack([d.X, d.y, d.weight]) for d in (sample, same)))


def test_neither_fit_nor_predict_copies_the_file(monkeypatch, mapped):
    shrink_limits(monkeypatch, 1000, 1000)
    monkeypatch.setattr(NUMPY, "chunk_elements", 5000)
    rows, targets = surface(60_000, n_features=16)
    rows, targets = mapped(rows.astype(np.float32)), mapped(targets)
    model = fixed(selector="random", n_inducing=4, n_jobs=1).set_params(kernel=KERNELS["rbf"])
    tracemalloc.start()
    try:
        model.fit(rows, targets).predict(rows)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < rows.nbytes / 2


@pytest.mark.parametrize("rule", ["inducing", "block", "neighbors"])
def test_mapped_queries_give_the_same_predictions(monkeypatch, mapped, rule):
    shrink_limits(monkeypatch, N, 7)
    model = fixed(prediction=rule, block_size=50, n_neighbors=9).fit(X, TARGETS)
    found = model.predict(mapped(QUERIES), return_std=True)
    assert [type(array) for array in found] == [np.ndarray] * 2
    assert_allclose(found, model.predict(QUERIES, return_std=True), atol=1e-10)
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.predict(mapped(QUERIES[:, :1]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.vstack([X[:-1], [np.nan, 0]])}, "X contains NaN"),
        ({"y": np.append(y[:-1], np.inf)}, "y contains infinity"),
        ({"y": y[:-1]}, "y has shape"),
        ({"y": None}, "requires y"),
        ({"sample_weight": np.zeros(N)}, "every sample weight is zero"),
        ({"sample_noise": np.arange(N)[::-1] - 1}, "Negative values in sample_noise"),
    ],
)
def test_bad_rows_are_refused_and_leave_the_model_alone(monkeypatch, mapped, change, message):
    shrink_limits(monkeypatch)
    model = fixed().fit(X, y)
    before, arguments = summary(model), {"X": X, "y": y} | change
    with pytest.raises(ValueError, match=message):
        model.fit(**arguments | {"X": mapped(arguments["X"])})
    assert_array_equal(summary(model), before)
