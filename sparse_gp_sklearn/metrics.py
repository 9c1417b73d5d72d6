"""Scores for predictions with error bars, on arrays and as ``scoring=`` for model selection.

Each is a mean over rows and targets, in the units of y.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn import get_config
from sklearn.utils import check_array
from sklearn.utils.metadata_routing import MetadataRequest

from ._crps import crps_of, normal_crps
from ._data.arguments import per_row
from ._execution.backend import HostArray
from ._forecast import Forecast
from ._likelihood.mapped import Normal
from ._nesting import unwrap
from ._quantiles import central_levels
from ._scoring import mean_score

__all__ = [
    "crps",
    "interval_coverage",
    "log_density_scorer",
    "log_predictive_density",
    "neg_crps_scorer",
]


def _columns(name: str, values: ArrayLike, like: HostArray | None = None) -> HostArray:
    array = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
    columns = np.reshape(array, (len(array), -1))
    if like is not None and columns.shape != like.shape:
        raise ValueError(
            f"{name} has shape {array.shape}. Give it one value for each of the {len(like)} rows "
            f"and {like.shape[1]} target(s) of y_true."
        )
    return columns


def checked_normals(
    y_true: ArrayLike, mean: ArrayLike, std: Any
) -> tuple[HostArray, HostArray, HostArray]:
    """The targets, means and standard deviations, each with one column a target."""
    y = _columns("y_true", y_true)
    std = _columns("std", np.full(y.shape, std) if np.ndim(std) == 0 else std, y)
    if std.min() < 0:
        raise ValueError("Negative values in std. Pass y_true, then the mean, then the std.")
    return y, _columns("mean", mean, y), std


def _average(values: HostArray, sample_weight: ArrayLike | None) -> float:
    weight = per_row("sample_weight", sample_weight, len(values), 1.0)
    if not weight.any():
        raise ValueError("Every sample weight is zero. At least one must be non-zero.")
    # A row of weight zero may score minus infinity.
    return float(np.average(values[weight > 0].mean(axis=1), weights=weight[weight > 0]))


def _check_density(std: HostArray) -> None:
    if not std.all():
        raise ValueError("A std of zero has no density. Include the noise in it, or use crps.")


def log_predictive_density(
    y_true: ArrayLike, mean: ArrayLike, std: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The mean log density of the targets under normal predictions. Higher is better.

    Parameters
    ----------
    y_true, mean : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets and the predictive means.
    std : float or array-like of the same shape
        The predictive standard deviations, which must be positive.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.

    Returns
    -------
    score : float
        In nats. Its negative is known as the NLPD.

    Examples
    --------
    >>> from sparse_gp_sklearn.metrics import log_predictive_density
    >>> round(log_predictive_density([0.0, 1.0], [0.0, 0.0], [1.0, 1.0]), 3)
    -1.169
    """
    y, mean, std = checked_normals(y_true, mean, std)
    _check_density(std)
    return _average(Normal(mean, std).log_density(y), sample_weight)


def crps(
    y_true: ArrayLike, mean: ArrayLike, std: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The mean continuous ranked probability score of normal predictions. Lower is better.

    It is the absolute error where ``std`` is zero, and punishes outliers less than the log
    density does.

    Parameters
    ----------
    y_true, mean : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets and the predictive means.
    std : float or array-like of the same shape
        The predictive standard deviations.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.

    Returns
    -------
    loss : float
        In the units of y.

    Examples
    --------
    >>> from sparse_gp_sklearn.metrics import crps
    >>> round(crps([0.0, 1.0], [0.0, 0.0], [1.0, 1.0]), 3)
    0.418
    """
    return _average(normal_crps(*checked_normals(y_true, mean, std)), sample_weight)


def interval_coverage(
    y_true: ArrayLike,
    mean: ArrayLike,
    std: ArrayLike,
    coverage: float = 0.95,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The share of targets inside the central intervals of normal predictions.

    Parameters
    ----------
    y_true, mean : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets and the predictive means.
    std : float or array-like of the same shape
        The predictive standard deviations.
    coverage : float, default=0.95
        The share that the intervals claim to hold.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.

    Returns
    -------
    share : float
        Near ``coverage`` if the error bars are honest.

    Examples
    --------
    >>> from sparse_gp_sklearn.metrics import interval_coverage
    >>> interval_coverage([0.0, 1.0, -1.5, 3.0], [0.0] * 4, 1.0)
    0.75
    """
    y, mean, std = checked_normals(y_true, mean, std)
    reach = -ndtri(central_levels(coverage)[0])
    return _average(np.abs(y - mean) <= reach * std, sample_weight)


# Pickled searches refer to these two by name.
def _log_density(found: Forecast, y: HostArray) -> HostArray:
    if type(found.inner) is Normal:
        _check_density(found.inner.std)
    return found.log_density(y)


def _neg_crps(found: Forecast, y: HostArray) -> HostArray:
    return -crps_of(found, y)


class _Scorer:
    """Score a fitted estimator's error bars on some rows. Higher is better.

    The estimator is any that :func:`~sparse_gp_sklearn.predict_interval` takes. Under a transform
    of the target the score is still in the units of y, so transforms can be compared. A count
    has a log probability in place of a density. Where one of several targets is NaN, it is skipped.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn.model_selection import cross_val_score
    >>> from sparse_gp_sklearn import SparseGPRegressor
    >>> from sparse_gp_sklearn.metrics import neg_crps_scorer
    >>> X, y = make_friedman1(200, n_features=5, noise=0.5, random_state=0)
    >>> scores = cross_val_score(SparseGPRegressor(), X, y, scoring=neg_crps_scorer, cv=2)
    >>> bool(scores.mean() > -1)
    True
    """

    def __init__(self, name: str, score: Callable[..., HostArray], request: Any = None) -> None:
        self._name, self._score, self._request = name, score, request

    def __call__(
        self, estimator: Any, X: ArrayLike, y_true: ArrayLike, sample_weight: Any = None
    ) -> float:
        return mean_score(self._score, unwrap(estimator), X, y_true, sample_weight)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """A copy of the scorer that asks metadata routing for the weights, or declines them."""
        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError("Call sklearn.set_config(enable_metadata_routing=True) first.")
        return type(self)(self._name, self._score, sample_weight)

    def get_metadata_routing(self) -> MetadataRequest:
        """What the scorer asks of metadata routing."""
        request = MetadataRequest(owner=self._name)
        request.score.add_request(param="sample_weight", alias=self._request)
        return request

    def _accept_sample_weight(self) -> bool:
        # With routing off, a search over several metrics asks this of each one.
        return True

    def __repr__(self) -> str:
        return self._name


#: The mean log predictive density, for ``scoring=``.
log_density_scorer = _Scorer("log_density_scorer", _log_density)
#: Minus the mean continuous ranked probability score, for ``scoring=``.
neg_crps_scorer = _Scorer("neg_crps_scorer", _neg_crps)
