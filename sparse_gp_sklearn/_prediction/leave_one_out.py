"""Predict each observation from all the others, with the kernel and pseudo-points held.

An observation enters a prediction twice: through its training block into q(u), and through the
set of rows R. Both are Gaussian, with covariance ``Λ`` or ``D_RR + S_R``, so each loses it by a
change of rank one. Let G be either inverse and i the row, whose n observations have noise s and
mean ȳ. Taking away a count c of value y gives::

    H = G_ii + n (n − c) / (c s)        a = [G (ȳ − V m)]_i + n (y − ȳ) / s        p = Vᵀ G e_i

With the block's values, m moves by ``−A⁻¹ p a / κ`` and A⁻¹ gains ``A⁻¹ p pᵀ A⁻¹ / κ``, where
``κ = H − pᵀ A⁻¹ p``. With the set's, the prediction given u has mean ``y − (n/c) a / H``, variance
``(n/c)² / H − s/c + s``, and depends on u through ``g = (n/c) p / H``. Where the set's other rows
fade, the variance is less by ``(n/c)² e_iᵀ G E G e_i / H²``.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from .._execution.backend import Array, HostArray
from .._execution.chunks import Rows, stacked_blocks
from .._execution.threads import Workers
from .._inference.objective import Approximation, Blocks
from .conditional import Conditional
from .rules import Rule

#: The vectors p of this many chunks are held at once: enough for nearby rows to share work.
_GROUP_CHUNKS = 32
#: A row is gone once this share of its weight is taken away: all of it, but for rounding.
_ALL = 1.0 - 1e-12


class _Terms:
    """The scalars above for each row, from its block or its set. Products with p are under A⁻¹."""

    def __init__(self, y: HostArray) -> None:
        self.G, self.pp = np.ones(len(y)), np.zeros(len(y))
        self.a = np.zeros(y.shape)


class LeaveOneOut:
    """The terms of some training rows, and the predictions that follow from them.

    The rule is the model's own: it makes room for a row among its neighbours by itself.
    """

    def __init__(self, rule: Rule, approximation: Approximation, rows: Rows) -> None:
        self.rule, self.approximation, self.rows = rule, approximation, rows
        self.backend = rule.posterior.prior.backend
        self.block, self.set = _Terms(rows.y), _Terms(rows.y)
        #: The product of the two vectors p.
        self.across = np.zeros(rows.size)
        #: ``e_iᵀ G E G e_i``, in the row's set.
        self.faded = np.zeros(rows.size)
        #: Where a row is not in its own set, that set's a, G and p are its mean, variance and g.
        self.in_set = np.zeros(rows.size, dtype=bool)

    def _whitened(self, out: Array) -> HostArray:
        LA_inv = self.rule.posterior.LA_inv
        return self.backend.to_host(self.backend.times_lower(out, LA_inv, transpose=True))

    def _from_blocks(self, index: HostArray) -> HostArray:
        """Fill in the terms of a stack of blocks, and return their p."""
        backend, posterior, terms = self.backend, self.rule.posterior, self.block
        if not len(posterior.m):
            return np.zeros((index.size, 0))
        blocks = Blocks(posterior.prior, self.approximation, self.rows.take(index).on(backend))
        G = backend.cholesky_inverse(blocks.L)
        p = self._whitened(backend.matmul(G, blocks.projection.V))
        terms.G[index], terms.pp[index] = backend.to_host(backend.diagonal(G)), np.vecdot(p, p)
        terms.a[index] = backend.to_host(blocks.beta(posterior.m))
        return p.reshape(index.size, -1)

    def _from_sets(
        self, numbers: HostArray, block_p: HostArray, queries: HostArray, given: Conditional
    ) -> None:
        backend, terms, index = self.backend, self.set, numbers[queries]
        own = given.members[..., None] == index[:, None]
        self.in_set[index] = inside = own.any(axis=1)
        p = np.empty(block_p[queries].shape)
        if not inside.all():
            points = backend.asarray(self.rows.X[index])
            kernels = given.kernels(points)
            terms.a[index] = backend.to_host(given.mean(*kernels))
            variance, g, _ = given.spread(points, *kernels, vectors=True)
            terms.G[index], p = backend.to_host(variance), self._whitened(g)
        if inside.any():
            e = backend.asarray(own.astype(float))
            half = backend.solve_lower(given.L, e)
            terms.G[index[inside]] = backend.to_host((half * half).sum(1))[inside]
            terms.a[index[inside]] = backend.to_host(e.mT @ given.alpha)[inside]
            if p.size or given.fade:
                column = backend.solve_lower(given.L, half, transpose=True)
            if given.fade:
                self.faded[index] = backend.to_host(
                    (column * given.fade.E[..., None] * column).sum(1)
                )
            if p.size:
                p[inside] = self._whitened(column.mT @ given.observed.V)[inside]
        terms.pp[index], self.across[index] = np.vecdot(p, p), np.vecdot(p, block_p[queries])

    def _groups(self, labels: HostArray, wanted: HostArray) -> Iterator[list[HostArray]]:
        """Stacks of the blocks that hold a wanted row, a few chunks at a time."""
        members = np.flatnonzero(np.isin(labels, labels[wanted]))
        m, elements = len(self.rule.posterior.m), self.backend.chunk_elements
        stacks = [members[index] for index in stacked_blocks(labels[members], m, elements)]
        for start in range(0, len(stacks), _GROUP_CHUNKS):
            yield stacks[start : start + _GROUP_CHUNKS]

    def predict(
        self,
        labels: HostArray,
        index: HostArray,
        y: HostArray,
        count: HostArray,
        workers: Workers,
        include_noise: bool = True,
    ) -> tuple[HostArray, HostArray]:
        """The mean and variance of observations, given the row, value and count of each.

        A count is the weight taken away, at most the row's. The noise, if included, is that of
        an observation of weight one.
        """
        wanted = np.bincount(index, minlength=self.rows.size) > 0
        gone = np.zeros(self.rows.size, dtype=bool)
        gone[index[count >= _ALL * self.rows.weight[index]]] = True
        for stacks in self._groups(labels, wanted):
            numbers = np.concatenate([stack.ravel() for stack in stacks])
            p = np.concatenate(list(workers.map(self._from_blocks, stacks)))
            numbers, p = numbers[wanted[numbers]], p[wanted[numbers]]
            visit = partial(self._from_sets, numbers, p)
            list(self.rule.map_own(visit, self.rows.X[numbers], numbers, gone[numbers], workers))
        return self._combine(index, y, count[:, None], include_noise)

    def _combine(
        self, index: HostArray, y: HostArray, c: HostArray, include_noise: bool
    ) -> tuple[HostArray, HostArray]:
        rows, block, own = self.rows.take(index), self.block, self.set
        column = index[:, None]
        S = self.backend.to_host(self.rule.posterior.prior.row_noise(rows.on(self.backend)))
        n, s = rows.weight[:, None], (S * rows.weight)[:, None]
        rest, pull = n * (n - c) / (c * s), n * (y - rows.y) / s
        inside, factor = self.in_set[column], n / c / (own.G[column] + rest + ~self.in_set[column])
        mean = np.where(inside, y - factor * (own.a[index] + pull), own.a[index])
        spread = own.pp[column] - self.faded[column]
        latent = np.where(inside, factor * (n / c + factor * spread) - s / c, own.G[column])

        across = np.where(inside, factor, 1.0) * self.across[column]
        H = block.G[column] + rest
        kappa = np.maximum(H - block.pp[column], np.spacing(H))
        mean -= across * (block.a[index] + pull) / kappa
        return mean, (np.maximum(latent, 0.0) + include_noise * s + across**2 / kappa)[:, 0]
