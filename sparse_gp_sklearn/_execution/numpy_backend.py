"""The NumPy backend: in-place BLAS on large matrices, vectorised NumPy on stacks of small ones."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .backend import Array, Backend, HostArray, backend_of
from .blas import INFO, call

#: Up to this size, one foreign call for each matrix of a stack costs more than its arithmetic.
_SMALL = 24
#: Likewise for a whole product with this many entries.
_FEW_ENTRIES = 4096
#: Up to this size, a call for each matrix is so brief that threads would mostly queue for the GIL.
_BRIEF = 100
#: Rows that :meth:`NumpyBackend.mirror` transposes at a time, so that they stay in cache.
_STRIP = 64
#: Triangles up to this size are inverted by one solve.
_SOLVED = 100
#: Outweighs the rounding of a sum of squares in float32.
_SINGLE_RIDGE = 1e-5
_ABOVE_DIAGONAL = ~np.tri(_STRIP, dtype=bool)


def _is_small_stack(A: Array) -> bool:
    return bool(A.ndim == 3 and A.shape[-1] <= _SMALL)


def _invert_small(L: Array) -> Array:
    return 1.0 / L if L.shape[-1] == 1 else np.linalg.inv(L)


def _invert_into(out: Array, L: Array) -> Array:
    """Fill the lower triangles of zeros by halves, since LAPACK takes three times as long."""
    if (n := L.shape[-1]) <= _SOLVED:
        corner = np.broadcast_to(np.eye(n, dtype=L.dtype), L.shape).copy()
        call("trsm", b"R", b"U", b"N", b"N", n, n, 1.0, np.ascontiguousarray(L), n, corner, n)
        out[...] = corner
        return out
    top, bottom = slice(None, n // 2), slice(n // 2, None)
    right = L[..., bottom, top] @ _invert_into(out[..., top, top], L[..., top, top])
    left = _invert_into(out[..., bottom, bottom], L[..., bottom, bottom])
    np.matmul(left, np.negative(right, out=right), out=out[..., bottom, top])
    return out


@lru_cache(maxsize=8)
def _triangle(n: int) -> tuple[HostArray, HostArray]:
    """The flat places of a lower triangle's entries, and which of those each place mirrors."""
    there, back = np.flatnonzero(np.tri(n)), np.zeros((n, n), dtype=np.intp)
    back.ravel()[there] = np.arange(len(there))
    return there, np.maximum(back, back.T)


def _flat(A: Array) -> Array:
    return np.ascontiguousarray(A).reshape(math.prod(A.shape[:-1]), A.shape[-1])


def _add_gram(out: Array, rows: Array, factor: float) -> Array:
    call("syrk", b"U", b"N", len(out), len(rows), factor, rows, len(out), 1.0, out, len(out))
    return out


