"""Radial kernels at every distance, from coincident points to outliers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import kv
from sklearn.gaussian_process.kernels import RBF, Matern

from sparse_gp_sklearn._covariance import compile_kernel
from sparse_gp_sklearn._covariance.bessel import scaled_bessel


def values(kernel, X, Z):
    return compile_kernel(kernel, np.ones(X.shape[1])).cross(X, Z)[0]


@given(st.floats(-0.99, 2.0).map(lambda order: round(order, 2)))
def test_the_table_matches_scipy(order):
    r = np.geomspace(1e-100, 600, 997)
    assert_allclose(scaled_bessel(order, r), r**order * kv(order, r), rtol=3e-13)


@pytest.mark.parametrize("nu", [0.3, 0.5, 1.0, 1.5, 3.5, 7.2, 20.5, 60.0, np.inf])
def test_an_outlier_is_uncorrelated(nu):
    K = values(Matern(nu=nu), np.geomspace(1e3, 1e60, 20)[:, None], np.zeros((1, 1)))
    assert np.all((K >= 0) & (K < 1e-50))


@pytest.mark.parametrize("spread", [1e-3, 1.0, 5.0, 6.0, 1e4])
def test_rbf_is_exact_within_clusters_at_any_distance(spread):
    rng = np.random.default_rng(0)
    centres = spread * np.array([[0.0, 0.0], [1.0, 1.0], [-1.0, 1.0]])
    X, Z = (np.repeat(centres, 8, axis=0) + rng.normal(0, 0.3, (24, 2)) for _ in range(2))
    assert_allclose(values(RBF(), X, Z), RBF()(X, Z), rtol=0, atol=1e-13)
