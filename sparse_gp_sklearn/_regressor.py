"""The regressor: parameters, validation and fitted attributes."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.gaussian_process.kernels import Kernel
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ._base import per_model
from ._calls import per_target
from ._data.arguments import read_targets
from ._execution.backend import HostArray
from ._execution.chunks import Engine
from ._fitter import Fitter
from ._inputs import predict_beside
from ._likelihood.predictive import Predictive
from ._likelihood.views import Joined, noiseless, side_by_side
from ._model import tools
from ._model.model import Model
from ._posterior_tools import PosteriorTools
from ._search.fit import Fitted
from ._search.settings import LIKELIHOODS, Settings
from ._sources import Arguments
from ._targets import fit_targets
from ._updates.passes import problem_of
from ._validation import MAX_RESULT_SIZE, check_integer, check_limit


class SparseGPRegressor(MultiOutputMixin, RegressorMixin, PosteriorTools):
    """Gaussian process regression for large data, by pseudo-points and blocks.

    It takes a table as it is: numbers, text, categories, dates and gaps. By default it learns a
    kernel for that table, and whatever the target needs of a warp, noise that varies and residuals
    that are not normal. Every result is in the units of y.

    The ``"auto"`` values choose between two regimes. The *local* one, the default, is the most
    accurate: it predicts from each query's nearest rows, and is the exact GP on up to 2,000 rows.
    The *compact* one (``block_size=1`` or ``prediction="inducing"``) keeps no rows, and is smooth
    and very fast to query.

    Parameters
    ----------
    kernel : Kernel, default=None
        ``None`` builds a :class:`~sparse_gp_sklearn.kernels.TableKernel` from the columns. Any
        scikit-learn kernel gives the plain model instead: that kernel on X as given, which must be
        numbers with no gaps, and on the normalised targets. Its bounds always hold, with a warning
        if they cost much. Its values are one start among several.
    likelihood : str or Likelihood, default="auto"
        ``"gaussian"`` is one noise variance. ``"auto"`` adds what the data call for, and discounts
        gross errors. It is ``"gaussian"`` with a ``kernel``, a ``noise_variance``,
        ``sample_noise``, ``normalize_y=False`` or an ``objective`` other than ``"pep"``.
        ``"student_t"`` has heavy tails, and ``"poisson"`` and ``"negative_binomial"`` are for
        counts. :mod:`sparse_gp_sklearn.likelihoods` has these as objects, and a base for your own.
    categorical_features : "from_dtype", None or array-like, default="from_dtype"
        The names, positions or mask of columns whose values are levels, even if they are numbers.
        ``"from_dtype"`` takes those with a categorical dtype. Text that spells no numbers or dates
        is categorical in any case.
    n_inducing : int or "auto", default="auto"
        The number of pseudo-points, M. There is at most one for each distinct row.
    selector : str, estimator or array of shape (M, n_features), default="auto"
        How to choose the pseudo-points: ``"greedy"``, ``"kmeans"``, ``"random"``, an estimator
        that sets ``inducing_points_`` or ``cluster_centers_``, or the points themselves. An
        array, or a size set on the estimator, wins over ``n_inducing``.
    block_size : int or "auto", default="auto"
        The rows in a block, inside which the model keeps the exact covariance.
    partitioner : str or estimator, default="tree"
        How to divide the rows: ``"tree"``, ``"kmeans"``, ``"inducing"``, ``"random"``, or an
        estimator that sets ``labels_``.
    power : float in [0, 1] or "auto", default="auto"
        The Power EP power: 0 is VFE, and 1 is FITC or, with blocks, PITC. ``"auto"`` is 1 in the
        local regime and 0.5 in the compact one.
    objective : {"pep", "generative", "tight"}, default="pep"
        The Power EP energy, the plain likelihood of the approximate model, or the tighter
        variational bound, which needs power 0.
    prediction : {"auto", "inducing", "block", "neighbors"}, default="auto"
        What a prediction uses besides the pseudo-points: nothing, the rows of the query's block,
        or its nearest rows.
    n_neighbors : int or "auto", default="auto"
        The number of nearest rows under ``"neighbors"``.
    noise_variance : float, default=None
        A fixed noise variance, in the units of y squared. ``None`` learns it, as the kernel's
        ``WhiteKernel``, which is added if the kernel has none.
    normalize_y : bool, default=True
        Whether to centre and scale each target. If noise is given in the units of y, the targets
        share one scale.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        The built-in staged search, or ``None`` to keep the kernel as given. A callable is called
        once for each start as ``optimizer(f, x0, bounds=bounds)`` and returns the best x and its
        value. ``f(x)`` gives the value to minimise and its gradient, on all rows. x holds the log
        hyperparameters, then the pseudo-points if they are optimised.
    optimize_inducing : bool or "auto", default="auto"
        Whether to move the pseudo-points. ``"auto"`` moves them in the compact regime.
    n_restarts_optimizer : int, default=0
        Further starts, at random hyperparameters.
    max_iter : int, default=1000
        The most iterations in each stage of the search.
    tol : float, default=1e-4
        The search ends when an iteration gains less than this, in nats a row.
    warm_start : bool, default=False
        Whether the last fit's kernel and optimised pseudo-points compete with the usual starts.
        Changing ``kernel``, ``likelihood``, ``noise_variance``, ``normalize_y`` or the number of
        columns starts afresh. If the same rows, or up to 1% more, leave the objective as it was,
        the search is skipped.
    n_jobs : int, default=None
        The number of threads. ``None`` takes as many as BLAS is allowed, which suits both a single
        fit and one inside a parallel search. Results don't depend on it.
    device : str, default=None
        Where to compute. ``None`` is NumPy. ``"cuda"``, ``"cuda:1"`` or ``"cpu"`` is PyTorch, which
        needs the ``gpu`` extra and ignores ``n_jobs``. Input and output stay NumPy's, and the
        fitted model predicts with NumPy on a machine that lacks its device.
    random_state : int, RandomState or None, default=None
        Seeds the samples of rows, the parts and the restarts.
    verbose : int, default=0
        With 1, print the stage, iteration and objective.

    Attributes
    ----------
    kernel_ : Kernel
        The fitted kernel. It includes any learned Gaussian noise, as a ``WhiteKernel``.
    likelihood_ : Gaussian or Likelihood
        The fitted likelihood, whose repr shows what was learned.
    noise_variance_ : float or ndarray of shape (n_targets,)
        The noise variance in the units of y squared, averaged over rows if it varies. Under a
        likelihood that is not Gaussian, it is the variance of y at its typical level.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's effect on the predictions, summing to one. It is computed on first use.
    inducing_points_ : ndarray of shape (M, n_features)
        The pseudo-points, in the terms of X: its units, levels and dates.
    log_marginal_likelihood_value_ : float
        The objective on all rows, for the normalised targets, summed over them.
    n_iter_ : int
        The iterations in the longest stage of the search.
    selector_, partitioner_ : estimator or None
        The fitted parts, or ``None`` where an array, ``blocks`` or single rows stood in for them.
        Where the fit reads the rows in partitions, they are those fitted to its sample.
    n_inducing_, block_size_, n_neighbors_ : int
        The sizes that were used. ``block_size_`` is that of the largest block.
    power_ : float
        The power that was used.
    prediction_ : str
        The prediction rule that is used.
    optimize_inducing_ : bool
        Whether the pseudo-points were free to move.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string names.

    Notes
    -----
    Up to 16 targets each get a model of their own, as if fitted alone. More share one where their
    errors are alike and they are missing in the same rows, and their noise is plain Gaussian. With
    a ``kernel`` or a ``noise_variance``, all that are missing in the same rows share one. Targets
    never share a likelihood that is not Gaussian.

    With several models, in the order of their first targets, ``kernel_`` is a ``CompoundKernel``.
    ``likelihood_``, the pseudo-points, the parts and their sizes are then lists.

    References
    ----------
    Bui, Yan and Turner (2017). A Unifying Framework for Gaussian Process Pseudo-Point
    Approximations using Power Expectation Propagation. JMLR 18.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sparse_gp_sklearn import SparseGPRegressor
    >>> X, y = make_friedman1(600, noise=0.5, random_state=0)
    >>> model = SparseGPRegressor(random_state=0).fit(X[:500], y[:500])
    >>> mean, std = model.predict(X[500:], return_std=True)
    >>> model.score(X[500:], y[500:]) > 0.98
    True
    """

    __metadata_request__fit = {"blocks": True, "sample_noise": True}  # noqa: RUF012
    __metadata_request__predict = {  # noqa: RUF012
        "return_std": True,
        "return_cov": True,
        "include_noise": True,
    }

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        likelihood: Any = "auto",
        categorical_features: Any = "from_dtype",
        n_inducing: int | str = "auto",
        selector: Any = "auto",
        block_size: int | str = "auto",
        partitioner: Any = "tree",
        power: float | str = "auto",
        objective: str = "pep",
        prediction: str = "auto",
        n_neighbors: int | str = "auto",
        noise_variance: float | None = None,
        normalize_y: bool = True,
        optimizer: str | Callable[..., Any] | None = "fmin_l_bfgs_b",
        optimize_inducing: bool | str = "auto",
        n_restarts_optimizer: int = 0,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.kernel = kernel
        self.likelihood = likelihood
        self.categorical_features = categorical_features
        self.n_inducing = n_inducing
        self.selector = selector
        self.block_size = block_size
        self.partitioner = partitioner
        self.power = power
        self.objective = objective
        self.prediction = prediction
        self.n_neighbors = n_neighbors
        self.noise_variance = noise_variance
        self.normalize_y = normalize_y
        self.optimizer = optimizer
        self.optimize_inducing = optimize_inducing
        self.n_restarts_optimizer = n_restarts_optimizer
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sample_noise: ArrayLike | None = None,
        blocks: ArrayLike | None = None,
    ) -> Self:
        """Learn the kernel, and condition on the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array or a DataFrame, in any units. The compact regime reads a large memory map in
            slices. A Dask array or DataFrame stays on its workers, and implies that regime.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets. Each of several may be NaN in some rows.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 is the row twice, and 0 drops it. Only the weights' ratios matter, as
            precisions, unless the rows are a table of counts of each outcome. Beside a Poisson
            rate they are exposures, whose scale matters.
        sample_noise : float or array-like of shape (n_samples,), default=None
            A known variance for each row, in the units of y squared, added to the model's noise.
        blocks : array-like of shape (n_samples,), default=None
            A block label for each row, such as a site. It replaces the partitioner.

        Returns
        -------
        self : object
            The fitted regressor.
        """
        return self._fit(
            X=X, y=y, sample_weight=sample_weight, sample_noise=sample_noise, blocks=blocks
        )

    def _settings(self) -> Settings:
        return Settings.of(self)

    def _start_key(self) -> tuple[Any, ...]:
        return *super()._start_key(), self.noise_variance, self.normalize_y, repr(self.likelihood)

    def _fit_models(self, fitter: Fitter, arguments: Arguments) -> list[Fitted]:
        source = arguments.read(partial(read_targets, missing_ok=True), fitter.seed)
        models = self._earlier(fitter)
        earlier = dict(zip(map(tuple, self._targets), models, strict=True)) if models else {}
        results = fit_targets(fitter, source, earlier)
        self._targets = [result.targets for result in results]
        return [result.fit for result in results]

    def _publish(self, models: list[Model]) -> None:
        super()._publish(models)
        self.noise_variance_ = self._in_order([model.noise_variance for model in models])[()]
        self.likelihood_ = per_model([model.reading.likelihood for model in models])
        self.log_marginal_likelihood_value_ = sum(model.posterior.value for model in models)

    def _response(self, models: list[Model], X: HostArray, engine: Engine) -> HostArray:
        return _moments(models, self._targets, False, True, X, engine)[:, 0]

    def _response_units(self, response: HostArray) -> HostArray:
        # As in R², so that neither a target's units nor one that is all noise takes over.
        variance = response.var(axis=0) + self.noise_variance_
        return np.where(variance > 0, variance, np.inf)

    def _predictive(self, X: ArrayLike, include_noise: bool = True) -> Predictive:
        """The distribution that intervals, quantiles and scorers read."""
        queries = self._queries(X)
        with self._engine() as engine:
            return _distribution(self._models, self._targets, include_noise, queries, engine)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        chosen = self.likelihood
        chosen = LIKELIHOODS.get(chosen) if isinstance(chosen, str) else chosen
        tags.target_tags.positive_only = bool(getattr(chosen, "discrete", False))
        return tags

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        include_noise: bool = True,
    ) -> Any:
        """Predict, in the units of y.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries. A memory map is read in slices. A Dask array or DataFrame gives lazy Dask
            arrays, and cannot have ``return_cov``.
        return_std : bool, default=False
            Whether to return standard deviations too.
        return_cov : bool, default=False
            Whether to return the joint covariance too.
        include_noise : bool, default=True
            Whether those describe new observations, or the function without its noise.

        Returns
        -------
        mean : ndarray of shape (n_queries,) or (n_queries, n_targets)
            The mean of y, under any warp or likelihood.
        std : ndarray of the same shape
            Only with ``return_std``.
        cov : ndarray of shape (n_queries, n_queries) or (n_queries, n_queries, n_targets)
            Only with ``return_cov``.
        """
        if return_std and return_cov:
            raise ValueError("At most one of return_std or return_cov can be requested.")
        check_is_fitted(self)
        if return_cov:
            queries = self._queries(X)
            _check_joint_size(len(queries), len(queries) * self._n_targets)
            with self._engine() as engine:
                parts = [tools.covariance(m, queries, engine, include_noise) for m in self._models]
            return tuple(map(self._in_order, zip(*parts, strict=True)))
        function = partial(_moments, self._models, self._targets, return_std, include_noise)
        moments = self._map(function, X, (1 + bool(return_std), self._n_targets))
        mean = per_target(moments[:, 0])
        return (mean, per_target(moments[:, 1])) if return_std else mean

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Measure the coefficient of determination, R², of the predictive mean.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries. The predictions for a Dask collection are gathered in memory.
        y : array-like of shape (n_queries,) or (n_queries, n_targets)
            The true targets.
        sample_weight : array-like of shape (n_queries,), default=None
            The weight of each query.

        Returns
        -------
        score : float
            R², averaged over the targets.
        """
        mean, given = predict_beside(self, X, y=y, sample_weight=sample_weight)
        return float(r2_score(given["y"], mean, sample_weight=given["sample_weight"]))

    def sample_y(
        self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0, include_noise: bool = True
    ) -> HostArray:
        """Draw jointly from the predictive distribution.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.
        n_samples : int, default=1
            The number of draws.
        random_state : int, RandomState or None, default=0
            Seeds them.
        include_noise : bool, default=True
            Whether to draw new observations, or the function without its noise.

        Returns
        -------
        draws : ndarray of shape (n_queries, n_samples) or (n_queries, n_targets, n_samples)
            The draws.
        """
        check_integer("n_samples", n_samples, 1)
        queries = self._queries(X)
        _check_joint_size(len(queries), max(len(queries), self._n_targets * n_samples))
        rng = check_random_state(random_state)
        with self._engine() as engine:
            parts = [
                tools.draws(m, queries, engine, n_samples, rng, include_noise) for m in self._models
            ]
        return np.moveaxis(self._in_order(parts), 0, -1)

    def log_marginal_likelihood(
        self, theta: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Any:
        """Evaluate the objective on all rows, with the fitted pseudo-points and blocks.

        Parameters
        ----------
        theta : array-like of the shape of ``kernel_.theta``, default=None
            Log hyperparameters. ``None`` takes the fitted ones. Other values, or a gradient, need
            the rows, which ``prediction="inducing"`` doesn't keep. Those of several kernels
            stand end to end.
        eval_gradient : bool, default=False
            Whether to return the gradient in theta too.

        Returns
        -------
        value : float
            The objective, for the normalised targets.
        gradient : ndarray of the shape of theta
            Only with ``eval_gradient``.
        """
        check_is_fitted(self)
        if theta is None and not eval_gradient:
            return self.log_marginal_likelihood_value_
        if not all(model.rows.size for model in self._models):
            raise ValueError(
                "A model with prediction='inducing' keeps no rows to evaluate the objective on. "
                "Fit with prediction='block' or 'neighbors' to keep them."
            )
        own = [model.posterior.prior.covariance.theta for model in self._models]
        fitted = np.concatenate(own)
        x = fitted if theta is None else np.asarray(theta, dtype=float)
        if x.shape != fitted.shape or not np.isfinite(x).all():
            raise ValueError(f"theta must be finite and of shape {fitted.shape}.")
        parts = zip(self._models, np.split(x, np.cumsum(list(map(len, own)))[:-1]), strict=True)
        with self._engine() as engine:
            problems = ((problem_of(model, engine)[0], at) for model, at in parts)
            if not eval_gradient:
                return sum(problem.value(at) for problem, at in problems)
            points = [problem.point(at) for problem, at in problems]
        return sum(p.value for p in points), np.concatenate([p.gradient for p in points])


def _distribution(
    models: list[Model], targets: list[HostArray], include_noise: bool, X: HostArray, engine: Engine
) -> Predictive:
    parts = [model.distribution(X, engine) for model in models]
    parts = parts if include_noise else list(map(noiseless, parts))
    return Joined(parts, targets) if len(parts) > 1 else parts[0]


def _moments(
    models: list[Model],
    targets: list[HostArray],
    with_std: bool,
    include_noise: bool,
    X: HostArray,
    engine: Engine,
) -> HostArray:
    """The mean, then the standard deviation, of shape (queries, 1 or 2, targets)."""
    if not with_std:
        return side_by_side([model.mean(X, engine) for model in models], targets)[:, None]
    found = _distribution(models, targets, include_noise, X, engine)
    return np.stack([found.mean, found.std], axis=1)


def _check_joint_size(n_queries: int, width: int) -> None:
    check_limit(
        f"The size of the joint result for {n_queries:,} queries",
        n_queries * width,
        MAX_RESULT_SIZE,
        "Ask for fewer queries or draws at a time, or use return_std.",
    )
