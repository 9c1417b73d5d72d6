"""How much each column matters to the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._execution.backend import HostArray
from .._nesting import unwrap
from .._validation import check_integer
from .base import Display, inner_names, model_of


@dataclass(eq=False)
class RelevanceDisplay(Display):
    """Each column's spread over its shortest length scale, as sorted bars.

    A long bar means that the function changes quickly along the column, and none that the kernel
    ignores it. A column with a strong but straight effect has a short bar.

    Parameters
    ----------
    relevance : ndarray of shape (n_features,)
        The ratios. A column with no length scale in the units of X has NaN, and no bar.
    feature_names : sequence of str
        The columns' names.
    max_features : int, default=30
        The most bars to draw.

    Attributes
    ----------
    bars_ : matplotlib BarContainer
        The bars, longest first.
    ax_, figure_ : matplotlib Axes and Figure
        Where they are.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_gp_sklearn import SparseGPRegressor
    >>> from sparse_gp_sklearn.plotting import RelevanceDisplay
    >>> X = np.random.default_rng(0).normal(size=(60, 3))
    >>> model = SparseGPRegressor(random_state=0).fit(X, np.sin(2 * X[:, 1]))
    >>> int(RelevanceDisplay.from_estimator(model).relevance.argmax())
    1
    """

    relevance: HostArray
    feature_names: Sequence[str]
    max_features: int = 30

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        feature_names: Sequence[str] | None = None,
        max_features: int = 30,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Read the fitted length scales, and draw.

        Parameters
        ----------
        estimator : estimator
            A fitted ``SparseGPRegressor``, which may be nested. The bars are for the columns that
            it sees, after a pipeline's transformers.
        feature_names : sequence of str, default=None
            Those columns' names. ``None`` takes them from the estimator.
        max_features : int, default=30
            The most bars to draw.
        ax : matplotlib Axes, default=None
            Where to draw.
        **style : dict
            Passed to ``Axes.barh``.

        Returns
        -------
        display : RelevanceDisplay
            The drawn display.
        """
        check_integer("max_features", max_features, 1)
        inner = unwrap(estimator)
        covariance = model_of(inner).posterior.prior.covariance
        if not covariance.radial_leaves:
            raise ValueError(
                "The kernel has no length scales in the units of X. Use "
                "sklearn.inspection.permutation_importance."
            )
        names = inner_names(inner) if feature_names is None else list(feature_names)
        if len(names) != len(covariance.spread):
            raise ValueError(f"Give one name for each of {len(covariance.spread)} features.")
        relevance = np.full(len(names), np.nan)
        for leaf in covariance.radial_leaves:
            relevance[leaf.columns] = (covariance.spread / covariance.metric())[leaf.columns]
        return cls(relevance, names, max_features).plot(ax, **style)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        order = np.argsort(-self.relevance, kind="stable")[: self.max_features]
        values, places = self.relevance[order], -np.arange(len(order))
        self.bars_ = ax.barh(places, np.nan_to_num(values), **style)
        labels = ["no length scale" if np.isnan(value) else f"{value:.2g}" for value in values]
        ax.bar_label(self.bars_, labels, padding=3)
        ax.set_yticks(places, [self.feature_names[column] for column in order])
        ax.set_xlabel("spread of the column / its length scale")
        ax.margins(x=0.12)
