"""Training rows, and their division into chunks of whole blocks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from .backend import Array, Backend, HostArray
from .threads import Workers, total

#: Chunks grow by up to this factor, as far as leaves enough for the threads.
_MOST_GROWTH = 4
_ENOUGH_CHUNKS = 24
#: Threads gain nothing on blocks that fill fewer chunks than this.
_WORTH_THREADS = 1.5


class Rows(NamedTuple):
    """Distinct training rows, along one leading axis or two (block, row in block)."""

    X: Array
    #: The mean of a row's observations, one column a target.
    y: Array
    #: The noise variance of ``y`` is that of one observation over this.
    weight: Array
    #: The observations' weighted squared deviations from ``y``, summed over them and the targets.
    scatter: Array
    #: The known part of one observation's noise variance.
    noise: Array
    #: The degrees of freedom of ``scatter`` for each target: one less than the observations.
    repeats: Array

    @property
    def size(self) -> int:
        """The number of rows."""
        return math.prod(self.weight.shape)

    @property
    def nbytes(self) -> int:
        """The memory that they take."""
        return sum(field.nbytes for field in self)

    def take(self, index: Any) -> Rows:
        """Index every field."""
        return Rows(*(field[index] for field in self))

    def on(self, backend: Backend) -> Rows:
        """These host rows on a backend."""
        return Rows(*map(backend.asarray, self))


@dataclass(eq=False)
class Chunk:
    """Blocks of one size, stacked."""

    rows: Rows
    #: Where they stand among the rows that were chunked, of shape (blocks, rows a block).
    index: HostArray
    #: Whether a pass may leave its matrices in ``kept`` for the next one.
    may_keep: bool = False
    kept: Any = None


class Chunked(Protocol):
    """Training data under a choice of map: threads, a memory map or a cluster."""

    @property
    def backend(self) -> Backend:
        """The backend of the chunks' arrays."""

    def sum[Result](self, function: Callable[[Chunk], Result]) -> Result:
        """Add up ``function`` over all chunks in a fixed order. It may have to be pickled."""


def _cut(n: int, count: int) -> list[slice]:
    return [slice(i * n // count, (i + 1) * n // count) for i in range(count)]


def spans(n: int, most: int) -> list[slice]:
    """Cut ``range(n)`` into the fewest near-equal slices of at most ``most``."""
    return _cut(n, -(-n // max(most, 1)))


def strided(n: int, most: int) -> slice:
    """At most ``most`` of n, evenly spread."""
    return slice(None, None, -(-n // most))


def long_spans(n: int, most: int, least_factor: int) -> list[slice]:
    """Spans for threads. Products gain from length, and threads wait less for the interpreter."""
    longest = most * min(max(n // (_ENOUGH_CHUNKS * most), least_factor), _MOST_GROWTH)
    # An odd one out would leave the other threads idle.
    return _cut(n, min(2 * math.ceil(n / (2 * longest)) if n > most else 1, n))


def stacked_blocks(labels: HostArray, n_inducing: int, elements: int) -> Iterator[HostArray]:
    """Row numbers of shape (blocks, rows a block), for chunks of about ``elements`` entries.

    ``labels`` are non-negative integers.
    """
    sizes = np.bincount(labels)
    order = np.argsort(labels, kind="stable")
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0])[::-1].tolist():
        # Fewer than M rows would not repay the M x M sum that each chunk returns.
        most_rows = max(elements // (n_inducing + size), n_inducing)
        first = starts[sizes == size]
        most = max(round(most_rows / size), 1)
        if size > 1 and len(first) * size <= _WORTH_THREADS * most_rows:
            most = len(first)
        for span in long_spans(len(first), most, least_factor=2 if size == 1 else _MOST_GROWTH):
            yield order[first[span, None] + np.arange(size)]


@dataclass(frozen=True)
class LocalChunks:
    """Chunks in memory, mapped by threads."""

    chunks: Sequence[Chunk]
    backend: Backend
    workers: Workers

    def sum[Result](self, function: Callable[[Chunk], Result]) -> Result:
        """Add up ``function`` over all chunks in order."""
        return total(self.workers.map(function, self.chunks))

    def in_row_order(self, function: Callable[[Chunk], Sequence[HostArray]]) -> list[HostArray]:
        """Join each of the chunks' results, whose leading axes are (block, row in block)."""
        order = np.argsort(np.concatenate([chunk.index.ravel() for chunk in self.chunks]))
        return [
            np.concatenate([part.reshape(-1, *part.shape[2:]) for part in parts])[order]
            for parts in zip(*self.workers.map(function, self.chunks), strict=True)
        ]

    def __sizeof__(self) -> int:
        """Tells a cluster's scheduler that rows cost more to move than a task does."""
        return sum(chunk.rows.nbytes for chunk in self.chunks)


@dataclass(frozen=True)
class Engine:
    """The array backend and the threads of one user call."""

    backend: Backend
    workers: Workers
    #: Whether chunks stay in this process from one pass to the next.
    keeps: bool = True

    def alone(self) -> Engine:
        """The same engine, for a task that one of its threads runs."""
        return Engine(self.backend, Workers(), self.keeps)

    def chunks(self, rows: Rows, labels: HostArray, n_inducing: int, held: int = 0) -> LocalChunks:
        """Chunk host rows by their block labels.

        A pass holds ``held`` matrices for each kernel evaluation. The first chunks may keep
        theirs, up to the backend's budget; with ``held=0`` none may.
        """
        chunks = []
        budget = self.backend.keep_bytes if held and self.keeps else 0
        for index in stacked_blocks(labels, n_inducing, self.backend.chunk_elements):
            size = index.shape[1]
            budget -= 8 * index.size * (held * (n_inducing + size) + 2 * size)
            chunks.append(Chunk(rows.take(index).on(self.backend), index, may_keep=budget >= 0))
        return LocalChunks(chunks, self.backend, self.workers)
