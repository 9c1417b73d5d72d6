"""Fit one or several models to the same table."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_random_state

from ._covariance.extra_kernels import with_positions
from ._data.columns import Schema
from ._data.shards import Source
from ._data.training import Training
from ._execution.backend import HostArray
from ._execution.chunks import Engine
from ._likelihood.gaussian import Gaussian
from ._model.model import History, Model
from ._progress import Report
from ._search.fit import Fitted, fit_model
from ._search.settings import Settings
from ._updates.growing import resumed, with_levels
from ._updates.passes import Conditioner, misfit


def _encoded(schema: Schema, points: Any) -> HostArray:
    """The user's pseudo-points, which are read like rows of X."""
    try:
        return schema.encode(points)
    except ValueError as error:
        raise ValueError(f"The selector's pseudo-points must be like rows of X. {error}") from None


class Fitter:
    """Fits models to one table, under settings that speak of its encoded columns."""

    def __init__(
        self, settings: Settings, schema: Schema, engine: Engine, report: Report, known_noise: bool
    ) -> None:
        if isinstance(settings.kernel, Kernel):
            settings = replace(settings, kernel=with_positions(settings.kernel, schema.names))
        if np.ndim(settings.selector) == 2 and np.shape(settings.selector)[1] == len(schema.kinds):
            settings = replace(settings, selector=_encoded(schema, settings.selector))
        self.settings, self.schema, self.engine, self.report = settings, schema, engine, report
        self.likelihood = settings.resolve_likelihood(known_noise)
        self.seed = int(check_random_state(settings.random_state).randint(2**31 - 2))
        #: Whether an earlier model may take a few new rows with no search.
        self.resumes = False

    def fit(
        self, source: Source, earlier: Model | None = None, engine: Engine | None = None
    ) -> Fitted:
        """One model."""
        settings, engine = self.settings, engine or self.engine
        if earlier and self.resumes and (model := resumed(earlier, source, settings, engine)):
            return Fitted(model)
        kinds, likelihood = self.schema.kinds, self.likelihood
        return fit_model(
            settings, kinds, source, likelihood, engine, self.report, self.seed, earlier
        )

    def fit_each(self, jobs: Sequence[tuple[Callable[[], Source], Model | None]]) -> list[Fitted]:
        """A model for each source, which may continue from an earlier one."""
        return self._map(lambda job, engine: self.fit(job[0](), job[1], engine), jobs)

    def plain(self) -> Fitter:
        """A fitter whose likelihood learns nothing of one target that would not suit another."""
        plain = copy(self)
        if isinstance(self.likelihood, Gaussian):
            plain.likelihood = replace(self.likelihood, adapts=False)
        return plain

    def follow_each(
        self, leader: Fitted, sources: Sequence[Callable[[], Source]], with_misfit: bool
    ) -> list[Fitted]:
        """A model for each source, under the kernel that was found for other targets."""
        first = with_levels(leader.model, self.schema)

        def follow(read: Callable[[], Source], engine: Engine) -> Fitted:
            data = (source := read()).data
            training = Training.start(data.renumbered(), self.likelihood)
            model = Conditioner(self.settings, engine, keeps_points=True).on(
                first, training, source
            )
            white = model.posterior.prior.covariance.noise(training.rows.X)[0]
            noise = training.reading.noise_variance(training.rows, white)
            model = replace(
                model, noise_variance=noise, history=History(data, n_searched=len(data))
            )
            found = misfit(model, training, engine) if with_misfit else None
            return leader._replace(model=model, misfit=found)

        return self._map(follow, sources)

    def _map[Job](
        self, function: Callable[[Job, Engine], Fitted], jobs: Sequence[Job]
    ) -> list[Fitted]:
        """With at least one job for each thread, each thread does its own."""
        workers = self.engine.workers
        if len(jobs) < max(workers.count, 2):
            return [function(job, self.engine) for job in jobs]
        alone = self.engine.alone()
        return list(workers.map(lambda job: function(job, alone), jobs))
