"""Make ``device="cpu"`` refuse what a GPU would: any mixing of host and device arrays."""

import sys

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

#: The only functions that may move data between NumPy and PyTorch.
CROSSINGS = {"TorchBackend.asarray", "TorchBackend.to_host"}
EXITS = {"__array__", "__array_wrap__", "__dlpack__", "numpy", "cpu", "tolist"}


def leaves(value):
    if isinstance(value, tuple | list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def is_crossing():
    frame = sys._getframe()
    while frame and frame.f_code.co_qualname not in CROSSINGS:
        frame = frame.f_back
    return frame is not None


class DeviceGuard(TorchFunctionMode):
    """Sees every PyTorch call in this thread, and counts them."""

    calls = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        self.calls += 1
        name, values = function.__name__, list(leaves([args, list(kwargs.values())]))
        if name in EXITS or any(isinstance(value, np.ndarray) for value in values):
            assert is_crossing(), f"{name} mixes host and device arrays"
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor):
            placed = kwargs.get("device") or any(isinstance(v, torch.Tensor) for v in values)
            assert placed, f"{name} makes an array on the default device"
            assert result.dtype != torch.float32, f"{name} gives float32"
        return result
