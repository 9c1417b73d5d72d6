"""The classifier: parameters, validation and fitted attributes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, log_softmax, logsumexp, ndtri_exp
from sklearn.base import ClassifierMixin
from sklearn.gaussian_process.kernels import Kernel
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from ._base import SparseGP
from ._calls import per_target
from ._data.classes import against_rest, class_factors, class_totals, joined_totals, read_codes
from ._data.counting import Counting
from ._data.rows import Observations
from ._execution.backend import HostArray
from ._execution.chunks import Engine
from ._fitter import Fitter
from ._inputs import is_dask, predict_beside
from ._likelihood.probit import Probit
from ._model.model import Model
from ._search.fit import Fitted
from ._search.settings import INDUCING, Settings
from ._sources import Arguments
from ._validation import is_auto

#: So many equal labels make the other one less likely than a single EP site can say.
_MANY_REPEATS = 16

#: Up to this many classes each search for a default kernel of their own. More share one.
_FEW_CLASSES = 12
#: The shared kernel is the one that parts this many classes from the rest.
_LEADING_CLASSES = 3


class SparseGPClassifier(ClassifierMixin, SparseGP):
    """Gaussian process classification for large data, by pseudo-points and Power EP.

    The likelihood is the probit. Several classes are fitted one against the rest, each with its
    own kernel and pseudo-points.

    The ``"auto"`` values choose between two regimes. The *local* one, the default, is the most
    accurate: it predicts from each query's nearest rows, and is plain EP on up to 1,000 rows. The
    *compact* one (``block_size=1``, ``prediction="inducing"``, a ``power`` under 1 or a Dask
    collection) keeps no rows, and is smooth and very fast to query. Setting ``n_inducing``,
    ``selector`` or ``optimize_inducing=True`` chooses it too, unless you also set ``block_size``,
    ``partitioner``, ``prediction`` or ``n_neighbors``.

    Parameters
    ----------
    kernel : Kernel, default=None
        Any scikit-learn kernel, on X as given, which must then be numbers with no gaps. Its bounds
        always hold; its values are one start among several. ``None`` builds a
        :class:`~sparse_gp_sklearn.kernels.TableKernel` from the table as it is, under a prior
        that keeps it from overfitting, and centres the latent function on the base rate.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns whose values are categories, by name, position or mask. ``"from_dtype"`` takes
        those with a categorical dtype. Text is always categorical, unless it spells numbers.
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
        The Power EP power: 0 is variational inference, and 1 is EP. ``"auto"`` is 1 in the local
        regime and 0.5 in the compact one, but 0 for a few rows that each repeat one label often.
    prediction : {"auto", "inducing", "block", "neighbors"}, default="auto"
        What a prediction uses besides the pseudo-points: nothing, the rows of the query's block,
        or its nearest rows.
    n_neighbors : int or "auto", default="auto"
        The number of nearest rows under ``"neighbors"``.
    class_weight : dict or "balanced", default=None
        A factor on each class's probability, after which they are scaled to sum to one.
        ``"balanced"`` gives those that would hold if all classes were equally common. The fit
        itself is the same, except that a class with a factor of zero is dropped.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        The built-in staged search, or ``None`` to keep the kernel as given. A callable is called
        once for each start and class as ``optimizer(f, x0, bounds=bounds)`` and returns the best x
        and its value. ``f(x)`` gives the value to minimise and its gradient, on all rows. x holds
        the log hyperparameters, then the pseudo-points if they are optimised.
    optimize_inducing : bool or "auto", default="auto"
        Whether to move the pseudo-points. ``"auto"`` moves them in the compact regime.
    n_restarts_optimizer : int, default=0
        Further searches, from random hyperparameters.
    max_iter : int, default=1000
        The most iterations in each stage of the search.
    tol : float, default=1e-4
        The search, and the sweeps of Power EP, end when they gain less than this, in nats a row.
    warm_start : bool, default=False
        Whether the last fit's kernels and optimised pseudo-points join the starts. Changing
        ``kernel``, the classes or the columns starts afresh.
    n_jobs : int, default=None
        The number of threads, which the classes share. ``None`` takes as many as BLAS is allowed,
        which suits both a single fit and one inside a parallel search. Results don't depend on it.
    device : str, default=None
        Where to compute, as in :class:`SparseGPRegressor`. ``None`` is NumPy.
    random_state : int, RandomState or None, default=None
        Seeds the samples of rows, the parts and the restarts.
    verbose : int, default=0
        With 1, print the stage, iteration and objective.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels that had a weight above zero, sorted.
    kernel_ : Kernel
        The fitted kernel. With over two classes, a ``CompoundKernel`` of one for each.
    inducing_points_ : ndarray of shape (M, n_features)
        The pseudo-points, in the terms of X. With over two classes, a list of one array for each.
    n_inducing_, block_size_, n_neighbors_ : int
        The sizes that were used. With over two classes, lists.
    selector_, partitioner_ : estimator or None
        The fitted parts, or ``None`` where an array or single rows stood in for them. With over
        two classes, lists.
    feature_importances_ : ndarray of shape (n_features,)
        How much the probabilities change when each column is shuffled, summing to one.
    log_marginal_likelihood_value_ : float
        The Power EP energy on all rows. With over two classes, its mean over them.
    n_iter_ : int
        The iterations in the longest stage of the search.
    power_ : float
        The power that was used.
    prediction_ : str
        The prediction rule that is used.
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
        categorical_features: Any = "from_dtype",
        n_inducing: int | str = "auto",
        selector: Any = "auto",
        block_size: int | str = "auto",
        partitioner: Any = "tree",
        power: float | str = "auto",
        prediction: str = "auto",
        n_neighbors: int | str = "auto",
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
        self.categorical_features = categorical_features
        self.n_inducing = n_inducing
        self.selector = selector
        self.block_size = block_size
        self.partitioner = partitioner
        self.power = power
        self.prediction = prediction
        self.n_neighbors = n_neighbors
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
        """Learn the kernel, and run Power EP on all rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: numbers in any units, text, categories, dates and gaps. The compact regime
            reads a large memory map in slices. A Dask collection stays on its workers.
        y : array-like of shape (n_samples,)
            The labels, of at least two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            2 is the row twice, and 0 drops it. Only their ratios matter, unless one X commonly has
            different labels, as in a table of successes and failures, where they are counts.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        return self._fit(X=X, y=y, sample_weight=sample_weight)

    def _settings(self) -> Settings:
        # A kernel of the user's own is the whole prior.
        probit = Probit() if self.kernel is None else Probit().without_offset()
        settings = Settings.of(self, likelihood=probit)
        chosen = not (is_auto(self.n_inducing) and is_auto(self.selector))
        moved = not is_auto(self.optimize_inducing) and self.optimize_inducing
        # Pseudo-points would have little or no effect on a local model of few rows.
        asks_compact = (chosen or moved) and _leaves_the_regime_open(settings)
        return replace(settings, block_size=1) if asks_compact else settings

    def _start_key(self) -> tuple[Any, ...]:
        return *super()._start_key(), self.classes_.tolist()

    def _fit_models(self, fitter: Fitter, arguments: Arguments) -> list[Fitted]:
        labels, totals = arguments.reduce(class_totals, joined_totals)
        factors = class_factors(self.class_weight, labels, totals)
        self.classes_, self._class_factors = labels[factors > 0], factors[factors > 0]
        source = arguments.read(partial(read_codes, self.classes_), fitter.seed)
        fitter.settings = _suited_to_repeats(fitter.settings, source.data)
        codes = range(len(self.classes_)) if len(self.classes_) > 2 else [1]
        views = [partial(source.seen, partial(against_rest, code)) for code in codes]
        earlier = self._earlier(fitter)
        if len(codes) <= _FEW_CLASSES or self.kernel is not None:
            return fitter.fit_each(list(zip_longest(views, earlier)))
        # One class has too few rows to show every column. Many together have too fine a border.
        largest = np.argsort(-totals[factors > 0], kind="stable")[:_LEADING_CLASSES].tolist()
        some = source.seen(partial(against_rest, largest))
        fitter.resumes = False
        return fitter.follow_each(fitter.fit(some, earlier[0] if earlier else None), views, False)

    def _publish(self, models: list[Model]) -> None:
        # Only partial_fit and leave_one_out read a model's observations again.
        super()._publish([replace(m, history=m.history._replace(data=None)) for m in models])
        self.log_marginal_likelihood_value_ = float(np.mean([m.posterior.value for m in models]))

    def _response(self, models: list[Model], X: HostArray, engine: Engine) -> HostArray:
        return _probabilities(models, self._class_factors, X, engine)

    def _ask(self, function: Callable[..., HostArray], X: ArrayLike) -> Any:
        check_is_fitted(self)
        own = partial(function, self._models, self._class_factors)
        return self._map(own, X, (len(self.classes_),))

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
        check_is_fitted(self)
        moments = self._map(partial(_latent, self._models), X, (2, len(self._models)))
        return per_target(moments[:, 0]), per_target(moments[:, 1])

    def decision_function(self, X: ArrayLike) -> Any:
        """Score the classes by the probit of their probability.

        Without ``class_weight`` that is ``mean / √(1 + variance)``, of each latent function.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        scores : ndarray of shape (n_queries,) or (n_queries, n_classes)
            The score of ``classes_[1]``, or of each class against the rest.
        """
        scores = self._ask(_scores, X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict_log_proba(self, X: ArrayLike) -> Any:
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
        return self._ask(_log_probabilities, X)

    def predict_proba(self, X: ArrayLike) -> Any:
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
        return self._ask(_probabilities, X)

    def predict(self, X: ArrayLike) -> Any:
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
        best = self._ask(_log_probabilities, X).argmax(axis=1)
        if is_dask(best):
            return best.map_blocks(self.classes_.take, meta=self.classes_[:0])
        return self.classes_[best]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Measure the share of labels that are predicted right.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The queries. The predictions for a Dask collection are gathered in memory.
        y : array-like of shape (n_queries,)
            The true labels.
        sample_weight : array-like of shape (n_queries,), default=None
            The weight of each query.

        Returns
        -------
        score : float
            The accuracy.
        """
        labels, given = predict_beside(self, X, y=y, sample_weight=sample_weight)
        return float(accuracy_score(given["y"], labels, sample_weight=given["sample_weight"]))


