"""Condition each query on a set of rows of its own, sharing the work where the sets overlap.

A round of queries projects the union of its sets once. It also computes D once, for the whole union
or else for that of each group of nearby queries, if that is less work than for each set.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._execution.backend import Array, HostArray, backend_of
from .._execution.chunks import spans
from .._execution.threads import Workers
from .._inference.prior import Prior
from .conditional import Conditional, Observed
from .fading import Sets
from .projections import Projections

#: Given the numbers of queries, of shape (B, q), and the B sets of rows that serve them.
type Visitor[Result] = Callable[[HostArray, Conditional], Result]
#: Gives the sets of the queries with these numbers.
type Finder = Callable[[HostArray], Sets]

#: The most memory, in chunks, for a round's sets, for its V, for its D, and for a group's D.
_SET_CHUNKS, _V_CHUNKS, _ROUND_CHUNKS, GROUP_CHUNKS = 4, 48, 80, 16
#: A round is cut into this many groups for the threads, or more if their sets are large.
_GROUPS = 8
#: Chunks in a stack of sets, whose kernels are evaluated in strips.
_STACK_CHUNKS = 4
#: Gathering an entry of D, in place of computing it, saves about this share of the time.
WORTH_SHARING = 0.7
#: The fewest rows in a strip of a shared D.
_STRIP = 128
#: About as many close queries as could share a D of their own.
_CLOSE_QUERIES = 128


def union(places: HostArray) -> HostArray:
    """The distinct values of some indices, in order. It is many times as fast as ``np.unique``."""
    used = np.zeros(places.max() + 1, dtype=bool)
    used[places] = True
    return np.flatnonzero(used)


def positions(used: HostArray, places: HostArray) -> HostArray:
    """Where each place stands in a :func:`union` that holds it."""
    lookup = np.empty(used[-1] + 1, dtype=np.intp)
    lookup[used] = np.arange(len(used))
    return lookup.take(places)


class Residual(NamedTuple):
    """The full D, flattened, for the rows at some sorted places."""

    used: HostArray
    D: Array

    @classmethod
    def build(cls, prior: Prior, used: HostArray, near: Observed, workers: Workers) -> Residual:
        """From the projections of just those rows, in strips that stay in cache."""
        backend, n = prior.backend, len(used)
        D = backend.empty(near.S, n, n)

        def fill(strip: slice) -> None:
            before = slice(strip.stop)
            K = prior.covariance.cross(near.X[strip], near.X[before])[0]
            D[strip, before] = backend.add_product(K, near.V[strip], near.V[before].mT, -1.0)

        list(workers.map(fill, spans(n, max(backend.chunk_elements // n, _STRIP))))
        return cls(used, backend.mirror(D).reshape(-1))

    def at(self, places: HostArray) -> Array:
        """D for a stack of sets."""
        i = backend_of(self.D).asarray(positions(self.used, places))
        return self.D.take((i * len(self.used))[:, :, None] + i[:, None])


class Round(NamedTuple):
    """Queries, their sets, and the projections of the rows in those."""

    queries: HostArray
    sets: Sets
    shared: Observed
    #: Where the sets' members stand in ``shared``.
    places: HostArray
    #: D for all of them, if it is worth having.
    residual: Residual | None

    def take(self, span: slice) -> Round:
        """Some of the queries."""
        queries, places = self.queries[span], self.places[span]
        return Round(queries, self.sets.take(span), self.shared, places, self.residual)


@dataclass(frozen=True, eq=False)
class OwnSets:
    """Sets of one size. Queries that are near each other should be given side by side."""

    projections: Projections
    size: int
    workers: Workers

    @property
    def prior(self) -> Prior:
        """That of the projections."""
        return self.projections.posterior.prior

    @property
    def stack_size(self) -> int:
        """The number of sets that are factorised at once."""
        k, m = self.size, self.projections.width
        return _STACK_CHUNKS * self.prior.backend.chunk_elements // (k * max(k, m // 2))

    def groups(self, n: int) -> list[slice]:
        """The threads' shares of n queries."""
        most = min(-(-n // _GROUPS), self.prior.backend.chunk_elements // (4 * self.size))
        return spans(n, max(most, self.stack_size // 2))

    def map[Result](
        self, visit: Visitor[Result], queries: HostArray, find: Finder
    ) -> Iterator[Result]:
        """Visit the queries, a stack at a time."""
        posterior, move = self.projections.posterior, self.prior.backend.asarray

        def run(group: Round) -> list[Result]:
            residual = group.residual or self._residual(
                group.shared, group.places, GROUP_CHUNKS, len(group.queries)
            )
            results = []
            for stack in map(group.take, spans(len(group.queries), self.stack_size)):
                D = None if residual is None else residual.at(stack.places)
                observed = stack.shared.take(move(stack.places))
                given = Conditional.build(posterior, stack.sets, observed, D)
                results.append(visit(stack.queries[:, None], given))
            return results

        for results in self.map_groups(run, queries, find):
            yield from results

    def map_groups[Result](
        self, run: Callable[[Round], Result], queries: HostArray, find: Finder
    ) -> Iterator[Result]:
        """Give each group of the queries to a thread."""
        most = _SET_CHUNKS * self.prior.backend.chunk_elements // self.size
        for span in spans(len(queries), most):
            some = queries[span]
            found = self.workers.map(find, [some[group] for group in self.groups(len(some))])
            for each in self._rounds(some, Sets.join(list(found))):
                groups = [each.take(group) for group in self.groups(len(each.queries))]
                yield from self.workers.map(run, groups)

    def _rounds(self, queries: HostArray, sets: Sets) -> Iterator[Round]:
        source, n, places = self.projections, len(queries), sets.members
        if (shared := source.kept) is None:
            used = union(places) if n > 1 else places[0]
            shared = source.keep(len(used), self.workers)
        if shared is None:
            parts = -(-len(used) * source.width // (_V_CHUNKS * self.prior.backend.chunk_elements))
            if parts > 1 and n > 1:
                for span in spans(n, -(-n // parts)):
                    yield from self._rounds(queries[span], sets.take(span))
                return
            shared = source.of(used, self.workers)
            places = positions(used, places) if n > 1 else np.arange(self.size)[None]
        yield Round(
            queries,
            sets,
            shared,
            places,
            self._residual(shared, places, _ROUND_CHUNKS, _CLOSE_QUERIES),
        )

    def _residual(
        self, shared: Observed, places: HostArray, chunks: int, piece: int
    ) -> Residual | None:
        """D for all the rows at these places, if it fits and is less work than D in pieces."""
        if len(places) == 1:
            return None
        used, backend = union(places), self.prior.backend
        in_pieces = (
            min(WORTH_SHARING * places[span].size * self.size, len(union(places[span])) ** 2)
            for span in spans(len(places), piece)
        )
        if len(used) ** 2 > chunks * backend.chunk_elements or len(used) ** 2 > sum(in_pieces):
            return None
        return Residual.build(self.prior, used, shared.take(backend.asarray(used)), self.workers)
