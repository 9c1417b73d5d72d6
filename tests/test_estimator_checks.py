"""scikit-learn's estimator checks, with no expected failures."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from sparse_gp_sklearn import SparseGPRegressor, partition, selection

REGRESSORS = [
    SparseGPRegressor(),
    SparseGPRegressor(n_inducing=4, block_size=5, n_neighbors=6, power=0.5, tol=1e-2),
    SparseGPRegressor(n_inducing=8, block_size=1, tol=1e-2),
]
PARTS = [getattr(module, name)() for module in (selection, partition) for name in module.__all__]
SMALL_PARTS = [type(part)(3) for part in PARTS]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@parametrize_with_checks(REGRESSORS + PARTS + SMALL_PARTS)
def test_estimator_checks(estimator, check):
    check(estimator)
