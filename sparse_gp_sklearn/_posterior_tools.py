"""What a fitted regressor offers beyond ``predict``: updates, residuals, slopes and draws."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from ._base import open_engine, per_target
from ._execution.backend import HostArray
from ._fitting.model import Model
from ._inference.slopes import predict_slopes


class PosteriorToolsMixin:
    """The regressor's methods that work on its fitted model."""

    n_jobs: int | None
    device: str | None
    _model: Model
    _queries: Callable[..., HostArray]

    def predict_gradient(
        self, X: ArrayLike, return_std: bool = False, include_noise: bool = True
    ) -> Any:
        """Differentiate the prediction in each column of X, in units of y for each unit of X.

        A local prediction makes small jumps where a query's set of rows changes. These are the
        slopes between the jumps.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.
        return_std : bool, default=False
            Whether to return the slopes of the standard deviation too.
        include_noise : bool, default=True
            Whether that is the standard deviation of a new observation, as in ``predict``.

        Returns
        -------
        mean_slopes : ndarray of shape (n_queries, n_features[, n_targets])
            The slopes of the predictive mean.
        std_slopes : ndarray of the same shape
            The slopes of the standard deviation. Only with ``return_std``.

        Examples
        --------
        >>> import numpy as np
        >>> from sparse_gp_sklearn import SparseGPRegressor
        >>> X = np.linspace(0, 4, 40)[:, None]
        >>> model = SparseGPRegressor(random_state=0).fit(X, X[:, 0] ** 2)
        >>> model.predict_gradient([[1.0], [3.0]]).round(1)  # doctest: +SKIP
        array([[2.],
               [6.]])
        """
        queries = self._queries(X)
        rule, scale = self._model.rule, self._model.target.scale
        with open_engine(self.n_jobs, self.device) as engine:
            mean, std = predict_slopes(rule, queries, engine.workers, return_std, include_noise)
        if return_std:
            return per_target(mean * scale), per_target(std[..., None] * scale)
        return per_target(mean * scale)
