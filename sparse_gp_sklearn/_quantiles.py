"""Quantiles and central intervals of new observations."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._calls import per_target
from ._execution.backend import HostArray
from ._inputs import checked_table, is_dask
from ._nesting import Unwrapped, unwrap
from ._regressor import SparseGPRegressor


def central_levels(coverage: float) -> HostArray:
    """The levels of the two ends of a central interval."""
    if not (isinstance(coverage, Real) and 0 < coverage < 1):
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.95, got {coverage!r}.")
    tail = 0.5 * (1.0 - coverage)
    return np.array([tail, min(1.0 - tail, np.nextafter(1.0, 0.0))])


def _levels(quantiles: ArrayLike) -> HostArray:
    levels = np.atleast_1d(quantiles)
    is_list = levels.ndim == 1 and levels.size and levels.dtype.kind == "f"
    if not (is_list and np.all((levels > 0) & (levels < 1))):
        raise ValueError(
            "quantiles must be levels strictly between 0 and 1, such as [0.05, 0.5, 0.95], got "
            f"{quantiles!r:.80}."
        )
    return levels.astype(np.float64)


def _in_memory(inner: Unwrapped, levels: HostArray, params: dict[str, Any], rows: Any) -> HostArray:
    parts = []
    for _, found in inner.forecasts(rows, **params):
        values = found.quantiles(levels).swapaxes(0, 1)
        parts.append(values[..., 0] if found.is_flat else values)
    return np.concatenate(parts)


def _on_block(function: Any, shape: tuple[int, ...], rows: Any) -> Any:
    return function(rows).reshape(-1, *shape) if len(rows) else np.empty((0, *shape))


def _quantiles(estimator: Any, X: Any, levels: HostArray, params: dict[str, Any]) -> Any:
    inner = unwrap(estimator)
    rows = inner.transform(X)
    if not (is_dask(rows) and isinstance(inner.estimator, SparseGPRegressor)):
        return _in_memory(inner, levels, params, rows)
    from ._execution.dask_partitions import map_rows

    rows = checked_table(inner.estimator, rows, reset=False)
    function = partial(_in_memory, inner.on_one_thread(), levels, params)
    shape = (len(levels), inner.estimator._n_targets)
    return per_target(map_rows(partial(_on_block, function, shape), rows, shape))


def predict_quantiles(
    estimator: Any, X: ArrayLike, quantiles: ArrayLike, include_noise: bool = True
) -> Any:
    """Predict quantiles of each new observation, in the units of y.

    They are those of a ``SparseGPRegressor``'s own distribution, which may be skewed or of counts,
    and of a normal one for any other regressor. They never cross.

    Parameters
    ----------
    estimator : estimator
        A fitted regressor whose ``predict`` takes ``return_std``, inside any nesting of
        ``Pipeline``, searches, ``FrozenEstimator`` and ``TransformedTargetRegressor``. A transform
        of the target must be monotone, and map each target by itself.
    X : array-like of shape (n_queries, n_features)
        The queries, as the outermost estimator takes them. A memory map is read in slices, and a
        Dask collection that reaches a ``SparseGPRegressor`` gives a lazy Dask array.
    quantiles : array-like of shape (n_quantiles,)
        The levels, strictly between 0 and 1, in any order.
    include_noise : bool, default=True
        Whether to describe new observations, or the function without its noise.

    Returns
    -------
    values : ndarray of shape (n_queries, n_quantiles) or (n_queries, n_quantiles, n_targets)
        The least values that have at least those probabilities at or below them.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_gp_sklearn import SparseGPRegressor, predict_quantiles
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(0, 6, (200, 1))
    >>> y = np.exp(np.sin(X[:, 0]) + rng.normal(0, 0.5, 200))
    >>> model = SparseGPRegressor(random_state=0).fit(X, y)
    >>> low, median, high = predict_quantiles(model, X, [0.05, 0.5, 0.95]).T
    >>> bool(low.min() > 0 and np.all(high - median > median - low))
    True
    """
    params = {} if include_noise else {"include_noise": False}
    return _quantiles(estimator, X, _levels(quantiles), params)


def predict_interval(
    estimator: Any, X: ArrayLike, coverage: float = 0.95, **predict_params: Any
) -> tuple[HostArray, HostArray]:
    """Predict a central interval for each new observation, in the units of y.

    Parameters
    ----------
    estimator : estimator
        A fitted regressor whose ``predict`` takes ``return_std``, inside any nesting of
        ``Pipeline``, searches, ``FrozenEstimator`` and ``TransformedTargetRegressor``. A transform
        of the target must be monotone, and map each target by itself.
    X : array-like of shape (n_queries, n_features)
        The queries, as the outermost estimator takes them.
    coverage : float, default=0.95
        The probability that an interval holds its observation.
    **predict_params : dict
        Passed to the innermost ``predict``, such as ``include_noise=False`` for an interval on
        the function.

    Returns
    -------
    low, high : ndarray of shape (n_queries,) or (n_queries, n_targets)
        The ends of the intervals, in memory. They are two quantiles of :func:`predict_quantiles`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.compose import TransformedTargetRegressor
    >>> from sparse_gp_sklearn import SparseGPRegressor, predict_interval
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(0, 6, (100, 1))
    >>> y = np.exp(np.sin(X[:, 0]) + rng.normal(0, 0.5, 100))
    >>> model = TransformedTargetRegressor(SparseGPRegressor(), func=np.log, inverse_func=np.exp)
    >>> low, high = predict_interval(model.fit(X, y), X)
    >>> bool(low.min() > 0 and np.mean((low < y) & (y < high)) > 0.9)
    True
    """
    ends = np.asarray(_quantiles(estimator, X, central_levels(coverage), predict_params))
    return ends[:, 0].copy(), ends[:, 1].copy()
