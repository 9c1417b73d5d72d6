"""Find the estimator inside nested meta-estimators, and what it forecasts for the outermost."""

from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._execution.chunks import spans
from ._forecast import Forecast
from ._inputs import PARTITION_ROWS, checked_table
from ._likelihood.mapped import Normal
from ._regressor import SparseGPRegressor

#: The most cells of X, or of y, that one slice of the queries holds.
_SLICE_CELLS = 2**21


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

    def on_one_thread(self) -> Unwrapped:
        """A copy for Dask's workers, which bring their own threads."""
        if not isinstance(self.estimator, SparseGPRegressor):
            return self
        return self._replace(estimator=copy(self.estimator).set_params(n_jobs=1))

    def forecasts(self, rows: Any, **params: Any) -> Iterator[tuple[slice, Forecast]]:
        """The distributions of transformed rows in memory, a slice of them at a time."""
        regressor = self.estimator
        if not isinstance(regressor, SparseGPRegressor):
            yield slice(None), self._normal(rows, params)
            return
        rows = checked_table(regressor, rows, reset=False)
        most = min(PARTITION_ROWS, _SLICE_CELLS // max(rows.shape[1], regressor._n_targets))
        for span in spans(rows.shape[0], most):
            found = regressor._predictive(getattr(rows, "iloc", rows)[span], **params)
            shape = (span.stop - span.start, regressor._n_targets)
            yield span, Forecast(found, self.transformers, shape, shape[1] == 1)

    def _normal(self, rows: Any, params: dict[str, Any]) -> Forecast:
        name = type(self.estimator).__name__
        try:
            mean, std = map(np.asarray, self.estimator.predict(rows, return_std=True, **params))
        except TypeError as error:
            if "return_std" in str(error):
                raise TypeError(
                    f"{name} gives no error bars. Use a regressor whose predict takes "
                    "return_std, such as SparseGPRegressor."
                ) from error
            if "include_noise" in str(error):
                raise TypeError(
                    f"{name} cannot leave out its noise. Drop include_noise, or use "
                    "SparseGPRegressor."
                ) from error
            raise
        centre, scale = np.broadcast_arrays(*(a.reshape(len(mean), -1) for a in (mean, std)))
        return Forecast(Normal(centre, scale), self.transformers, centre.shape, mean.ndim == 1)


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
