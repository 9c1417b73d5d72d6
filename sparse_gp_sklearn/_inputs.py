"""Tables in memory, memory maps and Dask collections: check them, and predict on their rows."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from ._data.columns import Schema, as_table
from ._execution.backend import HostArray
from ._execution.chunks import spans

#: The most rows, and numbers, that a thread reads from an array at a time.
PARTITION_ROWS = 2**16
_PARTITION_ELEMENTS = 2**21


def is_dask(X: Any) -> bool:
    """Whether X is a Dask array or DataFrame. Dask is imported only once one turns up."""
    return type(X).__module__.partition(".")[0] in ("dask", "dask_expr")


def is_mapped(X: Any) -> bool:
    """Whether X is a table on disk."""
    return isinstance(X, np.memmap) and X.ndim == 2 and X.size > 0


def partition_rows(X: HostArray) -> int:
    """The rows of a memory map to read at a time."""
    return min(PARTITION_ROWS, max(_PARTITION_ELEMENTS // X.shape[1], 1))


def check_beside_memory(others: dict[str, Any]) -> None:
    """Refuse Dask collections whose rows have no fixed order, for an X that is in memory."""
    if any(map(is_dask, others.values())):
        from ._execution import dask_partitions

        dask_partitions.check_beside_memory(**others)


def checked_table(estimator: Any, X: Any, reset: bool) -> Any:
    """X as a table, whose columns' names and number are recorded or checked."""
    if is_dask(X):
        from ._execution.dask_partitions import no_rows

        if X.ndim != 2:
            raise ValueError(
                f"X must have rows and columns, got a {X.ndim}-dimensional collection."
            )
        validate_data(estimator, no_rows(X), skip_check_array=True, reset=reset)
        return X
    table = X if is_mapped(X) else as_table(X)
    return validate_data(estimator, table, skip_check_array=True, reset=reset)


def in_memory(estimator: Any, X: Any, **others: Any) -> Any:
    """A checked table, for a result that needs all its rows in memory."""
    if is_dask(X):
        raise ValueError(
            "This result needs all the queries in memory, and X is a Dask collection. Pass "
            "X.compute(). Means and standard deviations from predict need no such step."
        )
    check_beside_memory(others)
    return checked_table(estimator, X, reset=False)


def _on_rows(
    schema: Schema, function: Callable[[HostArray], HostArray], shape: tuple[int, ...], X: Any
) -> Any:
    return function(schema.encode(X)) if X.shape[0] else np.empty((0, *shape))


def map_queries(
    estimator: Any, X: Any, function: Callable[[HostArray], HostArray], shape: tuple[int, ...]
) -> Any:
    """Apply a function that gives each encoded query a result of this shape.

    A memory map is read a slice at a time, and a Dask collection gives a lazy array.
    """
    X = checked_table(estimator, X, reset=False)
    on_rows = partial(_on_rows, estimator._schema, function, shape)
    if is_dask(X):
        from ._execution.dask_partitions import map_rows

        return map_rows(on_rows, X, shape)
    if not is_mapped(X):
        return on_rows(X)
    out = np.empty((len(X), *shape))
    for span in spans(len(X), partition_rows(X)):
        out[span] = on_rows(X[span])
    return out


def predict_beside(estimator: Any, X: Any, **others: Any) -> tuple[HostArray, dict[str, Any]]:
    """Predictions in memory, and per-row arguments in the same order."""
    if not is_dask(X):
        check_beside_memory(others)
        return estimator.predict(X), others
    from ._execution.dask_partitions import gather_with

    return gather_with(partial(_predict_block, copy(estimator).set_params(n_jobs=1)), X, **others)


def _predict_block(estimator: Any, X: Any) -> HostArray:
    return np.asarray(estimator.predict(X) if len(X) else [])
