"""One thread a core over chunks, with BLAS held to one thread meanwhile."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, reduce
from typing import Any, TypeVar

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

from .allocator import raise_thresholds

Item = TypeVar("Item")
Result = TypeVar("Result")

#: Tasks in flight for each thread: enough to keep it busy, few enough to bound memory.
_QUEUE_DEPTH = 3


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _BlasLimit:
    """The limit is process-wide, so overlapping calls share it and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._before: list[tuple[Any, int]] = []

    def __enter__(self) -> int:
        """Take the limit, and return the number of threads that BLAS was allowed."""
        with self._lock:
            counts = [(library, library.get_num_threads()) for library in _blas()]
            if not self._holders:
                self._before = counts
                for library, _ in counts:
                    library.set_num_threads(1)
            self._holders += 1
        return int(min((count for _, count in counts), default=0) or effective_n_jobs(-1))

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                for library, count in self._before:
                    library.set_num_threads(count)


_BLAS_LIMIT = _BlasLimit()
_POOL_NUMBERS = itertools.count()


def add(left: Any, right: Any) -> Any:
    """Add two numbers, arrays or named tuples of them, in place on the left."""
    if isinstance(left, tuple):
        return type(left)(*map(add, left, right))
    left += right
    return left


class Workers:
    """An ordered map. With no pool it runs in the calling thread."""

    def __init__(self, pool: ThreadPoolExecutor | None = None, count: int = 1) -> None:
        self._pool = pool
        self.count = count

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Yield ``function(item)`` in the order of the items."""
        if self._pool is None or len(items) < 2:
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                # The context carries NumPy's error state to the thread.
                pending.append(self._pool.submit(copy_context().run, function, item))
                if len(pending) >= _QUEUE_DEPTH * self.count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def total(results: Iterable[Result]) -> Result:
    """Sum results in order, so that rounding doesn't depend on the number of threads."""
    return reduce(add, results)


@contextmanager
def open_workers(n_jobs: int | None) -> Iterator[Workers]:
    """Threads for one user call. ``None`` takes as many as BLAS is allowed right now."""
    raise_thresholds()
    with _BLAS_LIMIT as allowed:
        count = allowed if n_jobs is None else effective_n_jobs(n_jobs)
        name = f"sparse_gp-{next(_POOL_NUMBERS)}-"
        try:
            with ThreadPoolExecutor(count, thread_name_prefix=name) as pool:
                yield Workers(pool if count > 1 else None, count)
        except KeyboardInterrupt:
            # A pool doesn't know of a thread whose start was interrupted, and won't wait for it.
            for thread in threading.enumerate():
                if thread.name.startswith(name) and thread.is_alive():
                    thread.join()
            raise
