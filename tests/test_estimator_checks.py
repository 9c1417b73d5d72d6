"""scikit-learn's estimator checks."""

import pytest
from sklearn.gaussian_process.kernels import RBF
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from sparse_gp_sklearn import SparseGPRegressor, partition, selection
from sparse_gp_sklearn.likelihoods import NegativeBinomial

REGRESSORS = [
    SparseGPRegressor(),
    SparseGPRegressor(RBF(), n_inducing=4, block_size=5, n_neighbors=6, power=0.5, tol=1e-2),
    SparseGPRegressor(n_inducing=8, block_size=1, tol=1e-2),
    SparseGPRegressor(likelihood="student_t", block_size=40, n_inducing=4, tol=0.1),
    SparseGPRegressor(likelihood="poisson", block_size=40, n_inducing=4, tol=0.1),
    SparseGPRegressor(likelihood="negative_binomial", block_size=40, n_inducing=4, tol=0.1),
]
PARTS = [getattr(module, name)() for module in (selection, partition) for name in module.__all__]
SMALL_PARTS = [type(part)(3) for part in PARTS]


def expected_failures(estimator):
    """One check ignores the tag by which counts refuse negative targets."""
    counts = get_tags(estimator).target_tags.positive_only
    return {"check_regressor_multioutput": "Its targets are negative."} if counts else {}


def test_tags_say_what_each_model_takes():
    default, own = (get_tags(SparseGPRegressor(kernel)).input_tags for kernel in (None, RBF()))
    assert (default.allow_nan, default.categorical) == (True, True)
    assert (own.allow_nan, own.categorical) == (False, False)
    likelihoods = ["auto", "student_t", "poisson", NegativeBinomial()]
    tags = [get_tags(SparseGPRegressor(likelihood=each)).target_tags for each in likelihoods]
    assert [each.positive_only for each in tags] == [False, False, True, True]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@parametrize_with_checks(REGRESSORS + PARTS + SMALL_PARTS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)
