"""The classifier: parameters, validation and fitted attributes."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from itertools import starmap, zip_longest
from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import CompoundKernel, Kernel
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ._base import all_or_nothing, open_engine, start_key, warn_unless_converged
from ._execution.backend import HostArray
from ._execution.threads import Workers
from ._fitting.binary import Fitted, fit_binary
from ._fitting.data import TrainingSet
from ._fitting.labels import against_rest, merge_labelled
from ._fitting.latent import Latent
from ._fitting.model import WarmStart
from ._fitting.problem import Report
from ._fitting.settings import CommonSettings
from ._prediction.moments import predict_mean, predict_moments
from ._prediction.placement import rule_on
from ._prediction.rules import Rule
from ._progress import ProgressMixin


class SparseGPClassifier(ProgressMixin, ClassifierMixin, BaseEstimator):
    """Gaussian process classification for large data, by pseudo-points and Power EP.

    The likelihood is the probit. Several classes are fitted one against the rest, each with its
    own kernel and pseudo-points. A fitted model keeps no rows.

    Parameters
    ----------
    kernel : Kernel, default=None
        Any scikit-learn kernel, on X as given. ``None`` takes a Matérn kernel with one length
        scale a column, plus a constant, under a weak prior that keeps the length scales from
        overfitting. A kernel's bounds always hold; its values are one start among several.
    n_inducing : int or "auto", default="auto"
        The number of pseudo-points, M. There is at most one for each distinct row. ``"auto"`` is
        256, or fewer where small data needs fewer.
    selector : str, estimator or array of shape (M, n_features), default="auto"
        How to choose the pseudo-points: ``"greedy"``, ``"kmeans"``, ``"random"``, an estimator
        that sets ``inducing_points_`` or ``cluster_centers_``, or the points themselves. An
        array, or a size set on the estimator, wins over ``n_inducing``.
    power : float in [0, 1] or "auto", default=0.5
        The Power EP power: 0 is variational inference, and 1 is EP. ``"auto"`` is 0.5.
    class_weight : dict or "balanced", default=None
        A factor on the weights of each class's rows. ``"balanced"`` gives every class the same
        total. The probabilities then describe the reweighted classes.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        The built-in staged search, or ``None`` to keep the kernel as given. A callable is called
        once for each start and class as ``optimizer(f, x0, bounds=bounds)`` and returns the best x
        and its value. ``f(x)`` gives the value to minimise and its gradient, on all rows. x holds
        the log hyperparameters, then the pseudo-points if they are optimised.
    optimize_inducing : bool or "auto", default="auto"
        Whether to move the pseudo-points. ``"auto"`` moves them when the rows far outnumber them.
        If ``n_inducing`` and ``selector`` are ``"auto"`` too, it moves only half, to save time.
    n_restarts_optimizer : int, default=0
        Further searches, from random hyperparameters.
    max_iter : int, default=1000
        The most iterations in each stage of the search.
    tol : float, default=1e-4
        The search ends when an iteration gains less than this, in nats a row. The last sweeps end
        when one moves the whole posterior by less than this, in nats.
    warm_start : bool, default=False
        Whether to start from the last fit's kernels and optimised pseudo-points. Changing
        ``kernel``, the classes or the number of columns starts afresh.
    n_jobs : int, default=None
        The number of threads, which the classes share. ``None`` takes as many as BLAS is allowed,
        which suits both a single fit and one inside a parallel search. Results don't depend on it.
    device : str, default=None
        Where to compute, as in :class:`SparseGPRegressor`. ``None`` is NumPy.
    random_state : int, RandomState or None, default=None
        Seeds the samples of rows, the selector and the restarts.
    verbose : int, default=0
        With 1, print the stage, iteration and objective.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels that had a weight above zero, sorted.
    kernel_ : Kernel
        The fitted kernel. With over two classes, a ``CompoundKernel`` of one for each.
    inducing_points_ : ndarray of shape (M, n_features)
        The pseudo-points, in the units of X. With over two classes, a list of one array for each.
    n_inducing_ : int
        Their number. With over two classes, a list.
    selector_ : estimator or None
        The fitted selector, or ``None`` for an array. With over two classes, a list.
    log_marginal_likelihood_value_ : float
        The Power EP energy on all rows. With over two classes, its mean over them.
    n_iter_ : int
        The iterations in the longest stage of the search.
    power_ : float
        The power that was used.
    optimize_inducing_ : bool
        Whether the pseudo-points were free to move.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had string names.

    References
    ----------
    Bui, Yan and Turner (2017). A Unifying Framework for Gaussian Process Pseudo-Point
    Approximations using Power Expectation Propagation. JMLR 18.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sparse_gp_sklearn import SparseGPClassifier
    >>> X, y = make_moons(300, noise=0.2, random_state=0)
    >>> model = SparseGPClassifier(random_state=0).fit(X[:200], y[:200])
    >>> model.predict_proba(X[200:]).shape
    (100, 2)
    >>> model.score(X[200:], y[200:]) > 0.9
    True
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        n_inducing: int | str = "auto",
        selector: Any = "auto",
        power: float | str = 0.5,
        class_weight: Mapping[Any, float] | str | None = None,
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
        self.n_inducing = n_inducing
        self.selector = selector
        self.power = power
        self.class_weight = class_weight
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

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the kernel and the pseudo-points, and run Power EP on all rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in any units.
        y : array-like of shape (n_samples,)
            The labels, of at least two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Counts: 2 is the row twice, and 0 drops it. Scale other weights to a mean of one.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        settings = CommonSettings.of(self)
        with (
            all_or_nothing(self),
            self._progress(X, y, sample_weight) as report,
            open_engine(self.n_jobs, self.device) as engine,
        ):
            X_, y_ = validate_data(self, X, y, dtype=np.float64)
            check_classification_targets(y_)
            self.classes_, data = merge_labelled(X_, y_, sample_weight, self.class_weight)
            fits = self._fit_classes(settings, data, engine.workers.count, report)
            self._publish(fits)
            warn_unless_converged(max(fit.status for fit in fits), self.max_iter)
            if not all(fit.settled for fit in fits):
                message = (
                    "The Power EP sweeps did not settle, so the probabilities may be inexact. "
                    "Unless the weights are counts, scale them to a mean of one. Otherwise lower "
                    "the upper bound on the kernel's amplitude."
                )
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _fit_classes(
        self, settings: CommonSettings, data: TrainingSet, threads: int, report: Report
    ) -> list[Fitted]:
        codes = range(len(self.classes_)) if len(self.classes_) > 2 else [1]
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        at_once = min(threads, len(codes))

        def fit_class(code: int, warm: WarmStart | None) -> Fitted:
            with open_engine(threads // at_once, settings.device) as engine:
                return fit_binary(settings, against_rest(data, code), engine, report, seed, warm)

        jobs = starmap(delayed(fit_class), zip_longest(codes, self._warm_starts()))
        # Warning filters are process-wide, and parts that set them in threads restore them wrongly.
        with warnings.catch_warnings():
            return list(Parallel(at_once, require="sharedmem")(jobs))

    def _start_key(self) -> tuple[Any, ...]:
        return start_key(self, self.classes_.tolist())

    def _warm_starts(self) -> list[WarmStart]:
        if self.warm_start and getattr(self, "_started_from", None) == self._start_key():
            return [WarmStart(each.kernel, each.posterior.prior.Z) for each in self._latents]
        return []

    def _publish(self, fits: list[Fitted]) -> None:
        def per_class(values: list[Any]) -> Any:
            return values if len(values) > 1 else values[0]

        self._latents: list[Latent] = [fit.latent for fit in fits]
        self._started_from, self._fitted_on = self._start_key(), self.device
        kernels = [latent.kernel for latent in self._latents]
        posteriors = [latent.posterior for latent in self._latents]
        self.kernel_: Kernel = CompoundKernel(kernels) if len(kernels) > 1 else kernels[0]
        self.inducing_points_ = per_class([each.prior.Z.copy() for each in posteriors])
        self.n_inducing_ = per_class([len(each.prior.Z) for each in posteriors])
        self.selector_ = per_class([fit.selector for fit in fits])
        self.log_marginal_likelihood_value_ = float(np.mean([each.value for each in posteriors]))
        self.n_iter_ = max(fit.n_iter for fit in fits)
        self.power_ = fits[0].power
        self.optimize_inducing_ = fits[0].moves

    def _ask(self, predict: Callable[[Rule, HostArray, Workers], Any], X: ArrayLike) -> list[Any]:
        """Put the queries to each latent function."""
        check_is_fitted(self)
        queries = validate_data(self, X, dtype=np.float64, reset=False)
        with open_engine(self.n_jobs, self.device, self._fitted_on) as engine:
            rules = [rule_on(engine.backend, latent.rule) for latent in self._latents]
            return [predict(rule, queries, engine.workers) for rule in rules]

    def latent_mean_and_variance(self, X: ArrayLike) -> tuple[HostArray, HostArray]:
        """Describe the latent function f, under which the class has probability ``Φ(f)``.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        mean : ndarray of shape (n_queries,) or (n_queries, n_classes)
            The posterior mean. With two classes, positive values favour ``classes_[1]``.
        variance : ndarray of the same shape
            The posterior variance, which is large where the rows say little.
        """
        moments = self._ask(partial(predict_moments, include_noise=True), X)
        mean, variance = map(np.column_stack, zip(*moments, strict=True))
        return (mean, variance) if len(moments) > 1 else (mean[:, 0], variance[:, 0])

    def decision_function(self, X: ArrayLike) -> HostArray:
        """Score the classes by ``mean / √(1 + variance)``, the probit of their probability.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        scores : ndarray of shape (n_queries,) or (n_queries, n_classes)
            The score of ``classes_[1]``, or of each class against the rest.
        """
        mean, variance = self.latent_mean_and_variance(X)
        return np.asarray(mean / np.sqrt(1.0 + variance))

    def predict_log_proba(self, X: ArrayLike) -> HostArray:
        """Give the log probabilities, which stay finite where a probability rounds to zero.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        log_probabilities : ndarray of shape (n_queries, n_classes)
            In the order of ``classes_``.
        """
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return np.asarray(log_ndtr(np.column_stack([-scores, scores])))
        return np.asarray(log_softmax(log_ndtr(scores), axis=1))

    def predict_proba(self, X: ArrayLike) -> HostArray:
        """Give the probabilities, averaged over the uncertainty in the latent function.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        probabilities : ndarray of shape (n_queries, n_classes)
            In the order of ``classes_``. Each row sums to one.
        """
        return np.asarray(np.exp(self.predict_log_proba(X)))

    def predict(self, X: ArrayLike) -> HostArray:
        """Name the most probable class.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        labels : ndarray of shape (n_queries,)
            Members of ``classes_``.
        """
        check_is_fitted(self)
        if len(self._latents) > 1:
            return np.asarray(self.classes_[self.decision_function(X).argmax(axis=1)])
        # The variance cannot change a sign, and is most of the work.
        (mean,) = self._ask(predict_mean, X)
        return np.asarray(self.classes_[(mean[:, 0] > 0).astype(int)])

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_latents" in state:
            state["_latents"] = [latent.to_state() for latent in self._latents]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_latents" in state:
            state = state | {"_latents": [Latent.from_state(each) for each in state["_latents"]]}
        super().__setstate__(state)
