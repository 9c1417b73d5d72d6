"""What a fit leaves for its predictions changes none of them, and ends with the model."""

import gc
import pickle
from weakref import WeakKeyDictionary

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparse_gp_sklearn import SparseGPClassifier, SparseGPRegressor
from sparse_gp_sklearn._inference import projected
from sparse_gp_sklearn._prediction import prepared, projections
from sparse_gp_sklearn._prediction.conditional import Observed

from .support import raw_table

(TABLE, _, Y), QUERIES = raw_table(400), raw_table(30, seed=1)[0]
WEIGHT = np.random.default_rng(0).uniform(0.2, 5, len(Y))
LOCAL = {"block_size": 60, "n_inducing": 20, "random_state": 0}


def regressor():
    return SparseGPRegressor(**LOCAL).fit(TABLE, Y, sample_weight=WEIGHT)


def outputs(classify):
    if classify:
        model = SparseGPClassifier(**LOCAL).fit(TABLE, Y > 0)
        found = [model.predict_proba(QUERIES)]
    else:
        model = regressor()
        found = [
            *model.predict(QUERIES, return_std=True),
            model.leave_one_out(TABLE, Y, sample_weight=WEIGHT),
        ]
    return np.concatenate(
        [*found, model.n_neighbors_, model.log_marginal_likelihood_value_], axis=None
    )


@pytest.mark.parametrize("classify", [False, True])
def test_rows_projected_once_give_the_same_model(monkeypatch, classify):
    found = outputs(classify)
    monkeypatch.setattr(projected, "MOST_ELEMENTS", 0)
    assert_allclose(found, outputs(classify), rtol=1e-8, atol=1e-8)


def test_a_fitted_model_projects_no_row_again_and_a_loaded_one_agrees(monkeypatch):
    model = regressor()
    expected = pickle.loads(pickle.dumps(model)).predict(QUERIES, return_std=True)
    monkeypatch.delattr(Observed, "build")
    assert_allclose(model.predict(QUERIES, return_std=True), expected, atol=1e-10)
    assert_allclose(model.predict(QUERIES[:1]), expected[0][:1], atol=1e-10)


def test_an_update_leaves_nothing_stale():
    model = regressor()
    before = model.predict(QUERIES)
    after = model.partial_fit(QUERIES[:3], before[:3] + 0.5).predict(QUERIES)
    assert np.all(after[:3] > before[:3] + 1e-3)
    assert_allclose(after, pickle.loads(pickle.dumps(model)).predict(QUERIES), atol=1e-10)


def test_the_memory_goes_with_the_model(monkeypatch):
    monkeypatch.setattr(projections, "_KEPT", WeakKeyDictionary())
    monkeypatch.setattr(prepared, "_PREPARED", WeakKeyDictionary())
    model = regressor()
    model.predict(QUERIES)
    assert len(projections._KEPT) == len(prepared._PREPARED) == 1
    del model
    gc.collect()
    assert not projections._KEPT
    assert not prepared._PREPARED
