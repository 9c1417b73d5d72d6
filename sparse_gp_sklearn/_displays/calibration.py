"""How often intervals hold their targets."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binom
from sklearn.base import is_classifier

from .._data.arguments import read_labels
from .._execution.backend import HostArray
from .._forecast import Forecast
from .._inputs import check_beside_memory, is_dask
from .._likelihood.mapped import Normal
from .._nesting import unwrap
from .._quantiles import central_levels
from .._scoring import measured
from .._validation import check_integer
from ..metrics import checked_normals
from .base import Display

_LEVELS = np.arange(1, 100) / 100
#: The width of the step that a distribution takes at a value which has no mass of its own.
_NO_STEP = 1e-12


def _ranks(found: Forecast, y: HostArray) -> HostArray:
    """The probabilities of less than y and of y or less, and then the predictions."""
    inner = found.to_inner(y)
    less = np.ceil(inner) - 1.0 if found.discrete else np.nextafter(inner, -np.inf)
    return np.stack([found.inner.cdf(less), found.inner.cdf(inner), found.centre])


def _inside(ranks: HostArray, coverage: float) -> HostArray:
    """How far each target is in its interval. A count that ties with an end is partly so."""
    less, step = ranks[0], np.maximum(ranks[1] - ranks[0], _NO_STEP)
    low, high = np.clip((central_levels(coverage)[:, None] - less) / step, 0.0, 1.0)
    return np.asarray(high - low)


def _probabilities(classifier: Any, X: Any) -> HostArray:
    return np.asarray(classifier.predict_proba(X) if len(X) else [])


def _reliability(classifier: Any, X: Any, y: Any, n_bins: int) -> tuple[HostArray, ...]:
    """The mean probability, the frequency and the rows, of each range of probabilities in use."""
    if is_dask(X):
        from .._execution.dask_partitions import gather_with

        probabilities, given = gather_with(partial(_probabilities, classifier), X, y=y)
    else:
        check_beside_memory(given := {"y": y})
        probabilities = classifier.predict_proba(X)
    labels, classes = read_labels(given["y"], len(probabilities)), classifier.classes_
    if not np.isin(labels, classes).any():
        raise ValueError(f"y holds none of the classes. Give labels among {classes!r:.200}.")
    named = probabilities.argmax(axis=1) if len(classes) > 2 else np.ones(len(labels), dtype=int)
    claimed = probabilities[np.arange(len(labels)), named]
    bins = np.unique(np.minimum(claimed * n_bins // 1, n_bins - 1), return_inverse=True)[1]
    sizes = np.bincount(bins)
    sums = (np.bincount(bins, values) for values in (claimed, labels == classes[named]))
    return *(total / sizes for total in sums), sizes


@dataclass(eq=False)
class CalibrationDisplay(Display):
    """The share of targets inside each central interval, against the share that it claims.

    A curve below the dotted line means that the error bars are too narrow. At each point, an
    honest model lies in the grey band 95% of the time, if the rows are independent. Intervals can
    be right on average and wrong for every kind of row, which ``by_prediction`` shows.

    For a classifier it is the frequency of a class against its predicted probability: that of the
    second of two classes, or else of each row's most probable one.

    Parameters
    ----------
    claimed, observed : ndarray of shape (n_points,)
        The two shares.
    n_samples : int or ndarray of shape (n_points,)
        The number of rows behind each point.
    predicted : ndarray of shape (n_points,), default=None
        The median prediction of each point's rows, to draw against in place of ``claimed``.
    quantity : str, default="coverage"
        What the shares are called on the axes.

    Attributes
    ----------
    line_ : matplotlib Artist
        The curve.
    ax_, figure_ : matplotlib Axes and Figure
        Where it is.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_gp_sklearn.plotting import CalibrationDisplay
    >>> y = np.random.default_rng(0).normal(size=2000)
    >>> display = CalibrationDisplay.from_predictions(y, np.zeros(2000), 1.0)
    >>> bool(np.abs(display.observed - display.claimed).max() < 0.03)
    True
    """

    claimed: HostArray
    observed: HostArray
    n_samples: int | HostArray
    predicted: HostArray | None = None
    quantity: str = "coverage"

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        y: ArrayLike,
        *,
        by_prediction: bool = False,
        coverage: float = 0.9,
        n_bins: int = 10,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Predict some rows, and draw.

        Parameters
        ----------
        estimator : estimator
            Any that :func:`~sparse_gp_sklearn.predict_interval` takes, or a classifier.
        X : array-like of shape (n_samples, n_features)
            Rows that it was not fitted on.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets. Several are pooled.
        by_prediction : bool, default=False
            Whether to show one interval's coverage in groups of rows, by their predicted value.
        coverage : float, default=0.9
            That interval's probability.
        n_bins : int, default=10
            The number of those groups, or of the ranges of a classifier's probabilities.
        ax : matplotlib Axes, default=None
            Where to draw.
        **style : dict
            Passed to ``Axes.plot``, such as a ``label``.

        Returns
        -------
        display : CalibrationDisplay
            The drawn display.
        """
        check_integer("n_bins", n_bins, 1)
        inner = unwrap(estimator)
        if is_classifier(inner.estimator):
            claimed, observed, sizes = _reliability(inner.estimator, inner.transform(X), y, n_bins)
            return cls(claimed, observed, sizes, quantity="probability").plot(ax, **style)
        ranks = np.hstack(measured(_ranks, lambda values, _: values, inner, X, y))
        n_targets = np.prod(np.shape(y)[1:], dtype=int)
        return cls._of(ranks, n_targets, by_prediction, coverage, n_bins).plot(ax, **style)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        mean: ArrayLike,
        std: ArrayLike,
        *,
        by_prediction: bool = False,
        coverage: float = 0.9,
        n_bins: int = 10,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Draw from normal predictions at hand, such as those of ``leave_one_out``.

        Parameters
        ----------
        y_true, mean, std : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets, and the predictive means and standard deviations.
        by_prediction : bool, default=False
            Whether to show one interval's coverage in groups of rows, by their predicted value.
        coverage : float, default=0.9
            That interval's probability.
        n_bins : int, default=10
            The number of those groups.
        ax : matplotlib Axes, default=None
            Where to draw.
        **style : dict
            Passed to ``Axes.plot``, such as a ``label``.

        Returns
        -------
        display : CalibrationDisplay
            The drawn display.
        """
        check_integer("n_bins", n_bins, 1)
        y, mean, std = checked_normals(y_true, mean, std)
        ranks = _ranks(Forecast(Normal(mean, std), (), y.shape, False), y).reshape(3, -1)
        return cls._of(ranks, y.shape[1], by_prediction, coverage, n_bins).plot(ax, **style)

    @classmethod
    def _of(
        cls, ranks: HostArray, n_targets: Any, by_prediction: bool, coverage: float, n_bins: int
    ) -> Self:
        n, predicted = ranks.shape[1], ranks[2]
        if not by_prediction:
            observed = np.array([_inside(ranks, level).mean() for level in _LEVELS])
            return cls(_LEVELS.copy(), observed, int(-(-n // n_targets)))
        groups = np.array_split(np.argsort(predicted, kind="stable"), min(n_bins, n))
        inside = _inside(ranks, coverage)
        observed, middle, sizes = np.transpose(
            [(inside[group].mean(), np.median(predicted[group]), len(group)) for group in groups]
        )
        return cls(np.full(len(groups), coverage), observed, sizes.astype(int), middle)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        across = self.claimed if self.predicted is None else self.predicted
        if not any(line.get_label() == "honest" for line in ax.lines):
            band = np.divide(binom.interval(0.95, self.n_samples, self.claimed), self.n_samples)
            ax.fill_between(across, *band, color="0.85", linewidth=0)
            honest = ([0, 1], [0, 1]) if self.predicted is None else (across, self.claimed)
            ax.plot(*honest, "k:", label="honest")
        usual = {"label": "model", "marker": "o" if np.ndim(self.n_samples) else ""}
        (self.line_,) = ax.plot(across, self.observed, **usual | style)
        if self.predicted is None:
            ax.set(xlabel=f"claimed {self.quantity}", xlim=(0, 1), ylim=(0, 1))
            ax.set_ylabel(f"observed {self.quantity}")
        else:
            ax.set_xlabel("predicted value")
            ax.set_ylabel(f"observed coverage of {100 * self.claimed[0]:g}% intervals")
        ax.legend(loc="upper left" if self.predicted is None else "best")
