"""Find the Gaussian prediction inside nested meta-estimators, and its central intervals."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._execution.backend import HostArray

#: Steps of the search for the edge of a transform's range.
_HALVINGS = 30


class Unwrapped(NamedTuple):
    """The innermost estimator, and what lies between it and the user, outermost first."""

    estimator: Any
    #: The fitted pipelines that transform X.
    steps: tuple[Pipeline, ...] = ()
    #: The fitted transformers of the target.
    transformers: tuple[Any, ...] = ()

    def transform(self, X: Any) -> Any:
        """The rows as the innermost estimator sees them."""
        for steps in self.steps:
            X = steps.transform(X)
        return X


def unwrap(estimator: Any) -> Unwrapped:
    """Descend through pipelines, fitted searches, frozen estimators and target transforms."""
    check_is_fitted(estimator)
    if isinstance(estimator, FrozenEstimator):
        return unwrap(estimator.estimator)
    if isinstance(estimator, Pipeline):
        inner, before = unwrap(estimator[-1]), estimator[:-1]
        return inner._replace(steps=(before, *inner.steps)) if len(before) else inner
    if isinstance(estimator, TransformedTargetRegressor):
        inner = unwrap(estimator.regressor_)
        return inner._replace(transformers=(estimator.transformer_, *inner.transformers))
    if hasattr(estimator, "cv_results_") and hasattr(estimator, "refit"):
        if not estimator.refit:
            raise ValueError("This search kept no estimator to predict with. Use refit=True.")
        return unwrap(estimator.best_estimator_)
    return Unwrapped(estimator)


def _through(functions: list[Callable[[Any], Any]], values: HostArray) -> HostArray:
    shape = values.shape
    for function in functions:
        values = np.asarray(function(values.reshape(len(values), -1)), dtype=float)
    if values.size != np.prod(shape):
        raise ValueError(
            "The target's transformer changes the number of columns, so a target has no "
            "interval of its own. Use one that maps each target by itself."
        )
    return values.reshape(shape)


class Predictive(NamedTuple):
    """A distribution for each row and target, which is normal after monotone transforms."""

    mean: HostArray
    std: HostArray
    transformers: tuple[Any, ...] = ()

    @classmethod
    def of(cls, estimator: Any, X: Any, **params: Any) -> Predictive:
        """Predict with the innermost estimator."""
        inner = unwrap(estimator)
        try:
            mean, std = inner.estimator.predict(inner.transform(X), return_std=True, **params)
        except TypeError as error:
            if "return_std" not in str(error):
                raise
            raise TypeError(
                f"{type(inner.estimator).__name__} gives no error bars. Use a regressor whose "
                "predict takes return_std, such as SparseGPRegressor."
            ) from error
        return cls(np.asarray(mean), np.asarray(std), inner.transformers)

    def to_normal(self, y: HostArray) -> HostArray:
        """Targets in the user's units, on the scale of ``mean``."""
        return _through([t.transform for t in self.transformers], y)

    def at(self, z: float | HostArray) -> HostArray:
        """The values, in the user's units, that lie z standard deviations from the mean."""
        inverses = [t.inverse_transform for t in reversed(self.transformers)]
        return _through(inverses, self.mean + z * self.std)

    def check_separate(self) -> None:
        """Refuse a transform, such as PCA, under which one target depends on another."""
        if not self.transformers or self.mean.ndim == 1:
            return
        few = Predictive(self.mean[:8], self.std[:8], self.transformers)
        centre = few.at(0.0)
        for moved in np.eye(self.mean.shape[1], dtype=bool):
            if not np.array_equal(
                few.at(1.0 * moved)[:, ~moved], centre[:, ~moved], equal_nan=True
            ):
                raise ValueError(
                    "The target's transformer mixes the targets, so a target has no interval "
                    "of its own. Use one that maps each target by itself."
                )

    def _end(self, z: float) -> HostArray:
        """As :meth:`at`, but held within the range of a transform that has one, like Box-Cox."""
        with np.errstate(invalid="ignore"):
            end = self.at(z)
            if not np.isnan(end).any():
                return end
            reach = np.zeros(end.shape)
            for step in z * 0.5 ** np.arange(1, _HALVINGS):
                reach += step * ~np.isnan(self.at(reach + step))
            return np.where(np.isnan(end), self.at(reach), end)

    def interval(self, coverage: float) -> tuple[HostArray, HostArray]:
        """The central interval, in the user's units."""
        z = half_width(coverage)
        self.check_separate()
        ends = self._end(-z), self._end(z)
        # A decreasing transform swaps the ends.
        return np.minimum(*ends), np.maximum(*ends)


def half_width(coverage: float) -> float:
    """How many standard deviations a normal's central interval reaches on each side."""
    if not (isinstance(coverage, Real) and 0 < coverage < 1):
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.95, got {coverage!r}.")
    return float(-ndtri(0.5 * (1.0 - coverage)))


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
        The ends of the intervals.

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
    half_width(coverage)
    return Predictive.of(estimator, X, **predict_params).interval(coverage)
