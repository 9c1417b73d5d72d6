"""Measure forecasts against their targets, on a table of any kind and in bounded memory."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_consistent_length

from ._data.arguments import per_row
from ._execution.backend import HostArray
from ._forecast import Forecast
from ._inputs import check_beside_memory, is_dask
from ._nesting import Unwrapped

#: Gives each query's targets a value, or several on leading axes.
Measure = Callable[[Forecast, HostArray], HostArray]


def _targets(y: Any) -> HostArray:
    """One column a target. Each of several may have gaps."""
    finite = "allow-nan" if np.shape(y)[1:] > (1,) else True
    array = check_array(
        y, ensure_2d=False, dtype=np.float64, ensure_all_finite=finite, input_name="y_true"
    )
    return np.reshape(array, (len(array), -1))


def _on_piece(
    measure: Measure, summary: Callable[..., Any], inner: Unwrapped, piece: tuple[int, Any]
) -> list[Any]:
    rows, y, sample_weight = (piece[1][name] for name in ("X", "y", "sample_weight"))
    if getattr(rows, "shape", ())[:1] == (0,):
        return []
    y = _targets(y)
    check_consistent_length(rows, y)
    weight, results = per_row("sample_weight", sample_weight, len(y), 1.0), []
    for span, found in inner.forecasts(rows):
        if found.shape[1] != y.shape[1]:
            raise ValueError(
                f"y_true has {y.shape[1]} target(s). Give the {found.shape[1]} that are predicted."
            )
        missing = np.isnan(y[span])
        # Transformers refuse NaN, so a value that they can take stands in.
        filled = np.where(missing, found.centre, y[span]) if missing.any() else y[span]
        with np.errstate(all="ignore"):
            values = measure(found, filled)
        # A row of weight zero may score minus infinity.
        counts = weight[span, None] * ~missing
        results.append(summary(values[..., counts > 0], counts[counts > 0]))
    return results


def measured(
    measure: Measure,
    summary: Callable[[HostArray, HostArray], Any],
    inner: Unwrapped,
    X: Any,
    y: Any,
    sample_weight: Any = None,
) -> list[Any]:
    """For each slice of the rows, ``summary(values, weights)`` of the targets that count."""
    given = {"X": inner.transform(X), "y": y, "sample_weight": sample_weight}
    if is_dask(given["X"]):
        from ._execution.dask_partitions import partitions_of

        on_piece = partial(_on_piece, measure, summary, inner.on_one_thread())
        results: list[Any] = partitions_of(**given).map(on_piece).reduce(add)
    else:
        check_beside_memory(given)
        results = _on_piece(measure, summary, inner, (0, given))
    if not results:
        raise ValueError("X is empty. Give at least one row.")
    return results


def _sums(values: HostArray, weights: HostArray) -> tuple[float, float]:
    return float(np.sum(values * weights)), float(weights.sum())


def mean_score(measure: Measure, inner: Unwrapped, X: Any, y: Any, sample_weight: Any) -> float:
    """The weighted mean over the rows and targets that have values."""
    total, weight = np.sum(measured(measure, _sums, inner, X, y, sample_weight), axis=0)
    if not weight:
        raise ValueError(
            "Every sample weight is zero, or every target is NaN. At least one must count."
        )
    return float(total / weight)