class NumpyBackend(Backend):
    """Fortran sees a C-ordered lower triangle as an upper one, and left and right swapped."""

    xp = np
    # A megabyte a matrix: large enough for BLAS's full rate, small enough to stay in cache.
    chunk_elements = 2**17
    keep_bytes = 5 * 2**28

    def asarray(self, values: Any) -> Array:
        return np.asarray(values)

    def to_host(self, array: Array) -> HostArray:
        return np.asarray(array)

    def zeros(self, *shape: int) -> Array:
        return np.zeros(shape)

    def single(self, array: Array) -> Array:
        return array.astype(np.float32)

    def double(self, array: Array) -> Array:
        return array.astype(float, copy=False)

    def empty(self, like: Array, *shape: int) -> Array:
        return np.empty(shape, like.dtype)

    def dot(self, A: Array, B: Array) -> Array:
        return np.vecdot(A, B)

    def rows(self, A: Array, index: Array) -> Array:
        return A.take(index, axis=0)

    def flatnonzero(self, mask: Array) -> Array:
        return mask.ravel().nonzero()[0]

    def diagonal(self, A: Array) -> Array:
        return np.einsum("...ii->...i", A)

    def mirror(self, out: Array) -> Array:
        for start in range(0, out.shape[-1], _STRIP):
            stop = start + _STRIP
            corner = out[..., start:stop, start:stop]
            size = corner.shape[-1]
            np.copyto(corner, corner.mT, where=_ABOVE_DIAGONAL[:size, :size])
            out[..., start:stop, stop:] = out[..., stop:, start:stop].mT
        return out

    def on_lower(self, function: Callable[[Array], Array], out: Array) -> Array:
        if (n := out.shape[-1]) <= _BRIEF:
            there, back = _triangle(n)
            return function(out.reshape(*out.shape[:-2], -1).take(there, -1)).take(back, -1)
        packed = np.empty((*out.shape[:-2], 1, n * (n + 1) // 2), out.dtype)
        call("trttp", b"U", n, out, n, packed, INFO)
        call("tpttr", b"U", n, function(packed), out, n, INFO)
        return out

    def cholesky(self, out: Array) -> Array:
        n = out.shape[-1]
        if n == 1 and np.all(out > 0):
            return np.sqrt(out, out=out)
        if _is_small_stack(out):
            return np.linalg.cholesky(out)
        call("potrf", b"U", n, out, n, INFO)
        return out

    def invert_lower(self, out: Array) -> Array:
        return _invert_into(np.zeros(out.shape, out.dtype), out)

    def cholesky_inverse(self, L: Array) -> Array:
        if _is_small_stack(L):
            L_inv = _invert_small(L)
            return self.matmul(L_inv.mT, L_inv)
        out, n = self.invert_lower(L), L.shape[-1]
        call("lauum", b"U", n, out, n, INFO)
        return self.mirror(out)

    def solve_lower(self, L: Array, B: Array, transpose: bool = False) -> Array:
        if _is_small_stack(L):
            L_inv = _invert_small(L)
            return self.matmul(L_inv.mT if transpose else L_inv, B)
        out = np.array(B, L.dtype, order="C")
        n, k = out.shape[-2:]
        if k == 1:
            call("trsv", b"U", b"N" if transpose else b"T", b"N", n, L, n, out, 1)
        else:
            call("trsm", b"R", b"U", b"T" if transpose else b"N", b"N", k, n, 1.0, L, n, out, k)
        return out

    def shifted_solve(self, A: Array, shift: Array, scale: Array, b: Array) -> Array:
        # In reverse order Fortran sees a lower triangle, which it factorises a third faster.
        out, x, n = A[:, ::-1, ::-1].copy(), b[:, None, ::-1].astype(A.dtype), b.shape[-1]
        self.diagonal(out)[...] += shift[:, ::-1]
        try:
            call("posv", b"L", n, 1, out, n, x, n, INFO)
        except np.linalg.LinAlgError:
            return super().shifted_solve(A, shift, scale, b)
        return x[:, 0, ::-1].astype(float)

    def times_lower(self, out: Array, L: Array, transpose: bool = False) -> Array:
        rows, m = _flat(out), len(L)
        if len(rows) == 1:  # trmm would repack all of L for this one row
            return out @ (L.T if transpose else L)
        flag = b"T" if transpose else b"N"
        call("trmm", b"L", b"U", flag, b"N", m, len(rows), 1.0, L, m, rows, m)
        return rows.reshape(out.shape)

    def matmul(self, A: Array, B: Array) -> Array:
        B = B.astype(A.dtype, copy=False)
        if A.shape[-1] == 1:
            return A * B
        if B.ndim == 2:
            return (_flat(A) @ B).reshape(*A.shape[:-1], B.shape[-1])
        return A @ B

    def add_product(self, out: Array, A: Array, B: Array, factor: float = 1.0) -> Array:
        if out.size <= _FEW_ENTRIES or (B.ndim == 3 and min(out.shape[-2:]) <= _SMALL):
            out += factor * (A @ B) if A.size > out.size else self.matmul(factor * A, B)
            return out
        out, A = np.ascontiguousarray(out), np.ascontiguousarray(A, out.dtype)
        B = B.astype(out.dtype, copy=False)
        C, A = (_flat(out), _flat(A)) if B.ndim == 2 else (out, A)
        (n, k), m = A.shape[-2:], B.shape[-1]
        flag, B = (b"N", B) if B.flags.c_contiguous else (b"T", np.ascontiguousarray(B.mT))
        call("gemm", flag, b"N", m, n, k, float(factor), B, B.shape[-1], A, k, 1.0, C, m)
        return out

    def add_outer(self, out: Array, V: Array, factor: float = 1.0) -> Array:
        if not V.size:
            return out
        V, (n, k) = V.astype(out.dtype, copy=False), V.shape[-2:]
        if out.ndim == 3 and n <= _BRIEF:
            product = V @ V.mT
            product *= factor
            out += product
        else:
            call("syrk", b"U", b"T", n, k, factor, np.ascontiguousarray(V), k, 1.0, out, n)
        return out

    def gram(self, V: Array) -> Array:
        out = self.double(_add_gram(np.zeros((V.shape[-1],) * 2, V.dtype), _flat(V), 1.0))
        if V.dtype == np.float32:
            self.diagonal(out)[...] *= 1.0 + _SINGLE_RIDGE
        return out

    def add_and_gram(self, out: Array, C: Array, V: Array) -> tuple[Array, Array]:
        if C.shape[-1] > 1:
            return super().add_and_gram(out, C, V)
        rows = C * V
        out += rows
        # syrk does half a product's work, but takes rows of one sign at a time.
        weights, m = C[:, 0, 0], V.shape[-1]
        order, negative = np.argsort(weights >= 0, kind="stable"), np.count_nonzero(weights < 0)
        rows = _flat(V).take(order, axis=0, out=_flat(rows), mode="clip")
        rows *= np.sqrt(np.abs(weights[order, None]))
        gram = _add_gram(np.zeros((m, m), V.dtype), rows[:negative], -1.0)
        return out, _add_gram(gram, rows[negative:], 1.0)


NUMPY = NumpyBackend()
backend_of.register(np.ndarray, lambda array: NUMPY)
