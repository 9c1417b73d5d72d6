"""The posterior tools give NumPy's results on a PyTorch device."""

import pytest
from numpy.testing import assert_allclose

from .support import surface
from .tools_support import frozen

pytest.importorskip("torch")
pytest.importorskip("array_api_compat")

from .device_guard import DeviceGuard

X, y = surface(60)


def outputs(regime, device):
    model = frozen(regime, device=device).fit(X[:56], y[:56]).partial_fit(X[56:], y[56:])
    slopes, draws = model.predict_gradient(X[:5], True), model.sample_functions(2, 0)(X[:5])
    return [*slopes, draws, *model.leave_one_out(X, y)]


@pytest.mark.parametrize("regime", ["exact", "compact", "block", "neighbors"])
def test_the_tools_run_on_a_device(regime):
    with DeviceGuard():
        found = outputs(regime, "cpu")
    for one, other in zip(found, outputs(regime, None), strict=True):
        assert_allclose(one, other, atol=1e-7)
