"""Hold BLAS to one thread during a call, and leave it as it was found.

threadpoolctl finds the libraries, but we set their counts ourselves. Its setters act on the
process or on the thread depending on its version, and from 3.8 they obey one thread only, so
that using them would either be ignored or take the user's own limits away.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from . import blas  # noqa: F401  It loads SciPy's library, which must be there to be found.


class Count(NamedTuple):
    """The number of threads of one library."""

    get: Callable[[], int]
    #: If the count belongs to the calling thread, this returns the value that undoes it.
    set: Callable[[int], Any]
    per_thread: bool


def _swap_openmp(library: Any, count: int) -> int:
    before = int(library.omp_get_max_threads())
    library.omp_set_num_threads(count)
    return before


def _count_of(controller: Any) -> Count:
    library = controller.dynlib
    if controller.internal_api == "mkl":
        return Count(library.MKL_Get_Max_Threads, library.MKL_Set_Num_Threads_Local, True)
    if controller.internal_api != "openblas":
        return Count(lambda: controller.get_num_threads() or 1, controller.set_num_threads, False)
    if controller.threading_layer == "openmp" and hasattr(library, "omp_set_num_threads"):
        return Count(library.omp_get_max_threads, partial(_swap_openmp, library), True)
    # Each build gives its symbols a prefix and a suffix of its own.
    name = next(name for name in controller.check_symbols if hasattr(library, name))
    return Count(getattr(library, name), getattr(library, name.replace("_get_", "_set_")), False)


@cache
def _counts() -> list[Count]:
    return list(map(_count_of, ThreadpoolController().select(user_api="blas").lib_controllers))


_lock = threading.RLock()
#: The thread of each call in progress.
_calls: dict[object, int] = {}
#: The process-wide counts that those calls have lowered, by their place in :func:`_counts`.
_lowered: dict[int, int] = {}


def limit_this_thread() -> list[tuple[Count, int]]:
    """Lower the counts that belong to the calling thread, and return what undoes that."""
    return [(count, count.set(1)) for count in _counts() if count.per_thread]


def _lower_shared() -> int:
    """Lower the process-wide counts. Return the least that the user allows any library."""
    allowed = []
    for place, count in enumerate(_counts()):
        found = count.get()
        if found > 1 and not count.per_thread:
            _lowered[place] = found
            count.set(1)
        allowed.append(_lowered.get(place, found))
    return min(allowed, default=0)


def _restore_if_idle() -> None:
    while _lowered and not _calls:
        place, found = _lowered.popitem()
        # Any other value is one that the user has set since.
        if (count := _counts()[place]).get() == 1:
            count.set(found)


@contextmanager
def one_blas_thread() -> Iterator[int]:
    """Limit BLAS, and give the threads that the user allows it, or 0 if no library is known.

    Overlapping calls share a process-wide limit, and the last to end lifts it.
    """
    call, undo = object(), []
    try:
        with _lock:
            _calls[call] = threading.get_ident()
            allowed = _lower_shared()
        undo = limit_this_thread()
        yield allowed
    finally:
        for count, value in reversed(undo):
            count.set(value)
        with _lock:
            _calls.pop(call, None)
            _restore_if_idle()


def _forget_other_threads() -> None:
    """A forked child has only the thread that forked, so the others' calls never end there."""
    for call in [call for call, thread in _calls.items() if thread != threading.get_ident()]:
        del _calls[call]
    _restore_if_idle()
    _lock.release()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_other_threads
    )
