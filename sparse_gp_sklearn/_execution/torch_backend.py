"""The PyTorch backend: float64 on one device, in batches large enough to fill it."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as namespace

from .backend import Array, Backend, HostArray, backend_of

#: A chunk's matrix takes 1/400 of the free memory, so the 80 that neighbours share take a fifth.
_BYTES_FOR_EACH_ELEMENT = 3200
#: The share of it that the first pass may keep for the second.
_KEPT_SHARE = 0.3
#: Main memory is budgeted like a small GPU: larger chunks only fall out of the cache.
_CPU_BYTES = 2**31


def _free_bytes(device: torch.device) -> int:
    """With what PyTorch holds idle. It is rounded down, so that chunks seldom change with it."""
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(2 ** math.floor(math.log2(torch.cuda.mem_get_info(device)[0] + idle)))


class TorchBackend(Backend):
    """Stacks of 1 x 1 matrices, which single rows make, bypass the batched solvers."""

    xp = namespace
    host_threads = -1

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.budget()

    def budget(self) -> None:
        """Size the chunks for the memory that is free now."""
        memory = _free_bytes(self.device) if self.device.type == "cuda" else _CPU_BYTES
        self.chunk_elements = memory // _BYTES_FOR_EACH_ELEMENT
        self.keep_bytes = int(_KEPT_SHARE * memory)

    def asarray(self, values: Any) -> Array:
        # Always a copy, so that "cpu" shares no memory that a GPU would not.
        return torch.tensor(np.array(values, order="C"), device=self.device)

    def to_host(self, array: Array) -> HostArray:
        return np.asarray(array.to("cpu", copy=True).contiguous().numpy())

    def zeros(self, *shape: int) -> Array:
        return torch.zeros(shape, dtype=torch.float64, device=self.device)

    def empty(self, like: Array, *shape: int) -> Array:
        return like.new_empty(shape)

    def flatnonzero(self, mask: Array) -> Array:
        return mask.reshape(-1).nonzero()[:, 0]

    def diagonal(self, A: Array) -> Array:
        return A.diagonal(dim1=-2, dim2=-1)

    def mirror(self, out: Array) -> Array:
        return out if out.shape[-1] == 1 else out.tril() + out.tril(-1).mT

    def cholesky(self, out: Array) -> Array:
        L, failed = (
            (out.sqrt(), ~(out > 0)) if out.shape[-1] == 1 else torch.linalg.cholesky_ex(out)
        )
        if failed.any():
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        return L

    def invert_lower(self, out: Array) -> Array:
        identity = torch.eye(out.shape[-1], dtype=torch.float64, device=self.device)
        return self.solve_lower(out, identity.expand_as(out))

    def cholesky_inverse(self, L: Array) -> Array:
        # On a GPU, torch.cholesky_inverse visits a stack one matrix at a time.
        L_inv = self.invert_lower(L)
        return self.matmul(L_inv.mT, L_inv)

    def solve_lower(self, L: Array, B: Array, transpose: bool = False) -> Array:
        if L.shape[-1] == 1:
            return B / L
        # The solver works by columns, so the transposed system gives a result in row order.
        A = L if transpose else L.mT
        return torch.linalg.solve_triangular(A, B.mT, upper=not transpose, left=False).mT

    def times_lower(self, out: Array, L: Array, transpose: bool = False) -> Array:
        return self.matmul(out, L.mT if transpose else L)

    def matmul(self, A: Array, B: Array) -> Array:
        if A.shape[-1] == 1:
            return A * B
        if B.ndim == 2:
            return (A.flatten(end_dim=-2) @ B).reshape(*A.shape[:-1], B.shape[-1])
        return A @ B

    def add_product(self, out: Array, A: Array, B: Array, factor: float = 1.0) -> Array:
        if A.shape[-1] == 1:
            return out.addcmul_(A, B, value=factor)
        if out.shape[-2:] == (1, 1):
            return out.add_(self.dot(A, B.mT)[..., None], alpha=factor)
        return out.add_(self.matmul(A, B), alpha=factor)

    def add_outer(self, out: Array, V: Array, factor: float = 1.0) -> Array:
        return self.add_product(out, V, V.mT, factor)

    def gram(self, V: Array) -> Array:
        return V.flatten(end_dim=-2).mT @ V.flatten(end_dim=-2)

    def dot(self, A: Array, B: Array) -> Array:
        return (A * B).sum(-1)


@cache
def _backend(device: torch.device) -> TorchBackend:
    return TorchBackend(device)


backend_of.register(torch.Tensor, lambda array: _backend(array.device))


def torch_backend(name: str) -> TorchBackend | None:
    """The backend for ``"cpu"``, ``"cuda"`` or ``"cuda:N"``, or ``None`` for a missing GPU."""
    kind, _, index = name.partition(":")
    if kind == "cpu":
        return _backend(torch.device(kind))
    if not torch.cuda.is_available() or int(index or 0) >= torch.cuda.device_count():
        return None
    backend = _backend(torch.device(kind, int(index) if index else torch.cuda.current_device()))
    backend.budget()
    return backend
