"""Dask collections as partitions. Every task is pure, so Dask can redo one that a worker loses."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial
from importlib import import_module
from inspect import currentframe
from itertools import pairwise
from threading import Lock
from traceback import walk_stack
from typing import Any, NamedTuple, Self

import dask
import dask.array as da
import numpy as np

from .backend import HostArray
from .chunks import Engine, spans
from .numpy_backend import NUMPY
from .partitions import Combine, Partitions, Step, fold, run_steps
from .threads import Workers, open_workers

#: Results that one task combines: a shallow tree, in which no worker holds many at once.
_FAN_IN = 8
#: A graph holds a few M x M matrices, once. Dask would warn of their size at every evaluation.
_GRAPH_LIMIT = "distributed.admin.large-graph-warning-threshold"
#: Shuffles on disk or between peers give rows in the order that they arrive. These tasks show
#: that one is still to run, and these have the same names in all the graphs that share it.
_PENDING = re.compile(r"zpartd-|shuffle-barrier-")
_SHUFFLE = re.compile(r"diskshuffle-|shuffle-barrier-")
_PERSIST = "call df = df.persist() on the whole frame before taking columns from it"


class _LargeGraphs:
    """Raises the limit while any thread needs it. Overlapping settings would never be undone."""

    def __init__(self) -> None:
        self._lock, self._users, self._setting = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            # The key comes with distributed. Setting it earlier would erase its siblings.
            if not self._users and dask.config.get(_GRAPH_LIMIT, None):
                self._setting.enter_context(dask.config.set({_GRAPH_LIMIT: "1 TB"}))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._setting.close()


_LARGE_GRAPHS = _LargeGraphs()


def _run(steps: Sequence[Step], errors: Any, item: Any) -> Any:
    # Dask runs one task on each thread, so BLAS must start no more.
    with open_workers(1), np.errstate(**errors):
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
        with _LARGE_GRAPHS:
            return replace(self, items=dask.persist(*self._tasks()), steps=())

    def reduce(self, combine: Combine) -> Any:
        tasks, join = self._tasks(), dask.delayed(partial(_combine, combine, np.geterr()))
        while len(tasks) > 1:
            tasks = [join(*tasks[span]) for span in spans(len(tasks), _FAN_IN)]
        with _LARGE_GRAPHS:
            return tasks[0].compute()


def no_rows(X: Any) -> Any:
    """An empty array or DataFrame with the columns of a collection."""
    if not isinstance(X, da.Array):
        return X._meta
    if X.ndim == 2 and np.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    return np.empty((0, *X.shape[1:]))


class _Blocks(NamedTuple):
    """A collection as delayed blocks of whole rows. Those of a frame are pandas objects."""

    blocks: list[Any]
    #: ``None`` if they are not known without computing.
    lengths: tuple[int, ...] | None

    @classmethod
    def of(cls, values: Any, alone: bool) -> _Blocks:
        # Optimised apart, columns of one frame would each get a shuffle of their own. As they
        # stand they share its tasks, which one graph runs once.
        if not isinstance(values, da.Array):
            return cls(values.to_delayed(optimize_graph=alone), None)
        array = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
        blocks = list(array.to_delayed(optimize_graph=alone).ravel())
        return cls(blocks, None if np.isnan(array.shape[0]) else array.chunks[0])

    def shuffles(self) -> set[str]:
        """The steps behind these rows that order them differently in each computation."""
        names = {str(key[0] if isinstance(key, tuple) else key) for key in self.blocks[0].dask}
        pending = set(filter(_PENDING.search, names))
        return pending and (set(filter(_SHUFFLE.search, names)) or pending)

    def edges(self) -> list[int]:
        """The row at which each block starts, and then the number of rows."""
        lengths = self.lengths or dask.compute(*map(dask.delayed(len), self.blocks))
        return [0, *np.cumsum(lengths).tolist()]


def _rows(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def _stack(*blocks: Any) -> Any:
    # An empty block may have any dtype.
    blocks = tuple(block for block in blocks if len(block)) or blocks[:1]
    if hasattr(blocks[0], "iloc"):  # arrays need no pandas
        return import_module("pandas").concat(blocks)
    library: Any = np.ma if any(map(np.ma.isMaskedArray, blocks)) else np
    return library.concatenate(blocks)


def _cut(name: str, values: Any, edges: list[int]) -> list[Any]:
    """Blocks, or values in memory, cut afresh at these edges."""
    own = values.edges() if isinstance(values, _Blocks) else [0, len(values)]
    if own[-1] != edges[-1]:
        raise ValueError(f"{name} has {own[-1]} rows. Give one for each of {edges[-1]} rows.")
    if not isinstance(values, _Blocks):
        return [dask.delayed(_rows(values, *span), traverse=False) for span in pairwise(edges)]
    if own == edges:
        return values.blocks
    rows, stack, cut = dask.delayed(_rows), dask.delayed(_stack), []
    for start, stop in pairwise(edges):
        first = int(np.searchsorted(own[:-1], start, side="right")) - 1
        last = max(int(np.searchsorted(own, stop)), first + 1)
        sources = zip(values.blocks[first:last], own[first:last], strict=True)
        cut.append(stack(*(rows(block, max(start - at, 0), stop - at) for block, at in sources)))
    return cut


def _read(values: Any) -> Any:
    if dask.is_dask_collection(values):
        return _Blocks.of(values, alone=False)
    return values if hasattr(values, "iloc") else np.atleast_1d(values)


def _shuffles(values: Any) -> set[str]:
    return values.shuffles() if isinstance(values, _Blocks) else set()


def _check_order(X: Any, others: dict[str, Any]) -> None:
    for name, values in others.items():
        if _shuffles(X) != _shuffles(values):
            raise ValueError(
                f"The rows of X and {name} cannot be paired: a merge, shuffle, sort or set_index "
                "orders rows differently each time, and these two do not share one. Pass columns "
                "of one Dask DataFrame as they are, such as df[columns] and df['y'], without "
                f".values, to_dask_array() or compute(). Or {_PERSIST}."
            )


def check_beside_memory(**others: Any) -> None:
    """Refuse collections whose rows have no fixed order, for an X that is in memory."""
    _check_order(None, {name: _read(v) for name, v in others.items() if dask.is_dask_collection(v)})


def _piece(names: Sequence[str], constants: dict[str, Any], number: int, *blocks: Any) -> Any:
    if len(lengths := {len(block) for block in blocks}) > 1:
        raise ValueError(
            f"Partition {number} has {sorted(lengths)} rows in {', '.join(names)}. Take them from "
            "one DataFrame, or give arrays of known length with to_dask_array(lengths=True)."
        )
    return number, constants | dict(zip(names, blocks, strict=True))


def _is_constant(values: Any) -> bool:
    return values is None or np.isscalar(values)


def partitions_of(X: Any, **others: Any) -> DaskPartitions:
    """Each partition's number, and its rows of X and of the other arguments, by name.

    Those may be collections, arrays, scalars or ``None``, and are paired with X by position.
    Collections of unknown length with as many partitions as X, such as the columns of one
    DataFrame, are taken to be cut alike. Blocks of frames and series keep their pandas dtypes.
    """
    constants = {name: values for name, values in others.items() if _is_constant(values)}
    per_row = {name: _read(values) for name, values in others.items() if name not in constants}
    X = _Blocks.of(X, alone=not any(isinstance(v, _Blocks) for v in per_row.values()))
    _check_order(X, per_row)
    if all(
        isinstance(v, _Blocks) and v.lengths is None and len(v.blocks) == len(X.blocks)
        for v in per_row.values()
    ):
        columns = [values.blocks for values in per_row.values()]
    else:
        edges = X.edges()
        columns = [_cut(name, values, edges) for name, values in per_row.items()]
    piece = dask.delayed(partial(_piece, ["X", *per_row], constants))
    items = [piece(n, *blocks) for n, blocks in enumerate(zip(X.blocks, *columns, strict=True))]
    return DaskPartitions(items, Engine(NUMPY, Workers(), keeps=False))


def _beside(function: Callable[[Any], HostArray], errors: Any, piece: Any) -> dict[str, Any]:
    """A piece as arrays, with the function's result in place of X."""
    blocks = piece[1] | {"X": _run([function], errors, piece[1]["X"])}
    return {name: np.asanyarray(v) for name, v in blocks.items() if not _is_constant(v)}


