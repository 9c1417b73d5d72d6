"""What a fitted regressor offers beyond ``predict``: updates, residuals, slopes and draws."""

from __future__ import annotations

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
from ._data.shards import Source, merged
from ._execution.backend import HostArray
from ._fitter import Fitter
from ._inputs import in_memory
from ._likelihood.gaussian import Gaussian
from ._likelihood.views import side_by_side
from ._model import tools
from ._prediction.paths import Paths
from ._search.fit import Fitted
from ._targets import of_targets
from ._updates import growing
from ._updates.left_out import leave_one_out
from ._validation import check_integer


class PosteriorTools(SparseGP):
    """The regressor's methods that work on its fitted models."""

    __metadata_request__partial_fit = {"blocks": True, "sample_noise": True}  # noqa: RUF012

    #: The targets of each model.
    _targets: list[HostArray]

    @property
    def _n_targets(self) -> int:
        return sum(map(len, self._targets))

    def _observations(
        self, schema: Schema, table: Any, y: ArrayLike, **per_row: Any
    ) -> Observations:
        X = schema.encode(table)
        given = Observations.checked(X, read_targets(y, len(X), missing_ok=True), **per_row)
        if given.y.shape[1] != self._n_targets:
            raise ValueError(
                f"y has shape {np.shape(y)}, but the model has {self._n_targets} target(s)."
            )
        for likelihood in (model.reading.likelihood for model in self._models):
            plain = isinstance(likelihood, Gaussian) and not (
                likelihood.warp or np.ptp(likelihood.scale)
            )
            if per_row["sample_noise"] is not None and not plain:
                raise ValueError(
                    "sample_noise needs Gaussian targets that share one scale. Give it to the "
                    "first fit too, even as 0."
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
        per_row = {"sample_weight": sample_weight, "sample_noise": sample_noise, "blocks": blocks}
        settings = self._settings()
        if not hasattr(self, "_models"):
            return self._fit(settings.optimizer is not None, X=X, y=y, **per_row)
        schema = self._schema.extended(table := in_memory(self, X, y=y, **per_row))
        given = merged(self._observations(schema, table, y, **per_row))
        with all_or_nothing(self), self._engine() as engine:
            fits = []
            for model, targets in zip(self._models, self._targets, strict=True):
                if (batch := of_targets(targets, given)) is None:
                    fits.append(Fitted(model))
                    continue
                data = growing.all_observations(model, batch)
                if data and settings.optimizer is not None and growing.is_due(model, data, batch):
                    known_noise = sample_noise is not None or bool(data.noise.any())
                    fitter = Fitter(settings, schema, engine, lambda *_: None, known_noise)
                    fits.append(fitter.fit(Source(merged(data)), model))
                else:
                    model = growing.with_levels(model, schema)
                    fits.append(Fitted(growing.absorbed(model, batch, data, settings, engine)))
            self._schema = schema
            self._publish([growing.trimmed(fit.model, streaming=True) for fit in fits])
            warn_about(fits, self.max_iter)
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
        check_is_fitted(self)
        per_row = {"sample_weight": sample_weight, "sample_noise": sample_noise, "blocks": blocks}
        given = self._observations(self._schema, in_memory(self, X, y=y, **per_row), y, **per_row)
        parts = []
        with self._engine() as engine:
            for model, targets in zip(self._models, self._targets, strict=True):
                own = given.y[:, targets]
                # A row that lacks the target is predicted from all the others.
                weight = given.weight * ~np.isnan(own).any(axis=1)
                parts.append(
                    leave_one_out(
                        model, replace(given, y=np.nan_to_num(own), weight=weight), engine
                    )
                )
            mean, std = zip(*((part.mean, part.std) for part in parts), strict=True)
        return per_target(side_by_side(mean, self._targets)), per_target(
            side_by_side(std, self._targets)
        )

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
        with self._engine() as engine:
            parts = [
                tools.slopes(m, queries, engine, return_std, include_noise) for m in self._models
            ]
        mean, std = (
            per_target(side_by_side(each, self._targets)) for each in zip(*parts, strict=True)
        )
        return (mean, std) if return_std else mean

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
            functions = [
                tools.Functions(
                    m, Paths.draw(m.rule, n_samples, n_frequencies, rng, engine.workers)
                )
                for m in self._models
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
        return np.moveaxis(per_target(side_by_side(parts, regressor._targets)), 0, -1)
