"""What a fitted regressor offers beyond ``predict``: updates, residuals, slopes and draws."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ._base import all_or_nothing, per_target
from ._execution.backend import HostArray
from ._execution.chunks import Engine
from ._fitting.data import merge_rows
from ._fitting.model import Model
from ._fitting.observations import Observations, leave_one_out
from ._fitting.settings import Settings
from ._fitting.training import Trained
from ._fitting.updating import Update
from ._prediction.paths import Paths
from ._prediction.placement import rule_on
from ._prediction.slopes import predict_slopes
from ._validation import check_integer

#: What the search decided, which an update leaves alone.
_FROM_THE_SEARCH = ("n_iter_", "optimize_inducing_", "_started_from")


class PosteriorToolsMixin:
    """The regressor's methods that work on its fitted model."""

    __metadata_request__partial_fit = {"blocks": True, "sample_noise": True}  # noqa: RUF012

    fit: Callable[..., Self]
    block_size_: int
    _model: Model
    _engine: Callable[[], AbstractContextManager[Engine]]
    _publish: Callable[[Trained], None]
    _queries: Callable[..., HostArray]

    def _observations(self, X: ArrayLike, y: ArrayLike, *per_row: Any) -> Observations:
        check_is_fitted(self)
        arrays = validate_data(
            self, X, y, dtype=np.float64, multi_output=True, y_numeric=True, reset=False
        )
        given, scale = Observations(*arrays, *per_row), self._model.target.scale
        if given.y.size != len(given.y) * len(scale):
            raise ValueError(
                f"y has shape {given.y.shape}, but the model has {len(scale)} target(s)."
            )
        if given.sample_noise is not None and np.ptp(scale):
            raise ValueError(
                "sample_noise needs targets that share one scale. Give it to the first fit too, "
                "even as 0."
            )
        return given

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sample_noise: ArrayLike | None = None,
        blocks: ArrayLike | None = None,
    ) -> Self:
        """Absorb new rows without refitting the kernel. The first call is ``fit``.

        The kernel, the noise and the scale of y stay as that fit found them, and so do a compact
        model's pseudo-points, so its rows should be typical of the rest. A local model selects
        and partitions again as it grows. To learn the kernel again, call ``fit`` on all rows with
        ``warm_start=True``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The new rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Counts, as in ``fit``.
        sample_noise : float or array-like of shape (n_samples,), default=None
            Known variances, as in ``fit``.
        blocks : array-like of shape (n_samples,), default=None
            Block labels, if the fit had them. In a local model a row joins the earlier rows of
            its label. A compact model has none of those left, so it starts a new block.

        Returns
        -------
        self : object
            The updated regressor.

        Examples
        --------
        >>> import numpy as np
        >>> from sparse_gp_sklearn import SparseGPRegressor
        >>> X = np.linspace(0, 12, 120)[:, None]
        >>> y = np.sin(X[:, 0])
        >>> model = SparseGPRegressor(random_state=0).partial_fit(X[:60], y[:60])
        >>> model.partial_fit(X[60:], y[60:]).predict([[11.0]]).round(2)
        array([-1.])
        """
        if not hasattr(self, "_model"):
            return self.fit(X, y, sample_weight, sample_noise, blocks)
        settings = Settings.of(self)
        given = self._observations(X, y, sample_weight, sample_noise, blocks)
        batch = self._model.target.normalise(merge_rows(*given))
        with all_or_nothing(self), self._engine() as engine:
            self._publish_update(
                Update(self._model, batch, settings, self.block_size_, engine).run()
            )
        return self

    def _publish_update(self, result: Model | Trained) -> None:
        if isinstance(result, Trained):
            kept = {name: getattr(self, name) for name in _FROM_THE_SEARCH}
            self._publish(result)
            vars(self).update(kept)
            return
        self._model, self.n_neighbors_ = result, result.n_neighbors
        self.log_marginal_likelihood_value_ = result.posterior.value
        if result.rows.size:
            self.block_size_ = int(np.bincount(result.labels).max())

    def leave_one_out(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sample_noise: ArrayLike | None = None,
        blocks: ArrayLike | None = None,
    ) -> tuple[HostArray, HostArray]:
        """Predict each training row from all the others, in closed form.

        The kernel, pseudo-points, blocks and the scale of y are held. A repeated or weighted row
        loses one count.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows, in any order. A local model also takes only some of them.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        sample_weight, sample_noise, blocks : array-like of shape (n_samples,), default=None
            As they were given to ``fit``.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictive mean of each observation.
        std : ndarray of the same shape
            Its standard deviation, with the model's noise and the row's ``sample_noise``.

        Examples
        --------
        >>> import numpy as np
        >>> from sparse_gp_sklearn import SparseGPRegressor
        >>> X = np.linspace(0, 6, 100)[:, None]
        >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 100)
        >>> y[42] += 1
        >>> mean, std = SparseGPRegressor(random_state=0).fit(X, y).leave_one_out(X, y)
        >>> np.flatnonzero(np.abs(y - mean) > 4 * std)
        array([42])
        """
        given = self._observations(X, y, sample_weight, sample_noise, blocks)
        shift, scale = self._model.target
        with self._engine() as engine:
            mean, variance = leave_one_out(self._model, given, self.block_size_, engine)
        return per_target(mean * scale + shift), per_target(np.outer(variance**0.5, scale))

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
        >>> model.predict_gradient([[1.0], [3.0]]).round(1)
        array([[2.],
               [6.]])
        """
        queries = self._queries(X)
        scale = self._model.target.scale
        with self._engine() as engine:
            rule = rule_on(engine.backend, self._model.rule)
            mean, std = predict_slopes(rule, queries, engine.workers, return_std, include_noise)
        if return_std:
            return per_target(mean * scale), per_target(std[..., None] * scale)
        return per_target(mean * scale)

    def sample_functions(
        self, n_samples: int = 1, random_state: Any = None, *, n_frequencies: int = 4096
    ) -> SampledFunctions:
        """Draw whole functions from the posterior, without noise.

        Each is fixed, and can be evaluated anywhere in time linear in the queries. The kernel may
        be any sum, product or whole power of ``RBF``, ``Matern``, ``RationalQuadratic``,
        ``ExpSineSquared``, ``Periodic``, ``DotProduct`` and ``ConstantKernel``.

        Parameters
        ----------
        n_samples : int, default=1
            The number of functions.
        random_state : int, RandomState or None, default=None
            Seeds them.
        n_frequencies : int, default=4096
            The random frequencies for each stationary term of the kernel. More of them cost time,
            and bring the draws' spread closer to that of ``predict``.

        Returns
        -------
        functions : callable
            ``functions(X)`` has shape (n_queries, n_samples) or (n_queries, n_targets, n_samples),
            in the units of y. Later fits and updates don't change it.

        Examples
        --------
        >>> import numpy as np
        >>> from sparse_gp_sklearn import SparseGPRegressor
        >>> X = np.linspace(0, 3, 30)[:, None]
        >>> model = SparseGPRegressor(random_state=0).fit(X, np.sin(X[:, 0]))
        >>> functions = model.sample_functions(3, random_state=0)
        >>> grid = np.linspace(0, 3, 301)[:, None]
        >>> grid[functions(grid).argmax(axis=0), 0].round(1)
        array([1.6, 1.6, 1.6])
        """
        check_is_fitted(self)
        check_integer("n_samples", n_samples, 1)
        check_integer("n_frequencies", n_frequencies, 2)
        rng = check_random_state(random_state)
        with self._engine() as engine:
            paths = Paths.draw(self._model.rule, n_samples, n_frequencies, rng, engine.workers)
        return SampledFunctions(copy(self), paths)


class SampledFunctions:
    """The callable that ``sample_functions`` returns."""

    def __init__(self, regressor: PosteriorToolsMixin, paths: Paths) -> None:
        self._regressor, self._paths = regressor, paths

    def __call__(self, X: ArrayLike) -> HostArray:
        """The value of each function at each row of X."""
        queries, (shift, scale) = self._regressor._queries(X), self._regressor._model.target
        with self._regressor._engine() as engine:
            values = self._paths(queries, engine).reshape(len(queries), len(scale), -1)
        return np.moveaxis(per_target(values.mT * scale + shift), 1, -1)
