"""From the ``device`` parameter to a backend. PyTorch is imported only when it is asked for."""

import re
from typing import Any

from .backend import Backend
from .numpy_backend import NUMPY


class DeviceUnavailableError(RuntimeError):
    """This machine lacks the GPU that ``device`` names."""


def backend_for(device: Any) -> Backend:
    """NumPy for ``None``, and otherwise PyTorch on the device of that name."""
    if device is None:
        return NUMPY
    if not (isinstance(device, str) and re.fullmatch(r"cpu|cuda(:\d+)?", device)):
        raise ValueError(
            f"device must be None, 'cpu', 'cuda' or one GPU, such as 'cuda:1', got {device!r}."
        )
    try:
        from .torch_backend import torch_backend
    except ImportError as error:
        raise ImportError(
            f"device={device!r} needs PyTorch and array-api-compat. Install them with "
            "pip install 'sparse-gp-sklearn[gpu]', or use device=None."
        ) from error
    if (backend := torch_backend(device)) is None:
        raise DeviceUnavailableError(
            f"PyTorch finds no GPU for device={device!r}. Install a CUDA build of PyTorch and "
            "NVIDIA's driver, and check the GPU's number, or use device=None."
        )
    return backend
