"""Dask collections on real worker processes give the results of a fit in memory."""

import os
import pickle
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparse_gp_sklearn._execution.allocator import reusing_memory

from .engine_support import (
    CASES,
    PER_ROW,
    QUERIES,
    TARGETS,
    N,
    X,
    assert_same_model,
    fixed,
    objective,
    searched,
    shrink_limits,
    summary,
    y,
)
from .support import surface, truth

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, **PER_ROW})


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    options |= {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        # Dask would otherwise hand a whole partition to a worker that has run out of tasks.
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(client):
    with dask.config.set(scheduler=client):
        yield client


def lazy(array, rows=100):
    return da.from_array(array, chunks=(rows, *[1] * (np.ndim(array) - 1)))


@pytest.mark.parametrize("per_row", [False, True])
@pytest.mark.parametrize(("name", "power"), CASES)
def test_workers_give_the_objective_and_its_gradient(cluster, monkeypatch, name, power, per_row):
    fit, params = PER_ROW if per_row else {}, {"objective": name, "power": power}
    expected = objective(X, TARGETS, fit, **params)
    shrink_limits(monkeypatch)
    found = objective(lazy(X, 200), lazy(TARGETS, 250), fit, **params)
    assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


def test_a_filtered_dataframe_gives_an_ordinary_model(cluster, monkeypatch):
    def fit(frame, **params):
        frame = frame[frame.sample_noise < 0.3]  # the last partition is empty
        columns = {name: frame[name] for name in PER_ROW}
        return fixed(**params).fit(frame[["a", "b"]], frame.y, **columns), frame[["a", "b"]]

    expected, queries = fit(FRAME)
    shrink_limits(monkeypatch)
    model, lazy_queries = fit(dd.from_pandas(FRAME, chunksize=100), prediction="auto")
    assert (model.prediction_, model.power_, model.block_size_) == ("inducing", 0.5, 7)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert_allclose(model.log_marginal_likelihood_value_, expected.log_marginal_likelihood_value_)
    found = dask.compute(*model.predict(lazy_queries, return_std=True))
    assert_allclose(found, expected.predict(queries, return_std=True), atol=1e-9)
    assert model.score(lazy_queries, found[0]) == pytest.approx(1)
    stored = pickle.dumps(model)
    assert b"dask" not in stored
    assert_allclose(pickle.loads(stored).predict(queries), found[0], atol=1e-9)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(lazy_queries[["b", "a"]])


def test_an_evaluation_moves_no_rows(cluster):
    rows, targets = surface(200_000)
    moved = []

    def received(dask_worker):
        return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)

    def optimizer(f, x0, bounds):
        for _ in range(3):
            value, _ = f(x0)
            moved.append(sum(cluster.run(received).values()))
        return x0, value

    fixed(optimizer=optimizer).fit(lazy(rows, 50_000), lazy(targets, 50_000))
    assert moved[-1] - moved[0] < rows.nbytes / 50


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_workers_reuse_memory_only_during_a_task(cluster):
    def page_faults():
        import resource

        def count():
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            for _ in range(20):
                [np.ones(2**17) for _ in range(40)]
            return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

        with reusing_memory():
            during = count()
        return during, count()

    during, after = cluster.submit(page_faults).result()
    assert 4 * during < after


def test_a_small_collection_gives_the_search_in_memory():
    model = searched(prediction="auto").fit(lazy(X, 31), y)
    assert_same_model(model, searched().fit(X, y))


def test_the_sample_covers_sorted_partitions(monkeypatch):
    shrink_limits(monkeypatch)
    order = np.argsort(X[:, 0])
    model = searched(n_inducing=30).fit(lazy(X[order]), lazy(y[order]))
    assert np.abs(model.predict(QUERIES) - truth(QUERIES)).max() < 0.15
    assert model.score(lazy(X), lazy(y)) == pytest.approx(model.score(X, y))


