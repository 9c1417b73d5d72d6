"""The three prediction rules: which training rows each query is conditioned on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from .._covariance.frozen import Frozen
from .._execution.backend import HostArray
from .._execution.chunks import Rows, long_spans, strided
from .._execution.threads import Workers
from .._inference.posterior import Posterior
from .._neighbors import NeighborIndex, bounded
from .conditional import Conditional, Observed
from .fading import Sets, presence, thinned
from .own_moments import OwnMoments
from .prepared import prepared_for
from .projections import Projections, Rounded
from .sharing import Finder, OwnSets, Visitor

#: Fewer queries than this would leave a triangular product well short of BLAS's rate.
_FEWEST_QUERIES = 256
#: Blocks up to this size are cheaper to repeat for each query than to visit one by one.
_SMALL_BLOCK = 24
#: A call with more queries, or entries in its sets, may round those by this share of the noise.
_MANY_QUERIES, _MUCH_WORK, _ROUNDING = 1024, 2**23, 1e-3
#: About what float32 loses of a variance.
_EPSILON = 1e-6
#: Rows that the noise is measured on.
_PROBES = 256


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    """A posterior, with a way to choose each query's set of rows."""

    posterior: Posterior
    #: On the host.
    rows: Rows
    #: Set for a model in the first stored format, whose embedding is linear: its middle row.
    #: Measuring from there, with a tree, settles ties between distances as its release did.
    origin: HostArray | None = field(default=None, kw_only=True)

    @abstractmethod
    def map[Result](
        self, visit: Visitor[Result], X: HostArray, workers: Workers
    ) -> Iterator[Result]:
        """Visit stacks that cover the queries, each small enough for one chunk's memory."""

    def map_own[Result](
        self,
        visit: Visitor[Result],
        X: HostArray,
        numbers: HostArray,
        gone: HostArray,
        workers: Workers,
    ) -> Iterator[Result]:
        """Visit training rows with the sets that serve them in a refit, and themselves.

        ``gone`` marks those of them that the refit lacks altogether.
        """
        return self.map(visit, X, workers)

    def moments(
        self, X: HostArray, workers: Workers, with_variance: bool, include_noise: bool = False
    ) -> tuple[HostArray, HostArray]:
        """The mean, and the variance, which is zero unless asked for."""
        prior, backend = self.posterior.prior, self.posterior.prior.backend
        mean, variance = np.empty((len(X), self.posterior.m.shape[1])), np.zeros(len(X))

        def fill(queries: HostArray, given: Conditional) -> None:
            points = backend.asarray(X[queries])
            kernels = given.kernels(points)
            mean[queries] = backend.to_host(given.mean(*kernels))
            if with_variance:
                latent = given.spread(points, *kernels).variance
                noise = prior.noise(points) if include_noise else 0.0
                variance[queries] = backend.to_host(latent + noise)

        list(self.map(fill, X, workers))
        return mean, variance

    def embed(self, X: HostArray) -> HostArray:
        """Rows or queries as the points among which neighbours are sought."""
        embed = self.posterior.prior.covariance.embed
        return bounded(embed(X if self.origin is None else X - self.origin))

    def _findable(self, points: HostArray) -> HostArray:
        return points

    @cached_property
    def index(self) -> NeighborIndex:
        """That of the fit, or else one that is built on first use."""
        prepared = prepared_for(self.posterior, self.rows)
        points = self._findable(prepared.index.points if prepared else self.embed(self.rows.X))
        if prepared and points is prepared.index.points:
            return prepared.index
        return NeighborIndex(points, tree_only=self.origin is not None)

    @cached_property
    def _projections(self) -> Projections:
        return Projections(self.posterior, self.rows)

    def _given(self, members: HostArray) -> Conditional:
        """The conditional for one set of rows."""
        observed = Observed.build(self.posterior, self.rows.take(members[None]))
        return Conditional.build(self.posterior, members[None], observed)

    def _query_spans(self, n: int, k: int) -> list[slice]:
        width = k + len(self.posterior.m) + 1
        most = max(self.posterior.prior.backend.chunk_elements // width, _FEWEST_QUERIES)
        return long_spans(n, most, least_factor=1)


class SharedRule(Rule):
    """Every query gets all the rows: none for ``"inducing"``, or the exact GP's one block."""

    @cached_property
    def conditional(self) -> Conditional:
        """Factorised once, since every call needs it."""
        return self._given(np.arange(self.rows.size))

    def map[Result](
        self, visit: Visitor[Result], X: HostArray, workers: Workers
    ) -> Iterator[Result]:
        given = self.conditional
        return workers.map(
            lambda span: visit(np.arange(span.start, span.stop)[None], given),
            self._query_spans(len(X), self.rows.size),
        )


@dataclass(frozen=True, eq=False)
class NeighborRule(Rule):
    """Each query gets its nearest rows."""

    n_neighbors: int
    #: Whether the outer neighbours fade, which makes predictions continuous.
    fades: bool = False

    @cached_property
    def _whole(self) -> SharedRule:
        return SharedRule(self.posterior, self.rows)

    @cached_property
    def _packed(self) -> Projections:
        """Rows with their features, which each of their many sets would otherwise compute."""
        if prepared := prepared_for(self.posterior, self.rows):
            return prepared.projections
        if (prior := self.posterior.prior.frozen(self.rows.X)) is self.posterior.prior:
            return self._projections
        return Projections(replace(self.posterior, prior=prior), self.rows)

    @cached_property
    def _rounded(self) -> Projections:
        """The same in float32, if the noise is large enough to hide that."""
        prior = self._packed.posterior.prior
        kernel = cast(Frozen, prior.covariance)
        some = self.rows.take(strided(self.rows.size, _PROBES)).on(prior.backend)
        variance = kernel.variance(X := kernel.pack(some.X))[0]
        error = _ROUNDING / float((1.0 / prior.row_noise(some, variance)).mean())
        if error < max(_EPSILON * float(variance.mean()), kernel.rounding(X)):
            return self._packed
        return Rounded(self._packed, error)

    def _findable(self, points: HostArray) -> HostArray:
        return thinned(points, self.n_neighbors) if self.fades else points

    def _search(self, points: HostArray, k: int) -> tuple[HostArray, HostArray]:
        threads = self.posterior.prior.backend.host_threads
        return self.index.search(points, min(k, self.rows.size), threads)

    def _sets(self, points: HostArray) -> Sets:
        k = self.n_neighbors
        squares, numbers = self._search(points, k + self.fades)
        if not self.fades:
            return Sets(numbers)
        inner = squares[:, :k]
        return Sets(numbers[:, :k], presence(inner, squares[:, k], inner), numbers[:, k])

    def _ordered(self, X: HostArray) -> tuple[HostArray, Finder]:
        points = self.embed(X)
        return self.index.order(points), lambda some: self._sets(points[some])

    def _own_sets(self, points: HostArray, own: HostArray, gone: HostArray) -> Sets:
        """A row is the first of its own neighbours, so these sets have one more."""
        k = self.n_neighbors
        squares, numbers = self._search(points, k + 1 + self.fades)
        members = numbers[:, : k + 1]
        if not self.fades:
            return Sets(members)
        edge = np.where(gone, squares[:, -1], squares[:, k])
        counted = np.where(gone[:, None], squares[:, 1 : k + 1], squares[:, :k])
        share = presence(squares[:, : k + 1], edge, counted)
        share[(members == own[:, None]) | (gone[:, None] & (self.rows.size == k + 1))] = 1.0
        return Sets(members, share, np.where(gone, numbers[:, -1], numbers[:, k]))

    def map[Result](
        self, visit: Visitor[Result], X: HostArray, workers: Workers
    ) -> Iterator[Result]:
        if self.n_neighbors >= self.rows.size:
            return self._whole.map(visit, X, workers)
        return OwnSets(self._projections, self.n_neighbors, workers).map(visit, *self._ordered(X))

    def moments(
        self, X: HostArray, workers: Workers, with_variance: bool, include_noise: bool = False
    ) -> tuple[HostArray, HostArray]:
        if self.n_neighbors >= self.rows.size:
            return super().moments(X, workers, with_variance, include_noise)
        source, kernel = self._projections, self._packed.posterior.prior.covariance
        if isinstance(kernel, Frozen) and kernel.basis.expects(X):
            large = len(X) > min(_MANY_QUERIES, _MUCH_WORK / self.n_neighbors**2)
            source = self._rounded if large else self._packed
        sets = OwnSets(source, self.n_neighbors, workers)
        out = OwnMoments(sets, X, with_variance, include_noise)
        if len(X) == 1:
            out.fill_one(self._sets(self.embed(X)))
        else:
            list(sets.map_groups(out.fill, *self._ordered(X)))
        return out.mean, out.variance

    def map_own[Result](
        self,
        visit: Visitor[Result],
        X: HostArray,
        numbers: HostArray,
        gone: HostArray,
        workers: Workers,
    ) -> Iterator[Result]:
        if self.n_neighbors >= self.rows.size:
            return super().map_own(visit, X, numbers, gone, workers)
        points = self.embed(X)
        return OwnSets(self._projections, self.n_neighbors + 1, workers).map(
            visit,
            self.index.order(points),
            lambda some: self._own_sets(points[some], numbers[some], gone[some]),
        )


@dataclass(frozen=True, eq=False)
class BlockRule(Rule):
    """Each query gets the rows of its block."""

    #: The block of each row, from zero with no gaps.
    labels: HostArray
    #: The block of each query, or -1 to take that of its nearest row.
    locate: Callable[[HostArray], HostArray]

    @cached_property
    def _members(self) -> tuple[HostArray, HostArray, HostArray]:
        sizes = np.bincount(self.labels)
        return np.argsort(self.labels, kind="stable"), np.cumsum(sizes) - sizes, sizes

    def blocks_of(self, X: HostArray) -> HostArray:
        """The block of each query."""
        blocks = self.locate(X)
        if (lost := blocks < 0).any():
            blocks[lost] = self.labels[self.index.nearest(self.embed(X[lost]), 1)[:, 0]]
        return blocks

    def map[Result](
        self, visit: Visitor[Result], X: HostArray, workers: Workers
    ) -> Iterator[Result]:
        blocks, (order, starts, block_sizes) = self.blocks_of(X), self._members
        queries = np.argsort(blocks, kind="stable")
        sizes = block_sizes[blocks[queries]]

        def members(some: HostArray) -> HostArray:
            """The rows of these queries' blocks, which are of one size."""
            own = blocks[some]
            return np.asarray(order[starts[own, None] + np.arange(block_sizes[own[0]])])

        def whole_block(some: HostArray) -> list[Result]:
            given = self._given(members(some[:1])[0])
            parts = self._query_spans(len(some), given.members.size)
            return [visit(some[None, span], given) for span in parts]

        for size in np.unique(sizes[sizes <= _SMALL_BLOCK]).tolist():
            sets = OwnSets(self._projections, size, workers)
            yield from sets.map(visit, queries[sizes == size], lambda some: Sets(members(some)))
        large = queries[sizes > _SMALL_BLOCK]
        by_block = np.split(large, np.flatnonzero(np.diff(blocks[large], prepend=-1)))[1:]
        for results in workers.map(whole_block, by_block):
            yield from results
