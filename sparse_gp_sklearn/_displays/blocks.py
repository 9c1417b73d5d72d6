"""The blocks and pseudo-points, in two columns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._data.cell_values import Kind
from .._execution.backend import HostArray
from .._geometry import GAP, UNSEEN
from .._nesting import unwrap
from .base import Display, inner_names, model_of, position, some_rows
from .scales import Scale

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
        The rows, in two columns. A date is in days since 1970, a level is its position among the
        column's levels, and a gap among numbers is NaN.
    labels : ndarray of shape (n_rows,)
        The block of each, as an integer.
    inducing_points : ndarray of shape (n_inducing, 2)
        The pseudo-points, in the same columns.
    feature_names : pair of str, default=("x0", "x1")
        The labels of the axes.
    scales : pair, default=numbers
        Whether each column holds numbers, dates or levels, as ``from_estimator`` finds it.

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
    scales: tuple[Scale, Scale] = (Scale(), Scale())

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
            A fitted ``SparseGPRegressor`` or ``SparseGPClassifier``, which may be nested. The
            picture is of the columns that it sees, after a pipeline's transformers, and of the
            first target's or class's model.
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
        schema = inner.estimator._schema
        across, up = (Scale(schema.kinds[c], schema.levels[c]) for c in (a, b))
        no_value = [UNSEEN if scale.kind is Kind.CATEGORY else GAP for scale in (across, up)]
        points, Z = (
            np.where(R[:, [a, b]] == no_value, np.nan, R[:, [a, b]])
            for R in (rows[shown], model.posterior.prior.Z)
        )
        titles = across.named(names[a]), up.named(names[b])
        return cls(points, labels, Z, titles, (across, up)).plot(ax, **style)

    def _places(self, points: HostArray) -> list[HostArray]:
        return [scale.strewn(points[:, c], seed=c) for c, scale in enumerate(self.scales)]

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        # Blocks with close numbers are often neighbours, and so are the map's similar colours.
        colours = 7 * self.labels % _COLOURS
        size = min(_INK / len(colours), _LARGEST)
        usual = {"s": size, "linewidths": 0, "cmap": "tab20", "vmin": 0, "vmax": _COLOURS}
        self.scatter_ = ax.scatter(*self._places(self.points), c=colours, **usual | style)
        self.inducing_ = None
        if len(self.inducing_points):
            self.inducing_ = ax.scatter(
                *self._places(self.inducing_points),
                marker="+",
                color="black",
                s=30,
                label="pseudo-points",
            )
            ax.legend(loc="upper right")
        for axis, scale, name in zip(
            (ax.xaxis, ax.yaxis), self.scales, self.feature_names, strict=True
        ):
            scale.label(axis, name)
