"""The three prediction rules: which training rows each query is conditioned on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .._execution.backend import HostArray
from .._execution.chunks import Rows, spans
from .._execution.threads import Workers
from .conditional import Conditional, Observed
from .neighbors import NeighborIndex
from .posterior import Posterior

Result = TypeVar("Result")
#: The numbers of queries, of shape (B, q), and the B sets of rows that serve them.
Stack: TypeAlias = tuple[HostArray, Conditional]

#: Fewer queries than this would leave a triangular product well short of BLAS's rate.
_FEWEST_QUERIES = 256
#: Nearby queries share the projection of their rows, of up to this many chunks' size.
_SHARED_CHUNKS = 64
#: Kernels are evaluated in strips, so a stack of sets can be a few chunks large.
_STACK_CHUNKS = 3
#: Gathering an entry of D costs about this share of computing it.
_GATHER_COST = 0.3
#: Blocks up to this size are cheaper to repeat for each query than to visit one by one.
_SMALL_BLOCK = 24


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    """A posterior, with a way to choose each query's set of rows."""

    posterior: Posterior
    #: On the host.
    rows: Rows

    @abstractmethod
    def tasks(self, X: HostArray) -> Sequence[Any]:
        """Independent pieces of work that together cover the queries."""

    @abstractmethod
    def stacks(self, X: HostArray, task: Any) -> Iterator[Stack]:
        """The stacks of one task, each small enough for one chunk's memory."""

    def map(
        self, function: Callable[[HostArray, Conditional], Result], X: HostArray, workers: Workers
    ) -> Iterator[Result]:
        """Yield ``function(query numbers, conditional)`` for stacks that cover the queries."""

        def run(task: Any) -> list[Result]:
            return [function(*stack) for stack in self.stacks(X, task)]

        for results in workers.map(run, self.tasks(X)):
            yield from results

    @property
    def _elements(self) -> int:
        return self.posterior.prior.backend.chunk_elements

    def _observe(self, index: HostArray) -> Observed:
        return Observed.build(
            self.posterior, self.rows.take(index).on(self.posterior.prior.backend)
        )

    def _given(self, index: HostArray) -> Conditional:
        """The conditional for one set of rows."""
        return Conditional.build(self.posterior, index[None], self._observe(index[None]))

    def _query_spans(self, n: int, k: int) -> list[slice]:
        width = k + len(self.posterior.m) + 1
        return spans(n, max(self._elements // width, _FEWEST_QUERIES))

    def _group_spans(self, n: int, k: int) -> list[slice]:
        """Groups for :meth:`_one_set_each`."""
        width = k * (len(self.posterior.m) + self.rows.X.shape[1] + _SHARED_CHUNKS)
        return spans(n, _SHARED_CHUNKS * self._elements // width)

    def _one_set_each(self, queries: HostArray, sets: HostArray) -> Iterator[Stack]:
        """Stacks for nearby queries with sets of their own, which overlap."""
        prior, (n, k) = self.posterior.prior, sets.shape
        backend = prior.backend
        union, inverse = np.unique(sets, return_inverse=True)
        places = np.sort(inverse.reshape(n, k), axis=1)
        shared, D = self._observe(union), None
        size = len(union) ** 2
        if size < min((1 - _GATHER_COST) * n * k * k, _SHARED_CHUNKS * self._elements / 4):
            D = prior.residual(shared.X[None], shared.V[None]).reshape(-1)
        for span in spans(n, _STACK_CHUNKS * self._elements // (k * max(k, len(prior.Z) // 2))):
            place = backend.asarray(places[span])
            # Sorted places map each set's lower triangle into that of the union.
            D_RR = None if D is None else D.take(place[:, :, None] * len(union) + place[:, None])
            given = Conditional.build(self.posterior, union[places[span]], shared.take(place), D_RR)
            yield queries[span, None], given


class SharedRule(Rule):
    """Every query gets all the rows: none for ``"inducing"``, or the exact GP's one block."""

    @cached_property
    def conditional(self) -> Conditional:
        """Factorised once, since every call needs it."""
        return self._given(np.arange(self.rows.size))

    def tasks(self, X: HostArray) -> Sequence[tuple[slice, Conditional]]:
        return [(span, self.conditional) for span in self._query_spans(len(X), self.rows.size)]

    def stacks(self, X: HostArray, task: tuple[slice, Conditional]) -> Iterator[Stack]:
        span, conditional = task
        yield np.arange(span.start, span.stop)[None], conditional


@dataclass(frozen=True, eq=False)
class NeighborRule(Rule):
    """Each query gets its nearest rows."""

    n_neighbors: int

    @cached_property
    def index(self) -> NeighborIndex:
        """Built on first use, so that a fit doesn't wait for it."""
        return NeighborIndex(self.rows.X, self.posterior.prior.covariance.metric())

    def tasks(self, X: HostArray) -> Sequence[HostArray]:
        index, groups = self.index, self._group_spans(len(X), self.n_neighbors)
        order = index.order(X) if len(groups) > 1 else np.arange(len(X))
        return [order[span] for span in groups]

    def stacks(self, X: HostArray, task: HostArray) -> Iterator[Stack]:
        threads = self.posterior.prior.backend.host_threads
        return self._one_set_each(task, self.index.nearest(X[task], self.n_neighbors, threads))


@dataclass(frozen=True, eq=False)
class BlockRule(Rule):
    """Each query gets the rows of its block."""

    #: The block of each row, from zero with no gaps.
    labels: HostArray
    #: The block of each query, or -1 to take that of its nearest row.
    locate: Callable[[HostArray], HostArray]

    @cached_property
    def index(self) -> NeighborIndex:
        """Built only if some query needs its nearest row."""
        return NeighborIndex(self.rows.X, self.posterior.prior.covariance.metric())

    @cached_property
    def _members(self) -> tuple[HostArray, HostArray, HostArray]:
        sizes = np.bincount(self.labels)
        return np.argsort(self.labels, kind="stable"), np.cumsum(sizes) - sizes, sizes

    def blocks_of(self, X: HostArray) -> HostArray:
        """The block of each query."""
        blocks = self.locate(X)
        if (lost := blocks < 0).any():
            blocks[lost] = self.labels[self.index.nearest(X[lost], 1)[:, 0]]
        return blocks

    def tasks(self, X: HostArray) -> Sequence[tuple[HostArray, HostArray]]:
        """Queries with their blocks: small blocks of one size, or a single large one."""
        blocks = self.blocks_of(X)
        sizes = self._members[2][blocks]
        key = np.where(sizes <= _SMALL_BLOCK, -sizes, blocks)
        order = np.lexsort((blocks, key))
        tasks = []
        for queries in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
            size = sizes[queries[0]]
            groups = (
                self._group_spans(len(queries), size) if size <= _SMALL_BLOCK else [slice(None)]
            )
            tasks += [(queries[span], blocks[queries[span]]) for span in groups]
        return tasks

    def stacks(self, X: HostArray, task: tuple[HostArray, HostArray]) -> Iterator[Stack]:
        (queries, blocks), (order, starts, sizes) = task, self._members
        size = sizes[blocks[0]]
        if size <= _SMALL_BLOCK:
            yield from self._one_set_each(queries, order[starts[blocks, None] + np.arange(size)])
        else:
            given = self._given(order[starts[blocks[0]] + np.arange(size)])
            for span in self._query_spans(len(queries), size):
                yield queries[None, span], given
