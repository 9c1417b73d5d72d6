"""Condition each query on a set of rows of its own, sharing the work where the sets overlap.

A round of queries projects the union of its sets once. It also computes D once, for the whole union
or else for that of each group of nearby queries, if that is less work than for each set.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from .._execution.backend import Array, HostArray, backend_of
from .._execution.chunks import Rows, spans
from .._execution.threads import Result, Workers
from .._inference.posterior import Posterior
from .conditional import Conditional, Observed
from .fading import Sets

#: Given the numbers of queries, of shape (B, q), and the B sets of rows that serve them.
Visitor: TypeAlias = Callable[[HostArray, Conditional], Result]

#: The most memory, in chunks, for a round's sets, for its V, for its D, and for a group's D.
_SET_CHUNKS, _V_CHUNKS, _ROUND_CHUNKS, _GROUP_CHUNKS = 4, 48, 80, 16
#: A round is cut into this many groups for the threads, or more if their sets are large.
_GROUPS = 8
#: Chunks in a stack of sets, whose kernels are evaluated in strips, and in a piece of the union.
_STACK_CHUNKS, _PIECE_CHUNKS = 6, 3
#: Gathering an entry of D, in place of computing it, saves about this share of the time.
_WORTH_SHARING = 0.7


class _Residual(NamedTuple):
    """The flattened lower triangle of D, for the rows at some sorted places."""

    places: HostArray
    D: Array

    def at(self, places: HostArray) -> Array:
        """D for a stack of sets. If each is sorted, its lower triangle lies within this one."""
        i = backend_of(self.D).asarray(np.searchsorted(self.places, places))
        return self.D.take(i[:, :, None] * len(self.places) + i[:, None])


@dataclass(frozen=True, eq=False)
class OwnSets:
    """Sets of one size, from the training rows on the host."""

    posterior: Posterior
    rows: Rows
    size: int
    workers: Workers

    @property
    def _elements(self) -> int:
        return self.posterior.prior.backend.chunk_elements

    def map(
        self, visit: Visitor[Result], queries: HostArray, find: Callable[[HostArray], Sets]
    ) -> Iterator[Result]:
        """Visit queries, of which near ones should be adjacent. ``find`` gives their sets."""
        for span in spans(len(queries), _SET_CHUNKS * self._elements // self.size):
            some = queries[span]
            groups = [some[group] for group in self._groups(len(some))]
            found = zip(*self.workers.map(lambda few: find(few).sorted(), groups), strict=True)
            sets = Sets._make(None if part[0] is None else np.concatenate(part) for part in found)
            yield from self._round(visit, some, sets)

    @property
    def _stack_size(self) -> int:
        k, m = self.size, len(self.posterior.m)
        return _STACK_CHUNKS * self._elements // (k * max(k, m // 2))

    def _groups(self, n: int) -> list[slice]:
        most = min(-(-n // _GROUPS), self._elements // (4 * self.size))
        return spans(n, max(most, self._stack_size // 2))

    def _round(self, visit: Visitor[Result], queries: HostArray, sets: Sets) -> Iterator[Result]:
        union, n = np.unique(sets.members), len(queries)
        width = len(self.posterior.m) + self.rows.X.shape[1] + self.rows.y.shape[1]
        parts = -(-len(union) * width // (_V_CHUNKS * self._elements))
        if parts > 1 and n > 1:
            for span in spans(n, -(-n // parts)):
                yield from self._round(visit, queries[span], sets.take(span))
            return
        shared, move = self._observe(union, width), self.posterior.prior.backend.asarray
        places = np.searchsorted(union, sets.members)
        whole = self._residual(shared, places, _ROUND_CHUNKS)

        def run(group: slice) -> list[Result]:
            residual, results = whole or self._residual(shared, places[group], _GROUP_CHUNKS), []
            for span in spans(len(places[group]), self._stack_size):
                place = places[group][span]
                D = None if residual is None else residual.at(place)
                some = sets.take(group).take(span)
                given = Conditional.build(self.posterior, some, shared.take(move(place)), D)
                results.append(visit(queries[group][span, None], given))
            return results

        for results in self.workers.map(run, self._groups(n)):
            yield from results

    def _observe(self, union: HostArray, width: int) -> Observed:
        backend, (d, t) = self.posterior.prior.backend, (self.rows.X.shape[1], self.rows.y.shape[1])
        shapes = [(d,), (len(self.posterior.m),), (), (), (), (t,)]
        shared = Observed(*(backend.zeros(len(union), *shape) for shape in shapes))

        def fill(span: slice) -> None:
            part = Observed.build(self.posterior, self.rows.take(union[span]))
            for field, values in zip(shared, part, strict=True):
                field[span] = values

        list(self.workers.map(fill, spans(len(union), _PIECE_CHUNKS * self._elements // width)))
        return shared

    def _residual(self, shared: Observed, places: HostArray, chunks: int) -> _Residual | None:
        """D for all the rows at these places, if it fits and is less work than D for each set."""
        used, prior = np.unique(places), self.posterior.prior
        if len(used) ** 2 > min(_WORTH_SHARING * places.size * self.size, chunks * self._elements):
            return None
        near = shared.take(prior.backend.asarray(used[None]))
        return _Residual(used, prior.residual(near.X, near.V).reshape(-1))
