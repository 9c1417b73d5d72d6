"""feature_importances_ is each column's share of the effect on the predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.inspection import permutation_importance

from sparse_gp_sklearn import SparseGPClassifier, SparseGPRegressor

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (300, 4))
#: A straight effect, a wiggly one, none and a weak one. Their variances are their shares.
EFFECTS = np.column_stack([2 * X[:, 0], np.sin(3 * X[:, 1]), 0 * X[:, 2], 0.7 * X[:, 3]])
SHARES = EFFECTS.var(axis=0) / EFFECTS.var(axis=0).sum()
y = EFFECTS.sum(axis=1) + RNG.normal(0, 0.1, 300)


def given(**params):
    kernel = 4 * RBF([4.0, 0.8, 8.0, 4.0]) + WhiteKernel(0.01)
    return SparseGPRegressor(kernel, optimizer=None, random_state=0, **params)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"n_inducing": 30, "block_size": 50, "prediction": "neighbors", "n_neighbors": 64},
        {"n_inducing": 30, "block_size": 50, "prediction": "block"},
        {"n_inducing": 100, "block_size": 1, "selector": "kmeans"},
    ],
)
def test_additive_effects_get_their_shares_of_the_variance(params):
    model = given(**params).fit(X, y)
    before = model.predict(X)
    assert_allclose(model.feature_importances_, SHARES, atol=0.05)
    assert_allclose(model.feature_importances_.sum(), 1)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("classify", [False, True])
def test_a_raw_table_agrees_with_permutation_on_held_out_rows(classify):
    rng, n = np.random.default_rng(1), 900
    table = pd.DataFrame(
        {
            "size": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "town": rng.choice(list("abcd"), n),
            "day": np.datetime64("2020-01-01") + rng.integers(0, 500, n).astype("m8[D]"),
            "rare": np.arange(n) % 150 == 0,
            "idle": rng.normal(size=n),
        }
    )
    values = table["size"].fillna(0) + 1.5 * (table.town == "b") + 2 * table.rare
    values += (table.day - table.day.min()).dt.days / 400 + rng.normal(0, 0.3, n)
    model = (SparseGPClassifier if classify else SparseGPRegressor)(random_state=0)
    values, scoring = (values > 1, "neg_brier_score") if classify else (values, "r2")
    model.fit(table[:300], values[:300])
    found = permutation_importance(
        model, table[300:], values[300:], scoring=scoring, n_repeats=2, random_state=0
    ).importances_mean
    assert_allclose(model.feature_importances_, found / found.sum(), atol=0.08)


def test_targets_count_by_the_variance_that_is_explained_and_not_by_their_units():
    noise = np.random.default_rng(2).normal(size=(300, 3))
    targets = np.column_stack([X[:, 0], X[:, 1], np.zeros(300)]) + 0.05 * noise
    targets = np.column_stack([targets * [1e6, 1e-3, 1e9], np.full(300, 5.0)])
    model = SparseGPRegressor(random_state=0).fit(X, targets)
    assert_allclose(model.feature_importances_, [0.5, 0.5, 0, 0], atol=0.05)


def test_rows_count_by_their_weights():
    rows = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], dtype=float)
    model = SparseGPRegressor(RBF(), noise_variance=1e-4, optimizer=None)
    model.fit(rows, rows.sum(axis=1), sample_weight=[45, 45, 5, 5])
    assert_allclose(model.feature_importances_, np.array([0.09, 0.25]) / 0.34, atol=0.03)


def test_a_model_that_ignores_every_column_shares_equally():
    assert_array_equal(given().fit(X[:1], y[:1]).feature_importances_, 0.25)


def test_selectors_keep_the_columns_that_matter():
    model = SparseGPRegressor(random_state=0)
    above = SelectFromModel(model, threshold=0.15).fit(X[:100], y[:100])
    assert above.get_support().tolist() == [True, True, False, False]
    assert RFE(model, n_features_to_select=2).fit(X[:100], y[:100]).ranking_.tolist() == [
        1,
        1,
        3,
        2,
    ]


def test_they_are_measured_when_first_asked_for_and_again_after_new_rows(monkeypatch):
    with pytest.raises(NotFittedError):
        given().feature_importances_  # noqa: B018
    with monkeypatch.context() as patch:
        patch.setattr("sparse_gp_sklearn._base.importances", lambda *_: pytest.fail("measured"))
        model = pickle.loads(pickle.dumps(given().fit(X[:20], y[:20])))
        model.predict(X)
        model._repr_html_()
    first = model.feature_importances_
    model.feature_importances_[:] = 0
    with monkeypatch.context() as patch:
        patch.setattr("sparse_gp_sklearn._base.importances", lambda *_: pytest.fail("measured"))
        assert_array_equal(model.feature_importances_, first)
    assert not np.array_equal(model.partial_fit(X[20:25], y[20:25]).feature_importances_, first)
