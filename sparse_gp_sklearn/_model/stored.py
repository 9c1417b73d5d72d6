"""The plain, versioned form in which models are pickled. It names none of our private classes."""

from dataclasses import astuple, fields
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import CompoundKernel

from .._covariance import compile_kernel
from .._data.columns import Schema
from .._data.counting import Counting
from .._data.matching import find_rows
from .._data.rows import Observations
from .._data.training import Reading
from .._execution.backend import HostArray
from .._execution.blas_limit import one_blas_thread
from .._execution.chunks import Rows
from .._inference.objective import Approximation
from .._inference.posterior import Posterior, Sums
from .._inference.prior import Prior
from .format_1 import migrated
from .model import History, Model
from .parts import Partition, Selection, Space

#: Raise this when the stored form changes, and add a migration from the last one.
FORMAT = 2
#: The observations in a history.
_TABLES = ("data", "judged")


class Kernels(CompoundKernel):
    """A ``CompoundKernel`` that shows its kernels, and is pickled as a plain one."""

    def __repr__(self) -> str:
        return f"CompoundKernel({self.kernels!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return CompoundKernel, (self.kernels,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CompoundKernel) and bool(self.kernels == other.kernels)


def _plain(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _packed(table: dict[str, Any], shared: HostArray) -> dict[str, Any]:
    """A table whose X is its rows' numbers among shared rows, and the rows that those lack."""
    X = table["X"]
    if np.array_equal(X, shared):
        return table | {"X": (slice(None), X[:0])}
    index = find_rows(list(shared.T), list(X.T)) if len(X) else np.zeros(0, dtype=int)
    rest = X[new := index < 0]
    index[new] = len(shared) + np.arange(len(rest))
    return table | {"X": (index.astype(np.min_scalar_type(len(shared) + len(rest))), rest)}


def _unpacked(table: dict[str, Any], shared: HostArray | None) -> dict[str, Any]:
    if shared is None:
        return table
    index, rest = table["X"]
    return table | {"X": (np.vstack([shared, rest]) if len(rest) else shared)[index]}


def _to_state(model: Model, shared: HostArray) -> dict[str, Any]:
    prior, partition, history = model.posterior.prior, model.partition, model.history._asdict()
    arrays = {"spread": prior.covariance.spread, "Z": prior.Z, "Luu_inv": prior.Luu_inv}
    history |= {name: _packed(_plain(history[name]), shared) for name in _TABLES if history[name]}
    return _plain(model) | {
        "reading": (model.reading.likelihood, tuple(model.reading.counting)),
        "approximation": astuple(model.approximation),
        "posterior": arrays | model.posterior.sums._asdict(),
        "selection": tuple(model.selection),
        "rows": _packed(model.rows._asdict(), shared),
        "partition": partition and _plain(partition) | {"space": _plain(partition.space)},
        "history": history,
    }


def _from_state(state: dict[str, Any], shared: HostArray | None) -> Model:
    arrays, partition, history = state["posterior"], state["partition"], state["history"]
    covariance = compile_kernel(state["kernel"], arrays["spread"], state["fixed_noise"])
    prior = Prior(covariance, arrays["Z"], arrays["Luu_inv"])
    tables = {k: Observations(**_unpacked(history[k], shared)) for k in _TABLES if history.get(k)}
    restored: dict[str, Any] = {
        "reading": Reading(state["reading"][0], Counting(*state["reading"][1])),
        "approximation": Approximation(*state["approximation"]),
        "posterior": Posterior.build(prior, Sums(*(arrays[name] for name in Sums._fields))),
        "selection": Selection(*state["selection"]),
        "rows": Rows(**_unpacked(state["rows"], shared)),
        "partition": partition and Partition(**partition | {"space": Space(**partition["space"])}),
        "history": History(**history | tables),
    }
    return Model(**state | restored)


def store(attributes: dict[str, Any]) -> dict[str, Any]:
    """An estimator's attributes, in the stored form. All its tables share one copy of X."""
    if "_models" not in attributes:
        return attributes
    models: list[Model] = attributes["_models"]
    shared = max(((model.history.data or model.rows).X for model in models), key=len)
    return attributes | {
        "_format": FORMAT,
        "_X": shared,
        "_models": [_to_state(model, shared) for model in models],
        "_schema": attributes["_schema"].to_state(),
    }


def restore(stored: dict[str, Any]) -> dict[str, Any]:
    """The inverse of :func:`store`, for this format and all earlier ones."""
    stored = dict(migrated(stored))
    if "_models" not in stored:
        return stored
    if (number := stored.pop("_format")) > FORMAT:
        raise ValueError(
            f"This model is stored in format {number}, and this release reads up to format "
            f"{FORMAT}. Upgrade sparse_gp_sklearn."
        )
    if isinstance(stored["kernel_"], CompoundKernel):
        stored["kernel_"] = Kernels(stored["kernel_"].kernels)
    shared = stored.pop("_X", None)
    with one_blas_thread():  # as in a fit, so that the factors come out the same to the last bit
        models = [_from_state(state, shared) for state in stored["_models"]]
    return stored | {"_models": models, "_schema": Schema.from_state(stored["_schema"])}