def _leaves_the_regime_open(settings: Settings) -> bool:
    local = settings.asked_block_size, settings.prediction, settings.n_neighbors
    return all(map(is_auto, local)) and settings.cuts_by_tree


def _suited_to_repeats(settings: Settings, data: Observations) -> Settings:
    """Variational inference for a small table in which most rows have one label many times.

    Such a row has one site, whose EP match is too wide: it leaves the other label about 5%.
    """
    if not (is_auto(settings.power) and _leaves_the_regime_open(settings)):
        return settings
    if len(data.starts) > INDUCING:
        return settings
    unit, counts = Counting.of(data, discrete=True, gaussian=False)
    unanimous = np.diff(data.starts, append=len(data)) == 1
    if not counts or np.mean(unanimous & (data.weight[data.starts] >= _MANY_REPEATS * unit)) < 0.5:
        return settings
    moves = not is_auto(settings.optimize_inducing) and settings.optimize_inducing
    return replace(settings, power=0.0, optimize_inducing=moves)


def _latent(models: list[Model], X: HostArray, engine: Engine) -> HostArray:
    """The mean and the variance of each model's f, of shape (queries, 2, models)."""
    out = np.empty((len(X), 2, len(models)))
    for own, model in zip(out.T, models, strict=True):
        (mean, variance), probit = model.latent(X, engine), model.reading.sites
        assert probit is not None
        own[:] = mean[:, 0] + probit.offset, variance + model.white(X)
    return out


