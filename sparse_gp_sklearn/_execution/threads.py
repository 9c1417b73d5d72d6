"""One thread a core over chunks, with BLAS held to one thread meanwhile."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, reduce
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from .blas_limit import limit_this_thread, one_blas_thread

#: Tasks in flight for each thread: enough to keep it busy, few enough to bound memory.
_QUEUE_DEPTH = 3
#: Just under the largest block whose release makes glibc keep freed memory for reuse.
_WARM_BYTES = 31 * 2**20

_POOL_NUMBERS = itertools.count()


def add(left: Any, right: Any) -> Any:
    """Add two numbers, arrays or named tuples of them, in place on the left."""
    if isinstance(left, tuple):
        return type(left)(*map(add, left, right, strict=False))
    left += right
    return left


class Workers:
    """An ordered map. With no pool it runs in the calling thread."""

    def __init__(self, pool: ThreadPoolExecutor | None = None, count: int = 1) -> None:
        self._pool = pool
        self.count = count
        self._threads: set[int] = set()

    def _run[Item, Result](self, function: Callable[[Item], Result], item: Item) -> Result:
        self._threads.add(threading.get_ident())
        return function(item)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Yield ``function(item)`` in the order of the items."""
        # A worker that waited for its own pool could wait for ever.
        if self._pool is None or len(items) < 2 or threading.get_ident() in self._threads:
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                # The context carries NumPy's error state to the thread.
                pending.append(self._pool.submit(copy_context().run, self._run, function, item))
                if len(pending) >= _QUEUE_DEPTH * self.count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def total[Result](results: Iterable[Result]) -> Result:
    """Sum results in order, so that rounding doesn't depend on the number of threads."""
    return reduce(add, results)


@cache
def _warm_allocator() -> None:
    """Free one large array, as any NumPy program may. No page of it is touched.

    Until glibc has seen that, it takes each chunk's temporaries from the system and gives them
    back, and a pass spends much of its time in page faults.
    """
    np.empty(_WARM_BYTES, dtype=np.uint8)


@contextmanager
def open_workers(n_jobs: int | None) -> Iterator[Workers]:
    """Threads for one user call. ``None`` takes as many as the user allows BLAS."""
    _warm_allocator()
    with one_blas_thread() as allowed:
        count = allowed if n_jobs is None and allowed else effective_n_jobs(n_jobs or -1)
        if count == 1:
            yield Workers()
            return
        name = f"sparse_gp-{next(_POOL_NUMBERS)}-"
        try:
            with ThreadPoolExecutor(count, name, initializer=limit_this_thread) as pool:
                yield Workers(pool, count)
        except KeyboardInterrupt:
            # A pool doesn't know of a thread whose start was interrupted, and won't wait for it.
            for thread in threading.enumerate():
                if thread.name.startswith(name) and thread.is_alive():
                    thread.join()
            raise
