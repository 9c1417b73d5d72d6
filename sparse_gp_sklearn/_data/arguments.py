"""Read the arguments that give each row a value: targets, labels, weights and blocks."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .._execution.backend import HostArray
from .cell_values import Kind
from .cells import Cells, WrongKindError, as_array, columns_of, is_frame, names_of


def _read_y(y: Any, n: int) -> Any:
    """A DataFrame, or an array of one or two dimensions, with n rows."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if issparse(y):
        raise TypeError("Sparse data was passed for y, but dense data is required. Use .toarray().")
    table: Any = y if is_frame(y) else as_array(y)
    if len(table.shape) not in (1, 2) or 0 in table.shape[1:]:
        raise ValueError(
            f"y should be a 1d array, or have one column for each target, got shape {table.shape}."
        )
    if table.shape[0] != n:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {[n, table.shape[0]]}. "
            "Give y one row for each row of X."
        )
    return table


def _numbers(cells: Cells, name: str, remedy: str) -> HostArray:
    """Finite numbers, and NaN for gaps."""
    try:
        numbers = cells.numbers(Kind.NUMBER, name)
    except WrongKindError as error:
        raise ValueError(f"{name} must hold numbers, but holds {error}. {remedy}") from None
    if np.isinf(numbers).any():
        raise ValueError(f"{name} contains infinity. Replace those values, or drop their rows.")
    return numbers


def _refuse_missing(missing: HostArray, name: str) -> None:
    if missing.any():
        raise ValueError(
            f"{name} contains NaN or another missing value (None, NA, NaT or a masked cell) in "
            f"{missing.sum()} of {len(missing)} rows, first at position {missing.argmax()}. Fill "
            "or drop those rows."
        )


def read_targets(y: Any, n: int, missing_ok: bool = False, empty_ok: bool = False) -> HostArray:
    """Regression targets, of shape (n, targets).

    With ``missing_ok``, each of several targets may be missing in some rows, where it is NaN.
    With ``empty_ok`` too, it may be missing in all of them.
    """
    table = _read_y(y, n)
    table = table if len(table.shape) == 2 else table[:, None]
    out, names = np.empty(table.shape), names_of(table)
    several = out.shape[1] > 1
    remedy = "Convert dates and durations to numbers, such as days, and use a classifier for text."
    for c, cells in enumerate(columns_of(table)):
        name = f"y's column {names[c] if names else c!r}" if several else "y"
        out[:, c] = _numbers(cells, name, remedy)
        missing = np.isnan(out[:, c])
        if several and missing.all() and not empty_ok:
            raise ValueError(f"{name} contains NaN or another missing value in every row. Drop it.")
        if not (several and missing_ok):
            _refuse_missing(missing, name)
    return out


def read_labels(y: Any, n: int) -> HostArray:
    """Class labels, of shape (n,) and in the user's own type."""
    table = as_array(_read_y(y, n))
    _refuse_missing(Cells(table.ravel()).missing(), "y")
    labels: HostArray = column_or_1d(np.asarray(y) if isinstance(y, list) else table, warn=True)
    assert_all_finite(labels, input_name="y")
    try:
        check_classification_targets(labels)
    except TypeError as error:
        raise ValueError(f"y must hold labels of one type, text or integers: {error}") from None
    return labels


def per_row(name: str, values: ArrayLike | None, n: int, default: float) -> HostArray:
    """Check a non-negative number for each row, or one for all."""
    array = as_array(default if values is None else values)
    if array.shape not in ((), (n,)):
        raise ValueError(f"{name} has shape {array.shape}. Give one value for each of {n} rows.")
    numbers = _numbers(Cells(array.ravel()), name, "Convert it to numbers.")
    _refuse_missing(np.isnan(numbers), name)
    if (numbers < 0).any():
        raise ValueError(f"Negative values in {name}. Every value must be zero or more.")
    return np.broadcast_to(numbers, n)


def check_weight(weight: HostArray) -> None:
    """Refuse rows of which none counts."""
    if not weight.any():
        raise ValueError("Every sample weight is zero. At least one must be non-zero.")


def block_codes(blocks: ArrayLike, n: int) -> HostArray:
    """Check a label of any type for each row, and turn them into integers."""
    labels = as_array(blocks)
    if labels.shape not in ((n,), (n, 1)):
        raise ValueError(f"blocks has shape {labels.shape}. Give one label for each of {n} rows.")
    advice = "blocks must hold labels of one type, with none missing. Fill or drop those rows."
    try:
        distinct, codes = np.unique(labels.ravel(), return_inverse=True)
    except TypeError as error:
        raise ValueError(advice) from error
    if Cells(distinct).missing().any():
        raise ValueError(advice)
    return codes
