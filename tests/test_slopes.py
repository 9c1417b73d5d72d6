"""predict_gradient, against finite differences of predict."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF

from .oracle import finite_differences
from .support import KERNELS, surface
from .tools_support import REGIMES, frozen, table_model, table_queries, two_targets

X, y = surface(60)
QUERIES = surface(11, seed=2)[0]


def check_slopes(model, include_noise=True):
    def moments(shift):
        return np.array(model.predict(QUERIES + shift, True, include_noise=include_noise))

    expected = np.moveaxis(finite_differences(moments, np.zeros(2)), -1, 2)
    found = model.predict_gradient(QUERIES, return_std=True, include_noise=include_noise)
    assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    assert_allclose(model.predict_gradient(QUERIES), found[0])


@pytest.mark.parametrize("include_noise", [False, True])
@pytest.mark.parametrize("regime", REGIMES)
def test_slopes_of_several_targets_in_their_own_units(regime, include_noise):
    check_slopes(frozen(regime).fit(X, two_targets(X, y)), include_noise)


@pytest.mark.parametrize("kernel", KERNELS)
def test_slopes_of_every_kernel(kernel):
    check_slopes(frozen("neighbors", KERNELS[kernel]).fit(X, y))


@pytest.mark.parametrize("regime", ["exact", "compact", "neighbors"])
def test_slopes_are_finite_on_noiseless_rows_and_far_away(regime):
    model = frozen(regime, RBF(0.3), noise_variance=0.0).fit(X, y)
    slopes = model.predict_gradient(np.vstack([X, [1e6, 0]]), True, include_noise=False)
    assert np.isfinite(slopes).all()
    assert_allclose(np.array(slopes)[:, -1], 0, atol=1e-12)


@pytest.mark.parametrize("regime", ["exact", "compact", "neighbors"])
def test_slopes_on_a_table_are_zero_in_categories_and_at_gaps(regime):
    model, queries = table_model(regime), table_queries()
    queries["floor"] += 0.3  # each whole number is a kink
    found = np.array(model.predict_gradient(queries, return_std=True))
    flat = queries.isna() | queries.columns.isin(["kind", "shop"])
    assert not found[:, flat].any()
    for name in ("x", "gappy", "floor"):
        ahead, behind = (
            np.array(model.predict(queries.assign(**{name: queries[name] + h}), True))
            for h in (1e-7, -1e-7)  # short, since a change of the last neighbour is a kink too
        )
        own = found[..., queries.columns.get_loc(name)]
        assert_allclose(own, (ahead - behind) / 2e-7, rtol=1e-3, atol=1e-4)


def test_slopes_survive_a_large_offset():
    near = frozen("exact").fit(X, y).predict_gradient(QUERIES, True)
    far = frozen("exact").fit(X + 1e8, y).predict_gradient(QUERIES + 1e8, True)
    assert_allclose(far, near, atol=1e-6)


def test_slopes_need_a_fit_and_its_columns():
    with pytest.raises(NotFittedError):
        frozen("exact").predict_gradient(X)
    with pytest.raises(ValueError, match="expecting 2 features"):
        frozen("exact").fit(X, y).predict_gradient(X[:, :1])
