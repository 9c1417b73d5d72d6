"""The prediction along one column."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils import check_array, check_consistent_length

from .._base import SparseGP
from .._data.cell_values import Kind
from .._execution.backend import HostArray
from .._nesting import Unwrapped, unwrap
from .bands import curves, view
from .base import Display, model_of, some_rows
from .lines import line_through
from .scales import PLAIN, Scale

#: More points than this would hide the band.
_MOST_ROWS = 2000
#: Observations may make the picture this many times as wide as the grid, and no more.
_WIDER = 5.0


def _pseudo_points(inner: Unwrapped, rows: Any, target: int, grid: HostArray) -> HostArray:
    """Their places on the grid, if it reaches the estimator as one increasing column."""
    if isinstance(inner.estimator, SparseGP):
        seen = inner.estimator._queries(rows)
        moving = np.flatnonzero(np.ptp(seen, axis=0))
        if len(moving) == 1 and np.all(np.diff(seen[:, moving[0]]) > 0):
            Z = model_of(inner, target).posterior.prior.Z[:, moving[0]]
            places = np.interp(Z, seen[:, moving[0]], grid, left=np.nan, right=np.nan)
            return np.asarray(places[~np.isnan(places)])
    return grid[:0]


def _targets(estimator: Any, y: Any, target: int) -> tuple[HostArray | None, str]:
    """The heights of the observations, and the name of their axis."""
    if is_classifier(estimator):
        label = estimator.classes_[target + (len(estimator.classes_) == 2)]
        return y if y is None else 1.0 * (np.ravel(y) == label), f"probability of {label}"
    if y is None:
        return None, "target"
    values = check_array(y, ensure_2d=False, dtype=float, ensure_all_finite="allow-nan")
    name = list(y.columns)[target] if hasattr(y, "columns") else getattr(y, "name", None)
    return values.reshape(len(values), -1)[:, target], str(name or "target")


@dataclass(eq=False)
class SliceDisplay(Display):
    """The prediction and its interval along one column, with the others held.

    For the classifier they are of a class's probability. Where the interval explodes, it leaves
    the picture.

    Parameters
    ----------
    grid, prediction, low, high : ndarray of shape (n_points,)
        The column's values, and the prediction and the ends of the interval at each. The
        values may be numbers, dates, or the levels of a category in an array of objects.
    coverage : float, default=0.95
        The interval's probability.
    feature_name : str, default="x0"
        The label of the horizontal axis.
    rows : ndarray of shape (n_rows, 2), default=None
        The column's value and the target, for observations to draw. A date is in days since 1970,
        and a level is its position in ``grid``.
    inducing_points : ndarray of shape (n_inducing,), default=None
        The column's value at each pseudo-point, to mark on the axis.
    target_name : str, default="target"
        The label of the vertical axis.

    Attributes
    ----------
    line_, band_, scatter_, rug_ : matplotlib Artist or None
        The prediction, the interval, the observations and the pseudo-points.
    ax_, figure_ : matplotlib Axes and Figure
        Where they are.

    Examples
    --------
    >>> import numpy as np
    >>> from sparse_gp_sklearn import SparseGPRegressor
    >>> from sparse_gp_sklearn.plotting import SliceDisplay
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> display = SliceDisplay.from_estimator(SparseGPRegressor().fit(X, y), X, y)
    >>> display.prediction.max().round(2)
    np.float64(1.0)
    """

    grid: HostArray
    prediction: HostArray
    low: HostArray
    high: HostArray
    coverage: float = 0.95
    feature_name: str = "x0"
    rows: HostArray | None = None
    inducing_points: HostArray | None = None
    target_name: str = "target"

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike | None = None,
        *,
        feature: int | str = 0,
        at: Mapping[int | str, Any] | None = None,
        grid: int | ArrayLike = 200,
        coverage: float = 0.95,
        target: int = 0,
        ax: Any = None,
        **style: Any,
    ) -> Self:
        """Predict along a column, and draw.

        Parameters
        ----------
        estimator : estimator
            Any that :func:`~sparse_gp_sklearn.predict_interval` takes, or a ``SparseGPClassifier``,
            which may be nested.
        X : array-like or DataFrame of shape (n_samples, n_features)
            Rows that give the column's range, and the other columns' medians or modes.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Targets to draw. With several columns they scatter about the slice by more than noise.
        feature : int or str, default=0
            The column that varies.
        at : dict, default=None
            Values at which to hold other columns, by position or name.
        grid : int or array-like, default=200
            The number of points across the column's range, or the points. A category shows
            at most its 30 most frequent levels, unless they are given.
        coverage : float, default=0.95
            The interval's probability.
        target : int, default=0
            The position of the target to draw, or of the class if there are more than two. Of two
            classes, the second is drawn.
        ax : matplotlib Axes, default=None
            Where to draw.
        **style : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        display : SliceDisplay
            The drawn display.
        """
        inner = unwrap(estimator)
        line = line_through(inner, X, feature, at or {}, grid)
        queries = inner.transform(line.queries)
        found = curves(inner, queries, coverage)
        if target not in range(found.shape[-1]):
            raise ValueError(f"target must be a position below {found.shape[-1]}, got {target!r}.")
        heights, target_name = _targets(inner.estimator, y, target)
        rows = None
        if heights is not None:
            check_consistent_length(line.of_rows, heights)
            rows = np.column_stack([line.of_rows, heights])[some_rows(len(heights), _MOST_ROWS)]
        scale, name = line.scale, line.scale.named(line.name)
        if scale.kind is Kind.CATEGORY:
            points, Z = np.fromiter(scale.levels, object), line.places[:0]
        else:
            points = scale.values(line.places)
            Z = _pseudo_points(inner, queries, target, line.places)
        middle, low, high = found[..., target]
        return cls(points, middle, low, high, coverage, name, rows, Z, target_name).plot(
            ax, **style
        )

    def _draw_band(self, ax: Any, style: dict[str, Any]) -> Scale:
        grid, label = np.asarray(self.grid), f"{100 * self.coverage:g}% interval"
        if grid.dtype.kind not in "OU":
            (self.line_,) = ax.plot(grid, self.prediction, **{"label": "prediction"} | style)
            shade = {"color": self.line_.get_color(), "alpha": 0.25, "label": label}
            self.band_ = ax.fill_between(grid, self.low, self.high, linewidth=0, **shade)
            return Scale(Kind.DATE if grid.dtype.kind == "M" else Kind.NUMBER)
        # Nothing lies between two levels, so nothing joins them.
        places, usual = np.arange(len(grid)), {"label": "prediction", "marker": "o"}
        (self.line_,) = ax.plot(places, self.prediction, **usual | style)
        self.line_.set_linestyle("none")
        shade = {"color": self.line_.get_color(), "alpha": 0.25, "label": label}
        self.band_ = ax.bar(places, self.high - self.low, 0.7, self.low, **shade)
        for bar in self.band_:
            bar.sticky_edges.y.clear()
        return Scale(Kind.CATEGORY, grid.tolist())

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        scale, heights = self._draw_band(ax, style), np.zeros(0)
        self.scatter_ = self.rug_ = None
        if self.rows is not None:
            places, heights = np.transpose(self.rows)
            faint = {"s": 8, "color": "0.3", "alpha": 0.4, "linewidth": 0}
            across = ax.get_xlim()
            self.scatter_ = ax.scatter(scale.strewn(places), heights, label="observations", **faint)
            if np.ptp(ax.get_xlim()) > _WIDER * np.ptp(across):
                ax.set_xlim(across)
        if (Z := self.inducing_points) is not None and len(Z):
            (self.rug_,) = ax.plot(
                scale.values(Z),
                np.full(len(Z), 0.02),
                "|",
                color="C3",
                transform=ax.get_xaxis_transform(),
                label="pseudo-points",
            )
        least, most = view(np.asarray(self.low), np.asarray(self.high), heights)
        drawn = np.concatenate([self.low, self.high, heights])
        if np.any((drawn < least) | (drawn > most)):
            ends = np.clip([np.nanmin(drawn), np.nanmax(drawn)], least, most)
            ax.set_ylim(ends + np.ptp(ends) * np.array([-0.05, 0.05]))
        scale.label(ax.xaxis, self.feature_name)
        ax.set_ylabel(self.target_name, **PLAIN)
        ax.legend(loc="best", borderaxespad=1.3)  # clear of the pseudo-points
