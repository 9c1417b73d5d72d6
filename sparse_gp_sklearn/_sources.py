"""Read the arguments of ``fit`` into observations: at once, or in shards if they are large."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ._data.arguments import block_codes
from ._data.columns import Schema
from ._data.shards import Given, Piece, Source, merged, observations, read_shard, survey
from ._execution.backend import HostArray
from ._execution.chunks import Engine, spans
from ._execution.partitions import Combine, Partitions, Resident, Streamed
from ._inputs import check_beside_memory, checked_table, is_dask, is_mapped, partition_rows
from ._search.settings import Settings
from ._validation import MAX_COLUMNS, check_limit

#: The search's sample, in all and for each pseudo-point: more rows than any of its stages takes.
SAMPLE_ROWS = 2**17
_SAMPLE_EACH = 128


class Arguments:
    """The arguments of ``fit``, with the schema of X.

    A model that keeps no rows searches on a sample of large data. That sample is the same in
    memory as on disk, so that the model is too.
    """

    def __init__(self, estimator: Any, settings: Settings, engine: Engine, **given: Any) -> None:
        X = given["X"] = checked_table(estimator, given["X"], reset=True)
        if given["y"] is None:
            raise ValueError(
                f"This {type(estimator).__name__} estimator requires y to be passed, but the "
                "target y is None."
            )
        if settings.kernel is None:
            advice = "Select some, or reduce them by PCA."
            check_limit("The number of columns", X.shape[1], MAX_COLUMNS, advice)
        self._settings, self._engine, self._given = settings, engine, given
        #: Numbered pieces of the arguments, unless they are read at once.
        self._pieces: Partitions | None = None
        if is_dask(X):
            self._pieces = _dask_pieces(settings, given)
        else:
            check_beside_memory(given)
            if is_mapped(X) and self._is_sampled(len(X)):
                self._pieces = _slices(given, engine)
        learn = partial(_learn, settings.categorical_features, settings.kernel is not None)
        self.schema: Schema = self.reduce(learn, Schema.union)

    @property
    def _sample_size(self) -> int:
        n_inducing = self._settings.inducing_count(SAMPLE_ROWS, default=0)
        return max(SAMPLE_ROWS, _SAMPLE_EACH * n_inducing)

    def _is_sampled(self, n_rows: int) -> bool:
        keeps_no_rows = self._settings.resolve_prediction(n_rows) == "inducing"
        return keeps_no_rows and n_rows > self._sample_size

    def reduce(self, function: Callable[[Given], Any], combine: Combine) -> Any:
        """Combine a function's results on the pieces of the arguments."""
        if self._pieces is None:
            return function(self._given)
        result = self._pieces.map(partial(_on_piece, function)).reduce(combine)
        if result is None:
            raise ValueError("X is empty. Give at least one row.")
        return result

    def read(self, read_y: Callable[[Any, int], HostArray], seed: int) -> Source:
        """The merged observations. ``read_y`` may have to be pickled."""
        if self._pieces is not None:
            shards = self._pieces.map(partial(read_shard, self.schema, read_y))
            return survey(shards.keep(), self._sample_size, seed)
        n, data = self._given["X"].shape[0], merged(observations(self.schema, read_y, self._given))
        # A partitioner that can see all the rows at once cuts better blocks.
        if self._is_sampled(n) and (
            data.labels is not None or self._settings.resolve(n).block_size == 1
        ):
            whole = Resident([replace(data, block_names=None)], self._engine)
            return survey(whole, self._sample_size, seed)
        return Source(data)


def _on_piece(function: Callable[[Given], Any], piece: Piece) -> Any:
    return function(piece[1]) if len(piece[1]["X"]) else None


def _learn(categorical_features: Any, plain: bool, given: Given) -> Schema:
    return Schema.learn(given["X"], categorical_features, plain)


def _slices(given: Given, engine: Engine) -> Partitions:
    """Arrays in pieces, of which each holds only whole blocks of the user's."""
    n, most = len(given["X"]), partition_rows(given["X"])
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

    def piece(number: int) -> Piece:
        return number, given | {name: array[indices[number]] for name, array in arrays.items()}

    return Streamed.over(range(len(indices)), engine).map(piece)


def _dask_pieces(settings: Settings, given: Given) -> Partitions:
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
