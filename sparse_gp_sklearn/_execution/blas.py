"""SciPy's BLAS and LAPACK, called through ctypes so that they release the GIL."""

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

#: The prefix of the routines for each precision, and its C type.
_PRECISIONS: dict[Any, tuple[str, Any]] = {
    np.dtype(np.float64): ("d", ctypes.c_double),
    np.dtype(np.float32): ("s", ctypes.c_float),
}

#: Stands for LAPACK's status argument in :func:`call`.
INFO = object()


def _matrix(A: Any, rows: int, columns: int, stride: int, flag: bytes = b"N") -> tuple[Any, ...]:
    """An array, the shape that it must have in C's order, and the row length that Fortran uses."""
    return A, (columns, rows) if flag == b"N" else (rows, columns), stride


def _square(_: bytes, n: int, A: Any, lda: int, info: object) -> list[Any]:
    return [_matrix(A, n, n, lda)]


def _triangle(packed: Any, n: int) -> tuple[Any, ...]:
    return _matrix(packed, size := n * (n + 1) // 2, 1, size)


def _triangular(side: bytes, *arguments: Any) -> list[Any]:
    m, n, _, A, lda, B, ldb = arguments[3:]
    size = m if side == b"L" else n
    return [_matrix(A, size, size, lda), _matrix(B, m, n, ldb)]


#: The matrices that each routine will touch, given its arguments. It writes to the last.
_MATRICES: dict[str, Callable[..., list[Any]]] = {
    "gemm": lambda flag_a, flag_b, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc: [
        _matrix(A, m, k, lda, flag_a),
        _matrix(B, k, n, ldb, flag_b),
        _matrix(C, m, n, ldc),
    ],
    "syrk": lambda half, flag, n, k, alpha, A, lda, beta, C, ldc: [
        _matrix(A, n, k, lda, flag),
        _matrix(C, n, n, ldc),
    ],
    "trsv": lambda half, flag, unit, n, A, lda, x, step: [
        _matrix(A, n, n, lda),
        _matrix(x, 1, n, step),
    ],
    "trmm": _triangular,
    "trsm": _triangular,
    "posv": lambda half, n, k, A, lda, B, ldb, info: [
        _matrix(A, n, n, lda),
        _matrix(B, n, k, ldb),
    ],
    "potrf": _square,
    "lauum": _square,
    "trttp": lambda half, n, A, lda, packed, info: [_matrix(A, n, n, lda), _triangle(packed, n)],
    "tpttr": lambda half, n, packed, A, lda, info: [_triangle(packed, n), _matrix(A, n, n, lda)],
}


def _checked_output(name: str, arguments: tuple[Any, ...]) -> Any:
    """The array that a routine writes to, once it is certain to stay inside all of them."""
    matrices = _MATRICES[name](*arguments)
    out = matrices[-1][0]
    for A, shape, stride in matrices:
        known = isinstance(A, np.ndarray) and A.dtype in _PRECISIONS
        if not (known and A.dtype == getattr(out, "dtype", None) and A.flags.c_contiguous):
            raise TypeError(f"{name} needs C-contiguous arrays, all float64 or all float32.")
        if A.ndim > 3 or A.shape[-2:] != shape or stride != shape[1]:
            raise ValueError(
                f"{name} needs matrices of shape {shape}, got an array of shape {A.shape} with "
                f"rows said to be {stride} long."
            )
    for A, _, _ in matrices[:-1]:
        if A.ndim == 3 and A.shape[:1] != out.shape[:-2]:
            raise ValueError(f"{name} got unequal batches, of shapes {A.shape} and {out.shape}.")
    if not out.flags.writeable:
        raise ValueError(f"{name} cannot write to a read-only array.")
    return out


@cache
def _routine(name: str) -> tuple[Callable[..., None], Any]:
    """The routine and its integer type, both read from the C signature that names its capsule."""
    signature = _capsule_name(_CAPSULES[name])
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * signature.count(b"*"))
    integer = ctypes.c_int if b" int *" in signature else ctypes.c_int64
    return prototype(_capsule_pointer(_CAPSULES[name], signature)), integer


def call(name: str, *arguments: Any) -> None:
    """Call a Fortran routine once for each entry of the arrays' leading batch axis.

    Arrays are C-contiguous, so Fortran sees their transposes. Their dtype picks the routine's
    precision. One with two axes serves the whole batch, unless it is written to. A non-zero LAPACK
    status raises ``LinAlgError``.
    """
    out = _checked_output(name, arguments)
    batch, (prefix, real) = len(out) if out.ndim == 3 else 1, _PRECISIONS[out.dtype]
    routine, integer = _routine(prefix + name)
    status = integer(0)
    pointers: list[Any] = []
    steps = {}
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if argument.size == 0:
                return
            if argument.ndim == 3:
                steps[len(pointers)] = argument.nbytes // batch
            pointers.append(argument.ctypes.data)
        elif isinstance(argument, bytes):
            pointers.append(argument)
        elif isinstance(argument, float):
            pointers.append(ctypes.byref(real(argument)))
        else:
            pointers.append(ctypes.byref(status if argument is INFO else integer(argument)))
    for _ in range(batch):
        routine(*pointers)
        if status.value:
            raise np.linalg.LinAlgError(f"{name} failed with status {status.value}.")
        for position, step in steps.items():
            pointers[position] += step
