"""Selectors and partitioners, alone and inside the regressor."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn._covariance import compile_kernel
from sparse_gp_sklearn._greedy import greedy_rows
from sparse_gp_sklearn._kmeans import kmeans
from sparse_gp_sklearn.partition import (
    InducingPartitioner,
    KMeansPartitioner,
    RandomPartitioner,
    TreePartitioner,
)
from sparse_gp_sklearn.selection import GreedyVarianceSelector, KMeansSelector, RandomSelector

from .oracle import Dense
from .support import KERNELS, surface, truth

X, y = surface(240)
QUERIES = surface(50, seed=1)[0]
SELECTORS = [GreedyVarianceSelector, KMeansSelector, RandomSelector]


class FirstRows(TransformerMixin, BaseEstimator):
    def __init__(self, n_inducing=None):
        self.n_inducing = n_inducing

    def fit(self, X, y=None):
        self.inducing_points_ = X[: self.n_inducing]
        return self


class Consecutive(BaseEstimator):
    def __init__(self, block_size=None):
        self.block_size = block_size

    def fit(self, X, y=None):
        self.labels_ = 100 - np.arange(len(X)) // self.block_size
        return self


@pytest.mark.parametrize("selector", SELECTORS)
def test_a_selector_gives_distinct_points_and_distances_to_them(selector):
    fitted = selector(7, random_state=0).fit(np.repeat(X, 3, axis=0))
    assert len(np.unique(fitted.inducing_points_, axis=0)) == 7
    assert_allclose(fitted.transform(QUERIES), cdist(QUERIES, fitted.inducing_points_))
    few = selector(7).fit(np.tile(X[:4], (1000, 1))).inducing_points_
    assert_array_equal(np.unique(few, axis=0), np.unique(X[:4], axis=0))


def test_each_greedy_point_has_the_most_variance_left():
    kernel = KERNELS["product"]
    Z = GreedyVarianceSelector(8, kernel=kernel, random_state=0).fit(X).inducing_points_
    for m in range(1, 8):
        left = np.diag(Dense(kernel, X, y, Z[:m], np.arange(len(X)), 1).blocked_D)
        assert_array_equal(Z[m], X[np.argmax(left)])


@pytest.mark.parametrize(
    ("n", "d", "length"), [(1, 1, 1), (90, 2, 0.3), (400, 3, 1), (400, 9, 0.1)]
)
def test_greedy_rounds_take_the_dense_pivots_in_few_calls(n, d, length):
    rows, kernel = np.random.default_rng(n).normal(size=(n, d)), RBF(length)
    covariance, calls = compile_kernel(kernel, np.ones(d)), []

    class Counted:
        variance = covariance.variance

        def cross(self, X, Z):
            calls.append(len(X) == n)
            return covariance.cross(X, Z)

    chosen, K = greedy_rows(Counted(), rows, 60), kernel(rows)
    assert len(set(chosen)) == min(n, 60)
    assert sum(calls) < 30
    for pivot in chosen:
        assert K[pivot, pivot] > K.diagonal().max() - 1e-8
        K = K - np.outer(K[pivot], K[pivot]) / K[pivot, pivot]


def test_greedy_selection_goes_on_past_the_rank_of_the_kernel():
    covariance = compile_kernel(RBF(1e3), np.ones(2))
    assert len(set(greedy_rows(covariance, X, 200))) == 200
    assert len(greedy_rows(covariance, X, 200, tol=2.0)) == 1


@pytest.mark.parametrize(("d", "count", "gap"), [(1, 400, 0), (2, 9, 0), (30, 20, 0), (5, 20, 1e9)])
def test_kmeans_takes_lloyds_steps(d, count, gap):
    rows = np.random.default_rng(d).normal(size=(900, d)) + gap * (np.arange(900)[:, None] % 3)
    centres = rows[:count]
    for _ in range(4):
        labels = cdist(rows, centres).argmin(axis=1)
        centres = np.array([rows[labels == k].mean(axis=0) for k in range(count)])
    assert_allclose(kmeans(rows, rows[:count], 4), centres, rtol=1e-14, atol=1e-12 + 1e-15 * gap)


@pytest.mark.parametrize("outlier", [1e9, 1e18, -1e200])
def test_a_far_outlier_costs_kmeans_one_centre(outlier):
    rows = np.vstack([X, [[outlier, 0.0]]])
    Z = KMeansSelector(21, random_state=0).fit(rows).inducing_points_
    assert np.count_nonzero(np.abs(Z[:, 0]) > 3) == 1
    reference = KMeans(20, n_init=1, random_state=0).fit(X).inertia_
    assert (cdist(X, Z[np.abs(Z[:, 0]) < 3]).min(axis=1) ** 2).sum() < 1.25 * reference
    fitted = KMeansPartitioner(30, random_state=0).fit(rows)
    assert len(set(fitted.labels_)) == len(fitted.cluster_centers_) > fitted.labels_.max()


def test_a_seed_gives_the_same_parts_on_any_number_of_threads():
    rows, filters = np.random.default_rng(0).normal(size=(1500, 40)), list(warnings.filters)

    def parts(threads):
        with threadpool_limits(threads):
            selectors = [each(50, random_state=0).fit(rows).inducing_points_ for each in SELECTORS]
            return [*selectors, KMeansPartitioner(30, random_state=0).fit(rows).cluster_centers_]

    assert_array_equal(parts(1), parts(7))
    assert warnings.filters == filters


def test_greedy_selection_stops_once_the_rest_is_explained():
    Z = GreedyVarianceSelector(200, kernel=RBF(2.0), tol=1e-4).fit(X).inducing_points_
    assert len(Z) < 40
    assert np.diag(Dense(RBF(2.0), X, y, Z, np.arange(len(X)), 1).blocked_D).max() <= 1e-4


@pytest.mark.parametrize("partitioner", [TreePartitioner, RandomPartitioner])
@given(n=st.integers(1, 300), size=st.integers(1, 50), d=st.integers(1, 4), grid=st.booleans())
def test_balanced_blocks_follow_their_own_rule(partitioner, n, size, d, grid):
    rows = np.random.default_rng(n).normal(0, 4, (n, d))
    rows = 1.7e9 + np.unique(rows.round(), axis=0) if grid else rows
    fitted = partitioner(size).fit(rows)
    counts = np.bincount(fitted.labels_)
    assert len(counts) == -(-len(rows) // size)
    assert counts.max() <= min(size, counts.min() + 1)
    assert_array_equal(fitted.transform(rows)[:, 0], fitted.labels_)


def test_blocks_are_compact_unless_they_are_random():
    def scatter(part):
        labels = part.fit(X).labels_
        assert_array_equal(part.transform(X)[:, 0], labels)
        return np.mean([X[labels == block].var(axis=0).sum() for block in set(labels)])

    for part in (TreePartitioner(30), KMeansPartitioner(30, random_state=0)):
        assert scatter(part) < 0.2 * X.var(axis=0).sum()
    assert scatter(RandomPartitioner(30, random_state=0)) > 0.9 * X.var(axis=0).sum()
    labels = InducingPartitioner(inducing_points=QUERIES).fit(X).labels_
    assert_array_equal(labels, cdist(X, QUERIES).argmin(axis=1))


@pytest.mark.parametrize("prediction", ["inducing", "block", "neighbors"])
def test_a_users_parts_equal_the_array_and_labels(prediction):
    common = {"prediction": prediction, "tol": 1e-2, "random_state": 0, "n_neighbors": 20}
    parts = SparseGPRegressor(
        selector=FirstRows(), n_inducing=12, partitioner=Consecutive(), block_size=70, **common
    ).fit(X, y)
    arrays = SparseGPRegressor(selector=X[:12], **common).fit(X, y, blocks=np.arange(240) // 70)
    assert_allclose(*(m.predict(QUERIES, return_std=True) for m in (parts, arrays)), atol=1e-6)


def test_a_value_on_the_part_wins_and_the_users_part_stays_unfitted():
    selector, partitioner = RandomSelector(5), TreePartitioner(60)
    model = SparseGPRegressor(
        selector=selector, n_inducing=9, partitioner=partitioner, block_size=10, optimizer=None
    ).fit(X, y)
    assert (model.n_inducing_, model.block_size_) == (5, 60)
    assert model.selector_.random_state is not None
    assert selector.random_state is None
    assert not hasattr(partitioner, "labels_")


@pytest.mark.parametrize(
    "partitioner", ["tree", "kmeans", "inducing", KMeans(5), AgglomerativeClustering(5)]
)
@pytest.mark.parametrize("selector", ["greedy", "random", KMeans(15)])
def test_parts_and_clusterers_work_in_the_users_units(selector, partitioner):
    units = np.array([1e-3, 1e3])
    model = SparseGPRegressor(
        ConstantKernel() * RBF(units, "fixed"),
        selector=selector,
        n_inducing=15,
        partitioner=partitioner,
        block_size=50,
        prediction="block",
        random_state=0,
    ).fit(X * units, y)
    assert np.all(np.ptp(model.inducing_points_ / units, axis=0) > 2)
    assert np.abs(model.inducing_points_ / units).max() <= 2
    assert np.std(model.predict(QUERIES * units) - truth(QUERIES)) < 0.1


def test_a_query_is_given_the_block_that_the_partitioner_names():
    kernel = KERNELS["rbf"]
    model = SparseGPRegressor(
        kernel, n_inducing=5, block_size=40, prediction="block", optimizer=None, normalize_y=False
    ).fit(X, y)
    labels, asked = (model.partitioner_.transform(rows / 0.9)[:, 0] for rows in (X, QUERIES))
    sets = [np.flatnonzero(labels == block) for block in asked]
    mean, _ = Dense(kernel, X, y, model.inducing_points_, labels, 1).predict(QUERIES, sets)
    assert_allclose(model.predict(QUERIES), mean[:, 0], atol=1e-8)


def test_the_plain_generative_model_has_one_block_for_each_final_pseudo_point():
    model = SparseGPRegressor(
        objective="generative", partitioner="inducing", prediction="inducing", n_inducing=16
    )
    model.set_params(kernel=ConstantKernel() * RBF(), normalize_y=False, random_state=0).fit(X, y)
    Z = model.inducing_points_
    dense = Dense(model.kernel_, X, y, Z, cdist(X, Z).argmin(axis=1), 0.5, "generative")
    assert_allclose(model.log_marginal_likelihood_value_, dense.value(), rtol=1e-6)
    assert_allclose(model.predict(QUERIES), dense.predict(QUERIES)[0][:, 0], atol=1e-5)
    assert np.std(model.predict(QUERIES) - truth(QUERIES)) < 0.2


def test_a_parallel_search_covers_parts_power_and_kernel_on_a_data_frame():
    model = SparseGPRegressor(RBF(1.0, "fixed"), n_inducing=10, block_size=40, random_state=0)
    grid = {
        "sparsegpregressor__selector": ["greedy", RandomSelector()],
        "sparsegpregressor__partitioner": ["tree", KMeansPartitioner()],
        "sparsegpregressor__power": [0.5, 1.0],
        "sparsegpregressor__kernel__length_scale": [0.01, 0.8],
    }
    pipeline = make_pipeline(StandardScaler(), model).set_output(transform="pandas")
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise")
    search.fit(pd.DataFrame(X, columns=["a", "b"]), y)
    assert search.best_params_["sparsegpregressor__kernel__length_scale"] == 0.8
    assert search.best_score_ > 0.95
    assert list(search.best_estimator_[-1].feature_names_in_) == ["a", "b"]
