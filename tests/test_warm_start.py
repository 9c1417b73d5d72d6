"""A warm start searches again only where the new rows could have changed the kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparse_gp_sklearn import SparseGPRegressor
from sparse_gp_sklearn._base import open_engine
from sparse_gp_sklearn._fitting.data import TargetScale, merge_rows
from sparse_gp_sklearn._fitting.model import WarmStart
from sparse_gp_sklearn._fitting.settings import Settings
from sparse_gp_sklearn._fitting.training import train

from .support import KERNELS, surface

X, y = surface(420)


def trained(n, y=y, after=None, **params):
    estimator = SparseGPRegressor(KERNELS["ard"], n_inducing=12, tol=0.01, random_state=0)
    settings = Settings.of(estimator.set_params(**params))
    data = merge_rows(X[:n], y[:n])
    target = TargetScale.fit(data.rows, True, False)
    warm = after and WarmStart(after.model.kernel, after.selection.Z, after.model)
    with open_engine(1, None) as engine:
        return train(settings, target.normalise(data), target, engine, lambda *_: None, warm)


@pytest.mark.parametrize("params", [{}, {"block_size": 1}])
def test_only_a_few_ordinary_rows_skip_the_search(params):
    first = trained(400, **params)
    second = trained(402, after=first, **params)
    assert second.n_iter == 0
    assert_array_equal(second.selection.Z, first.selection.Z)
    assert_allclose(second.model.kernel.theta, first.model.kernel.theta)
    assert second.model.posterior.value != first.model.posterior.value

    assert trained(400, after=first, **params).n_iter
    assert trained(405, after=second, **params).n_iter
    assert trained(402, y + 3.0 * (np.arange(420) >= 400), first, **params).n_iter
    assert len(trained(402, after=first, n_inducing=5, **params).selection.Z) == 5


def test_a_warm_start_refuses_what_is_not_a_kernel():
    model = SparseGPRegressor(warm_start=True).fit(X[:20], y[:20])
    with pytest.raises(TypeError, match="kernel must be an instance"):
        model.set_params(kernel="rbf").fit(X[:20], y[:20])
