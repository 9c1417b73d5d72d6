"""Absorb new rows into a model, with its kernel and its likelihood held.

Blocks' sums add up. A compact model adds those of the new rows. A local one puts the rows into
its blocks and replaces those blocks' sums, until it has grown enough to be laid out afresh.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils import check_random_state

from .._data.matching import find_blocks, find_rows
from .._data.rows import Observations, pool, renumber
from .._data.training import Reading, Training
from .._execution.backend import HostArray
from .._execution.chunks import Engine, Rows
from .._geometry import group_rows
from .._inference import objective
from .._inference.posterior import Posterior, Sums
from .._inference.site_blocks import gaussian_rows
from .._likelihood.gaussian import Gaussian
from .._model.model import Model
from .._prediction.placement import posterior_on
from .._search.conditioning import condition
from .._search.layout import Setup
from .._search.problem import Problem, chunked
from .._search.samples import compact_blocks
from .._search.settings import Settings, check_block_size
from .._search.starts import Candidate

#: Laying out afresh at this growth costs five passes over the rows in all, however they arrive.
_GROWTH = 1.25
#: A block is cut when it has grown to this many times its due size, as it does under drift.
_OVERFULL = 2
#: In nats: how far sites are settled outside a fit.
_SETTLED = 1e-6


def sums_of(model: Model, rows: Rows, labels: HostArray, engine: Engine) -> Sums:
    """What some whole blocks add to a model's sums."""
    prior, approximation = posterior_on(engine.backend, model.posterior).prior, model.approximation
    data = chunked(engine, rows, labels, prior.covariance, approximation, len(prior.Z))
    with np.errstate(all="ignore"):
        found = objective.condition(prior, approximation, data)
    if not np.isfinite(found.value):
        raise ValueError("The objective is not finite on these rows. Check their scale.")
    return Sums(*map(engine.backend.to_host, found.sums))


def with_sums(model: Model, sums: Sums) -> Model:
    """The model with the posterior of other sums."""
    return replace(model, posterior=Posterior.build(model.posterior.prior, sums))


def problem_of(
    model: Model, engine: Engine, training: Training | None = None
) -> tuple[Problem, HostArray]:
    """The objective on a model's rows, and their blocks. Sites need observations: its, or these."""
    prior, rows, labels, sites = (
        model.posterior.prior,
        model.rows,
        model.labels,
        model.reading.sites,
    )
    if sites is not None:
        training = training or training_of(model)
        rows = training.rows
        if not np.array_equal(rows.X, model.rows.X):
            labels = own_blocks(model, training, model.block_size)
    data = chunked(engine, rows, labels, prior.covariance, model.approximation, len(prior.Z))
    return Problem(
        prior.covariance,
        data,
        rows.size,
        prior.Z,
        model.approximation,
        likelihood=sites,
        tolerance=_SETTLED,
    ), labels


def training_of(model: Model) -> Training:
    """The observations that a model has kept, as it reads them."""
    assert model.history.data is not None
    return model.reading.of(model.history.data.merged().renumbered())


def _plus(left: Sums, right: Sums, sign: float = 1.0) -> Sums:
    return Sums(*(a + sign * b for a, b in zip(left, right, strict=True)))


def _cut_overfull(model: Model, X: HostArray, labels: HostArray, due: int) -> HostArray:
    labels, sizes = labels.copy(), np.bincount(labels)
    for block in np.flatnonzero(sizes > _OVERFULL * due):
        members = np.flatnonzero(labels == block)
        parts = compact_blocks(model.posterior.prior.covariance, X[members], due)
        labels[members] = np.where(parts, labels.max() + parts, block)
    return labels


def check_blocks(model: Model, batch: Observations) -> None:
    """Refuse to mix the user's blocks with the partitioner's."""
    if (model.block_names is None) != (batch.labels is None):
        how = "with" if batch.labels is None else "without"
        raise ValueError(f"The model was fitted {how} blocks, so call this method {how} them too.")


def own_blocks(model: Model, batch: Training, due: int) -> HostArray:
    """The blocks of rows that are summed by themselves."""
    if (labels := batch.labels) is not None:
        check_block_size(np.bincount(labels).max())
        return labels
    X, alone = batch.rows.X, np.arange(batch.rows.size)
    if model.partition is None:
        return alone if due == 1 else compact_blocks(model.posterior.prior.covariance, X, due)
    found = model.partition.locate(X)
    return _cut_overfull(model, X, renumber(np.where(found < 0, ~alone, found))[0], due)


