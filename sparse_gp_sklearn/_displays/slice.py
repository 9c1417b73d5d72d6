"""The prediction along one column."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_consistent_length

from .._execution.backend import HostArray
from .._model.model import Model
from .._nesting import unwrap
from .._quantiles import predict_interval
from .._validation import check_integer
from .base import Display, default_names, position, some_rows

#: More points than this would hide the band.
_MOST_ROWS = 2000


def _typical(column: Any) -> Any:
    """The middle value of a numeric column, or else the most frequent one."""
    if column.dtype.kind in "fiu":
        return np.nanquantile(np.asarray(column, dtype=float), 0.5, method="lower")
    return column.mode().iloc[0]


def _line(X: Any, names: list[Any], values: dict[int, Any], n: int) -> Any:
    """n rows of the type of X, with given values in some columns and typical ones elsewhere."""
    if isinstance(X, np.ndarray):
        columns = [values[c] if c in values else _typical(X[:, c]) for c in range(len(names))]
        return np.column_stack(np.broadcast_arrays(*columns))
    rows = X.iloc[[0] * n].reset_index(drop=True)
    for c, name in enumerate(names):
        rows[name] = values[c] if c in values else _typical(X[name])
        if X[name].dtype.kind not in "fiu":
            rows[name] = rows[name].astype(X[name].dtype)
    return rows


def _pseudo_points(estimator: Any, rows: Any, grid: HostArray) -> HostArray:
    """Their places on the grid, if it reaches the regressor as one increasing column."""
    inner = unwrap(estimator)
    if isinstance(model := getattr(inner.estimator, "_model", None), Model):
        seen = np.asarray(inner.transform(rows), dtype=float)
        moving = np.flatnonzero(np.ptp(seen, axis=0))
        if len(moving) == 1 and np.all(np.diff(seen[:, moving[0]]) > 0):
            Z = model.posterior.prior.Z[:, moving[0]]
            places = np.interp(Z, seen[:, moving[0]], grid, left=np.nan, right=np.nan)
            return np.asarray(places[~np.isnan(places)])
    return grid[:0]


@dataclass(eq=False)
class SliceDisplay(Display):
    """The prediction and its interval along one column, with the others held.

    Parameters
    ----------
    grid, prediction, low, high : ndarray of shape (n_points,)
        The column's values, and the prediction and the ends of the interval at each.
    coverage : float, default=0.95
        The interval's probability.
    feature_name : str, default="x0"
        The label of the horizontal axis.
    rows : ndarray of shape (n_rows, 2), default=None
        The column's value and the target, for observations to draw.
    inducing_points : ndarray of shape (n_inducing,), default=None
        The column's value at each pseudo-point, to mark on the axis.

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
            Any that :func:`~sparse_gp_sklearn.predict_interval` takes.
        X : array-like or pandas DataFrame of shape (n_samples, n_features)
            Rows that give the column's range, and the other columns' medians or modes.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Targets to draw. With several columns they scatter about the slice by more than noise.
        feature : int or str, default=0
            The column that varies.
        at : dict, default=None
            Values at which to hold other columns, by position or name.
        grid : int or array-like, default=200
            The number of points across the column's range, or the points.
        coverage : float, default=0.95
            The interval's probability.
        target : int, default=0
            Which of several targets to draw.
        ax : matplotlib Axes, default=None
            Where to draw.
        **style : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        display : SliceDisplay
            The drawn display.
        """
        is_frame = hasattr(X, "iloc")
        X = X if is_frame else check_array(X, ensure_all_finite="allow-nan")
        names = list(X.columns) if is_frame else default_names(X.shape[1])
        column = position(feature, names)
        x = np.asarray(X.iloc[:, column] if is_frame else X[:, column], dtype=float)
        if np.ndim(grid) == 0:
            check_integer("grid", grid, 2)
            grid = np.linspace(np.nanmin(x), np.nanmax(x), int(np.asarray(grid)))
        points = np.sort(np.asarray(grid, dtype=float).ravel())
        held = {position(name, names): value for name, value in (at or {}).items()}
        line = _line(X, names, held | {column: points}, len(points))

        ends = predict_interval(estimator, line, coverage)
        curves = np.reshape([estimator.predict(line), *ends], (3, len(points), -1))
        if target not in range(curves.shape[-1]):
            raise ValueError(f"target must be a position below {curves.shape[-1]}, got {target!r}.")
        rows = None
        if y is not None:
            check_consistent_length(x, y)
            values = np.asarray(y, dtype=float).reshape(len(x), -1)[:, target]
            rows = np.column_stack([x, values])[some_rows(len(x), _MOST_ROWS)]
        middle, low, high = curves[..., target]
        Z = _pseudo_points(estimator, line, points)
        return cls(points, middle, low, high, coverage, str(names[column]), rows, Z).plot(
            ax, **style
        )

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        (self.line_,) = ax.plot(self.grid, self.prediction, **{"label": "prediction"} | style)
        colour, label = self.line_.get_color(), f"{100 * self.coverage:g}% interval"
        self.band_ = ax.fill_between(
            self.grid, self.low, self.high, color=colour, alpha=0.25, linewidth=0, label=label
        )
        self.scatter_ = self.rug_ = None
        if self.rows is not None:
            self.scatter_ = ax.scatter(
                *self.rows.T, s=8, color="0.3", alpha=0.5, linewidth=0, label="observations"
            )
        if (Z := self.inducing_points) is not None and len(Z):
            (self.rug_,) = ax.plot(
                Z,
                np.full(len(Z), 0.02),
                "|",
                color="C3",
                transform=ax.get_xaxis_transform(),
                label="pseudo-points",
            )
        ax.set(xlabel=self.feature_name, ylabel="target")
        ax.legend(loc="best", borderaxespad=1.3)  # clear of the pseudo-points
