"""Read the regressor's arguments: arrays in memory, memory maps or Dask collections."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import validate_data

from ._execution.backend import HostArray
from ._execution.chunks import Engine, Rows, spans
from ._execution.partitions import Partitions, Resident, Streamed
from ._fitting.data import TargetScale, TrainingSet, block_codes, merge_rows
from ._fitting.partitioned import AllRows, read_partition
from ._fitting.settings import Settings
from ._fitting.survey import survey

#: The search's sample, in all and for each pseudo-point: more rows than any of its stages takes.
SAMPLE_ROWS = 2**17
_SAMPLE_EACH = 128
#: The most rows, and numbers, that a thread reads from an array at a time.
PARTITION_ROWS = 2**16
_PARTITION_ELEMENTS = 2**21


class Source(NamedTuple):
    """Training data, as the fit takes it."""

    settings: Settings
    #: Normalised. It is a sample if ``all_rows`` is set.
    data: TrainingSet
    target: TargetScale
    all_rows: AllRows | None = None


def is_dask(X: Any) -> bool:
    """Whether X is a Dask array or DataFrame. Dask is imported only once one turns up."""
    return type(X).__module__.partition(".")[0] in ("dask", "dask_expr")


def _check_beside_memory(others: dict[str, Any]) -> None:
    if any(map(is_dask, others.values())):
        from ._execution.dask_partitions import check_beside_memory

        check_beside_memory(**others)


def _is_mapped(X: Any) -> bool:
    return isinstance(X, np.memmap) and X.ndim == 2 and X.size > 0


def _partition_rows(X: HostArray) -> int:
    return min(PARTITION_ROWS, _PARTITION_ELEMENTS // X.shape[1])


def read_training(estimator: Any, settings: Settings, engine: Engine, **given: Any) -> Source:
    """Check the arguments of ``fit``, and record their columns on the estimator.

    A model that keeps no rows searches on a sample of large data. That sample is the same in
    memory as on disk, so that the model is too.
    """
    X, y = given["X"], given["y"]
    if is_dask(X):
        return _read_dask(estimator, settings, given)
    _check_beside_memory(given)
    if _is_mapped(X) and _is_sampled(settings, len(X)):
        validate_data(estimator, X, y, skip_check_array=True)
        slices = _slices(given, engine)
        return _sampled(settings, given, slices, slices)
    X, y = validate_data(estimator, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
    given |= {"X": X, "y": y}
    # A partitioner that can see all the rows at once cuts better blocks.
    if _is_sampled(settings, len(X)) and not _fits_partitioner(settings, given):
        whole = Resident([(0, given)], engine).map(read_partition).keep()
        return _sampled(settings, given, _slices(given, engine), whole)
    data = merge_rows(**given)
    target = _target_scale(settings, given, data.rows)
    return Source(settings, target.normalise(data), target)


def _sample_size(settings: Settings) -> int:
    return max(SAMPLE_ROWS, _SAMPLE_EACH * settings.inducing_count(SAMPLE_ROWS, default=0))


def _is_sampled(settings: Settings, n_rows: int) -> bool:
    return settings.resolve_prediction(n_rows) == "inducing" and n_rows > _sample_size(settings)


def _fits_partitioner(settings: Settings, given: dict[str, Any]) -> bool:
    return given["blocks"] is None and settings.resolve(len(given["X"])).block_size > 1


def _target_scale(settings: Settings, given: dict[str, Any], rows: Rows) -> TargetScale:
    pooled = settings.noise_variance is not None or given["sample_noise"] is not None
    return TargetScale.fit(rows, settings.normalize_y, pooled)


def _sampled(
    settings: Settings, given: dict[str, Any], surveyed: Partitions, whole: Partitions
) -> Source:
    seed = int(check_random_state(settings.random_state).randint(2**31 - 1))
    sample, targets, size = survey(surveyed, _sample_size(settings), seed)
    target = _target_scale(settings, given, targets)
    return Source(settings, target.normalise(sample), target, AllRows(whole, target, size))


def _slices(given: dict[str, Any], engine: Engine) -> Partitions:
    """Arrays as merged partitions, of which each holds only whole blocks of the user's."""
    n, most = len(given["X"]), _partition_rows(given["X"])
    arrays = {k: np.asarray(v) for k, v in given.items() if not (v is None or np.isscalar(v))}
    for name, array in arrays.items():
        if array.shape[:1] != (n,):
            raise ValueError(f"{name} has shape {array.shape}. Give one row for each of {n} rows.")
    indices: list[Any] = spans(n, most)
    if given["blocks"] is not None:
        codes = block_codes(given["blocks"], n)
        order = np.argsort(codes, kind="stable")
        edges = np.unique(np.append(np.searchsorted(codes[order], codes[order[::most]]), n))
        indices = [np.sort(order[start:stop]) for start, stop in pairwise(edges)]

    def piece(number: int) -> tuple[int, dict[str, Any]]:
        return number, given | {name: array[indices[number]] for name, array in arrays.items()}

    return Streamed.over(range(len(indices)), engine).map(piece).map(read_partition)