def _probits(models: list[Model], X: HostArray, engine: Engine) -> HostArray:
    """Of the probability of each class against the rest."""
    mean, variance = _latent(models, X, engine).swapaxes(0, 1)
    scores = np.asarray(mean / np.sqrt(1.0 + variance))
    return scores if len(models) > 1 else np.hstack([-scores, scores])


def _log_probabilities(
    models: list[Model], factors: HostArray, X: HostArray, engine: Engine
) -> HostArray:
    """Class weights leave the fit alone, and reweight its probabilities by Bayes' rule."""
    scores = _probits(models, X, engine)
    return np.asarray(log_softmax(log_ndtr(scores) + np.log(factors), axis=1))


def _probabilities(*arguments: Any) -> HostArray:
    return np.asarray(np.exp(_log_probabilities(*arguments)))


def _scores(models: list[Model], factors: HostArray, X: HostArray, engine: Engine) -> HostArray:
    if not np.ptp(factors):
        return _probits(models, X, engine)
    logs = _log_probabilities(models, factors, X, engine)
    # The probit of a probability near one comes from the others' sum, which keeps its digits.
    best = np.arange(logs.shape[1]) == logs.argmax(axis=1)[:, None]
    others = logsumexp(np.where(best, -np.inf, logs), axis=1, keepdims=True)
    return np.asarray(np.where(best, -ndtri_exp(others), ndtri_exp(logs)))
