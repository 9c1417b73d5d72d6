"""SciPy's BLAS and LAPACK, called through ctypes so that they release the GIL."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

# Importing both loads their library before any thread limit is looked up.
_CAPSULES = {
    name: capsule
    for module in ("cython_blas", "cython_lapack")
    for name, capsule in import_module(f"scipy.linalg.{module}").__pyx_capi__.items()
}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

#: Stands for LAPACK's status argument in :func:`call`.
INFO = object()


@cache
def _routine(name: str) -> tuple[Callable[..., None], Any]:
    """The routine and its integer type, both read from the C signature that names its capsule."""
    signature = _capsule_name(_CAPSULES[name])
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * signature.count(b"*"))
    integer = ctypes.c_int if b" int *" in signature else ctypes.c_int64
    return prototype(_capsule_pointer(_CAPSULES[name], signature)), integer


def call(name: str, *arguments: Any) -> None:
    """Call a Fortran routine once for each entry of the arrays' leading batch axis.

    Arrays are C-contiguous float64, so Fortran sees their transposes. One with two axes serves
    the whole batch. A non-zero LAPACK status raises ``LinAlgError``.
    """
    routine, integer = _routine(name)
    status = integer(0)
    pointers: list[Any] = []
    steps = {}
    batch = 1
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if argument.dtype != np.float64 or not argument.flags.c_contiguous:
                raise TypeError(f"{name} needs C-contiguous float64 arrays.")
            if argument.size == 0:
                return
            if argument.ndim == 3:
                batch = len(argument)
                steps[len(pointers)] = argument.nbytes // batch
            pointers.append(argument.ctypes.data)
        elif isinstance(argument, bytes):
            pointers.append(argument)
        elif isinstance(argument, float):
            pointers.append(ctypes.byref(ctypes.c_double(argument)))
        else:
            pointers.append(ctypes.byref(status if argument is INFO else integer(argument)))
    for _ in range(batch):
        routine(*pointers)
        if status.value:
            raise np.linalg.LinAlgError(f"{name} failed with status {status.value}.")
        for position, step in steps.items():
            pointers[position] += step
