"""Dask collections as partitions. Every task is pure, so Dask can redo one that a worker loses."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from .allocator import reusing_memory
from .backend import HostArray
from .chunks import Engine, spans
from .numpy_backend import NUMPY
from .partitions import Combine, Partitions, Step, fold, run_steps
from .threads import Workers, open_workers

#: Results that one task combines: a shallow tree, in which no worker holds many at once.
_FAN_IN = 8
#: A graph holds a few M x M matrices, once. Dask would warn of their size at every evaluation.
_GRAPH_LIMIT = "distributed.admin.large-graph-warning-threshold"


def _large_graphs() -> Any:
    # The key appears when distributed is imported. Setting it earlier would erase its siblings.
    return dask.config.set({_GRAPH_LIMIT: "1 TB"} if dask.config.get(_GRAPH_LIMIT, None) else {})


def _run(steps: Sequence[Step], errors: Any, item: Any) -> Any:
    # Dask runs one task on each thread, so BLAS must start no more.
    with open_workers(1), reusing_memory(), np.errstate(**errors):
        return run_steps(steps, item)


def _combine(combine: Combine, errors: Any, *results: Any) -> Any:
    # Dask still owns the results, and the first would be changed in place.
    first, *rest = [result for result in results if result is not None] or [None]
    with np.errstate(**errors):
        return fold(combine, [deepcopy(first), *rest])


class DaskPartitions(Partitions):
    """Delayed pieces, computed by the active client or else by Dask's default scheduler."""

    def _tasks(self) -> list[Any]:
        # Each task carries the steps. As a node of their own, they would draw rows to its worker.
        return list(map(dask.delayed(partial(_run, self.steps, np.geterr())), self.items))

    def keep(self) -> Self:
        with _large_graphs():
            return replace(self, items=dask.persist(*self._tasks()), steps=())

    def reduce(self, combine: Combine) -> Any:
        tasks, join = self._tasks(), dask.delayed(partial(_combine, combine, np.geterr()))
        while len(tasks) > 1:
            tasks = [join(*tasks[span]) for span in spans(len(tasks), _FAN_IN)]
        with _large_graphs():
            return tasks[0].compute()


def no_rows(X: Any) -> Any:
    """An empty array or DataFrame with the columns of a collection."""
    if not isinstance(X, da.Array):
        return X._meta
    if X.ndim == 2 and np.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    return np.empty((0, *X.shape[1:]))


def _by_rows(values: Any) -> Any:
    """A Dask array with whole rows in each block."""
    with warnings.catch_warnings():
        # Strings and nullable numbers become objects, which each partition's checks convert.
        warnings.filterwarnings("ignore", ".*converting pandas extension dtypes")
        array = values.to_dask_array() if hasattr(values, "to_dask_array") else da.asarray(values)
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def _has_length(array: Any) -> bool:
    return not np.isnan(array.shape[0])


def _measured(array: Any) -> Any:
    return array if _has_length(array) else array.copy().compute_chunk_sizes()


def _cut_like(X: Any, name: str, array: Any) -> Any:
    if len(array) != len(X):
        raise ValueError(f"{name} has {len(array)} rows. Give one for each of {len(X)} rows.")
    return array.rechunk({0: X.chunks[0]})


def _piece(names: Sequence[str], constants: dict[str, Any], number: int, *blocks: Any) -> Any:
    if len(lengths := {len(block) for block in blocks}) > 1:
        raise ValueError(
            f"Partition {number} has {sorted(lengths)} rows in {', '.join(names)}. Take them from "
            "one DataFrame, or give arrays of known length with to_dask_array(lengths=True)."
        )
    return number, constants | dict(zip(names, blocks, strict=True))


def partitions_of(X: Any, **others: Any) -> DaskPartitions:
    """Each partition's number, and its rows of X and of the other arguments, by name.

    Those may be collections, arrays, scalars or ``None``. Collections of unknown length with as
    many partitions as X, such as the columns of one DataFrame, are taken to be cut alike.
    """
    constants = {name: v for name, v in others.items() if v is None or np.isscalar(v)}
    X = _by_rows(X)
    arrays = {name: _by_rows(v) for name, v in others.items() if name not in constants}
    if any(_has_length(a) or a.numblocks[0] != X.numblocks[0] for a in arrays.values()):
        X = _measured(X)
        arrays = {name: _cut_like(X, name, _measured(a)) for name, a in arrays.items()}
    piece = dask.delayed(partial(_piece, ["X", *arrays], constants))
    blocks = zip(*(array.to_delayed().ravel() for array in (X, *arrays.values())), strict=True)
    items = [piece(number, *block) for number, block in enumerate(blocks)]
    return DaskPartitions(items, Engine(NUMPY, Workers(), keeps=False))


def map_rows(function: Callable[[HostArray], HostArray], X: Any, shape: tuple[int, ...]) -> Any:
    """A lazy array with the partitions of X, in which each row has a result of this shape."""
    # The function is one node of the graph, so its model goes once to each worker.
    shared = dask.delayed(function, traverse=False)
    X, run, errors = _by_rows(X), dask.delayed(_run), np.geterr()
    blocks = zip(X.to_delayed().ravel(), X.chunks[0], strict=True)
    return da.concatenate(
        [
            da.from_delayed(run([shared], errors, block), (n, *shape), dtype=np.float64)
            for block, n in blocks
        ]
    )
