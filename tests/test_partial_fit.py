"""partial_fit, against one fit on all the rows."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.multioutput import MultiOutputRegressor

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn._data.matching import find_rows
from sparse_gp_sklearn._search import settings as defaults
from sparse_gp_sklearn._updates import growing

from .support import surface, truth
from .tools_support import (
    REGIMES,
    TABLE_REGIMES,
    frozen,
    table,
    table_model,
    table_queries,
    two_targets,
)

X, y = surface(120)
QUERIES = surface(25, seed=2)[0]


def stream(model, X, y, cuts, **per_row):
    for part in np.split(np.arange(len(X)), cuts):
        model.partial_fit(X[part], y[part], **{k: v[part] for k, v in per_row.items()})
    return model


def assert_same_model(found, expected):
    assert_allclose(found.predict(QUERIES, True), expected.predict(QUERIES, True), atol=1e-8)
    assert_allclose(found.log_marginal_likelihood(), expected.log_marginal_likelihood())


@pytest.mark.parametrize(
    "params", [{}, {"power": 0}, {"power": 1}, {"objective": "tight"}, {"prediction": "neighbors"}]
)
def test_single_row_blocks_equal_one_batch(params):
    model, targets = frozen("compact", normalize_y=False, **params), two_targets(X, y) / 50
    # The first batch has the mean weight of all, which is the unit.
    per_row = {"sample_weight": 1.0 + np.arange(120) % 3, "sample_noise": X[:, 0] ** 2}
    whole = clone(model).fit(X, targets, **per_row)
    assert_same_model(stream(model, X, targets, [30, 31, 100, 110], **per_row), whole)


def test_a_compact_model_keeps_its_size():
    model = frozen("compact").fit(X[:30], y[:30])
    size = len(pickle.dumps(model))
    assert abs(len(pickle.dumps(model.partial_fit(X[30:], y[30:]))) - size) < 100


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.sets(st.integers(1, 119), max_size=6), st.integers(5, 120))
def test_the_exact_gp_equals_one_batch_with_any_repeats(cuts, distinct):
    rows, model = X[np.arange(120) % distinct], frozen("exact", normalize_y=False)
    assert_same_model(stream(clone(model), rows, y, sorted(cuts)), model.fit(rows, y))


@pytest.mark.parametrize("regime", ["block", "neighbors", "small-blocks"])
@pytest.mark.parametrize("cuts", [[100, 101, 104, 112], [1, 3, 50, 52, 119]])
def test_rows_join_the_users_blocks_by_label(regime, cuts):
    rows = X[np.arange(120) % 105]
    sites = np.array([f"site {i % 7}" if i != 103 else "late" for i in range(120)])
    model = frozen(regime, normalize_y=False)
    whole = clone(model).fit(rows, y, blocks=sites)
    stream(model, rows, y, cuts, blocks=sites)
    assert_same_model(pickle.loads(pickle.dumps(model)), whole)
    assert_allclose(*(m.leave_one_out(rows, y, blocks=sites) for m in (model, whole)), atol=1e-8)


def test_a_compact_model_sums_each_batchs_blocks():
    labels, model = np.arange(120) // 10, frozen("compact-blocks", normalize_y=False)
    assert_same_model(
        stream(clone(model), X, y, [40, 50], blocks=labels), model.fit(X, y, blocks=labels)
    )


@pytest.mark.parametrize("regime", ["block", "neighbors", "small-blocks"])
@pytest.mark.parametrize("drift", [False, True])
def test_replaced_sums_equal_a_fresh_pass_and_blocks_stay_small(regime, drift):
    X, y = surface(740)
    X[600:] += drift * np.linspace(4, 8, 140)[:, None]
    model = stream(frozen(regime), X, y, range(600, 740, 14))
    assert_allclose(
        model.log_marginal_likelihood(), model.log_marginal_likelihood(model.kernel_.theta)
    )
    assert model.block_size_ <= 2 * REGIMES[regime]["block_size"]


@pytest.mark.parametrize("regime", ["exact", "block", "neighbors"])
def test_a_new_row_is_used_at_once_and_the_kernel_is_held_until_the_rows_double(regime):
    model = frozen(regime).set_params(optimizer="fmin_l_bfgs_b").fit(X, y)
    kernel, noise, n_iter = model.kernel_, model.noise_variance_, model.n_iter_
    assert abs(model.partial_fit([[40.0, 40.0]], [3.0]).predict([[40.0, 40.0]])[0] - 3) < 0.1
    model.partial_fit(*surface(60, seed=5))
    assert (model.kernel_, model.n_iter_) == (kernel, n_iter)
    assert_allclose(model.noise_variance_, noise)
    assert deepcopy(model).set_params(optimizer=None).partial_fit(X + 0.1, y).kernel_ == kernel
    assert deepcopy(model).set_params(kernel=None).partial_fit(X + 0.1, y).kernel_ == kernel
    assert model.partial_fit(X + 0.1, y).kernel_ != kernel


def test_a_model_that_starts_tiny_ends_like_one_batch(monkeypatch):
    monkeypatch.setattr(defaults, "EXACT_ROWS", 100)
    monkeypatch.setattr(defaults, "BLOCK_SIZE", 32)
    X, y = surface(500)
    model = frozen("exact", Matern(2.0, nu=2.5) + WhiteKernel(0.01), normalize_y=False)
    model.set_params(n_neighbors=16, n_inducing=24)
    whole, queries = clone(model).fit(X, y), surface(300, seed=2)[0]
    stream(model, X, y, [1, 2, *range(5, 500, 15)])
    for name in ("prediction_", "n_inducing_", "n_neighbors_", "power_"):
        assert getattr(model, name) == getattr(whole, name)
    assert model.block_size_ <= 2 * whole.block_size_
    found, expected = (np.std(m.predict(queries) - truth(queries)) for m in (model, whole))
    assert found < 1.05 * expected


def test_optimised_pseudo_points_outlast_a_new_layout():
    model = SparseGPRegressor(n_inducing=4, block_size=20, optimize_inducing=True, tol=0.1)
    points = model.set_params(random_state=0).fit(X[:70], y[:70]).inducing_points_
    assert_array_equal(model.partial_fit(X[70:], y[70:]).inducing_points_, points)


@pytest.mark.parametrize("regime", ["compact", "neighbors"])
def test_a_failed_update_changes_nothing(regime):
    targets = two_targets(X, y)
    model = frozen(regime).fit(X[:110], targets[:110])
    before = model.predict(QUERIES, True)
    for arguments, message in [
        ((X[:2, :1], targets[:2]), "expecting 2 features"),
        ((X[:2], y[:2]), "2 target"),
        ((X[:2], targets[:2], [1, -1]), "Negative"),
        ((X[:2], targets[:2], None, 0.1), "share one scale"),
        ((X[:2], targets[:2], None, None, [0, 1]), "fitted without blocks"),
        ((QUERIES[:2], 1e200 * targets[:2]), "not finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*arguments)
    assert_array_equal(model.predict(QUERIES, True), before)


@pytest.mark.parametrize("params", [{}, {"block_size": 1, "n_inducing": 25, "tol": 0.01}])
def test_a_stream_from_one_weighted_row_ends_like_one_fit_at_a_bounded_cost(searches, params):
    X, y = surface(200)
    (queries, new), weight = surface(300, seed=2), 500.0 + np.arange(200) % 7
    model = SparseGPRegressor(random_state=0, **params)
    stream(model, X, 1e4 * y, [1, 2, 3, *range(5, 200, 6)], sample_weight=weight)
    assert searches[-1] > 100
    assert sum(searches) < 3 * 200
    mean, std = np.array(model.predict(queries, True)) / 1e4
    assert np.std(mean - new) < 1.2 * np.std(clone(model).fit(X, y).predict(queries) - new)
    assert 0.88 < np.mean(np.abs(mean - new) < 1.96 * std) < 0.995


def test_a_compact_stream_drops_its_rows_once_a_search_has_had_enough(monkeypatch, searches):
    monkeypatch.setattr(growing, "STAGES", [100])
    X, y = surface(500)
    model = SparseGPRegressor(block_size=1, n_inducing=6, tol=0.1, random_state=0)
    sizes = [
        len(pickle.dumps(model.partial_fit(X[batch], y[batch])))
        for batch in np.split(np.arange(500), [60, 110, 120])
    ]
    assert searches == [60, 120]
    assert sizes[1] > sizes[0] + 50 * 8 * 3
    assert sizes[3] < sizes[2] + 100 < sizes[1]


def test_surprises_cost_a_bounded_share_of_searches(searches):
    rows = np.column_stack([X, np.arange(120)[:, None] == np.arange(40, 60)])[:60]
    stream(SparseGPRegressor(tol=0.1, random_state=0), rows, y[:60], range(40, 60))
    assert len(searches) > 2
    assert sum(searches) <= 5 * 60


@pytest.mark.parametrize(
    ("usual", "other"),
    [(1.0, 2.0), (1.0, np.nan), (np.nan, 1.0), ("a", "b"), ("a", None), (None, "b")],
)
def test_a_first_change_in_a_column_is_learned_at_once(usual, other):
    changed = np.arange(120) >= 100
    rows = pd.DataFrame({"x": X[:, 0], "c": [other if flag else usual for flag in changed]})
    targets = np.sin(X[:, 0]) + 3 * changed + 0.1 * (y - truth(X))
    model = SparseGPRegressor(random_state=0).partial_fit(rows[:100], targets[:100])
    model.partial_fit(rows[100:], targets[100:])
    assert_allclose(model.predict(rows.assign(x=0.5)), np.sin(0.5) + 3 * changed, atol=0.15)
    assert_allclose(model.leave_one_out(rows, targets)[0], targets, atol=0.5)


@pytest.mark.parametrize("regime", TABLE_REGIMES)
def test_new_levels_and_gaps_are_absorbed_under_a_held_kernel(regime):
    model, (rows, targets) = deepcopy(table_model(regime)), table(30, seed=3)
    model.set_params(optimizer=None)
    targets += 1.5 - np.cos([int(shop.split()[1]) ** 2 for shop in rows["shop"]])
    rows["shop"], rows["kind"] = "newcomer", ["d", "e"] * 15
    rows.loc[:2, "x"] = np.nan
    before, others = model.predict(rows), model.predict(table_queries())
    after = model.partial_fit(rows, targets).predict(rows)
    gain = 1.0 if regime == "compact" else 0.3  # pseudo-points carry only the levels they have
    assert np.mean(np.abs(after - targets)) < gain * np.mean(np.abs(before - targets))
    assert np.median(np.abs(model.predict(table_queries()) - others)) < 0.3


@pytest.mark.parametrize("optimizer", ["fmin_l_bfgs_b", None])
def test_a_target_that_was_never_negative_may_become_so(optimizer):
    rows = np.linspace(0, 4.2, 120)[:, None]
    targets = np.sin(rows[:, 0]) + 0.2 + 0.2 * (y - truth(X))
    model = SparseGPRegressor(likelihood="auto", random_state=0).fit(rows[:85], targets[:85])
    model.set_params(optimizer=optimizer).partial_fit(rows[85:], targets[85:])
    assert_allclose(model.predict(rows[100:]), targets[100:], atol=0.15)


def test_a_change_of_level_is_no_gross_error():
    rows, targets = np.arange(120.0)[:, None], y + 1e3 * (np.arange(120) >= 100)
    model = stream(SparseGPRegressor(random_state=0), rows, targets, range(100, 120))
    assert_allclose(model.predict([[50.0], [110.0]]), [0, 1e3], atol=50)


def test_known_noise_may_first_come_with_a_later_batch():
    model = SparseGPRegressor(random_state=0).fit(X[:100], np.exp(y[:100]))
    model.partial_fit(X[100:], np.exp(y[100:]) + 50, sample_noise=1e6)
    assert np.median(np.abs(model.predict(X[100:]) - np.exp(truth(X[100:])))) < 0.3


def test_an_update_that_fails_in_its_search_changes_nothing():
    frame, targets = table(60)
    model = SparseGPRegressor(tol=0.1, random_state=0).partial_fit(frame[:20], targets[:20])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="overflows"):
        model.partial_fit(frame[20:].assign(kind="new"), 1e200 * targets[20:])
    assert pickle.dumps(model) == before


def test_routing_delivers_blocks_and_noise():
    per_row = {"blocks": np.arange(120) % 4, "sample_noise": X[:, 0] ** 2}
    with sklearn.config_context(enable_metadata_routing=True):
        outer = MultiOutputRegressor(frozen("block"))
        outer.partial_fit(X, two_targets(X, y), **per_row)
    expected = frozen("block").fit(X, two_targets(X, y)[:, 0], **per_row)
    assert_same_model(outer.estimators_[0], expected)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(*[st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=9)] * 2)
def test_rows_are_found_by_equality(table, queries):
    found = find_rows(list(np.array(table, float).T), list(np.array(queries, float).T))
    assert found.tolist() == [table.index(row) if row in table else -1 for row in queries]
