"""What the estimators share: the fit around their models, and the fitted attributes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any, Self

import joblib
from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ._calls import all_or_nothing, open_engine, warn_about
from ._data.columns import Schema
from ._execution.backend import HostArray
from ._execution.chunks import Engine
from ._fitter import Fitter
from ._inputs import in_memory, is_dask, map_queries
from ._model import stored
from ._model.importance import importances
from ._model.model import Model
from ._progress import ProgressMixin
from ._search.fit import Fitted
from ._search.settings import Settings
from ._sources import Arguments
from ._updates.growing import trimmed
from ._validation import is_auto

#: Parameters that have no effect on the fitted model.
_PASSIVE = ("n_jobs", "verbose", "warm_start")


def per_model(values: list[Any]) -> Any:
    """A fitted attribute: the one model's value, or a list."""
    return values if len(values) > 1 else values[0]


class SparseGP(ProgressMixin, BaseEstimator, ABC):
    """An estimator holds a model for each class, or for each group of targets."""

    kernel: Kernel | None
    max_iter: int
    n_jobs: int | None
    device: str | None
    warm_start: bool
    _models: list[Model]
    _schema: Schema

    @abstractmethod
    def _settings(self) -> Settings:
        """The checked parameters."""

    @abstractmethod
    def _fit_models(self, fitter: Fitter, arguments: Arguments) -> list[Fitted]:
        """Read the targets, and fit their models."""

    @abstractmethod
    def _response(self, models: list[Model], X: HostArray, engine: Engine) -> HostArray:
        """The predictions whose changes measure a column's importance."""

    def _response_units(self, response: HostArray) -> HostArray | float:
        """The variance that makes the changes in each of its columns comparable."""
        return 1.0

    def _fit(self, streaming: bool = False, **given: Any) -> Self:
        settings = self._settings()
        if is_dask(given["X"]) and is_auto(settings.prediction):
            settings = replace(settings, prediction="inducing")
        with (
            all_or_nothing(self),
            self._progress(given["X"], given["y"], given["sample_weight"]) as report,
            open_engine(self.n_jobs, self.device) as engine,
        ):
            arguments = Arguments(self, settings, engine, **given)
            known_noise = given.get("sample_noise") is not None
            fitter = Fitter(settings, arguments.schema, engine, report, known_noise)
            fits = self._fit_models(fitter, arguments)
            self._schema, self._fitted_on = arguments.schema, self.device
            self._publish([trimmed(fit.model, streaming) for fit in fits])
            self._started_from, self._parameters = self._start_key(), self._parameter_key()
            warn_about(fits, self.max_iter)
        return self

    def _start_key(self) -> tuple[Any, ...]:
        """What a warm start must have in common with the fit that it follows."""
        kernel = self.kernel  # anything but a kernel starts afresh, and is refused there
        values = sorted(kernel.get_params().items()) if isinstance(kernel, Kernel) else kernel
        return None if kernel is None else repr(values), self.n_features_in_

    def _parameter_key(self) -> str:
        """The parameters that decide the model. The repr of an array would leave most of it out."""
        parameters = sorted(item for item in self.get_params().items() if item[0] not in _PASSIVE)
        return repr([(k, joblib.hash(v) if hasattr(v, "shape") else v) for k, v in parameters])

    def _earlier(self, fitter: Fitter) -> list[Model]:
        """The models that a warm start continues from."""
        if not (self.warm_start and getattr(self, "_started_from", None) == self._start_key()):
            return []
        same = getattr(self, "_parameters", None) == self._parameter_key()
        fitter.resumes = same and self._schema == fitter.schema
        return self._models

    def _publish(self, models: list[Model]) -> None:
        self._models = models
        self._importances: list[HostArray] = []
        kernels, first = [model.kernel for model in models], models[0]
        self.kernel_: Kernel = stored.Kernels(kernels) if len(kernels) > 1 else kernels[0]
        self.inducing_points_ = per_model([self._schema.decode(m.selection.Z) for m in models])
        self.n_inducing_ = per_model([len(model.selection.Z) for model in models])
        self.selector_ = per_model([model.selection.selector for model in models])
        self.partitioner_ = per_model([m.partition and m.partition.partitioner for m in models])
        self.block_size_ = per_model([model.block_size for model in models])
        self.n_neighbors_ = per_model([model.n_neighbors for model in models])
        self.n_iter_ = max(model.n_iter for model in models)
        self.power_, self.prediction_ = first.approximation.power, first.prediction
        self.optimize_inducing_ = first.moves

    @property
    def feature_importances_(self) -> HostArray:
        """How much the predictions change when each column is shuffled, summing to one."""
        check_is_fitted(self)
        # The cache is a list, so that reading it leaves the attributes as they were.
        if not self._importances:
            with self._engine() as engine:
                predict = partial(self._response, engine=engine)
                self._importances.append(importances(self._models, predict, self._response_units))
        return self._importances[0].copy()

    def __dir__(self) -> list[str]:
        # A notebook's display and tab completion read every attribute that is listed.
        unasked = () if getattr(self, "_importances", None) else ("feature_importances_",)
        return [n for n in object.__dir__(self) if n not in unasked and hasattr(self, n)]

    def _engine(self) -> AbstractContextManager[Engine]:
        """The engine for a call on the fitted model."""
        return open_engine(self.n_jobs, self.device, self._fitted_on)

    def _queries(self, X: Any) -> HostArray:
        check_is_fitted(self)
        return self._schema.encode(in_memory(self, X))

    def _map(self, function: Callable[..., HostArray], X: Any, shape: tuple[int, ...]) -> Any:
        """Apply ``function(queries, engine)`` to a table of any kind."""
        # Dask's workers bring their own threads.
        engine = partial(
            open_engine, 1 if is_dask(X) else self.n_jobs, self.device, self._fitted_on
        )
        return map_queries(self, X, partial(_with_engine, function, engine), shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = self.kernel is None
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return stored.store(dict(super().__getstate__()))

    def __setstate__(self, state: dict[str, Any]) -> None:
        parameters = signature(type(self)).parameters.values()
        newer = {p.name: p.default for p in parameters if p.default is not p.empty}
        super().__setstate__(newer | stored.restore(state))


def _with_engine(
    function: Callable[..., HostArray],
    new_engine: Callable[[], AbstractContextManager[Engine]],
    X: HostArray,
) -> HostArray:
    with new_engine() as engine:
        return function(X, engine)
