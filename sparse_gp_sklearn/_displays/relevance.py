"""How much each column matters to the predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._execution.backend import HostArray
from .._nesting import unwrap
from .._validation import check_integer
from .base import Display, inner_names
from .scales import PLAIN, shortened

#: In inches: the height of a bar with its name, and of the axis below the bars.
_BAR, _AXIS = 0.2, 0.7


@dataclass(eq=False)
class RelevanceDisplay(Display):
    """The estimator's ``feature_importances_``, as sorted bars.

    A bar is a column's share of the change in the predictions when columns are shuffled. Columns
    that carry the same information may divide their share in any way.

    Parameters
    ----------
    relevance : ndarray of shape (n_features,)
        The shares.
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
        """Measure the importances, and draw.

        Parameters
        ----------
        estimator : estimator
            A fitted ``SparseGPRegressor`` or ``SparseGPClassifier``, which may be nested. The bars
            are for the columns that it sees, after a pipeline's transformers.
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
        if not hasattr(type(inner.estimator), "feature_importances_"):
            raise TypeError(
                "This display needs a SparseGPRegressor, or another estimator with "
                f"feature_importances_, got {inner.estimator!r:.80}."
            )
        names = inner_names(inner) if feature_names is None else list(feature_names)
        if len(names) != inner.estimator.n_features_in_:
            raise ValueError(
                f"Give one name for each of {inner.estimator.n_features_in_} features."
            )
        return cls(inner.estimator.feature_importances_, names, max_features).plot(ax, **style)

    def _least_height(self) -> float:
        return _AXIS + _BAR * min(len(self.relevance), self.max_features)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        order = np.argsort(-self.relevance, kind="stable")[: self.max_features]
        values, places = np.nan_to_num(self.relevance[order]), -np.arange(len(order))
        self.bars_ = ax.barh(places, values, **style)
        ax.bar_label(self.bars_, [f"{value:.1%}" for value in values], padding=3)
        ax.set_yticks(places, [shortened(self.feature_names[c]) for c in order], **PLAIN)
        ax.set_xlabel("share of the effect on the predictions")
        ax.margins(x=0.15, y=0.02)
