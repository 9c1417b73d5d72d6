"""Absorb new rows into a model, with its kernel and the scale of its targets held.

Blocks' sums add up. A compact model adds those of the new rows. A local one puts the rows into
its blocks and replaces those blocks' sums, until it has grown enough to be laid out afresh.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .. import _tree
from .._execution.backend import HostArray
from .._execution.chunks import Engine, Rows
from .._geometry import group_rows
from .._inference.objective import condition
from .._inference.posterior import Posterior, Sums
from .._prediction.placement import posterior_on
from .data import TrainingSet, renumber
from .matching import find_blocks, find_rows
from .model import Model, WarmStart
from .problem import Problem
from .settings import Settings, check_block_size
from .training import Trained, train

#: Laying out afresh at this growth costs five passes over the rows in all, however they arrive.
_GROWTH = 1.25
#: A block is cut when it has grown to this many times its due size, as it does under drift.
_OVERFULL = 2


def sums_of(model: Model, rows: Rows, labels: HostArray, engine: Engine) -> Sums:
    """What some whole blocks add to a model's sums."""
    prior, approximation = model.posterior.prior, model.approximation
    data = Problem.build(engine, rows, labels, prior.covariance, approximation, prior.Z).data
    with np.errstate(all="ignore"):
        found = condition(posterior_on(engine.backend, model.posterior).prior, approximation, data)
    if not np.isfinite(found.value):
        raise ValueError("The objective is not finite on these rows. Check their scale.")
    return Sums(*map(engine.backend.to_host, found.sums))


def with_sums(model: Model, sums: Sums) -> Model:
    """The model with the posterior of other sums."""
    return replace(model, posterior=Posterior.build(model.posterior.prior, sums))


def _plus(left: Sums, right: Sums, sign: float = 1.0) -> Sums:
    return Sums(*(a + sign * b for a, b in zip(left, right, strict=True)))