def test_the_fitted_model_takes_more_rows():
    first, rest = slice(400), slice(400, None)
    params, labels = {"prediction": "auto", "normalize_y": False}, PER_ROW["blocks"]
    model = fixed(**params).fit(lazy(X[first]), y[first], blocks=labels[first])
    model.partial_fit(X[rest], y[rest], blocks=labels[rest])
    assert_same_model(model, fixed(normalize_y=False).fit(X, y, blocks=labels))


def test_a_label_in_several_partitions_is_one_block_in_each():
    labels = np.arange(N) % 4
    expected = fixed().fit(X, y, blocks=labels + 4 * (np.arange(N) // 100))
    assert_same_model(fixed().fit(lazy(X), y, blocks=lazy(labels, 7)), expected)


def test_a_partitioner_runs_on_the_workers(cluster):
    expected = fixed(power=1).fit(X, y, blocks=np.arange(N) // 100)
    assert_same_model(fixed(power=1, block_size=N).fit(lazy(X), y), expected)


def test_collections_of_unknown_length_are_aligned():
    frame = dd.from_pandas(FRAME, chunksize=100)
    rows, expected = frame[["a", "b"]].to_dask_array(), fixed().fit(X, y)
    assert_same_model(fixed().fit(rows, frame.y.repartition(npartitions=2)), expected)
    assert_same_model(fixed().fit(rows, FRAME.y), expected)
    assert np.isnan(rows.shape[0])
    with pytest.raises(ValueError, match="Take them from one DataFrame"):
        fixed().fit(rows, dd.from_pandas(FRAME, chunksize=101).y)


@pytest.mark.parametrize("rule", ["inducing", "block", "neighbors"])
def test_predictions_are_lazy_and_outlive_a_refit(cluster, rule):
    model = fixed(prediction=rule, block_size=50, n_neighbors=9).fit(X, TARGETS)
    expected = model.predict(QUERIES, return_std=True)
    mean, std = model.predict(lazy(QUERIES, 10), return_std=True)
    unchecked = model.predict(lazy(np.full((3, 2), np.nan)))
    model.fit(X, -TARGETS)
    assert mean.chunks == std.chunks == ((10, 10, 5), (2,))
    assert_allclose(dask.compute(mean, std), expected, atol=1e-10)
    with pytest.raises(ValueError, match="X contains NaN"):
        unchecked.compute()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fixed(prediction="neighbors").fit(lazy(X), y), "Use prediction='inducing'"),
        (lambda: fixed().fit(lazy(X), y[1:]), "y has 599 rows"),
        (lambda: fixed().fit(lazy(X), None), "requires y"),
        (lambda: fixed().fit(lazy(y), y), "rows and columns"),
        (lambda: fixed().fit(lazy(X) * np.nan, y), "X contains NaN"),
        (lambda: fixed().fit(lazy(X)[:0], y[:0]), "X is empty"),
        (lambda: fixed().fit(X, y).predict(lazy(X), return_cov=True), r"Pass X.compute\(\)"),
        (lambda: fixed().fit(X, y).predict(lazy(X[:, :1])), "expecting 2 features"),
    ],
)
def test_what_cannot_work_gets_a_clear_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_fit_needs_no_import_of_distributed():
    script = (
        "import dask.array as da; from tests.engine_support import X, fixed, y; "
        "fixed().fit(da.from_array(X, chunks=300), y)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True)


def test_a_device_cannot_fit_a_collection():
    pytest.importorskip("array_api_compat.torch")
    with pytest.raises(ValueError, match="Use device=None"):
        fixed(device="cpu").fit(lazy(X), y)


# Last, so that no other test waits for the worker to restart.
def test_a_killed_worker_changes_nothing(cluster):
    def fit(kill):
        def optimizer(f, x0, bounds):
            x = x0 - 1e-3 * f(x0)[1]
            if kill:
                held = cluster.has_what()
                victim = max(held, key=lambda worker: len(held[worker]))
                os.kill(cluster.run(os.getpid)[victim], 9)
            return x - 1e-3 * f(x)[1], 0.0

        return summary(fixed(optimizer=optimizer).fit(lazy(X), lazy(y)))

    assert_array_equal(fit(kill=False), fit(kill=True))
