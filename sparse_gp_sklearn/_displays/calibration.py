"""How often intervals hold their targets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binom

from .._execution.backend import HostArray
from .._nesting import unwrap
from .._scoring import measured
from ..metrics import interval_coverage
from .base import Display

_LEVELS = np.arange(1, 100) / 100


@dataclass(eq=False)
class CalibrationDisplay(Display):
    """The share of targets inside each central interval, against the share that it claims.

    A curve below the diagonal means that the error bars are too narrow. At each level, an honest
    model lies in the grey band 95% of the time, if the rows are independent.

    Parameters
    ----------
    claimed, observed : ndarray of shape (n_levels,)
        The two shares.
    n_samples : int
        The number of rows behind them.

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
    n_samples: int

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: ArrayLike, y: ArrayLike, *, ax: Any = None, **style: Any
    ) -> Self:
        """Predict some rows, and draw.

        Parameters
        ----------
        estimator : estimator
            Any that :func:`~sparse_gp_sklearn.predict_interval` takes.
        X : array-like of shape (n_samples, n_features)
            Rows that it was not fitted on.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets. Several are pooled.
        ax : matplotlib Axes, default=None
            Where to draw.
        **style : dict
            Passed to ``Axes.plot``, such as a ``label``.

        Returns
        -------
        display : CalibrationDisplay
            The drawn display.
        """
        parts = measured(
            lambda found, y: found.inner.cdf(found.to_inner(y)),
            lambda levels, _: levels,
            *(unwrap(estimator), X, y),
        )
        reach = np.abs(2.0 * np.concatenate(parts) - 1.0)
        observed = np.array([np.mean(reach <= level) for level in _LEVELS])
        return cls(_LEVELS.copy(), observed, np.shape(y)[0]).plot(ax, **style)

    @classmethod
    def from_predictions(
        cls, y_true: ArrayLike, mean: ArrayLike, std: ArrayLike, *, ax: Any = None, **style: Any
    ) -> Self:
        """Draw from predictions at hand, such as those of ``leave_one_out``.

        Parameters
        ----------
        y_true, mean, std : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets, and the predictive means and standard deviations.
        ax : matplotlib Axes, default=None
            Where to draw.
        **style : dict
            Passed to ``Axes.plot``, such as a ``label``.

        Returns
        -------
        display : CalibrationDisplay
            The drawn display.
        """
        observed = np.array([interval_coverage(y_true, mean, std, level) for level in _LEVELS])
        return cls(_LEVELS.copy(), observed, np.shape(y_true)[0]).plot(ax, **style)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        if not any(line.get_label() == "honest" for line in ax.lines):
            band = np.divide(binom.interval(0.95, self.n_samples, self.claimed), self.n_samples)
            ax.fill_between(self.claimed, *band, color="0.85", linewidth=0)
            ax.plot([0, 1], [0, 1], "k:", label="honest")
        (self.line_,) = ax.plot(self.claimed, self.observed, **{"label": "model"} | style)
        ax.set(xlabel="claimed coverage", ylabel="observed coverage", xlim=(0, 1), ylim=(0, 1))
        ax.legend(loc="upper left")
