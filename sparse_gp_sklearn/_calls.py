"""What surrounds one call of an estimator: the engine, all-or-nothing fits and warnings."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from ._execution.backend import HostArray
from ._execution.chunks import Engine
from ._execution.devices import DeviceUnavailableError, backend_for
from ._execution.numpy_backend import NUMPY
from ._execution.threads import Workers, open_workers
from ._search.fit import Fitted
from ._search.optimisers import Status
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
    except ImportError, DeviceUnavailableError:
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


def warn_about(fits: Sequence[Fitted], max_iter: int) -> None:
    """One warning for each kind of trouble that the searches had."""
    status = max((fit.status for fit in fits), default=Status.CONVERGED)
    bound = " and ".join(sorted({name for fit in fits for name in fit.bound}))
    troubles = {
        f"The search reached max_iter={max_iter} before converging. Raise max_iter or tol.": (
            status is Status.OUT_OF_ITERATIONS
        ),
        "The search stopped where the objective could not be computed or followed, and kept the "
        "best point before that. Check the kernel and narrow its bounds.": status is Status.FAILED,
        "The Power EP sweeps did not settle, so the predictions may be inexact. Lower the upper "
        "bound on the kernel's amplitude.": not all(fit.settled for fit in fits),
        f"The bounds on the kernel's {bound} keep the fit far from the best one. Widen them, or "
        "rescale X, or make the hyperparameter 'fixed' if that is what you mean.": bound,
    }
    for message, happened in troubles.items():
        if happened:
            warnings.warn(message, ConvergenceWarning, stacklevel=4)


def per_target(values: HostArray) -> HostArray:
    """Drop the last axis if there is one target, as ``GaussianProcessRegressor`` does."""
    return values[..., 0] if values.shape[-1] == 1 else values