def gather_with(
    function: Callable[[Any], HostArray], X: Any, **others: Any
) -> tuple[HostArray, dict[str, Any]]:
    """The function's result for each row of X, and the other arguments in the same order.

    All come into memory, from one computation. The function may be given a block with no rows.
    """
    shared, beside = dask.delayed(function, traverse=False), dask.delayed(_beside)
    tasks = [beside(shared, np.geterr(), piece) for piece in partitions_of(X, **others).items]
    with _LARGE_GRAPHS:
        pieces = dask.compute(*tasks)
    gathered = others | {name: _stack(*(piece[name] for piece in pieces)) for name in pieces[0]}
    return gathered.pop("X"), gathered


def _callers_level() -> int:
    """The stack level of the user's line, which each method reaches through other calls."""
    package = __name__.partition(".")[0] + "."
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    return next(level for level, name in enumerate(modules) if not name.startswith(package))


def map_rows(function: Callable[[Any], HostArray], X: Any, shape: tuple[int, ...]) -> Any:
    """A lazy array with the partitions of X, in which each row has a result of this shape."""
    X = _Blocks.of(X, alone=True)
    if X.shuffles():
        warnings.warn(
            "X comes from a merge, shuffle, sort or set_index, which may order its rows "
            "differently each time, so these lazy results may not line up with its other columns, "
            f"or with each other if they are computed apart. To fix the order, {_PERSIST}.",
            stacklevel=_callers_level(),
        )
    # The function is one node of the graph, so its model goes once to each worker.
    shared, run, errors = dask.delayed(function, traverse=False), dask.delayed(_run), np.geterr()
    lengths = X.lengths or [np.nan] * len(X.blocks)
    return da.concatenate(
        [
            da.from_delayed(run([shared], errors, block), (n, *shape), dtype=np.float64)
            for block, n in zip(X.blocks, lengths, strict=True)
        ]
    )