@dataclass(frozen=True, eq=False)
class Update:
    """A model, and a batch as it reads it."""

    model: Model
    batch: Training
    settings: Settings
    engine: Engine

    def run(self) -> Model:
        """The updated model."""
        model, batch, new = self.model, self.batch, self._gaussian_rows()
        n_settled, due = model.history.settled or (model.rows.size, model.block_size)
        if not model.rows.size:
            added = sums_of(model, new, own_blocks(model, batch, due), self.engine)
            return with_sums(model, _plus(model.posterior.sums, added))

        grown, changed = self._joined(new)
        n, user_blocks = grown.rows.size, batch.labels is not None
        plan = self.settings.resolve(n, user_blocks)
        # With a second block the model stops being the exact GP.
        divides = grown.labels.any() or (not user_blocks and plan.block_size < n)
        if n >= _GROWTH * n_settled or (divides and not model.labels.any()):
            return self._lay_out(grown)
        if not user_blocks:
            labels = _cut_overfull(model, grown.rows.X, grown.labels, max(due, plan.block_size))
            if labels.max() > grown.labels.max():  # the partitioner's rule no longer holds
                grown = replace(grown, labels=labels, partition=None)
        check_block_size(block_size := int(np.bincount(grown.labels).max()))
        if model.n_neighbors == model.rows.size:  # a lack of rows had capped it
            grown = replace(grown, n_neighbors=plan.n_neighbors)
        grown = replace(
            grown, block_size=block_size, history=model.history._replace(settled=(n_settled, due))
        )
        return with_sums(grown, self._sums(grown, changed))

    def _gaussian_rows(self) -> Rows:
        """Each row's site is matched once, to the model's prediction of it."""
        rows, sites = self.batch.rows, self.model.reading.sites
        if sites is None:
            return rows
        mean, variance = self.model.latent(rows.X, self.engine)
        _, slope, precision = sites.tilt(rows.y[:, 0], rows.weight, mean[:, 0], variance, 1.0)
        S = 1.0 / np.maximum(precision, 1e-8)
        return gaussian_rows(rows.X, mean[:, 0] + (S + variance) * slope, S)

    def _located(self, X: HostArray) -> HostArray:
        """The block of each new row."""
        model = self.model
        if not model.labels.any():
            return np.zeros(len(X), dtype=int)
        if model.partition is None and model.block_size == 1:
            return model.rows.size + np.arange(len(X))
        return model.blocks_of(X)

    def _joined(self, new: Rows) -> tuple[Model, HostArray]:
        """The model with all rows but its old posterior, and the rows that are new or changed."""
        model, old, batch_names = self.model, self.model.rows, self.batch.data.block_names
        known, asked, names = [*old.X.T, old.noise], [*new.X.T, new.noise], model.block_names
        if names is not None and batch_names is not None:
            numbers, names = find_blocks(names, batch_names)
            known, asked = [*known, model.labels], [*asked, numbers[self.batch.labels]]
        twins = np.full(new.size, -1) if model.reading.sites else find_rows(known, asked)
        fresh, again = new.take(twins < 0), new.take(twins >= 0)
        labels = model.labels
        if fresh.size:
            labels = np.append(
                labels, self._located(fresh.X) if names is None else asked[-1][twins < 0]
            )

        rows, twins = Rows(*map(np.concatenate, zip(old, fresh, strict=True))), twins[twins >= 0]
        if again.size:
            pairs = (
                np.stack(p, axis=1).reshape(-1, *p[0].shape[1:])
                for p in zip(old.take(twins), again, strict=True)
            )
            for field, values in zip(
                rows, pool(Rows(*pairs), 2 * np.arange(again.size)), strict=True
            ):
                field[twins] = values
            if not model.reading.counting.counts:  # an exact copy is no further observation
                rows.repeats[twins] -= np.all(old.y[twins] == again.y, axis=1)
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

    def _lay_out(self, grown: Model) -> Model:
        """Resolve, select, partition and condition, as a fit does after its search."""
        order = group_rows([*grown.rows.X.T, grown.rows.noise])[0]
        labels = None if grown.block_names is None else grown.labels[order]
        seed = int(check_random_state(self.settings.random_state).randint(2**31 - 2))
        plan = self.settings.resolve(grown.rows.size, labels is not None)
        reading = Reading(Gaussian(), grown.reading.counting)  # the rows are Gaussian by now
        setup = Setup(
            self.settings, plan, self.engine, reading, grown.rows.take(order), order, labels, seed
        )
        kernel, covariance, selection = (
            grown.kernel,
            grown.posterior.prior.covariance,
            grown.selection,
        )
        if not (grown.moves and len(selection.Z) >= plan.n_inducing):
            selection = setup.select(kernel, covariance)
        layout = setup.partition(kernel, covariance, selection)
        model = condition(setup, layout, Candidate(kernel, covariance), grown.fixed_noise)[0]
        held = {
            name: getattr(grown, name) for name in ("reading", "moves", "noise_variance", "n_iter")
        }
        return replace(model, **held, history=grown.history._replace(settled=None)).with_names(
            grown.block_names
        )
