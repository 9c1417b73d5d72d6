"""Read an estimator's arguments: tables in memory, memory maps or Dask collections."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from ._data.arguments import block_codes
from ._data.columns import Schema, as_table
from ._data.rows import Observations
from ._data.shards import Source, read_shard, survey
from ._execution.backend import HostArray
from ._execution.chunks import Engine, spans
from ._execution.partitions import Partitions, Resident, Streamed
from ._search.settings import Settings
from ._validation import MAX_COLUMNS, check_limit

#: The search's sample, in all and for each pseudo-point: more rows than any of its stages takes.
SAMPLE_ROWS = 2**17
_SAMPLE_EACH = 128
#: The most rows, and numbers, that a thread reads from an array at a time.
PARTITION_ROWS = 2**16
_PARTITION_ELEMENTS = 2**21


def is_dask(X: Any) -> bool:
    """Whether X is a Dask array or DataFrame. Dask is imported only once one turns up."""
    return type(X).__module__.partition(".")[0] in ("dask", "dask_expr")


def _is_mapped(X: Any) -> bool:
    return isinstance(X, np.memmap) and X.ndim == 2 and X.size > 0


def _partition_rows(X: HostArray) -> int:
    return min(PARTITION_ROWS, _PARTITION_ELEMENTS // X.shape[1])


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
    table = X if _is_mapped(X) else as_table(X)
    return validate_data(estimator, table, skip_check_array=True, reset=reset)


class Arguments:
    """The arguments of ``fit``, with the schema of X.

    A model that keeps no rows searches on a sample of large data. That sample is the same in
    memory as on disk, so that the model is too.
    """

    def __init__(self, estimator: Any, settings: Settings, engine: Engine, **given: Any) -> None:
        X = checked_table(estimator, given["X"], reset=True)
        if given["y"] is None:
            raise ValueError(
                f"This {type(estimator).__name__} estimator requires y to be passed, but the target y is None."
            )
        if settings.kernel is None:
            check_limit(
                "The number of columns",
                X.shape[1],
                MAX_COLUMNS,
                "Select some, or reduce them by PCA.",
            )
        self._settings, self._engine, self._given = settings, engine, given | {"X": X}
        learn = partial(_learn, settings.categorical_features, settings.kernel is not None)
        #: Numbered pieces of the arguments, unless they are read at once.
        self._pieces: Partitions | None = None
        if is_dask(X):
            self._pieces = _dask_pieces(settings, self._given)
            schema = self._pieces.map(learn).reduce(Schema.union)
        else:
            check_beside_memory(given)
            schema = learn(
                (
                    0,
                    {
                        "X": X[:1]
                        if _is_mapped(X)
                        and X.dtype.kind in "biuf"
                        and isinstance(settings.categorical_features, str)
                        else X
                    },
                )
            )
            if _is_mapped(X) and self._is_sampled(len(X)):
                self._pieces = _slices(self._given, engine)
        if schema is None:
            raise ValueError("X is empty. Give at least one row.")
        self.schema: Schema = schema

    @property
    def _sample_size(self) -> int:
        return max(
            SAMPLE_ROWS, _SAMPLE_EACH * self._settings.inducing_count(SAMPLE_ROWS, default=0)
        )

    def _is_sampled(self, n_rows: int) -> bool:
        return (
            self._settings.resolve_prediction(n_rows) == "inducing" and n_rows > self._sample_size
        )

    def reduce(
        self, function: Callable[[dict[str, Any]], Any], combine: Callable[[Any, Any], Any]
    ) -> Any:
        """Combine a function's results on the pieces of the arguments."""
        if self._pieces is None:
            return function(self._given)
        return self._pieces.map(partial(_on_piece, function)).reduce(combine)

    def read(self, read_y: Callable[[Any, int], HostArray], seed: int) -> Source:
        """The merged observations. ``read_y`` may have to be pickled."""
        given, read = self._given, partial(read_shard, self.schema, read_y)
        if self._pieces is not None:
            return survey(self._pieces.map(read).keep(), self._sample_size, seed)
        n = given["X"].shape[0]
        data = Observations.checked(
            **given | {"X": self.schema.encode(given["X"]), "y": read_y(given["y"], n)}
        )
        # A partitioner that can see all the rows at once cuts better blocks.
        if self._is_sampled(n) and (
            data.labels is not None or self._settings.resolve(n).block_size == 1
        ):
            whole = Resident([data], self._engine).map(_merged).keep()
            return survey(whole, self._sample_size, seed)
        return Source(merged(data))


def merged(data: Observations) -> Observations:
    """Merged observations, of which there must be some."""
    if not data.weight.any():
        raise ValueError("Every sample weight is zero. At least one must be non-zero.")
    return data.merged().renumbered()


def _merged(data: Observations) -> Observations:
    return replace(merged(data), block_names=None)


def _on_piece(function: Callable[[dict[str, Any]], Any], piece: tuple[int, dict[str, Any]]) -> Any:
    return function(piece[1]) if len(piece[1]["X"]) else None


def _learn(
    categorical_features: Any, plain: bool, piece: tuple[int, dict[str, Any]]
) -> Schema | None:
    X = piece[1]["X"]
    return Schema.learn(X, categorical_features, plain) if X.shape[0] else None


def _slices(given: dict[str, Any], engine: Engine) -> Partitions:
    """Arrays in pieces, of which each holds only whole blocks of the user's."""
    n, most = len(given["X"]), _partition_rows(given["X"])
    arrays = {k: np.asanyarray(v) for k, v in given.items() if not (v is None or np.isscalar(v))}
    for name, array in arrays.items():
        if array.shape[:1] != (n,):
            raise ValueError(f"{name} has shape {array.shape}. Give one row for each of {n} rows.")
    indices: list[Any] = spans(n, most)
    if given.get("blocks") is not None:
        codes = block_codes(given["blocks"], n)
        order = np.argsort(codes, kind="stable")
        edges = np.unique(np.append(np.searchsorted(codes[order], codes[order[::most]]), n))
        indices = [np.sort(order[start:stop]) for start, stop in pairwise(edges)]

    def piece(number: int) -> tuple[int, dict[str, Any]]:
        return number, given | {name: array[indices[number]] for name, array in arrays.items()}

    return Streamed.over(range(len(indices)), engine).map(piece)


def _dask_pieces(settings: Settings, given: dict[str, Any]) -> Partitions:
    from ._execution.dask_partitions import partitions_of

    if settings.prediction != "inducing":
        raise ValueError(
            f"prediction={settings.prediction!r} needs all the rows in one process, and X is a "
            "Dask collection. Use prediction='inducing' or 'auto', or pass X.compute()."
        )
    if settings.device is not None:
        raise ValueError(
            f"device={settings.device!r} cannot fit a Dask collection, whose workers compute with "
            "NumPy. Use device=None, or pass an array or a memory map."
        )
    return partitions_of(**given).keep()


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
    X, on_rows = (
        checked_table(estimator, X, reset=False),
        partial(_on_rows, estimator._schema, function, shape),
    )
    if is_dask(X):
        from ._execution.dask_partitions import map_rows

        return map_rows(on_rows, X, shape)
    if not _is_mapped(X):
        return on_rows(X)
    out = np.empty((len(X), *shape))
    for span in spans(len(X), _partition_rows(X)):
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
