"""Which of a regressor's targets share a model, and which share a search."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ._data.matching import find_rows
from ._data.rows import Observations
from ._data.shards import Source
from ._execution.backend import HostArray
from ._fitter import Fitter
from ._model.model import Model
from ._search.fit import Fitted
from ._search.race import STAGES

#: Up to this many targets, or groups of them, each have a search of their own.
FEW_TARGETS = 16
#: More share one if their errors' variances lie within this factor, or within chance.
_ALIKE = 2.0
#: In standard errors: how far apart chance puts the extremes of a thousand such variances.
_CHANCE = 8.0
#: A search for several groups keeps at least this share of the largest one's rows.
_COMMON = 0.5
#: The quantile of the misfits that is a quiet target's. The very least may be luck.
_QUIET = 0.25
#: A group that this many shared kernels have failed to suit gets its own search.
_OFFERS = 2


class Group(NamedTuple):
    """Targets that have values in the same rows."""

    targets: HostArray
    #: Gives their observations, which are made only when needed.
    source: Callable[[], Source]
    earlier: Model | None = None


class Result(NamedTuple):
    """Targets, and the model that they share."""

    targets: HostArray
    fit: Fitted


def of_targets(targets: HostArray, data: Observations) -> Observations | None:
    """The merged observations that have values of some targets."""
    if len(targets) == data.y.shape[1] and not np.isnan(data.y).any():
        return data
    data = replace(data, y=data.y[:, targets])
    return data.take(~np.isnan(data.y).any(axis=1)).merged() or None


def by_gaps(y: HostArray) -> list[HostArray]:
    """The targets that are missing in the same rows."""
    patterns: dict[bytes, list[int]] = {}
    for target, missing in enumerate(np.isnan(y).T):
        patterns.setdefault(missing.tobytes(), []).append(target)
    return list(map(np.array, patterns.values()))


def _part(source: Callable[[], Source], targets: HostArray) -> Source:
    return source().seen(partial(of_targets, targets))


def _chance(model: Model) -> float:
    """The range of log misfits that targets have if they are all alike."""
    return float(_CHANCE * np.sqrt(2.0 / min(model.history.n_searched, STAGES[-1])))


def _by_errors(group: Group, fit: Fitted) -> list[Group]:
    """The parts of a group whose targets have errors of about one size."""
    if fit.misfit is None:
        return [group]
    logs = np.log(fit.misfit + 1e-300)
    bins = (logs - logs.min()) // (np.log(_ALIKE) + _chance(fit.model))
    parts = [np.flatnonzero(bins == number) for number in np.unique(bins)]
    return [Group(group.targets[part], partial(_part, group.source, part)) for part in parts]


def _search_each(fitter: Fitter, groups: list[Group]) -> list[Result]:
    """One search for each group, and another for each part of one whose targets differ."""

    def search(groups: list[Group]) -> list[Result]:
        fits = fitter.fit_each([(group.source, group.earlier) for group in groups])
        return [Result(group.targets, fit) for group, fit in zip(groups, fits, strict=True)]

    done = []
    for group, result in zip(groups, search(groups), strict=True):
        parts = [group] if _are_tied(fitter) else _by_errors(group, result.fit)
        done += search(parts) if len(parts) > 1 else [result]
    return done


def _are_tied(fitter: Fitter) -> bool:
    """A kernel or a noise of the user's own is shared, as in ``GaussianProcessRegressor``."""
    return fitter.settings.kernel is not None or fitter.settings.noise_variance is not None


def fit_groups(fitter: Fitter, groups: list[Group]) -> list[Result]:
    """The groups' models."""
    few = len(groups) <= FEW_TARGETS or fitter.settings.has_sites
    return _search_each(fitter, groups) if few else _search_some(fitter.plain(), groups, _OFFERS)


def _pooled(groups: list[Group]) -> Observations:
    """Several groups' targets, in the rows that they all have.

    One target alone would switch off the columns that it happens not to need.
    """
    data = (first := max(groups, key=lambda group: len(group.targets))).source().data
    others = [group for group in groups if group is not first]
    least = _COMMON * len(data)
    for number in np.random.RandomState(0).permutation(len(others))[:FEW_TARGETS]:
        other = others[number].source().data
        found = find_rows(other.keys, data.keys)
        if np.count_nonzero(kept := found >= 0) >= least:
            data = replace(data.take(kept), y=np.hstack([data.y[kept], other.y[found[kept]]]))
    return data.merged()


def _quietest(fitter: Fitter, data: Observations) -> Fitted:
    """A search on the targets that have the smallest errors, since a blend would suit none.

    Their kernel plainly fails noisy targets, whereas a noisy one's may pass with quiet ones.
    """
    fit = fitter.fit(Source(data))
    if fit.misfit is None or _are_tied(fitter):
        return fit
    quiet = np.flatnonzero(fit.misfit <= _ALIKE * np.quantile(fit.misfit, _QUIET, method="lower"))
    return fit if len(quiet) == len(fit.misfit) else fitter.fit(_part(lambda: Source(data), quiet))


def _search_some(fitter: Fitter, groups: list[Group], offers: int) -> list[Result]:
    """One search on some of the targets, whose kernel is offered to all.

    Groups whose errors it misjudges are sorted by how much, and each sort does the same.
    """
    if not offers or len(groups) == 1:
        return _search_each(fitter, groups)
    leader = _quietest(fitter, _pooled(groups))
    fits = fitter.follow_each(leader, [group.source for group in groups], not _are_tied(fitter))
    done = []
    unsuited: dict[int, list[Group]] = {}
    for group, fit in zip(groups, fits, strict=True):
        logs = np.zeros(1) if fit.misfit is None else np.log(fit.misfit + 1e-300)
        if sort := round(logs[np.abs(logs).argmax()] / max(np.log(_ALIKE), _chance(fit.model))):
            unsuited.setdefault(sort, []).append(group)
        else:
            done.append(Result(group.targets, fit))
    for alike in unsuited.values():
        done += _search_some(fitter, alike, offers - 1)
    return done


def fit_targets(
    fitter: Fitter, source: Source, earlier: dict[tuple[int, ...], Model]
) -> list[Result]:
    """The groups of targets in order, and their models."""
    y = source.data.y
    alone = fitter.settings.has_sites or (not _are_tied(fitter) and y.shape[1] <= FEW_TARGETS)
    sets = list(np.arange(y.shape[1])[:, None]) if alone else by_gaps(y)
    if len(sets) == 1 and sum(map(len, earlier)) == y.shape[1] and len(earlier) <= FEW_TARGETS:
        sets = sets if _are_tied(fitter) else list(map(np.array, earlier))  # as they last parted
    views = [partial(source.seen, partial(of_targets, own)) for own in sets]
    groups = [
        Group(own, view, earlier.get(tuple(own))) for own, view in zip(sets, views, strict=True)
    ]
    return sorted(fit_groups(fitter, groups), key=lambda result: result.targets[0])
