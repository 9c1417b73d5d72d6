"""What the estimators share around a call: the engine, all-or-nothing fits and warnings."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Kernel

from ._execution.backend import HostArray
from ._execution.chunks import Engine
from ._execution.devices import DeviceUnavailableError, backend_for
from ._execution.numpy_backend import NUMPY
from ._execution.threads import Workers, open_workers
from ._fitting.optimisers import Status
from ._validation import check_jobs


@contextmanager
def open_engine(n_jobs: int | None, device: Any, fitted_on: str | None = None) -> Iterator[Engine]:
    """The backend and threads for one call.

    A model may be loaded on a machine that lacks the device it was ``fitted_on``. NumPy then
    stands in for that device, and for no other.
    """
    check_jobs(n_jobs)
    try:
        backend = backend_for(device)
    except (ImportError, DeviceUnavailableError):
        if device != fitted_on:
            raise
        backend = NUMPY
    if backend is NUMPY:
        with open_workers(n_jobs) as workers:
            yield Engine(backend, workers)
    else:  # PyTorch spreads each operation itself, and one chunk at a time bounds its memory
        yield Engine(backend, Workers())


@contextmanager
def all_or_nothing(estimator: object) -> Iterator[None]:
    """Put an estimator's attributes back if the block fails or is interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def start_key(estimator: Any, *own: Any) -> tuple[Any, ...]:
    """What a warm start must have in common with the fit that it follows."""
    kernel = estimator.kernel
    if kernel is not None:  # anything but a kernel starts afresh, and is refused there
        kernel = repr(sorted(kernel.get_params().items()) if isinstance(kernel, Kernel) else kernel)
    return kernel, *own, estimator.n_features_in_


def warn_unless_converged(status: Status, max_iter: int) -> None:
    """One warning for a fit whose search ended early."""
    if status is Status.OUT_OF_ITERATIONS:
        message = (
            f"The search reached max_iter={max_iter} before converging. Raise max_iter or tol."
        )
    elif status is Status.FAILED:
        message = (
            "The search stopped where the objective could not be computed, and kept the best "
            "point before that. Check the kernel and narrow its bounds."
        )
    else:
        return
    warnings.warn(message, ConvergenceWarning, stacklevel=3)


def per_target(values: HostArray) -> HostArray:
    """Drop the last axis if there is one target, as ``GaussianProcessRegressor`` does."""
    return values[..., 0] if values.shape[-1] == 1 else values
