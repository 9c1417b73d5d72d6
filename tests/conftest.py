import sys

import pytest
from hypothesis import settings

from sparse_gp_sklearn import _fitter

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _one_torch_thread():
    """On the tests' tiny arrays, further threads only wait for each other."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


@pytest.fixture
def searches(monkeypatch):
    """The number of observations in each search so far."""
    sizes, fit_model = [], _fitter.fit_model

    def counted(settings, kinds, source, *rest):
        sizes.append(len(source.data))
        return fit_model(settings, kinds, source, *rest)

    monkeypatch.setattr(_fitter, "fit_model", counted)
    return sizes
