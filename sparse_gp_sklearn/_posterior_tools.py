"""What a fitted regressor offers beyond ``predict``: updates, residuals, slopes and draws."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ._base import SparseGP
from ._calls import all_or_nothing, per_target, warn_about
from ._data.arguments import read_targets
from ._data.columns import Schema
from ._data.rows import Observations
from ._data.shards import merged
from ._execution.backend import HostArray
from ._fitter import Fitter
from ._inputs import in_memory, is_dask
from ._likelihood.gaussian import Gaussian
from ._likelihood.views import side_by_side
from ._model import tools
from ._model.model import Model
from ._stream import update, widened
from ._updates.growing import trimmed
from ._updates.left_out import leave_one_out
from ._validation import check_integer


def _has_known_noise(model: Model) -> bool:
    """Whether ``sample_noise`` came with any earlier rows."""
    likelihood, data = model.reading.likelihood, model.history.data
    pooled = isinstance(likelihood, Gaussian) and likelihood.pooled
    return pooled or (data is not None and bool(data.noise.any()))


class PosteriorTools(SparseGP):
    """The regressor's methods that work on its fitted models."""

    __metadata_request__partial_fit = {"blocks": True, "sample_noise": True}  # noqa: RUF012

    #: The targets of each model.
    _targets: list[HostArray]

    @property
    def _n_targets(self) -> int:
        return sum(map(len, self._targets))

    def _observations(self, schema: Schema, table: Any, y: Any, **per_row: Any) -> Observations:
        """Further or earlier observations, in which a target may be missing altogether."""
        X = schema.encode(table)
        given = Observations.checked(X, read_targets(y, len(X), True, empty_ok=True), **per_row)
        if given.y.shape[1] != self._n_targets:
            raise ValueError(
                f"y has shape {np.shape(y)}, but the model has {self._n_targets} target(s)."
            )
        return given

    def _in_order(self, parts: Sequence[HostArray]) -> HostArray:
        """The models' results side by side, with no axis for the targets if there is one."""
        return per_target(side_by_side(parts, self._targets))

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sample_noise: ArrayLike | None = None,
        blocks: ArrayLike | None = None,
    ) -> Self:
        """Absorb new rows, and learn the kernel again as they double. The first call is ``fit``.

        The first batch may be of any size, and later ones may bring new levels and gaps. The
        kernel is also learned again after a surprise, such as a first gap or a constant column
        that starts to vary. All these searches together cost at most about five fits.

        A compact model keeps its rows until a search has seen 8,192, and from then on holds its
        kernel and pseudo-points. It holds them at once if it comes from ``fit`` or a Dask
        collection. So does every model under ``optimizer=None``, or once ``kernel``,
        ``likelihood``, ``noise_variance`` or ``normalize_y`` has changed.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The new rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets. Any of several may be NaN.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights, on the same scale as the earlier ones.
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
        per_row = {"sample_weight": sample_weight, "sample_noise": sample_noise, "blocks": blocks}
        settings = self._settings()
        if not hasattr(self, "_models"):
            streaming = settings.optimizer is not None and not is_dask(X)
            return self._fit(streaming, X=X, y=y, **per_row)
        if self._started_from != self._start_key():  # the parameters describe another model
            settings = replace(settings, optimizer=None)
        table, models = in_memory(self, X, y=y, **per_row), self._models
        schema = widened(self._schema, table, models, settings)
        given = merged(self._observations(schema, table, y, **per_row))
        known_noise = sample_noise is not None or any(map(_has_known_noise, models))
        with all_or_nothing(self), self._engine() as engine:
            fitter = Fitter(settings, schema, engine, lambda *_: None, known_noise)
            results = update(fitter, self._schema, zip(self._targets, models, strict=True), given)
            self._schema, self._targets = schema, [result.targets for result in results]
            self._publish([trimmed(result.fit.model, streaming=True) for result in results])
            warn_about([result.fit for result in results], self.max_iter)
        return self

    def leave_one_out(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sample_noise: ArrayLike | None = None,
        blocks: ArrayLike | None = None,
    ) -> tuple[HostArray, HostArray]:
        """Predict each training row from all the others, in closed form.

        The kernel, pseudo-points, blocks and likelihood are held. Among replicates, one observation
        is left out. Where weights are only ratios, a row leaves with all its weight and copies.
        A row whose target is missing, or was a gross error, gets what ``predict`` gives.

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
        check_is_fitted(self)
        per_row = {"sample_weight": sample_weight, "sample_noise": sample_noise, "blocks": blocks}
        given = self._observations(self._schema, in_memory(self, X, y=y, **per_row), y, **per_row)
        with self._engine() as engine:
            parts = [
                leave_one_out(model, replace(given, y=given.y[:, targets]), engine)
                for model, targets in zip(self._models, self._targets, strict=True)
            ]
        return self._in_order([p.mean for p in parts]), self._in_order([p.std for p in parts])

    def predict_gradient(
        self, X: ArrayLike, return_std: bool = False, include_noise: bool = True
    ) -> Any:
        """Differentiate the prediction in each column of X, in units of y for each unit of X.

        The unit of a date is a day. The slope is zero in a category and at a gap, and on a kink it
        is the mean of both sides. Under ``"block"``, or with your own kernel and ``n_neighbors``, a
        prediction jumps where its set of rows changes, and these are the slopes between the jumps.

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
        with self._engine() as engine:
            parts = [
                tools.slopes(m, queries, engine, return_std, include_noise) for m in self._models
            ]
        mean, std = map(self._in_order, zip(*parts, strict=True))
        return (mean, std) if return_std else mean

    def sample_functions(
        self, n_samples: int = 1, random_state: Any = None, *, n_frequencies: int = 4096
    ) -> SampledFunctions:
        """Draw whole functions from the posterior, without noise.

        Each is fixed, and can be evaluated anywhere in time linear in the queries. The kernel may
        be the default one, or any sum, product or whole power of ``RBF``, ``Matern``,
        ``RationalQuadratic``, ``ExpSineSquared``, ``Periodic``, ``DotProduct`` and
        ``ConstantKernel``. A function is the mean of y, given one draw of the latent process.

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
            functions = [
                tools.Functions.draw(model, n_samples, n_frequencies, rng, engine)
                for model in self._models
            ]
        return SampledFunctions(copy(self), functions)


class SampledFunctions:
    """The callable that ``sample_functions`` returns."""

    def __init__(self, regressor: PosteriorTools, functions: list[tools.Functions]) -> None:
        self._regressor, self._functions = regressor, functions

    def __call__(self, X: ArrayLike) -> HostArray:
        """The value of each function at each row of X."""
        regressor, queries = self._regressor, self._regressor._queries(X)
        with regressor._engine() as engine:
            parts = [functions(queries, engine) for functions in self._functions]
        return np.moveaxis(regressor._in_order(parts), 0, -1)
