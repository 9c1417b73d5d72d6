"""The contract between the maths and an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: An array of any backend.
type Array = Any
#: A NumPy array in main memory.
type HostArray = NDArray[Any]

#: Tried in turn, relative to the matrix's scale, when rounding has made it indefinite.
_RESCUE_JITTERS = (1e-12, 1e-10, 1e-8, 1e-6, 1e-4)


class Backend(ABC):
    """An array namespace, ``xp``, and the linear algebra that the array API lacks.

    Matrices may have one leading batch axis. They are float64 unless they come from :meth:`single`,
    and a result has the precision of the first. Of a triangular or symmetric matrix only the lower
    triangle is read or valid, unless a method says "full". An argument named ``out`` is consumed:
    use the returned array instead.
    """

    xp: Any
    #: Matrix entries in one chunk of work.
    chunk_elements: int
    #: Bytes that the first pass over the data may keep for the second.
    keep_bytes: int
    #: Threads for host work inside a chunk: all (-1) where chunks come one at a time.
    host_threads = 1

    @abstractmethod
    def asarray(self, values: Any) -> Array:
        """Host values as an array of this backend, with the same dtype."""

    @abstractmethod
    def to_host(self, array: Array) -> HostArray:
        """An array of this backend as a NumPy array."""

    @abstractmethod
    def zeros(self, *shape: int) -> Array:
        """A float64 array of zeros."""

    @abstractmethod
    def empty(self, like: Array, *shape: int) -> Array:
        """An array to fill, of another's precision."""

    def single(self, array: Array) -> Array:
        """An array in float32, on a backend that offers it."""
        return array

    def double(self, array: Array) -> Array:
        """An array in float64."""
        return array

    def like(self, other: Array, array: Array) -> Array:
        """An array in another's precision."""
        return array if array.dtype == other.dtype else self.xp.astype(array, other.dtype)

    def rows(self, A: Array, index: Array) -> Array:
        """``A[index]``."""
        return A[index]

    @abstractmethod
    def flatnonzero(self, mask: Array) -> Array:
        """The positions of the true entries in the flattened mask."""

    @abstractmethod
    def diagonal(self, A: Array) -> Array:
        """A writable view of the diagonal."""

    @abstractmethod
    def mirror(self, out: Array) -> Array:
        """The full symmetric matrix."""

    def on_lower(self, function: Callable[[Array], Array], out: Array) -> Array:
        """A function of each entry of a symmetric matrix. It may consume its argument."""
        return function(out)

    @abstractmethod
    def cholesky(self, out: Array) -> Array:
        """The lower Cholesky factor. Raises NumPy's ``LinAlgError`` if there is none."""

    @abstractmethod
    def invert_lower(self, out: Array) -> Array:
        """The inverse of a lower triangular matrix, with zeros above the diagonal."""

    @abstractmethod
    def cholesky_inverse(self, L: Array) -> Array:
        """The full inverse of ``L Lᵀ``."""

    @abstractmethod
    def solve_lower(self, L: Array, B: Array, transpose: bool = False) -> Array:
        """``L⁻¹ B``, or ``L⁻ᵀ B``."""

    @abstractmethod
    def times_lower(self, out: Array, L: Array, transpose: bool = False) -> Array:
        """``out L``, or ``out Lᵀ``, for one matrix from :meth:`invert_lower`."""

    @abstractmethod
    def matmul(self, A: Array, B: Array) -> Array:
        """``A B``."""

    @abstractmethod
    def add_product(self, out: Array, A: Array, B: Array, factor: float = 1.0) -> Array:
        """``out + factor A B``."""

    @abstractmethod
    def add_outer(self, out: Array, V: Array, factor: float = 1.0) -> Array:
        """The symmetric ``out + factor V Vᵀ``."""

    @abstractmethod
    def gram(self, V: Array) -> Array:
        """The symmetric ``Vᵀ V`` in float64, summed over the batch. It is never indefinite."""

    def add_and_gram(self, out: Array, C: Array, V: Array) -> tuple[Array, Array]:
        """``out + C V``, and the symmetric ``Vᵀ C V`` summed over the batch, for a full C."""
        CV = self.matmul(C, V)
        out += CV
        shape = (len(V) * V.shape[1], V.shape[2])
        return out, V.reshape(shape).mT @ CV.reshape(shape)

    def shifted_cholesky(self, A: Array, shift: Array, scale: Array, factor: float = 1.0) -> Array:
        """The Cholesky factor of ``factor A + diag(shift)``, with jitter only if it needs some.

        ``scale`` is the size of the numbers that the diagonal of ``A`` was computed from.
        """
        for jitter in (0.0, *_RESCUE_JITTERS):
            shifted = A * factor
            self.diagonal(shifted)[...] += shift + jitter * scale if jitter else shift
            try:
                return self.cholesky(shifted)
            except np.linalg.LinAlgError:
                continue
        raise np.linalg.LinAlgError(
            "The kernel is not positive semi-definite on this data. Use a valid covariance "
            "function, such as a sum or product of scikit-learn's RBF, Matern and DotProduct."
        )

    def shifted_solve(self, A: Array, shift: Array, scale: Array, b: Array) -> Array:
        """``(A + diag(shift))⁻¹ b`` for a stack with one vector each, and jitter as above."""
        L = self.shifted_cholesky(A, shift, scale)
        return self.solve_lower(L, self.solve_lower(L, b[..., None]), transpose=True)[..., 0]

    def log_determinant(self, L: Array) -> Array:
        """``log det (L Lᵀ)``, summed over the batch."""
        return 2.0 * self.xp.sum(self.xp.log(self.diagonal(L)))

    @abstractmethod
    def dot(self, A: Array, B: Array) -> Array:
        """The inner products of matching rows."""

    def column_dots(self, A: Array, B: Array) -> Array:
        """The inner products of matching columns, as one row."""
        return self.xp.einsum("...ij,...ij->...j", A, B)[..., None, :]


@singledispatch
def backend_of(array: Array) -> Backend:
    """The backend that owns an array. Each backend's module registers its array type."""
    raise TypeError(f"No backend is registered for {type(array).__name__}.")
