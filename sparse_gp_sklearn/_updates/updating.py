"""Absorb new rows into a model, with its kernel and its likelihood held.

Blocks' sums add up. A compact model adds those of the new rows. A local one puts the rows into
its blocks and replaces those blocks' sums, until it has grown enough to be laid out afresh.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._data.matching import find_blocks, find_rows
from .._data.rows import Observations, pool
from .._data.training import Training
from .._execution.backend import HostArray
from .._execution.chunks import Engine, Rows
from .._geometry import group_rows
from .._inference.posterior import Sums
from .._inference.site_blocks import gaussian_rows
from .._likelihood.base import Likelihood
from .._model.model import Model
from .._search.settings import Settings, check_block_size
from .passes import Conditioner, cut_overfull, own_blocks, sums_of, training_of, with_sums

#: Laying out afresh at this growth costs five passes over the rows in all, however they arrive.
_GROWTH = 1.25
#: A site that would have less precision than this, as an outlier's would, says next to nothing.
_LEAST_PRECISION = 1e-8


def _plus(left: Sums, right: Sums, sign: float = 1.0) -> Sums:
    return Sums(*(a + sign * b for a, b in zip(left, right, strict=True)))


def _pooled(left: Rows, right: Rows) -> Rows:
    """Each row of the one merged with the same row of the other."""
    both = Rows(*map(np.concatenate, zip(left, right, strict=True)))
    return pool(both.take(np.arange(both.size).reshape(2, -1).T.ravel()), 2 * np.arange(left.size))


@dataclass(frozen=True, eq=False)
class Update:
    """A model, and a batch as it reads it."""

    model: Model
    batch: Training
    settings: Settings
    engine: Engine

    def run(self) -> Model:
        """The updated model."""
        model, sites = self.model, self.model.reading.sites
        if sites is None:
            return self._absorb(self.batch.rows)
        if model.rows.size:
            return self._absorb_sites(sites)
        for piece in self._pieces():
            model = replace(self, model=model, batch=model.reading.of(piece))._absorb_sites(sites)
        return model

    def _pieces(self) -> list[Observations]:
        """A batch in pieces that are each small beside the rows that came before."""
        data, seen = self.batch.data, max(self.model.history.n_searched, 1)
        if data.labels is not None:  # the user's blocks stay whole
            return [data]
        # The batch is sorted, so each piece is drawn from all over it.
        place = np.random.RandomState(0).permutation(len(data))
        piece = np.floor(np.log1p(place / seen) / np.log(_GROWTH))
        return [data.take(piece == number) for number in np.unique(piece)]

    def _absorb_sites(self, sites: Likelihood) -> Model:
        """Each row's site is matched once, to the model's prediction of it."""
        model, rows = self.model, self.batch.rows
        mean, variance = model.latent(rows.X, self.engine)
        mean, variance = mean[:, 0], variance + model.white(rows.X)
        value, slope, precision = sites.tilt(rows.y[:, 0], rows.weight, mean, variance, 1.0)
        S = 1.0 / np.maximum(precision, _LEAST_PRECISION)
        grown = self._absorb(gaussian_rows(rows.X, mean + (S + variance) * slope, S))
        if grown.rows.size and grown.history.settled is None:  # all its sites were settled afresh
            return grown
        # The objective grows by the rows' log probability, and not by that of their stand-ins.
        missing = model.posterior.value + value.sum() - grown.posterior.value
        return replace(grown, posterior=grown.posterior.plus(float(missing)))

    def _absorb(self, new: Rows) -> Model:
        """The model with the batch as these Gaussian rows."""
        model, batch = self.model, self.batch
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
            labels = cut_overfull(model, grown.rows.X, grown.labels, max(due, plan.block_size))
            if labels.max() > grown.labels.max():  # the partitioner's rule no longer holds
                grown = replace(grown, labels=labels, partition=None)
        check_block_size(block_size := int(np.bincount(grown.labels).max()))
        if model.n_neighbors == model.rows.size:  # a lack of rows had capped it
            grown = replace(grown, n_neighbors=plan.n_neighbors)
        grown = replace(grown, block_size=block_size).with_history(settled=(n_settled, due))
        return with_sums(grown, self._sums(grown, changed))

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
            theirs = self._located(fresh.X) if names is None else asked[-1][twins < 0]
            labels = np.append(labels, theirs)

        rows, twins = Rows(*map(np.concatenate, zip(old, fresh, strict=True))), twins[twins >= 0]
        if again.size:
            for field, values in zip(rows, _pooled(old.take(twins), again), strict=True):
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
        touched[grown.labels[np.append(changed, moved)]] = touched[model.labels[moved]] = True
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
        conditioner = Conditioner(self.settings, self.engine)
        if grown.reading.sites:
            return conditioner.on(grown, training_of(grown))
        order = group_rows([*grown.rows.X.T, grown.rows.noise])[0]
        labels = None if grown.block_names is None else grown.labels[order]
        return conditioner.on_rows(grown, grown.reading, grown.rows.take(order), order, labels)
