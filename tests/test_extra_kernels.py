"""Columns and Periodic, as scikit-learn kernels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, ExpSineSquared, Matern, WhiteKernel
from sklearn.model_selection import GridSearchCV

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn._covariance import compile_kernel
from sparse_gp_sklearn._covariance.general import General
from sparse_gp_sklearn.kernels import Columns, Periodic

from .oracle import finite_differences
from .support import surface

X, y = surface(14, n_features=3)
KERNELS = [
    Periodic(),
    Periodic([1.0, 2.0, 0.7], 3),
    Periodic(2, np.array([1.5, 2.0, 4.0]), "fixed"),
    Periodic((1.0, 2.0, 3.0), (2, 3, 4), periodicity_bounds="fixed"),
    Periodic(1.0, 2.0, "fixed", "fixed"),
    Periodic([1.5], [2.0]),
    Columns(RBF([1.0, 2.0]), [2, 0]),
    Columns(RBF(1.0, "fixed"), -1),
    Columns(2.0 * Matern() + WhiteKernel(0.3), slice(1, None)),
    Columns(DotProduct(), np.array([True, False, True])) ** 2,
    Columns(Columns(Periodic(), [1]), (0, 2)) * Columns(RBF(), range(2)),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_gradient_diagonal_and_fast_path_agree_with_the_values(kernel):
    K, gradient = kernel(X, eval_gradient=True)
    assert gradient.shape == (14, 14, kernel.n_dims)
    assert len(kernel.bounds) == kernel.n_dims
    if kernel.n_dims:
        expected = finite_differences(lambda t: kernel.clone_with_theta(t)(X), kernel.theta, 1e-6)
        assert_allclose(gradient, expected, atol=1e-6)
    assert_allclose(kernel.diag(X), np.diag(K))
    compiled = compile_kernel(kernel, np.ones(3))
    assert not any(isinstance(leaf, General) for leaf in compiled.leaves)
    assert_allclose(compiled.theta, kernel.theta)
    assert_allclose(compiled.cross(X, X[:5])[0], kernel(X, X[:5]), atol=1e-12)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_copies_are_equal_and_independent(kernel):
    before = kernel.theta
    for copy in (clone(kernel), pickle.loads(pickle.dumps(kernel))):
        assert (copy, repr(copy)) == (kernel, repr(kernel))
        copy.theta = before + 0.5
        assert_allclose(copy.theta, before + 0.5)
        assert (copy == kernel) == (not kernel.n_dims)
    assert_allclose(kernel.theta, before)
    assert {h.name for h in kernel.hyperparameters} <= set(kernel.get_params())


def test_nested_parameters_can_be_set_and_searched():
    kernel = Columns(RBF(), [2]) + WhiteKernel(0.01)
    kernel.set_params(k1__kernel__length_scale=0.7)
    assert kernel.k1 == Columns(RBF(0.7), [2]) != Columns(RBF(0.7), [1])
    model, grid = SparseGPRegressor(kernel, optimizer=None), {"kernel__k1__columns": [[2], [0]]}
    assert GridSearchCV(model, grid, cv=2).fit(*surface(40, 0, 3)).best_index_ == 1


@pytest.mark.parametrize("regressor", [GaussianProcessRegressor, SparseGPRegressor])
def test_both_regressors_learn_a_season_and_a_trend(regressor):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(0, 20, (60, 2)), columns=["time", "dose"])
    values = np.sin(2 * np.pi * frame.time / 7) + 0.1 * frame.dose + rng.normal(0, 0.05, 60)
    kernel = Columns(Periodic(2.0, 6.8), 0) + Columns(RBF(20.0), 1) + WhiteKernel(0.1)
    learned = regressor(kernel, normalize_y=True).fit(frame, values).kernel_
    assert_allclose(learned.k1.k1.kernel.periodicity, 7, rtol=0.01)


def test_definitions():
    assert_allclose(Periodic(0.8, 1.7)(X[:, :1]), ExpSineSquared(0.8, 1.7)(X[:, :1]))
    assert_allclose(
        Columns(RBF([1, 2]), [2, 0])(X, X[:3]), RBF([1, 2])(X[:, [2, 0]], X[:3, [2, 0]])
    )
    assert Periodic().is_stationary()
    assert not Columns(DotProduct(), 0).is_stationary()


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.floats(0.1, 10), st.lists(st.floats(0.1, 10), min_size=3, max_size=3))
def test_periodic_is_positive_definite_and_repeats(length, periods):
    kernel = Periodic(length, periods)
    assert np.linalg.eigvalsh(kernel(X)).min() > -1e-10
    assert_allclose(kernel(X, X + np.multiply(periods, [1, -2, 3])), kernel(X), atol=1e-9)


@pytest.mark.parametrize("columns", [3, [0, 0], [], "a", [0.5], [True, False], None])
def test_bad_columns_are_refused(columns):
    with pytest.raises(ValueError, match="distinct integer positions"):
        Columns(RBF(), columns)(X)


@pytest.mark.parametrize("kernel", [Periodic([1, 2]), Periodic(1, [1, 2])], ids=repr)
@pytest.mark.parametrize("width", [1, 3])
def test_a_periodic_kernel_of_the_wrong_width_is_refused(kernel, width):
    with pytest.raises(ValueError, match="has 2 entries"):
        kernel(X[:, :width])


def test_periodic_refuses_rows_of_two_widths():
    with pytest.raises(ValueError, match="columns"):
        Periodic()(X, X[:, :1])
