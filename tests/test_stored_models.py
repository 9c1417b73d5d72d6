"""Models that earlier releases pickled still load, and predict what they did then."""

import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from sparse_gp_sklearn._fitting.model import FORMAT


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_every_stored_format_loads(number):
    path = Path(__file__).parent / "reference" / f"models_format_{number}.pickle"
    cases = pickle.loads(path.read_bytes())
    assert cases
    for model, method, arguments, expected in cases:
        assert_allclose(getattr(model, method)(*arguments), expected, rtol=1e-6, atol=1e-8)