def _cut_overfull(model: Model, X: HostArray, labels: HostArray, due: int) -> HostArray:
    labels, sizes = labels.copy(), np.bincount(labels)
    for block in np.flatnonzero(sizes > _OVERFULL * due):
        members = np.flatnonzero(labels == block)
        points = (X[members] - X[members[0]]) / model.posterior.prior.covariance.metric()
        parts = _tree.grow(points, -(-len(members) // due))[0]
        labels[members] = np.where(parts, labels.max() + parts, block)
    return labels


def check_blocks(model: Model, batch: TrainingSet) -> None:
    """Refuse to mix the user's blocks with the partitioner's."""
    if (model.block_names is None) != (batch.labels is None):
        how = "with" if batch.labels is None else "without"
        raise ValueError(f"The model was fitted {how} blocks, so call this method {how} them too.")


def own_blocks(model: Model, batch: TrainingSet, due: int) -> HostArray:
    """The blocks of rows that a compact model sums by themselves."""
    if batch.labels is not None:
        check_block_size(np.bincount(batch.labels).max())
        return batch.labels
    alone = np.arange(batch.rows.size)
    if model.partition is None:
        return alone
    found = model.partition.locate(batch.rows.X)
    return _cut_overfull(model, batch.rows.X, renumber(np.where(found < 0, ~alone, found))[0], due)


@dataclass(frozen=True, eq=False)
class Update:
    """A model, and a normalised batch of rows for it."""

    model: Model
    batch: TrainingSet
    settings: Settings
    #: The size of the model's largest block.
    block_size: int
    engine: Engine

    def run(self) -> Model | Trained:
        """The updated model, with how it came about if it was laid out afresh."""
        model, batch = self.model, self.batch
        check_blocks(model, batch)
        n_settled, due = model.settled or (model.rows.size, self.block_size)
        if not model.rows.size:
            added = sums_of(model, batch.rows, own_blocks(model, batch, due), self.engine)
            return with_sums(model, _plus(model.posterior.sums, added))

        grown, changed = self._joined()
        n = grown.rows.size
        plan = self.settings.resolve(
            n, None if batch.labels is None else int(grown.labels.max()) + 1
        )
        # With a second block the model stops being the exact GP.
        divides = grown.labels.any() or (batch.labels is None and plan.block_size < n)
        if n >= _GROWTH * n_settled or (divides and not model.labels.any()):
            return self._lay_out(grown)
        if batch.labels is None:
            labels = _cut_overfull(model, grown.rows.X, grown.labels, max(due, plan.block_size))
            if labels.max() > grown.labels.max():  # the partitioner's rule no longer holds
                grown = replace(grown, labels=labels, partition=None)
        check_block_size(np.bincount(grown.labels).max())
        if model.n_neighbors == model.rows.size:  # a lack of rows had capped it
            grown = replace(grown, n_neighbors=plan.n_neighbors)
        grown = replace(grown, settled=(n_settled, due))
        return with_sums(grown, self._sums(grown, changed))

    def _located(self, X: HostArray) -> HostArray:
        """The block of each new row."""
        model = self.model
        if not model.labels.any():
            return np.zeros(len(X), dtype=int)
        if model.partition is None and self.block_size == 1:
            return model.rows.size + np.arange(len(X))
        return model.blocks_of(X)

    def _joined(self) -> tuple[Model, HostArray]:
        """The model with all rows but its old posterior, and the rows that are new or changed."""
        model, batch, old, new = self.model, self.batch, self.model.rows, self.batch.rows
        known, asked, names = [*old.X.T, old.noise], [*new.X.T, new.noise], model.block_names
        if names is not None and batch.block_names is not None:
            numbers, names = find_blocks(names, batch.block_names)
            known, asked = [*known, model.labels], [*asked, numbers[batch.labels]]
        twins = find_rows(known, asked)
        fresh, again = new.take(twins < 0), new.take(twins >= 0)
        labels = model.labels
        if fresh.size:
            labels = np.append(
                labels, self._located(fresh.X) if names is None else asked[-1][twins < 0]
            )

        rows, twins = Rows(*map(np.concatenate, zip(old, fresh, strict=True))), twins[twins >= 0]
        gap, share = again.y - old.y[twins], again.weight / (again.weight + old.weight[twins])
        rows.y[twins] += share[:, None] * gap
        rows.weight[twins] += again.weight
        rows.repeats[twins] += again.weight
        rows.scatter[twins] += again.scatter + share * old.weight[twins] * np.sum(gap**2, axis=1)
        changed = np.append(twins, np.arange(old.size, rows.size))
        return replace(model, rows=rows, labels=labels, block_names=names), changed

    def _sums(self, grown: Model, changed: HostArray) -> Sums:
        """Replace the sums of the blocks that changed, or redo them all if that is less work."""
        model, n_old = self.model, self.model.rows.size
        moved = np.flatnonzero(grown.labels[:n_old] != model.labels)
        touched = np.zeros(grown.labels.max() + 1, dtype=bool)
        touched[
            np.concatenate([grown.labels[changed], grown.labels[moved], model.labels[moved]])
        ] = True
        before, after = (np.flatnonzero(touched[m.labels]) for m in (model, grown))
        if len(before) + len(after) >= grown.rows.size:
            return sums_of(model, grown.rows, grown.labels, self.engine)
        sums = model.posterior.sums
        for sign, source, index in ((-1.0, model, before), (1.0, grown, after)):
            if len(index):
                part = sums_of(model, source.rows.take(index), source.labels[index], self.engine)
                sums = _plus(sums, part, sign)
        return sums

    def _lay_out(self, grown: Model) -> Trained:
        """Resolve, select, partition and condition, as a fit does after its search."""
        settings, Z = self.settings, grown.posterior.prior.Z
        plan = settings.resolve(grown.rows.size, 1)
        if plan.optimize_inducing and len(Z) >= plan.n_inducing:
            settings = replace(settings, selector=Z)
        order = group_rows(np.column_stack([grown.rows.X, grown.rows.noise]))[0]
        labels = None if grown.block_names is None else grown.labels[order]
        data = TrainingSet(grown.rows.take(order), labels, order, grown.block_names)
        held = replace(settings, optimizer=None)
        return train(
            held, data, grown.target, self.engine, lambda *_: None, WarmStart(grown.kernel, Z)
        )
