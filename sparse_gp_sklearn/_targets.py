"""Which of a regressor's targets share a model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ._data.rows import Observations
from ._data.shards import Source
from ._execution.backend import HostArray
from ._fitter import Fitter
from ._model.model import Model
from ._search.fit import Fitted

#: Up to this many targets each have a model of their own.
FEW_TARGETS = 16
#: More share one if their errors' variances lie within this factor, or within chance.
_ALIKE = 2.0


def of_targets(targets: HostArray, data: Observations) -> Observations | None:
    """The merged observations that have values of some targets."""
    if len(targets) == data.y.shape[1] and not np.isnan(data.y).any():
        return data
    data = replace(data, y=data.y[:, targets])
    return data.take(~np.isnan(data.y).any(axis=1)).merged() or None


def _by_gaps(y: HostArray) -> list[HostArray]:
    patterns: dict[bytes, list[int]] = {}
    for target, missing in enumerate(np.isnan(y).T):
        patterns.setdefault(missing.tobytes(), []).append(target)
    return list(map(np.array, patterns.values()))


def _by_errors(targets: HostArray, fit: Fitted) -> list[HostArray]:
    if fit.misfit is None:
        return [targets]
    logs = np.log(fit.misfit + 1e-300)
    chance = 8.0 * np.sqrt(2.0 / min(fit.model.history.n_searched, 8192))
    bins = (logs - logs.min()) // (np.log(_ALIKE) + chance)
    return [targets[bins == number] for number in np.unique(bins)]


def fit_targets(
    fitter: Fitter, source: Source, earlier: dict[tuple[int, ...], Model]
) -> tuple[list[HostArray], list[Fitted]]:
    """The groups of targets, and their models.

    A kernel or a noise of the user's own is shared, as in ``GaussianProcessRegressor``.
    """
    settings, y = fitter.settings, source.data.y
    shared = settings.kernel is not None or settings.noise_variance is not None
    groups = _by_gaps(y)
    if settings.has_sites or (not shared and y.shape[1] <= FEW_TARGETS):
        groups = list(np.arange(y.shape[1])[:, None])

    def fit_each(groups: list[HostArray]) -> list[Fitted]:
        views = (partial(source.seen, partial(of_targets, group)) for group in groups)
        return fitter.fit_each(
            [(view, earlier.get(tuple(g))) for view, g in zip(views, groups, strict=True)]
        )

    done = []
    for group, fit in zip(groups, fit_each(groups), strict=True):
        parts = [group] if shared else _by_errors(group, fit)
        done += zip(parts, fit_each(parts) if len(parts) > 1 else [fit], strict=True)
    done.sort(key=lambda pair: pair[0][0])
    return [group for group, _ in done], [fit for _, fit in done]