def _read_dask(estimator: Any, settings: Settings, given: dict[str, Any]) -> Source:
    from ._execution.dask_partitions import partitions_of

    if settings.prediction not in ("auto", "inducing"):
        raise ValueError(
            f"prediction={settings.prediction!r} needs all the rows in one process, and X is a "
            "Dask collection. Use prediction='inducing' or 'auto', or pass X.compute()."
        )
    if settings.device is not None:
        raise ValueError(
            f"device={settings.device!r} cannot fit a Dask collection, whose workers compute with "
            "NumPy. Use device=None, or pass an array or a memory map."
        )
    _check_columns(estimator, given["X"], y=given["y"])
    partitions = partitions_of(**given).map(read_partition).keep()
    return _sampled(replace(settings, prediction="inducing"), given, partitions, partitions)


def _check_columns(estimator: Any, X: Any, **options: Any) -> None:
    """Record or check the names and number of a Dask collection's columns."""
    from ._execution.dask_partitions import no_rows

    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, got a {X.ndim}-dimensional collection.")
    validate_data(estimator, no_rows(X), skip_check_array=True, **options)


def read_queries(estimator: Any, X: Any) -> HostArray:
    """Checked queries, for a result that needs them all in memory."""
    if is_dask(X):
        raise ValueError(
            "This result needs all the queries in memory, and X is a Dask collection. Pass "
            "X.compute(). Means and standard deviations from predict need no such step."
        )
    return np.asarray(validate_data(estimator, X, dtype=np.float64, reset=False))


def _on_rows(function: Callable[[HostArray], HostArray], shape: tuple[int, ...], X: Any) -> Any:
    if not len(X):
        return np.empty((0, *shape))
    return function(np.asarray(check_array(X, dtype=np.float64, input_name="X")))


def predict_beside(estimator: Any, X: Any, **others: Any) -> tuple[HostArray, dict[str, Any]]:
    """Predictions in memory, and per-row arguments in the same order."""
    if not is_dask(X):
        _check_beside_memory(others)
        return estimator.predict(X), others
    from ._execution.dask_partitions import gather_with

    return gather_with(partial(_predict_block, copy(estimator).set_params(n_jobs=1)), X, **others)


def _predict_block(estimator: Any, X: Any) -> HostArray:
    return np.asarray(estimator.predict(X) if len(X) else [])


def map_queries(
    estimator: Any, X: Any, function: Callable[[HostArray], HostArray], shape: tuple[int, ...]
) -> Any:
    """Apply a function that gives each checked query a result of this shape.

    A memory map is read a slice at a time, and a Dask collection gives a lazy array.
    """
    if is_dask(X):
        from ._execution.dask_partitions import map_rows

        _check_columns(estimator, X, reset=False)
        return map_rows(partial(_on_rows, function, shape), X, shape)
    if not _is_mapped(X):
        return function(read_queries(estimator, X))
    validate_data(estimator, X, skip_check_array=True, reset=False)
    out = np.empty((len(X), *shape))
    for span in spans(len(X), _partition_rows(X)):
        out[span] = _on_rows(function, shape, X[span])
    return out
