"""The blocks and pseudo-points, in two columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._execution.backend import HostArray
from .._nesting import unwrap
from .base import Display, inner_names, model_of, position, some_rows

#: More points than this only slow the drawing.
_MOST_ROWS = 50_000
#: The area of all points together, and the largest of one, in points squared.
_INK, _LARGEST = 60_000, 25
#: The colours of the ``tab20`` map.
_COLOURS = 20


@dataclass(eq=False)
class BlocksDisplay(Display):
    """Rows coloured by their block, with the pseudo-points. Colours repeat.

    Parameters
    ----------
    points : ndarray of shape (n_rows, 2)
        The rows, in two columns.
    labels : ndarray of shape (n_rows,)
        The block of each, as an integer.
    inducing_points : ndarray of shape (n_inducing, 2)
        The pseudo-points, in the same columns.
    feature_names : pair of str, default=("x0", "x1")
        The labels of the axes.

    Attributes
    ----------
    scatter_, inducing_ : matplotlib Artist or None
        The rows and the pseudo-points.
    ax_, figure_ : matplotlib Axes and Figure
        Where they are.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_gp_sklearn import SparseGPRegressor
    >>> from sparse_gp_sklearn.plotting import BlocksDisplay
    >>> X = np.random.default_rng(0).uniform(size=(100, 2))
    >>> model = SparseGPRegressor(n_inducing=8, block_size=25, optimizer=None).fit(X, X.sum(1))
    >>> np.bincount(BlocksDisplay.from_estimator(model).labels)
    array([25, 25, 25, 25])
    """

    points: HostArray
    labels: HostArray
    inducing_points: HostArray
    feature_names: tuple[str, str] = ("x0", "x1")

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike | None = None,
        *,
        features: tuple[int | str, int | str] = (0, 1),
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Find the rows' blocks, and draw.

        Parameters
        ----------
        estimator : estimator
            A fitted ``SparseGPRegressor``, which may be nested. The picture is of the columns
            that it sees, after a pipeline's transformers.
        X : array-like of shape (n_samples, n_features), default=None
            The rows to draw. ``None`` takes the training rows, which only a local model keeps.
        features : pair of int or str, default=(0, 1)
            The two columns.
        ax : matplotlib Axes, default=None
            Where to draw.
        **style : dict
            Passed to ``Axes.scatter``.

        Returns
        -------
        display : BlocksDisplay
            The drawn display.
        """
        inner = unwrap(estimator)
        model, names = model_of(inner), inner_names(inner)
        if len(names) < 2 or np.shape(features) != (2,):
            raise ValueError("BlocksDisplay draws two features. For one, use SliceDisplay.")
        a, b = (position(feature, names) for feature in features)
        if not model.rows.size and (X is None or model.partition is None):
            raise ValueError(
                "A model with prediction='inducing' keeps no rows. "
                + ("Pass X." if model.partition else "This one has no partitioner to draw either.")
            )
        rows = model.rows.X if X is None else inner.estimator._queries(inner.transform(X))
        shown = some_rows(len(rows), _MOST_ROWS)
        labels = model.labels[shown] if X is None else model.blocks_of(rows[shown])
        Z = model.posterior.prior.Z
        return cls(rows[shown][:, [a, b]], labels, Z[:, [a, b]], (names[a], names[b])).plot(
            ax, **style
        )

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        # Blocks with close numbers are often neighbours, and so are the map's similar colours.
        colours = 7 * self.labels % _COLOURS
        size = min(_INK / len(colours), _LARGEST)
        usual = {"s": size, "linewidths": 0, "cmap": "tab20", "vmin": 0, "vmax": _COLOURS}
        self.scatter_, self.inducing_ = ax.scatter(*self.points.T, c=colours, **usual | style), None
        if len(self.inducing_points):
            self.inducing_ = ax.scatter(
                *self.inducing_points.T, marker="+", color="black", s=30, label="pseudo-points"
            )
            ax.legend(loc="upper right")
        ax.set(xlabel=self.feature_names[0], ylabel=self.feature_names[1])
