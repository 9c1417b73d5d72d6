"""Fit one or several models to the same table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_random_state

from ._covariance.extra_kernels import with_positions
from ._data.columns import Schema
from ._data.shards import Source
from ._execution.chunks import Engine
from ._model.model import Model
from ._progress import Report
from ._search.fit import Fitted, fit_model
from ._search.settings import Settings
from ._updates.growing import resumed


class Fitter:
    """Fits models to one table, under settings that speak of its encoded columns."""

    def __init__(
        self, settings: Settings, schema: Schema, engine: Engine, report: Report, known_noise: bool
    ) -> None:
        if isinstance(settings.kernel, Kernel):
            settings = replace(settings, kernel=with_positions(settings.kernel, schema.names))
        if np.ndim(settings.selector) == 2 and np.shape(settings.selector)[1] == len(schema.kinds):
            settings = replace(settings, selector=schema.encode(settings.selector))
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
        if earlier and self.resumes and (model := resumed(earlier, source.data, settings, engine)):
            return Fitted(model)
        return fit_model(
            settings,
            self.schema.kinds,
            source,
            self.likelihood,
            engine,
            self.report,
            self.seed,
            earlier,
        )

    def fit_each(self, jobs: Sequence[tuple[Callable[[], Source], Model | None]]) -> list[Fitted]:
        """Several models. With at least one for each thread, each thread fits its own."""
        workers = self.engine.workers
        if len(jobs) < max(workers.count, 2):
            return [self.fit(source(), earlier) for source, earlier in jobs]
        alone = self.engine.alone()
        return list(workers.map(lambda job: self.fit(job[0](), job[1], alone), jobs))
