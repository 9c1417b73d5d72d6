"""Let the C allocator reuse a chunk's temporaries.

Until its thresholds have grown, glibc takes every large array from the system and gives it back,
and the page faults double the time of a pass. Dask starts its workers with
``MALLOC_TRIM_THRESHOLD_`` set, which keeps them from growing.
"""

from __future__ import annotations

import ctypes
import platform
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

#: Parameters of ``mallopt``, from malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
#: The values that glibc grows to when it is left alone, and the one that it starts from.
_REUSING = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25}
_FIRST_MMAP_THRESHOLD = 2**17
#: Just under the largest block whose release makes them grow.
_WARM_BYTES = 31 * 2**20

_lock = threading.Lock()
_holders: list[None] = []


@cache
def raise_thresholds() -> None:
    """Make them grow as they would on their own, by releasing one large block."""
    np.empty(_WARM_BYTES, dtype=np.uint8)


@cache
def _started_with() -> dict[int, int]:
    """The settings that this process was given, if any. ``os.environ`` may have changed since."""
    if platform.libc_ver()[0] != "glibc":
        return {}
    environment = Path("/proc/self/environ").read_bytes()
    given = dict(re.findall(rb"MALLOC_(TRIM|MMAP)_THRESHOLD_=(\d+)", environment))
    if b"TRIM" not in given:
        return {}
    mmap = given.get(b"MMAP", _FIRST_MMAP_THRESHOLD)
    return {_TRIM_THRESHOLD: int(given[b"TRIM"]), _MMAP_THRESHOLD: int(mmap)}


def _apply(settings: dict[int, int]) -> None:
    for parameter, value in settings.items():
        ctypes.CDLL(None).mallopt(parameter, value)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Override fixed thresholds. Overlapping calls share that, and the last one ends it."""
    with _lock:
        _holders.append(None)
        _apply(_REUSING if _started_with() else {})
    try:
        yield
    finally:
        with _lock:
            _holders.pop()
            if not _holders:
                _apply(_started_with())
