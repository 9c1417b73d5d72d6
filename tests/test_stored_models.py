"""Pickles are plain and exact, and those of earlier releases still load and work."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

from sparse_gp_sklearn import SparseGPRegressor, predict_interval
from sparse_gp_sklearn._model.stored import FORMAT

from .reference.make_pickles import fitted_models
from .support import KERNELS, surface

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def load(name):
    return pickle.loads((Path(__file__).parent / "reference" / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_every_stored_format_loads(number):
    cases = load(f"models_format_{number}")
    assert cases
    for model, method, arguments, expected in cases:
        assert_allclose(getattr(model, method)(*arguments), expected, rtol=1e-6, atol=1e-8)


def check_old_model(model, X, y, per_row, queries, expected):
    if hasattr(model, "feature_names_in_"):
        X, queries = (pd.DataFrame(rows, columns=model.feature_names_in_) for rows in (X, queries))
    calls = {
        "predict": lambda model: model.predict(queries, True),
        "predict_gradient": lambda model: model.predict_gradient(queries, True),
        "predict_proba": lambda model: model.predict_proba(queries),
        "leave_one_out": lambda model: model.leave_one_out(X, y, **per_row),
    }
    for method, values in expected.items():
        for each in (model, pickle.loads(pickle.dumps(model))):
            assert_allclose(calls[method](each), values, rtol=1e-6, atol=1e-7, err_msg=method)
    assert repr(clone(model)) == repr(model)
    assert_allclose(model.feature_importances_.sum(), 1)
    score = model.score(X, y)
    if not is_classifier(model):
        mean, std = expected["predict"]
        assert_allclose(
            predict_interval(model, queries), [mean - 1.96 * std, mean + 1.96 * std], 0.01
        )
        assert_allclose(np.diagonal(model.predict(queries, return_cov=True)[1]).T, std**2, 1e-6)
        for draws in (model.sample_y(queries, 9), model.sample_functions(9, 0)(queries)):
            assert np.all(np.abs(draws.mean(axis=-1) - mean) < 2 * std)
        kernel, before = model.kernel_, model.predict(X)
        assert model.partial_fit(X + 0.01, y + 1, **per_row).kernel_ == kernel
        assert np.mean(model.predict(X) - before) > 0.2
    assert model.set_params(warm_start=True).fit(X, y, **per_row).score(X, y) > score - 0.1


@pytest.mark.parametrize("number", range(8))
def test_a_model_of_the_first_release_keeps_all_its_uses(number):
    """That release stored these with their data and its own results, as ``cases``."""
    check_old_model(**load("uses_format_1")["cases"][number])


def test_a_warm_start_continues_from_the_first_releases_kernel():
    cases = [case for case in load("uses_format_1")["cases"] if case["model"].kernel is not None]
    assert len(cases) == 2
    for case in cases:
        model, theta = case["model"], case["model"].kernel_.theta
        model.set_params(warm_start=True, optimizer=None).fit(case["X"], case["y"])
        assert_allclose(model.kernel_.theta, theta)


def test_unfitted_estimators_of_the_first_release_gain_the_new_parameters():
    X, y = surface(30)
    for model in load("uses_format_1")["unfitted"]:
        assert model.get_params()["categorical_features"] == "from_dtype"
        assert clone(model).fit(X, y > 0).score(X, y > 0) > 0.5


class NothingPrivate(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("sparse_gp_sklearn._") or name.startswith("SparseGP")
        return super().find_class(module, name)


def test_a_pickle_of_any_kind_is_plain_and_predicts_the_same():
    for model, method, arguments in fitted_models():
        loaded = NothingPrivate(io.BytesIO(pickle.dumps(model))).load()
        assert_array_equal(getattr(loaded, method)(*arguments), getattr(model, method)(*arguments))
        assert vars(loaded).keys() == vars(model).keys()


def test_a_stream_goes_on_alike_after_a_pickle():
    X, y = surface(90)
    X, y[::9] = X[np.arange(90) % 70], y[::9] + 5
    model = SparseGPRegressor(random_state=0).partial_fit(X[:40], y[:40])
    loaded = pickle.loads(pickle.dumps(model.partial_fit(X[40:75], y[40:75])))
    assert_array_equal(*(m.leave_one_out(X[:75], y[:75]) for m in (model, loaded)))
    assert_array_equal(*(m.partial_fit(X[75:], y[75:]).predict(X, True) for m in (model, loaded)))


def test_all_rows_and_targets_share_one_copy_of_x():
    X, y = surface(600, n_features=100)
    X, targets = X[np.arange(600) % 550], np.column_stack([y, -y, 2 * y])
    targets[:9, 0] = targets[9:19, 1] = np.nan
    model = SparseGPRegressor(KERNELS["rbf"], optimizer=None, n_inducing=2, random_state=0)
    assert X.nbytes < len(pickle.dumps(model.fit(X, targets))) < 1.7 * X.nbytes


def test_a_pickle_from_a_later_release_is_refused():
    state = SparseGPRegressor(optimizer=None).fit(*surface(20)).__getstate__()
    state["_format"] += 1
    with pytest.raises(ValueError, match="Upgrade"):
        SparseGPRegressor().__setstate__(state)
