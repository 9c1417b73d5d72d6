"""Dask collections on real worker processes give the results of a fit in memory."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparse_gp_sklearn import SparseGPClassifier, SparseGPRegressor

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
from .support import KERNELS, labelled, raw_table, surface, truth

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

from sparse_gp_sklearn._execution.dask_partitions import (  # noqa: E402
    gather_with,
    map_rows,
    partitions_of,
)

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


def test_a_small_collection_gives_the_search_in_memory():
    model = searched(prediction="auto").fit(lazy(X, 31), y)
    assert_same_model(model, searched().fit(X, y))


def test_the_sample_covers_sorted_partitions(monkeypatch):
    shrink_limits(monkeypatch, 150)
    order = np.argsort(X[:, 0])
    model = searched(n_inducing=30).fit(lazy(X[order]), lazy(y[order]))
    assert np.abs(model.predict(QUERIES) - truth(QUERIES)).max() < 0.15
    assert model.score(lazy(X), lazy(y)) == pytest.approx(model.score(X, y))


def test_the_fitted_model_takes_more_rows():
    first, rest = slice(200, 400), slice(400, None)
    params, labels = {"prediction": "auto", "normalize_y": False}, PER_ROW["blocks"]
    model = fixed(**params).fit(lazy(X[first]), y[first], blocks=labels[first])
    model.partial_fit(X[rest], y[rest], blocks=labels[rest])
    assert_same_model(model, fixed(normalize_y=False).fit(X[200:], y[200:], blocks=labels[200:]))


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


def reordered(how):
    frame = dd.from_pandas(FRAME.assign(key=np.arange(N) * 7 % 20, twin=FRAME.a), npartitions=4)
    side = dd.from_pandas(pd.DataFrame({"key": range(20), "other": 1.0}), npartitions=3)
    return {
        "merge": lambda: frame.merge(side, on="key", broadcast=False),
        "shuffle": lambda: frame.shuffle("key"),
        "set_index": lambda: frame.set_index("key"),
        "sort": lambda: frame.sort_values("key"),
        "unseeded": lambda: frame.map_partitions(lambda rows: rows.sample(frac=1)),
    }[how]()


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    """Threads shuffle on disk, and a cluster between peers."""
    if request.param == "cluster":
        with request.getfixturevalue("cluster").as_current():
            yield
    else:
        with dask.config.set(scheduler="threads", num_workers=8):
            yield


def column_a(block):
    return np.asarray(block)[:, 0]


@pytest.mark.parametrize("how", ["merge", "shuffle", "set_index", "sort", "unseeded"])
def test_columns_of_a_reordered_frame_stay_paired(scheduler, how):
    frame = reordered(how)
    others = {"series": frame.twin, "table": frame[["twin", "y"]] * 2}
    a, found = gather_with(column_a, frame[["a", "b"]], **others, none=None, scalar=2.0)
    assert_array_equal(np.sort(a), np.sort(FRAME.a))
    assert_array_equal(found["series"], a)
    assert_array_equal(found["table"][:, 0], 2 * a)
    assert (found["none"], found["scalar"]) == (None, 2.0)


def test_a_merged_frame_gives_the_model_and_the_score_in_memory(scheduler):
    frame = reordered("merge")
    model = fixed(power=0, block_size=1).fit(frame[["a", "b"]], frame.y, frame.sample_weight)
    given = FRAME[["a", "b"]], FRAME.y, FRAME.sample_weight
    expected = fixed(power=0, block_size=1).fit(*given).score(*given)
    assert model.score(frame[["a", "b"]], frame.y, frame.sample_weight) == pytest.approx(expected)


@pytest.mark.parametrize("how", ["merge", "shuffle", "set_index", "sort"])
def test_rows_that_cannot_be_paired_are_refused(scheduler, how):
    frame = reordered(how)
    rows = frame[["a", "b"]]
    for X_, y_ in [
        (rows.values, frame.y.values),
        (rows, frame.y.values),
        (rows, y),
        (lazy(X), frame.y),
        (X, frame.y),
    ]:
        with pytest.raises(ValueError, match=r"X and y cannot be paired.*persist"):
            fixed().fit(X_, y_)
    with pytest.warns(UserWarning, match="may not line up") as caught:
        fixed().fit(FRAME[["a", "b"]], y).predict(rows)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="may not line up"):
        map_rows(column_a, rows.values + 1, ())


@pytest.mark.parametrize("how", ["merge", "shuffle"])
def test_the_remedies_pair_the_rows(scheduler, how):
    whole = reordered(how)[["a", "twin"]].to_dask_array()
    frame = reordered(how).persist()
    for rows, twin in [(whole[:, :1], whole[:, 1]), (frame[["a"]].values, frame.twin.values)]:
        a, found = gather_with(column_a, rows, twin=twin)
        assert_array_equal(found["twin"], a)
    assert_array_equal(map_rows(column_a, frame[["a"]], ()).compute(), frame.twin.compute())


@pytest.mark.parametrize("seed", range(8))
def test_any_two_ways_to_cut_the_rows_are_paired(seed):
    rng, rows = np.random.default_rng(seed), np.arange(6.0)
    cuts = [tuple(rng.multinomial(6, np.ones(n) / n).tolist()) for n in rng.integers(1, 7, 2)]
    masked = np.ma.masked_equal(rows, 3.0)
    lazy_rows, lazy_masked = (
        da.from_array(rows[:, None], (cuts[0], 1)),
        da.from_array(masked, cuts[1:]),
    )
    a, found = gather_with(column_a, lazy_rows, lazy=lazy_masked, held=masked)
    assert_array_equal(a, rows)
    assert found["lazy"].tolist() == found["held"].tolist() == masked.tolist()


def test_blocks_of_a_frame_keep_their_dtypes():
    table = pd.DataFrame(
        {
            "text": pd.array(["u", None, "v", "u"], dtype="string"),
            "level": pd.Categorical(list("abab")),
            "when": pd.date_range("2020", periods=4, tz="UTC"),
            "count": pd.array([1, None, 3, 4], dtype="Int64"),
        }
    )
    frame = dd.from_pandas(table, npartitions=2)
    labels = frame.level.repartition(npartitions=1)
    number, piece = partitions_of(frame, y=labels, held=list("wxyz")).items[1].compute()
    pd.testing.assert_frame_equal(piece["X"], frame.compute().iloc[2:])
    assert (number, list(piece["y"]), list(piece["held"])) == (1, ["a", "b"], ["y", "z"])
    gaps = map_rows(lambda block: block["count"].isna().to_numpy(float), frame, ())
    assert gaps.compute().tolist() == [0, 1, 0, 0]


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


def classifier(**params):
    settled = {"selector": Z, "optimizer": None, "prediction": "inducing", "tol": 1e-12}
    return SparseGPClassifier(KERNELS["ard"], **settled | params, random_state=0)


def test_workers_fit_text_labels_and_leave_the_settings_alone(cluster, monkeypatch):
    # The last class is in one partition alone, and in no sample of 50.
    names = np.where(np.arange(N) == 599, "rare", np.where(y > 0, "up", "down"))
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "name": names})[200:]
    rows, frame = table[["a", "b"]], dd.from_pandas(table, chunksize=200)
    expected = classifier(tol=1e-8, n_jobs=3).fit(rows, table.name)
    shrink_limits(monkeypatch, 50)
    settings = dict(dask.config.get("distributed.admin"))
    model = classifier(tol=1e-8, n_jobs=3).fit(frame[["a", "b"]], frame.name)
    assert dask.config.get("distributed.admin") == settings
    assert model.classes_.tolist() == ["down", "rare", "up"]
    assert_allclose(model.predict_proba(rows), expected.predict_proba(rows), atol=1e-3)
    assert_allclose(
        model.log_marginal_likelihood_value_, expected.log_marginal_likelihood_value_, rtol=1e-6
    )


def test_a_classifiers_predictions_are_lazy():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "name": np.where(y > 0, "up", "down")})
    frame, rows = dd.from_pandas(table, npartitions=3), table[["a", "b"]]
    model = classifier(class_weight="balanced", tol=1e-4).fit(frame[["a", "b"]], frame.name)
    for name in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        found, expected = (getattr(model, name)(each) for each in (frame[["a", "b"]], rows))
        assert found.dtype == expected.dtype
        assert found.compute().ravel().tolist() == pytest.approx(expected.ravel().tolist())
    moments = dask.compute(*model.latent_mean_and_variance(frame[["a", "b"]]))
    assert_allclose(moments, model.latent_mean_and_variance(rows))
    assert model.score(frame[["a", "b"]], frame.name) == model.score(rows, table.name) > 0.8
    with pytest.warns(UserWarning, match="may not line up") as caught:
        model.predict(frame.shuffle("name")[["a", "b"]])
    assert caught[0].filename == __file__


def test_a_class_that_the_sample_lacks_keeps_its_rate(monkeypatch):
    rows, labels, _ = labelled(3000, offset=-4.6)
    shrink_limits(monkeypatch, 40)
    model = SparseGPClassifier(n_inducing=12, tol=1e-3, random_state=0)
    model.fit(lazy(rows, 1000), lazy(labels, 1000))
    assert 0 < labels.mean() < 0.004
    assert 0.5 < model.predict_proba(rows)[:, 1].mean() / labels.mean() < 2


@pytest.mark.parametrize("kind", [SparseGPRegressor, SparseGPClassifier])
def test_a_frame_with_text_and_gaps_gives_the_model_in_memory(kind):
    table, _, targets = raw_table(200)
    # Each partition lacks some levels, and the first has nothing but gaps in one column.
    table = table.assign(y=targets if kind is SparseGPRegressor else targets > 0)
    table = table.sort_values(["dose", "shop"], na_position="first")
    frame, names = dd.from_pandas(table, chunksize=30, sort=False), list(table.columns[:-1])
    params = {"n_inducing": 12, "optimize_inducing": False, "tol": 1e-2, "random_state": 0}
    model = kind(**params).fit(frame[names], frame.y)
    expected = kind(**params, prediction="inducing").fit(table[names], table.y)
    ask = kind.predict if kind is SparseGPRegressor else kind.predict_proba
    # Partitions sweep their sites in another way, which agrees to within the tolerance.
    atol = 1e-6 if kind is SparseGPRegressor else 0.02
    assert_allclose(ask(model, frame[names]).compute(), ask(expected, table[names]), atol=atol)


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
